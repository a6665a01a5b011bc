//! `agent-start`: a run takes its place in the queue, and is set on its way.

use std::sync::Arc;
use std::time::Duration;

use serde_json::json;

use super::live::LiveRun;
use super::plan::Plan;
use super::requests::Start;
use super::{Bridge, MAX_UNFINISHED_RUNS, conversation};
use crate::clock;
use crate::deployments::Hold;
use crate::error::{Code, Error, Result, refuse};
use crate::leases::{Lease, Request, Slot};
use crate::record::snapshot::{Object, Page};
use crate::record::{Ending, Record, Status};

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
        if lease.is_held() {
            record.begin();
        } else {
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
            // Boxed as they are reached, so that a queued run costs little memory.
            let work = async {
                if let Err(error) = lease.granted().await {
                    return Ending::failed("launch-failed", error);
                }
                run.update(Record::begin);
                Box::pin(bridge.work(&run, &plan, &lease, &mut deployment)).await
            };
            let ending = bridge.supervise(&run, deadline, plan.timeout_seconds, work).await;
            Box::pin(bridge.wind_down(&run, ending, lease)).await;
            drop((deployment, room));
        });
        Ok(snapshot)
    }

    async fn work(
        self: &Arc<Self>,
        run: &Arc<LiveRun>,
        plan: &Plan,
        lease: &Lease,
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
}

fn first_record(plan: &Plan, created_at_ms: u64) -> Record {
    let mut record = Record::default();
    (record.run_id, record.label, record.created_at_ms) =
        (plan.run_id.clone(), plan.label.clone(), created_at_ms);
    (record.terms, record.thread_id) = (plan.terms.clone(), plan.session.thread_id.clone());
    (record.model.model, record.read_only) = (plan.terms.model.clone(), plan.policy.read_only);
    record.enter(Status::Queued, "waiting-for-resource");
    record.log("run.queued", json!({ "backend": plan.backend.name }));
    plan.mcp_servers.problems.iter().for_each(|problem| record.warn(problem));
    record
}

/// Tells a backend that died, or was ended for another run's sake, from one that refused.
fn failure(run: &LiveRun, phase: &'static str, error: &Error) -> Ending {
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
