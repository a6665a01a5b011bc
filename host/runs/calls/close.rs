//! `agent-close`: ends a run if need be, and removes its worktree if that loses nothing.

use std::sync::Arc;

use serde::Serialize;

use super::{control, reach};
use crate::clock;
use crate::error::{Code, Result, refuse};
use crate::git::{self, Worktree};
use crate::journal::Annex;
use crate::record::snapshot::Snapshot;
use crate::record::{Record, Removal, Status};
use crate::runs::handle::Precondition;
use crate::runs::life::Event;
use crate::runs::plan::worktree_claim;
use crate::runs::requests::{Close, Control, ControlAction};
use crate::runs::{Bridge, maintenance};

#[derive(Serialize)]
#[serde(untagged, rename_all_fields = "camelCase")]
pub enum Closed {
    Run(Box<Snapshot>),
    /// A branch that never ran has nothing to free.
    Thread {
        thread_id: String,
        backend: String,
        status: Status,
    },
}

pub async fn close(bridge: &Arc<Bridge>, request: Close) -> Result<Closed> {
    reach::check_depth(&bridge.settings)?;
    let runs = match (request.run_id, request.thread_id) {
        (Some(name), _) => vec![bridge.registry.find(&name).await?],
        (None, Some(thread_id)) => match &bridge.journal.of_thread(&thread_id).await?[..] {
            [] if let Some(settings) = bridge.threads.get(&thread_id).await? => {
                return Ok(Closed::Thread {
                    thread_id,
                    backend: settings.backend,
                    status: Status::Closed,
                });
            }
            [] => runs_of_thread_named(bridge, &thread_id).await?,
            runs => runs.to_vec(),
        },
        (None, None) => refuse!(InvalidParams, "give runId or threadId"),
    };
    runs.iter().try_for_each(|run| reach::check_command(&bridge.settings, run))?;
    // The newest first, or closing a run would let the one queued behind it begin.
    let mut ended = Vec::new();
    for run in runs {
        ended.push(end(bridge, &run.run_id).await?);
    }
    let mut newest = ended.remove(0);
    for older in &mut ended {
        store_closed(bridge, older, None).await?;
    }
    let removal = match &newest.settings.worktree {
        Some(worktree) => Some(remove_worktree(bridge, &newest, worktree, request.discard).await?),
        None => None,
    };
    store_closed(bridge, &mut newest, removal).await?;
    Ok(Closed::Run(Snapshot::plain(&newest).into()))
}

async fn runs_of_thread_named(bridge: &Bridge, run_name: &str) -> Result<Vec<Record>> {
    let run = bridge.registry.find(run_name).await?;
    let runs = bridge.journal.of_thread(run.thread_id.as_deref().unwrap_or_default()).await?;
    Ok(if runs.is_empty() { vec![run] } else { runs })
}

async fn end(bridge: &Arc<Bridge>, run_id: &str) -> Result<Record> {
    let mut view = bridge.registry.view(run_id).await?;
    if !view.borrow().is_terminal() {
        control::vetted(bridge, Control::new(run_id, ControlAction::Cancel)).await?;
    }
    let ended = view.wait_for(Record::is_terminal).await.map(|record| record.clone());
    ended.map_err(|_| {
        Code::SessionNotReady.error("the run was told to stop, but its end is unknown; look again")
    })
}

/// Closing must work on a full disk, as it is a way to free some.
async fn store_closed(
    bridge: &Bridge,
    record: &mut Record,
    removal: Option<Removal>,
) -> Result<()> {
    if let Some(run) = bridge.registry.local(&record.run_id)
        && run.ask(Precondition::default(), Event::Close(removal.clone())).await.is_ok()
    {
        *record = run.current();
        return Ok(());
    }
    // A warning, or a compaction, may have come since it ended.
    let latest = bridge.registry.find(&record.run_id).await.ok();
    if let Some(latest) = latest.filter(|latest| latest.revision > record.revision) {
        *record = latest;
    }
    if !record.is_terminal() {
        refuse!(RunActive, "the run is live again; close it once more");
    }
    record.close(clock::now_ms(), removal);
    if let Err(error) = bridge.journal.save(record.clone(), Annex::default()).await {
        record.warn(error.message);
    }
    Ok(())
}

/// A discard that cannot be done is refused, where a plain close says why it kept the worktree.
async fn remove_worktree(
    bridge: &Arc<Bridge>,
    run: &Record,
    worktree: &Worktree,
    discards: bool,
) -> Result<Removal> {
    let removed = async {
        let _unfinished = bridge.tasks.token();
        let lease =
            maintenance::lease(bridge, maintenance::BRIEF, vec![worktree_claim(worktree)]).await?;
        // A later run of the thread may have moved it to another base.
        let stored = bridge.threads.get(run.thread_id.as_deref().unwrap_or_default()).await?;
        let (latest, guard) =
            (stored.and_then(|it| it.worktree), git::Guard::new(&bridge.settings));
        let thread =
            maintenance::thread(bridge, &run.run_id, latest.as_ref().unwrap_or(worktree), &guard);
        let removal = if discards { thread.discard().await } else { thread.close().await };
        let _ = lease.release().await;
        removal.map(Removal::from).map_err(|cause| Code::InvalidParams.error(cause))
    };
    match removed.await {
        Err(error) if !discards => Ok(Removal { kept: Some(error.message), ..Removal::default() }),
        removed => removed,
    }
}
