//! Windows: a backend runs in a job object, which the kernel ends when the bridge is gone.

use std::io;
use std::os::windows::process::CommandExt;
use std::process::Stdio;
use std::time::Duration;

use futures::FutureExt;
use process_wrap::tokio::{CommandWrap, JobObject, KillOnDrop};
use tokio::process::{ChildStdin, ChildStdout};
use tokio_util::sync::CancellationToken;

use super::{Exit, Launch, Spawned};

const DETACHED_PROCESS: u32 = 0x8;
const CREATE_NEW_PROCESS_GROUP: u32 = 0x200;

pub type Stdin = ChildStdin;
pub type Stdout = ChildStdout;

pub(super) fn spawn(launch: Launch, stop: CancellationToken) -> io::Result<Spawned> {
    let mut command = std::process::Command::new(&launch.program);
    command.args(&launch.arguments);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    launch.configure(&mut command);
    let mut wrapped = CommandWrap::from(tokio::process::Command::from(command));
    let mut job = wrapped.wrap(KillOnDrop).wrap(JobObject).spawn()?;
    let pipes = job.stdin().take().zip(job.stdout().take()).zip(job.stderr().take());
    let (((stdin, stdout), stderr), pid) = pipes.zip(job.id()).ok_or(io::ErrorKind::BrokenPipe)?;
    let ended = async move {
        let _owner_lock = launch.owner_lock;
        stop.run_until_cancelled(job.inner_mut().wait()).await;
        let _ = job.start_kill();
        Exit::of(job.wait().await)
    };
    Ok(Spawned { pid, stdin, stdout, stderr, ended: ended.boxed() })
}

/// Lets output gather for a while.
pub async fn rest(stdout: Stdout, pause: Duration) -> io::Result<Stdout> {
    tokio::time::sleep(pause).await;
    Ok(stdout)
}

/// Resolves on Ctrl-C.
pub fn termination() -> io::Result<impl Future<Output = ()>> {
    let mut interrupt = tokio::signal::windows::ctrl_c()?;
    Ok(async move {
        interrupt.recv().await;
    })
}

pub fn detach(command: &mut std::process::Command) {
    command.creation_flags(DETACHED_PROCESS | CREATE_NEW_PROCESS_GROUP);
}

pub fn kill_detached(child: &mut tokio::process::Child) {
    let _ = child.start_kill();
}

/// Pids are not looked at here, so an older bridge's heartbeat alone shows that it lives.
pub fn exists(_pid: i64) -> bool {
    false
}
