//! Linux: finding processes through `/proc`, and ending them without trusting a pid.

use std::collections::HashMap;
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::{fs, io};

use rustix::event::{PollFd, PollFlags};
use rustix::io::Errno;
use rustix::process::{self, Pid, PidfdFlags, Signal};

use super::lineage::{self, Mark};

/// Deeper than any real process tree. It bounds a walk over a table that changes while it is read.
const MAX_ANCESTORS: usize = 512;

/// This very program, even if its file has since been replaced by an upgrade.
pub fn own_executable() -> io::Result<Command> {
    let mut command = Command::new("/proc/self/exe");
    command.arg0(env!("CARGO_PKG_NAME"));
    Ok(command)
}

/// Ends every process that carries such a mark, and waits for them.
pub fn end_marked(doomed: impl Fn(&Mark) -> bool) {
    let is_marked = |pid| {
        pid != process::getpid()
            && lineage_of(pid).is_some_and(|found| lineage::parse(&found).iter().any(&doomed))
    };
    end_all(|| pids().filter(|pid| is_marked(*pid)).collect(), is_marked);
}

/// Ends the descendants of `root` whose working directory is `doomed`, and waits for them.
pub(super) fn end_descendants_in(root: u32, doomed: impl Fn(&Path) -> bool) {
    let Some(root) = Pid::from_raw(root.cast_signed()) else { return };
    let works_there = |pid| fs::read_link(format!("/proc/{pid}/cwd")).is_ok_and(|cwd| doomed(&cwd));
    let find = || {
        let parents: HashMap<_, _> =
            pids().filter_map(|pid| Some((pid, parent_of(pid)?))).collect();
        let descends =
            |pid| ancestors(pid, |pid| parents.get(&pid).copied()).any(|pid| pid == root);
        parents.keys().copied().filter(|pid| descends(*pid) && works_there(*pid)).collect()
    };
    end_all(find, |pid| ancestors(pid, parent_of).any(|ancestor| ancestor == root));
}

pub(super) fn adopt_orphans() -> io::Result<()> {
    Ok(process::set_child_subreaper(Some(process::getpid()))?)
}

pub(super) fn own_children() -> Vec<Pid> {
    let own = process::getpid();
    pids().filter(|pid| parent_of(*pid) == Some(own)).collect()
}

pub(super) fn lineage_of_ancestors() -> Option<String> {
    ancestors(process::getpid(), parent_of).find_map(lineage_of)
}

/// Repeats until `find` has nothing, since a process can fork before it is killed. Each is pinned
/// by a descriptor and only then confirmed, so a pid that was reused meanwhile gets no signal.
fn end_all(find: impl Fn() -> Vec<Pid>, confirm: impl Fn(Pid) -> bool) {
    let send = |pinned: &OwnedFd, signal| process::pidfd_send_signal(pinned, signal).is_ok();
    let freeze = |pid| {
        let pinned = process::pidfd_open(pid, PidfdFlags::empty()).ok()?;
        (confirm(pid) && send(&pinned, Signal::STOP)).then_some(pinned)
    };
    loop {
        // A script that saw its command end would start the next. So all are frozen before any
        // is killed, and parents first, as a shell with job control sees a stop too.
        let mut found = find();
        found.sort_by_cached_key(|pid| ancestors(*pid, parent_of).count());
        let mut killed: Vec<OwnedFd> = found.into_iter().filter_map(freeze).collect();
        if killed.is_empty() {
            return;
        }
        // Children first, as the kernel wakes a stopped job that loses its shell.
        killed.reverse();
        killed.retain(|pinned| send(pinned, Signal::KILL));
        for pinned in &killed {
            let ended = || rustix::event::poll(&mut [PollFd::new(pinned, PollFlags::IN)], None);
            while ended() == Err(Errno::INTR) {}
        }
    }
}

fn pids() -> impl Iterator<Item = Pid> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(|entry| Pid::from_raw(entry.file_name().to_str()?.parse().ok()?))
}

fn ancestors(pid: Pid, parent: impl Fn(Pid) -> Option<Pid>) -> impl Iterator<Item = Pid> {
    std::iter::successors(parent(pid), move |pid| parent(*pid)).take(MAX_ANCESTORS)
}

fn parent_of(pid: Pid) -> Option<Pid> {
    let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
    // The name before it is in parentheses, and can hold any byte.
    let fields = str::from_utf8(stat.rsplit(|byte| *byte == b')').next()?).ok()?;
    Pid::from_raw(fields.split_whitespace().nth(1)?.parse().ok()?)
}

fn lineage_of(pid: Pid) -> Option<String> {
    let environment = fs::read(format!("/proc/{pid}/environ")).ok()?;
    let value = environment
        .split(|byte| *byte == 0)
        .find_map(|entry| entry.strip_prefix(lineage::VARIABLE.as_bytes())?.strip_prefix(b"="))?;
    String::from_utf8(value.to_vec()).ok()
}
