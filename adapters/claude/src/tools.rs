//! Claude Code's tools: which a run gets, and what access each call needs.

use adapter_sdk::json::Lenient;
use adapter_sdk::{Access, Failure, Result, SessionRequest, ToolLists, Value, paths};

/// A tool call that has no result yet.
pub struct Call {
    pub name: String,
    /// Until the host has been asked about it.
    pub unasked: Option<Access>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Read,
    /// Reads under `path`, which may be relative or absent.
    Search,
    Write,
    Shell,
    Question,
    /// Changes no file, or only through further calls that are each asked about.
    Harmless,
}

/// Each tool's name, and its aliases. Those that are left out schedule work, leave the run's
/// directory, or change the permission mode.
const TOOLS: [(&[&str], Kind); 20] = [
    (&["Read"], Kind::Read),
    (&["Grep"], Kind::Search),
    (&["Glob", "find", "ls"], Kind::Search),
    (&["Write"], Kind::Write),
    (&["Edit"], Kind::Write),
    (&["NotebookEdit", "edit"], Kind::Write),
    (&["Bash"], Kind::Shell),
    (&["PowerShell", "bash"], Kind::Shell),
    (&["AskUserQuestion", "question"], Kind::Question),
    (&["Agent", "Task"], Kind::Harmless),
    (&["Skill"], Kind::Harmless),
    (&["WebFetch"], Kind::Harmless),
    (&["WebSearch"], Kind::Harmless),
    (&["TodoWrite"], Kind::Harmless),
    (&["TaskCreate"], Kind::Harmless),
    (&["TaskGet"], Kind::Harmless),
    (&["TaskList"], Kind::Harmless),
    (&["TaskUpdate"], Kind::Harmless),
    (&["ListMcpResourcesTool", "list_mcp_resources"], Kind::Harmless),
    (&["ReadMcpResourceTool", "read_mcp_resource"], Kind::Harmless),
];

/// The names for `--tools`, which minds letter case and drops unknown ones unsaid.
pub fn offered(request: &SessionRequest, has_wrapper: bool) -> Result<Vec<&'static str>> {
    let lists = ToolLists::of(request);
    let known: Vec<&str> = TOOLS.iter().flat_map(|(names, _)| *names).copied().collect();
    if let Some(unknown) = lists.unknown(&known).find(|name| !name.starts_with("mcp__")) {
        let names = TOOLS.map(|(names, _)| names[0]).join(", ");
        return Err(Failure::invalid(format!(
            "Claude Code has no tool named {unknown}: use {names}, or mcp__SERVER__TOOL"
        )));
    }
    let is_useful = |name: &str, kind: Kind| match kind {
        Kind::Write => !request.read_only,
        // PowerShell would not go through the wrapper.
        Kind::Shell => request.shell && (name == "Bash" || !has_wrapper),
        Kind::Question => request.interactive,
        _ => !name.contains("Mcp") || !request.mcp_servers.is_empty(),
    };
    let tools =
        TOOLS.iter().filter(|(names, kind)| lists.admits(names) && is_useful(names[0], *kind));
    Ok(tools.map(|(names, _)| names[0]).collect())
}

pub fn kind(tool: &str) -> Option<Kind> {
    TOOLS.iter().find(|(names, _)| names[0] == tool).map(|(_, kind)| *kind)
}

pub fn aliases(tool: &str) -> Vec<String> {
    let known = TOOLS.iter().filter(|(names, _)| names[0] == tool);
    known.flat_map(|(names, _)| &names[1..]).map(|alias| alias.to_string()).collect()
}

/// The argument that names the tool's file or folder.
pub fn path_key(tool: &str) -> &'static str {
    match (tool, kind(tool)) {
        ("NotebookEdit", _) => "notebook_path",
        (_, Some(Kind::Search)) => "path",
        _ => "file_path",
    }
}

/// A call's first path is that of [`path_key`].
pub fn access(tool: &str, input: &Value, request: &SessionRequest, home: &str) -> Access {
    let absolute = |written: &str| match written.strip_prefix('~') {
        Some(rest) if rest.is_empty() || rest.starts_with('/') => {
            paths::resolve(home, &format!(".{rest}"))
        }
        _ => paths::resolve(&request.cwd, written),
    };
    let path = absolute(input[path_key(tool)].text().trim());
    let pattern = input["pattern"].text();
    match kind(tool) {
        Some(Kind::Search) if tool == "Glob" && paths::is_absolute(pattern) => {
            Access::Read(vec![path, absolute(fixed_folder(pattern))])
        }
        Some(Kind::Read | Kind::Search) => Access::Read(vec![path]),
        Some(Kind::Write) => Access::Write(vec![path]),
        Some(Kind::Shell) => Access::Execute(input["command"].text().into()),
        Some(Kind::Question | Kind::Harmless) => Access::Tool(true),
        None => Access::Tool(is_read_only_mcp_tool(tool, request)),
    }
}

/// The path, command or subject of a call, for people.
pub fn summary(tool: &str, input: &Value) -> Option<String> {
    let keys = ["command", "pattern", path_key(tool), "url", "query", "skill", "description"];
    keys.iter().find_map(|key| input[key].some_text())
}

/// The folder in which an absolute pattern begins to search.
fn fixed_folder(pattern: &str) -> &str {
    let Some(wildcard) = pattern.find(['*', '?', '[', '{']) else { return pattern };
    &pattern[..pattern[..wildcard].rfind(['/', '\\']).map_or(0, |at| at + 1)]
}

fn is_read_only_mcp_tool(tool: &str, request: &SessionRequest) -> bool {
    let is_foreign = |letter: char| !letter.is_ascii_alphanumeric() && letter != '-';
    request.mcp_servers.iter().any(|server| {
        let native = |name| format!("mcp__{}__{name}", server.name).replace(is_foreign, "_");
        server.read_only_tools.iter().any(|name| native(name) == tool)
    })
}

#[cfg(test)]
mod tests {
    use adapter_sdk::json;
    use adapter_sdk::testing::session_request;

    use super::*;

    #[test]
    fn a_search_is_judged_where_it_looks() {
        for (tool, input, paths) in [
            ("Grep", json!({"pattern": "/etc/.*"}), &["/workspace"][..]),
            ("Grep", json!({"path": " ~/notes"}), &["/home/user/notes"]),
            ("Grep", json!({"path": "a/../../b"}), &["/b"]),
            ("Glob", json!({"pattern": "/etc/ss*/*.pem"}), &["/workspace", "/etc"]),
            ("Glob", json!({"pattern": "/{etc,usr}/*"}), &["/workspace", "/"]),
        ] {
            let expected = Access::Read(paths.iter().map(|path| path.to_string()).collect());
            assert_eq!(access(tool, &input, &session_request(), "/home/user"), expected);
        }
    }
}
