//! The keeper: this same program, standing between the bridge and a backend.
//!
//! Clients SIGKILL their servers, and agents put each shell command in a session of its own, so
//! neither clean-up code nor a process group is enough. The keeper's standard input is a socket
//! from the bridge. When that closes or the backend exits, it ends every descendant, reports how
//! the backend ended, and only then lets go of the bridge's owner lock.

use std::ffi::OsString;
use std::io::{self, IoSlice, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitStatus};
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::time::{Duration, Instant};

use rustix::io::{Errno, FdFlags};
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags,
};
use rustix::process::{self, Pid, Signal, WaitId, WaitIdOptions, WaitOptions};

use super::{Exit, tree};

/// The first argument that makes the program a keeper.
pub const ARGUMENT: &str = "__keeper";
/// Between SIGTERM and SIGKILL: enough for an agent to remove its lock files.
const GRACE: Duration = Duration::from_millis(150);
/// The backend's standard input, and the owner lock.
const DESCRIPTORS: usize = 2;

enum Wake {
    ChildEnded,
    BridgeGone,
}

/// Keeps the program named by `words`.
pub fn run(mut words: impl Iterator<Item = OsString>) -> io::Result<()> {
    process::setsid()?;
    tree::adopt_orphans()?;
    let control = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    let mut descriptors = receive_descriptors(&control)?.into_iter();
    let (stdin, program) =
        descriptors.next().zip(words.next()).ok_or(io::ErrorKind::InvalidInput)?;
    let _owner_lock = descriptors.next();
    let child = Command::new(program).args(words).stdin(stdin).process_group(0).spawn();
    let status = child.and_then(|child| keep(Pid::from_child(&child), control.try_clone()?));
    // The bridge may be gone.
    let _ = (&control).write_all(&serde_json::to_vec(&Exit::of(status))?);
    Ok(())
}

/// Descriptors in flight stay open, so the owner lock is held even before the keeper has begun.
pub(super) fn send_descriptors(control: &UnixStream, descriptors: &[BorrowedFd]) -> io::Result<()> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(DESCRIPTORS))];
    let mut ancillary = SendAncillaryBuffer::new(&mut space);
    ancillary.push(SendAncillaryMessage::ScmRights(descriptors));
    rustix::net::sendmsg(control, &[IoSlice::new(&[0])], &mut ancillary, SendFlags::empty())?;
    Ok(())
}

fn receive_descriptors(control: &UnixStream) -> io::Result<Vec<OwnedFd>> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(DESCRIPTORS))];
    let mut ancillary = RecvAncillaryBuffer::new(&mut space);
    let flags = RecvFlags::empty();
    rustix::net::recvmsg(control, &mut [IoSliceMut::new(&mut [0])], &mut ancillary, flags)?;
    let mut descriptors = Vec::new();
    for message in ancillary.drain() {
        if let RecvAncillaryMessage::ScmRights(received) = message {
            descriptors.extend(received);
        }
    }
    for descriptor in &descriptors {
        rustix::io::fcntl_setfd(descriptor, FdFlags::CLOEXEC)?;
    }
    Ok(descriptors)
}

/// Only this thread reaps, and by pid it signals only unreaped children, which keep their pids.
fn keep(backend: Pid, mut control: UnixStream) -> io::Result<ExitStatus> {
    let (wake, woken) = sync_channel(0);
    let bridge_gone = wake.clone();
    let watchers = std::thread::Builder::new()
        .spawn(move || {
            let _ = control.read(&mut [0]);
            let _ = bridge_gone.send(Wake::BridgeGone);
        })
        .and_then(|_| std::thread::Builder::new().spawn(move || report_endings(&wake)));
    if watchers.is_ok() && !ends_before_bridge(backend, &woken) {
        let _ = process::kill_process(backend, Signal::TERM);
        let deadline = Instant::now() + GRACE;
        let left = || deadline.checked_duration_since(Instant::now());
        while !has_ended(backend) && left().is_some_and(|left| woken.recv_timeout(left).is_ok()) {
            reap_orphans(backend);
        }
    }
    let _ = process::kill_process_group(backend, Signal::KILL);
    let _ = process::kill_process(backend, Signal::KILL);
    let status = process::waitpid(Some(backend), WaitOptions::empty());
    end_orphans();
    let (_, status) = status?.ok_or(io::ErrorKind::NotFound)?;
    watchers.map(|_| ExitStatus::from_raw(status.as_raw()))
}

fn report_endings(wake: &SyncSender<Wake>) {
    let unreaped = WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
    while matches!(process::waitid(WaitId::All, unreaped), Ok(_) | Err(Errno::INTR))
        && wake.send(Wake::ChildEnded).is_ok()
    {}
}

fn ends_before_bridge(backend: Pid, woken: &Receiver<Wake>) -> bool {
    while let Ok(Wake::ChildEnded) = woken.recv() {
        if has_ended(backend) {
            return true;
        }
        reap_orphans(backend);
    }
    false
}

fn reap_orphans(backend: Pid) {
    for orphan in tree::own_children().into_iter().filter(|child| *child != backend) {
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
                tree::end_descendants_in(std::process::id(), |_| true);
                // Any whose directory cannot be read.
                for orphan in tree::own_children() {
                    let _ = process::kill_process(orphan, Signal::KILL);
                }
                let _ = process::wait(WaitOptions::empty());
            }
            Ok(Some(_)) | Err(_) => {}
        }
    }
}
