//! Tells when a turn is burning time: it is silent, its model only fails, or it goes in circles.

use std::collections::HashMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use super::Patience;
use crate::plugins::wit::{Event, Report};
use crate::record::{Record, Stuck, StuckReason};
use crate::text;

/// Of calls under way, and of different calls that have failed.
const MAX_TRACKED_CALLS: usize = 1024;
const MAX_CALL_CHARS: usize = 200;
/// A sign of life this long after a request began is a token, and not the request itself.
const STREAMING_AFTER_MS: u64 = 1500;

#[derive(Default)]
pub struct Lookout {
    patience: Patience,
    heard_at_ms: u64,
    failing_since_ms: Option<u64>,
    /// When the model's request began, unless it has failed since.
    requested_at_ms: Option<u64>,
    running: HashMap<String, Call>,
    failures: HashMap<u64, Series>,
    compactions: Series,
    /// The call that keeps failing, and how many others have ended since it last did.
    circle: Option<(Call, u32)>,
}

#[derive(Clone)]
struct Call {
    hash: u64,
    description: String,
}

#[derive(Clone, Copy, Default)]
struct Series {
    count: u32,
    since_ms: u64,
}

impl Lookout {
    pub fn new(patience: Patience) -> Self {
        Self { patience, ..Self::default() }
    }

    pub fn begin_turn(&mut self, now_ms: u64) {
        *self = Self { heard_at_ms: now_ms, ..Self::new(self.patience) };
    }

    pub fn excuse_silence(&mut self, now_ms: u64) {
        self.heard_at_ms = now_ms;
    }

    pub fn hear(&mut self, now_ms: u64, event: &Event) {
        match event {
            // Asking the backend how things stand makes these, though the run has not moved.
            Event::Usage(_) | Event::Context(_) | Event::State(_) => return,
            Event::ModelStarted(_) => self.requested_at_ms = Some(now_ms),
            Event::ModelRetrying(_) | Event::ModelError(_) => {
                self.failing_since_ms.get_or_insert(now_ms);
                self.requested_at_ms = None;
            }
            Event::Alive
                if self.requested_at_ms.is_some_and(|at| now_ms > at + STREAMING_AFTER_MS) =>
            {
                self.failing_since_ms = None;
            }
            Event::ReasoningStarted | Event::Message(_) => self.failing_since_ms = None,
            Event::ToolStarted(_) => {
                (self.failing_since_ms, self.compactions) = (None, Series::default());
            }
            Event::Other(other) if other.name == "context.compacted" => {
                self.compactions.add(now_ms)
            }
            _ => {}
        }
        self.heard_at_ms = now_ms;
    }

    pub fn hear_report(&mut self, now_ms: u64, report: &Report) {
        match report {
            Report::ToolInput(input) if self.running.len() < MAX_TRACKED_CALLS => {
                let (name, arguments) = (&input.name, &input.arguments);
                let hash =
                    BuildHasherDefault::<DefaultHasher>::default().hash_one((name, arguments));
                let description = text::clip(&format!("{name} {arguments}"), MAX_CALL_CHARS);
                self.running.insert(input.id.clone(), Call { hash, description });
            }
            Report::ToolOutput(output) => {
                if let Some(call) = self.running.remove(&output.id) {
                    self.call_ended(now_ms, call, output.failed);
                }
            }
            _ => {}
        }
    }

    pub fn judge(&self, now_ms: u64, record: &Record) -> Option<Stuck> {
        let is_long_ago =
            |since_ms: &u64| now_ms >= since_ms.saturating_add(self.patience.silent_ms);
        let stuck = |reason, since_ms, detail| Some(Stuck { reason, since_ms, detail });
        if let Some((call, _)) = &self.circle {
            let Series { count, since_ms } = self.failures.get(&call.hash).copied()?;
            let detail = format!("{} has failed {count} times", call.description);
            return stuck(StuckReason::Repeating, since_ms, detail);
        }
        let Series { count, since_ms } = self.compactions;
        if count >= self.patience.repeated_calls {
            let detail = format!(
                "the session was compacted {count} times with no tool call between; the model's \
                 context may be too small"
            );
            return stuck(StuckReason::Repeating, since_ms, detail);
        }
        if let Some(since_ms) = self.failing_since_ms {
            let last = record.model.last_error.as_ref().map(ToString::to_string);
            return is_long_ago(&since_ms)
                .then(|| stuck(StuckReason::Retrying, since_ms, last.unwrap_or_default()))?;
        }
        let since_ms = Some(self.heard_at_ms).filter(is_long_ago)?;
        let detail = match record.active_tools.last() {
            Some(tool) => format!("the tool {} is running, with no output", tool.name),
            None => "the model has sent nothing".into(),
        };
        stuck(StuckReason::Silent, since_ms, detail)
    }

    /// When time alone would change the judgement.
    pub fn next_look_ms(&self, now_ms: u64) -> Option<u64> {
        let since_ms = self.failing_since_ms.unwrap_or(self.heard_at_ms);
        Some(since_ms.saturating_add(self.patience.silent_ms)).filter(|at_ms| *at_ms > now_ms)
    }

    fn call_ended(&mut self, now_ms: u64, call: Call, failed: bool) {
        let limit = self.patience.repeated_calls;
        self.circle.take_if(|(circling, others)| {
            *others += 1;
            circling.hash == call.hash || *others >= limit
        });
        if !failed {
            self.failures.remove(&call.hash);
            return;
        }
        if self.failures.len() >= MAX_TRACKED_CALLS {
            self.failures.retain(|_, series| series.count > 1);
        }
        if self.failures.len() >= MAX_TRACKED_CALLS {
            self.failures.clear();
        }
        let series = self.failures.entry(call.hash).or_default();
        series.add(now_ms);
        if series.count >= limit {
            self.circle = Some((call, 0));
        }
    }
}

impl Series {
    fn add(&mut self, now_ms: u64) {
        if self.count == 0 {
            self.since_ms = now_ms;
        }
        self.count += 1;
    }
}
