//! Starting a backend so that nothing it starts can outlive it, or the bridge.

#[cfg(unix)]
pub mod keeper;
pub mod lineage;
#[cfg(target_os = "linux")]
mod linux;
#[cfg(not(target_os = "linux"))]
mod no_procfs;
pub mod sandbox;
#[cfg(unix)]
mod unix;
#[cfg(windows)]
mod windows;

use std::collections::VecDeque;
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
#[cfg(not(target_os = "linux"))]
use no_procfs as tree;
pub use platform::{Stdin, Stdout, detach, exists, kill_detached, rest, termination};
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::process::ChildStderr;
use tokio_util::sync::CancellationToken;
pub use tree::{end_marked, own_executable};
#[cfg(unix)]
use unix as platform;
#[cfg(unix)]
pub use unix::raise_descriptor_limit;
#[cfg(windows)]
use windows as platform;

/// How much of a process's standard error is kept.
pub const STDERR_TAIL_BYTES: usize = 4096;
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

pub struct Started {
    pub stdin: Stdin,
    pub stdout: Stdout,
    pub tree: Tree,
}

/// A process and its descendants. Dropping it ends them.
pub struct Tree {
    root_pid: u32,
    cwd: PathBuf,
    stop: CancellationToken,
    exit: Shared<BoxFuture<'static, Exit>>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Exit {
    pub code: Option<i32>,
    /// The cause in words, to follow the program's name.
    pub cause: String,
    #[serde(skip)]
    pub stderr_tail: String,
}

/// What each system's `spawn` gives.
struct Spawned {
    pid: u32,
    stdin: Stdin,
    stdout: Stdout,
    stderr: ChildStderr,
    ended: BoxFuture<'static, Exit>,
}

pub fn start(launch: Launch) -> io::Result<Started> {
    let (stop, cwd) = (CancellationToken::new(), launch.cwd.clone());
    let Spawned { pid, stdin, stdout, stderr, ended } = platform::spawn(launch, stop.clone())?;
    let supervisor = tokio::spawn(async move {
        let mut tail = VecDeque::new();
        let exit = {
            let mut reading = std::pin::pin!(keep_tail(stderr, &mut tail).fuse());
            let mut ended = std::pin::pin!(ended);
            tokio::select! {
                () = &mut reading => ended.await,
                exit = &mut ended => {
                    let _ = tokio::time::timeout(DRAIN_LIMIT, reading).await;
                    exit
                }
            }
        };
        Exit { stderr_tail: String::from_utf8_lossy(tail.make_contiguous()).trim().into(), ..exit }
    });
    let exit = supervisor.map(Result::unwrap_or_default).boxed().shared();
    Ok(Started { stdin, stdout, tree: Tree { root_pid: pid, cwd, stop, exit } })
}

impl Tree {
    /// Resolves once the process and all its descendants are gone.
    pub fn exit(&self) -> Shared<BoxFuture<'static, Exit>> {
        self.exit.clone()
    }

    pub fn kill(&self) {
        self.stop.cancel();
    }

    /// Ends the descendants whose working directory `doomed` accepts, and waits for them.
    /// Those still where the process was started are the backend itself, and are spared.
    pub async fn sweep(&self, doomed: impl Fn(&std::path::Path) -> bool + Send + 'static) {
        if self.exit.clone().now_or_never().is_none() {
            let (root, home) = (self.root_pid, crate::paths::real_or_same(self.cwd.clone()));
            let sweep = move || tree::end_descendants_in(root, |cwd| cwd != home && doomed(cwd));
            let _ = tokio::task::spawn_blocking(sweep).await;
        }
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
        let cause = match (code, status) {
            (Some(code), _) => format!("exited with status {code}"),
            (None, Ok(status)) => format!("was ended by {status}"),
            (None, Err(error)) => format!("could not be run: {error}"),
        };
        Self { code, cause, stderr_tail: String::new() }
    }

    pub fn describe(&self, name: &str) -> String {
        match self.stderr_tail.as_str() {
            "" => format!("{name} {}", self.cause),
            tail => format!("{name} {}. Its stderr ends:\n{tail}", self.cause),
        }
    }
}

impl Launch {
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

async fn keep_tail(mut stream: impl AsyncRead + Unpin, tail: &mut VecDeque<u8>) {
    let mut chunk = Vec::with_capacity(STDERR_TAIL_BYTES);
    while let Ok(1..) = stream.read_buf(&mut chunk).await {
        tail.extend(chunk.drain(..));
        tail.drain(..tail.len().saturating_sub(STDERR_TAIL_BYTES));
    }
}
