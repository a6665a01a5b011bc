//! What Claude Code prints, as far as it is read. Each kind of frame has a type of its own,
//! since one key can hold different things in two of them.

use std::collections::BTreeMap;

use adapter_sdk::Value;
use adapter_sdk::json::{self, RawValue};
use serde::Deserialize;

#[derive(Deserialize)]
pub struct Head {
    #[serde(rename = "type")]
    pub kind: String,
    #[serde(default)]
    pub subtype: String,
}

/// An `assistant` or `user` frame. Each block of a model's answer comes in a frame of its own.
#[derive(Deserialize)]
pub struct Said {
    pub message: Message,
    /// The `Agent` call, if this is a subagent's.
    pub parent_tool_use_id: Option<String>,
    /// The text is Claude Code's report of a failed request, and no answer.
    #[serde(default)]
    pub is_api_error_message: bool,
    pub api_error_status: Option<u16>,
}

#[derive(Deserialize)]
pub struct Message {
    pub id: Option<String>,
    pub model: Option<String>,
    pub content: Content,
    pub usage: Option<RequestUsage>,
}

/// A string, or a list of blocks.
#[derive(Deserialize)]
pub struct Content(Box<RawValue>);

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Block {
    #[serde(rename = "type")]
    pub kind: String,
    pub text: String,
    pub thinking: String,
    pub id: String,
    pub name: String,
    pub input: Option<Box<RawValue>>,
    pub tool_use_id: String,
    pub content: Option<Content>,
    pub is_error: Option<bool>,
}

#[derive(Deserialize)]
pub struct RequestUsage {
    pub input_tokens: Option<u64>,
    pub cache_read_input_tokens: Option<u64>,
    pub cache_creation_input_tokens: Option<u64>,
}

/// A `result` frame.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Conclusion {
    pub subtype: String,
    pub is_error: bool,
    pub result: Option<String>,
    pub errors: Vec<String>,
    pub stop_reason: Option<String>,
    pub terminal_reason: Option<String>,
}

/// A session's totals. They include subagents and compaction, and carry across resumes.
#[derive(Deserialize)]
pub struct Totals {
    pub total_cost_usd: f64,
    #[serde(alias = "modelUsage")]
    pub model_usage: BTreeMap<String, ModelTotals>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ModelTotals {
    pub input_tokens: u64,
    pub output_tokens: u64,
    pub thinking_tokens: u64,
    pub cache_read_input_tokens: u64,
    pub cache_creation_input_tokens: u64,
}

#[derive(Deserialize)]
pub struct ControlRequest {
    pub request_id: String,
    #[serde(default)]
    pub request: Ask,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Ask {
    pub subtype: String,
    pub tool_name: String,
    pub tool_use_id: String,
    pub input: Value,
    pub decision_reason_type: Option<String>,
    pub decision_reason: Option<String>,
    /// The rule for the whole tool, if the call would have been judged without it.
    pub matched_ask_rule: Option<json::Ignored>,
}

impl Content {
    pub fn blocks(&self) -> Vec<Block> {
        let plain = |text| vec![Block { kind: "text".into(), text, ..Block::default() }];
        let raw = self.0.get();
        if raw.starts_with('"') { json::parse(raw).map(plain) } else { json::parse(raw) }
            .unwrap_or_default()
    }

    pub fn text(&self) -> String {
        let blocks = self.blocks().into_iter().filter(|block| block.kind == "text");
        blocks.map(|block| block.text).collect::<Vec<_>>().join("\n")
    }
}
