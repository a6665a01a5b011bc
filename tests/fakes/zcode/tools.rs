//! The tools, and which of them ask before they act.

use std::fs;
use std::path::{Component, Path, PathBuf};
use std::process::Command;

use bridge_tests::{ToolCall, merged};
use serde_json::{Value, json};

use crate::store::Checkpoint;
use crate::turn::Agent;
use crate::{home, items, jobs, new_id, shell, text, wire};

/// An MCP server that is on by default.
const NODE: &str = "mcp__node_repl__js";
const BUILT_IN: &[&str] = &[
    "Read",
    "Write",
    "Edit",
    "Bash",
    "WebFetch",
    "Agent",
    "AskUserQuestion",
    "EnterPlanMode",
    "ExitPlanMode",
    NODE,
];

/// What the model is told, of a success or of a failure.
pub type Told = Result<String, String>;

/// Names match exactly, and the allow list does not bind a subagent.
pub fn offered(agent: &Agent) -> Vec<String> {
    let params = &agent.session.params;
    let (allowed, denied) = (&params["toolAllowlist"], items(&params["toolDenylist"]));
    let is_free = allowed.is_null() || agent.identity.is_some();
    let of_servers = agent.session.mcp_tools.iter().map(|tool| tool.name.as_str());
    let names = BUILT_IN.iter().copied().chain(of_servers);
    let names = names.filter(|name| is_free || items(allowed).contains(&json!(name)));
    names.filter(|name| !denied.contains(&json!(name))).map(Into::into).collect()
}

pub fn call(agent: &Agent, ToolCall { name, arguments }: &ToolCall) -> String {
    let id = new_id("call");
    let emit = |kind, payload| agent.emit(kind, merged(json!({"toolCallId": id}), payload));
    emit("model.streaming", json!({"kind": "tool_call", "toolName": name, "input": arguments}));
    // The input is left out where the model's stream has had it.
    let input = match agent.identity {
        Some(_) => json!({"input": arguments}),
        None => json!({"inputOmitted": true}),
    };
    emit("tool.updated", merged(json!({"kind": "scheduled", "toolName": name}), input));
    let request = json!({
        "requestId": new_id("request"), "sessionId": agent.session.id,
        "toolCallId": id, "toolName": name, "input": arguments,
    });
    let origin = |identity| json!({"origin": merged(json!({"kind": "subagent"}), identity)});
    let request = merged(request, agent.identity.clone().map_or(json!({}), origin));
    let result = match permit(agent, &request) {
        _ if agent.abort.is_raised() => Err("Cancelled".into()),
        Ok(input) => {
            emit("tool.updated", json!({"kind": "started"}));
            perform(agent, name, &input, &request)
        }
        Err(reason) => {
            // This is the only sign that the call is over.
            emit("permission.resolved", json!({"decision": "deny", "reason": reason}));
            return reason;
        }
    };
    emit(
        "tool.updated",
        match &result {
            Ok(told) => json!({"kind": "result", "result": {"success": true, "content": told}}),
            Err(message) => json!({"kind": "error", "error": {"type": "tool", "message": message}}),
        },
    );
    result.unwrap_or_else(|message| message)
}

/// The input to act on, or the reason not to.
fn permit(agent: &Agent, request: &Value) -> Result<Value, String> {
    let (name, input) = (text(&request["toolName"]), &request["input"]);
    if !offered(agent).iter().any(|offered| offered == name) {
        return Err(format!("Tool not found: {name}"));
    }
    let edits = matches!(name, "Write" | "Edit");
    let writes = edits || name == "Bash" && !shell::is_read_only(text(&input["command"]));
    let state = agent.session.state();
    let asks = match profile_mode(agent).unwrap_or(&state.record.mode) {
        "auto" => return Err("auto mode is not implemented".into()),
        mode if writes && (state.planning || mode == "plan") => return Err("Plan mode".into()),
        "yolo" | "guarded" => false,
        "edit" if edits => false,
        _ => writes || name == "WebFetch" || name.starts_with("mcp__"),
    };
    drop(state);
    if !asks {
        return Ok(input.clone());
    }
    let rule = json!([{"type": "addRules", "behavior": "allow", "rules": [{"toolName": name}]}]);
    let always = json!({"optionId": "always", "response": {"permissionUpdates": rule}});
    let request = merged(request.clone(), json!({"riskLevel": "medium", "options": [always]}));
    agent.emit("permission.requested", request.clone());
    let mut answer = ask(agent, "interaction/requestPermission", &request)?;
    match text(&answer["decision"]) {
        "allow" => Ok(input.clone()),
        "modify" => Ok(answer["modifiedInput"].take()),
        _ => Err(text(&answer["reason"]).into()),
    }
}

/// The mode that a profile of the user's gives a subagent, whatever its parent's is.
fn profile_mode<'a>(agent: &Agent) -> Option<&'a str> {
    let name = text(&agent.identity.as_ref()?["agentType"]);
    let profile = fs::read_to_string(home().join(format!(".zcode/agents/{name}.md"))).ok()?;
    match profile.lines().find_map(|line| line.strip_prefix("permissionMode: "))? {
        "bypassPermissions" | "dontAsk" => Some("yolo"),
        "acceptEdits" => Some("edit"),
        _ => None,
    }
}

fn perform(agent: &Agent, name: &str, input: &Value, request: &Value) -> Told {
    let path = resolve(&agent.session.state().directory, text(&input["file_path"]));
    let read = || fs::read_to_string(&path).map_err(|error| error.to_string());
    match name {
        "Read" => read(),
        "Write" => write(agent, &path, text(&input["content"])),
        "Edit" => {
            let (old, new) = (text(&input["old_string"]), text(&input["new_string"]));
            write(agent, &path, &read()?.replacen(old, new, 1))
        }
        "Bash" => shell::run(agent, input),
        NODE => {
            let directory = agent.session.state().directory.clone();
            let mut node = Command::new("node");
            let output = node.args(["-p", text(&input["code"])]).current_dir(directory).output();
            Ok(String::from_utf8_lossy(&output.map_err(|error| error.to_string())?.stdout).into())
        }
        "WebFetch" => Ok("An empty page".into()),
        "Agent" => jobs::delegate(agent, input),
        "AskUserQuestion" => ask_questions(agent, request),
        "EnterPlanMode" => {
            agent.session.state().planning = true;
            Ok("Planning".into())
        }
        "ExitPlanMode" => leave_plan_mode(agent, request),
        _ => {
            let tool = agent.session.mcp_tools.iter().find(|tool| tool.name == name);
            tool.expect("only offered tools are permitted").call(input)
        }
    }
}

/// As Node's `path.resolve` does it, with no look at links.
pub fn resolve(directory: &Path, path: &str) -> PathBuf {
    let mut resolved = PathBuf::new();
    for component in directory.join(path).components() {
        match component {
            Component::ParentDir => _ = resolved.pop(),
            other => resolved.push(other),
        }
    }
    resolved
}

fn write(agent: &Agent, path: &Path, content: &str) -> Told {
    let before = fs::read_to_string(path).ok();
    let made = fs::create_dir_all(path.parent().unwrap_or(path));
    made.and_then(|()| fs::write(path, content)).map_err(|error| error.to_string())?;
    let id = new_id("checkpoint");
    let message_id = agent.session.change(|record| {
        let message = record.messages.len() - 1;
        record.checkpoints.push(Checkpoint { id: id.clone(), message, path: path.into(), before });
        record.messages[message].id.clone()
    });
    let checkpoint = json!({
        "checkpointId": id, "messageId": message_id, "targetMessageId": message_id,
        "fileCount": 1, "scope": "workspace", "snapshotRef": "zcode-artifact://before",
    });
    agent.emit("checkpoint.created", checkpoint);
    Ok("Written".into())
}

fn ask_questions(agent: &Agent, request: &Value) -> Told {
    if agent.session.state().answers_itself {
        return Ok("Nobody answered in time".into());
    }
    let questions = &request["input"]["questions"];
    let more = json!({"questions": questions, "schema": {"toolName": "AskUserQuestion"}});
    let answer = ask(agent, "interaction/requestUserInput", &merged(request.clone(), more))?;
    if answer["action"] != "accept" {
        return Err(text(&answer["reason"]).into());
    }
    let given = |question: &Value| text(&answer["content"]["answers"][text(&question["question"])]);
    Ok(format!("The user chose {:?}", items(questions).iter().map(given).collect::<Vec<_>>()))
}

fn leave_plan_mode(agent: &Agent, request: &Value) -> Told {
    let more = json!({"schema": {"interaction": "plan_approval"}});
    let answer = ask(agent, "interaction/requestUserInput", &merged(request.clone(), more))?;
    if answer["action"] != "accept" || answer["content"]["answer"] != "approve" {
        return Err("The plan was declined".into());
    }
    agent.session.state().planning = false;
    Ok("The plan was approved".into())
}

fn ask(agent: &Agent, method: &str, request: &Value) -> Result<Value, String> {
    wire::request(method, request, &agent.abort).map_err(|fault| fault.message)
}
