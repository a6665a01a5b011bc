//! The `Bash` tool.

use std::io::{Read, Seek};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process_group};
use serde_json::{Value, json};

use crate::tools::{self, Told};
use crate::turn::Agent;
use crate::wire::{Abort, TICK};
use crate::{jobs, text};

const DEFAULT_TIMEOUT_MS: u64 = 120_000;

/// ZCode runs such a command without asking.
pub fn is_read_only(command: &str) -> bool {
    matches!(command.split(' ').next(), Some("ls" | "cat" | "pwd" | "cd"))
        && !command.contains(['>', ';', '&', '|', '$'])
}

/// A command that outlasts its timeout goes on as a background job.
pub fn run(agent: &Agent, input: &Value) -> Told {
    let command = text(&input["command"]);
    let directory = agent.session.state().directory.clone();
    if let Some(folder) = command.strip_prefix("cd ").filter(|_| is_read_only(command)) {
        agent.session.state().directory = tools::resolve(&directory, folder);
        return Ok(String::new());
    }
    let mut output = tempfile::tempfile().expect("a scratch file can be made");
    let stream = || output.try_clone().expect("a file can be shared");
    let mut shell = Command::new("sh");
    shell.args(["-c", command]).current_dir(directory).process_group(0);
    let started = shell.stdin(Stdio::null()).stdout(stream()).stderr(stream()).spawn();
    let mut child = started.map_err(|error| error.to_string())?;
    let timeout_ms = match input["run_in_background"].as_bool() {
        Some(true) => 0,
        _ => input["timeout"].as_u64().unwrap_or(DEFAULT_TIMEOUT_MS),
    };
    let Some(status) = wait(&mut child, &agent.abort, Duration::from_millis(timeout_ms)) else {
        let info = json!({"taskKind": "bash", "command": command, "pid": child.id()});
        let work = move |abort: &Abort| wait(&mut child, abort, Duration::MAX).unwrap_or("lost");
        return Ok(jobs::start(&agent.session, info, work));
    };
    let mut printed = String::new();
    let _ = output.rewind().and_then(|()| output.read_to_string(&mut printed));
    if status == "completed" { Ok(printed) } else { Err(format!("{status}: {printed}")) }
}

/// How the command ended, in the words of a job's status, if it did so in time.
fn wait(child: &mut Child, abort: &Abort, limit: Duration) -> Option<&'static str> {
    let start = Instant::now();
    while start.elapsed() < limit {
        if abort.is_raised() {
            let _ = kill_process_group(Pid::from_child(child), Signal::KILL);
            child.wait().expect("a child can be waited for");
            return Some("cancelled");
        }
        if let Some(status) = child.try_wait().expect("a child can be waited for") {
            return Some(if status.success() { "completed" } else { "failed" });
        }
        sleep(TICK);
    }
    None
}
