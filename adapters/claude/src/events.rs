//! Turns Claude Code's frames into the run's events and reports.

use std::rc::Rc;

use adapter_sdk::json::{Lenient, RawValue};
use adapter_sdk::{Context, Event, ModelFailure, Subagent, Value, json, text};

use crate::Claude;
use crate::frames::{Block, Content, ControlRequest, Head, Said};
use crate::tools::{self, Call};

/// How nearly all frames of a long answer begin. They need no parsing.
const DELTA: &str = r#"{"type":"stream_event","event":{"type":"content_block_delta""#;
/// The model's name in a message that Claude Code wrote itself.
const SYNTHETIC: &str = "<synthetic>";

impl Claude {
    pub(crate) fn take_frame(self: &Rc<Self>, frame: &str) -> Option<()> {
        if frame.starts_with(DELTA) {
            self.host.alive(self.run.get());
            return Some(());
        }
        let Head { kind, subtype } = json::parse(frame)?;
        match kind.as_str() {
            "control_response" => self.control.take_response(frame)?,
            "control_request" => match json::parse(frame) {
                Some(request) => self.take_request(request),
                None => self.control.refuse(request_id(frame)?, "the bridge cannot read this"),
            },
            "control_cancel_request" => {
                let ControlRequest { request_id, .. } = json::parse(frame)?;
                self.state.update(|state| state.open_requests.remove(&request_id));
            }
            "command_lifecycle" => {
                let id = json::parse::<Value>(frame)?["command_uuid"].some_text()?;
                self.update_turn(|turn| turn.unacknowledged.retain(|sent| *sent != id));
            }
            "stream_event" => self.take_stream_event(&json::parse::<Value>(frame)?["event"]),
            "assistant" => self.take_answer(json::parse(frame)?),
            "user" => self.take_results(&json::parse(frame)?),
            "system" if subtype != "init" => self.take_notice(&subtype, &json::parse(frame)?)?,
            "result" => {
                self.set_reasoning(false);
                self.update_turn(|turn| turn.conclusion = json::parse(frame));
                self.take_totals(&json::parse(frame)?);
            }
            _ => {}
        }
        Some(())
    }

    pub(crate) fn take_oversized(&self, head: &str) {
        if let Some(id) = request_id(head).filter(|_| head.contains(r#""control_request""#)) {
            self.control.refuse(id, "the call is too large for the bridge to judge");
        }
        self.host.warn(self.run.get(), "a message of Claude Code's was too large, and is left out");
    }

    fn take_stream_event(self: &Rc<Self>, event: &Value) {
        match event["type"].text() {
            // The name in an answer is the provider's, which `--model` need not take.
            "message_start" => self.emit(Event::ModelStarted(None)),
            "content_block_start" => {
                self.set_reasoning(event["content_block"]["type"].text().ends_with("thinking"));
            }
            "content_block_stop" => self.set_reasoning(false),
            "message_stop" => self.refresh_usage(),
            _ => {}
        }
    }

    fn set_reasoning(&self, is_reasoning: bool) {
        let was =
            self.state.update(|state| std::mem::replace(&mut state.is_reasoning, is_reasoning));
        if was != is_reasoning {
            self.emit(if is_reasoning { Event::ReasoningStarted } else { Event::ReasoningEnded });
        }
    }

    fn take_answer(self: &Rc<Self>, said: Said) {
        let Said { message, parent_tool_use_id: agent, .. } = said;
        if said.is_api_error_message {
            return self
                .model_failed(ModelFailure::new(message.content.text(), said.api_error_status));
        }
        if message.model.as_deref() == Some(SYNTHETIC) {
            return;
        }
        let is_main = agent.is_none();
        self.state.update(|state| state.meter.count_answer(agent, message.id.unwrap_or_default()));
        for block in message.content.blocks() {
            match block.kind.as_str() {
                "thinking" => self.host.reasoning(self.run.get(), &block.thinking),
                "text" if is_main && !block.text.trim().is_empty() => {
                    self.emit(Event::Message(block.text.clone()));
                    self.update_turn(|turn| turn.text = Some(block.text));
                }
                "tool_use" => self.take_call(block),
                _ => {}
            }
        }
        match message.usage.filter(|_| is_main) {
            Some(usage) => {
                let cached = [usage.cache_read_input_tokens, usage.cache_creation_input_tokens];
                let parts = cached.into_iter().chain([usage.input_tokens]).flatten();
                let window = self.state.read(|state| state.context_window);
                let used = parts.fold(0, u64::saturating_add);
                self.emit(Event::Context(Context::new(Some(used), window)));
            }
            None => self.refresh_usage(),
        }
    }

    fn take_call(&self, Block { id, name, input, .. }: Block) {
        let arguments = input.as_deref().map_or("{}", RawValue::get);
        let input: Value = json::parse(arguments).unwrap_or_default();
        let summary = tools::summary(&name, &input).map(|summary| text::excerpt(&summary));
        self.emit(Event::tool_started(&id, &name, summary));
        self.host.tool_input(self.run.get(), &id, &name, arguments);
        let unasked = Some(self.access(&name, &input));
        self.state.update(|state| {
            state.calls.entry(id).or_insert(Call { name, unasked });
        });
    }

    fn take_results(&self, said: &Said) {
        let (run, blocks) = (self.run.get(), said.message.content.blocks());
        for block in blocks.into_iter().filter(|block| block.kind == "tool_result") {
            let (id, failed) = (&block.tool_use_id, block.is_error == Some(true));
            let output = block.content.as_ref().map(Content::text).unwrap_or_default();
            self.host.tool_ended(run, id, failed, &output);
            // A call with wrong arguments, or one that a rule denies, fails before it is asked for.
            let call = self.state.update(|state| state.calls.remove(id)).filter(|_| !failed);
            if let Some(Call { name, unasked: Some(access) }) = call {
                self.host.unasked(run, id, &name, access);
            }
        }
    }

    fn take_notice(self: &Rc<Self>, subtype: &str, notice: &Value) -> Option<()> {
        match subtype {
            "session_state_changed" if notice["state"] == "idle" => {
                self.update_turn(|turn| turn.is_over = turn.unacknowledged.is_empty());
            }
            "api_retry" => {
                let status = notice["error_status"].as_u64().and_then(|it| it.try_into().ok());
                let failure = ModelFailure::new(notice["error"].text(), status);
                self.model_failed(failure.retrying(notice["retry_delay_ms"].as_u64()));
            }
            "compact_boundary" => {
                let details = &notice["compact_metadata"];
                let sizes =
                    json!({"before": details["pre_tokens"], "after": details["post_tokens"]});
                self.emit(Event::named("context.compacted", &sizes));
                self.state.update(|state| state.meter.requests += 1);
                self.update_turn(|turn| turn.compaction = Some(details.clone()));
            }
            "task_started" if notice["task_type"] == "local_agent" => {
                let (id, title) =
                    (notice["task_id"].some_text()?, notice["description"].some_text());
                self.state.update(|state| state.subagents.insert(id.clone(), title.clone()));
                self.subagent(id, title, "running", false);
            }
            "task_notification" => {
                let id = notice["task_id"].some_text()?;
                let title = self.state.update(|state| state.subagents.remove(&id))?;
                self.subagent(id, title, notice["status"].text(), true);
                self.refresh_usage();
            }
            "task_progress" | "thinking_tokens" => self.host.alive(self.run.get()),
            _ => {}
        }
        Some(())
    }

    fn subagent(&self, id: String, title: Option<String>, status: &str, ended: bool) {
        let (status, extra) = (status.into(), String::new());
        self.emit(Event::Subagent(Subagent { id, title, status, ended, extra }));
    }

    fn model_failed(&self, failure: ModelFailure) {
        self.set_reasoning(false);
        self.state.update(|state| state.meter.errors += 1);
        self.host.model_failed(self.run.get(), failure);
    }
}

/// The id in a frame that cannot be parsed.
fn request_id(frame: &str) -> Option<&str> {
    frame.split_once(r#""request_id":""#)?.1.split('"').next()
}
