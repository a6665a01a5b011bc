//! Sorts Pi's output, parsing only the frames that matter.

use std::rc::Rc;

use adapter_sdk::json::{self, Lenient};
use adapter_sdk::{Ending, Failure, Value};

use crate::Pi;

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
        let Some(run) = self.run.get() else {
            if text.starts_with(|first: char| first.is_ascii_digit()) {
                self.state.update(|state| state.version = Some(crate::excerpt(text.trim())));
            }
            return;
        };
        if text.starts_with(UPDATE) {
            self.host.alive(run);
            self.take_update(text);
        } else if REPETITIONS.iter().any(|start| text.starts_with(start)) {
            self.host.alive(run);
        } else if let Some(frame) = json::parse::<Value>(text) {
            match frame["type"].text() {
                "response" => self.rpc.take_response(&frame),
                "extension_ui_request" => self.take_dialog(run, frame),
                _ => self.take_event(&frame),
            }
        }
    }

    /// Nothing may be left waiting for a frame that was too large to deliver.
    pub(crate) fn take_oversized(&self, head: &str) {
        let field = |name: &str| {
            let (_, rest) = head.split_once(&format!("\"{name}\":\""))?;
            Some(rest.split_once('"')?.0)
        };
        match (field("type"), field("id"), field("toolCallId")) {
            (Some("response"), Some(id), _) => {
                self.rpc.resolve(id, Err(Failure::malformed("Pi's response is too large to read")));
            }
            (Some("extension_ui_request"), Some(id), _) => self.close_dialog(id, None),
            (Some("tool_execution_end"), _, Some(id)) => self.end_tool(id, false),
            (Some("message_end"), ..) if field("role") == Some("assistant") => {
                let ending = Ending::Failed("Pi's answer is too large to read".into());
                self.update_turn(|turn| turn.ending = Some(ending));
            }
            _ => {}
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
