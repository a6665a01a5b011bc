//! The events that a run lists.

use serde::{Deserialize, Serialize};

use super::Object;

/// An adapter may name an event only within these, so it cannot forge one of the host's.
const ADAPTER_FAMILIES: [&str; 5] = ["context.", "goal.", "background.", "subagent.", "transport."];

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Event {
    pub seq: u64,
    #[serde(rename = "type")]
    pub kind: EventKind,
    pub at_ms: u64,
    pub detail: Object,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum EventKind {
    #[serde(rename = "run.queued")]
    RunQueued,
    #[serde(rename = "run.started")]
    RunStarted,
    #[serde(rename = "run.recovered")]
    RunRecovered,
    #[serde(rename = "run.failed")]
    RunFailed,
    #[serde(rename = "run.cancelled")]
    RunCancelled,
    #[serde(rename = "run.timeout")]
    RunTimeout,
    #[serde(rename = "run.stuck")]
    RunStuck,
    #[serde(rename = "resource.waiting")]
    ResourceWaiting,
    #[serde(rename = "deployment.starting")]
    DeploymentStarting,
    #[serde(rename = "deployment.waiting")]
    DeploymentWaiting,
    #[serde(rename = "deployment.ready")]
    DeploymentReady,
    #[serde(rename = "setup.started")]
    SetupStarted,
    #[serde(rename = "setup.ended")]
    SetupEnded,
    #[serde(rename = "model.started")]
    ModelStarted,
    #[serde(rename = "model.retrying")]
    ModelRetrying,
    #[serde(rename = "model.error")]
    ModelError,
    #[serde(rename = "reasoning.started")]
    ReasoningStarted,
    #[serde(rename = "reasoning.ended")]
    ReasoningEnded,
    #[serde(rename = "tool.started")]
    ToolStarted,
    #[serde(rename = "tool.ended")]
    ToolEnded,
    #[serde(rename = "message.completed")]
    MessageCompleted,
    #[serde(rename = "subagent.started")]
    SubagentStarted,
    #[serde(rename = "subagent.ended")]
    SubagentEnded,
    #[serde(rename = "context.compacted")]
    ContextCompacted,
    #[serde(rename = "guidance.queued")]
    GuidanceQueued,
    #[serde(rename = "guidance.sent")]
    GuidanceSent,
    #[serde(rename = "guidance.dropped")]
    GuidanceDropped,
    #[serde(rename = "guidance.failed")]
    GuidanceFailed,
    #[serde(rename = "interaction.requested")]
    InteractionRequested,
    #[serde(rename = "interaction.permission-approved")]
    PermissionApproved,
    #[serde(rename = "interaction.permission-denied")]
    PermissionDenied,
    #[serde(rename = "interaction.user-input-answered")]
    UserInputAnswered,
    #[serde(rename = "interaction.user-input-declined")]
    UserInputDeclined,
    #[serde(rename = "check.started")]
    CheckStarted,
    #[serde(rename = "check.ended")]
    CheckEnded,
    #[serde(rename = "fix.requested")]
    FixRequested,
    #[serde(rename = "landing.started")]
    LandingStarted,
    #[serde(rename = "landing.landed")]
    Landed,
    #[serde(rename = "transport.lost")]
    TransportLost,
    #[serde(rename = "settled")]
    Settled,
    #[serde(rename = "session.closed")]
    SessionClosed,
    #[serde(untagged)]
    Adapters(String),
}

impl EventKind {
    pub fn of_adapter(name: &str) -> Option<Self> {
        let is_allowed = ADAPTER_FAMILIES.iter().any(|family| name.starts_with(family));
        is_allowed.then(|| serde_json::from_value(name.into()).ok()).flatten()
    }
}
