//! A worktree for a run, and what a run changed, through the `git` program.
//!
//! An agent may have written a repository's configuration and attributes, and these commands run outside the
//! sandbox. So none of them runs a hook, a file monitor, a diff driver or a filter that the repository defines.

mod baseline;
mod changes;
mod checkout;
mod command;
mod losses;
mod sandbox;
mod shadow;
mod snapshot;
#[cfg(test)]
mod tests;
mod worktree;

pub use baseline::Baseline;
pub use changes::Changes;
pub use sandbox::{LinkedGitPaths, code_paths, linked_git_paths};
pub use worktree::Worktree;
