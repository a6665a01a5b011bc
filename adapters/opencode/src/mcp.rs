//! A run's own MCP servers. Such a run has the OpenCode server to itself.

use adapter_sdk::{Failure, McpEntry, McpServer, Result, Value, json};
use serde::Deserialize;

use crate::api::{Api, Major, first_line};

/// A recording keeps the shape of this but not its words, so only `error` is read.
#[derive(Deserialize)]
pub struct State {
    error: Option<String>,
}

pub async fn connect(api: &Api, server: &McpServer) -> Result<()> {
    let (name, entry) = (&server.name, server.resolved()?);
    let (api, config) = (api.confidential(), config(&entry, api.major));
    let mut reason = match per_major!(api.major, add_mcp_server(&api, name, config).await)? {
        Some(State { error: None }) => return Ok(()),
        Some(State { error: Some(error) }) => first_line(&error),
        None => "its settings forbid that server".into(),
    };
    // An address can hold a key.
    if let Some(url) = &entry.url {
        reason = reason.replace(url, "its address");
    }
    Err(Failure::backend(format!(
        "OpenCode could not connect to the MCP server {name}: {reason}; check its entry in mcp.json"
    )))
}

/// OpenCode's name for a server's tool, which is also the name of its permission.
pub fn tool_name(server: &str, tool: &str) -> String {
    let is_plain = |letter: char| letter.is_ascii_alphanumeric() || letter == '-';
    format!("{server}_{tool}").replace(|letter| !is_plain(letter), "_")
}

fn config(entry: &McpEntry, major: Major) -> Value {
    let command: Vec<&String> = entry.command.iter().chain(&entry.args).collect();
    let mut config = match &entry.url {
        Some(url) => {
            json!({"type": "remote", "url": url, "headers": entry.headers, "oauth": false})
        }
        None => json!({"type": "local", "command": command, "environment": entry.env}),
    };
    if let (Some(cwd), None) = (&entry.cwd, &entry.url) {
        config["cwd"] = cwd.as_str().into();
    }
    if let Some(limit_ms) = entry.timeout.map(|seconds| (seconds * 1000.0).ceil() as u64) {
        config["timeout"] = match major {
            Major::One => limit_ms.into(),
            Major::Two => json!({"startup": limit_ms, "catalog": limit_ms, "execution": limit_ms}),
        };
    }
    config
}
