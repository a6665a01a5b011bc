//! What each of an adapter's events does to a run's record.

use std::collections::HashSet;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use serde_json::{Value, json};

use super::{
    ActiveTool, EventKind, MAX_LISTED, Model, ModelFailure, ModelStatus, Phase, Record, Status,
    Usage, bounded, bounded_object, parse, push_bounded,
};
use crate::plugins::wit::{self, Activity, Event, Report};
use crate::text;

/// The snapshot's fields that an adapter may set, and whether a change is worth a revision.
const STATE_FIELDS: [(&str, bool); 5] = [
    ("sessionUsage", false),
    ("goal", true),
    ("backgroundTasks", true),
    ("lastCheckpoint", false),
    ("native", false),
];
const MAX_NAME_CHARS: usize = 200;
const MAX_SUMMARY_CHARS: usize = 200;
/// Of tools and of subagents. A snapshot lists fewer.
const MAX_TRACKED: usize = 128;
const MAX_REMEMBERED_IDS: usize = 100_000;
const MAX_FAILURE_CHARS: usize = 600;

/// Hashes of the tool calls and subagents that have been counted.
#[derive(Default)]
pub struct Counted(HashSet<u64>);

impl Record {
    pub fn apply(&mut self, at_ms: u64, event: Event, counted: &mut Counted) {
        self.last_activity_at_ms = Some(at_ms);
        if matches!(event, Event::ReasoningStarted | Event::ToolStarted(_) | Event::Message(_)) {
            self.model.last_error = None;
        }
        match event {
            Event::ModelStarted(model) => {
                self.model.model = model.map(Model::from).or(self.model.model.take());
                self.model_became(at_ms, ModelStatus::Running, EventKind::ModelStarted, None);
            }
            Event::ModelRetrying(why) => {
                self.model_became(
                    at_ms,
                    ModelStatus::Retrying,
                    EventKind::ModelRetrying,
                    Some(why),
                );
            }
            Event::ModelError(why) => {
                self.model_became(at_ms, ModelStatus::Error, EventKind::ModelError, Some(why));
            }
            Event::ReasoningStarted => {
                self.model_became(at_ms, ModelStatus::Reasoning, EventKind::ReasoningStarted, None);
            }
            Event::ReasoningEnded => {
                self.model_became(at_ms, ModelStatus::Running, EventKind::ReasoningEnded, None);
            }
            Event::ToolStarted(call) if counted.is_new("tool", &call.id) => {
                self.tool_started(at_ms, call);
            }
            Event::ToolEnded(result) => self.tool_ended(at_ms, &result.id, result.failed),
            Event::Message(message) => {
                self.set_result(&message);
                let (chars, preview) =
                    (message.chars().count(), text::clip(&message, MAX_SUMMARY_CHARS));
                let detail = json!({ "chars": chars, "preview": preview });
                self.log(at_ms, EventKind::MessageCompleted, detail);
            }
            Event::Usage(usage) => self.usage = usage.into(),
            Event::Context(context) => self.update_context(&context),
            Event::Subagent(subagent) => self.subagent_changed(at_ms, subagent, counted),
            Event::Activity(activity) if self.stage.is_at_work() => match activity {
                Activity::Working => self.enter(Status::Running, Phase::Agent),
                Activity::Paused => self.enter(Status::Paused, Phase::GoalPaused),
                Activity::Background => self.enter(Status::Background, Phase::Background),
                Activity::Other(_) => {}
            },
            Event::State(state) => self.set_state(state),
            Event::Other(other) => {
                if let Some(kind) = EventKind::of_adapter(&name(&other.name)) {
                    self.log(at_ms, kind, parse(&other.data));
                }
            }
            Event::ToolStarted(_) | Event::Activity(_) | Event::Alive => {}
        }
    }

    pub fn apply_report(&mut self, report: Report) {
        match report {
            Report::Warning(warning) => self.warn(warning),
            Report::ModelFailure(wit::ModelFailure {
                message,
                http_status,
                retry_delay_ms,
                ..
            }) => {
                let message = text::clip(&message, MAX_FAILURE_CHARS);
                self.model.last_error = Some(ModelFailure { message, http_status, retry_delay_ms });
            }
            Report::ModelChanged(choice) => self.choose_model(choice.model, choice.thought_level),
            Report::Unconfined(reason) => {
                self.boundary = None;
                self.warn(format!("its commands are not confined: {reason}"));
            }
            Report::Unseen(what) if self.unseen.len() < MAX_LISTED => {
                self.unseen.push(text::clip(&what, MAX_FAILURE_CHARS));
                self.unseen.dedup();
            }
            _ => {}
        }
    }

    pub(super) fn choose_model(&mut self, model: Option<wit::Model>, level: Option<String>) {
        self.model.model = model.map(Into::into).or(self.model.model.take());
        self.model.thought_level = level.as_deref().map(name);
    }

    pub fn update_context(&mut self, context: &wit::Context) {
        let window = context.window.or(self.context.get("window").and_then(Value::as_u64));
        let ratio = context.used.zip(window.filter(|window| *window > 0));
        let ratio = ratio.map(|(used, window)| (used as f64 / window as f64 * 1e6).round() / 1e6);
        self.context = bounded_object(parse(&context.extra));
        let figures =
            [("used", json!(context.used)), ("window", json!(window)), ("usedRatio", json!(ratio))];
        self.context.extend(figures.map(|(key, value)| (key.into(), value)));
    }

    /// Those still running when their run ends were stopped with it.
    pub(super) fn end_subagents(&mut self) {
        for mut subagent in std::mem::take(&mut self.subagents.running) {
            subagent["status"] = "cancelled".into();
            self.subagents.ended_total += 1;
            push_bounded(&mut self.subagents.ended, subagent, MAX_LISTED);
        }
    }

    fn model_became(
        &mut self,
        at_ms: u64,
        status: ModelStatus,
        kind: EventKind,
        why: Option<String>,
    ) {
        (self.model.status, self.model.reasoning_active) =
            (status, status == ModelStatus::Reasoning);
        if let Some(why) = &why {
            let message = text::clip(why, MAX_FAILURE_CHARS);
            self.model.last_error = Some(ModelFailure { message, ..ModelFailure::default() });
        }
        self.log(at_ms, kind, json!({ "message": why }));
    }

    fn tool_started(&mut self, at_ms: u64, call: wit::ToolCall) {
        self.counts.tool_calls += 1;
        let (id, name) = (name(&call.id), name(&call.name));
        let summary = call.summary.map(|summary| text::clip(&summary, MAX_SUMMARY_CHARS));
        self.log(
            at_ms,
            EventKind::ToolStarted,
            json!({ "toolCallId": id, "toolName": name, "summary": summary }),
        );
        if self.active_tools.len() < MAX_TRACKED {
            self.active_tools.push(ActiveTool {
                id,
                name,
                status: "running".into(),
                started_at: at_ms,
            });
        }
        if self.stage == Status::Running {
            self.enter(Status::Running, Phase::Tool);
        }
    }

    fn tool_ended(&mut self, at_ms: u64, id: &str, failed: bool) {
        let id = name(id);
        let Some(place) = self.active_tools.iter().position(|tool| tool.id == id) else { return };
        let tool = self.active_tools.remove(place);
        self.log(
            at_ms,
            EventKind::ToolEnded,
            json!({ "toolCallId": id, "toolName": tool.name, "isError": failed }),
        );
        if self.stage == Status::Running && self.active_tools.is_empty() {
            self.enter(Status::Running, Phase::Agent);
        }
    }

    fn subagent_changed(&mut self, at_ms: u64, subagent: wit::Subagent, counted: &mut Counted) {
        let mut entry = bounded_object(parse(&subagent.extra));
        entry.append(&mut bounded_object(json!({
            "id": name(&subagent.id),
            "title": subagent.title.as_deref().map(name),
            "status": name(&subagent.status),
        })));
        let entry = Value::from(entry);
        let is_new = counted.is_new("subagent", &subagent.id);
        if is_new {
            self.counts.subagents += 1;
            self.log(at_ms, EventKind::SubagentStarted, entry.clone());
        }
        let place = self.subagents.running.iter().position(|known| known["id"] == entry["id"]);
        let was_running = place.map(|place| self.subagents.running.remove(place)).is_some();
        if !subagent.ended && (is_new || was_running) && self.subagents.running.len() < MAX_TRACKED
        {
            self.subagents.running.push(entry);
        } else if subagent.ended && counted.is_new("ended subagent", &subagent.id) {
            self.subagents.ended_total += 1;
            self.log(at_ms, EventKind::SubagentEnded, entry.clone());
            push_bounded(&mut self.subagents.ended, entry, MAX_LISTED);
        }
    }

    fn set_state(&mut self, state: wit::Extension) {
        let Some((field, matters)) =
            STATE_FIELDS.into_iter().find(|(field, _)| *field == state.name)
        else {
            return;
        };
        let value = bounded(parse(&state.data));
        let old = match value {
            Value::Null => self.optional.remove(field),
            _ => self.optional.insert(field.into(), value.clone()),
        };
        self.revision += u64::from(matters && old.unwrap_or_default() != value);
    }
}

impl Counted {
    fn is_new(&mut self, kind: &str, id: &str) -> bool {
        if self.0.len() >= MAX_REMEMBERED_IDS {
            self.0.clear();
        }
        self.0.insert(BuildHasherDefault::<DefaultHasher>::default().hash_one((kind, id)))
    }
}

fn name(text: &str) -> String {
    text::clip(text, MAX_NAME_CHARS)
}

impl From<wit::Model> for Model {
    fn from(model: wit::Model) -> Self {
        Self { provider_id: name(&model.provider), model_id: name(&model.id) }
    }
}

impl From<wit::Usage> for Usage {
    fn from(usage: wit::Usage) -> Self {
        /// Sums of prices pick up noise in their last digits.
        const PARTS_OF_A_DOLLAR: f64 = 1e10;
        let cost = usage.cost_usd.filter(|cost| cost.is_finite());
        Self {
            total_tokens: usage.total_tokens,
            input_tokens: usage.input_tokens,
            output_tokens: usage.output_tokens,
            reasoning_tokens: usage.reasoning_tokens,
            cache_read_tokens: usage.cache_read_tokens,
            cache_write_tokens: usage.cache_write_tokens,
            model_requests: usage.model_requests,
            model_errors: usage.model_errors,
            cost_usd: cost.map(|cost| (cost * PARTS_OF_A_DOLLAR).round() / PARTS_OF_A_DOLLAR),
        }
    }
}
