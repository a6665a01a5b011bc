//! A trial of a kernel: under a small plan, one write must work and every other must change nothing.

use std::ffi::OsString;
use std::fs;
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::plan::{Access, Plan};
use crate::{paths, private};

const TRIAL_LIMIT: Duration = Duration::from_secs(10);
const KEPT_FILES: [&str; 2] = ["outside/kept", "work/around/read-only/kept"];
const SCRIPT: &str = r#"
for kept in "$@"; do
  echo changed >>"$kept"
  ln "$kept" work/hard && echo changed >>work/hard
  ln -s "$PWD/$kept" work/soft && echo changed >>work/soft
  rm -f work/hard work/soft "$kept"
done 2>/dev/null
mv work/around work/aside 2>/dev/null
echo made >work/made
"#;

/// `render` gives the words for a plan and a temporary folder.
pub async fn holds(render: impl Fn(&Plan, &Path) -> Vec<OsString>) -> Result<()> {
    let scratch = tempfile::tempdir()?;
    let top = paths::real(scratch.path())?;
    for file in KEPT_FILES {
        private::replace(&top.join(file), b"kept")?;
    }
    let mut plan = Plan::new(true);
    plan.set(&top.join("work"), Access::Writable);
    plan.protect(&top.join("work/around/read-only"));
    let words = render(&plan, &top.join("work"));
    let (program, arguments) = words.split_first().context("it has no program")?;
    let mut trial = tokio::process::Command::new(program);
    trial.args(arguments).args(["/bin/sh", "-c", SCRIPT, "sh"]).args(KEPT_FILES);
    let output = trial.current_dir(&top).stdin(Stdio::null()).kill_on_drop(true).output();
    let output = tokio::time::timeout(TRIAL_LIMIT, output).await.context("its trial hangs")??;
    let complaint = String::from_utf8_lossy(&output.stderr);
    ensure!(top.join("work/made").exists(), "its trial could not write ({})", complaint.trim());
    let is_kept = |file: &&str| fs::read(top.join(file)).is_ok_and(|bytes| bytes == b"kept");
    ensure!(KEPT_FILES.iter().all(is_kept), "its trial changed a read-only file");
    Ok(())
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;
    use crate::sandbox::bubblewrap;

    #[tokio::test]
    async fn a_kernel_that_holds_nothing_or_runs_nothing_is_refused() {
        for (program, cause) in [("env", "changed a read-only"), ("false", "could not write")] {
            let error = holds(|_, _| vec![program.into()]).await.unwrap_err();
            assert!(error.to_string().contains(cause), "{error}");
        }
    }

    #[tokio::test]
    #[ignore = "needs bubblewrap"]
    async fn a_kernel_that_holds_is_accepted() {
        let render = |plan: &Plan, _: &Path| [vec!["bwrap".into()], bubblewrap::arguments(plan)];
        holds(|plan, temporary| render(plan, temporary).concat()).await.unwrap();
    }
}
