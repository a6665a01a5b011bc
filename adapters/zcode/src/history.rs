//! A session's history: inspecting, branching and compacting it.

use adapter_sdk::json::Lenient;
use adapter_sdk::{
    Branch, BranchPoint, BranchTarget, Compaction, Context, Failure, Inspection, Result, Value,
    json,
};
use serde::Deserialize;

use crate::report::{self, MAX_LABEL_CHARS, clip};
use crate::run::{Run, Snapshot};
use crate::server::{NO_SESSION, Refusal, Reply};

/// How many of the last messages are searched for what a compaction left.
const COMPACTION_MESSAGES: u32 = 8;

/// Tool calls and their output, most of a history, are skipped unread.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Message {
    info: Value,
    parts: Vec<Part>,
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
        self.info["messageId"].text()
    }

    /// Not one of those that ZCode writes in the user's name.
    fn is_prompt(&self) -> bool {
        let info = &self.info;
        info["role"] == "user" && info["synthetic"] != true && info["visibility"] != "model-only"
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
            text: clip(&message.text(), MAX_LABEL_CHARS),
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
            BranchTarget::Latest => match self.fork(json!({"kind": "latestCheckpoint"})).await {
                Err(refusal) if refusal.failure.message.contains("No workspace checkpoint") => {
                    self.fork_whole().await
                }
                fork => fork,
            },
            BranchTarget::Checkpoint(id) => {
                self.fork(json!({"kind": "checkpoint", "checkpointId": id})).await
            }
            BranchTarget::Message(id) => {
                self.fork(json!({"kind": "message", "messageId": id})).await
            }
            BranchTarget::Turn(index) => {
                self.fork(json!({"kind": "turn", "turnIndex": index})).await
            }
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
            let reason = snapshot.projection["lastError"]["message"].some_text().unwrap_or(ending);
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

    /// A fork at the last answer changes no file.
    async fn fork_whole(&self) -> Reply<Fork> {
        let messages = self.history(json!({})).await?.messages;
        let last = messages.iter().rfind(|message| message.info["role"] == "assistant");
        let last = last.ok_or(Failure::invalid("the session has no answer to branch from"))?;
        self.fork(json!({"kind": "message", "messageId": last.id()})).await
    }
}
