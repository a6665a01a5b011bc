//! What ZCode sends, as far as the adapter acts on it. A field named `rest` is only shown to callers.

use adapter_sdk::json::{Ignored, RawValue};
use adapter_sdk::{Model, Usage, Value};
use serde::Deserialize;

/// JSON that may be large, or whose shape another field decides.
pub type Raw = Box<RawValue>;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct StateUpdate {
    pub session_id: String,
    pub reason: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SessionEvent {
    pub session_id: String,
    pub seq: Option<u64>,
    pub turn_id: Option<String>,
    #[serde(rename = "type")]
    pub kind: String,
    pub payload: Option<Raw>,
}

/// A turn's start or its end.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct TurnEdge {
    pub input_id: Option<String>,
    pub execution_kind: Option<String>,
    pub result_type: String,
    pub response: Option<String>,
    pub usage: Option<Raw>,
    pub error: Option<Problem>,
}

#[derive(Clone, Deserialize)]
pub struct Problem {
    pub message: String,
}

/// A token, or a step of a tool call.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Step {
    pub kind: String,
    pub delta: String,
    pub tool_call_id: String,
    pub tool_name: String,
    pub child_session_id: String,
    pub input: Option<Raw>,
    pub result: Option<ToolResult>,
    pub error: Option<Problem>,
    pub decision: Option<String>,
    pub reason: Option<String>,
}

#[derive(Deserialize)]
pub struct ToolResult {
    pub success: bool,
    pub content: Option<String>,
    pub error: Option<Problem>,
}

/// The keys that tell the payloads of `session.updated` apart.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct UpdateKeys {
    #[serde(rename = "type", default)]
    pub kind: Value,
    pub stop_reason: Option<Ignored>,
    pub task_id: Option<Ignored>,
    pub verification_id: Option<Ignored>,
    pub action: Option<Ignored>,
    pub agent_id: Option<Ignored>,
    pub status: Option<Ignored>,
    pub description: Option<Ignored>,
    #[serde(default)]
    pub target: Value,
    #[serde(rename = "_meta", default)]
    pub meta: Value,
}

/// A request to the model. Its address and headers stay unread.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ModelRequest {
    pub provider_id: Option<String>,
    pub model_id: Option<String>,
    pub query_source: Option<String>,
    pub context_window: Option<u64>,
    pub usage: Option<Raw>,
    pub reason: Option<String>,
    pub message: String,
    pub status_code: Option<u16>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Retry {
    pub attempt: u64,
    pub error: String,
    pub error_status: Option<u16>,
    pub retry_delay_ms: Option<u64>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Tokens {
    /// Required, as a budget rests on it.
    pub total_tokens: u64,
    input_tokens: Option<u64>,
    output_tokens: Option<u64>,
    reasoning_tokens: Option<u64>,
    cache_read_tokens: Option<u64>,
    cache_write_tokens: Option<u64>,
    model_request_count: Option<u64>,
}

impl From<Tokens> for Usage {
    /// ZCode counts cached tokens as input. The bridge does not, on any backend.
    fn from(tokens: Tokens) -> Self {
        let count = Option::<u64>::unwrap_or_default;
        let (read, written) = (count(tokens.cache_read_tokens), count(tokens.cache_write_tokens));
        Self {
            total_tokens: tokens.total_tokens,
            input_tokens: count(tokens.input_tokens).saturating_sub(read.saturating_add(written)),
            output_tokens: count(tokens.output_tokens),
            reasoning_tokens: count(tokens.reasoning_tokens),
            cache_read_tokens: read,
            cache_write_tokens: written,
            model_requests: count(tokens.model_request_count),
            ..Self::NONE
        }
    }
}

#[derive(Clone, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Job {
    pub task_id: String,
    pub status: Option<String>,
    #[serde(flatten)]
    pub rest: Value,
}

#[derive(Clone, Deserialize)]
pub struct Goal {
    pub status: String,
    #[serde(flatten)]
    pub rest: Value,
}

#[derive(Deserialize)]
pub struct GoalChange {
    pub target: Option<Goal>,
}

/// The model's check of whether a goal is met.
#[derive(Clone, Deserialize)]
pub struct Check {
    pub status: String,
    pub verification: Option<Verdict>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Verdict {
    pub passed: bool,
    pub reason: String,
    pub next_action: Option<String>,
}

/// A subagent.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Child {
    pub child_session_id: Option<String>,
    pub status: Option<String>,
    pub title: Option<String>,
    pub description: Option<String>,
    pub total_tokens: Option<u64>,
    #[serde(flatten)]
    pub rest: Value,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Children {
    pub running: Vec<Child>,
    pub ended: EndedChildren,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct EndedChildren {
    pub items: Vec<Child>,
}

/// A session's state. Its messages are skipped unread unless `M` asks for them.
#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Snapshot<M = Ignored> {
    pub session: SessionState,
    pub settings: Settings,
    pub projection: Projection,
    pub runtime: Runtime,
    pub messages: M,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SessionState {
    pub session_id: String,
    pub target: Option<Goal>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Settings {
    pub model: Models,
    pub thought_level: Setting,
    pub mode: Setting,
}

#[derive(Clone, Default, Deserialize)]
pub struct Setting {
    pub current: Option<String>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Models {
    pub current: Option<Reference>,
    pub available: Vec<Offer>,
}

#[derive(Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Reference {
    provider_id: String,
    model_id: String,
}

impl Reference {
    pub fn model(&self) -> Model {
        Model::new(&self.provider_id, &self.model_id)
    }
}

#[derive(Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Offer {
    #[serde(rename = "ref")]
    pub reference: Reference,
    pub label: Option<String>,
    pub context_window: Option<u64>,
    pub reasoning: Option<Reasoning>,
    pub disabled_reason: Option<String>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Reasoning {
    pub levels: Vec<Level>,
    pub default_level: Option<String>,
}

#[derive(Clone, Deserialize)]
pub struct Level {
    pub value: String,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Projection {
    pub status: String,
    pub background_jobs: Vec<Job>,
    pub last_error: Option<Problem>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Runtime {
    pub active_turn_id: Option<String>,
    pub context_usage: Option<ContextUsage>,
    #[serde(flatten)]
    pub rest: Value,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct ContextUsage {
    pub used: Option<u64>,
    pub size: Option<u64>,
    pub cache: Value,
}

/// A request for permission, or for an answer.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Interaction {
    pub session_id: String,
    pub request_id: Option<String>,
    pub tool_call_id: String,
    pub tool_name: Option<String>,
    pub input: Value,
    pub origin: Origin,
    pub schema: Value,
    pub prompt: String,
    pub questions: Vec<Question>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Origin {
    pub child_session_id: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Question {
    pub question: String,
    pub options: Vec<Answer>,
}

#[derive(Deserialize)]
pub struct Answer {
    pub label: String,
}
