//! The demo's agent: this same program, speaking ACP, with three tasks that it knows by heart.

use std::io::{self, BufRead, Write};
use std::{fs, process};

use serde_json::{Value, json};

/// The first argument that makes the program this agent.
pub const ARGUMENT: &str = "__demo_agent";
const MARKERS: [&str; 4] = ["<<<<<<<", "|||||||", "=======", ">>>>>>>"];

pub struct Task {
    pub label: &'static str,
    pub prompt: &'static str,
    pub file: &'static str,
    line: &'static str,
}

/// The first two add to the same place, and the third is careless.
pub const TASKS: [Task; 3] = [
    Task { label: "apples", prompt: "Add apples to the fruit", file: "fruit.txt", line: "apples" },
    Task { label: "pears", prompt: "Add pears to the fruit", file: "fruit.txt", line: "pears" },
    Task { label: "rye", prompt: "Add rye to the bread", file: "bread.txt", line: "rye  " },
];

pub fn run() -> io::Result<()> {
    let (session, mut task) = (format!("demo-{}", process::id()), None);
    let send = |message: Value| writeln!(io::stdout(), "{message}");
    for line in io::stdin().lock().lines() {
        let request: Value = serde_json::from_str(&line?)?;
        let result = match request["method"].as_str() {
            _ if request["id"].is_null() => continue,
            Some("initialize") => json!({ "protocolVersion": 1, "agentCapabilities": {} }),
            Some("session/new") => json!({ "sessionId": session }),
            Some("session/prompt") => {
                let text = take_turn(&mut task, &request["params"]["prompt"].to_string())?;
                let content = json!({ "type": "text", "text": text });
                let update = json!({ "sessionUpdate": "agent_message_chunk", "content": content });
                let params = json!({ "sessionId": session, "update": update });
                send(json!({ "jsonrpc": "2.0", "method": "session/update", "params": params }))?;
                json!({ "stopReason": "end_turn" })
            }
            _ => json!({}),
        };
        send(json!({ "jsonrpc": "2.0", "id": request["id"], "result": result }))?;
    }
    Ok(())
}

/// Whatever follows the task is a complaint, which it answers by tidying its file.
fn take_turn(task: &mut Option<&Task>, prompt: &str) -> io::Result<&'static str> {
    if let Some(Task { file, .. }) = task {
        let text = fs::read_to_string(file)?;
        let kept = text.lines().filter(|line| !MARKERS.iter().any(|mark| line.starts_with(mark)));
        fs::write(file, String::from_iter(kept.flat_map(|line| [line.trim_end(), "\n"])))?;
        return Ok("Mended.");
    }
    *task = TASKS.iter().find(|task| prompt.contains(task.prompt));
    let Some(Task { file, line, .. }) = task else { return Ok("I know only the demo's tasks.") };
    writeln!(fs::File::options().append(true).open(file)?, "{line}")?;
    Ok("Added.")
}
