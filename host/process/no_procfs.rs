//! Systems without `/proc`, where other processes cannot be inspected.
//!
//! On macOS the keeper ends the backend's process group, which misses a command in a session of
//! its own. On Windows the job object ends everything when the connection closes.

use std::io;
use std::path::Path;
use std::process::Command;

use super::lineage::Mark;

pub fn own_executable() -> io::Result<Command> {
    std::env::current_exe().map(Command::new)
}

pub fn end_marked(_doomed: impl Fn(&Mark) -> bool) {}

pub(super) fn end_descendants_in(_root: u32, _doomed: impl Fn(&Path) -> bool) {}

pub(super) fn lineage_of_ancestors() -> Option<String> {
    None
}

#[cfg(unix)]
pub(super) fn adopt_orphans() -> io::Result<()> {
    Ok(())
}

#[cfg(unix)]
pub(super) fn own_children() -> Vec<rustix::process::Pid> {
    Vec::new()
}
