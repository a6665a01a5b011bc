//! Finding, measuring and signalling the processes that a test started.

use std::fs;
use std::time::Duration;

pub use rustix::process::Signal;
use rustix::process::{Pid, kill_process};

/// Live processes whose environment holds this `NAME=value`.
pub fn marked(mark: &str) -> Vec<u32> {
    let carries_mark = |pid: &u32| {
        let environment = fs::read(format!("/proc/{pid}/environ")).unwrap_or_default();
        environment.split(|&byte| byte == 0).any(|entry| entry == mark.as_bytes())
    };
    all().filter(carries_mark).collect()
}

/// Direct children, zombies included.
pub fn children(parent: u32) -> Vec<u32> {
    all().filter(|&pid| status(pid, "PPid") == Some(parent.into())).collect()
}

/// Whether it exists and is no zombie.
pub fn is_alive(pid: u32) -> bool {
    status_field(pid, "State").is_some_and(|state| !matches!(&*state, "Z" | "X"))
}

/// Its arguments, joined by spaces.
pub fn command_line(pid: u32) -> String {
    let words = fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default();
    String::from_utf8_lossy(&words).replace('\0', " ")
}

/// A number from `/proc/PID/status`, such as `Threads`, or `RssAnon` in KiB.
pub fn status(pid: u32, name: &str) -> Option<u64> {
    status_field(pid, name)?.parse().ok()
}

/// Of its own threads, ended ones included, in Linux's ticks of 10 ms.
pub fn cpu_time(pid: u32) -> Duration {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).expect("the process exists");
    let (_, after_name) = stat.rsplit_once(") ").expect("the name is in brackets");
    let user_and_system = after_name.split(' ').skip(11).take(2).flat_map(str::parse::<u64>);
    Duration::from_millis(10 * user_and_system.sum::<u64>())
}

pub fn open_descriptors(pid: u32) -> usize {
    fs::read_dir(format!("/proc/{pid}/fd")).map_or(0, Iterator::count)
}

/// A process that has already gone is no error.
pub fn signal(pid: u32, signal: Signal) {
    let pid = Pid::from_raw(pid as i32).expect("a process id is not zero");
    let _ = kill_process(pid, signal);
}

fn all() -> impl Iterator<Item = u32> {
    let entries = fs::read_dir("/proc").expect("these tests need Linux");
    entries.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
}

fn status_field(pid: u32, name: &str) -> Option<String> {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    let value = status.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'))?;
    Some(value.split_whitespace().next()?.to_owned())
}
