//! A stored session: its turns, and branching and compacting it.

use std::collections::BTreeMap;
use std::ops::ControlFlow;

use adapter_sdk::{
    Branch, BranchPoint, BranchTarget, Compaction, Failure, Inspection, Result, SessionRequest,
    json, text,
};
use serde::Deserialize;

use crate::frames::Message;
use crate::{Claude, sessions, turn};

/// Claude Code stores a fork only once it has a message. This one causes no model request.
const BRANCH_NOTE: &str = "(The conversation was branched here.)";
/// How the rows begin that are stored as the user's, and are no prompts.
const NOT_PROMPTS: [&str; 4] =
    ["<command-", "<local-command-", "[Request interrupted", BRANCH_NOTE];

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Row {
    uuid: String,
    parent_uuid: Option<String>,
    #[serde(rename = "type")]
    kind: String,
    message: Option<Message>,
    #[serde(default)]
    is_sidechain: bool,
    #[serde(default)]
    is_meta: bool,
    #[serde(default)]
    is_compact_summary: bool,
}

/// A message of the conversation that the model would see now.
struct Link {
    id: String,
    /// The start of its text, if it began a turn.
    prompt: Option<String>,
}

impl Claude {
    pub(crate) async fn inspect_session(&self) -> Result<Inspection> {
        self.resume().await?;
        let (context, chain) = (self.context().await?, self.chain().await?);
        let prompts = chain.iter().filter_map(|link| Some((&link.id, link.prompt.clone()?)));
        let point = |((id, text), turn_index): ((&String, String), u32)| BranchPoint {
            turn_index,
            target_id: id.clone(),
            text,
        };
        Ok(Inspection {
            context,
            message_count: chain.len().try_into().ok(),
            branch_points: prompts.zip(0..).map(point).collect(),
            extra: String::new(),
        })
    }

    pub(crate) async fn branch_session(&self, target: BranchTarget) -> Result<Branch> {
        let ((request, parent), thread_id) = (self.session()?, self.host.uuid());
        if self.is_started.get() {
            return Err(Failure::not_ready("a session that is in use cannot be branched"));
        }
        let mut arguments = vec![
            format!("--resume={parent}"),
            "--fork-session".into(),
            format!("--session-id={thread_id}"),
        ];
        let chain = self.chain().await?;
        let last = last_kept(&chain, &target)?;
        arguments.extend(last.map(|id| format!("--resume-session-at={id}")));
        self.spawn(request, arguments).await?;
        let mut note = turn::message(BRANCH_NOTE, &[]);
        note["shouldQuery"] = false.into();
        self.converse(note).await?;
        sessions::find(&self.host, &thread_id).await?;
        Ok(Branch { thread_id, extra: json!({"targetMessageId": last}).to_string() })
    }

    pub(crate) async fn compact_session(&self, instructions: Option<String>) -> Result<Compaction> {
        self.resume().await?;
        // In a command's text, `@path` would send that file.
        let instructions = instructions.unwrap_or_default().replace('@', "\u{ff20}");
        let content = format!("/compact {instructions}");
        let command = json!({"type": "user", "message": {"role": "user", "content": content}});
        let turn = self.converse(command).await?;
        let said = turn.conclusion.and_then(|conclusion| conclusion.result).unwrap_or_default();
        let is_too_short = said.contains("Not enough messages") || said.contains("No messages");
        if turn.compaction.is_none() && !is_too_short {
            return Err(Failure::backend(format!(
                "Claude Code did not compact the session: {said}"
            )));
        }
        let sizes = turn.compaction.unwrap_or_default();
        Ok(Compaction {
            compacted: !sizes.is_null(),
            summary: None,
            tokens_before: sizes["pre_tokens"].as_u64(),
            estimated_tokens_after: sizes["post_tokens"].as_u64(),
            extra: String::new(),
        })
    }

    fn session(&self) -> Result<(&SessionRequest, &str)> {
        let request = self.request.get();
        let session = request.and_then(|request| Some((request, request.thread_id.as_deref()?)));
        session.ok_or_else(|| Failure::not_ready("no session is open"))
    }

    async fn resume(&self) -> Result<()> {
        let (request, thread_id) = self.session()?;
        if !self.is_started.get() {
            self.spawn(request, vec![format!("--resume={thread_id}")]).await?;
            self.greet(None).await?;
            self.take_baseline().await?;
        }
        Ok(())
    }

    /// From the last compaction on. A file also holds what was rewound, so parents are followed.
    async fn chain(&self) -> Result<Vec<Link>> {
        // A new session has no file until its first prompt.
        let Ok(stored) = sessions::find(&self.host, self.session()?.1).await else {
            return Ok(Vec::new());
        };
        let (mut rows, mut next) = (BTreeMap::new(), None);
        let take = |line: &str| {
            if let Some(row) = json::parse::<Row>(line).filter(|row| !row.is_sidechain) {
                let link = row
                    .message
                    .is_some()
                    .then(|| Link { id: row.uuid.clone(), prompt: prompt(&row) });
                next = Some(row.uuid.clone());
                rows.insert(row.uuid, (row.parent_uuid, link));
            }
            ControlFlow::Continue(())
        };
        sessions::each_row(&self.host, &stored.file, take).await?;
        let mut chain = Vec::new();
        while let Some((parent, link)) = next.and_then(|id| rows.remove(&id)) {
            chain.extend(link);
            next = parent;
        }
        chain.reverse();
        Ok(chain)
    }
}

fn prompt(row: &Row) -> Option<String> {
    let is_typed = row.kind == "user" && !row.is_meta && !row.is_compact_summary;
    let text = row.message.as_ref().filter(|_| is_typed)?.content.text();
    let is_prompt = !text.is_empty() && !NOT_PROMPTS.iter().any(|start| text.starts_with(start));
    is_prompt.then(|| text::excerpt(&text))
}

/// The message at which the branch ends. `None` keeps all.
fn last_kept<'a>(chain: &'a [Link], target: &BranchTarget) -> Result<Option<&'a str>> {
    let starts: Vec<usize> = (0..chain.len()).filter(|at| chain[*at].prompt.is_some()).collect();
    let unknown =
        || Failure::invalid("there is no such turn: agent-context lists the branchPoints");
    let first_dropped = match target {
        BranchTarget::Latest => None,
        BranchTarget::Turn(index) => starts
            .get(*index as usize..)
            .and_then(<[_]>::split_first)
            .ok_or_else(unknown)?
            .1
            .first(),
        BranchTarget::Message(id) | BranchTarget::Checkpoint(id) => {
            Some(starts.iter().find(|at| chain[**at].id == *id).ok_or_else(unknown)?)
        }
        BranchTarget::Other(_) => return Err(unknown()),
    };
    match first_dropped {
        Some(0) => Err(Failure::invalid("that branch would be empty: start a new thread instead")),
        at => Ok(at.map(|at| chain[at - 1].id.as_str())),
    }
}
