//! `diff`: all that a run's thread has done in its worktree.

use anyhow::Result;

use super::lookup::RunName;
use super::show::print_diff;
use super::terminal::{Stream, Tone};
use crate::runs::{Bridge, calls};

pub async fn run(bridge: &Bridge, name: RunName) -> Result<()> {
    let record = name.view(bridge).await?.borrow().clone();
    let changes = calls::thread_changes(bridge, &record).await?;
    if changes.total == 0 {
        let note = "There is nothing to land. `show --diff` has what one run changed.";
        return Ok(Stream::Err.lines(Tone::Plain.lines(note)).await?);
    }
    print_diff(&changes.diff, changes.diff_is_partial).await
}
