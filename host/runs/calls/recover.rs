//! `agent-recover`: listing stored sessions and past runs, and adopting a session.

use std::sync::Arc;

use serde::Serialize;

use super::{reach, start};
use crate::error::{Code, Result};
use crate::mcp::Caller;
use crate::plugins::wit;
use crate::record::snapshot::{self, Page, Snapshot, Summary};
use crate::record::{self, Object, Record};
use crate::runs::life::Job;
use crate::runs::requests::{Recover, Start};
use crate::runs::{Bridge, backends, plan};
use crate::{paths, text};

const DEFAULT_LIMIT: u32 = 20;
const MAX_LIMIT: u32 = 100;
/// Enough to tell one run or session from another.
const PREVIEW_CHARS: usize = 200;

#[derive(Serialize)]
#[serde(untagged, rename_all_fields = "camelCase")]
pub enum Recovered {
    Listing {
        backend: Option<String>,
        count: usize,
        sessions: Vec<ListedSession>,
        runs: Vec<ListedRun>,
        #[serde(skip_serializing_if = "Vec::is_empty")]
        warnings: Vec<String>,
    },
    Adopted {
        #[serde(flatten)]
        run: Box<Snapshot>,
        #[serde(skip_serializing_if = "std::ops::Not::not")]
        already_managed: bool,
    },
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ListedSession {
    /// The adapter's own fields, and `status`.
    #[serde(flatten)]
    extra: Object,
    thread_id: String,
    cwd: String,
    title: Option<String>,
    updated_at_ms: Option<u64>,
}

#[derive(Serialize)]
pub struct ListedRun {
    #[serde(flatten)]
    run: Summary,
    backend: String,
    next: &'static str,
}

pub async fn recover(bridge: &Arc<Bridge>, caller: &Caller, request: Recover) -> Result<Recovered> {
    let cwd = request.workspace.or(request.cwd);
    if let thread_id @ Some(_) = request.adopt_thread_id {
        let Recover { backend, workspace_access, resources, .. } = request;
        let request =
            Start { thread_id, cwd, backend, workspace_access, resources, ..Start::default() };
        return adopt(bridge, caller, request).await;
    }
    let cwd = cwd.map(|cwd| plan::directory(&cwd, &bridge.settings.home)).transpose()?;
    let cwd = cwd.map(|cwd| paths::text(&cwd));
    let limit = request.limit.unwrap_or(DEFAULT_LIMIT).clamp(1, MAX_LIMIT);
    let runs =
        bridge.registry.made_current(bridge.journal.latest(cwd.clone(), limit).await?).await?;
    let query = wit::SessionQuery {
        cwd,
        include_archived: request.include_archived,
        limit,
        extra: String::new(),
    };
    let catalog = bridge.plugins.catalog().await?;
    let backend = backends::choose(bridge, &catalog, request.backend.as_deref());
    let sessions = async {
        let backend = backend.as_ref().map_err(Clone::clone)?;
        backend.program()?;
        backends::link(bridge, backend).await?.list_sessions(query).await
    };
    // The journal's runs are still worth having, and may be another backend's.
    let is_for_runs = request.backend.is_none() && !runs.is_empty();
    let (mut sessions, warnings) = match sessions.await {
        Ok(sessions) => (sessions, Vec::new()),
        Err(error) if is_for_runs || error.code == Code::UnsupportedCapability => {
            (Vec::new(), vec![error.to_string()])
        }
        Err(error) => return Err(error),
    };
    sessions.sort_by_key(|session| std::cmp::Reverse(session.updated_at_ms));
    sessions.truncate(limit as usize);
    let listed = |record: &Record| ListedRun {
        run: Summary::of(record, Page::first(PREVIEW_CHARS)),
        backend: record.settings.backend.clone(),
        next: snapshot::advice(record),
    };
    Ok(Recovered::Listing {
        backend: backend.ok().map(|backend| backend.name.clone()),
        count: sessions.len(),
        sessions: sessions.into_iter().map(|session| describe(session, &runs)).collect(),
        runs: runs.iter().map(listed).collect(),
        warnings,
    })
}

async fn adopt(bridge: &Arc<Bridge>, caller: &Caller, request: Start) -> Result<Recovered> {
    reach::check_depth(&bridge.settings)?;
    let local = bridge.registry.all_local().into_iter().map(|run| run.current());
    let managed = local.filter(|run| !run.is_terminal() && run.thread_id == request.thread_id);
    if let Some(run) = managed.max_by_key(|run| run.holds_lease) {
        let run = Snapshot::of(&run, bridge.registry.blockers(&run).await, Page::default());
        return Ok(Recovered::Adopted { run: run.into(), already_managed: true });
    }
    let equipment = caller.unless_cancelled(plan::equip(bridge, request, Job::Adopt)).await?;
    Ok(Recovered::Adopted {
        run: start::launch(bridge, caller, equipment).await?.into(),
        already_managed: false,
    })
}

fn describe(session: wit::Session, runs: &[Record]) -> ListedSession {
    let mut extra = record::bounded_object(record::parse(&session.extra));
    let status = extra.entry("status").or_insert("idle".into());
    if runs
        .iter()
        .any(|run| !run.is_terminal() && run.thread_id.as_ref() == Some(&session.thread_id))
    {
        *status = "running".into();
    }
    ListedSession {
        extra,
        thread_id: session.thread_id,
        cwd: session.cwd,
        title: session.title.map(|title| text::clip(&title, PREVIEW_CHARS)),
        updated_at_ms: session.updated_at_ms,
    }
}
