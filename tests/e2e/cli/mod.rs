//! The command line, on the fake Pi and `echo`.

mod inspect;
mod machine;
mod run;
mod terminal;

use std::io::Write;
use std::process::{Child, Output, Stdio};

use bridge_tests::*;

pub struct Finished {
    code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

/// Runs a command in the rig's workspace, with no input.
pub fn cli(rig: &Rig, arguments: &[&str]) -> Finished {
    cli_with_input(rig, arguments, "")
}

fn cli_with_input(rig: &Rig, arguments: &[&str], input: &str) -> Finished {
    let mut child = spawn(rig, arguments);
    child.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
    finish(child)
}

fn spawn(rig: &Rig, arguments: &[&str]) -> Child {
    let mut command = rig.bridge_command();
    command.args(arguments).current_dir(&rig.cwd);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
}

fn finish(child: Child) -> Finished {
    child.wait_with_output().unwrap().into()
}

fn short_id(run: &Value) -> &str {
    &run["runId"].text()["run_".len()..][..8]
}

#[track_caller]
pub fn assert_has(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "{part:?} is not in:\n{text}");
    }
}

impl From<Output> for Finished {
    fn from(output: Output) -> Self {
        let [stdout, stderr] =
            [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        Self { code: output.status.code(), stdout, stderr }
    }
}

impl Finished {
    #[track_caller]
    pub fn exited(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "{}{}", self.stdout, self.stderr);
        self
    }

    /// Its standard output.
    #[track_caller]
    pub fn success(self) -> String {
        self.exited(0).stdout
    }

    #[track_caller]
    pub fn json(self) -> Value {
        serde_json::from_str(&self.success()).unwrap()
    }
}
