//! What a script can make the fake Pi do, besides answering.

use serde::{Deserialize, Serialize};

use crate::locations::helper;
use crate::{Rig, Step};

/// Done before the step's answer, with no permission asked.
#[derive(Deserialize, Serialize)]
pub enum Act {
    /// Runs a shell command on the agent's own standard output and error. `$PPID` is the agent.
    Run(String),
    Exit(i32),
}

impl Step {
    pub fn running(self, command: impl Into<String>) -> Self {
        self.acting(Act::Run(command.into()))
    }
}

impl Rig {
    /// Makes the fake Pi run this shell command first, whenever it is started for a session.
    pub fn before_fake_pi(&mut self, command: &str) {
        let fake = helper("fake-pi");
        let body = format!("[ \"$1\" = --version ] || {{ {command}; }}\nexec {fake:?} \"$@\"");
        self.set_env("PI_BINARY", self.program("bin/wrapped-pi", &body));
    }

    pub fn fake_pi_processes(&self) -> Vec<u32> {
        let fake = helper("fake-pi");
        self.processes_running(|line| line.starts_with(&*fake.to_string_lossy()))
    }
}
