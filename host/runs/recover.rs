//! `agent-recover`: listing stored sessions and past runs, and adopting a session.

use std::sync::Arc;

use serde_json::{Value, json};

use super::Bridge;
use super::requests::{Recover, Start};
use crate::connection::Placement;
use crate::error::{Code, Result};
use crate::plugins::wit;
use crate::record::snapshot::{self, Object, Page};
use crate::record::{self, Record};
use crate::{paths, text};

const DEFAULT_LIMIT: u32 = 20;
const MAX_LIMIT: u32 = 100;
/// Enough to tell one run or session from another.
const PREVIEW_CHARS: usize = 200;

impl Bridge {
    pub async fn recover(self: &Arc<Self>, request: Recover) -> Result<Object> {
        let cwd = request.workspace.or(request.cwd).filter(|cwd| !cwd.is_empty());
        if let Some(thread_id) = request.adopt_thread_id.filter(|thread_id| !thread_id.is_empty()) {
            let Recover { backend, workspace_access, resources, .. } = request;
            return self
                .adopt(Start {
                    thread_id: Some(thread_id),
                    cwd,
                    backend,
                    workspace_access,
                    resources,
                    ..Start::default()
                })
                .await;
        }
        let backend = self.backend(&self.plugins.catalog().await?, request.backend.as_deref())?;
        backend.program()?;
        let cwd = cwd.map(|cwd| self.directory(&cwd)).transpose()?.map(|cwd| paths::text(&cwd));
        let limit = request.limit.unwrap_or(DEFAULT_LIMIT).clamp(1, MAX_LIMIT);
        let runs = match &cwd {
            Some(cwd) => self.journal.latest_in(cwd.clone(), limit).await?,
            None => self.journal.latest(limit).await?,
        };
        let runs = self.made_current(runs).await?;
        let query = wit::SessionQuery {
            cwd,
            include_archived: request.include_archived,
            limit,
            extra: String::new(),
        };
        let link = self.pool.link(&backend, Placement::anywhere(&self.presence()?.owner));
        let (mut sessions, warnings) = match link.list_sessions(query).await {
            Ok(sessions) => (sessions, None),
            // The journal's runs are still worth having.
            Err(error) if error.code == Code::UnsupportedCapability => {
                (Vec::new(), Some([error.to_string()]))
            }
            Err(error) => return Err(error),
        };
        sessions.sort_by_key(|session| std::cmp::Reverse(session.updated_at_ms));
        let sessions: Vec<_> = sessions
            .into_iter()
            .take(limit as usize)
            .map(|session| describe(session, &runs))
            .collect();
        let short = |record: &Record| {
            let mut short = snapshot::short(record, Page::first(PREVIEW_CHARS));
            short.insert("backend".into(), record.terms.backend.clone().into());
            short
        };
        Ok(snapshot::present(json!({
            "backend": backend.name,
            "count": sessions.len(),
            "sessions": sessions,
            "runs": runs.iter().map(short).collect::<Vec<_>>(),
            "warnings": warnings,
        })))
    }

    async fn adopt(self: &Arc<Self>, request: Start) -> Result<Object> {
        let mut managed = self.live_runs();
        managed.retain(|run| run.record.borrow().thread_id == request.thread_id);
        let Some(run) = managed.iter().min_by_key(|run| run.record.borrow().created_at_ms) else {
            return self.launch(request, true).await;
        };
        let mut snapshot = run.snapshot(Page::default());
        snapshot.insert("alreadyManaged".into(), true.into());
        Ok(snapshot)
    }
}

fn describe(session: wit::Session, runs: &[Record]) -> Value {
    let is_running = runs
        .iter()
        .any(|run| !run.is_terminal() && run.thread_id.as_ref() == Some(&session.thread_id));
    let mut entry = snapshot::object(json!({ "status": "idle" }));
    entry.append(&mut record::bounded_object(record::parse(&session.extra)));
    entry.append(&mut snapshot::object(json!({
        "threadId": session.thread_id,
        "cwd": session.cwd,
        "title": session.title.map(|title| text::clip(&title, PREVIEW_CHARS)),
        "updatedAtMs": session.updated_at_ms,
    })));
    if is_running {
        entry.insert("status".into(), "running".into());
    }
    entry.into()
}
