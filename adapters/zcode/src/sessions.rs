//! Stored sessions, listed and looked up without being loaded.

use std::cmp::Reverse;
use std::rc::Rc;

use adapter_sdk::{Failure, Result, Session, SessionQuery, Value, json, text};
use serde::Deserialize;

use crate::report::pick;
use crate::server::{BAD_PARAMETERS, Generation, Server};

/// How many sessions are searched where ZCode cannot look one up. They fit in one frame.
const MAX_SEARCHED: u32 = 20_000;

#[derive(Deserialize)]
struct Listing {
    sessions: Vec<Info>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Info {
    session_id: String,
    workspace: Workspace,
    title: Option<String>,
    session_kind: Option<String>,
    updated_at: Option<u64>,
    #[serde(flatten)]
    rest: Value,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Workspace {
    workspace_path: String,
}

pub fn workspace(cwd: &str) -> Value {
    json!({"workspacePath": cwd, "workspaceKey": cwd})
}

pub async fn list(server: &Rc<Server>, query: SessionQuery) -> Result<Vec<Session>> {
    server.start().await?;
    let mut params = listing(server, query.limit.max(1), query.include_archived);
    if let Some(cwd) = &query.cwd {
        params["workspace"] = workspace(cwd);
    }
    let listed: Listing = server.call("session/list", params).await?;
    // ZCode appends the loaded sessions that it has not yet stored.
    let mut sessions: Vec<Session> = listed.sessions.into_iter().map(session).collect();
    sessions.sort_by_key(|session| Reverse(session.updated_at_ms));
    sessions.truncate(query.limit as usize);
    Ok(sessions)
}

pub async fn find(server: &Rc<Server>, thread_id: &str) -> Result<Session> {
    let by_id = match server.start().await? {
        Generation::New => {
            Some(server.call("session/list", json!({"sessionIds": [thread_id]})).await)
        }
        Generation::Old => None,
    };
    let listed: Listing = match by_id {
        Some(Ok(listed)) => listed,
        Some(Err(refusal)) if refusal.code != Some(BAD_PARAMETERS) => return Err(refusal.into()),
        _ => server.call("session/list", listing(server, MAX_SEARCHED, true)).await?,
    };
    let info = listed.sessions.into_iter().find(|info| info.session_id == thread_id);
    let info = info.ok_or(Failure::not_found(format!("ZCode has no session {thread_id}")))?;
    if info.session_kind.as_ref().is_some_and(|kind| kind.ends_with("_child")) {
        return Err(Failure::invalid(format!(
            "{thread_id} is a subagent's session: use its parent"
        )));
    }
    Ok(session(info))
}

/// The new generation has no such filter, and refuses the key.
fn listing(server: &Server, limit: u32, include_archived: bool) -> Value {
    match include_archived && server.generation() == Generation::Old {
        true => json!({"limit": limit, "includeArchived": true}),
        false => json!({"limit": limit}),
    }
}

fn session(info: Info) -> Session {
    let keys = ["status", "mode", "createdAt", "parentThreadId=parentSessionId"];
    let mut extra = pick(&info.rest, &keys);
    (extra["sessionKind"], extra["updatedAt"]) = (json!(info.session_kind), json!(info.updated_at));
    Session {
        thread_id: info.session_id,
        cwd: info.workspace.workspace_path,
        title: info.title.as_deref().filter(|title| !title.is_empty()).map(text::excerpt),
        updated_at_ms: info.updated_at,
        extra: extra.to_string(),
    }
}
