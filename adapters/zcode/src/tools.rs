//! ZCode's tools: which a session gets, and what a call of one would touch.

use std::collections::BTreeSet;

use adapter_sdk::json::Lenient;
use adapter_sdk::{Access, Failure, McpServer, Result, SessionRequest, Value, json, paths};
use wildmatch::WildMatch;

use crate::report::{MAX_LABEL_CHARS, clip};

const WRITERS: &[&str] = &["Write", "Edit"];
const SHELLS: &[&str] = &["Bash", "js"];
const READERS: &[&str] = &["Read", "Glob", "Grep"];
/// They change no file. A subagent's own calls are asked for one by one.
const HARMLESS: &[&str] = &[
    "Agent",
    "AskUserQuestion",
    "EnterPlanMode",
    "ExitPlanMode",
    "SendMessage",
    "Skill",
    "Task",
    "TaskOutput",
    "TaskStop",
    "TodoRead",
    "TodoWrite",
    "ToolSearch",
    "WebFetch",
    "WebSearch",
];

/// The parameters that `session/create` and `session/resume` share. ZCode stores none of them.
pub fn session_params(request: &SessionRequest) -> Result<Value> {
    let (allowed, denied) = (&request.allowed_tools, &request.denied_tools);
    if let Some(rule) = allowed.iter().chain(denied).find(|name| name.contains('(')) {
        return Err(Failure::invalid(format!("ZCode lists whole tools, and cannot apply {rule}")));
    }
    let mut params = json!({});
    let mut removed = expand(denied);
    if !allowed.is_empty() {
        let kept = expand(allowed);
        // The allow list does not bind every subagent, and the deny list does.
        removed.extend(built_in().filter(|tool| !kept.contains(tool)));
        // ZCode knows no patterns. MCP tools ask before they act, so the host holds them to it.
        let may_mean_mcp =
            |name: &String| name.starts_with('*') || name.to_lowercase().starts_with("mcp");
        if !kept.is_empty() && !allowed.iter().any(may_mean_mcp) {
            params["toolAllowlist"] = json!(kept);
        }
    }
    // A stored rule, or ZCode's own view of a command, could let these act without asking.
    removed.extend(WRITERS.iter().filter(|_| request.read_only));
    removed.extend(SHELLS.iter().filter(|_| !request.shell));
    if !removed.is_empty() {
        params["toolDenylist"] = json!(removed);
    }
    if !request.mcp_servers.is_empty() {
        params["mcpServers"] = request.mcp_servers.iter().map(mcp_server).collect();
    }
    Ok(params)
}

/// Nothing for a write that names no file, which cannot be judged.
pub fn access(request: &SessionRequest, tool: &str, input: &Value) -> Option<Access> {
    let path = |key| Some(vec![paths::resolve(&request.cwd, &input[key].some_text()?)]);
    Some(if WRITERS.contains(&tool) {
        Access::Write(path("file_path")?)
    } else if SHELLS.contains(&tool) {
        Access::Execute(input["command"].as_str().unwrap_or(input["code"].text()).into())
    } else if READERS.contains(&tool) {
        Access::Read(
            path("file_path").or_else(|| path("path")).unwrap_or(vec![request.cwd.clone()]),
        )
    } else {
        let has_it = |server: &McpServer| {
            let full_name = |own| format!("mcp__{}__{}", name_part(&server.name), name_part(own));
            server.read_only_tools.iter().any(|own| full_name(own) == tool)
        };
        Access::Tool(HARMLESS.contains(&tool) || request.mcp_servers.iter().any(has_it))
    })
}

/// The input with the path that was judged in place of a relative one. ZCode would start that
/// from wherever its shell has moved to.
pub fn pinned(access: &Access, input: &Value) -> Option<Value> {
    let (Access::Write(judged) | Access::Read(judged)) = access else { return None };
    input["file_path"].as_str().filter(|path| !paths::is_absolute(path))?;
    let mut input = input.clone();
    input["file_path"] = json!(judged.first()?);
    Some(input)
}

pub fn summary(input: &Value) -> Option<String> {
    let keys = ["file_path", "command", "url", "pattern", "query", "description"];
    keys.iter().find_map(|key| input[key].as_str()).map(|text| clip(text, MAX_LABEL_CHARS))
}

fn built_in<'a>() -> impl Iterator<Item = &'a str> {
    [WRITERS, SHELLS, READERS, HARMLESS].into_iter().flatten().copied()
}

/// Names as ZCode spells them. One that is unknown here passes as it is written.
fn expand(names: &[String]) -> BTreeSet<&str> {
    let mut tools = BTreeSet::new();
    for name in names.iter().map(|name| name.trim()).filter(|name| !name.is_empty()) {
        let pattern = WildMatch::new_case_insensitive(name);
        let matching: Vec<&str> = built_in().filter(|tool| pattern.matches(tool)).collect();
        tools.extend((matching.is_empty() && !name.contains('*')).then_some(name));
        tools.extend(matching);
    }
    tools
}

fn mcp_server(server: &McpServer) -> Value {
    let entry: Value = json::parse(&server.entry).unwrap_or_default();
    let pairs = |key| -> Value {
        let fields = entry[key].as_object().into_iter().flatten();
        fields.map(|(name, value)| json!({"name": name, "value": value.text()})).collect()
    };
    let mut native = match entry["url"].as_str() {
        Some(url) => json!({"type": "http", "url": url, "headers": pairs("headers")}),
        None => {
            json!({"command": entry["command"], "args": entry["args"].items(), "env": pairs("env")})
        }
    };
    native["name"] = json!(server.name);
    if let Some(cwd) = entry["cwd"].some_text().filter(|_| !entry["url"].is_string()) {
        native["cwd"] = json!(cwd);
    }
    if let Some(seconds) = entry["timeout"].as_f64() {
        native["timeoutMs"] = json!(((seconds * 1000.0) as u64).max(1));
    }
    native
}

/// A server's or a tool's name as ZCode puts it into `mcp__server__tool`.
fn name_part(name: &str) -> String {
    let is_kept = |character: &char| character.is_ascii_alphanumeric() || *character == '-';
    let mut part: Vec<char> =
        name.chars().map(|c| Some(c).filter(is_kept).unwrap_or('_')).collect();
    part.dedup_by(|next, last| *next == '_' && *last == '_');
    part.into_iter().collect()
}
