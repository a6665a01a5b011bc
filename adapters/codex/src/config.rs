//! What a run's thread overrides of the user's `config.toml`. The file itself never changes.

use adapter_sdk::json::Lenient;
use adapter_sdk::{
    Confinement, McpServer, Result, SessionRequest, ToolLists, Value, json, project,
};

use crate::tools::{self, Commands};

/// Each of these acts without asking, runs code, or goes on by itself.
const FEATURES_OFF: [&str; 14] = [
    "apps",
    "browser_use",
    "computer_use",
    "goals",
    "hooks",
    "image_generation",
    "memories",
    "plugins",
    "request_permissions_tool",
    "shell_snapshot",
    "skill_mcp_dependency_install",
    "unbounded_connection_retries",
    "unified_exec_tty",
    "view_image",
];

pub fn overrides(
    request: &SessionRequest,
    commands: Commands,
    confinement: Option<&Confinement>,
    user: &Value,
) -> Result<Value> {
    let lists = ToolLists::of(request);
    let mut features: Value = FEATURES_OFF.into_iter().map(|name| (name, false)).collect();
    features["default_mode_request_user_input"] =
        (request.interactive && lists.admits(tools::QUESTION)).into();
    if commands == Commands::None {
        features["shell_tool"] = false.into();
    }
    // Left unsaid, Codex trusts a writable directory and saves that. A trusted parent would win.
    let trust = json!({"trust_level": if request.trusted { "trusted" } else { "untrusted" }});
    let folders = project::ancestors(&request.cwd).into_iter();
    let mut config = json!({
        "projects": folders.map(|folder| (folder, trust.clone())).collect::<Value>(),
        "features": features,
        "mcp_servers": servers(&request.mcp_servers, user)?,
        "notify": [],
        "suppress_unstable_features_warning": true,
        "web_search": "disabled",
    });
    if !lists.admits(tools::SUBAGENT) {
        config["agents"] = json!({"enabled": false});
    }
    if let Some(confinement) = confinement {
        config["shell_environment_policy"] =
            variables(confinement, &user["shell_environment_policy"]);
    }
    Ok(config)
}

/// Codex would merge an entry into one of the user's that has the same name.
pub fn server_name(server: &McpServer, user: &Value) -> String {
    let mut name = server.name.clone();
    while !user["mcp_servers"][&name].is_null() {
        name.push_str("_run");
    }
    name
}

/// The run's servers alone. One of the user's may be the bridge itself.
fn servers(servers: &[McpServer], user: &Value) -> Result<Value> {
    let of_user = user["mcp_servers"].as_object().into_iter().flatten();
    let mut all: Value = of_user.map(|(name, _)| (name, json!({"enabled": false}))).collect();
    for server in servers {
        let resolved = server.resolved()?;
        let mut entry = match resolved.url {
            Some(url) => json!({"url": url, "http_headers": resolved.headers}),
            None => {
                json!({"command": resolved.command, "args": resolved.args, "env": resolved.env})
            }
        };
        if let Some(cwd) = resolved.cwd {
            entry["cwd"] = cwd.into();
        }
        if let Some(seconds) = resolved.timeout {
            entry["tool_timeout_sec"] = seconds.into();
        }
        entry["required"] = true.into();
        // Otherwise a tool that calls itself read-only runs unasked.
        entry["default_tools_approval_mode"] = "prompt".into();
        all[server_name(server, user)] = entry;
    }
    Ok(all)
}

/// Codex has two ways to leave a variable out, and one replaces the other.
fn variables(confinement: &Confinement, user: &Value) -> Value {
    let withheld = confinement.withheld_variables.iter().map(String::as_str);
    let mut policy = json!({"set": confinement.variables.iter().cloned().collect::<Value>()});
    if user["filters"].is_object() {
        policy["filters"] = withheld.map(|name| (name, "exclude")).collect();
    } else {
        policy["exclude"] =
            user["exclude"].items().iter().map(Value::text).chain(withheld).collect();
    }
    policy
}
