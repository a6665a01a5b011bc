//! Telling whether an owner's process lives, for when its lock file cannot.

use std::fs;
use std::sync::LazyLock;

use serde::{Deserialize, Serialize};

use super::Liveness;
use crate::process::{self, Stat};

/// What makes a pid mean one process. A part that the system does not tell is left out.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Identity {
    host: Option<String>,
    boot: Option<String>,
    pid_namespace: Option<String>,
    /// In clock ticks since the boot.
    started: Option<u64>,
}

impl Identity {
    pub fn own() -> &'static Self {
        static OWN: LazyLock<Identity> = LazyLock::new(|| {
            let read = |path| Some(fs::read_to_string(path).ok()?.trim().to_owned());
            let namespace = fs::read_link("/proc/self/ns/pid").ok();
            Identity {
                host: read("/proc/sys/kernel/hostname"),
                boot: read("/proc/sys/kernel/random/boot_id"),
                pid_namespace: namespace.map(|name| name.display().to_string()),
                started: state_and_start(std::process::id()).map(|(_, started)| started),
            }
        });
        &OWN
    }

    pub fn liveness(&self, pid: u32) -> Liveness {
        let here = Self::own();
        let differs = |theirs: &Option<String>, ours| theirs.is_some() && theirs != ours;
        if differs(&self.boot, &here.boot) {
            let has_rebooted = here.boot.is_some() && self.host == here.host;
            return if has_rebooted { Liveness::Dead } else { Liveness::Unknown };
        }
        if differs(&self.pid_namespace, &here.pid_namespace) {
            return Liveness::Unknown;
        }
        match (state_and_start(pid), self.started) {
            (Some(('Z' | 'X', _)), _) => Liveness::Dead,
            (Some((_, found)), Some(started)) if found == started => Liveness::Alive,
            (Some(_), Some(_)) => Liveness::Dead,
            _ if process::exists(pid) => Liveness::Unknown,
            _ => Liveness::Dead,
        }
    }
}

fn state_and_start(pid: u32) -> Option<(char, u64)> {
    let stat = Stat::parse(&fs::read(format!("/proc/{pid}/stat")).ok()?)?;
    Some((stat.state, stat.started))
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    #[test]
    fn a_pid_is_judged_only_where_it_means_the_same_process() {
        /// Above any that Linux gives out.
        const NO_PROCESS: u32 = 5_000_000;
        let (own, pid, other) = (Identity::own, std::process::id(), || Some("other".to_owned()));
        for (identity, pid, expected) in [
            (own().clone(), pid, Liveness::Alive),
            (own().clone(), NO_PROCESS, Liveness::Dead),
            (Identity { started: Some(u64::MAX), ..own().clone() }, pid, Liveness::Dead),
            (Identity { boot: other(), ..own().clone() }, pid, Liveness::Dead),
            (Identity { boot: other(), host: other(), ..own().clone() }, pid, Liveness::Unknown),
            (Identity { pid_namespace: other(), ..own().clone() }, NO_PROCESS, Liveness::Unknown),
            (Identity::default(), pid, Liveness::Unknown),
            (Identity::default(), NO_PROCESS, Liveness::Dead),
        ] {
            assert_eq!(identity.liveness(pid), expected, "{identity:?} {pid}");
        }
    }
}
