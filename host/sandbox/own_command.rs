//! A command of the bridge's own, such as a check, run on the terms of a run's commands.

use std::ffi::OsString;
use std::path::PathBuf;

use futures::FutureExt;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio_util::sync::DropGuard;

use super::Kernel;
use super::commands::{Commands, Running, unprepared};
use super::output::Ends;
use crate::error::{Code, Result};
use crate::process::{self, DRAIN_LIMIT, Keeping, Stdin, Stdout};
use crate::secrets::Secrets;

const READ_BYTES: usize = 64 << 10;
/// Runs the words after it once a line has come, and nothing if the input ends first.
const AWAIT_A_LINE: [&str; 4] = ["/bin/sh", "-c", r#"read -r _ && exec "$@""#, "sh"];

pub struct Command {
    pub program: PathBuf,
    pub arguments: Vec<OsString>,
    pub cwd: PathBuf,
    pub variables: Vec<(String, String)>,
}

pub struct Output {
    /// Absent when a signal ended it.
    pub exit_code: Option<i32>,
    /// The start and the end of both streams, with no terminal escapes and with secrets masked.
    pub text: String,
}

/// A command that has done nothing yet, and never will if this is dropped.
pub struct Waiting<'a> {
    commands: &'a Commands,
    state: State,
}

enum State {
    Unstarted(Command),
    InItsSandbox(Process),
}

/// Dropping it ends the process.
struct Process {
    name: String,
    stdin: Stdin,
    stdout: Stdout,
    running: Running,
    _end_if_dropped: DropGuard,
}

impl Command {
    /// A line for the system's shell.
    pub fn line(line: &str, cwd: impl Into<PathBuf>) -> Self {
        match cfg!(windows) {
            true => Self::program("cmd.exe", ["/C", line], cwd),
            false => Self::program("/bin/sh", ["-c", "--", line], cwd),
        }
    }

    pub fn program(
        program: impl Into<PathBuf>,
        arguments: impl IntoIterator<Item = impl Into<OsString>>,
        cwd: impl Into<PathBuf>,
    ) -> Self {
        let arguments = arguments.into_iter().map(Into::into).collect();
        Self { program: program.into(), arguments, cwd: cwd.into(), variables: Vec::new() }
    }
}

impl Commands {
    /// Runs it with no input, and ends what it leaves running. Dropping the future ends it too.
    pub async fn run(&self, command: Command) -> Result<Output> {
        Ok(self.output_of(self.start(command, &[])?).await)
    }

    /// Bubblewrap's mounts take a while, so they are made while the caller does something else.
    pub fn make_ready(&self, command: Command) -> Result<Waiting<'_>> {
        let state = match self.kernel {
            Kernel::Bubblewrap(_) => State::InItsSandbox(self.start(command, &AWAIT_A_LINE)?),
            Kernel::Landlock | Kernel::Seatbelt | Kernel::Nothing => State::Unstarted(command),
        };
        Ok(Waiting { commands: self, state })
    }

    fn start(&self, command: Command, prefix: &[&str]) -> Result<Process> {
        let name = command.program.display().to_string();
        let unstarted = |error| Code::Internal.error(format_args!("cannot run {name}: {error}"));
        let mut launch = self.launch(command.program, command.arguments, command.cwd);
        launch.prefix(prefix.iter().map(Into::into).collect());
        let inherited = std::env::vars_os().filter(|(name, _)| self.withheld.covers(name));
        launch.variables.extend(inherited.map(|(name, _)| (name.to_string_lossy().into(), None)));
        launch
            .variables
            .extend(command.variables.into_iter().map(|(name, value)| (name, Some(value))));
        let held = self.confine_command(&mut launch).map_err(unprepared)?;
        let keeping = Keeping { deadlines: Some(self.deadlines()), merges_output: true };
        let process::Started { stdin, stdout, tree, .. } =
            process::start_with(launch, keeping).map_err(unstarted)?;
        let running = self.adopt(tree, held);
        let _end_if_dropped = running.stop.clone().drop_guard();
        Ok(Process { name, stdin, stdout, running, _end_if_dropped })
    }

    async fn output_of(&self, process: Process) -> Output {
        let Process { name, stdin, mut stdout, running, _end_if_dropped } = process;
        drop(stdin);
        let (mut ends, mut chunk) = (Ends::default(), Vec::with_capacity(READ_BYTES));
        let reading = async {
            while let Ok(1..) = stdout.read_buf(&mut chunk).await {
                ends.add(&chunk);
                chunk.clear();
            }
        };
        tokio::select! {
            biased;
            () = reading => {}
            () = running.gone.clone().then(|_| tokio::time::sleep(DRAIN_LIMIT)) => {}
        }
        let exit = running.gone.await;
        ends.add(exit.stderr_tail.as_bytes());
        if exit.code.is_none() {
            ends.add(format!("\n{name} {}", exit.cause).as_bytes());
        }
        let mut secrets = Secrets::of_environment();
        let configured = &self.layout.backend.config.env;
        configured.iter().for_each(|(name, value)| secrets.learn_named(name, value));
        Output { exit_code: exit.code, text: ends.text(&secrets) }
    }
}

impl Waiting<'_> {
    /// See [`Commands::run`].
    pub async fn run(self) -> Result<Output> {
        match self.state {
            State::Unstarted(command) => self.commands.run(command).await,
            State::InItsSandbox(mut process) => {
                // If the sandbox could not be made, the output says why.
                process.stdin.write_all(b"\n").await.ok();
                Ok(self.commands.output_of(process).await)
            }
        }
    }
}
