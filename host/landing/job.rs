//! What one run's landing is given, and how each of its steps can end.

use std::fmt::Display;
use std::fs::File;
use std::path::PathBuf;
use std::sync::Arc;

use super::intent::{Intent, Landed};
use super::removal::Removal;
use super::target::Target;
use super::thread::Thread;
use crate::checks::Site;
use crate::git::{Changes, Guard, Worktree};
use crate::leases::Leases;
use crate::sandbox::Commands;

pub struct Job {
    pub run_id: String,
    pub worktree: Worktree,
    pub target: Target,
    pub message: String,
    /// Whether the subjects of the agent's own commits go below the message.
    pub list_subjects: bool,
    /// The run's `setup` command and its directory. Hooks need what it installs.
    pub setup: Option<(String, PathBuf)>,
    /// Tells its check from any other.
    pub check: String,
    pub parallel_checks: usize,
    pub guard: Guard,
    pub commands: Arc<Commands>,
    pub leases: Leases,
    pub owner_lock: Arc<File>,
    pub state_directory: PathBuf,
}

#[derive(Debug)]
pub enum Combined {
    /// The target has all of the work.
    Nothing,
    Ready {
        files_changed: bool,
        target_moved: bool,
    },
    /// The run has left the queue.
    SendBack {
        cause: Cause,
        prompt: String,
    },
    Failed(String),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cause {
    Conflict,
    Hook,
}

#[derive(Debug)]
pub enum Prepared {
    Ready(Intent),
    /// Combine again.
    Stale,
    Nothing,
    Failed(String),
}

#[derive(Debug)]
pub enum Advanced {
    Landed { landed: Landed, changes: Changes },
    Stale,
    Failed(String),
}

#[derive(Debug, Default)]
pub struct Finished {
    /// Absent if the work did not land.
    pub removal: Option<Removal>,
    /// Present if the files were moved, as a baseline would then count the target's commits too.
    pub changes: Option<Changes>,
    pub warnings: Vec<String>,
}

impl Job {
    pub(super) fn thread(&self) -> Thread<'_> {
        let Job { worktree, guard, run_id, state_directory, .. } = self;
        Thread { worktree, guard, run_id, state_directory }
    }

    pub(super) fn site(&self) -> Site<'_> {
        Site {
            commands: &self.commands,
            run_id: &self.run_id,
            cwd: &self.worktree.path,
            worktree: Some(&self.worktree),
            baseline: None,
            guard: &self.guard,
            state_directory: &self.state_directory,
        }
    }

    pub(super) fn failure(&self, cause: &dyn Display) -> String {
        let (branch, place) = (&self.target.branch, self.worktree.path.display());
        format!(
            "cannot land on {branch}: {cause:#}. The work is kept in {place}, and can be landed again"
        )
    }
}
