//! A run's own MCP servers. Such a run has the OpenCode server to itself.

use adapter_sdk::json::Lenient;
use adapter_sdk::serde_json::Map;
use adapter_sdk::{Failure, McpServer, Result, Value, json};

use crate::api::{Api, first_line};

pub async fn connect(api: &Api, server: &McpServer) -> Result<()> {
    let name = &server.name;
    let entry = json::parse(&server.entry).unwrap_or_default();
    let body = json!({"name": name, "config": config(&entry)});
    let states = api.confidential().post("/mcp", &body).await?;
    let state = &states[name];
    // A recording keeps the shape of this answer but not its words, and must replay alike.
    if state.is_object() && state["error"].is_null() {
        return Ok(());
    }
    // An address can hold a key.
    let mut reason = first_line(state["error"].text());
    if let Some(url) = entry["url"].some_text() {
        reason = reason.replace(&url, "its address");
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

fn config(entry: &Value) -> Map<String, Value> {
    let timeout_ms = entry["timeout"].as_f64().map(|seconds| (seconds * 1000.0).ceil() as u64);
    let mut fields = vec![("timeout", json!(timeout_ms))];
    if entry["url"].is_string() {
        fields.extend([
            ("type", json!("remote")),
            ("url", entry["url"].clone()),
            ("headers", entry["headers"].clone()),
            ("oauth", json!(false)),
        ]);
    } else {
        let command = [&entry["command"]].into_iter().chain(entry["args"].items());
        fields.extend([
            ("type", json!("local")),
            ("command", command.cloned().collect()),
            ("environment", entry["env"].clone()),
            ("cwd", entry["cwd"].clone()),
        ]);
    }
    let given = fields.into_iter().filter(|(_, value)| !value.is_null());
    given.map(|(name, value)| (name.into(), value)).collect()
}
