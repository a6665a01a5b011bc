//! `land`: puts what a run's thread has done on its target branch.

use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context, Result};

use super::lookup::RunName;
use super::words;
use crate::record::Approvals;
use crate::runs::Bridge;
use crate::runs::requests::Start;

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    run: RunName,
    /// The local branch to land on [default: the one that the thread began on]
    #[arg(long, value_name = "BRANCH")]
    target_branch: Option<String>,
    /// [default: the run's label, else its prompt's first line]
    #[arg(short = 'm', long, value_name = "TEXT", allow_hyphen_values = true)]
    commit_message: Option<String>,
    /// The command that must pass on what lands [default: the thread's, else the project's]
    #[arg(long, value_name = "COMMAND")]
    check: Option<String>,
    /// The command that prepares the worktree, if the target has moved [default: as for --check]
    #[arg(long, value_name = "COMMAND")]
    setup: Option<String>,
    /// How often the agent is sent back for a conflict, a hook or the check [default: 2]
    #[arg(long, value_name = "COUNT")]
    max_fixes: Option<u32>,
    /// Stop after this long, queueing included [default: 900]
    #[arg(long, value_name = "SECONDS")]
    timeout: Option<u64>,
    /// Print no progress, and no summary unless something went wrong
    #[arg(short, long)]
    quiet: bool,
    /// Print the last snapshot
    #[arg(long)]
    json: bool,
}

pub async fn run(bridge: &Arc<Bridge>, options: Options) -> Result<ExitCode> {
    let record = options.run.view(bridge).await?.borrow().clone();
    let name = words::name(&record);
    record.settings.worktree.as_ref().with_context(|| {
        format!("{name} has no worktree, so its work is already in its directory; commit it there")
    })?;
    let request = Start {
        thread_id: Some(record.run_id),
        land: true,
        target_branch: options.target_branch,
        commit_message: options.commit_message,
        check: options.check,
        setup: options.setup,
        max_fixes: options.max_fixes,
        timeout: options.timeout,
        ..Start::default()
    };
    let asks = record.settings.approvals == Approvals::Ask;
    super::run::attend(bridge, request, options.quiet, options.json, asks).await
}
