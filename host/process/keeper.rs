//! The keeper: this same program, standing between the bridge and a backend or a command.
//!
//! Clients SIGKILL their servers, and agents put each shell command in a session of its own, so
//! neither clean-up code nor a process group is enough. The keeper's standard input is a socket
//! from the bridge. When that closes, a deadline passes or the program exits, it ends every
//! descendant, reports that, and only then lets go of the bridge's owner lock.

use std::ffi::OsString;
use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::{Command, ExitStatus};
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::time::{Duration, Instant};

use rustix::io::Errno;
use rustix::process::{self, Pid, Signal, WaitId, WaitIdOptions, WaitOptions};
use serde::{Deserialize, Serialize};

use super::{Exit, descriptors, mounting, tree};

/// The first argument that makes the program a keeper.
pub const ARGUMENT: &str = "__keeper";
/// Between SIGTERM and SIGKILL: enough for an agent to remove its lock files.
const GRACE: Duration = Duration::from_millis(150);

/// One line from the keeper to the bridge. The other way go the milliseconds that the program has
/// left, as eight bytes, with 0 for no limit.
#[derive(Serialize, Deserialize)]
pub(super) enum Report {
    /// Only from a keeper that lingers, and lets what the program started run on.
    Exited(Exit),
    AllGone(Exit),
}

enum Wake {
    ChildEnded,
    Stop,
}

/// Keeps the program named by `words`.
pub fn run(mut words: impl Iterator<Item = OsString>) -> io::Result<()> {
    process::setsid()?;
    #[cfg(target_os = "linux")]
    tree::adopt_orphans()?;
    let control = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    let (lingers, [stdin, stdout, stderr, _owner_lock]) = descriptors::receive(&control)?;
    let program = words.next().ok_or(io::ErrorKind::InvalidInput)?;
    let words = Vec::from_iter(words);
    let command = |options: &[String]| {
        let mut command = Command::new(&program);
        #[cfg(target_os = "macos")]
        tree::claim(&mut command);
        command.args(options).args(&words).process_group(0).stdin(stdin.try_clone()?);
        command.stdout(stdout.try_clone()?).stderr(stderr.try_clone()?);
        Ok(command)
    };
    let child = match Path::new(&program).ends_with("bwrap") {
        true => mounting::spawn(command),
        false => command(&[]).and_then(|mut command| command.spawn()),
    };
    // Whoever reads the output waits for every copy of it to close.
    drop((stdin, stdout, stderr));
    let kept = child.and_then(|child| keep(Pid::from_child(&child), &control, lingers != 0));
    report(&control, &Report::AllGone(kept.unwrap_or_else(|error| Exit::of(Err(error)))));
    Ok(())
}

fn report(mut control: &UnixStream, report: &Report) {
    // The bridge may be gone.
    let _ = serde_json::to_string(report).map(|line| control.write_all((line + "\n").as_bytes()));
}

/// Only this thread reaps, and by pid it signals only unreaped children, which keep their pids.
fn keep(program: Pid, control: &UnixStream, lingers: bool) -> io::Result<Exit> {
    let (wake, woken) = sync_channel(0);
    let stop = wake.clone();
    let watchers = control
        .try_clone()
        .and_then(|control| {
            std::thread::Builder::new().spawn(move || {
                await_stop(control);
                let _ = stop.send(Wake::Stop);
            })
        })
        .and_then(|_| std::thread::Builder::new().spawn(move || report_endings(&wake)));
    let has_exited = watchers.is_ok() && ends_before_stop(program, &woken);
    if has_exited && lingers {
        let exit = Exit::of(reap(program));
        report(control, &Report::Exited(exit.clone()));
        let was_cut_short = !orphans_end_before_stop(&woken);
        end_orphans();
        return Ok(Exit { was_cut_short, ..exit });
    }
    #[cfg(target_os = "macos")]
    let descendants = tree::Descendants::note();
    if !has_exited {
        let _ = process::kill_process(program, Signal::TERM);
        let deadline = Instant::now() + GRACE;
        let left = || deadline.checked_duration_since(Instant::now());
        while left().is_some_and(|left| woken.recv_timeout(left).is_ok()) && !has_ended(program) {
            reap_orphans(program);
        }
    }
    #[cfg(target_os = "macos")]
    descendants.end();
    let _ = process::kill_process_group(program, Signal::KILL);
    let _ = process::kill_process(program, Signal::KILL);
    let status = reap(program);
    end_orphans();
    watchers.map(|_| Exit { was_cut_short: !has_exited, ..Exit::of(status) })
}

/// Returns when the bridge says so or is gone, or when time is up and it says nothing.
fn await_stop(mut control: UnixStream) {
    let mut milliseconds = [0; size_of::<u64>()];
    while control.read_exact(&mut milliseconds).is_ok() {
        let left = Duration::from_millis(u64::from_le_bytes(milliseconds));
        let _ = control.set_read_timeout(Some(left).filter(|left| !left.is_zero()));
    }
}

fn reap(child: Pid) -> io::Result<ExitStatus> {
    let (_, status) =
        process::waitpid(Some(child), WaitOptions::empty())?.ok_or(io::ErrorKind::NotFound)?;
    Ok(ExitStatus::from_raw(status.as_raw()))
}

fn report_endings(wake: &SyncSender<Wake>) {
    let unreaped = WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
    while matches!(process::waitid(WaitId::All, unreaped), Ok(_) | Err(Errno::INTR))
        && wake.send(Wake::ChildEnded).is_ok()
    {}
}

fn ends_before_stop(program: Pid, woken: &Receiver<Wake>) -> bool {
    while let Ok(Wake::ChildEnded) = woken.recv() {
        if has_ended(program) {
            return true;
        }
        reap_orphans(program);
    }
    false
}

fn orphans_end_before_stop(woken: &Receiver<Wake>) -> bool {
    loop {
        match process::wait(WaitOptions::NOHANG) {
            Err(Errno::CHILD) => return true,
            Ok(None) if !matches!(woken.recv(), Ok(Wake::ChildEnded)) => return false,
            Ok(_) | Err(_) => {}
        }
    }
}

fn reap_orphans(program: Pid) {
    for orphan in tree::own_children().into_iter().filter(|child| *child != program) {
        let _ = process::waitpid(Some(orphan), WaitOptions::NOHANG);
    }
}

fn has_ended(child: Pid) -> bool {
    let peek = WaitIdOptions::EXITED | WaitIdOptions::NOWAIT | WaitIdOptions::NOHANG;
    !matches!(process::waitid(WaitId::Pid(child), peek), Ok(None))
}

/// Each child that dies hands its own children over, until there are none.
fn end_orphans() {
    loop {
        match process::wait(WaitOptions::NOHANG) {
            Err(Errno::CHILD) => return,
            Ok(None) => {
                tree::end_descendants(std::process::id());
                // These can be ended even where no process can be pinned.
                for orphan in tree::own_children() {
                    let _ = process::kill_process(orphan, Signal::KILL);
                }
                let _ = process::wait(WaitOptions::empty());
            }
            Ok(Some(_)) | Err(_) => {}
        }
    }
}
