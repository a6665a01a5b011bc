//! All that is known about a run. It is a plain value, and what the journal stores.

mod bounds;
mod projection;
pub mod snapshot;

use std::collections::{HashSet, VecDeque};
use std::path::PathBuf;
use std::sync::Arc;

pub use bounds::{bounded, bounded_object};
pub use projection::parse;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::git::{Changes, Worktree};
use crate::leases::Mode;
use crate::owner::Address;
use crate::{clock, text};

const MAX_EVENTS: usize = 256;
const MAX_RESULT_BYTES: usize = 8 << 20;
/// The most items of any list in a snapshot.
pub const MAX_LISTED: usize = 12;
/// The journal lags a live run by a moment, and its ending must come after all that was seen.
const REVISIONS_PAST_THE_JOURNAL: u64 = 10_000;

/// Fields may be added, with a default. None may be renamed or change its meaning.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Record {
    pub run_id: String,
    pub label: Option<String>,
    pub owner: Address,
    pub terms: Terms,
    pub read_only: bool,

    pub thread_id: Option<String>,
    /// Never `NeedsInput`, which [`Record::status`] derives.
    pub stage: Status,
    pub phase: String,
    /// While compacting: the stage and phase to go back to.
    pub resting: Option<(Status, String)>,
    pub revision: u64,
    pub created_at_ms: u64,
    pub started_at_ms: Option<u64>,
    pub finished_at_ms: Option<u64>,
    pub last_activity_at_ms: Option<u64>,
    pub holds_lease: bool,
    pub model: ModelState,
    pub usage: Usage,
    pub context: Map<String, Value>,
    pub counts: Counts,
    pub active_tools: Vec<ActiveTool>,
    pub subagents: Subagents,
    pub pending_requests: Vec<PendingRequest>,
    /// Snapshot fields that only some backends or runs have.
    pub optional: Map<String, Value>,
    pub control_failures: VecDeque<Value>,
    pub warnings: Vec<String>,
    pub events: VecDeque<Event>,
    pub last_seq: u64,
    pub error: Option<String>,
    pub result: Arc<str>,
    /// Without the diff, which the journal keeps apart.
    pub changes: Option<Changes>,
    /// Hashes of the tool calls and subagents that have been counted.
    #[serde(skip)]
    counted: HashSet<u64>,
}

/// What a thread's next run inherits.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Terms {
    pub backend: String,
    pub cwd: PathBuf,
    pub access: Mode,
    /// Besides `cwd`.
    pub resources: Vec<Resource>,
    pub worktree: Option<Worktree>,
    pub sandbox: bool,
    /// The model that was last named, whose deployment the thread needs.
    pub model: Option<Model>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Resource {
    pub key: String,
    #[serde(default)]
    pub mode: Mode,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Model {
    pub provider_id: String,
    pub model_id: String,
}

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
    Completed,
    Failed,
    Cancelled,
    TimedOut,
    Closed,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ModelState {
    pub status: ModelStatus,
    pub reasoning_active: bool,
    pub thought_level: Option<String>,
    pub model: Option<Model>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ModelStatus {
    #[default]
    Idle,
    Running,
    Reasoning,
    Retrying,
    Error,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Usage {
    pub total_tokens: u64,
    pub input_tokens: u64,
    pub output_tokens: u64,
    pub reasoning_tokens: u64,
    pub cache_read_tokens: u64,
    pub cache_write_tokens: u64,
    pub model_requests: u64,
    pub model_errors: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cost_usd: Option<f64>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Counts {
    pub tool_calls: u64,
    pub subagents: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ActiveTool {
    pub id: String,
    pub name: String,
    pub status: String,
    pub started_at: u64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Subagents {
    pub running: Vec<Value>,
    pub ended: VecDeque<Value>,
    pub ended_total: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PendingRequest {
    pub request_id: String,
    /// `read`, `write`, `execute` or `question`.
    pub kind: String,
    pub tool: String,
    pub summary: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Event {
    pub seq: u64,
    #[serde(rename = "type")]
    pub kind: String,
    pub at_ms: u64,
    pub detail: Map<String, Value>,
}

/// How a run ends.
#[derive(Clone, Debug, PartialEq)]
pub struct Ending {
    pub status: Status,
    pub phase: &'static str,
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
    pub const COMPLETED: Self = Self { status: Status::Completed, phase: "terminal", error: None };
    pub const RECOVERED: Self = Self { phase: "recovered-idle", ..Self::COMPLETED };
    pub const CANCELLED: Self = Self { status: Status::Cancelled, ..Self::COMPLETED };

    pub fn failed(phase: &'static str, error: impl ToString) -> Self {
        Self { status: Status::Failed, phase, error: Some(error.to_string()) }
    }

    pub fn interrupted(cause: &str) -> Self {
        Self::failed("interrupted", format!("{cause}; start a run with this threadId to go on"))
    }
}

impl Record {
    pub fn status(&self) -> Status {
        let is_asking = self.stage.is_at_work() && !self.pending_requests.is_empty();
        if is_asking { Status::NeedsInput } else { self.stage }
    }

    pub fn is_terminal(&self) -> bool {
        self.stage.is_terminal()
    }

    pub fn enter(&mut self, stage: Status, phase: &str) {
        if (self.stage, self.phase.as_str()) != (stage, phase) {
            (self.stage, self.phase) = (stage, phase.into());
            self.revision += 1;
        }
    }

    /// Adds an event, which moves the revision.
    pub fn log(&mut self, kind: &str, detail: Value) {
        self.last_seq += 1;
        self.revision += 1;
        let event = Event {
            seq: self.last_seq,
            kind: kind.into(),
            at_ms: clock::now_ms(),
            detail: bounded_object(detail),
        };
        push_bounded(&mut self.events, event, MAX_EVENTS);
    }

    pub fn warn(&mut self, warning: impl ToString) {
        let warning = warning.to_string();
        if self.warnings.len() < MAX_LISTED && !self.warnings.contains(&warning) {
            self.warnings.push(warning);
            self.revision += 1;
        }
    }

    pub fn control_failed(&mut self, action: &str, message: &str) {
        let failure =
            bounded(json!({ "action": action, "message": message, "atMs": clock::now_ms() }));
        push_bounded(&mut self.control_failures, failure, MAX_LISTED);
        self.revision += 1;
    }

    pub fn set_result(&mut self, result: &str) {
        if result.len() > MAX_RESULT_BYTES {
            self.warn(format!("the result was cut at its limit of {} MiB", MAX_RESULT_BYTES >> 20));
        }
        self.result = result[..result.floor_char_boundary(MAX_RESULT_BYTES)].into();
    }

    /// A queued run has won its leases.
    pub fn begin(&mut self) {
        if self.stage == Status::Queued {
            (self.holds_lease, self.started_at_ms) = (true, Some(clock::now_ms()));
            self.enter(Status::Starting, "starting-runtime");
            self.log("run.started", Value::Null);
        }
    }

    /// Call it only once the run can no longer write and its leases are free.
    pub fn finish(&mut self, ending: Ending, at_ms: u64) {
        self.holds_lease = false;
        self.active_tools.clear();
        self.pending_requests.clear();
        (self.model.status, self.model.reasoning_active) = (ModelStatus::Idle, false);
        if let Some((stage, phase)) = self.resting.take() {
            if ending.status != Status::Completed {
                let message = ending.error.unwrap_or_else(|| text::word(&ending.status));
                self.control_failed("compact", &message);
            }
            return self.enter(stage, &phase);
        }
        self.end_subagents();
        match (ending.status, ending.phase) {
            (Status::Cancelled, _) => self.log("run.cancelled", Value::Null),
            (Status::TimedOut, _) => self.log("run.timeout", Value::Null),
            (Status::Failed, _) => self.log("run.failed", json!({ "message": ending.error })),
            (_, phase) if phase == Ending::RECOVERED.phase => {
                self.log("run.recovered", Value::Null)
            }
            _ => {}
        }
        self.enter(ending.status, ending.phase);
        (self.error, self.finished_at_ms) = (ending.error, Some(at_ms));
        self.log("settled", json!({ "status": ending.status }));
    }

    /// Ends a run whose bridge, and all that it started, is gone.
    pub fn interrupt(&mut self) {
        self.revision += REVISIONS_PAST_THE_JOURNAL;
        let last_seen = self.events.back().map(|event| event.at_ms).max(self.last_activity_at_ms);
        let ending = Ending::interrupted("its bridge ended before the run did");
        self.finish(ending, last_seen.unwrap_or(self.created_at_ms));
    }
}

impl Terms {
    /// `cwd`, then the other resources, each key once with the stronger of its modes.
    pub fn all_resources(&self) -> Vec<Resource> {
        let mut all = vec![Resource { key: crate::paths::text(&self.cwd), mode: self.access }];
        for resource in &self.resources {
            match all.iter_mut().find(|known| known.key == resource.key) {
                Some(known) => known.mode = known.mode.max(resource.mode),
                None => all.push(resource.clone()),
            }
        }
        all
    }

    /// The resources that are paths.
    pub fn roots(&self) -> Vec<Resource> {
        let is_path = |resource: &Resource| std::path::Path::new(&resource.key).is_absolute();
        self.all_resources().into_iter().filter(is_path).collect()
    }
}

fn push_bounded<T>(list: &mut VecDeque<T>, item: T, limit: usize) {
    if list.len() >= limit {
        list.pop_front();
    }
    list.push_back(item);
}

#[cfg(test)]
mod tests;
