//! A run's MCP servers, in ACP's terms.

use std::collections::BTreeMap;

use adapter_sdk::{Failure, McpServer, Result, Value, json, paths};

use crate::wire::Agent;

pub fn describe(server: &McpServer, agent: &Agent, cwd: &str) -> Result<Value> {
    let (name, mut entry) = (&server.name, server.resolved()?);
    let refusal = |cause: &str| Failure::unsupported(format!("MCP server {name}: {cause}"));
    let unportable = [("cwd", entry.cwd.is_some()), ("timeout", entry.timeout.is_some())];
    if let Some((key, _)) = unportable.iter().find(|(_, is_set)| *is_set) {
        return Err(refusal(&format!("ACP cannot pass on its `{key}`, so remove that")));
    }
    let Some(url) = entry.url else {
        // The protocol wants an absolute path.
        let command = match entry.command.unwrap_or_default() {
            path if path.contains(['/', '\\']) => paths::join(cwd, &path),
            name if cwd.starts_with('/') => {
                entry.args.insert(0, name);
                "/usr/bin/env".into()
            }
            name_on_windows => name_on_windows,
        };
        let variables = pairs(&entry.env);
        return Ok(json!({"name": name, "command": command, "args": entry.args, "env": variables}));
    };
    if !agent.agent_capabilities.mcp_capabilities.http {
        return Err(refusal("this agent takes only stdio servers"));
    }
    Ok(json!({"type": "http", "name": name, "url": url, "headers": pairs(&entry.headers)}))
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

fn pairs(fields: &BTreeMap<String, String>) -> Vec<Value> {
    fields.iter().map(|(name, value)| json!({"name": name, "value": value})).collect()
}
