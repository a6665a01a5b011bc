//! Processes that an agent's command leaves behind.

use crate::{Rig, eventually, processes};

/// A shell command that returns at once, leaving an orphan in a session of its own.
pub const LEAVE_STRAY: &str = "(setsid sleep 3599 >/dev/null 2>&1 &)";
/// A shell command that outlasts any test, and counts as a stray.
pub const LINGER: &str = "sleep 3599";

impl Rig {
    pub fn strays(&self) -> Vec<u32> {
        self.processes_running(|line| line.starts_with(LINGER))
    }

    #[track_caller]
    pub fn await_strays(&self, count: usize) {
        eventually(&format!("{count} strays run"), || self.strays().len() == count);
    }

    /// The rig's processes whose command line meets the condition.
    pub fn processes_running(&self, condition: impl Fn(&str) -> bool) -> Vec<u32> {
        let mut found = self.processes();
        found.retain(|&pid| condition(&processes::command_line(pid)));
        found
    }
}
