//! The worktrees that runs have left, for the command line.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;

use serde::Serialize;

use super::reach;
use crate::error::{Code, Result, refuse};
use crate::git::{Changes, Guard, Worktree};
use crate::landing;
use crate::record::Record;
use crate::runs::plan::worktree_claim;
use crate::runs::{Bridge, maintenance};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct KeptWorktree {
    /// The newest that used it.
    pub run_id: String,
    pub label: Option<String>,
    pub created_at_ms: u64,
    pub path: PathBuf,
    pub branch: String,
    pub repository: PathBuf,
    pub bytes: u64,
    /// Why a close would keep it.
    pub losses: Vec<String>,
}

/// Those of finished runs, the newest first.
pub async fn kept_worktrees(bridge: &Arc<Bridge>) -> Result<Vec<KeptWorktree>> {
    let (guard, mut kept) = (Guard::new(&bridge.settings), Vec::new());
    for run in bridge.registry.made_current(bridge.journal.newest_of_each_worktree().await?).await?
    {
        let is_kept = |worktree: &&Worktree| run.is_terminal() && worktree.path.exists();
        let Some(worktree) = run.settings.worktree.as_ref().filter(is_kept) else { continue };
        let thread = maintenance::thread(bridge, &run.run_id, worktree, &guard);
        let (losses, bytes) = tokio::join!(thread.losses(), thread.size());
        kept.push(KeptWorktree {
            run_id: run.run_id.clone(),
            label: run.label.clone(),
            created_at_ms: run.created_at_ms,
            path: worktree.path.clone(),
            branch: worktree.reported_branch().into(),
            repository: worktree.repository.clone(),
            bytes,
            losses: losses.unwrap_or_else(|cause| vec![format!("{cause:#}")]),
        });
    }
    Ok(kept)
}

/// Deletes the bridge's branches that have no worktree and hold nothing, in `also` and wherever a
/// run has had a worktree. Returns each with its repository.
pub async fn prune_branches(bridge: &Arc<Bridge>, also: Option<PathBuf>) -> Result<Vec<Worktree>> {
    reach::check_depth(&bridge.settings)?;
    let runs = bridge.journal.newest_of_each_worktree().await?.into_iter();
    let repositories: BTreeSet<PathBuf> =
        runs.filter_map(|run| Some(run.settings.worktree?.repository)).chain(also).collect();
    let mut pruned = Vec::new();
    for repository in repositories {
        let folder = bridge.settings.state_directory.join("worktrees");
        for stray in landing::stray_branches(&repository, &folder).await.unwrap_or_default() {
            // A run may be about to make that worktree again.
            let claims = vec![worktree_claim(&stray)];
            let Ok(lease) = maintenance::lease(bridge, maintenance::BRIEF, claims).await else {
                continue;
            };
            if !stray.path.exists() && matches!(stray.remove_remains().await, Ok(None)) {
                pruned.push(stray);
            }
            let _ = lease.release().await;
        }
    }
    Ok(pruned)
}

/// All that a run's thread has done in its worktree.
pub async fn thread_changes(bridge: &Bridge, run: &Record) -> Result<Changes> {
    // A later run of the thread may have moved it to another base.
    let stored = bridge.threads.get(run.thread_id.as_deref().unwrap_or_default()).await?;
    let Some(worktree) = stored.and_then(|it| it.worktree).or(run.settings.worktree.clone()) else {
        refuse!(
            InvalidParams,
            "the run has no worktree, so leave diffScope out, or use `show --diff`"
        );
    };
    let guard = Guard::new(&bridge.settings);
    let changes = maintenance::thread(bridge, &run.run_id, &worktree, &guard).changes().await;
    changes.map_err(|cause| Code::Internal.error(format_args!("changes are unknown: {cause:#}")))
}
