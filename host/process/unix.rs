//! Unix: a backend runs under a keeper.

use std::ffi::OsString;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::Stdio;
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use rustix::process::{Pid, Resource, Rlimit};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::unix::{WriteHalf, pipe};
use tokio::process::Child;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::oneshot;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::keeper::{self, Report};
use super::lineage::Mark;
use super::{Deadlines, Exit, Keeping, Launch, Spawned, descriptors, tree};

/// A keeper that takes longer than this to end its tree is taken to be frozen.
const KEEPER_LIMIT: Duration = Duration::from_millis(1500);
/// How long after a deadline a keeper waits to hear that its bridge is awake.
const DEADLINE_GRACE: Duration = Duration::from_secs(1);
const USUAL_REPORT_BYTES: usize = 256;
/// Each run needs five, and the usual soft limit is 1024. macOS may refuse more than its `OPEN_MAX`.
const WANTED_DESCRIPTORS: u64 = if cfg!(target_os = "macos") { 10_240 } else { 32_768 };

pub type Stdin = pipe::Sender;
pub type Stdout = pipe::Receiver;
pub type Stderr = pipe::Receiver;

/// What a command takes over from the process that it runs for.
pub struct Caller {
    pub streams: [OwnedFd; 3],
    pub environment: Vec<(OsString, OsString)>,
    /// Told when the program exits. What it started may run on.
    pub exited: oneshot::Sender<Exit>,
}

pub(super) fn spawn(
    launch: Launch,
    keeping: Keeping,
    stop: CancellationToken,
) -> io::Result<Spawned> {
    let ((its_stdin, stdin), (stdout, its_stdout)) = (io::pipe()?, io::pipe()?);
    let (stderr, mut its_stderr) = io::pipe()?;
    if keeping.merges_output {
        its_stderr = its_stdout.try_clone()?;
    }
    let stdin = Stdin::from_owned_fd(stdin.into())?;
    let (stdout, stderr) =
        (Stdout::from_owned_fd(stdout.into())?, Stderr::from_owned_fd(stderr.into())?);
    let mut command = tree::own_executable()?;
    super::variables::clean(&mut command);
    let streams = [its_stdin.into(), its_stdout.into(), its_stderr.into()];
    let (root, ended) = start_keeper(command, launch, streams, None, keeping.deadlines, stop)?;
    Ok(Spawned { stdin, stdout, stderr, root, ended })
}

pub(super) fn spawn_for(
    caller: Caller,
    launch: Launch,
    deadlines: Deadlines,
    stop: CancellationToken,
) -> io::Result<(Option<u32>, BoxFuture<'static, Exit>)> {
    let mut command = tree::own_executable()?;
    command.env_clear().envs(caller.environment);
    start_keeper(command, launch, caller.streams, Some(caller.exited), Some(deadlines), stop)
}

fn start_keeper(
    mut command: std::process::Command,
    launch: Launch,
    [stdin, stdout, stderr]: [OwnedFd; 3],
    exited: Option<oneshot::Sender<Exit>>,
    deadlines: Option<Deadlines>,
    stop: CancellationToken,
) -> io::Result<(Option<u32>, BoxFuture<'static, Exit>)> {
    let (control, keepers_end) = UnixStream::pair()?;
    // So the owner lock is held even before the keeper has begun.
    let handed = [stdin.as_fd(), stdout.as_fd(), stderr.as_fd(), launch.owner_lock.as_fd()];
    descriptors::send(&control, exited.is_some().into(), &handed)?;
    control.set_nonblocking(true)?;
    let control = tokio::net::UnixStream::from_std(control)?;

    command.arg(keeper::ARGUMENT).arg(&launch.program).args(&launch.arguments);
    command.stdin(OwnedFd::from(keepers_end)).stdout(Stdio::null()).stderr(Stdio::null());
    launch.configure(&mut command);
    let keeper = tokio::process::Command::from(command).spawn()?;
    Ok((keeper.id(), supervise(keeper, control, launch.mark, exited, deadlines, stop).boxed()))
}

async fn supervise(
    mut keeper: Child,
    mut control: tokio::net::UnixStream,
    mark: Mark,
    mut exited: Option<oneshot::Sender<Exit>>,
    deadlines: Option<Deadlines>,
    stop: CancellationToken,
) -> Exit {
    let (reports, mut orders) = control.split();
    let mut reports = BufReader::with_capacity(USUAL_REPORT_BYTES, reports).lines();
    let all_gone = async {
        loop {
            match serde_json::from_str(&reports.next_line().await.ok()??).ok()? {
                Report::Exited(exit) => drop(exited.take().map(|exited| exited.send(exit))),
                Report::AllGone(exit) => return Some(exit),
            }
        }
    };
    let frozen = async {
        if let Some(deadlines) = deadlines {
            stop.run_until_cancelled(pass_on(deadlines, &mut orders)).await;
        }
        stop.cancelled().await;
        let _ = orders.shutdown().await;
        tokio::time::sleep(KEEPER_LIMIT).await;
    };
    let exit = tokio::select! {
        biased;
        exit = all_gone => exit,
        () = frozen => None,
    };
    if let Some(exit) = exit {
        let _ = keeper.wait().await;
        return exit;
    }
    // The keeper did not finish its work, so the bridge does it.
    let keeper_pid = keeper.id();
    let _ = tokio::task::spawn_blocking(move || {
        keeper_pid.inspect(|pid| tree::end_descendants(*pid));
        tree::end_marked(|found| *found == mark);
    })
    .await;
    let _ = keeper.start_kill();
    let cause = format!("was ended, as its keeper {}", Exit::of(keeper.wait().await).cause);
    Exit { cause, was_cut_short: true, ..Exit::default() }
}

/// Tells the keeper the next deadline. One that this bridge sees pass is withdrawn, as the run is
/// then stopped in good order. So a keeper acts only when its bridge cannot, as after Ctrl-Z.
async fn pass_on(mut deadlines: Deadlines, orders: &mut WriteHalf<'_>) -> io::Result<()> {
    loop {
        let now = Instant::now();
        let next = deadlines.borrow_and_update().iter().copied().filter(|at| *at > now).min();
        let left = next.map_or(Duration::ZERO, |next| next - now + DEADLINE_GRACE);
        orders.write_u64_le(left.as_millis().try_into().unwrap_or(0)).await?;
        tokio::select! {
            Ok(()) = deadlines.changed() => {}
            () = tokio::time::sleep_until(next.unwrap_or(now)), if next.is_some() => {}
            else => return Ok(()),
        }
    }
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
pub fn exists(pid: u32) -> bool {
    let pid = i32::try_from(pid).ok().filter(|pid| *pid > 0).and_then(Pid::from_raw);
    pid.is_some_and(|pid| rustix::process::test_kill_process(pid) != Err(rustix::io::Errno::SRCH))
}

pub fn raise_descriptor_limit() {
    let Rlimit { current, maximum } = rustix::process::getrlimit(Resource::Nofile);
    let wanted = maximum.map_or(WANTED_DESCRIPTORS, |maximum| maximum.min(WANTED_DESCRIPTORS));
    let current = current.map(|current| current.max(wanted));
    let _ = rustix::process::setrlimit(Resource::Nofile, Rlimit { current, maximum });
}
