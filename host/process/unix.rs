//! Unix: a backend runs under a keeper.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::Stdio;
use std::time::Duration;

use futures::FutureExt;
use rustix::process::{Pid, Resource, Rlimit};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::unix::pipe;
use tokio::process::Child;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use super::lineage::Mark;
use super::{Exit, Launch, Spawned, keeper, tree};

/// A keeper that takes longer than this to end its tree is taken to be frozen.
const KEEPER_LIMIT: Duration = Duration::from_millis(1500);
/// Each run needs five, and the usual soft limit is 1024.
const WANTED_DESCRIPTORS: u64 = 32_768;

pub type Stdin = pipe::Sender;
pub type Stdout = pipe::Receiver;

pub(super) fn spawn(launch: Launch, stop: CancellationToken) -> io::Result<Spawned> {
    let (control, keepers_end) = UnixStream::pair()?;
    let (backends_stdin, stdin) = io::pipe()?;
    let (stdout, backends_stdout) = io::pipe()?;
    keeper::send_descriptors(&control, &[backends_stdin.as_fd(), launch.owner_lock.as_fd()])?;
    control.set_nonblocking(true)?;
    let control = tokio::net::UnixStream::from_std(control)?;
    let (stdin, stdout) =
        (Stdin::from_owned_fd(stdin.into())?, Stdout::from_owned_fd(stdout.into())?);

    let mut command = tree::own_executable()?;
    command.arg(keeper::ARGUMENT).arg(&launch.program).args(&launch.arguments);
    command.stdin(OwnedFd::from(keepers_end)).stdout(backends_stdout).stderr(Stdio::piped());
    launch.configure(&mut command);
    let mut keeper = tokio::process::Command::from(command).spawn()?;
    let (pid, stderr) = keeper.id().zip(keeper.stderr.take()).ok_or(io::ErrorKind::BrokenPipe)?;
    let ended = supervise(keeper, control, launch.mark, stop).boxed();
    Ok(Spawned { pid, stdin, stdout, stderr, ended })
}

async fn supervise(
    mut keeper: Child,
    mut control: tokio::net::UnixStream,
    mark: Mark,
    stop: CancellationToken,
) -> Exit {
    let (mut reports, mut orders) = control.split();
    let mut report = Vec::new();
    let frozen = async {
        stop.cancelled().await;
        let _ = orders.shutdown().await;
        tokio::time::sleep(KEEPER_LIMIT).await;
    };
    tokio::select! {
        _ = reports.read_to_end(&mut report) => {}
        () = frozen => {}
    }
    if let Ok(exit) = serde_json::from_slice(&report) {
        let _ = keeper.wait().await;
        return exit;
    }
    // The keeper did not finish its work, so the bridge does it.
    let keeper_pid = keeper.id();
    let _ = tokio::task::spawn_blocking(move || {
        keeper_pid.inspect(|pid| tree::end_descendants_in(*pid, |_| true));
        tree::end_marked(|found| *found == mark);
    })
    .await;
    let _ = keeper.start_kill();
    let cause = format!("was ended, as its keeper {}", Exit::of(keeper.wait().await).cause);
    Exit { cause, ..Exit::default() }
}

/// Lets output gather for a while. The pipe leaves the poller meanwhile, or each write to it
/// would still wake this thread.
pub async fn rest(stdout: Stdout, pause: Duration) -> io::Result<Stdout> {
    let descriptor = stdout.into_nonblocking_fd()?;
    tokio::time::sleep(pause).await;
    Stdout::from_owned_fd_unchecked(descriptor)
}

/// Resolves on SIGINT, SIGTERM or SIGHUP.
pub fn termination() -> io::Result<impl Future<Output = ()>> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let mut hang_up = signal(SignalKind::hangup())?;
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
            _ = hang_up.recv() => {}
        }
    })
}

/// Puts a command beyond the signals that a client sends to the bridge's process group.
pub fn detach(command: &mut std::process::Command) {
    std::os::unix::process::CommandExt::process_group(command, 0);
}

/// Ends a detached command and its group, unless it has been reaped and its pid may be another's.
pub fn kill_detached(child: &mut Child) {
    if let Some(group) = child.id().and_then(|pid| Pid::from_raw(pid.cast_signed())) {
        let _ = rustix::process::kill_process_group(group, rustix::process::Signal::KILL);
    }
}

/// Whether any process has this pid. No signal is delivered.
pub fn exists(pid: i64) -> bool {
    let pid = i32::try_from(pid).ok().filter(|pid| *pid > 0).and_then(Pid::from_raw);
    pid.is_some_and(|pid| rustix::process::test_kill_process(pid) != Err(rustix::io::Errno::SRCH))
}

pub fn raise_descriptor_limit() {
    let Rlimit { current, maximum } = rustix::process::getrlimit(Resource::Nofile);
    let wanted = maximum.map_or(WANTED_DESCRIPTORS, |maximum| maximum.min(WANTED_DESCRIPTORS));
    let current = current.map(|current| current.max(wanted));
    let _ = rustix::process::setrlimit(Resource::Nofile, Rlimit { current, maximum });
}
