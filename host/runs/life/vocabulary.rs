//! What goes into a run's life, and what comes out.

use std::sync::Arc;

use serde_json::Value;

use super::guidance::Prompt;
use crate::error::Error;
use crate::landing::{Intent, Landed};
use crate::plugins::wit;
use crate::record::{Ending, EventKind, Fact, PendingRequest, Removal};

/// What a run is to do, as far as its life needs to know.
#[derive(Clone, Default)]
pub struct Course {
    pub job: Job,
    pub has_dependencies: bool,
    pub has_setup: bool,
    pub has_schema: bool,
    pub has_check: bool,
    pub lands: bool,
    pub max_fixes: u32,
    pub timeout_seconds: u64,
    pub patience: Patience,
}

#[derive(Clone, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Job {
    Prompt(String),
    Goal(String),
    /// Land what the thread has done. The agent starts only if something needs fixing.
    Land,
    /// Open the session, and no more.
    #[default]
    Adopt,
    Compact(Option<String>),
}

/// When a run counts as stuck.
#[derive(Clone, Copy, Default)]
pub struct Patience {
    pub silent_ms: u64,
    pub repeated_calls: u32,
}

/// The one thing that a run is doing. Each ends with one [`Done`], unless another replaces it.
#[derive(Clone, Debug, PartialEq)]
pub enum Stage {
    AwaitDependencies,
    Queue,
    /// The worktree, the sandbox and the baseline.
    Prepare,
    SetUp,
    Open,
    Inspect,
    Compact,
    Prompt(Prompt),
    /// Wait for what a turn left in the background.
    Settle,
    StopTurn,
    Validate(Arc<str>),
    /// End what the agent left running.
    Quiet,
    Check,
    /// Take the branch's turn, and put the work on its tip.
    Combine,
    /// Give that turn up, as the agent has more to do.
    StepAside,
    Commit,
    /// Move the branch. Nothing replaces this stage, or those after it.
    Advance(Intent),
    EndProcesses,
    Measure,
    Release,
    Ended,
}

/// How a stage ended.
#[derive(Debug)]
pub enum Done {
    /// With nothing to tell.
    Fine,
    Failed(Ending),
    Prepared {
        needs_setup: bool,
    },
    Answered(Answer),
    /// A live backend gave an error for a prompt.
    Refused(Error),
    HadLeftovers,
    /// The work is not good enough, and the agent may be able to mend it.
    Rejected(Rejection),
    Combined {
        files_changed: bool,
        target_moved: bool,
    },
    NothingToLand,
    /// The target is not what the work was put on, so what was found there does not count.
    Stale,
    Committed(Intent),
    Landed(Landed),
    /// A process may live, so the leases stay.
    Unproven(String),
}

#[derive(Debug, Default)]
pub struct Answer {
    pub text: Option<String>,
    pub failure: Option<String>,
    pub has_background: bool,
}

#[derive(Clone, Debug)]
pub struct Rejection {
    pub prompt: String,
    /// For when the agent is not to be sent back again.
    pub ending: Ending,
    /// The files are now on another commit than the one that was set up.
    pub target_moved: bool,
}

#[derive(Debug)]
pub enum Event {
    Done(Done),
    Fact(Fact),
    Agent(wit::Event),
    Report(wit::Report),
    /// The policy puts a request to the caller.
    Asked(PendingRequest),
    Withdrawn(String),
    Settle {
        request_id: String,
        reply: Reply,
    },
    /// A request is about to be allowed. Refused unless the agent is at work.
    Allowing {
        may_write: bool,
    },
    Judged(EventKind, Value),
    Guide(String, Urgency),
    /// The backend has taken a steering message itself.
    Steered(String),
    Stop(Stop),
    /// The time of [`super::Life::wake_at_ms`] has come.
    Tick,
    Close(Option<Removal>),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Reply {
    Approve,
    Deny(String),
    Answer(String),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Urgency {
    AfterTurn,
    Steer,
    Interrupt,
}

/// Why a run ends before its work is done.
#[derive(Clone, Debug, PartialEq)]
pub enum Stop {
    Cancel,
    Timeout,
    OverBudget(String),
    BoundaryBroken(String),
    BridgeClosing,
    /// The stage under way has panicked, and will not end by itself.
    Bug,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Effect {
    /// Give up the stage under way, and begin this one.
    Begin(Stage),
    /// The timeout counts from now.
    StartClock,
    Decide {
        request_id: String,
        reply: Reply,
    },
}

impl Stage {
    /// Whether it waits until the journal has all that led to it. Stopping waits for nothing.
    pub fn follows_the_journal(&self) -> bool {
        matches!(self, Self::Check | Self::Combine | Self::Advance(_) | Self::Release)
    }

    /// Whether the agent may be using its tools.
    pub(super) fn is_agents(&self) -> bool {
        matches!(self, Self::Open | Self::Inspect | Self::Compact | Self::Prompt(_) | Self::Settle)
    }

    pub(super) fn is_turn(&self) -> bool {
        matches!(self, Self::Prompt(_) | Self::Settle)
    }
}
