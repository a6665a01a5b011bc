//! Starting a backend so that nothing it starts can outlive it, or the bridge.

#[cfg(unix)]
pub mod descriptors;
#[cfg(any(target_os = "macos", test))]
mod family;
pub mod independence;
#[cfg(unix)]
pub mod keeper;
#[cfg(target_os = "macos")]
mod libproc;
pub mod lineage;
#[cfg(target_os = "linux")]
mod linux;
#[cfg(target_os = "macos")]
mod macos;
#[cfg(unix)]
mod mounting;
mod stat;
mod tail;
#[cfg(unix)]
mod unix;
pub mod variables;
#[cfg(windows)]
mod windows;

use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::{BoxFuture, Shared};
#[cfg(target_os = "linux")]
use linux as tree;
#[cfg(target_os = "macos")]
use macos as tree;
pub use platform::{Stdin, Stdout, detach, exists, kill_detached, rest, termination};
use serde::{Deserialize, Serialize};
pub use stat::Stat;
pub use tail::Tail;
use tokio::sync::watch;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
pub use tree::{end_marked, own_executable};
#[cfg(unix)]
use unix as platform;
#[cfg(unix)]
pub use unix::{Caller, raise_descriptor_limit};
#[cfg(windows)]
use windows as platform;
#[cfg(windows)]
use windows as tree;

/// How long a pipe may stay silent and open after its process tree has ended.
pub const DRAIN_LIMIT: Duration = Duration::from_millis(200);

/// What to start.
pub struct Launch {
    pub program: PathBuf,
    pub arguments: Vec<OsString>,
    pub cwd: PathBuf,
    /// Changes to the inherited environment. `None` removes a variable.
    pub variables: Vec<(String, Option<String>)>,
    /// Set in the environment, by which strays are found.
    pub mark: lineage::Mark,
    /// The bridge's owner lock, which stays held until every descendant is gone.
    pub owner_lock: Arc<File>,
}

/// The timeouts of the runs that a process works for.
pub type Deadlines = watch::Receiver<Vec<Instant>>;

/// How a process is kept.
#[derive(Default)]
pub struct Keeping {
    /// Past the first of them it is ended, if the bridge is not awake to see to that.
    #[cfg_attr(windows, expect(dead_code))]
    pub deadlines: Option<Deadlines>,
    /// Its standard error goes to its standard output.
    pub merges_output: bool,
}

pub struct Started {
    pub stdin: Stdin,
    pub stdout: Stdout,
    pub tree: Tree,
    pub stderr_tail: Tail,
}

/// A process and its descendants. Dropping it ends them.
pub struct Tree {
    /// The pid of its keeper.
    root: Option<u32>,
    stop: CancellationToken,
    exit: Shared<BoxFuture<'static, Exit>>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Exit {
    pub code: Option<i32>,
    pub signal: Option<i32>,
    /// The cause in words, to follow the program's name.
    pub cause: String,
    /// Something was still running when it was told to end.
    pub was_cut_short: bool,
    #[serde(skip)]
    pub stderr_tail: String,
}

/// What each system's `spawn` gives.
struct Spawned {
    stdin: Stdin,
    stdout: Stdout,
    stderr: platform::Stderr,
    root: Option<u32>,
    ended: BoxFuture<'static, Exit>,
}

pub fn start(launch: Launch) -> io::Result<Started> {
    start_with(launch, Keeping::default())
}

pub fn start_with(launch: Launch, keeping: Keeping) -> io::Result<Started> {
    let stop = CancellationToken::new();
    let Spawned { stdin, stdout, stderr, root, ended } =
        platform::spawn(launch, keeping, stop.clone())?;
    let stderr_tail = Tail::default();
    let tail = stderr_tail.clone();
    let supervisor = tokio::spawn(async move {
        let exit = {
            let mut reading = std::pin::pin!(tail.follow(stderr).fuse());
            let mut ended = std::pin::pin!(ended);
            tokio::select! {
                () = &mut reading => ended.await,
                exit = &mut ended => {
                    let _ = tokio::time::timeout(DRAIN_LIMIT, reading).await;
                    exit
                }
            }
        };
        Exit { stderr_tail: tail.text(), ..exit }
    });
    Ok(Started { stdin, stdout, tree: Tree::new(root, stop, supervisor), stderr_tail })
}

/// Starts a command in another process's stead. The tree lasts until all of it has ended.
#[cfg(unix)]
pub fn start_for(caller: Caller, launch: Launch, deadlines: Deadlines) -> io::Result<Tree> {
    let stop = CancellationToken::new();
    let (root, ended) = unix::spawn_for(caller, launch, deadlines, stop.clone())?;
    Ok(Tree::new(root, stop, tokio::spawn(ended)))
}

/// Runs a program that the person uses, and then ends what it left. Ctrl-C is that program's.
pub async fn run_on_terminal(
    mut command: std::process::Command,
    mark: lineage::Mark,
) -> io::Result<std::process::ExitStatus> {
    let _unheeded_signals = termination()?;
    command.env(lineage::VARIABLE, mark.appended_to_own());
    let ended = tokio::process::Command::from(command).status().await;
    tokio::task::spawn_blocking(move || end_marked(|found| *found == mark)).await?;
    ended
}

impl Tree {
    fn new(
        root: Option<u32>,
        stop: CancellationToken,
        supervisor: tokio::task::JoinHandle<Exit>,
    ) -> Self {
        Self { root, stop, exit: supervisor.map(Result::unwrap_or_default).boxed().shared() }
    }

    /// Resolves once the process and all its descendants are gone.
    pub fn exit(&self) -> Shared<BoxFuture<'static, Exit>> {
        self.exit.clone()
    }

    /// Ends what the process's own commands left running, and says whether there was any.
    pub async fn end_orphans(&self) -> io::Result<bool> {
        // Once the keeper has been reaped, its pid may be another's.
        let Some(root) = self.root.filter(|_| self.exit().now_or_never().is_none()) else {
            return Ok(false);
        };
        tokio::task::spawn_blocking(move || tree::end_orphans(root)).await?
    }

    pub fn kill(&self) {
        self.stop.cancel();
    }
}

impl Drop for Tree {
    fn drop(&mut self) {
        self.kill();
    }
}

impl Exit {
    fn of(status: io::Result<std::process::ExitStatus>) -> Self {
        let code = status.as_ref().ok().and_then(std::process::ExitStatus::code);
        #[cfg(unix)]
        let signal = status.as_ref().ok().and_then(std::os::unix::process::ExitStatusExt::signal);
        #[cfg(windows)]
        let signal = None;
        let cause = match (code, status) {
            (Some(code), _) => format!("exited with status {code}"),
            (None, Ok(status)) => format!("was ended by {status}"),
            (None, Err(error)) => format!("could not be run: {error}"),
        };
        Self { code, signal, cause, ..Self::default() }
    }

    pub fn describe(&self, name: &str) -> String {
        match self.stderr_tail.as_str() {
            "" => format!("{name} {}", self.cause),
            tail => format!("{name} {}. Its stderr ends:\n{tail}", self.cause),
        }
    }
}

impl Launch {
    /// Puts words before the command, as of a program that confines it.
    pub fn prefix(&mut self, words: Vec<OsString>) {
        let mut words = words.into_iter();
        if let Some(first) = words.next() {
            let program = std::mem::replace(&mut self.program, first.into());
            self.arguments.splice(0..0, words.chain([program.into()]));
        }
    }

    fn configure(&self, command: &mut std::process::Command) {
        for (name, value) in &self.variables {
            match value {
                Some(value) => command.env(name, value),
                None => command.env_remove(name),
            };
        }
        command.env(lineage::VARIABLE, self.mark.appended_to_own()).current_dir(&self.cwd);
    }
}

/// This program's path, for a sandbox or a later bridge. After an upgrade it has the new version.
pub fn installed_executable() -> io::Result<PathBuf> {
    let path = std::env::current_exe()?;
    Ok(path
        .to_str()
        .and_then(|path| path.strip_suffix(" (deleted)"))
        .map_or(path.clone(), Into::into))
}
