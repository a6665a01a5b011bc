//! Linux: finding processes through `/proc`, and ending them without trusting a pid.

use std::cell::Cell;
use std::collections::HashMap;
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::Duration;
use std::{fs, io};

use rustix::event::{PollFd, PollFlags};
use rustix::io::Errno;
use rustix::process::{self, Pid, PidfdFlags, Signal};

use super::Stat;
use super::lineage::{self, Mark};

/// Deeper than any real process tree. It bounds a walk over a table that changes while it is read.
const MAX_ANCESTORS: usize = 512;
/// While `/proc` cannot be read or no process be pinned, as with no descriptor left.
const RETRY_PAUSE: Duration = Duration::from_millis(250);

/// This very program, even if its file has since been replaced by an upgrade.
pub fn own_executable() -> io::Result<Command> {
    let mut command = Command::new("/proc/self/exe");
    command.arg0(env!("CARGO_PKG_NAME"));
    Ok(command)
}

/// Ends every process that carries such a mark. It returns only once it knows that they are gone.
pub fn end_marked(doomed: impl Fn(&Mark) -> bool) {
    let is_marked = |pid| -> io::Result<bool> {
        let marks = lineage::parse(&lineage_of(pid)?.unwrap_or_default());
        Ok(pid != process::getpid() && marks.iter().any(&doomed))
    };
    persist(|| end_all(|| pids_where(is_marked), is_marked));
}

/// The same for the descendants of `root`.
pub(super) fn end_descendants(root: u32) {
    let Some(root) = Pid::from_raw(root.cast_signed()) else { return };
    let find = || {
        let parents = pids()?.into_iter().map(|pid| Ok((pid, parent_of(pid)?)));
        let parents = parents.collect::<io::Result<HashMap<_, _>>>()?;
        let descends = |pid| ancestors(pid, |pid| *parents.get(&pid)?).any(|pid| pid == root);
        Ok(parents.keys().copied().filter(|pid| descends(*pid) && is_running(*pid)).collect())
    };
    let end = || end_all(find, |pid| Ok(known_ancestors(pid).any(|ancestor| ancestor == root)));
    // A keeper has a surer way left: it signals its own children, and waits until it has none.
    if root == process::getpid() { drop(end()) } else { persist(end) }
}

/// Ends each process below a keeper that has lost its parent, with its descendants. True if there
/// was one.
pub(super) fn end_orphans(keeper: u32) -> io::Result<bool> {
    let Some(keeper) = Pid::from_raw(keeper.cast_signed()) else { return Ok(false) };
    let has_found = Cell::new(false);
    let find = || orphans_below(keeper).inspect(|all| has_found.update(|it| it || !all.is_empty()));
    end_all(find, |pid| Ok(known_ancestors(pid).any(|ancestor| ancestor == keeper)))?;
    Ok(has_found.get())
}

fn orphans_below(keeper: Pid) -> io::Result<Vec<Pid>> {
    let mut children = HashMap::<i32, Vec<(u64, i32)>>::new();
    for pid in pids()? {
        if let Some(Stat { parent, started, .. }) = Stat::parse(&read_about(pid, "stat")?) {
            children.entry(parent).or_default().push((started, pid.as_raw_pid()));
        }
    }
    let (mut orphans, mut unvisited) = (Vec::new(), vec![(keeper, false)]);
    while let Some((pid, is_orphan)) = unvisited.pop() {
        orphans.extend((is_orphan && is_running(pid)).then_some(pid));
        let mut below = children.remove(&pid.as_raw_pid()).unwrap_or_default();
        below.sort_unstable();
        // One that adopts has started only its first child.
        let adopts = pid == keeper || is_init(pid);
        for (place, (_, child)) in below.into_iter().enumerate() {
            let is_orphan = is_orphan || adopts && place > 0;
            unvisited.extend(Pid::from_raw(child).map(|child| (child, is_orphan)));
        }
    }
    Ok(orphans)
}

pub(super) fn adopt_orphans() -> io::Result<()> {
    Ok(process::set_child_subreaper(Some(process::getpid()))?)
}

pub(super) fn own_children() -> Vec<Pid> {
    let own = process::getpid();
    pids_where(|pid| Ok(parent_of(pid)? == Some(own))).unwrap_or_default()
}

pub(super) fn lineage_of_ancestors() -> Option<String> {
    let lineages = known_ancestors(process::getpid()).filter_map(|pid| lineage_of(pid).ok()?);
    lineages.max_by_key(|lineage| lineage::parse(lineage).len())
}

/// A lease is freed when these functions return, so not knowing must never look like success.
fn persist(attempt: impl Fn() -> io::Result<()>) {
    let Err(error) = attempt() else { return };
    tracing::warn!("cannot end leftover processes, so their leases stay until they end: {error}");
    while attempt().is_err() {
        std::thread::sleep(RETRY_PAUSE);
    }
}

/// Repeats until `find` has nothing, since a process can fork before it is killed. Each is pinned
/// by a descriptor and only then confirmed, so a pid that was reused meanwhile gets no signal.
fn end_all(
    find: impl Fn() -> io::Result<Vec<Pid>>,
    confirm: impl Fn(Pid) -> io::Result<bool>,
) -> io::Result<()> {
    let freeze = |pid| -> io::Result<Option<OwnedFd>> {
        let pinned = process::pidfd_open(pid, PidfdFlags::empty())?;
        if !confirm(pid)? {
            return Ok(None);
        }
        process::pidfd_send_signal(&pinned, Signal::STOP)?;
        Ok(Some(pinned))
    };
    loop {
        // A script that saw its command end would start the next. So all are frozen before any
        // is killed, and parents first, as a shell with job control sees a stop too.
        let mut found = find()?;
        if found.is_empty() {
            return Ok(());
        }
        found.sort_by_cached_key(|pid| known_ancestors(*pid).count());
        let (mut killed, mut outcome) = (Vec::new(), Ok(()));
        for pid in found {
            match freeze(pid) {
                Ok(pinned) => killed.extend(pinned),
                Err(error) if Errno::from_io_error(&error) == Some(Errno::SRCH) => {}
                Err(error) => outcome = Err(error),
            }
        }
        if killed.is_empty() {
            outcome?;
        }
        // Children first, as the kernel wakes a stopped job that loses its shell.
        killed.reverse();
        killed.retain(|pinned| process::pidfd_send_signal(pinned, Signal::KILL).is_ok());
        for pinned in &killed {
            let ended = || rustix::event::poll(&mut [PollFd::new(pinned, PollFlags::IN)], None);
            while ended() == Err(Errno::INTR) {}
        }
    }
}

fn pids() -> io::Result<Vec<Pid>> {
    let mut pids = Vec::new();
    for entry in fs::read_dir("/proc")? {
        let number = entry?.file_name().to_str().and_then(|name| name.parse().ok());
        pids.extend(number.and_then(Pid::from_raw));
    }
    match pids.contains(&process::getpid()) {
        true => Ok(pids),
        false => Err(io::Error::other("/proc does not list this process")),
    }
}

fn pids_where(test: impl Fn(Pid) -> io::Result<bool>) -> io::Result<Vec<Pid>> {
    let passing = |pid| test(pid).map(|passes| passes.then_some(pid)).transpose();
    pids()?.into_iter().filter_map(passing).collect()
}

fn ancestors(pid: Pid, parent: impl Fn(Pid) -> Option<Pid>) -> impl Iterator<Item = Pid> {
    std::iter::successors(parent(pid), move |pid| parent(*pid)).take(MAX_ANCESTORS)
}

fn known_ancestors(pid: Pid) -> impl Iterator<Item = Pid> {
    ancestors(pid, |pid| parent_of(pid).ok()?)
}

fn parent_of(pid: Pid) -> io::Result<Option<Pid>> {
    Ok(Stat::parse(&read_about(pid, "stat")?).and_then(|stat| Pid::from_raw(stat.parent)))
}

/// Whether it is the first process of a pid namespace, which adopts the orphans in there.
fn is_init(pid: Pid) -> bool {
    let status = read_about(pid, "status").unwrap_or_default();
    let mut lines = status.split(|byte| *byte == b'\n');
    lines.any(|line| line.starts_with(b"NSpid:") && line.ends_with(b"\t1"))
}

/// One that has ended has no directory, and stays listed until it is reaped.
fn is_running(pid: Pid) -> bool {
    fs::read_link(format!("/proc/{pid}/cwd")).is_ok()
}

fn lineage_of(pid: Pid) -> io::Result<Option<String>> {
    let environment = read_about(pid, "environ")?;
    let value = environment
        .split(|byte| *byte == 0)
        .find_map(|entry| entry.strip_prefix(lineage::VARIABLE.as_bytes())?.strip_prefix(b"="));
    Ok(value.map(|value| String::from_utf8_lossy(value).into()))
}

/// Empty for a process that has ended, or is not this user's to look into.
fn read_about(pid: Pid, name: &str) -> io::Result<Vec<u8>> {
    fs::read(format!("/proc/{pid}/{name}")).or_else(|error| match Errno::from_io_error(&error) {
        Some(Errno::NOENT | Errno::SRCH | Errno::ACCESS | Errno::PERM) => Ok(Vec::new()),
        _ => Err(error),
    })
}
