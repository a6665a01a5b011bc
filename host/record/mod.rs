//! All that is known about a run. It is a plain value, and what the journal stores.

mod activity;
mod bounds;
mod events;
mod facts;
mod parts;
mod projection;
mod settings;
pub mod snapshot;
mod status;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::sync::Arc;

pub use bounds::{Object, bounded, bounded_object, parse};
pub use events::{Event, EventKind};
pub use facts::Fact;
pub use parts::*;
pub use projection::Counted;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
#[cfg(test)]
pub use settings::Budget;
pub use settings::{Approvals, Model, Resource, RunMode, ThreadSettings};
pub use status::{Ending, Phase, Status};

use crate::git::Changes;
use crate::landing::{Intent, Landed};
use crate::owner::Address;
use crate::plugins::Identity;
use crate::text;

const MAX_EVENTS: usize = 256;
const MAX_RESULT_BYTES: usize = 8 << 20;
/// The longest page of a result, so a wait never needs more than the record holds.
pub const MAX_PAGE_CHARS: usize = 12_000;
/// The most items of any list in a snapshot.
pub const MAX_LISTED: usize = 12;
/// While the journal refuses, callers see revisions that it lacks. An ending must come after them.
const REVISIONS_PAST_THE_JOURNAL: u64 = 10_000;

/// Fields may be added, with a default. Renaming one, or changing its meaning, takes a migration.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Record {
    pub run_id: String,
    pub label: Option<String>,
    pub owner: Address,
    /// The runs above the bridge that started this one, outermost first.
    pub lineage: Vec<String>,
    pub adapter: Option<Identity>,
    pub settings: ThreadSettings,
    pub mcp_servers: Vec<String>,
    pub read_only: bool,
    pub is_detached: bool,
    /// What the kernel holds its commands to, once that is known.
    pub boundary: Option<crate::sandbox::Boundary>,
    /// What the agent can do without the policy seeing it.
    pub unseen: Vec<String>,
    /// The task, until the agent has it.
    pub unsent_prompt: Option<Arc<str>>,

    pub thread_id: Option<String>,
    /// Never `NeedsInput`, which [`Record::status`] derives.
    pub stage: Status,
    pub phase: Phase,
    /// How it is to end, from the moment that this is settled until it has.
    pub decided: Option<Ending>,
    /// How it had ended, while it is compacting and once it is closed.
    pub ended_as: Option<(Status, Phase)>,
    pub revision: u64,
    pub created_at_ms: u64,
    pub started_at_ms: Option<u64>,
    pub finished_at_ms: Option<u64>,
    pub last_activity_at_ms: Option<u64>,
    pub holds_lease: bool,
    pub model: ModelState,
    pub usage: Usage,
    pub context: Object,
    pub counts: Counts,
    pub active_tools: Vec<ActiveTool>,
    pub subagents: Subagents,
    pub pending_requests: Vec<PendingRequest>,
    pub stuck: Option<Stuck>,
    /// Snapshot fields that only some backends or runs have.
    pub optional: Object,
    pub control_failures: VecDeque<Value>,
    pub warnings: Vec<String>,
    pub events: VecDeque<Arc<Event>>,
    pub last_seq: u64,
    pub error: Option<String>,

    /// The result's beginning. The journal keeps a longer one apart, as records are copied often.
    pub result: Arc<str>,
    /// How many characters follow that.
    pub result_rest: usize,
    /// Only in the process that has the run, and only if there is a rest.
    #[serde(skip)]
    pub whole_result: Option<Arc<str>>,
    pub output: Option<Arc<Value>>,
    pub check: Option<CheckReport>,
    /// Its files have been put on the target's tip, so they hold the target's commits too.
    pub has_combined: bool,
    /// The move of a branch that may be under way.
    pub landing: Option<Intent>,
    pub landed: Option<Landed>,
    /// What became of the worktree, once there was a try at removing it.
    pub removal: Option<Removal>,
    /// Without the diff, which the journal keeps apart.
    pub changes: Option<Changes>,
}

impl Record {
    pub fn status(&self) -> Status {
        let is_asking = self.stage.is_at_work() && !self.pending_requests.is_empty();
        if is_asking { Status::NeedsInput } else { self.stage }
    }

    pub fn is_terminal(&self) -> bool {
        self.stage.is_terminal()
    }

    /// How the run ended, whatever was done with it since.
    pub fn outcome(&self) -> Option<Status> {
        self.ended_as.map(|(status, _)| status).or(self.is_terminal().then_some(self.stage))
    }

    pub fn enter(&mut self, stage: Status, phase: Phase) {
        if (self.stage, self.phase) != (stage, phase) {
            (self.stage, self.phase) = (stage, phase);
            self.revision += 1;
        }
    }

    /// Adds an event, which moves the revision.
    pub fn log(&mut self, at_ms: u64, kind: EventKind, detail: Value) {
        self.last_seq += 1;
        self.revision += 1;
        let event = Event { seq: self.last_seq, kind, at_ms, detail: bounded_object(detail) };
        push_bounded(&mut self.events, Arc::new(event), MAX_EVENTS);
    }

    pub fn warn(&mut self, warning: impl ToString) {
        const MAX_WARNING_CHARS: usize = 2000;
        let warning = text::clip(&warning.to_string(), MAX_WARNING_CHARS);
        if self.warnings.len() < MAX_LISTED && !self.warnings.contains(&warning) {
            self.warnings.push(warning);
            self.revision += 1;
        }
    }

    pub fn control_failed(&mut self, at_ms: u64, action: &str, message: &str) {
        let failure = bounded(json!({ "action": action, "message": message, "atMs": at_ms }));
        push_bounded(&mut self.control_failures, failure, MAX_LISTED);
        self.revision += 1;
    }

    pub fn set_result(&mut self, result: &str) {
        if result.len() > MAX_RESULT_BYTES {
            self.warn(format!("the result was cut at its limit of {} MiB", MAX_RESULT_BYTES >> 20));
        }
        let result = &result[..result.floor_char_boundary(MAX_RESULT_BYTES)];
        if result != &**self.known_result() {
            let (head, has_rest) = text::page(result, 0, MAX_PAGE_CHARS);
            self.result_rest = result[head.len()..].chars().count();
            (self.result, self.whole_result) = (head.into(), has_rest.then(|| result.into()));
        }
    }

    /// As much of the result as this record holds.
    pub fn known_result(&self) -> &Arc<str> {
        self.whole_result.as_ref().unwrap_or(&self.result)
    }

    pub fn finish(&mut self, ending: Ending, at_ms: u64) {
        (self.decided, self.landing, self.stuck) = (None, None, None);
        self.active_tools.clear();
        self.pending_requests.clear();
        (self.model.status, self.model.reasoning_active) = (ModelStatus::Idle, false);
        // A compaction leaves the run as it found it.
        if let Some((stage, phase)) = self.ended_as.take() {
            if ending.status != Status::Completed {
                let message = ending.error.unwrap_or_else(|| text::word(&ending.status));
                self.control_failed(at_ms, "compact", &message);
            }
            return self.enter(stage, phase);
        }
        self.end_subagents();
        let kind = match (ending.status, ending.phase) {
            (Status::Cancelled, _) => Some(EventKind::RunCancelled),
            (Status::TimedOut, _) => Some(EventKind::RunTimeout),
            (Status::Failed, _) => Some(EventKind::RunFailed),
            (_, Phase::RecoveredIdle) => Some(EventKind::RunRecovered),
            _ => None,
        };
        if let Some(kind) = kind {
            let message = ending.error.as_ref().filter(|_| kind == EventKind::RunFailed);
            self.log(at_ms, kind, json!({ "message": message }));
        }
        self.enter(ending.status, ending.phase);
        (self.error, self.finished_at_ms) = (ending.error, Some(at_ms));
        self.log(at_ms, EventKind::Settled, json!({ "status": ending.status }));
    }

    /// Ends a run whose bridge, and all that it started, is gone.
    pub fn interrupt(&mut self) {
        self.revision += REVISIONS_PAST_THE_JOURNAL;
        self.holds_lease = false;
        let last_seen = self.events.back().map(|event| event.at_ms).max(self.last_activity_at_ms);
        let ending = match self.decided.take() {
            Some(decided) => decided,
            None if self.landed.is_some() => Ending::COMPLETED,
            None => self.interruption("its bridge ended before the run did"),
        };
        self.finish(ending, last_seen.unwrap_or(self.created_at_ms));
    }

    /// An ending that says how this run can be taken up again.
    pub fn interruption(&self, cause: &str) -> Ending {
        let advice = match (&self.thread_id, &self.unsent_prompt) {
            (_, Some(_)) => "the agent never got its task, so start it again with this `prompt`",
            (Some(_), None) => "start a run with this threadId to go on",
            (None, None) => "start it again",
        };
        Ending::failed(Phase::Interrupted, format!("{cause}; {advice}"))
    }

    /// For a terminal run.
    pub fn close(&mut self, at_ms: u64, removal: Option<Removal>) {
        if self.stage != Status::Closed {
            self.ended_as = Some((self.stage, self.phase));
            self.enter(Status::Closed, Phase::Closed);
            self.log(at_ms, EventKind::SessionClosed, Value::Null);
        }
        if let Some(removal) = removal {
            self.note(at_ms, Fact::Removal(removal));
        }
    }
}

fn push_bounded<T>(list: &mut VecDeque<T>, item: T, limit: usize) {
    if list.len() >= limit {
        list.pop_front();
    }
    list.push_back(item);
}
