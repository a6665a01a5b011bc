//! Codex's tool calls under the names that tool lists use, and the access that each needs.

use adapter_sdk::json::{Lenient, RawValue};
use adapter_sdk::{Access, Failure, Result, SessionRequest, ToolLists, Value, json, paths};

use crate::frames::{CommandAction, Item};
use crate::opening::Setup;

// Each tool's name, then its aliases.
pub const SHELL: &[&str] = &["Bash", "exec_command", "shell"];
pub const READ: &[&str] = &["Read", "grep", "glob", "find", "ls"];
pub const PATCH: &[&str] = &["apply_patch", "write", "edit"];
pub const QUESTION: &[&str] = &["request_user_input", "question"];
pub const SUBAGENT: &[&str] = &["spawn_agent", "agent", "task"];
const ALL: [&[&str]; 5] = [SHELL, READ, PATCH, QUESTION, SUBAGENT];
/// Codex's own tools, which it lists as a server's.
const RESOURCE_TOOLS: [&str; 3] =
    ["list_mcp_resources", "list_mcp_resource_templates", "read_mcp_resource"];

/// What a command may be. Codex has no tool that reads, so a run without a shell would be blind.
#[derive(Clone, Copy, PartialEq)]
pub enum Commands {
    Any,
    /// Any, but with nothing writable and no network. The host judges it as a read.
    Reads,
    /// Of those, only what Codex recognises as reading, listing or searching.
    PlainReads,
    None,
}

/// A tool call that has not ended.
pub struct Call {
    pub name: String,
    pub access: Access,
    pub is_asked: bool,
}

/// A tool call as it is reported.
pub struct Description {
    pub call: Call,
    pub summary: String,
    pub arguments: String,
}

impl Commands {
    pub fn of(request: &SessionRequest) -> Result<Self> {
        let (lists, known) = (ToolLists::of(request), ALL.concat());
        if let Some(unknown) = lists.unknown(&known).find(|name| !name.starts_with("mcp__")) {
            return Err(Failure::invalid(format!(
                "Codex has no tool named {unknown}: use {}, or mcp__SERVER__TOOL",
                ALL.map(|names| names[0]).join(", ")
            )));
        }
        Ok(match (lists.admits(SHELL), lists.admits(READ)) {
            _ if request.maintenance => Self::None,
            (true, _) if request.shell => Self::Any,
            (true, true) => Self::Reads,
            (false, true) => Self::PlainReads,
            (_, false) => Self::None,
        })
    }

    pub fn access(self, command: &str, cwd: &str, actions: &[CommandAction]) -> Access {
        if self == Self::Any {
            return Access::Execute(command.into());
        }
        let named = actions.iter().filter_map(|action| action.path.as_deref());
        Access::Read(named.map(|path| paths::join(cwd, path)).chain([cwd.into()]).collect())
    }
}

/// `None` for an item that is no tool call.
pub fn describe(item: &Item, setup: &Setup) -> Option<Description> {
    let (name, access, summary, arguments) = match item.kind.as_str() {
        "commandExecution" => {
            let access = setup.commands.access(&item.command, &item.cwd, &item.command_actions);
            let arguments = json!({"command": item.command, "cwd": item.cwd});
            (SHELL[0].into(), access, item.command.clone(), arguments.to_string())
        }
        "fileChange" => {
            let changes = item.changes.iter();
            let moved = changes.clone().filter_map(|change| change.kind.move_path.clone());
            let paths: Vec<_> = changes.clone().map(|it| it.path.clone()).chain(moved).collect();
            let diffs: Value = changes.map(|it| (it.path.as_str(), it.diff.as_str())).collect();
            (PATCH[0].into(), Access::Write(paths.clone()), paths.join(", "), diffs.to_string())
        }
        "mcpToolCall" => {
            let (name, is_read_only) = match RESOURCE_TOOLS.contains(&item.tool.as_str()) {
                true => (item.tool.clone(), true),
                false => setup.mcp_tool(&item.server, &item.tool),
            };
            let access = Access::Tool(is_read_only || item.read_only_hint == Some(true));
            let arguments = item.arguments.as_deref().map_or("{}", RawValue::get);
            (name, access, item.server.clone(), arguments.into())
        }
        "collabAgentToolCall" => {
            let arguments = json!({"prompt": item.prompt}).to_string();
            (
                item.tool.clone(),
                Access::Tool(true),
                item.prompt.clone().unwrap_or_default(),
                arguments,
            )
        }
        _ => return None,
    };
    // Codex never asks about these, and `permissionPolicy` says so.
    let is_asked = item.kind == "collabAgentToolCall" || RESOURCE_TOOLS.contains(&name.as_str());
    Some(Description { call: Call { name, access, is_asked }, summary, arguments })
}

pub fn has_failed(item: &Item) -> bool {
    item.status.as_deref() != Some("completed") || item.exit_code.is_some_and(|code| code != 0)
}

pub fn output(item: &Item) -> String {
    let result = || {
        let result: Value = json::parse(item.result.as_ref()?.get())?;
        let texts = result["content"].items().iter().map(|part| part["text"].text());
        Some(texts.collect::<Vec<_>>().join("\n"))
    };
    let output = item.aggregated_output.clone().or_else(result);
    let status = || item.status.clone().filter(|_| has_failed(item));
    output.or_else(|| item.error["message"].some_text()).or_else(status).unwrap_or_default()
}
