//! What a session is doing, as far as its events and snapshots tell.

use std::collections::BTreeMap;

use adapter_sdk::{Outcome, Value};

use crate::wire::{Check, Goal, Verdict};

/// When a job ends ZCode starts a turn by itself, and shows no sign of it until then.
/// A session that has had a job is at rest only after this long without a change.
const QUIET_MS: u64 = 2000;
/// How soon to ask again about a turn that a snapshot shows and no event announced.
const RECHECK_MS: u64 = 250;

#[derive(Default)]
pub struct State {
    /// Moves with every change that a waiter could care about.
    pub changes: u64,
    pub changed_at_ms: u64,

    /// A prompt, goal or compaction of ours is open. ZCode refuses another meanwhile.
    pub busy: bool,
    /// The reason with which the last of those ended.
    pub ended_as: String,
    pub in_turn: bool,
    pub unannounced_turn: bool,
    pub checking_goal: bool,
    /// This run's jobs by id.
    pub jobs: BTreeMap<String, KnownJob>,

    /// Tells our prompt's turn from those that ZCode starts.
    pub input_id: Option<String>,
    pub own_outcome: Option<Outcome>,
    /// The outcome of the last other turn since then.
    pub later_outcome: Option<Outcome>,

    pub goal: Option<Goal>,
    /// The last check of it that came to an end.
    pub last_check: Option<Check>,
    pub intent: Intent,
    /// A command is seeing the goal through, and acts on `intent`.
    pub follows_goal: bool,

    /// Requests that wait for the host's decision, by `requestId`.
    pub asking: BTreeMap<String, Asker>,
    /// Nothing may start or be permitted.
    pub halting: bool,
    pub stops: u64,
    pub released: bool,
    /// How the app-server ended, until the session is loaded in its successor.
    pub lost: Option<String>,
    pub losses: u32,
}

/// What this run wants of its goal.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Intent {
    /// It has no unfinished goal.
    #[default]
    None,
    Pursue,
    Pause,
    Resume,
}

#[derive(Clone, Default)]
pub struct KnownJob {
    pub status: String,
    /// What callers see of it.
    pub shown: Value,
}

impl KnownJob {
    pub fn is_running(&self) -> bool {
        self.status == "running"
    }
}

pub struct Asker {
    pub tool_call: String,
    /// The subagent's session, or empty.
    pub child: String,
}

pub enum Rest {
    /// An event will say when the work ends.
    Working,
    /// Look again after this many milliseconds.
    Unsure(u64),
    Resting,
}

impl State {
    pub fn is_in_foreground(&self) -> bool {
        self.busy || self.in_turn || self.unannounced_turn || self.checking_goal
    }

    pub fn running_jobs(&self) -> impl Iterator<Item = &String> {
        self.jobs.iter().filter(|(_, job)| job.is_running()).map(|(id, _)| id)
    }

    pub fn goal_status(&self) -> Option<&str> {
        self.goal.as_ref().map(|goal| goal.status.as_str())
    }

    pub fn goal_is_active(&self) -> bool {
        self.goal_status() == Some("active")
    }

    pub fn verdict(&self) -> Option<&Verdict> {
        self.last_check.as_ref()?.verification.as_ref()
    }

    pub fn rest(&self, now_ms: u64) -> Rest {
        let quiet_ms = now_ms.abs_diff(self.changed_at_ms);
        if self.busy || self.in_turn || self.checking_goal || self.running_jobs().next().is_some() {
            Rest::Working
        } else if self.unannounced_turn {
            Rest::Unsure(RECHECK_MS)
        } else if !self.jobs.is_empty() && quiet_ms < QUIET_MS {
            Rest::Unsure(QUIET_MS - quiet_ms)
        } else {
            Rest::Resting
        }
    }

    pub fn is_resting(&self, now_ms: u64) -> bool {
        matches!(self.rest(now_ms), Rest::Resting)
    }
}
