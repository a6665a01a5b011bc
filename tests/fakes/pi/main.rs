//! A light stand-in for `pi --mode rpc`, for faults and load.
//!
//! It reads the script in the prompt itself, with no model. It asks before `write`, `read` and
//! `bash` as the real one does under the bridge's extension, and keeps real session files.

mod session;
mod turn;

use std::io::{Write, stdin, stdout};
use std::sync::Arc;
use std::{env, thread};

use bridge_tests::{Value, json, parse_script};

use crate::session::Session;
use crate::turn::Turn;

const MODELS: [&str; 2] = ["scripted", "other"];
const WINDOW: u64 = 128_000;

struct Agent {
    session: Session,
    turn: Option<Arc<Turn>>,
}

fn main() {
    if env::args().any(|word| word == "--version") {
        return println!("1.11.0");
    }
    let session = match flag("--session") {
        Some(path) => Session::load(path.into()),
        None => Session::new(flag("--session-dir").expect("--session-dir is given").as_ref()),
    };
    let tools = json!({"tools": ["read", "bash", "write"], "unknown": []});
    send(json!({
        "type": "extension_ui_request", "id": "gate", "method": "setStatus",
        "statusKey": "host.gate", "statusText": tools.to_string(),
    }));
    let mut agent = Agent { session, turn: None };
    for line in stdin().lines().map_while(Result::ok) {
        agent.take(&serde_json::from_str(&line).expect("the bridge sends JSON"));
    }
}

impl Agent {
    fn take(&mut self, command: &Value) {
        let text = |key: &str| command[key].as_str().unwrap_or_default();
        let data = match text("type") {
            "extension_ui_response" => return self.turn.iter().for_each(|turn| turn.hear(command)),
            "prompt" => return self.prompt(command),
            "abort" => {
                self.turn.iter().for_each(|turn| turn.abort());
                Ok(Value::Null)
            }
            "clear_queue" | "set_session_name" => Ok(Value::Null),
            "get_available_models" => Ok(json!({"models": MODELS.map(model)})),
            "get_state" => Ok(json!({
                "model": model(chosen_model()),
                "thinkingLevel": flag("--thinking").unwrap_or("medium".into()),
                "sessionFile": self.session.path,
                "messageCount": 2 * self.session.prompts.len(),
            })),
            "get_session_stats" => {
                let used = 110 * self.session.prompts.len();
                let context = json!({"tokens": used, "contextWindow": WINDOW});
                Ok(json!({"tokens": {"total": used}, "contextUsage": context}))
            }
            "get_fork_messages" => Ok(json!({"messages": self.session.branch_points()})),
            "clone" | "fork" => {
                self.session.branch(text("entryId").parse().unwrap_or(usize::MAX));
                Ok(json!({"cancelled": false}))
            }
            "compact" => compact(text("customInstructions")),
            other => Err(format!("Unknown command: {other}")),
        };
        respond(command, data);
    }

    fn prompt(&mut self, command: &Value) {
        let message = command["message"].as_str().unwrap_or_default();
        self.session.add(message);
        let rest = || self.turn.as_ref().map(|turn| turn.rest());
        let steps = parse_script(message).or_else(rest).unwrap_or_default();
        let queued = || respond(command, Ok(json!({"disposition": "queued"})));
        if self.turn.as_ref().is_some_and(|turn| turn.steer(&steps, queued)) {
            return;
        }
        respond(command, Ok(json!({"disposition": "started"})));
        let turn = self.turn.insert(Arc::new(Turn::new(steps))).clone();
        thread::spawn(move || turn.take());
    }
}

/// The instructions may be a script of one step, which can hold compaction up or fail it.
fn compact(instructions: &str) -> Result<Value, String> {
    let step = parse_script(instructions).and_then(|mut steps| steps.pop()).unwrap_or_default();
    step.wait();
    match step.status {
        Some(_) => Err(bridge_tests::Step::FAILURE.into()),
        None => Ok(json!({
            "summary": step.text.unwrap_or("a summary".into()),
            "tokensBefore": 110,
            "estimatedTokensAfter": 10,
        })),
    }
}

fn chosen_model() -> &'static str {
    let named = flag("--model").unwrap_or_default();
    MODELS.into_iter().find(|id| named.ends_with(id)).unwrap_or(MODELS[0])
}

fn model(id: &str) -> Value {
    let cost = json!({"input": 1, "output": 2});
    json!({"provider": "test", "id": id, "cost": cost, "input": ["text", "image"], "contextWindow": WINDOW})
}

fn flag(name: &str) -> Option<String> {
    env::args().skip_while(|word| word != name).nth(1)
}

fn respond(command: &Value, data: Result<Value, String>) {
    let mut response = json!({"id": command["id"], "type": "response", "command": command["type"]});
    response["success"] = data.is_ok().into();
    match data {
        Ok(data) => response["data"] = data,
        Err(error) => response["error"] = error.into(),
    }
    send(response);
}

fn send(frame: Value) {
    if stdout().write_all(format!("{frame}\n").as_bytes()).is_err() {
        std::process::exit(0);
    }
}
