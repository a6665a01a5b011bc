//! One turn, taken on a thread of its own so that an abort can overtake it.

use std::collections::VecDeque;
use std::process::{Command, Stdio, exit};
use std::sync::{Condvar, Mutex, MutexGuard};
use std::{env, fs};

use bridge_tests::{Act, Step, ToolCall, Value, json};

use crate::send;

pub struct Turn {
    state: Mutex<State>,
    changed: Condvar,
}

struct State {
    steps: VecDeque<Step>,
    steered: bool,
    verdict: Option<Value>,
    over: bool,
}

impl Turn {
    pub fn new(steps: Vec<Step>) -> Self {
        let state = State { steps: steps.into(), steered: false, verdict: None, over: false };
        Self { state: Mutex::new(state), changed: Condvar::new() }
    }

    /// Replaces the steps to come and calls `accepted`, unless the turn is over.
    pub fn steer(&self, steps: &[Step], accepted: impl FnOnce()) -> bool {
        let mut state = self.state();
        if !state.over {
            (state.steps, state.steered) = (steps.iter().cloned().collect(), true);
            accepted();
        }
        !state.over
    }

    /// What a turn that ended by itself has left of its script, for a prompt that brings none.
    pub fn rest(&self) -> Vec<Step> {
        let state = self.state();
        state.steps.iter().filter(|_| state.over).cloned().collect()
    }

    /// Takes the reply to a permission request.
    pub fn hear(&self, reply: &Value) {
        let verdict = reply["value"].as_str().and_then(|text| serde_json::from_str(text).ok());
        self.state().verdict = Some(verdict.unwrap_or_default());
        self.changed.notify_all();
    }

    /// Unlike Pi, it leaves a running command for the bridge to end.
    pub fn abort(&self) {
        let mut state = self.state();
        state.steps.clear();
        settle(&mut state, true);
        self.changed.notify_all();
    }

    /// Gives nothing if the turn was aborted.
    pub fn take(&self) -> Option<()> {
        self.emit(json!({"type": "agent_start"}))?;
        loop {
            let step = {
                let mut state = self.state();
                state.steered = false;
                state.steps.pop_front().unwrap_or_else(|| Step::text("done"))
            };
            self.answer(&step)?;
            for call in &step.calls {
                self.use_tool(call)?;
            }
            let mut state = self.state();
            if step.calls.is_empty() && !state.steered {
                settle(&mut state, false);
                return Some(());
            }
        }
    }

    fn answer(&self, step: &Step) -> Option<()> {
        let update = |event| json!({"type": "message_update", "assistantMessageEvent": event});
        self.emit(json!({"type": "turn_start"}))?;
        if step.reasoning.is_some() {
            self.emit(update(json!({"type": "thinking_start"})))?;
        }
        step.wait();
        for act in &step.acts {
            self.emit(update(json!({"type": "text_delta", "delta": ""})))?;
            match serde_json::from_value(act.clone()).expect("the act is one of ours") {
                Act::Run(command) => drop(shell("sh", &command).status()),
                Act::Exit(code) => exit(code),
            }
        }
        for delta in step.deltas() {
            self.emit(update(json!({"type": "text_delta", "delta": delta})))?;
        }
        let message = match step.status {
            Some(status) => {
                let error = format!("{status}: {}", Step::FAILURE);
                json!({"role": "assistant", "stopReason": "error", "errorMessage": error})
            }
            None => json!({
                           "role": "assistant",
                           "stopReason": if step.calls.is_empty() { "stop" } else { "toolUse" },
                           "content": [
                               {"type": "thinking", "thinking": step.reasoning.as_deref().unwrap_or_default()},
                               {"type": "text", "text": step.deltas().collect::<String>()},
                           ],
                           "usage": {"input": 60, "output": 10, "cacheRead": 40, "cacheWrite": 0,
            "cost": {"total": 0.0001}},
                       }),
        };
        self.emit(json!({"type": "message_end", "message": message}))
    }

    fn use_tool(&self, ToolCall { name, arguments }: &ToolCall) -> Option<()> {
        let id = format!("call_{:x}", fastrand::u64(..));
        let kind = "tool_execution_start";
        self.emit(json!({"type": kind, "toolCallId": id, "toolName": name, "args": arguments}))?;
        let request = json!({
            "id": id, "tool": name, "input": arguments, "source": format!("builtin:{name}"),
        });
        self.emit(json!({
            "type": "extension_ui_request", "id": id, "method": "input",
            "title": "host.permission", "placeholder": request.to_string(),
        }))?;
        let undecided = |state: &mut State| state.verdict.is_none() && !state.over;
        let verdict = self.changed.wait_while(self.state(), undecided).ok()?.verdict.take()?;
        let output = match verdict["allow"] == true {
            true => perform(name, arguments, &verdict),
            false => Err(verdict["reason"].as_str().unwrap_or_default().into()),
        };
        let (Ok(text) | Err(text)) = &output;
        self.emit(json!({
            "type": "tool_execution_end", "toolCallId": id, "isError": output.is_err(),
            "result": {"content": [{"type": "text", "text": text}]},
        }))
    }

    fn emit(&self, frame: Value) -> Option<()> {
        let state = self.state();
        (!state.over).then(|| send(frame))
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("no panic holds the lock")
    }
}

fn settle(state: &mut State, aborted: bool) {
    if !std::mem::replace(&mut state.over, true) {
        send(json!({"type": "agent_settled", "aborted": aborted}));
    }
}

fn perform(tool: &str, arguments: &Value, verdict: &Value) -> Result<String, String> {
    let path = verdict["path"].as_str().unwrap_or_default();
    let argument = |name: &str| arguments[name].as_str().unwrap_or_default();
    let done = match tool {
        "write" => fs::write(path, argument("content")).map(|()| format!("wrote {path}")),
        "read" => fs::read_to_string(path),
        "bash" => return run(argument("command")),
        _ => Ok(String::new()),
    };
    done.map_err(|error| error.to_string())
}

/// Through the wrapper that the gate is given.
fn run(command: &str) -> Result<String, String> {
    let settings = env::var("BRIDGE_GATE_SETTINGS").unwrap_or_default();
    let settings: Value = serde_json::from_str(&settings).unwrap_or_default();
    let mut shell = shell(settings["wrapper"].as_str().unwrap_or("sh"), command);
    // Unlike a pipe, a file is not held open by what the command leaves running.
    let output = tempfile::NamedTempFile::new().expect("a scratch file can be made");
    let status = shell.stdout(output.reopen().expect("it can be opened")).status();
    let text = fs::read_to_string(output).unwrap_or_default();
    if status.is_ok_and(|status| status.success()) { Ok(text) } else { Err(text) }
}

fn shell(program: &str, command: &str) -> Command {
    let mut shell = Command::new(program);
    shell.args(["-c", command]).env_remove("BRIDGE_GATE_SETTINGS").stdin(Stdio::null());
    shell
}
