//! A session's history: inspecting, branching and compacting it.

use adapter_sdk::json::Lenient;
use adapter_sdk::{
    Branch, BranchPoint, BranchTarget, Compaction, Context, Failure, Inspection, Result, Value,
    json, text,
};
use serde::Deserialize;

use crate::report;
use crate::run::Run;
use crate::server::{NO_SESSION, Refusal, Reply};
use crate::turn::NOTICE_MARK;
use crate::wire::Snapshot;

/// How many of the last messages are searched for what a compaction left.
const COMPACTION_MESSAGES: u32 = 8;

/// Tool calls and their output, most of a history, are skipped unread.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Message {
    info: Info,
    parts: Vec<Part>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Info {
    message_id: String,
    role: String,
    synthetic: bool,
    visibility: Option<String>,
    semantics: Semantics,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Semantics {
    kind: String,
    origin: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Part {
    #[serde(rename = "type")]
    kind: String,
    text: Option<String>,
    timeline_type: Option<String>,
    status: Option<String>,
    summary_message_id: Option<String>,
    pre_compact_token_count: Option<u64>,
    post_compact_token_count: Option<u64>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Fork {
    forked_session_id: String,
    target_message_id: Value,
    target_checkpoint_id: Value,
    response: Value,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Compacting {
    response: Value,
    compact: Value,
}

impl Message {
    fn id(&self) -> &str {
        &self.info.message_id
    }

    /// Not one of those that ZCode writes in the user's name.
    fn is_prompt(&self) -> bool {
        let Info { role, synthetic, visibility, semantics, .. } = &self.info;
        role == "user"
            && !synthetic
            && visibility.as_deref() != Some("model-only")
            && !["compact_summary", "timeline_event"].contains(&semantics.kind.as_str())
            && semantics.origin.as_deref().is_none_or(|origin| origin == "real_user")
    }

    fn text(&self) -> String {
        let texts = self.parts.iter().filter(|part| part.kind == "text");
        texts.filter_map(|part| part.text.as_deref()).collect()
    }
}

impl Run {
    pub async fn inspect(&self) -> Result<Inspection> {
        let snapshot = self.history(json!({})).await?;
        let point = |(message, turn_index): (&Message, u32)| BranchPoint {
            turn_index,
            target_id: message.id().into(),
            text: text::excerpt(message.text().split(NOTICE_MARK).next().unwrap_or_default()),
        };
        let prompts = snapshot.messages.iter().filter(|message| message.is_prompt());
        Ok(Inspection {
            context: report::context(&snapshot).unwrap_or(Context::new(None, None)),
            message_count: u32::try_from(snapshot.messages.len()).ok(),
            branch_points: prompts.zip(0..).map(point).collect(),
            extra: json!({"sessionUsage": self.report_session_usage().await}).to_string(),
        })
    }

    /// ZCode undoes the edits after the target, in the parent's directory and without asking.
    pub async fn branch(&self, target: BranchTarget) -> Result<Branch> {
        let fork = match target {
            // ZCode's own default would undo the parent's last edit.
            BranchTarget::Latest => self.fork_after(None).await,
            BranchTarget::Checkpoint(id) => {
                self.fork(json!({"kind": "checkpoint", "checkpointId": id})).await
            }
            BranchTarget::Message(id) => {
                self.fork(json!({"kind": "message", "messageId": id})).await
            }
            BranchTarget::Turn(index) => self.fork_after(Some(index)).await,
            BranchTarget::Other(other) => {
                return Err(Failure::unsupported(format!("ZCode cannot branch at {}", other.name)));
            }
        };
        let fork = fork.map_err(|Refusal { code, failure }| match code {
            Some(NO_SESSION) => Failure::invalid(failure.message),
            _ => failure,
        })?;
        if fork.forked_session_id.is_empty() {
            return Err(Failure::malformed("ZCode's fork has no id"));
        }
        // ZCode leaves the child loaded, and would then ignore the tool lists of its first run.
        self.server.tell("session/close", json!({"sessionId": fork.forked_session_id}));
        let given = json!({
            "targetMessageId": fork.target_message_id,
            "targetCheckpointId": fork.target_checkpoint_id,
            "response": fork.response,
        });
        let extra = report::pick(&given, &["targetMessageId", "targetCheckpointId", "response"]);
        Ok(Branch { thread_id: fork.forked_session_id, extra: extra.to_string() })
    }

    pub async fn compact(&self, instructions: Option<String>) -> Result<Compaction> {
        let mut params = json!({"inputId": self.host.unique_id()});
        if let Some(instructions) = instructions {
            params["instructions"] = json!(instructions);
        }
        let work = async {
            let begun: Compacting = self.begin("session/compact", params).await?;
            self.until(|state| !state.busy).await;
            Ok((begun, self.history(json!({"messageLimit": COMPACTION_MESSAGES})).await?))
        };
        let (begun, snapshot) = self.unless_lost(work).await?;
        let ending = self.state.read(|state| state.ended_as.clone());
        if ending != "session_compacted" {
            let reason = snapshot.projection.last_error.map_or(ending, |error| error.message);
            return Err(Failure::backend(format!("ZCode could not compact the session: {reason}")));
        }
        self.take_snapshot(&snapshot);

        let mut parts = snapshot.messages.iter().flat_map(|message| &message.parts);
        let record =
            parts.rfind(|part| part.timeline_type.as_deref() == Some("context_compaction"));
        let summary_id = record.and_then(|record| record.summary_message_id.as_deref());
        let summary = snapshot.messages.iter().find(|message| Some(message.id()) == summary_id);
        let operation = report::pick(&begun.compact, &["state", "inputId", "operationId"]);
        Ok(Compaction {
            compacted: record.is_none_or(|record| record.status.as_deref() != Some("skipped")),
            summary: summary.map(Message::text),
            tokens_before: record.and_then(|record| record.pre_compact_token_count),
            estimated_tokens_after: record.and_then(|record| record.post_compact_token_count),
            extra: json!({"operation": operation, "response": begun.response.text()}).to_string(),
        })
    }

    async fn history(&self, params: Value) -> Reply<Snapshot<Vec<Message>>> {
        self.call("session/read", params).await
    }

    async fn fork(&self, target: Value) -> Reply<Fork> {
        self.call("session/fork", json!({"target": target})).await
    }

    /// Forks at the last answer of a turn, or of the session, which changes no file. ZCode's own
    /// count of turns takes in some of its notices, and so differs from the branch points.
    async fn fork_after(&self, turn: Option<u32>) -> Reply<Fork> {
        let messages = self.history(json!({})).await?.messages;
        let turns = messages.chunk_by(|_, next| !next.is_prompt());
        let mut turns = turns.filter(|turn| turn.first().is_some_and(Message::is_prompt));
        let (part, name) = match turn {
            Some(index) => (turns.nth(index as usize).unwrap_or_default(), format!("turn {index}")),
            None => (messages.as_slice(), "the session".into()),
        };
        let last = part.iter().rfind(|message| message.info.role == "assistant");
        let last = last.ok_or(Failure::invalid(format!("{name} has no answer to branch from")))?;
        self.fork(json!({"kind": "message", "messageId": last.id()})).await
    }
}
