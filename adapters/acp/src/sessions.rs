//! Opens, lists and forks the agent's sessions, as far as it says that it can.

use std::cmp::Reverse;

use adapter_sdk::json::Lenient;
use adapter_sdk::{Branch, BranchTarget, Failure, Result, Session, SessionRequest, Value, json};
use chrono::DateTime;

use crate::rpc::Rpc;
use crate::{Agent, Run, mcp};

/// Ends a listing whose cursor never does.
const MAX_PAGES: usize = 100;

/// The session's id, and the response that tells its options.
pub async fn open(rpc: &Rpc, agent: &Agent, request: &SessionRequest) -> Result<(String, Value)> {
    let servers = request.mcp_servers.iter().map(|server| mcp::describe(server, agent));
    let servers = servers.collect::<Result<Vec<_>>>()?;
    let mut parameters = json!({"cwd": request.cwd, "mcpServers": servers});
    let Some(thread_id) = &request.thread_id else {
        let created = rpc.call("session/new", parameters).await?;
        return Ok((session_id(&created)?, created));
    };
    let method = match (agent.has("resume"), agent.loads_sessions()) {
        (true, _) => "session/resume",
        (false, true) => "session/load",
        (false, false) => return Err(Failure::unsupported("this agent cannot resume a session")),
    };
    parameters["sessionId"] = thread_id.as_str().into();
    Ok((thread_id.clone(), rpc.call(method, parameters).await?))
}

/// Newest first. The protocol promises no order, so every page is read.
pub async fn list(rpc: &Rpc, agent: &Agent, cwd: Option<&str>) -> Result<Vec<Session>> {
    if !agent.has("list") {
        return Err(Failure::unsupported("this agent cannot list its sessions"));
    }
    let mut parameters = cwd.map_or_else(|| json!({}), |cwd| json!({"cwd": cwd}));
    let mut sessions = Vec::new();
    for _ in 0..MAX_PAGES {
        let page = rpc.call("session/list", parameters.clone()).await?;
        sessions.extend(page["sessions"].items().iter().filter_map(session));
        match page["nextCursor"].some_text() {
            Some(cursor) if parameters["cursor"] != cursor => parameters["cursor"] = cursor.into(),
            _ => break,
        }
    }
    sessions.retain(|session| cwd.is_none_or(|cwd| cwd == session.cwd));
    sessions.sort_by_key(|session| Reverse(session.updated_at_ms));
    Ok(sessions)
}

pub async fn fork(rpc: &Rpc, run: &Run, target: &BranchTarget) -> Result<Branch> {
    if *target != BranchTarget::Latest {
        return Err(Failure::unsupported("ACP branches only whole sessions: leave targetKind out"));
    }
    let parameters = json!({"sessionId": run.session_id, "cwd": run.cwd, "mcpServers": []});
    let forked = rpc.call("session/fork", parameters).await?;
    Ok(Branch { thread_id: session_id(&forked)?, extra: String::new() })
}

fn session_id(response: &Value) -> Result<String> {
    let missing = || Failure::malformed("the agent gave the session no id");
    response["sessionId"].some_text().ok_or_else(missing)
}

fn session(listed: &Value) -> Option<Session> {
    let updated = DateTime::parse_from_rfc3339(listed["updatedAt"].text()).ok();
    Some(Session {
        thread_id: listed["sessionId"].some_text()?,
        cwd: listed["cwd"].some_text()?,
        title: listed["title"].some_text(),
        updated_at_ms: updated.and_then(|time| time.timestamp_millis().try_into().ok()),
        extra: String::new(),
    })
}
