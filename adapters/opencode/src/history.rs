//! A session's stored messages: inspecting, branching and compacting them.

use adapter_sdk::{
    Branch, BranchPoint, BranchTarget, Compaction, Context, Failure, Inspection, Model, Result,
    json, text,
};

use crate::api::{Api, Major};
use crate::run::Run;
use crate::sessions;
use crate::updates::{Stored, StoredKind};

/// Small enough that a page with large tool results stays under the host's limit on a response.
pub const PAGE_MESSAGES: usize = 25;
const MAX_PAGES: usize = 4000;
const MAX_BRANCH_POINT_CHARS: usize = 200;
/// Messages hold their attachments, of which nothing is needed. A summary fits in this.
const MAX_STRING_BYTES: usize = 128 << 10;

/// Reads a session backwards.
pub struct Pages<'a> {
    api: Api,
    session: &'a str,
    /// The cursor of the next page, unless there is none.
    next: Option<Option<String>>,
    count: usize,
}

/// What is kept of a session's messages.
#[derive(Default)]
struct Digest {
    ids: Vec<String>,
    /// The id and the start of each message that began a turn, the oldest first.
    prompts: Vec<(String, String)>,
    /// The model of the latest answer.
    model: Option<Model>,
    /// The size of the context.
    used: Option<u64>,
    ends_in_summary: bool,
}

impl<'a> Pages<'a> {
    pub fn new(api: &Api, session: &'a str, max_string_bytes: usize) -> Self {
        Self { api: api.cutting(max_string_bytes), session, next: Some(None), count: 0 }
    }

    /// The newest message comes first.
    pub async fn next(&mut self) -> Result<Option<Vec<Stored>>> {
        let Some(cursor) = self.next.take() else { return Ok(None) };
        self.count += 1;
        if self.count > MAX_PAGES {
            let limit = MAX_PAGES * PAGE_MESSAGES;
            return Err(Failure::backend(format!("the session has more than {limit} messages")));
        }
        let (api, cursor) = (&self.api, cursor.as_deref());
        let (page, next) =
            per_major!(api.major, sessions::messages(api, self.session, cursor).await)?;
        self.next = next.map(Some);
        Ok(Some(page))
    }
}

impl Run {
    pub async fn inspect(&self) -> Result<Inspection> {
        let digest = self.digest().await?;
        let session = sessions::get(&self.api, &self.prepared.session).await?;
        let window = digest.model.and_then(|model| self.survey.catalog.facts(&model)?.window());
        let point = |((target_id, text), turn_index)| BranchPoint { turn_index, target_id, text };
        let session_usage = session.spent.map(|spent| {
            let usage = spent.usage();
            json!({
                "totalTokens": usage.total_tokens,
                "inputTokens": usage.input_tokens,
                "outputTokens": usage.output_tokens,
                "reasoningTokens": usage.reasoning_tokens,
                "cacheReadTokens": usage.cache_read_tokens,
                "cacheWriteTokens": usage.cache_write_tokens,
                "costUsd": spent.cost,
            })
        });
        Ok(Inspection {
            context: Context::new(digest.used, window),
            message_count: digest.ids.len().try_into().ok(),
            branch_points: digest.prompts.into_iter().zip(0..).map(point).collect(),
            extra: json!({"sessionUsage": session_usage}).to_string(),
        })
    }

    /// OpenCode copies what comes before a message. Version 1 copies all if it does not know that.
    pub async fn branch(&self, target: BranchTarget) -> Result<Branch> {
        let missing = |what: String| {
            Failure::invalid(format!(
                "the session has no {what}; agent-context lists its branchPoints"
            ))
        };
        let before = match target {
            BranchTarget::Latest => None,
            BranchTarget::Checkpoint(id) | BranchTarget::Message(id) => {
                if !self.digest().await?.ids.contains(&id) {
                    return Err(missing(format!("message {id}")));
                }
                Some(id)
            }
            BranchTarget::Turn(index) => {
                let mut from_turn = self.digest().await?.prompts.into_iter().skip(index as usize);
                from_turn.next().ok_or_else(|| missing(format!("turn {index}")))?;
                from_turn.next().map(|(id, _)| id)
            }
            BranchTarget::Other(other) => {
                return Err(Failure::unsupported(format!(
                    "OpenCode cannot branch at a {}",
                    other.name
                )));
            }
        };
        let (api, session) = (&self.api, &self.prepared.session);
        let fork = per_major!(api.major, sessions::fork(api, session, before.as_deref()).await)?;
        let extra = before.map_or(json!({}), |id| json!({"targetMessageId": id}));
        Ok(Branch { thread_id: fork.id, extra: extra.to_string() })
    }

    pub async fn compact(&self) -> Result<Compaction> {
        let mut compaction = Compaction {
            compacted: false,
            summary: None,
            tokens_before: None,
            estimated_tokens_after: None,
            extra: String::new(),
        };
        let digest = self.digest().await?;
        let Some(model) = digest.model.filter(|_| !digest.ends_in_summary) else {
            return Ok(compaction);
        };
        self.survey.catalog.require(&model)?;
        if let (Some(project), Major::One) = (&self.untrusted, self.api.major) {
            project.refuse_plugins().await?;
        }

        let (api, session) = (&self.api, &self.prepared.session);
        self.progress.update(|progress| progress.compacting = true);
        let summarized = per_major!(api.major, sessions::summarize(api, session, &model).await);
        self.progress.update(|progress| progress.compacting = false);
        summarized?;

        // That succeeds even when the model failed.
        let page = Pages::new(api, session, MAX_STRING_BYTES).next().await?.unwrap_or_default();
        let mut kinds = page.into_iter().map(|message| message.kind);
        let error = match kinds.find(|kind| !matches!(kind, StoredKind::Other)) {
            Some(StoredKind::Summary(Ok((summary, _)))) => {
                compaction.compacted = true;
                compaction.summary = Some(summary);
                compaction.tokens_before = digest.used;
                return Ok(compaction);
            }
            Some(StoredKind::Summary(Err(error))) => error,
            _ => Default::default(),
        };
        // OpenCode 2 finds nothing to shorten, or declines the model's summary. The session is as it was.
        if error.name.starts_with("compaction.") {
            compaction.extra = json!({"reason": error.describe()}).to_string();
            return Ok(compaction);
        }
        Err(Failure::backend(format!("OpenCode's compaction failed: {}", error.describe())))
    }

    async fn digest(&self) -> Result<Digest> {
        let mut pages = Pages::new(&self.api, &self.prepared.session, MAX_STRING_BYTES);
        let mut digest = Digest::default();
        while let Some(page) = pages.next().await? {
            page.into_iter().for_each(|message| digest.add_older(message));
        }
        digest.prompts.reverse();
        Ok(digest)
    }
}

impl Digest {
    fn add_older(&mut self, Stored { id, kind, .. }: Stored) {
        match kind {
            StoredKind::Other => return,
            StoredKind::Prompt(prompt) if !prompt.is_empty() => {
                self.prompts.push((id.clone(), text::clip(&prompt, MAX_BRANCH_POINT_CHARS)));
            }
            StoredKind::Answer(Some((model, usage))) => {
                self.used.get_or_insert(usage.total_tokens);
                self.model.get_or_insert(model);
            }
            // A summary replaces what the model read in order to write it.
            StoredKind::Summary(Ok((_, usage))) if self.used.is_none() => {
                self.used = Some(usage.output_tokens);
                self.ends_in_summary = true;
            }
            _ => {}
        }
        self.ids.push(id);
    }
}
