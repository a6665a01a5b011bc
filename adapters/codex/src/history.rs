//! Stored threads: listing and finding them, and one's turns, forks and compaction.

use adapter_sdk::json::{Ignored, Lenient};
use adapter_sdk::rpc::Peer;
use adapter_sdk::{
    Branch, BranchPoint, BranchTarget, Compaction, Context, Failure, Inspection, Result, Session,
    SessionQuery, json, text,
};
use serde::Deserialize;

use crate::frames::{Item, Page, StoredThread};
use crate::opening::Started;
use crate::{Codex, State};

/// What Codex answers for an id that is malformed or unknown.
const INVALID_REQUEST: i64 = -32600;
const MAX_TURN_PAGES: usize = 200;
const TURNS_IN_A_PAGE: u32 = 50;

#[derive(Deserialize)]
struct Found {
    thread: StoredThread,
}

#[derive(Deserialize)]
struct StoredTurn {
    id: String,
    items: Vec<Item>,
}

pub async fn list(peer: &Peer, query: &SessionQuery) -> Result<Vec<Session>> {
    let (mut sessions, limit) = (Vec::new(), query.limit as usize);
    for archived in [false, true].into_iter().filter(|it| !it || query.include_archived) {
        let (mut cursor, wanted) = (None, sessions.len() + limit);
        loop {
            let filter = json!({
                "cwd": query.cwd,
                "archived": archived,
                "limit": query.limit,
                "cursor": cursor,
                "sortKey": "updated_at",
                // Left out, it means the default provider alone.
                "modelProviders": [],
            });
            let page: Page<StoredThread> = peer.call("thread/list", filter).await?;
            cursor = page.next_cursor.filter(|_| !page.data.is_empty());
            sessions.extend(page.data.into_iter().map(session));
            if cursor.is_none() || sessions.len() >= wanted {
                break;
            }
        }
    }
    sessions.sort_by_key(|session| std::cmp::Reverse(session.updated_at_ms));
    sessions.truncate(limit);
    Ok(sessions)
}

pub async fn find(peer: &Peer, thread_id: &str) -> Result<Session> {
    read(peer, thread_id).await.map(session)
}

pub async fn read(peer: &Peer, thread_id: &str) -> Result<StoredThread> {
    match peer.call("thread/read", json!({"threadId": thread_id})).await {
        Ok(Found { thread }) => Ok(thread),
        Err(error) if error.code == Some(INVALID_REQUEST) => {
            Err(Failure::not_found(format!("Codex has no thread {}", text::excerpt(thread_id))))
        }
        Err(error) => Err(error.into()),
    }
}

impl Codex {
    pub(crate) async fn inspect_thread(&self) -> Result<Inspection> {
        let branch_points = self.branch_points().await?;
        let context = self.context().unwrap_or(Context::new(None, None));
        Ok(Inspection { context, message_count: None, branch_points, extra: String::new() })
    }

    pub(crate) async fn fork_thread(&self, target: BranchTarget) -> Result<Branch> {
        let (setup, points) = (self.setup()?, self.branch_points().await?);
        let unknown =
            || Failure::invalid("there is no such turn: agent-context lists the branchPoints");
        let last = match &target {
            BranchTarget::Latest => None,
            BranchTarget::Turn(index) => Some(points.get(*index as usize).ok_or_else(unknown)?),
            BranchTarget::Message(id) | BranchTarget::Checkpoint(id) => {
                let at = points.iter().position(|it| it.target_id == *id).ok_or_else(unknown)?;
                let empty =
                    || Failure::invalid("that branch would be empty: start a new thread instead");
                Some(points[..at].last().ok_or_else(empty)?)
            }
            BranchTarget::Other(_) => return Err(unknown()),
        };
        let last = last.map(|point| point.target_id.as_str());
        let mut fork = setup.parameters.clone();
        fork["threadId"] = setup.thread_id.as_str().into();
        fork["lastTurnId"] = last.into();
        fork["excludeTurns"] = true.into();
        fork["modelProvider"] = setup.model.provider.as_str().into();
        fork["model"] = setup.model.id.as_str().into();
        let Started { thread, .. } = self.peer.call("thread/fork", fork).await?;
        Ok(Branch { thread_id: thread.id, extra: json!({"targetMessageId": last}).to_string() })
    }

    pub(crate) async fn compact_thread(&self, instructions: Option<String>) -> Result<Compaction> {
        if instructions.is_some() {
            return Err(Failure::unsupported(
                "Codex takes no instructions for compacting: leave them out",
            ));
        }
        let thread_id = &self.setup()?.thread_id;
        let earlier =
            self.state.read(|state| state.last_ended(thread_id).map(|turn| turn.id.clone()));
        self.peer.call::<Ignored>("thread/compact/start", json!({"threadId": thread_id})).await?;
        let used = || self.context().and_then(|context| context.used);
        let tokens_before = used();
        // It runs as a turn.
        let ended = |state: &State| {
            state.last_ended(thread_id).filter(|turn| Some(&turn.id) != earlier.as_ref()).cloned()
        };
        let turn = self.state.until(ended).await;
        if turn.status != "completed" {
            let cause = turn.error.map_or(turn.status, |error| error.describe());
            return Err(Failure::backend(format!("Codex did not compact the thread: {cause}")));
        }
        Ok(Compaction {
            compacted: true,
            summary: None,
            tokens_before,
            estimated_tokens_after: used(),
            extra: String::new(),
        })
    }

    fn context(&self) -> Option<Context> {
        let thread_id = &self.setup.get()?.thread_id;
        self.state.read(|state| Some(state.threads.get(thread_id)?.tokens.as_ref()?.context()))
    }

    /// The turns that began with a prompt, each under its own id.
    async fn branch_points(&self) -> Result<Vec<BranchPoint>> {
        let mut query = json!({"threadId": self.setup()?.thread_id, "sortDirection": "asc", "limit": TURNS_IN_A_PAGE});
        let mut points = Vec::new();
        for _ in 0..MAX_TURN_PAGES {
            let page: Page<StoredTurn> = self.peer.call("thread/turns/list", query.clone()).await?;
            for StoredTurn { id, items } in page.data {
                let Some(prompt) = items.iter().find(|item| item.kind == "userMessage") else {
                    continue;
                };
                let text: String = prompt.content.iter().map(|part| part["text"].text()).collect();
                let (turn_index, text) = (points.len() as u32, text::excerpt(&text));
                points.push(BranchPoint { turn_index, target_id: id, text });
            }
            let Some(cursor) = page.next_cursor else { break };
            query["cursor"] = cursor.into();
        }
        Ok(points)
    }
}

fn session(thread: StoredThread) -> Session {
    let parent = thread.forked_from_id.map(|id| json!({"parentThreadId": id}).to_string());
    Session {
        thread_id: thread.id,
        cwd: thread.cwd,
        title: Some(thread.name.unwrap_or_else(|| text::excerpt(&thread.preview))),
        updated_at_ms: Some(thread.updated_at.saturating_mul(1000)),
        extra: parent.unwrap_or_default(),
    }
}
