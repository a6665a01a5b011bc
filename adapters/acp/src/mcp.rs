//! A run's MCP servers, in ACP's terms.

use adapter_sdk::json::Lenient;
use adapter_sdk::{Failure, McpServer, Result, Value, json};

use crate::Agent;

pub fn describe(server: &McpServer, agent: &Agent) -> Result<Value> {
    let (name, entry) = (&server.name, json::parse::<Value>(&server.entry).unwrap_or_default());
    let refusal = |cause: &str| Failure::unsupported(format!("MCP server {name}: {cause}"));
    if let Some(key) = ["cwd", "timeout"].iter().find(|key| !entry[key].is_null()) {
        return Err(refusal(&format!("ACP cannot pass on its `{key}`, so remove that")));
    }
    if entry["url"].is_null() {
        let (command, arguments) = (&entry["command"], entry["args"].items());
        let variables = pairs(&entry["env"]);
        return Ok(json!({"name": name, "command": command, "args": arguments, "env": variables}));
    }
    if agent.capabilities()["mcpCapabilities"]["http"] != true {
        return Err(refusal("this agent takes only stdio servers"));
    }
    let headers = pairs(&entry["headers"]);
    Ok(json!({"type": "http", "name": name, "url": entry["url"], "headers": headers}))
}

/// ACP does not say how an agent names a server's tools. These are the ways in use.
pub fn read_only_tools(servers: &[McpServer]) -> Vec<String> {
    let mut names = Vec::new();
    for McpServer { name: server, read_only_tools, .. } in servers {
        for tool in read_only_tools {
            names.extend([
                format!("{server}_{tool}"),
                format!("mcp__{server}__{tool}"),
                format!("{tool} ({server} MCP Server)"),
            ]);
        }
    }
    names
}

fn pairs(object: &Value) -> Vec<Value> {
    let fields = object.as_object().into_iter().flatten();
    fields.map(|(name, value)| json!({"name": name, "value": value})).collect()
}
