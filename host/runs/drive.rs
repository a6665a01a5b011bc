//! The life of a run: queue, open, converse, leave, release, and only then be terminal.

use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};

use super::live::{LiveRun, Stop};
use super::mcp_servers::Site;
use super::plan::{Plan, resource_claims, thread_claim};
use super::requests::Start;
use super::{Bridge, MAX_UNFINISHED_RUNS, confinement, conversation};
use crate::config::Deployment;
use crate::connection::{Placement, Session};
use crate::deployments::Hold;
use crate::error::{Code, Error, Result, refuse};
use crate::git::Baseline;
use crate::leases::{Claim, Lease, Mode, Request, Slot};
use crate::plugins::wit;
use crate::record::snapshot::{Object, Page};
use crate::record::{Ending, Record, Status};
use crate::{clock, text};

/// A busy run's progress reaches the journal at most this often. Its thread and its end never wait.
const JOURNAL_INTERVAL: Duration = Duration::from_millis(250);
const MAX_UNSAVED_RUNS: usize = 256;
const MAX_LEVEL_CHARS: usize = 64;

impl Bridge {
    pub async fn start(self: &Arc<Self>, request: Start) -> Result<Object> {
        self.launch(request, false).await
    }

    pub(super) async fn launch(
        self: &Arc<Self>,
        request: Start,
        is_adoption: bool,
    ) -> Result<Object> {
        let created_at_ms = clock::now_ms();
        let Ok(room) = self.room.clone().try_acquire_owned() else {
            refuse!(
                ResourceBusy,
                "this bridge has its limit of {MAX_UNFINISHED_RUNS} unfinished runs; wait for some to end"
            );
        };
        let _unfinished = self.tasks.token();
        let mut plan = self.plan(request, is_adoption).await?;
        let presence = self.presence()?;
        let limit = self.settings.max_concurrency;
        let slot = (limit > 0).then(|| Slot { pool: plan.backend.name.clone(), limit });
        let lease = presence
            .leases
            .request(Request { run_id: plan.run_id.clone(), claims: plan.claims(), slot })
            .await;
        if let Some(worktree) =
            plan.terms.worktree.as_ref().filter(|_| plan.has_new_worktree && lease.is_err())
        {
            let _ = worktree.remove_if_nothing_is_lost().await;
        }
        let mut lease = lease?;

        let mut record = first_record(&plan, created_at_ms);
        record.owner = presence.owner.address.clone();
        if !lease.is_held() {
            record.log(
                "resource.waiting",
                json!({ "blockers": presence.leases.blockers(&plan.run_id) }),
            );
        }
        let mut run =
            LiveRun::new(record, plan.backend.clone(), presence.leases.clone(), plan.prompt.take());
        (run.policy, run.budget) = (plan.policy.clone(), plan.budget);
        let run = self.admit(run);
        self.journal_now(&run).await;
        let (bridge, snapshot) = (self.clone(), run.snapshot(Page::default()));
        self.tasks.spawn(async move {
            let deadline = plan.called_at + Duration::from_secs(plan.timeout_seconds);
            let mut deployment = None;
            let work = Box::pin(bridge.work(&run, &plan, &mut lease, &mut deployment));
            let ending = bridge.supervise(&run, deadline, plan.timeout_seconds, work).await;
            bridge.wind_down(&run, ending, lease).await;
            drop((deployment, room));
        });
        Ok(snapshot)
    }

    pub(super) fn admit(&self, run: LiveRun) -> Arc<LiveRun> {
        let run = Arc::new(run);
        self.live.lock().insert(run.id.clone(), run.clone());
        if self.closing.is_cancelled() {
            run.stop(Stop::BridgeClosing);
        }
        run
    }

    /// Lets the work go on until it ends, or something stops the run.
    pub(super) async fn supervise(
        &self,
        run: &LiveRun,
        deadline: tokio::time::Instant,
        seconds: u64,
        work: impl Future<Output = Ending>,
    ) -> Ending {
        let saved_revision = run.record.borrow().revision;
        let time_out = async {
            tokio::time::sleep_until(deadline).await;
            run.stop(Stop::Timeout { seconds });
            run.stopped().await
        };
        let ending = tokio::select! {
            biased;
            ending = run.stopped() => ending,
            ending = time_out => ending,
            ending = work => ending,
            never = self.keep_journalled(run, saved_revision) => match never {},
        };
        run.stop(Stop::Finished);
        ending
    }

    /// The order is the promise: no process, then no lease, then the journal, and then the callers.
    pub(super) async fn wind_down(&self, run: &LiveRun, ending: Ending, lease: Lease) {
        let session = run.session.lock().take();
        if let Some(session) = session {
            let mut own = resource_claims(&run.record.borrow().terms);
            own.retain(|claim| {
                claim.mode == Mode::Exclusive && run.record.borrow().resting.is_none()
            });
            session.leave(move |cwd| own.iter().any(|own| own.covers(&Claim::writing(cwd)))).await;
        }
        let diff = self.measure_changes(run).await;
        let finished_at_ms = clock::now_ms();
        if let Err(error) = lease.release().await {
            run.update(|record| record.warn(error.message));
        }
        let mut record = run.record.borrow().clone();
        record.finish(ending, finished_at_ms);
        tracing::info!(run = run.id, "{} ({})", text::word(&record.stage), record.phase);
        self.store(&mut record, diff).await;
        run.record.send_replace(record);
        self.live.lock().remove(&run.id);
    }

    /// Keeps a finished run in the journal or, failing that, in memory.
    pub(super) async fn store(&self, record: &mut Record, diff: Option<String>) {
        let saved = self.journal.save(record, diff).await;
        let mut unsaved = self.unsaved.lock();
        unsaved.retain(|older| older.run_id != record.run_id);
        if let Err(error) = saved {
            tracing::warn!(run = record.run_id, "{error}");
            record.warn(error.message);
            unsaved.push_front(record.clone());
            unsaved.truncate(MAX_UNSAVED_RUNS);
        }
    }

    pub(super) async fn deploy(
        &self,
        run: &LiveRun,
        (key, deployment): &(String, Deployment),
    ) -> Result<Hold> {
        run.log("deployment.starting", json!({ "model": key }));
        let hold = self.deployments.hold(key, deployment).await;
        let hold = hold.map_err(|cause| {
            Code::ModelNotReady.error(format_args!("the deployment {key}: {cause:#}"))
        })?;
        run.log("deployment.ready", json!({ "model": key }));
        Ok(hold)
    }

    pub(super) async fn journal_now(&self, run: &LiveRun) {
        let saving = self.journal.save(&run.record.borrow(), None);
        if let Err(error) = saving.await {
            run.update(|record| record.warn(error.message));
        }
    }

    async fn keep_journalled(&self, run: &LiveRun, mut saved: u64) -> std::convert::Infallible {
        let mut records = run.record.subscribe();
        loop {
            let _ = records.wait_for(|record| record.revision != saved).await;
            saved = records.borrow().revision;
            self.journal_now(run).await;
            tokio::time::sleep(JOURNAL_INTERVAL).await;
        }
    }

    async fn work(
        self: &Arc<Self>,
        run: &Arc<LiveRun>,
        plan: &Plan,
        lease: &mut Lease,
        hold: &mut Option<Hold>,
    ) -> Ending {
        let session = match self.begin(run, plan, lease, hold).await {
            Ok(session) => session,
            Err(error) => return failure(run, "launch-failed", &error),
        };
        if plan.session.maintenance {
            if let Ok(inspection) = session.inspect().await {
                run.update(|record| record.update_context(&inspection.context));
            }
            return Ending::RECOVERED;
        }
        let ending = conversation::converse(run, &session, plan.is_goal).await;
        ending.unwrap_or_else(|error| failure(run, "terminal", &error))
    }

    async fn begin(
        self: &Arc<Self>,
        run: &Arc<LiveRun>,
        plan: &Plan,
        lease: &mut Lease,
        hold: &mut Option<Hold>,
    ) -> Result<Arc<Session>> {
        lease.granted().await?;
        run.update(|record| {
            (record.holds_lease, record.started_at_ms) = (true, Some(clock::now_ms()));
            record.enter(Status::Starting, "starting-runtime");
            record.log("run.started", Value::Null);
        });
        if let Some(deployment) = &plan.deployment {
            run.update(|record| record.enter(Status::Starting, "starting-model"));
            *hold = Some(self.deploy(run, deployment).await?);
        }
        // Reading the tree takes none of the run's time while the agent is starting anyway.
        let ((session, opened), ()) =
            tokio::try_join!(self.open(run, plan), self.take_baseline(run, plan))?;
        if plan.budget.max_cost_usd.is_some() && opened.priced == Some(false) {
            refuse!(
                UnsupportedCapability,
                "the model has no prices, so maxCostUsd cannot hold; use maxTokens"
            );
        }
        if plan.session.thread_id.as_ref() != Some(&opened.thread_id) {
            lease.extend(thread_claim(&opened.thread_id)).await?;
        }
        let saved = self.journal.save_terms(&opened.thread_id, &plan.terms).await;
        run.update(|record| {
            saved.unwrap_or_else(|error| record.warn(error.message));
            record.model.model = opened.model.map(Into::into).or(record.model.model.take());
            record.model.thought_level =
                opened.thought_level.map(|level| text::clip(&level, MAX_LEVEL_CHARS));
            record.thread_id = Some(opened.thread_id);
            record.revision += 1;
        });
        self.journal_now(run).await;
        Ok(session)
    }

    async fn open(
        self: &Arc<Self>,
        run: &Arc<LiveRun>,
        plan: &Plan,
    ) -> Result<(Arc<Session>, wit::Opened)> {
        let (presence, mut sandbox) = (self.presence()?, plan.sandbox.clone());
        if let Some(sandbox) = &mut sandbox {
            confinement::furnish(
                sandbox,
                &plan.policy,
                &plan.backend,
                &plan.config,
                &self.settings,
            );
        }
        let site = Site {
            backend: &plan.backend,
            settings: &self.settings,
            owner: &presence.owner,
            run_id: &run.id,
            cwd: &plan.terms.cwd,
            read_only: plan.policy.read_only,
            sandbox: sandbox.as_ref(),
        };
        let request = wit::SessionRequest {
            mcp_servers: plan.mcp_servers.prepare(&site).await?,
            ..plan.session.clone()
        };
        // What one run may load or reach must not be there for another.
        let alone = request.trusted || !plan.mcp_servers.is_empty();
        let placement = Placement { owner: &presence.owner, run_id: Some(&run.id), alone, sandbox };
        let session = Arc::new(Session::new(self.pool.link(&plan.backend, placement), run.clone()));
        *run.session.lock() = Some(session.clone());
        let opened = session.open(request).await?;
        Ok((session, opened))
    }

    async fn take_baseline(self: &Arc<Self>, run: &LiveRun, plan: &Plan) -> Result<()> {
        if !plan.session.maintenance {
            match Baseline::take(&plan.terms.cwd, &self.presence()?.owner.scratch_directory()).await
            {
                Ok(baseline) => *run.baseline.lock() = baseline.map(Arc::new),
                Err(cause) => {
                    run.update(|record| record.warn(format!("changes are unknown: {cause:#}")))
                }
            }
        }
        Ok(())
    }

    /// Notes what the run has changed so far, and returns the diff.
    pub(super) async fn measure_changes(&self, run: &LiveRun) -> Option<String> {
        let baseline = run.baseline.lock().clone()?;
        match self.closing.run_until_cancelled(baseline.changes()).await? {
            Ok(mut changes) => {
                let diff = std::mem::take(&mut changes.diff);
                run.update(|record| record.changes = Some(changes));
                Some(diff)
            }
            Err(cause) => {
                run.update(|record| record.warn(format!("changes are unknown: {cause:#}")));
                None
            }
        }
    }
}

fn first_record(plan: &Plan, created_at_ms: u64) -> Record {
    let mut record = Record::default();
    (record.run_id, record.label, record.created_at_ms) =
        (plan.run_id.clone(), plan.label.clone(), created_at_ms);
    (record.terms, record.thread_id) = (plan.terms.clone(), plan.session.thread_id.clone());
    (record.model.model, record.read_only) = (plan.terms.model.clone(), plan.policy.read_only);
    record.shell_boundary = match plan.terms.sandbox {
        true => "kernel".into(),
        false => plan.backend.capabilities().shell_boundary,
    };
    record.enter(Status::Queued, "waiting-for-resource");
    record.log("run.queued", json!({ "backend": plan.backend.name }));
    plan.mcp_servers.problems.iter().for_each(|problem| record.warn(problem));
    record
}

/// Tells a backend that died, or was ended for another run's sake, from one that refused.
pub fn failure(run: &LiveRun, phase: &'static str, error: &Error) -> Ending {
    let closure = run.session.lock().as_ref().and_then(|session| session.closure());
    match closure {
        Some(closure) if closure.deliberate => Ending::interrupted(&closure.error.message),
        Some(closure) if phase == "terminal" && closure.error.code != Code::AdapterFault => {
            run.log("transport.lost", json!({ "message": closure.error.message }));
            Ending::failed("transport-lost", error)
        }
        _ => Ending::failed(phase, error),
    }
}
