//! Opens, lists and forks the agent's sessions, as far as it says that it can.

use std::cmp::Reverse;

use adapter_sdk::json::Ignored;
use adapter_sdk::{Branch, BranchTarget, Failure, Result, Root, Session, SessionRequest, json};
use chrono::DateTime;

use crate::wire::{Agent, ListedSession, Offered, SessionPage};
use crate::{Acp, Run, mcp};

/// Ends a listing whose cursor never does.
const MAX_PAGES: usize = 100;
/// How long an agent gets to store its session before it is ended.
const CLOSE_MS: u64 = 1000;

impl Acp {
    /// The session's id, and the response that tells its options.
    pub(crate) async fn open_session(
        &self,
        agent: &Agent,
        request: &SessionRequest,
        roots: &[Root],
    ) -> Result<(String, Offered)> {
        let servers = request.mcp_servers.iter().map(|it| mcp::describe(it, agent, &request.cwd));
        let servers = servers.collect::<Result<Vec<_>>>()?;
        let mut parameters = json!({"cwd": request.cwd, "mcpServers": servers});
        // An agent may write in these without asking, so a shared root is never among them.
        let further = roots.iter().filter(|root| root.writable && root.path != request.cwd);
        let further: Vec<&str> = further.map(|root| &*root.path).collect();
        if !further.is_empty() && agent.sessions().additional_directories.is_some() {
            parameters["additionalDirectories"] = further.into();
        }
        let Some(thread_id) = &request.thread_id else {
            let created = self.call_signed_in(agent, "session/new", parameters).await?;
            return Ok((session_id(&created)?, created));
        };
        let method = match (agent.sessions().resume, agent.agent_capabilities.load_session) {
            (Some(_), _) => "session/resume",
            (None, true) => "session/load",
            (None, false) => {
                return Err(Failure::unsupported("this agent cannot resume a session"));
            }
        };
        parameters["sessionId"] = thread_id.as_str().into();
        let offered: Option<Offered> = self.call_signed_in(agent, method, parameters).await?;
        Ok((thread_id.clone(), offered.unwrap_or_default()))
    }

    /// ACP tells the models only of a session, so this opens one that is never prompted.
    pub(crate) async fn sample_session(&self) -> Result<Offered> {
        let agent = self.start_aside().await?;
        let parameters = json!({"cwd": self.host.environment().data_directory, "mcpServers": []});
        let offered = self.call_signed_in(&agent, "session/new", parameters).await?;
        self.close_session(&agent, &session_id(&offered)?).await;
        Ok(offered)
    }

    pub(crate) async fn close_session(&self, agent: &Agent, session_id: &str) {
        if agent.sessions().close.is_some() {
            let closed =
                self.rpc.call::<Ignored>("session/close", json!({"sessionId": session_id}));
            self.host.within(CLOSE_MS, closed).await;
        }
    }

    /// Newest first. The protocol promises no order, so every page is read.
    pub(crate) async fn stored_sessions(&self, cwd: Option<&str>) -> Result<Vec<Session>> {
        let agent = self.start_aside().await?;
        if agent.sessions().list.is_none() {
            return Err(Failure::unsupported("this agent cannot list its sessions"));
        }
        let mut parameters = cwd.map_or_else(|| json!({}), |cwd| json!({"cwd": cwd}));
        let mut sessions = Vec::new();
        for _ in 0..MAX_PAGES {
            let page: SessionPage =
                self.call_signed_in(&agent, "session/list", parameters.clone()).await?;
            sessions.extend(page.sessions.into_iter().filter_map(session));
            match page.next_cursor.filter(|next| !next.is_empty() && parameters["cursor"] != *next)
            {
                Some(cursor) => parameters["cursor"] = cursor.into(),
                None => break,
            }
        }
        sessions.retain(|session| cwd.is_none_or(|cwd| cwd == session.cwd));
        sessions.sort_by_key(|session| Reverse(session.updated_at_ms));
        Ok(sessions)
    }

    pub(crate) async fn fork(&self, run: &Run, target: &BranchTarget) -> Result<Branch> {
        if *target != BranchTarget::Latest {
            let advice = "ACP branches only whole sessions: leave targetKind out";
            return Err(Failure::unsupported(advice));
        }
        let parameters = json!({"sessionId": run.session_id, "cwd": run.cwd, "mcpServers": []});
        let forked = self.call_signed_in(&run.agent, "session/fork", parameters).await?;
        Ok(Branch { thread_id: session_id(&forked)?, extra: String::new() })
    }
}

fn session_id(response: &Offered) -> Result<String> {
    let id = response.session_id.clone().filter(|id| !id.is_empty());
    id.ok_or_else(|| Failure::malformed("the agent gave the session no id"))
}

fn session(listed: ListedSession) -> Option<Session> {
    let updated = listed.updated_at.and_then(|time| DateTime::parse_from_rfc3339(&time).ok());
    Some(Session {
        thread_id: listed.session_id?,
        cwd: listed.cwd?,
        title: listed.title,
        updated_at_ms: updated.and_then(|time| time.timestamp_millis().try_into().ok()),
        extra: String::new(),
    })
}
