//! Where a run stands, in the words that callers see.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    #[default]
    Queued,
    Starting,
    Running,
    Stopping,
    Paused,
    Background,
    Compacting,
    NeedsInput,
    Checking,
    Landing,
    Completed,
    Failed,
    Cancelled,
    TimedOut,
    Closed,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Phase {
    WaitingForDependency,
    #[default]
    WaitingForResource,
    StartingRuntime,
    StartingModel,
    Setup,
    Agent,
    Tool,
    GoalPaused,
    Background,
    Check,
    Combining,
    Committing,
    Compacting,
    Cancelling,
    TimingOut,
    Terminal,
    RecoveredIdle,
    LaunchFailed,
    TransportLost,
    BudgetExceeded,
    Interrupted,
    DependencyFailed,
    SetupFailed,
    OutputInvalid,
    CheckFailed,
    LandFailed,
    BoundaryBroken,
    Closed,
}

/// How a run ends.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Ending {
    pub status: Status,
    pub phase: Phase,
    pub error: Option<String>,
}

impl Status {
    pub fn is_terminal(self) -> bool {
        matches!(
            self,
            Self::Completed | Self::Failed | Self::Cancelled | Self::TimedOut | Self::Closed
        )
    }

    /// The agent has a prompt, and nobody has told it to stop.
    pub fn is_at_work(self) -> bool {
        matches!(self, Self::Running | Self::Paused | Self::Background)
    }
}

impl Ending {
    pub const COMPLETED: Self =
        Self { status: Status::Completed, phase: Phase::Terminal, error: None };
    pub const RECOVERED: Self = Self { phase: Phase::RecoveredIdle, ..Self::COMPLETED };
    pub const CANCELLED: Self = Self { status: Status::Cancelled, ..Self::COMPLETED };

    pub fn failed(phase: Phase, error: impl std::fmt::Display) -> Self {
        Self { status: Status::Failed, phase, error: Some(format!("{error:#}")) }
    }
}
