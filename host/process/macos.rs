//! macOS: orphans go to launchd, so a keeper knows its own by parent, session and environment.

use std::process::Command;
use std::time::Duration;
use std::{io, iter};

use rustix::process::{self, Pid, Signal};

use super::family::{self, Process, Sessions};
use super::libproc;
use super::lineage::{self, Mark};

/// Names each keeper above a process. A run's mark would not do, as a run has many keepers.
const KEEPERS: &str = "AGENT_MCP_KEEPERS";
/// Deeper than any real process tree. It bounds a walk over a table that changes while it is read.
const MAX_ANCESTORS: usize = 512;
/// Between looks at processes that were killed, and are not gone yet.
const RETRY_PAUSE: Duration = Duration::from_millis(10);

/// A keeper's descendants at one moment. They stay known once their parents have ended.
pub(super) struct Descendants(Vec<Process>);

pub fn own_executable() -> io::Result<Command> {
    std::env::current_exe().map(Command::new)
}

/// Ends every process that carries such a mark. It returns only once it knows that they are gone.
pub fn end_marked(doomed: impl Fn(&Mark) -> bool) {
    let marks = |pid| lineage::parse(&variable(pid, lineage::VARIABLE).unwrap_or_default());
    end_family(|process| marks(process.pid).iter().any(&doomed), Sessions::Led, own_pid());
}

/// The same for the descendants of the keeper `root`.
pub(super) fn end_descendants(root: u32) {
    end_kept_by(root.cast_signed(), &[]);
}

/// Orphans go to launchd, where they cannot be told from what the agent still uses.
pub(super) fn end_orphans(_keeper: u32) -> io::Result<bool> {
    Ok(false)
}

/// Makes all that the command starts known as this keeper's.
pub(super) fn claim(command: &mut Command) {
    let own = libproc::process(own_pid()).as_ref().map(name);
    let keepers: Vec<_> = std::env::var(KEEPERS).into_iter().chain(own).collect();
    command.env(KEEPERS, keepers.join(","));
}

pub(super) fn own_children() -> Vec<Pid> {
    let table = libproc::table().into_iter().flatten();
    table.filter(|it| it.parent == own_pid()).filter_map(|it| Pid::from_raw(it.pid)).collect()
}

pub(super) fn lineage_of_ancestors() -> Option<String> {
    let lineages = ancestors(own_pid()).filter_map(|pid| variable(pid, lineage::VARIABLE));
    lineages.max_by_key(|lineage| lineage::parse(lineage).len())
}

impl Descendants {
    pub fn note() -> Self {
        let table = libproc::table().unwrap_or_default();
        Self(family::members(&table, |process| process.pid == own_pid(), Sessions::LedOrLeft))
    }

    /// Ends them, and whatever else is this keeper's.
    pub fn end(self) {
        end_kept_by(own_pid(), &self.0);
    }
}

fn end_kept_by(keeper: i32, noted: &[Process]) {
    let keeper_name = libproc::process(keeper).as_ref().map(name);
    let is_claimed = |pid| {
        let keepers = variable(pid, KEEPERS).unwrap_or_default();
        keepers.split(',').any(|found| Some(found) == keeper_name.as_deref())
    };
    // A keeper leads its session.
    let is_known = |it: &Process| {
        it.session == keeper || noted.iter().any(|noted| noted.is(it)) || is_claimed(it.pid)
    };
    end_family(is_known, Sessions::LedOrLeft, keeper);
}

/// Freezes until no more turn up, as a script that saw its command end would start the next, and
/// a frozen parent keeps its children in sight. Then it kills them, and waits until they are gone.
fn end_family(is_known: impl Fn(&Process) -> bool, sessions: Sessions, spared: i32) {
    let mut frozen: Vec<Process> = Vec::new();
    loop {
        // A lease is freed when this returns, so not knowing must never look like success.
        let Ok(table) = libproc::table() else {
            std::thread::sleep(RETRY_PAUSE);
            continue;
        };
        let is_frozen = |process: &Process| frozen.iter().any(|frozen| frozen.is(process));
        let mut found = family::members(&table, |it| is_frozen(it) || is_known(it), sessions);
        found.retain(|process| process.pid != spared && process.pid != own_pid());
        found.sort_by_cached_key(|process| ancestors(process.pid).count());
        found.retain(|process| signal(process, Signal::STOP));
        if found.is_empty() {
            return;
        }
        if found.iter().all(is_frozen) {
            // Children first, as the kernel wakes a stopped job that loses its shell.
            for process in found.iter().rev() {
                signal(process, Signal::KILL);
            }
            std::thread::sleep(RETRY_PAUSE);
        }
        frozen = found;
    }
}

/// No descriptor can pin a process here, so its start is compared just before.
fn signal(target: &Process, signal: Signal) -> bool {
    libproc::process(target.pid).is_some_and(|now| now.is(target))
        && Pid::from_raw(target.pid).is_some_and(|pid| process::kill_process(pid, signal).is_ok())
}

fn ancestors(pid: i32) -> impl Iterator<Item = i32> {
    let parent = |pid: &i32| Some(libproc::process(*pid)?.parent);
    iter::successors(parent(&pid), parent).take(MAX_ANCESTORS)
}

fn variable(pid: i32, name: &str) -> Option<String> {
    family::variable(&libproc::start_record(pid)?, name)
}

fn name(process: &Process) -> String {
    format!("{}-{}.{}", process.pid, process.started.0, process.started.1)
}

fn own_pid() -> i32 {
    std::process::id().cast_signed()
}
