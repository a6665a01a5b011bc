//! Brief work on a finished run's session or files, under a lease of its own.

use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::{BoxFuture, ready};

use super::life::Job;
use super::plan::{Equipment, Spec, absent_worktree_claim, thread_claim};
use super::{Bridge, new_id};
use crate::connection::{Link, Listener, Placement, Session};
use crate::error::{Code, Result, refuse};
use crate::git::{Guard, Worktree};
use crate::landing::Thread;
use crate::leases::{Claim, Lease, Request};
use crate::plugins::{Backend, wit};
use crate::record::{Record, Status};
use crate::{clock, text};

/// Several branches of one run take turns. A run in the way is not waited for.
const LEASE_LIMIT: Duration = Duration::from_secs(30);
/// A dead owner's keys come free a moment after they are first asked for.
const RECLAIM_LIMIT: Duration = Duration::from_millis(500);
/// The start of the id of a lease that is worth waiting for.
pub const BRIEF: &str = "maintenance";

/// Listens to a session that has no turn to take.
struct Bystander;

/// Takes these keys, unless a run has any of them.
pub async fn lease(bridge: &Arc<Bridge>, kind: &str, claims: Vec<Claim>) -> Result<Lease> {
    let (id, leases) = (new_id(kind), bridge.ownership()?.leases.clone());
    let expires = Some(tokio::time::Instant::now() + LEASE_LIMIT);
    let mut lease = leases.request(Request { expires, ..Request::new(&id, claims) }).await?;
    let is_brief = leases.blockers(&id).iter().all(|blocker| blocker.run_id.starts_with(BRIEF));
    let limit = if is_brief { LEASE_LIMIT } else { RECLAIM_LIMIT };
    let Ok(granted) = tokio::time::timeout(limit, lease.granted()).await else {
        let blockers = leases.blockers(&id).into_iter();
        let blockers: Vec<_> = blockers.map(|it| format!("{} by {}", it.key, it.run_id)).collect();
        refuse!(
            ResourceBusy,
            "it needs what is in use ({}); wait for that to end",
            blockers.join(", ")
        );
    };
    granted.map(|()| lease)
}

/// What it takes to open a finished run's session again, to `action` it.
pub async fn equip(
    bridge: &Arc<Bridge>,
    record: &Record,
    job: Job,
    action: &str,
) -> Result<Equipment> {
    check_finished(record, action)?;
    let Some(thread_id) = record.thread_id.clone() else {
        refuse!(SessionNotReady, "the run ended before it had a session; start a new one");
    };
    let spec = Spec {
        run_id: record.run_id.clone(),
        created_at_ms: clock::now_ms(),
        job,
        settings: bridge.threads.get(&thread_id).await?.unwrap_or_else(|| record.settings.clone()),
        thread_id: Some(thread_id),
        timeout_seconds: bridge.settings.timeout_seconds,
        ..Spec::default()
    };
    let equipment = Equipment::gather(bridge, bridge.plugins.catalog().await?, spec).await?;
    equipment.backend.program()?;
    Ok(equipment)
}

pub async fn with_session<T>(
    bridge: &Arc<Bridge>,
    equipment: &Equipment,
    mut claims: Vec<Claim>,
    work: impl AsyncFnOnce(&Session) -> Result<T>,
) -> Result<T> {
    let (_unfinished, spec) = (bridge.tasks.token(), &equipment.spec);
    claims.extend(spec.thread_id.as_deref().map(thread_claim));
    claims.extend(absent_worktree_claim(&spec.settings));
    let lease = lease(bridge, BRIEF, claims).await?;
    let was_restored = restore_worktree(bridge, spec).await?;
    let request = equipment.session_request();
    let session = Session::new(link(bridge, &equipment.backend, &request)?, Arc::new(Bystander));
    let outcome = match session.open(request).await {
        Ok(_) => work(&session).await,
        Err(error) => Err(error),
    };
    session.leave().await;
    if was_restored {
        remove_restored_worktree(bridge, spec).await;
    }
    let _ = lease.release().await;
    outcome
}

pub fn link(
    bridge: &Arc<Bridge>,
    backend: &Arc<Backend>,
    request: &wit::SessionRequest,
) -> Result<Link> {
    let ownership = bridge.ownership()?;
    let placement = Placement { alone: request.trusted, ..Placement::anywhere(&ownership.owner) };
    Ok(bridge.pool.link(backend, placement))
}

/// A session opens only where its directory exists. True if that had been removed. It needs the
/// claim of [`absent_worktree_claim`].
pub async fn restore_worktree(bridge: &Bridge, spec: &Spec) -> Result<bool> {
    let Some(worktree) = spec.settings.worktree.as_ref().filter(|it| !it.path.exists()) else {
        return Ok(false);
    };
    let guard = Guard::new(&bridge.settings);
    let restored = async {
        let mut worktree = thread(bridge, &spec.run_id, worktree, &guard).resumed().await?;
        worktree.make(&spec.settings.cwd, &guard).await
    };
    Ok(restored.await.map_err(|cause| Code::SessionWorktreeMismatch.error(cause))?.is_new)
}

pub async fn remove_restored_worktree(bridge: &Bridge, spec: &Spec) {
    if let Some(worktree) = &spec.settings.worktree {
        let _ = thread(bridge, &spec.run_id, worktree, &Guard::new(&bridge.settings)).close().await;
    }
}

pub fn thread<'a>(
    bridge: &'a Bridge,
    run_id: &'a str,
    worktree: &'a Worktree,
    guard: &'a Guard,
) -> Thread<'a> {
    Thread { worktree, guard, run_id, state_directory: &bridge.settings.state_directory }
}

pub fn check_finished(record: &Record, action: &str) -> Result<()> {
    match record.stage {
        Status::Closed => refuse!(
            SessionClosed,
            "the run is closed; adopt its threadId with agent-recover to {action} it"
        ),
        stage if stage.is_terminal() => Ok(()),
        _ => refuse!(
            RunActive,
            "the run is {}; wait for its end to {action} it",
            text::word(&record.status())
        ),
    }
}

impl Listener for Bystander {
    fn event(&self, _: wit::Event) {}

    fn ask(self: Arc<Self>, _: wit::PermissionRequest) -> BoxFuture<'static, wit::Decision> {
        ready(wit::Decision::Deny("no run is in progress".into())).boxed()
    }
}
