//! An entry of `mcp.json`, as a manifest with `mcp = "resolved"` gets it.

use std::collections::BTreeMap;

use serde::Deserialize;

use crate::{McpServer, Result, json};

/// A server that is started by its `command`, or reached at its `url`. It can hold secrets.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct McpEntry {
    pub command: Option<String>,
    pub args: Vec<String>,
    pub env: BTreeMap<String, String>,
    pub cwd: Option<String>,
    pub url: Option<String>,
    pub headers: BTreeMap<String, String>,
    /// In seconds.
    pub timeout: Option<f64>,
}

impl McpServer {
    pub fn resolved(&self) -> Result<McpEntry> {
        json::read(&format!("the MCP server {}", self.name), &self.entry)
    }
}
