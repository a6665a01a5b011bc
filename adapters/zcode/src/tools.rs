//! ZCode's tools: which a session gets, and what a call of one would touch.

use std::collections::{BTreeMap, BTreeSet};

use adapter_sdk::json::Lenient;
use adapter_sdk::{
    Access, Failure, McpServer, Result, SessionRequest, ToolLists, Value, json, paths, text,
};

const WRITERS: &[&str] = &["Write", "Edit", "ApplyPatch"];
/// The last is on by default, and runs any code in Node.
const SHELLS: &[&str] = &["Bash", "js", "mcp__node_repl__js"];
const SPAWNERS: &[&str] = &["Agent", "Task"];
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
pub fn session_params(request: &SessionRequest, has_subagents: bool) -> Result<Value> {
    let lists = ToolLists::of(request);
    if let Some(rule) = lists.allowed.iter().chain(&lists.denied).find(|name| name.contains('(')) {
        return Err(Failure::invalid(format!("ZCode lists whole tools, and cannot apply {rule}")));
    }
    // A name that is unknown here passes as it is written.
    let known: Vec<&str> = built_in().collect();
    let named = known.iter().copied().chain(lists.unknown(&known));
    // The allow list does not bind every subagent, and the deny list does.
    let (kept, mut removed): (BTreeSet<&str>, BTreeSet<&str>) =
        named.partition(|tool| lists.admits(&[&[*tool], aliases(tool)].concat()));
    // A stored rule, or ZCode's own view of a command, could let these act without asking.
    removed.extend(WRITERS.iter().filter(|_| request.read_only));
    removed.extend(SHELLS.iter().filter(|_| !request.shell));
    removed.extend(SPAWNERS.iter().filter(|_| !has_subagents));

    let mut params = json!({});
    // ZCode knows no patterns. MCP tools ask before they act, so the host holds them to it.
    let may_mean_mcp = |name: &String| name.starts_with('*') || ToolLists::matches("mcp*", name);
    if !lists.allowed.is_empty() && !kept.is_empty() && !lists.allowed.iter().any(may_mean_mcp) {
        params["toolAllowlist"] = json!(kept);
    }
    if !removed.is_empty() {
        params["toolDenylist"] = json!(removed);
    }
    if !request.mcp_servers.is_empty() {
        params["mcpServers"] = request.mcp_servers.iter().map(mcp_server).collect::<Result<_>>()?;
    }
    Ok(params)
}

/// The other names by which a tool list means this tool. To deny the shell is to deny all code.
pub fn aliases(tool: &str) -> &'static [&'static str] {
    match tool {
        "js" => &["Bash"],
        "mcp__node_repl__js" => &["js", "Bash"],
        _ => &[],
    }
}

/// The kinds of call that ZCode makes in this run without asking.
pub fn unseen(request: &SessionRequest) -> impl Iterator<Item = &'static str> {
    let kinds = [
        (true, "reads and searches of files"),
        (request.shell, "commands that ZCode judges read-only"),
        (true, "calls that a rule or a hook in ZCode's own settings allows"),
    ];
    kinds.into_iter().filter_map(|(applies, kind)| applies.then_some(kind))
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
    keys.iter().find_map(|key| input[key].as_str()).map(text::excerpt)
}

fn built_in<'a>() -> impl Iterator<Item = &'a str> {
    [WRITERS, SHELLS, READERS, HARMLESS].into_iter().flatten().copied()
}

fn mcp_server(server: &McpServer) -> Result<Value> {
    let entry = server.resolved()?;
    let pairs = |fields: BTreeMap<String, String>| -> Value {
        fields.into_iter().map(|(name, value)| json!({"name": name, "value": value})).collect()
    };
    let mut native = match &entry.url {
        Some(url) => json!({"type": "http", "url": url, "headers": pairs(entry.headers)}),
        None => json!({"command": entry.command, "args": entry.args, "env": pairs(entry.env)}),
    };
    native["name"] = json!(server.name);
    if let Some(cwd) = entry.cwd.filter(|_| entry.url.is_none()) {
        native["cwd"] = json!(cwd);
    }
    if let Some(seconds) = entry.timeout {
        native["timeoutMs"] = json!(((seconds * 1000.0) as u64).max(1));
    }
    Ok(native)
}

/// A server's or a tool's name as ZCode puts it into `mcp__server__tool`.
fn name_part(name: &str) -> String {
    let is_kept = |character: &char| character.is_ascii_alphanumeric() || *character == '-';
    let mut part: Vec<char> =
        name.chars().map(|c| Some(c).filter(is_kept).unwrap_or('_')).collect();
    part.dedup_by(|next, last| *next == '_' && *last == '_');
    part.into_iter().collect()
}
