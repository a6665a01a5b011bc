//! What Pi and the gate print, as far as it is needed. The rest of a frame is skipped unread.

use std::collections::BTreeMap;
use std::fmt;

use adapter_sdk::json::RawValue;
use adapter_sdk::{Context, Model, Usage};
use serde::de::{SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};

#[derive(Deserialize)]
pub struct Kind {
    #[serde(rename = "type")]
    pub name: String,
}

#[derive(Deserialize)]
pub struct Response {
    pub id: String,
    pub success: Option<bool>,
    pub data: Option<Box<RawValue>>,
    #[serde(default)]
    pub error: String,
}

#[derive(Deserialize)]
pub struct Settled {
    #[serde(default)]
    pub aborted: bool,
}

#[derive(Deserialize)]
pub struct MessageEnd {
    pub message: Message,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Message {
    pub role: String,
    #[serde(default)]
    pub content: Content,
    pub stop_reason: Option<String>,
    pub error_message: Option<String>,
    pub usage: Option<Spent>,
}

/// A message's blocks, joined as they are read.
#[derive(Default)]
pub struct Content {
    pub text: String,
    pub thinking: String,
}

/// What one model request cost. A field that is renamed must not count as zero.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Spent {
    #[serde(deserialize_with = "tokens")]
    input: u64,
    #[serde(deserialize_with = "tokens")]
    output: u64,
    #[serde(deserialize_with = "tokens")]
    cache_read: u64,
    #[serde(deserialize_with = "tokens")]
    cache_write: u64,
    #[serde(default, deserialize_with = "tokens")]
    reasoning: u64,
    cost: Cost,
}

#[derive(Deserialize)]
struct Cost {
    #[serde(deserialize_with = "Option::deserialize")]
    total: Option<f64>,
}

#[derive(Deserialize)]
pub struct EntryAppended {
    pub entry: Entry,
}

#[derive(Deserialize)]
pub struct Entry {
    #[serde(rename = "type")]
    pub kind: String,
    pub usage: Option<Spent>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ToolStart {
    pub tool_call_id: String,
    pub tool_name: String,
    pub args: Option<Box<RawValue>>,
}

/// The arguments that say what a call is about.
#[derive(Default, Deserialize)]
pub struct Subject {
    pub command: Option<String>,
    pub pattern: Option<String>,
    pub path: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ToolEnd {
    pub tool_call_id: String,
    #[serde(default)]
    pub is_error: bool,
    pub result: Option<ToolResult>,
}

#[derive(Deserialize)]
pub struct ToolResult {
    #[serde(default)]
    pub content: Content,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Retry {
    pub error_message: String,
    pub delay_ms: Option<f64>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct CompactionEvent {
    pub reason: String,
    pub result: Option<Compacted>,
    pub error_message: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Compacted {
    pub summary: Option<String>,
    pub tokens_before: Option<u64>,
    pub estimated_tokens_after: Option<u64>,
    pub usage: Option<Spent>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ExtensionError {
    pub extension_path: String,
    pub error: String,
}

#[derive(Deserialize)]
pub struct LevelChanged {
    pub level: String,
}

/// An `extension_ui_request`.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Dialog {
    pub id: String,
    pub method: String,
    pub title: Option<String>,
    pub message: Option<String>,
    pub placeholder: Option<String>,
    pub prefill: Option<String>,
    pub options: Vec<String>,
    pub timeout: Option<f64>,
    pub notify_type: Option<String>,
    pub status_key: String,
    pub status_text: Option<String>,
}

/// What the gate says once it has loaded.
#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct GateReport {
    pub version: Option<String>,
    pub tools: Vec<String>,
    /// The names in the run's lists that are none of the tools.
    pub unknown: Vec<String>,
    pub chosen_model: Option<ChosenModel>,
    pub blocks_images: bool,
    pub server_problems: Vec<String>,
}

#[derive(Clone, Deserialize)]
pub struct ChosenModel {
    pub provider: String,
    pub id: Option<String>,
}

/// A tool call that the gate asks about. Its path is the one that Pi would open.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct GateCall {
    pub id: String,
    pub tool: String,
    pub aliases: Vec<String>,
    pub input: Subject,
    pub arguments: String,
    pub in_skill: bool,
    pub source: String,
    pub annotations: Annotations,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Annotations {
    pub read_only_hint: Option<bool>,
}

/// The data of `get_state`.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SessionState {
    pub model: Option<ModelInfo>,
    pub thinking_level: Option<String>,
    pub session_file: Option<String>,
    pub message_count: Option<u32>,
}

#[derive(Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ModelInfo {
    pub provider: String,
    pub id: String,
    pub name: Option<String>,
    #[serde(default)]
    pub reasoning: bool,
    #[serde(default)]
    pub thinking_level_map: BTreeMap<String, Option<Box<RawValue>>>,
    #[serde(default)]
    pub input: Vec<String>,
    pub context_window: Option<u64>,
    pub cost: Option<Prices>,
}

#[derive(Clone, Deserialize)]
pub struct Prices {
    input: f64,
    output: f64,
}

#[derive(Deserialize)]
pub struct Available {
    pub models: Vec<ModelInfo>,
}

/// The data of `get_session_stats`, which covers the whole session.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Statistics {
    #[serde(default)]
    pub tokens: BTreeMap<String, Option<u64>>,
    pub cost: Option<f64>,
    context_usage: Option<ContextUsage>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct ContextUsage {
    tokens: Option<u64>,
    context_window: Option<u64>,
}

impl Spent {
    pub fn usage(&self) -> Usage {
        let parts = [self.input, self.output, self.cache_read, self.cache_write];
        Usage {
            total_tokens: parts.into_iter().fold(0, u64::saturating_add),
            input_tokens: self.input,
            output_tokens: self.output,
            reasoning_tokens: self.reasoning,
            cache_read_tokens: self.cache_read,
            cache_write_tokens: self.cache_write,
            model_requests: 1,
            cost_usd: self.cost.total,
            ..Usage::NONE
        }
    }
}

impl ModelInfo {
    pub fn model(&self) -> Model {
        Model::new(&self.provider, &self.id)
    }

    pub fn is_priced(&self) -> bool {
        self.cost.as_ref().is_some_and(|prices| prices.input > 0.0 || prices.output > 0.0)
    }

    pub fn takes_images(&self) -> bool {
        self.input.iter().any(|kind| kind == "image")
    }
}

impl Statistics {
    pub fn context(&self) -> Context {
        let usage = self.context_usage.as_ref();
        Context::new(usage.and_then(|it| it.tokens), usage.and_then(|it| it.context_window))
    }
}

impl<'de> Deserialize<'de> for Content {
    fn deserialize<D: Deserializer<'de>>(source: D) -> Result<Self, D::Error> {
        source.deserialize_any(Self::default())
    }
}

impl<'de> Visitor<'de> for Content {
    type Value = Self;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a text, or a list of blocks")
    }

    fn visit_unit<E>(self) -> Result<Self, E> {
        Ok(self)
    }

    fn visit_str<E>(self, text: &str) -> Result<Self, E> {
        Ok(Self { text: text.into(), ..self })
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut blocks: A) -> Result<Self, A::Error> {
        #[derive(Deserialize)]
        struct Block {
            text: Option<String>,
            thinking: Option<String>,
        }
        while let Some(Block { text, thinking }) = blocks.next_element()? {
            for (whole, part) in [(&mut self.text, text), (&mut self.thinking, thinking)] {
                match part {
                    Some(part) if whole.is_empty() => *whole = part,
                    Some(part) => whole.extend(["\n", &part]),
                    None => {}
                }
            }
        }
        Ok(self)
    }
}

/// A provider's missing figure reaches us as `null`, and an estimate may have a fraction.
fn tokens<'de, D: Deserializer<'de>>(source: D) -> Result<u64, D::Error> {
    Ok(Option::<f64>::deserialize(source)?.unwrap_or_default() as u64)
}
