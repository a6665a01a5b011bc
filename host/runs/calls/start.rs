//! `agent-start`: a run takes its place in the queue, and is set on its way.

use std::sync::Arc;

use serde_json::json;
use tokio::time::Instant;

use super::{Reply, control, reach};
use crate::error::{Result, refuse};
use crate::journal::Annex;
use crate::leases::Claim;
use crate::mcp::Caller;
use crate::record::snapshot::{Page, Snapshot};
use crate::record::{EventKind, Fact, Record, ThreadSettings};
use crate::runs::handle::Handle;
use crate::runs::life::{Event, Job, Stop};
use crate::runs::plan::{self, Equipment, Spec, validation};
use crate::runs::requests::{Control, ControlAction, Start};
use crate::runs::{Bridge, Ownership, detach, spending, task};
use crate::{clock, landing, process};

const MAX_UNFINISHED_RUNS: usize = 4096;
/// The journal is pruned by a bridge's first run, and then this often.
const STARTS_BETWEEN_PRUNINGS: u64 = 1000;

pub async fn start(
    bridge: &Arc<Bridge>,
    caller: &Caller,
    mut request: Start,
) -> Result<Reply<Snapshot>> {
    let _unfinished = bridge.tasks.token();
    reach::check_depth(&bridge.settings)?;
    let job = validation::take_job(&mut request)?;
    let equipment = caller.unless_cancelled(plan::equip(bridge, request, job)).await?;
    // Landing what is done costs nothing, unless the agent is needed.
    if equipment.spec.job != Job::Land
        && let Some(cause) = spending::over_cap(&bridge.journal, &equipment).await?
    {
        refuse!(ResourceBusy, "{cause}");
    }
    if !equipment.spec.is_detached {
        return launch(bridge, caller, equipment).await.map(Reply::Own);
    }
    let started = detach::hand_over(&equipment.spec).await?;
    if caller.cancelled.is_cancelled() {
        control::vetted(bridge, Control::new(&equipment.spec.run_id, ControlAction::Cancel))
            .await?;
    }
    Ok(Reply::Forwarded(started))
}

pub async fn launch(
    bridge: &Arc<Bridge>,
    caller: &Caller,
    equipment: Equipment,
) -> Result<Snapshot> {
    let _unfinished = bridge.tasks.token();
    if bridge.registry.count_local() >= MAX_UNFINISHED_RUNS {
        refuse!(
            ResourceBusy,
            "this bridge has its limit of {MAX_UNFINISHED_RUNS} unfinished runs; wait for some to end"
        );
    }
    let (ownership, spec) = (bridge.ownership()?, &equipment.spec);
    check_checkout_is_reachable(&ownership, spec).await?;
    let mut record = first_record(&equipment, &ownership);
    let mut lease = None;
    if spec.after.is_empty() {
        let expires = Some(Instant::now() + spec.time_left());
        let request = task::lease_request(bridge, &equipment, expires);
        record.holds_lease = lease.insert(ownership.leases.request(request).await?).is_held();
        if !record.holds_lease {
            record.note(clock::now_ms(), Fact::Waiting(ownership.leases.blockers(&spec.run_id)));
        }
    }
    // At once, so that a run which is queued behind this one has its restrictions too.
    if let Some(thread_id) = &spec.thread_id {
        let asked = spec.settings.clone();
        let change = move |stored: Option<ThreadSettings>| {
            let worktree = stored.and_then(|stored| stored.worktree).or(asked.worktree.clone());
            Some(ThreadSettings { worktree, ..asked })
        };
        bridge.threads.update(thread_id, change).await?.into_iter().for_each(|it| record.warn(it));
    }
    // Others find a detached run only in the journal.
    if spec.is_detached {
        bridge.journal.save(record.clone(), Annex::default()).await?;
    }
    caller.unless_cancelled(std::future::ready(Ok(()))).await?;
    let (leases, lands) = (ownership.leases.clone(), spec.landing.is_some());
    let run: Handle = task::spawn(bridge, ownership, equipment, record, lease).await;
    // Nobody will learn the id of a run whose call was cancelled.
    if caller.cancelled.is_cancelled() {
        run.tell(Event::Stop(Stop::Cancel));
    }
    prune_now_and_then(bridge);
    let record = run.current();
    let mut started = Snapshot::of(&record, leases.blockers(&record.run_id), Page::default());
    // Landings are started several at a time, and nothing is known yet of their agents.
    started.agent.take_if(|_| lands);
    Ok(started)
}

impl Reply<Snapshot> {
    pub fn run_id(&self) -> &str {
        match self {
            Self::Own(run) => &run.summary.run_id,
            Self::Forwarded(run) => run.get("runId").and_then(|id| id.as_str()).unwrap_or_default(),
        }
    }
}

fn first_record(equipment: &Equipment, ownership: &Ownership) -> Record {
    let spec = &equipment.spec;
    let mut record = Record {
        run_id: spec.run_id.clone(),
        label: spec.label.clone(),
        owner: ownership.owner.address.clone(),
        lineage: reach::own_lineage(),
        adapter: Some(equipment.backend.adapter.identity()),
        settings: spec.settings.clone(),
        mcp_servers: spec.mcp_servers.clone(),
        read_only: spec.settings.is_read_only(),
        is_detached: spec.is_detached,
        unsent_prompt: match &spec.job {
            Job::Prompt(task) | Job::Goal(task) => Some(task.as_str().into()),
            Job::Land | Job::Adopt | Job::Compact(_) => None,
        },
        thread_id: spec.thread_id.clone(),
        created_at_ms: spec.created_at_ms,
        ..Record::default()
    };
    record.model.model.clone_from(&spec.settings.model);
    record.log(
        spec.created_at_ms,
        EventKind::RunQueued,
        json!({ "backend": spec.settings.backend }),
    );
    equipment.warnings.iter().for_each(|warning| record.warn(warning));
    record
}

/// A landing would wait for ever for a checkout that a run above it holds.
async fn check_checkout_is_reachable(ownership: &Ownership, spec: &Spec) -> Result<()> {
    let above = process::lineage::own();
    let landing = spec.landing.as_ref().zip(spec.settings.worktree.as_ref());
    let Some((landing, worktree)) = landing.filter(|_| !above.is_empty()) else { return Ok(()) };
    let Some(checkout) = landing.target.checkout(&worktree.repository).await else { return Ok(()) };
    let holder = ownership.leases.other_holder(&spec.run_id, Claim::writing(&checkout)).await?;
    if let Some(holder) =
        holder.filter(|it| above.iter().any(|mark| mark.may_serve(&it.owner_id, &it.run_id)))
    {
        refuse!(
            ResourceBusy,
            "{} is held by {}, a run above this bridge, so nothing can land there; leave land out",
            checkout.display(),
            holder.run_id
        );
    }
    Ok(())
}

fn prune_now_and_then(bridge: &Arc<Bridge>) {
    if !bridge
        .starts
        .fetch_add(1, std::sync::atomic::Ordering::Relaxed)
        .is_multiple_of(STARTS_BETWEEN_PRUNINGS)
    {
        return;
    }
    let bridge = bridge.clone();
    bridge.tasks.clone().spawn(async move {
        for run in bridge.journal.prune(clock::now_ms()).await.unwrap_or_default() {
            landing::forget(
                run.repository.as_deref(),
                &run.run_id,
                &bridge.settings.state_directory,
            )
            .await;
        }
    });
}
