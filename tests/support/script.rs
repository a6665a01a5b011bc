//! The answers that a prompt dictates to the scripted model, or to a fake agent.

use std::path::PathBuf;
use std::thread::sleep;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::Gate;

const MARK: &str = "#steps ";

/// The answer to one model request. It reports 100 prompt tokens, 40 of them cached, and 10
/// completion tokens. A step with no tool call ends the turn.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default)]
pub struct Step {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reasoning: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub text: Option<String>,
    /// How many deltas carry `text`. Absent: one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub repeat: Option<usize>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub calls: Vec<ToolCall>,
    /// Fail with this HTTP status and the message [`Step::FAILURE`].
    #[serde(skip_serializing_if = "Option::is_none")]
    pub status: Option<u16>,
    /// With `status`, the seconds in the header `retry-after`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retry_after: Option<u64>,
    /// In place of 100, in chat completions.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub prompt_tokens: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub delay_ms: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gate: Option<PathBuf>,
    /// What a fake agent is to do before it answers, in that fake's own terms.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub acts: Vec<Value>,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct ToolCall {
    pub name: String,
    pub arguments: Value,
}

/// The prompt that dictates these steps. Past the last, the answer is `done`.
pub fn script(steps: &[Step]) -> String {
    let steps = serde_json::to_string(steps).expect("steps are JSON");
    // Escaping hides the mark of a nested script, such as a subagent's prompt.
    format!("{MARK}{}", steps.replace('#', "\\u0023"))
}

/// The last script in a message, whatever an agent has wrapped it in.
pub fn parse_script(message: &str) -> Option<Vec<Step>> {
    let (_, rest) = message.rsplit_once(MARK)?;
    serde_json::Deserializer::from_str(rest).into_iter().next()?.ok()
}

impl Step {
    pub const FAILURE: &str = "the script says no";
    pub const TOKENS: u64 = 110;

    pub fn text(text: impl Into<String>) -> Self {
        Self { text: Some(text.into()), ..Self::default() }
    }

    pub fn tool(name: &str, arguments: Value) -> Self {
        Self::default().and_tool(name, arguments)
    }

    pub fn failure(status: u16) -> Self {
        Self { status: Some(status), ..Self::default() }
    }

    /// A further call in the same answer.
    pub fn and_tool(mut self, name: &str, arguments: Value) -> Self {
        self.calls.push(ToolCall { name: name.into(), arguments });
        self
    }

    pub fn saying(self, text: impl Into<String>) -> Self {
        Self { text: Some(text.into()), ..self }
    }

    pub fn thinking(self, reasoning: &str) -> Self {
        Self { reasoning: Some(reasoning.into()), ..self }
    }

    pub fn repeated(self, times: usize) -> Self {
        Self { repeat: Some(times), ..self }
    }

    pub fn delayed(self, milliseconds: u64) -> Self {
        Self { delay_ms: Some(milliseconds), ..self }
    }

    /// The answer comes once the gate is open.
    pub fn after(self, gate: &Gate) -> Self {
        Self { gate: Some(gate.path().into()), ..self }
    }

    pub fn acting(mut self, act: impl Serialize) -> Self {
        self.acts.push(serde_json::to_value(act).expect("an act is JSON"));
        self
    }

    /// The pieces in which the text is streamed.
    pub fn deltas(&self) -> impl Iterator<Item = &str> {
        self.text.iter().flat_map(|text| std::iter::repeat_n(&**text, self.repeat.unwrap_or(1)))
    }

    /// Sleeps until this step is due.
    pub fn wait(&self) {
        if let Some(gate) = &self.gate {
            Gate::pass(gate);
        }
        sleep(Duration::from_millis(self.delay_ms.unwrap_or(0)));
    }
}
