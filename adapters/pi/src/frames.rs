//! Sorts Pi's output, parsing only the frames that matter.

use std::rc::Rc;

use adapter_sdk::{Ending, Event, Failure, RunId, json};

use crate::Pi;
use crate::wire::Kind;

/// Events begin so, which tells their kind with no parsing.
const LEAD: &str = r#"{"type":""#;
const UPDATE: &str = r#"{"type":"message_update""#;
const UPDATE_KIND: &str = r#"Event":{"type":""#;

/// How frames begin that only repeat what others say. Some run to megabytes.
const REPETITIONS: [&str; 6] = [
    r#"{"type":"tool_execution_update""#,
    r#"{"type":"message_start""#,
    r#"{"type":"message_end","message":{"role":"system""#,
    r#"{"type":"message_end","message":{"role":"user""#,
    r#"{"type":"turn_end""#,
    r#"{"type":"agent_end""#,
];

impl Pi {
    pub(crate) fn take_frame(self: &Rc<Self>, text: &str) {
        let (run, is_update) = (self.run.get(), text.starts_with(UPDATE));
        if is_update || REPETITIONS.iter().any(|start| text.starts_with(start)) {
            run.into_iter().for_each(|run| self.host.alive(run));
            if is_update {
                self.take_update(text);
            }
            return;
        }
        let leading: Option<String> =
            text.strip_prefix(LEAD).and_then(|rest| Some(rest.split_once('"')?.0.into()));
        let Some(kind) = leading.or_else(|| Some(json::parse::<Kind>(text)?.name)) else { return };
        match (kind.as_str(), run) {
            ("response", _) => {
                json::parse(text).into_iter().for_each(|it| self.rpc.take_response(it))
            }
            ("extension_ui_request", _) => self.take_dialog(text),
            (_, Some(run)) => self.take_checked_event(run, &kind, text),
            (_, None) => {}
        }
    }

    /// Nothing may be left waiting for a frame that was too large to deliver.
    pub(crate) fn take_oversized(&self, head: &str) {
        let field = |name: &str| {
            let (_, rest) = head.split_once(&format!("\"{name}\":\""))?;
            Some(rest.split_once('"')?.0)
        };
        match (field("type"), field("id"), field("toolCallId").zip(self.run.get())) {
            (Some("response"), Some(id), _) => {
                self.rpc.resolve(id, Err(Failure::malformed("Pi's response is too large to read")));
            }
            (Some("extension_ui_request"), Some(id), _) => self.close_dialog(id, None),
            (Some("tool_execution_start"), _, Some((id, _))) => {
                self.emit(Event::tool_started(id, field("toolName").unwrap_or("tool"), None));
            }
            (Some("tool_execution_end"), _, Some((id, run))) => {
                self.end_tool(run, id, false, "[The output was too large to read.]");
            }
            (Some("message_end"), ..) if field("role") == Some("assistant") => {
                let ending = Ending::Failed("Pi's answer is too large to read".into());
                self.update_turn(|turn| (turn.ending, turn.text) = (Some(ending), None));
            }
            _ => {}
        }
    }

    /// A turn whose messages cannot be read would go on with no budget, and end with no answer.
    fn take_checked_event(self: &Rc<Self>, run: RunId, kind: &str, text: &str) {
        let Err(failure) = self.take_event(run, kind, text) else { return };
        // Anything that shares Pi's output can print half a line.
        if json::parse::<json::Ignored>(text).is_none() {
            return;
        }
        match kind {
            "message_end" | "agent_settled" => self.give_up(failure.message),
            _ => self.warn(&failure.message),
        }
    }

    /// There is one of these for every token, so it is never parsed, and seldom searched.
    fn take_update(&self, text: &str) {
        let kind_at = |at: usize| text.get(at..)?.strip_prefix(UPDATE_KIND);
        let kind = kind_at(self.update_kind_at.get()).or_else(|| {
            self.update_kind_at.set(text.find(UPDATE_KIND)?);
            kind_at(self.update_kind_at.get())
        });
        match kind.unwrap_or_default() {
            kind if kind.starts_with("text_d") || kind.starts_with("thinking_d") => {}
            kind if kind.starts_with("thinking_start") => self.set_reasoning(true),
            // Some providers close a thinking block only with the whole message.
            _ => self.set_reasoning(false),
        }
    }
}
