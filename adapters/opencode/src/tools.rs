//! Which tools a run's model is shown, and what is known about each.
//!
//! The host judges every request. Hiding is for what never asks, such as the user's custom tools.
//! It also spares the model calls that are bound to fail.

use std::collections::BTreeSet;

use adapter_sdk::{Failure, Result, SessionRequest, ToolLists};
use serde::Deserialize;

use crate::mcp;
use crate::rules::{Action, Rule};

/// Names that a tool list takes as one: those that share a permission, and each major version's.
const SAME: [&[&str]; 6] = [
    &["edit", "write", "apply_patch", "patch"],
    &["bash", "shell"],
    &["task", "subagent"],
    &[RESOURCE_TOOLS[0], "opencode_read_mcp_resource"],
    &[RESOURCE_TOOLS[1], RESOURCE_TOOLS[2], "opencode_list_mcp_resources"],
    &["todowrite", "todoread"],
];
/// On OpenCode 1 they share the permission `read`, and are not in the server's list of tools.
const RESOURCE_TOOLS: [&str; 3] =
    ["read_mcp_resource", "list_mcp_resources", "list_mcp_resource_templates"];
/// A subagent is held to its run's policy, so starting one changes nothing by itself.
const READ_ONLY: [&str; 13] = [
    "read",
    "glob",
    "grep",
    "lsp",
    "webfetch",
    "websearch",
    "skill",
    "todowrite",
    "question",
    "task",
    "opencode_models",
    RESOURCE_TOOLS[0],
    RESOURCE_TOOLS[1],
];
/// OpenCode 2's tool that runs code inside the server, past the wrapper. It is always off.
pub const EXECUTE: &str = "execute";

#[derive(Deserialize)]
pub struct Tool {
    pub id: String,
    /// What it asks for. Denying that hides it.
    pub permission: String,
}

#[derive(Default)]
pub struct Tools {
    /// The session's rules, which its subagents inherit.
    pub rules: Vec<Rule>,
    mcp_servers: Vec<String>,
    read_only_mcp_tools: BTreeSet<String>,
}

impl Tools {
    /// `offered` are the server's tools, and `mcp_servers` the names of all its MCP servers.
    pub fn new(
        request: &SessionRequest,
        offered: &[Tool],
        mcp_servers: Vec<String>,
    ) -> Result<Self> {
        let read_only_mcp_tools = (request.mcp_servers.iter())
            .flat_map(|server| {
                server.read_only_tools.iter().map(|tool| mcp::tool_name(&server.name, tool))
            })
            .collect();
        let mut tools = Self { rules: Vec::new(), mcp_servers, read_only_mcp_tools };
        let lists = ToolLists::of(request);
        let hidden = offered.iter().filter(|tool| !tools.is_usable(request, &lists, &tool.id));
        let hidden: BTreeSet<&str> = hidden.map(|tool| tool.permission.as_str()).collect();
        tools.rules = hidden.into_iter().map(|name| Rule::blanket(name, Action::Deny)).collect();

        // OpenCode would pass over a misspelt name in silence.
        let ids = || offered.iter().map(|tool| tool.id.as_str());
        let known: Vec<&str> =
            ids().chain(SAME.concat()).chain(READ_ONLY).chain([EXECUTE]).collect();
        if let Some(name) = lists.unknown(&known).find(|name| !tools.may_be_mcp_tool(name)) {
            let ids: Vec<&str> = ids().filter(|id| !id.starts_with("browser_")).collect();
            return Err(Failure::invalid(format!(
                "OpenCode has no tool {name:?}; it has {}, and SERVER_TOOL for MCP servers",
                ids.join(", ")
            )));
        }
        Ok(tools)
    }

    pub fn is_read_only(&self, tool: &str) -> bool {
        same_as(tool).any(|name| READ_ONLY.contains(&name))
            || self.read_only_mcp_tools.contains(tool)
    }

    /// A tool's other names. An MCP tool can also be listed as `mcp__SERVER__TOOL`, as on other
    /// backends. Reading a resource is also `read`.
    pub fn aliases(&self, tool: &str) -> Vec<String> {
        let alias = |server: &String| {
            Some(format!("mcp__{server}__{}", tool.strip_prefix(&mcp::tool_name(server, ""))?))
        };
        let is_resource_tool = same_as(tool).any(|name| RESOURCE_TOOLS.contains(&name));
        let same = same_as(tool).skip(1).chain(is_resource_tool.then_some("read"));
        same.map(String::from).chain(self.mcp_servers.iter().filter_map(alias)).collect()
    }

    pub fn may_be_mcp_tool(&self, name: &str) -> bool {
        let prefixes = (self.mcp_servers.iter())
            .flat_map(|server| [mcp::tool_name(server, ""), format!("mcp__{server}__")]);
        prefixes
            .map(|prefix| prefix.to_lowercase())
            .any(|prefix| name.to_lowercase().starts_with(&prefix))
    }

    fn is_usable(&self, request: &SessionRequest, lists: &ToolLists, id: &str) -> bool {
        let aliases = self.aliases(id);
        let names: Vec<&str> = aliases.iter().map(String::as_str).chain([id]).collect();
        let is_for_resources =
            id == "read" && lists.allows(&RESOURCE_TOOLS) && !lists.denies(&names);
        let fits = match names.contains(&"bash") {
            true => request.shell,
            false => !request.read_only || self.is_read_only(id),
        };
        fits && (lists.admits(&names) || is_for_resources)
    }
}

/// The name itself, and then those that are the [`SAME`].
pub fn same_as(tool: &str) -> impl Iterator<Item = &str> {
    let group = SAME.into_iter().find(|group| group.contains(&tool)).unwrap_or_default();
    [tool].into_iter().chain(group.iter().copied().filter(move |name| *name != tool))
}
