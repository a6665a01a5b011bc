//! Windows: a backend runs in a job object, which the kernel ends when the bridge is gone.

use std::ffi::OsString;
use std::io;
use std::os::windows::io::{AsRawHandle, OwnedHandle, RawHandle};
use std::os::windows::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use futures::FutureExt;
use process_wrap::tokio::{CommandWrap, JobObject, KillOnDrop};
use tokio::process::{ChildStderr, ChildStdin, ChildStdout};
use tokio_util::sync::CancellationToken;

use super::lineage::Mark;
use super::{Exit, Keeping, Launch, Spawned};

/// With no console at all, each program that it starts would open a window.
const CREATE_NO_WINDOW: u32 = 0x0800_0000;
const CREATE_NEW_PROCESS_GROUP: u32 = 0x200;

pub type Stdin = ChildStdin;
pub type Stdout = ChildStdout;
pub type Stderr = ChildStderr;

pub(super) fn spawn(
    launch: Launch,
    keeping: Keeping,
    stop: CancellationToken,
) -> io::Result<Spawned> {
    let mut command = Command::new(&launch.program);
    match &launch.arguments[..] {
        // It takes the line as it is, and would misread the escapes that other programs expect.
        [flag, line] if launch.program == Path::new("cmd.exe") && flag == "/C" => {
            let quoted = OsString::from_iter(["\"".as_ref(), line.as_os_str(), "\"".as_ref()]);
            command.args(["/D", "/S", "/C"]).raw_arg(quoted)
        }
        arguments => command.args(arguments),
    };
    let ((stdout, its_stdout), (stderr, mut its_stderr)) = (io::pipe()?, io::pipe()?);
    if keeping.merges_output {
        its_stderr = its_stdout.try_clone()?;
    }
    let stdout = Stdout::from_std(OwnedHandle::from(stdout).into())?;
    let stderr = Stderr::from_std(OwnedHandle::from(stderr).into())?;
    command.stdin(Stdio::piped()).stdout(its_stdout).stderr(its_stderr);
    super::variables::clean(&mut command);
    launch.configure(&mut command);
    let mut wrapped = CommandWrap::from(tokio::process::Command::from(command));
    let mut job = wrapped.wrap(KillOnDrop).wrap(JobObject).spawn()?;
    let stdin = job.stdin().take().ok_or(io::ErrorKind::BrokenPipe)?;
    let root = job.id();
    let ended = async move {
        let _owner_lock = launch.owner_lock;
        let was_cut_short = stop.run_until_cancelled(job.inner_mut().wait()).await.is_none();
        let _ = job.start_kill();
        Exit { was_cut_short, ..Exit::of(job.wait().await) }
    };
    Ok(Spawned { stdin, stdout, stderr, root, ended: ended.boxed() })
}

pub fn own_executable() -> io::Result<Command> {
    std::env::current_exe().map(Command::new)
}

/// A job leaves nothing behind.
pub fn end_marked(_doomed: impl Fn(&Mark) -> bool) {}

/// A job does not tell them from what the agent still uses.
pub(super) fn end_orphans(_root: u32) -> io::Result<bool> {
    Ok(false)
}

/// The environment of another process cannot be read here.
pub(super) fn lineage_of_ancestors() -> Option<String> {
    None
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

pub fn detach(command: &mut Command) {
    keep_streams_from_children();
    command.creation_flags(CREATE_NO_WINDOW | CREATE_NEW_PROCESS_GROUP);
}

/// A child inherits them even when it is given others, and their reader would then wait for it.
#[expect(unsafe_code)]
fn keep_streams_from_children() {
    const HANDLE_FLAG_INHERIT: u32 = 1;
    #[link(name = "kernel32")]
    unsafe extern "system" {
        fn SetHandleInformation(handle: RawHandle, mask: u32, flags: u32) -> i32;
    }
    let (input, output, errors) = (io::stdin(), io::stdout(), io::stderr());
    for stream in [input.as_raw_handle(), output.as_raw_handle(), errors.as_raw_handle()] {
        // SAFETY: it changes one flag of a handle, and fails if that is none.
        unsafe { SetHandleInformation(stream, HANDLE_FLAG_INHERIT, 0) };
    }
}

pub fn kill_detached(child: &mut tokio::process::Child) {
    let _ = child.start_kill();
}

/// Pids are not looked at here, so none is ever taken to be gone.
pub fn exists(_pid: u32) -> bool {
    true
}
