//! What each of an adapter's events does to a run's record.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use serde_json::{Value, json};

use super::{
    ActiveTool, MAX_LISTED, Model, ModelStatus, Record, Status, Usage, bounded, bounded_object,
    push_bounded,
};
use crate::plugins::wit::{self, Activity, Event};
use crate::{clock, text};

/// The snapshot's fields that an adapter may set, and whether a change is worth a revision.
const STATE_FIELDS: [(&str, bool); 5] = [
    ("sessionUsage", false),
    ("goal", true),
    ("backgroundTasks", true),
    ("lastCheckpoint", false),
    ("native", false),
];
const EVENT_FAMILIES: [&str; 5] = ["context.", "goal.", "background.", "subagent.", "transport."];
const MAX_NAME_CHARS: usize = 200;
const MAX_SUMMARY_CHARS: usize = 200;
/// Of tools and of subagents. A snapshot lists fewer.
const MAX_TRACKED: usize = 128;
const MAX_REMEMBERED_IDS: usize = 100_000;

impl Record {
    pub fn apply(&mut self, event: Event) {
        self.last_activity_at_ms = Some(clock::now_ms());
        match event {
            Event::ModelStarted(model) => {
                self.model.model = model.map(Model::from).or(self.model.model.take());
                self.model_became(ModelStatus::Running, "model.started", Value::Null);
            }
            Event::ModelRetrying(reason) => {
                self.model_became(
                    ModelStatus::Retrying,
                    "model.retrying",
                    json!({ "message": reason }),
                );
            }
            Event::ModelError(reason) => {
                self.model_became(ModelStatus::Error, "model.error", json!({ "message": reason }));
            }
            Event::ReasoningStarted => {
                self.model_became(ModelStatus::Reasoning, "reasoning.started", Value::Null)
            }
            Event::ReasoningEnded => {
                self.model_became(ModelStatus::Running, "reasoning.ended", Value::Null)
            }
            Event::ToolStarted(call) => self.tool_started(call),
            Event::ToolEnded(result) => self.tool_ended(&result.id, result.failed),
            Event::Message(message) => {
                self.set_result(&message);
                let (chars, preview) =
                    (message.chars().count(), text::clip(&message, MAX_SUMMARY_CHARS));
                self.log("message.completed", json!({ "chars": chars, "preview": preview }));
            }
            Event::Usage(usage) => self.usage = usage.into(),
            Event::Context(context) => self.update_context(&context),
            Event::Subagent(subagent) => self.subagent_changed(subagent),
            Event::Activity(activity) if self.stage.is_at_work() => match activity {
                Activity::Working => self.enter(Status::Running, "agent"),
                Activity::Paused => self.enter(Status::Paused, "goal-paused"),
                Activity::Background => self.enter(Status::Background, "background"),
                Activity::Other(_) => {}
            },
            Event::State(state) => self.set_state(state),
            Event::Other(other)
                if EVENT_FAMILIES.iter().any(|family| other.name.starts_with(family)) =>
            {
                self.log(&name(&other.name), parse(&other.data));
            }
            Event::Activity(_) | Event::Alive | Event::Other(_) => {}
        }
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

    fn model_became(&mut self, status: ModelStatus, event: &str, detail: Value) {
        (self.model.status, self.model.reasoning_active) =
            (status, status == ModelStatus::Reasoning);
        self.log(event, detail);
    }

    fn tool_started(&mut self, call: wit::ToolCall) {
        if !self.is_first_sight("tool", &call.id) {
            return;
        }
        self.counts.tool_calls += 1;
        let (id, name) = (name(&call.id), name(&call.name));
        let summary = call.summary.map(|summary| text::clip(&summary, MAX_SUMMARY_CHARS));
        self.log("tool.started", json!({ "toolCallId": id, "toolName": name, "summary": summary }));
        if self.active_tools.len() < MAX_TRACKED {
            self.active_tools.push(ActiveTool {
                id,
                name,
                status: "running".into(),
                started_at: clock::now_ms(),
            });
        }
        if self.stage == Status::Running {
            self.enter(Status::Running, "tool");
        }
    }

    fn tool_ended(&mut self, id: &str, failed: bool) {
        let id = name(id);
        let Some(place) = self.active_tools.iter().position(|tool| tool.id == id) else { return };
        let tool = self.active_tools.remove(place);
        self.log(
            "tool.ended",
            json!({ "toolCallId": id, "toolName": tool.name, "isError": failed }),
        );
        if self.stage == Status::Running && self.active_tools.is_empty() {
            self.enter(Status::Running, "agent");
        }
    }

    fn subagent_changed(&mut self, subagent: wit::Subagent) {
        let mut entry = bounded_object(parse(&subagent.extra));
        entry.append(&mut bounded_object(json!({
            "id": name(&subagent.id),
            "title": subagent.title.as_deref().map(name),
            "status": name(&subagent.status),
        })));
        let entry = Value::from(entry);
        let is_new = self.is_first_sight("subagent", &subagent.id);
        if is_new {
            self.counts.subagents += 1;
            self.log("subagent.started", entry.clone());
        }
        let place = self.subagents.running.iter().position(|known| known["id"] == entry["id"]);
        let was_running = place.map(|place| self.subagents.running.remove(place)).is_some();
        if !subagent.ended && (is_new || was_running) && self.subagents.running.len() < MAX_TRACKED
        {
            self.subagents.running.push(entry);
        } else if subagent.ended && self.is_first_sight("ended subagent", &subagent.id) {
            self.subagents.ended_total += 1;
            self.log("subagent.ended", entry.clone());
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

    fn is_first_sight(&mut self, kind: &str, id: &str) -> bool {
        if self.counted.len() >= MAX_REMEMBERED_IDS {
            self.counted.clear();
        }
        self.counted.insert(BuildHasherDefault::<DefaultHasher>::default().hash_one((kind, id)))
    }
}

fn name(text: &str) -> String {
    text::clip(text, MAX_NAME_CHARS)
}

/// The JSON in one of the WIT's text fields, or null.
pub fn parse(json: &str) -> Value {
    serde_json::from_str(json).unwrap_or_default()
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
