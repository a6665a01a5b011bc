//! Stored sessions, listed and looked up without being loaded.

use std::cmp::Reverse;
use std::rc::Rc;

use adapter_sdk::json::Lenient;
use adapter_sdk::{Failure, Result, Session, SessionQuery, Value, json};

use crate::report::{MAX_LABEL_CHARS, clip, pick};
use crate::server::{BAD_PARAMETERS, Generation, Server};

/// How many sessions are searched where ZCode cannot look one up. They fit in one frame.
const MAX_SEARCHED: u32 = 20_000;

pub fn workspace(cwd: &str) -> Value {
    json!({"workspacePath": cwd, "workspaceKey": cwd})
}

pub async fn list(server: &Rc<Server>, query: SessionQuery) -> Result<Vec<Session>> {
    server.start().await?;
    let mut params = listing(server, query.limit.max(1), query.include_archived);
    if let Some(cwd) = &query.cwd {
        params["workspace"] = workspace(cwd);
    }
    let listed: Value = server.call("session/list", params).await?;
    // ZCode appends the loaded sessions that it has not yet stored.
    let mut sessions: Vec<Session> =
        listed["sessions"].items().iter().filter_map(session).collect();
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
    let listed: Value = match by_id {
        Some(Ok(listed)) => listed,
        Some(Err(refusal)) if refusal.code != Some(BAD_PARAMETERS) => return Err(refusal.into()),
        _ => server.call("session/list", listing(server, MAX_SEARCHED, true)).await?,
    };
    let info = listed["sessions"].items().iter().find(|info| info["sessionId"] == thread_id);
    if info.is_some_and(|info| info["sessionKind"].text().ends_with("_child")) {
        return Err(Failure::invalid(format!(
            "{thread_id} is a subagent's session: use its parent"
        )));
    }
    info.and_then(session).ok_or(Failure::not_found(format!("ZCode has no session {thread_id}")))
}

/// The new generation has no such filter, and refuses the key.
fn listing(server: &Server, limit: u32, include_archived: bool) -> Value {
    match include_archived && server.generation() == Generation::Old {
        true => json!({"limit": limit, "includeArchived": true}),
        false => json!({"limit": limit}),
    }
}

fn session(info: &Value) -> Option<Session> {
    let keys = [
        "status",
        "mode",
        "sessionKind",
        "createdAt",
        "updatedAt",
        "parentThreadId=parentSessionId",
    ];
    Some(Session {
        thread_id: info["sessionId"].some_text()?,
        cwd: info["workspace"]["workspacePath"].some_text()?,
        title: info["title"].some_text().map(|title| clip(&title, MAX_LABEL_CHARS)),
        updated_at_ms: info["updatedAt"].as_u64(),
        extra: pick(info, &keys).to_string(),
    })
}
