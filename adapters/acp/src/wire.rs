//! The protocol's messages, as far as they are needed. The rest of a frame is skipped unread.
//! Agents differ in what they leave out, so nearly everything is optional.

use adapter_sdk::Value;
use adapter_sdk::json::{Ignored, RawValue};
use serde::Deserialize;

/// The agent's answer to `initialize`.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Agent {
    #[serde(default)]
    pub protocol_version: Value,
    #[serde(default)]
    pub agent_capabilities: Capabilities,
    pub agent_info: Option<AgentInfo>,
    pub auth_methods: Option<Vec<Identified>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Capabilities {
    pub load_session: bool,
    pub prompt_capabilities: Takes,
    pub mcp_capabilities: Takes,
    pub session_capabilities: SessionCapabilities,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Takes {
    pub image: bool,
    pub http: bool,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SessionCapabilities {
    pub list: Option<Ignored>,
    pub resume: Option<Ignored>,
    pub fork: Option<Ignored>,
    pub close: Option<Ignored>,
    pub additional_directories: Option<Ignored>,
}

#[derive(Deserialize)]
pub struct AgentInfo {
    pub name: Option<String>,
    pub version: Option<String>,
}

/// A way to sign in, a mode or a model.
#[derive(Deserialize)]
pub struct Identified {
    #[serde(alias = "modelId")]
    pub id: String,
    pub name: Option<String>,
}

/// The response that opens a session, and any later word of its options.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Offered {
    pub session_id: Option<String>,
    pub config_options: Option<Vec<ConfigOption>>,
    /// From agents that predate `configOptions`, as is `modes`.
    pub models: Option<OldOption>,
    pub modes: Option<OldOption>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ConfigOption {
    pub id: String,
    pub category: Option<String>,
    #[serde(default)]
    pub current_value: Value,
    #[serde(default)]
    pub options: Vec<Choice>,
}

/// A value, or a group of them.
#[derive(Deserialize)]
pub struct Choice {
    pub value: Option<String>,
    pub name: Option<String>,
    #[serde(default)]
    pub options: Vec<Choice>,
}

#[derive(Deserialize)]
pub struct OldOption {
    #[serde(alias = "currentModelId", alias = "currentModeId")]
    pub current: Option<String>,
    #[serde(default, alias = "availableModels", alias = "availableModes")]
    pub available: Vec<Identified>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SessionPage {
    pub sessions: Vec<ListedSession>,
    pub next_cursor: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ListedSession {
    pub session_id: Option<String>,
    pub cwd: Option<String>,
    pub title: Option<String>,
    pub updated_at: Option<String>,
}

/// The response to `session/prompt`.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Answered {
    pub stop_reason: Option<String>,
    pub usage: Option<Spent>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Spent {
    pub total_tokens: Option<u64>,
    pub input_tokens: Option<u64>,
    pub output_tokens: Option<u64>,
    pub thought_tokens: Option<u64>,
    pub cached_read_tokens: Option<u64>,
    pub cached_write_tokens: Option<u64>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Notification {
    pub session_id: String,
    pub update: Box<RawValue>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Kind {
    pub session_update: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Chunk {
    pub message_id: Option<String>,
    pub content: Block,
}

#[derive(Deserialize)]
pub struct Block {
    pub text: Option<String>,
}

/// What is new of a tool call.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct CallUpdate {
    #[serde(default)]
    pub tool_call_id: String,
    pub name: Option<String>,
    pub title: Option<String>,
    pub kind: Option<String>,
    pub status: Option<String>,
    pub locations: Option<Vec<CallPart>>,
    pub content: Option<Vec<CallPart>>,
    pub raw_input: Option<Box<RawValue>>,
    pub raw_output: Option<Box<RawValue>>,
}

/// A location, a diff or a piece of output.
#[derive(Deserialize)]
pub struct CallPart {
    pub path: Option<String>,
    pub content: Option<Block>,
}

#[derive(Deserialize)]
pub struct UsageUpdate {
    pub used: Option<u64>,
    pub size: Option<u64>,
    pub cost: Option<Cost>,
}

#[derive(Deserialize)]
pub struct Cost {
    pub amount: f64,
    pub currency: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PermissionAsk {
    pub tool_call: Option<CallUpdate>,
    pub options: Vec<PermissionOption>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PermissionOption {
    pub option_id: Value,
    pub kind: String,
}

impl Agent {
    pub fn sessions(&self) -> &SessionCapabilities {
        &self.agent_capabilities.session_capabilities
    }
}
