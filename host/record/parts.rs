//! The parts of a record that snapshots show as they are.

use std::collections::VecDeque;
use std::fmt;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Model;
use crate::landing;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ModelState {
    pub status: ModelStatus,
    pub reasoning_active: bool,
    pub thought_level: Option<String>,
    pub model: Option<Model>,
    /// Until the model answers again.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_error: Option<ModelFailure>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ModelFailure {
    pub message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub http_status: Option<u16>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retry_delay_ms: Option<u64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ModelStatus {
    #[default]
    Idle,
    Running,
    Reasoning,
    Retrying,
    Error,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Usage {
    pub total_tokens: u64,
    pub input_tokens: u64,
    pub output_tokens: u64,
    pub reasoning_tokens: u64,
    pub cache_read_tokens: u64,
    pub cache_write_tokens: u64,
    pub model_requests: u64,
    pub model_errors: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cost_usd: Option<f64>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Counts {
    pub tool_calls: u64,
    pub subagents: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ActiveTool {
    pub id: String,
    pub name: String,
    pub status: String,
    pub started_at: u64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Subagents {
    pub running: Vec<Value>,
    pub ended: VecDeque<Value>,
    pub ended_total: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PendingRequest {
    pub request_id: String,
    pub kind: RequestKind,
    pub tool: String,
    pub summary: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum RequestKind {
    Read,
    Write,
    Execute,
    Question,
    Other,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Stuck {
    pub reason: StuckReason,
    /// The time at which the trouble began.
    pub since_ms: u64,
    pub detail: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum StuckReason {
    Silent,
    Retrying,
    Repeating,
}

/// The latest attempt at the check. It has no exit code while it runs.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct CheckReport {
    pub passed: bool,
    pub attempts: u32,
    pub exit_code: Option<i32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub output: Option<String>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub fails_on_base: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Removal {
    pub removed: bool,
    /// Why it was not.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kept: Option<String>,
    /// The ref that holds what was discarded.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub saved: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub saved_files: Vec<PathBuf>,
}

impl fmt::Display for ModelFailure {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}", self.message)?;
        self.http_status.map_or(Ok(()), |status| write!(out, " (HTTP {status})"))?;
        self.retry_delay_ms.map_or(Ok(()), |ms| write!(out, " (next try in {} s)", ms / 1000))
    }
}

impl From<landing::Removal> for Removal {
    fn from(landing::Removal { kept, saved, saved_files }: landing::Removal) -> Self {
        Self { removed: kept.is_none(), kept, saved, saved_files }
    }
}
