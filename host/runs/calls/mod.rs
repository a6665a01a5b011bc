//! What each tool does, with the type of its reply.

mod attach;
mod branch;
mod close;
mod config;
mod context;
mod control;
mod observe;
mod peers;
mod person;
mod reach;
mod recover;
mod start;
mod told;
mod wait;
mod worktrees;

pub use attach::attach;
pub use branch::branch;
pub use close::close;
pub use config::configure;
pub use context::context;
pub use control::{Actor, control};
pub use observe::observe;
pub(super) use peers::serve_peers;
pub use reach::{check_command, check_depth, is_at_depth_limit};
pub use recover::recover;
use serde::Serialize;
pub(super) use start::launch;
pub use start::start;
pub use told::Told;
pub use wait::{sleep_until, wait};
pub use worktrees::{KeptWorktree, kept_worktrees, prune_branches, thread_changes};

use crate::record::Object;

/// The reply to a call about a run, which another bridge may have given.
#[derive(Serialize)]
#[serde(untagged)]
pub enum Reply<T> {
    Own(T),
    Forwarded(Object),
}
