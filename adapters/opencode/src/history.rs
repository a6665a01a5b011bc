//! A session's stored messages: inspecting, branching and compacting them.

use adapter_sdk::json::Lenient;
use adapter_sdk::{
    Branch, BranchPoint, BranchTarget, Compaction, Context, Failure, Inspection, Model, Result,
    Value, json,
};

use crate::api::{Api, describe_error, escape, session_path};
use crate::progress::tokens;
use crate::run::Run;
use crate::sessions;

/// Small enough that a page with large tool results stays under the host's limit on a response.
const PAGE_MESSAGES: u32 = 25;
const MAX_PAGES: u32 = 4000;
const MAX_BRANCH_POINT_CHARS: usize = 200;

/// Reads a session backwards. Within a page, the oldest message comes first.
pub struct Pages<'a> {
    api: &'a Api,
    first: String,
    next: Option<String>,
    count: u32,
}

/// What is kept of a message.
struct Digest {
    id: String,
    /// The start of its text, if it is a prompt.
    prompt: Option<String>,
    /// The model and the size of the context, if it is an answer that reports them.
    step: Option<(Model, u64)>,
    is_summary: bool,
}

impl<'a> Pages<'a> {
    pub fn new(api: &'a Api, session: &str) -> Self {
        let first = session_path(session, &format!("/message?limit={PAGE_MESSAGES}"));
        Self { api, next: Some(first.clone()), first, count: 0 }
    }

    pub async fn next(&mut self) -> Result<Option<Vec<Value>>> {
        let Some(path) = self.next.take() else { return Ok(None) };
        self.count += 1;
        if self.count > MAX_PAGES {
            let limit = MAX_PAGES * PAGE_MESSAGES;
            return Err(Failure::backend(format!("the session has more than {limit} messages")));
        }
        let (page, cursor) = self.api.page(&path).await?;
        self.next = cursor.map(|cursor| format!("{}&before={}", self.first, escape(&cursor)));
        Ok(Some(page))
    }
}

impl Run {
    pub async fn inspect(&self) -> Result<Inspection> {
        let messages = self.digests().await?;
        let session = sessions::get(&self.api, &self.session).await?;
        let last = messages.iter().rev().find_map(|message| message.step.as_ref());
        let window = last.and_then(|(model, _)| self.catalog.facts(model)?.window());
        let point = |((id, text), turn_index): ((&String, &String), u32)| BranchPoint {
            turn_index,
            target_id: id.clone(),
            text: text.clone(),
        };
        let usage = tokens(&session["tokens"]);
        let session_usage = json!({
            "totalTokens": usage.total_tokens,
            "inputTokens": usage.input_tokens,
            "outputTokens": usage.output_tokens,
            "reasoningTokens": usage.reasoning_tokens,
            "cacheReadTokens": usage.cache_read_tokens,
            "cacheWriteTokens": usage.cache_write_tokens,
            "costUsd": session["cost"],
        });
        Ok(Inspection {
            context: Context::new(last.map(|(_, used)| *used), window),
            message_count: messages.len().try_into().ok(),
            branch_points: prompts(&messages).zip(0..).map(point).collect(),
            extra: json!({"sessionUsage": session_usage}).to_string(),
        })
    }

    /// OpenCode copies what comes before a message, and everything if it does not know that one.
    pub async fn branch(&self, target: BranchTarget) -> Result<Branch> {
        let missing = |what: String| {
            Failure::invalid(format!(
                "the session has no {what}; agent-context lists its branchPoints"
            ))
        };
        let before = match target {
            BranchTarget::Latest => None,
            BranchTarget::Checkpoint(id) | BranchTarget::Message(id) => {
                if !self.digests().await?.iter().any(|message| message.id == id) {
                    return Err(missing(format!("message {id}")));
                }
                Some(id)
            }
            BranchTarget::Turn(index) => {
                let messages = self.digests().await?;
                let mut from_turn = prompts(&messages).skip(index as usize);
                from_turn.next().ok_or_else(|| missing(format!("turn {index}")))?;
                from_turn.next().map(|(id, _)| id.clone())
            }
            BranchTarget::Other(other) => {
                return Err(Failure::unsupported(format!(
                    "OpenCode cannot branch at a {}",
                    other.name
                )));
            }
        };
        let field = |name: &str| before.as_ref().map_or(json!({}), |id| json!({name: id}));
        let fork =
            self.api.post(&session_path(&self.session, "/fork"), &field("messageID")).await?;
        let thread_id = fork["id"].some_text();
        let thread_id = thread_id.ok_or_else(|| Failure::malformed("OpenCode's fork has no id"))?;
        Ok(Branch { thread_id, extra: field("targetMessageId").to_string() })
    }

    pub async fn compact(&self) -> Result<Compaction> {
        let mut compaction = Compaction {
            compacted: false,
            summary: None,
            tokens_before: None,
            estimated_tokens_after: None,
            extra: String::new(),
        };
        let messages = self.digests().await?;
        let Some(Digest { step: Some((model, used)), is_summary: false, .. }) =
            messages.iter().rfind(|message| message.step.is_some())
        else {
            return Ok(compaction);
        };
        self.catalog.require(model)?;
        if let Some(project) = &self.untrusted {
            project.refuse_plugins().await?;
        }

        let body = json!({"providerID": model.provider, "modelID": model.id, "auto": false});
        self.update(|progress| progress.compacting = true);
        let summarized = self.api.post(&session_path(&self.session, "/summarize"), &body).await;
        self.update(|progress| progress.compacting = false);
        summarized?;

        // The answer is `true` even when the model failed.
        let page = Pages::new(&self.api, &self.session).next().await?.unwrap_or_default();
        let last = page.last().unwrap_or(&Value::Null);
        let info = &last["info"];
        if info["summary"] != true || info["finish"].is_null() || !info["error"].is_null() {
            let reason = describe_error(&info["error"]);
            return Err(Failure::backend(format!("OpenCode's compaction failed: {reason}")));
        }
        compaction.compacted = true;
        compaction.summary = Some(text(last));
        compaction.tokens_before = Some(*used);
        Ok(compaction)
    }

    /// Every message, the oldest first.
    async fn digests(&self) -> Result<Vec<Digest>> {
        let mut pages = Pages::new(&self.api, &self.session);
        let mut digests = Vec::new();
        while let Some(page) = pages.next().await? {
            digests.extend(page.iter().rev().map(digest));
        }
        digests.reverse();
        Ok(digests)
    }
}

fn digest(message: &Value) -> Digest {
    let info = &message["info"];
    let text = text(message);
    let is_prompt = info["role"] == "user" && !text.is_empty();
    let is_summary = info["summary"] == true;
    let usage = tokens(&info["tokens"]);
    // A summary replaces what the model read in order to write it.
    let used = if is_summary { usage.output_tokens } else { usage.total_tokens };
    let model = Model::new(info["providerID"].text(), info["modelID"].text());
    let is_step = !info["finish"].is_null() && info["error"].is_null();
    Digest {
        id: info["id"].text().into(),
        prompt: is_prompt.then(|| text.chars().take(MAX_BRANCH_POINT_CHARS).collect()),
        step: is_step.then_some((model, used)),
        is_summary,
    }
}

/// A message's text, without what OpenCode added to it.
fn text(message: &Value) -> String {
    let parts = message["parts"].items().iter();
    let own = parts.filter(|part| part["type"] == "text" && part["synthetic"] != true);
    own.map(|part| part["text"].text()).collect::<Vec<_>>().join("\n")
}

/// The id and text of each message that began a turn.
fn prompts(messages: &[Digest]) -> impl Iterator<Item = (&String, &String)> {
    messages.iter().filter_map(|message| Some((&message.id, message.prompt.as_ref()?)))
}
