//! What Codex sends, as far as it is read.

use adapter_sdk::json::RawValue;
use adapter_sdk::{Context, Usage, Value};
use serde::Deserialize;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Page<T> {
    pub data: Vec<T>,
    pub next_cursor: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct StoredThread {
    pub id: String,
    pub cwd: String,
    pub name: Option<String>,
    pub preview: String,
    pub model_provider: String,
    pub model: Option<String>,
    /// In seconds.
    pub updated_at: u64,
    pub forked_from_id: Option<String>,
}

/// `turn/started` and `turn/completed`.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TurnChanged {
    pub thread_id: String,
    pub turn: TurnState,
}

#[derive(Clone, Deserialize)]
pub struct TurnState {
    pub id: String,
    pub status: String,
    pub error: Option<TurnError>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct TurnError {
    pub message: String,
    pub additional_details: Option<String>,
    /// A name, or an object with one key.
    pub codex_error_info: Value,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Errored {
    pub error: TurnError,
    pub will_retry: bool,
}

/// `item/started` and `item/completed`.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ItemChanged {
    pub thread_id: String,
    pub item: Item,
}

/// The fields of all kinds of item.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Item {
    #[serde(rename = "type")]
    pub kind: String,
    pub id: String,
    pub status: Option<String>,
    pub text: String,
    /// `async` for a message that asks something in passing, and is no answer.
    pub delivery: Option<String>,
    pub summary: Vec<String>,
    /// Strings in a `reasoning`, and inputs in a `userMessage`.
    pub content: Vec<Value>,
    pub command: String,
    pub cwd: String,
    pub command_actions: Vec<CommandAction>,
    pub aggregated_output: Option<String>,
    pub exit_code: Option<i64>,
    pub changes: Vec<Change>,
    pub server: String,
    pub tool: String,
    pub arguments: Option<Box<RawValue>>,
    pub read_only_hint: Option<bool>,
    pub result: Option<Box<RawValue>>,
    pub error: Value,
    pub prompt: Option<String>,
}

/// Codex's guess at what a part of a command does.
#[derive(Deserialize)]
pub struct CommandAction {
    #[serde(rename = "type")]
    pub kind: String,
    pub path: Option<String>,
}

#[derive(Deserialize)]
pub struct Change {
    pub path: String,
    pub kind: ChangeKind,
    pub diff: String,
}

#[derive(Deserialize)]
pub struct ChangeKind {
    pub move_path: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TokensChanged {
    pub thread_id: String,
    pub token_usage: TokenUsage,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TokenUsage {
    /// It carries across resumes and forks.
    pub total: Tokens,
    pub last: Tokens,
    pub model_context_window: Option<u64>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Tokens {
    total_tokens: u64,
    /// With those read from a cache, or written to one.
    input_tokens: u64,
    cached_input_tokens: u64,
    #[serde(default)]
    cache_write_input_tokens: u64,
    output_tokens: u64,
    reasoning_output_tokens: u64,
}

impl TurnError {
    /// A retry's message only counts the attempts.
    pub fn describe(&self) -> String {
        let details = self.additional_details.iter().map(|details| format!(": {details}"));
        self.message.clone() + &details.collect::<String>()
    }

    pub fn http_status(&self) -> Option<u16> {
        let cause = self.codex_error_info.as_object()?.values().next()?;
        cause["httpStatusCode"].as_u64()?.try_into().ok()
    }
}

impl TokenUsage {
    pub fn context(&self) -> Context {
        Context::new(Some(self.last.total_tokens), self.model_context_window)
    }
}

impl Tokens {
    pub fn usage(&self) -> Usage {
        let cached = self.cached_input_tokens.saturating_add(self.cache_write_input_tokens);
        Usage {
            total_tokens: self.total_tokens,
            input_tokens: self.input_tokens.saturating_sub(cached),
            output_tokens: self.output_tokens,
            reasoning_tokens: self.reasoning_output_tokens,
            cache_read_tokens: self.cached_input_tokens,
            cache_write_tokens: self.cache_write_input_tokens,
            ..Usage::NONE
        }
    }
}
