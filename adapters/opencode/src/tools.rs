//! Which tools a run's model is shown, and what is known about each.
//!
//! The host judges every request. Hiding is for what never asks: the user's custom tools, and a
//! shell line that is only a redirection. It also spares the model calls that are bound to fail.

use std::collections::BTreeSet;

use adapter_sdk::{Failure, Result, SessionRequest};
use wildmatch::WildMatch;

use crate::mcp;
use crate::rules::Rule;

/// They share the permission `edit`, so a tool list that names one means all.
pub const EDITORS: [&str; 3] = ["edit", "write", "apply_patch"];
/// They share the permission `read`, and are not in the server's list of tools.
const RESOURCE_TOOLS: [&str; 3] =
    ["read_mcp_resource", "list_mcp_resources", "list_mcp_resource_templates"];
/// A subagent is held to its run's policy, so starting one changes nothing by itself.
const READ_ONLY: [&str; 10] = [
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
];
/// Stands in for a call that makes no sense, to tell the model so.
const PLACEHOLDER: &str = "invalid";

#[derive(Default)]
pub struct Tools {
    /// The session's rules, which its subagents inherit.
    pub rules: Vec<Rule>,
    mcp_servers: Vec<String>,
    read_only_mcp_tools: BTreeSet<String>,
}

impl Tools {
    /// `ids` are the server's tools, and `mcp_servers` the names of all its MCP servers.
    pub fn new(request: &SessionRequest, ids: &[String], mcp_servers: Vec<String>) -> Result<Self> {
        let read_only_mcp_tools = (request.mcp_servers.iter())
            .flat_map(|server| {
                server.read_only_tools.iter().map(|tool| mcp::tool_name(&server.name, tool))
            })
            .collect();
        let ids = || ids.iter().map(String::as_str).filter(|id| *id != PLACEHOLDER);
        let hidden = ids().filter(|id| is_hidden(request, id));
        let hidden: BTreeSet<&str> =
            hidden.map(|id| if EDITORS.contains(&id) { "edit" } else { id }).collect();
        let rules = hidden.into_iter().map(Rule::hiding).collect();
        let tools = Self { rules, mcp_servers, read_only_mcp_tools };

        // OpenCode would pass over a misspelt name in silence.
        let mut names = request.allowed_tools.iter().chain(&request.denied_tools);
        let is_known = |name: &str| {
            name.contains('*')
                || ids().chain(RESOURCE_TOOLS).any(|id| id.eq_ignore_ascii_case(name))
                || tools.may_be_mcp_tool(name)
        };
        match names.find(|name| !is_known(name)) {
            None => Ok(tools),
            Some(name) => Err(Failure::invalid(format!(
                "OpenCode has no tool {name:?}; it has {}, and SERVER_TOOL for MCP servers",
                ids().collect::<Vec<_>>().join(", ")
            ))),
        }
    }

    pub fn is_read_only(&self, tool: &str) -> bool {
        READ_ONLY.contains(&tool) || self.read_only_mcp_tools.contains(tool)
    }

    /// An MCP tool can also be listed as `mcp__SERVER__TOOL`, as on other backends.
    pub fn aliases(&self, tool: &str) -> Vec<String> {
        let alias = |server: &String| {
            Some(format!("mcp__{server}__{}", tool.strip_prefix(&mcp::tool_name(server, ""))?))
        };
        self.mcp_servers.iter().filter_map(alias).collect()
    }

    fn may_be_mcp_tool(&self, name: &str) -> bool {
        let prefixes = (self.mcp_servers.iter())
            .flat_map(|server| [mcp::tool_name(server, ""), format!("mcp__{server}__")]);
        prefixes
            .map(|prefix| prefix.to_lowercase())
            .any(|prefix| name.to_lowercase().starts_with(&prefix))
    }
}

fn is_hidden(request: &SessionRequest, id: &str) -> bool {
    let names = if EDITORS.contains(&id) { &EDITORS[..] } else { &[id] };
    let is_allowed = request.allowed_tools.is_empty()
        || lists(&request.allowed_tools, names)
        || (id == "read" && lists(&request.allowed_tools, &RESOURCE_TOOLS));
    let is_usable = match id {
        "bash" => request.shell,
        _ => !request.read_only || READ_ONLY.contains(&id),
    };
    !is_allowed || !is_usable || lists(&request.denied_tools, names)
}

fn lists(list: &[String], names: &[&str]) -> bool {
    let mut patterns = list.iter().map(|pattern| WildMatch::new_case_insensitive(pattern));
    patterns.any(|pattern| names.iter().any(|name| pattern.matches(name)))
}
