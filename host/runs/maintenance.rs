//! `agent-branch` and `agent-context`: work on a run's session that sends it no prompt.

use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::{BoxFuture, ready};
use serde_json::{Value, json};

use super::live::LiveRun;
use super::peers::Call;
use super::plan::{maintenance_request, resource_claims, restore_worktree, thread_claim};
use super::requests::{self, ContextAction, TargetKind};
use super::validation::check_text;
use super::views::Whereabouts;
use super::watch::SAFE_WAIT_MS;
use super::{Bridge, new_id};
use crate::connection::{Listener, Placement, Session};
use crate::error::{Code, Error, Result, refuse};
use crate::leases::{Claim, Lease, Mode, Request};
use crate::plugins::{Backend, wit};
use crate::record::snapshot::{self, Object, Page};
use crate::record::{self, Ending, Record, Status};
use crate::{deployments, text};

/// Several branches of one run take turns. A run in the way is not waited for.
const LEASE_LIMIT: Duration = Duration::from_secs(30);
/// A dead owner's keys come free a moment after they are first asked for.
const RECLAIM_LIMIT: Duration = Duration::from_millis(500);
const ERRAND: &str = "errand";
const MAX_BRANCH_POINTS: usize = 50;
const MAX_POINT_CHARS: usize = 120;
const MAX_SUMMARY_CHARS: usize = 4000;
const COMPACTION: &str = "compaction";

/// A stored session, ready to be opened again.
struct Thread {
    id: String,
    backend: Arc<Backend>,
    request: wit::SessionRequest,
}

/// Listens to a session that has no turn to take.
struct Bystander;

impl Bridge {
    pub async fn branch(self: &Arc<Self>, request: requests::Branch) -> Result<Object> {
        let target = branch_target(&request)?;
        let record = self.view(&request.run_id).await?.borrow().clone();
        check_finished(&record, "branch")?;
        let thread = self.thread_of(&record).await?;
        let offered = self.capabilities(&thread.backend).await;
        if !offered.branch {
            refuse!(UnsupportedCapability, "{} cannot branch a session", thread.backend.name);
        }
        let mut claims =
            if offered.branch_writes { resource_claims(&record.terms) } else { Vec::new() };
        claims.iter_mut().take(1).for_each(|cwd| cwd.mode = Mode::Exclusive);
        let branch = self
            .with_session(&thread, claims, async |session| session.branch(target).await)
            .await?;
        self.journal
            .save_terms(&branch.thread_id, &record.terms)
            .await
            .unwrap_or_else(|error| tracing::warn!("{error}"));
        let mut reply = record::bounded_object(record::parse(&branch.extra));
        let ids = json!({ "threadId": branch.thread_id, "parentThreadId": thread.id, "backend": thread.backend.name });
        reply.append(&mut snapshot::object(ids));
        Ok(reply)
    }

    pub async fn context(self: &Arc<Self>, request: requests::Context) -> Result<Object> {
        let compacts = request.action == Some(ContextAction::Compact);
        let (mut record, session) =
            match self.locate(&request.run_id, || Call::Context(request.clone())).await? {
                Whereabouts::Answered(reply) => return Ok(reply),
                Whereabouts::Here(run) => (run.record.borrow().clone(), run.working_session()),
                Whereabouts::Finished(record) => (*record, None),
            };
        if compacts {
            let instructions = request.instructions.filter(|text| !text.trim().is_empty());
            return self
                .compact(
                    record,
                    instructions.map(|text| check_text("instructions", Some(text))).transpose()?,
                )
                .await;
        }
        let inspection = match session {
            Some(session) => session.inspect().await,
            None if record.is_terminal() => {
                check_finished(&record, "inspect")?;
                let thread = self.thread_of(&record).await?;
                self.with_session(&thread, Vec::new(), async |session| session.inspect().await)
                    .await
            }
            None => refuse!(
                SessionNotReady,
                "the run is {}; wait until it is running or over",
                text::word(&record.stage)
            ),
        }?;
        record.update_context(&inspection.context);
        let recent = inspection.branch_points.len().saturating_sub(MAX_BRANCH_POINTS);
        let points = inspection.branch_points[recent..].iter().map(|point| {
            json!({ "turnIndex": point.turn_index, "targetId": point.target_id, "text": text::clip(&point.text, MAX_POINT_CHARS) })
        });
        let mut reply = record::bounded_object(record::parse(&inspection.extra));
        reply.append(&mut context_of(&record));
        reply.append(&mut snapshot::present(json!({
            "checkpoint": record.optional.get("lastCheckpoint"),
            "messageCount": inspection.message_count,
            "branchPoints": points.collect::<Vec<_>>(),
        })));
        Ok(reply)
    }

    /// The run is live again while it compacts, so that it can be waited on and cancelled.
    async fn compact(
        self: &Arc<Self>,
        mut record: Record,
        instructions: Option<String>,
    ) -> Result<Object> {
        let called_at = tokio::time::Instant::now();
        check_finished(&record, "compact")?;
        let thread = self.thread_of(&record).await?;
        if !self.capabilities(&thread.backend).await.compact {
            refuse!(UnsupportedCapability, "{} cannot compact a session", thread.backend.name);
        }
        let (presence, deployment) = (self.presence()?, self.deployment(&record.terms)?);
        let claims = deployment.iter().map(|(key, _)| deployments::claim(key, Mode::Shared));
        let lease = self
            .lease_briefly(new_id(COMPACTION), claims.chain([thread_claim(&thread.id)]).collect())
            .await?;
        // It may have been closed while this waited.
        record = self.view(&record.run_id).await?.borrow().clone();
        check_finished(&record, "compact")?;
        (record.owner, record.holds_lease) = (presence.owner.address.clone(), true);
        record.resting = Some((record.stage, record.phase.clone()));
        record.optional.remove(COMPACTION);
        record.enter(Status::Compacting, "compacting");
        let run =
            self.admit(LiveRun::new(record, thread.backend.clone(), presence.leases.clone(), None));
        self.journal_now(&run).await;

        let (bridge, driven) = (self.clone(), run.clone());
        let task = self.tasks.spawn(async move {
            let (run, mut failure, mut hold) = (driven, None, None);
            let work = async {
                if let Some(deployment) = &deployment {
                    hold = Some(bridge.deploy(&run, deployment).await?);
                }
                let session = bridge.session_for(&thread, run.clone())?;
                *run.session.lock() = Some(session.clone());
                session.open(thread.request).await?;
                let compaction = session.compact(instructions).await?;
                run.update(|record| note_compaction(record, compaction));
                Ok(Ending::COMPLETED)
            };
            let work = work.map(|done| {
                done.unwrap_or_else(|error: Error| {
                    Ending::failed("terminal", failure.insert(error))
                })
            });
            let seconds = bridge.settings.timeout_seconds;
            let ending = bridge
                .supervise(&run, called_at + Duration::from_secs(seconds), seconds, Box::pin(work))
                .await;
            bridge.wind_down(&run, ending, lease).await;
            failure
        });
        if let Ok(Ok(Some(failure))) =
            tokio::time::timeout_at(called_at + Duration::from_millis(SAFE_WAIT_MS), task).await
        {
            return Err(failure);
        }
        let mut reply = snapshot::object(json!({ "compacted": false }));
        reply.append(&mut snapshot::object(
            run.record.borrow().optional.get(COMPACTION).cloned().unwrap_or_default(),
        ));
        reply.append(&mut context_of(&run.record.borrow()));
        let mut snapshot = run.snapshot(Page::default());
        snapshot.remove(COMPACTION);
        reply.insert("run".into(), snapshot.into());
        Ok(reply)
    }

    /// Takes these keys for a moment, unless a run has any of them.
    pub(super) async fn lease_for_errand(self: &Arc<Self>, claims: Vec<Claim>) -> Result<Lease> {
        self.lease_briefly(new_id(ERRAND), claims).await
    }

    async fn lease_briefly(self: &Arc<Self>, id: String, claims: Vec<Claim>) -> Result<Lease> {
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

    async fn thread_of(&self, record: &Record) -> Result<Thread> {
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

    fn session_for(
        self: &Arc<Self>,
        thread: &Thread,
        listener: Arc<dyn Listener>,
    ) -> Result<Arc<Session>> {
        let presence = self.presence()?;
        let placement =
            Placement { alone: thread.request.trusted, ..Placement::anywhere(&presence.owner) };
        Ok(Arc::new(Session::new(self.pool.link(&thread.backend, placement), listener)))
    }

    async fn with_session<T>(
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

fn branch_target(request: &requests::Branch) -> Result<wit::BranchTarget> {
    let id = || check_text("targetId", request.target_id.clone());
    Ok(match request.target_kind {
        None if request.target_id.is_some() || request.turn_index.is_some() => {
            refuse!(
                InvalidParams,
                "targetId and turnIndex need a targetKind: checkpoint, message or turn"
            )
        }
        None | Some(TargetKind::LatestCheckpoint) => wit::BranchTarget::Latest,
        Some(TargetKind::Checkpoint) => wit::BranchTarget::Checkpoint(id()?),
        Some(TargetKind::Message) => wit::BranchTarget::Message(id()?),
        Some(TargetKind::Turn) => wit::BranchTarget::Turn(
            request
                .turn_index
                .ok_or_else(|| Code::InvalidParams.error("targetKind turn needs turnIndex"))?,
        ),
    })
}

fn check_finished(record: &Record, action: &str) -> Result<()> {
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

fn context_of(record: &Record) -> Object {
    snapshot::object(json!({
        "runId": record.run_id,
        "threadId": record.thread_id,
        "backend": record.terms.backend,
        "context": record.context,
        "usage": record.usage,
    }))
}

fn note_compaction(record: &mut Record, compaction: wit::Compaction) {
    let wit::Compaction { compacted, summary, tokens_before, estimated_tokens_after, extra } =
        compaction;
    let figures =
        json!({ "tokensBefore": tokens_before, "estimatedTokensAfter": estimated_tokens_after });
    record.context.append(&mut snapshot::present(figures.clone()));
    let mut noted = record::bounded_object(record::parse(&extra));
    let summary = summary.map(|summary| text::clip(&summary, MAX_SUMMARY_CHARS));
    noted.append(&mut snapshot::present(json!({ "compacted": compacted, "summary": summary })));
    record.optional.insert(COMPACTION.into(), Value::Object(noted));
    if compacted && record.events.back().is_none_or(|last| last.kind != "context.compacted") {
        record.log("context.compacted", figures);
    }
}
