//! Brief work on a finished run's session or files, under a lease of its own.

use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::{BoxFuture, ready};

use super::plan::{maintenance_request, restore_worktree, thread_claim};
use super::{Bridge, new_id};
use crate::connection::{Listener, Placement, Session};
use crate::error::{Result, refuse};
use crate::leases::{Claim, Lease, Request};
use crate::plugins::{Backend, wit};
use crate::record::{Record, Status};
use crate::text;

/// Several branches of one run take turns. A run in the way is not waited for.
const LEASE_LIMIT: Duration = Duration::from_secs(30);
/// A dead owner's keys come free a moment after they are first asked for.
const RECLAIM_LIMIT: Duration = Duration::from_millis(500);
const ERRAND: &str = "errand";

/// A stored session, ready to be opened again.
pub struct Thread {
    pub id: String,
    pub backend: Arc<Backend>,
    pub request: wit::SessionRequest,
}

/// Listens to a session that has no turn to take.
struct Bystander;

impl Bridge {
    /// Takes these keys for a moment, unless a run has any of them.
    pub(super) async fn lease_for_errand(self: &Arc<Self>, claims: Vec<Claim>) -> Result<Lease> {
        self.lease_briefly(new_id(ERRAND), claims).await
    }

    pub(super) async fn lease_briefly(
        self: &Arc<Self>,
        id: String,
        claims: Vec<Claim>,
    ) -> Result<Lease> {
        let leases = self.presence()?.leases.clone();
        let mut lease = leases.request(Request { run_id: id.clone(), claims, slot: None }).await?;
        let is_brief =
            leases.blockers(&id).iter().all(|blocker| blocker.run_id.starts_with(ERRAND));
        let limit = if is_brief { LEASE_LIMIT } else { RECLAIM_LIMIT };
        let Ok(granted) = tokio::time::timeout(limit, lease.granted()).await else {
            let blockers: Vec<_> = leases
                .blockers(&id)
                .into_iter()
                .map(|it| format!("{} by {}", it.key, it.run_id))
                .collect();
            refuse!(
                ResourceBusy,
                "it needs what is in use ({}); wait for that to end",
                blockers.join(", ")
            );
        };
        granted.map(|()| lease)
    }

    pub(super) async fn thread_of(&self, record: &Record) -> Result<Thread> {
        let Some(id) = record.thread_id.clone() else {
            refuse!(SessionNotReady, "the run ended before it had a session; start a new one");
        };
        let catalog = self.plugins.catalog().await?;
        let backend = catalog.backend(&record.terms.backend)?;
        backend.program()?;
        restore_worktree(&record.terms).await?;
        let request = maintenance_request(Some(id.clone()), &record.terms, &catalog.config?);
        Ok(Thread { id, backend, request })
    }

    pub(super) fn session_for(
        self: &Arc<Self>,
        thread: &Thread,
        listener: Arc<dyn Listener>,
    ) -> Result<Arc<Session>> {
        let presence = self.presence()?;
        let placement =
            Placement { alone: thread.request.trusted, ..Placement::anywhere(&presence.owner) };
        Ok(Arc::new(Session::new(self.pool.link(&thread.backend, placement), listener)))
    }

    pub(super) async fn with_session<T>(
        self: &Arc<Self>,
        thread: &Thread,
        mut claims: Vec<Claim>,
        work: impl AsyncFnOnce(&Session) -> Result<T>,
    ) -> Result<T> {
        let _unfinished = self.tasks.token();
        claims.push(thread_claim(&thread.id));
        let lease = self.lease_for_errand(claims).await?;
        let session = self.session_for(thread, Arc::new(Bystander))?;
        let outcome = match session.open(thread.request.clone()).await {
            Ok(_) => work(&session).await,
            Err(error) => Err(error),
        };
        session.leave(|_| false).await;
        let _ = lease.release().await;
        outcome
    }
}

impl Listener for Bystander {
    fn event(&self, _: wit::Event) {}

    fn ask(self: Arc<Self>, _: wit::PermissionRequest) -> BoxFuture<'static, wit::Decision> {
        ready(wit::Decision::Deny("no run is in progress".into())).boxed()
    }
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
