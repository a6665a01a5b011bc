//! Renders a plan as a command line of bubblewrap.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tokio::sync::OnceCell;

use super::plan::{Access, Plan, TEMPORARY};

const TRIAL_LIMIT: Duration = Duration::from_secs(10);
/// Its own process table keeps the agent from reaching through `/proc` into unconfined processes.
const STRICT: &str = "--dev /dev --proc /proc --unshare-pid --cap-drop ALL --die-with-parent";
/// A process table of its own would end `server &` with the command that started it. Root keeps
/// what unpacking an archive takes, and loses only the right to change mounts.
const ORDINARY: &str = "--dev-bind /dev /dev --bind /proc /proc --cap-drop CAP_SYS_ADMIN";
/// Set to 1 where only programs with an AppArmor profile may make user namespaces.
const APPARMOR_SWITCH: &str = "/proc/sys/kernel/apparmor_restrict_unprivileged_userns";

/// The program, if it can make that kind of sandbox here. An error has the remedy.
pub async fn find(is_strict: bool) -> Result<PathBuf> {
    static WORKING: [OnceCell<PathBuf>; 2] = [OnceCell::const_new(), OnceCell::const_new()];
    WORKING[usize::from(is_strict)].get_or_try_init(|| try_out(is_strict)).await.cloned()
}

/// What goes between the program and the command to confine.
pub fn arguments(plan: &Plan) -> Vec<OsString> {
    let mut rules: BTreeMap<&Path, &Access> = plan.rules().collect();
    if plan.is_strict {
        // A mount point cannot be renamed. Without these, moving a read-only path's parent aside
        // would free its name.
        for (path, _) in plan.rules().filter(|(_, access)| **access != Access::Writable) {
            for parent in path.ancestors().skip(1).filter(|parent| plan.is_writable(parent)) {
                rules.entry(parent).or_insert(&Access::Writable);
            }
        }
    }
    let mut arguments: Vec<OsString> = Vec::new();
    for (path, access) in rules {
        // A path may be absent, or be gone by now as a lock can.
        let (flag, source) = match access {
            Access::ReadOnly => ("--ro-bind-try", Some(path)),
            Access::Writable => ("--bind-try", Some(path)),
            Access::Replaced { by, is_writable: false } => ("--ro-bind-try", Some(by.as_path())),
            Access::Replaced { by, is_writable: true } => ("--bind", Some(by.as_path())),
            Access::Link(target) => ("--symlink", Some(target.as_path())),
            Access::Empty if path.exists() => ("--tmpfs", None),
            Access::Empty => continue,
        };
        arguments.push(flag.into());
        arguments.extend(source.into_iter().chain([path]).map(Into::into));
        if path.parent().is_none() {
            let system = if plan.is_strict { STRICT } else { ORDINARY };
            arguments.extend(system.split(' ').map(Into::into));
        }
    }
    if plan.is_strict {
        arguments.extend(["--setenv", "TMPDIR", TEMPORARY].map(Into::into));
    }
    arguments.push("--".into());
    arguments
}

async fn try_out(is_strict: bool) -> Result<PathBuf> {
    ensure!(
        cfg!(target_os = "linux"),
        "the kernel sandbox needs Linux or macOS; start without `sandbox`"
    );
    let program = which::which("bwrap").ok().context(
        "bubblewrap (bwrap) is not on PATH; install it from the system's packages, \
         as with `apt install bubblewrap`",
    )?;
    let program = dunce::canonicalize(program)?;
    let mut plan = Plan::new(is_strict);
    plan.reveal(&program);
    let mut trial = tokio::process::Command::new(&program);
    trial.args(arguments(&plan)).arg(&program).arg("--version");
    let output = trial.current_dir("/").stdin(Stdio::null()).kill_on_drop(true).output();
    let output = tokio::time::timeout(TRIAL_LIMIT, output).await.context("bubblewrap hangs")??;
    ensure!(
        output.status.success(),
        "bubblewrap cannot make a sandbox here ({}); {}",
        String::from_utf8_lossy(&output.stderr).trim(),
        remedy()
    );
    Ok(program)
}

fn remedy() -> &'static str {
    if std::fs::read(APPARMOR_SWITCH).is_ok_and(|switch| switch.starts_with(b"1")) {
        "AppArmor limits user namespaces, so load its profile for bubblewrap: `sudo apt install \
         apparmor-profiles && sudo cp /usr/share/apparmor/extra-profiles/bwrap-userns-restrict \
         /etc/apparmor.d/ && sudo apparmor_parser -r /etc/apparmor.d/bwrap-userns-restrict`"
    } else {
        "allow unprivileged user namespaces (sysctl user.max_user_namespaces; on Ubuntu, \
         AppArmor's profile bwrap-userns-restrict)"
    }
}
