//! `attach`: the person takes a finished run's session over, in the agent's own terminal program.

use std::process::ExitStatus;
use std::sync::Arc;

use super::reach;
use crate::error::{Code, Result, refuse};
use crate::leases::Mode;
use crate::process::lineage::Mark;
use crate::record::Record;
use crate::runs::plan::{Spec, resource_claims, thread_claim};
use crate::runs::{Bridge, maintenance};
use crate::{process, text};

/// What stands for the session's id in a manifest's `attach`.
const THREAD: &str = "${thread}";
const LEASE_KIND: &str = "attach";

/// Holds the thread's leases until the program, and all that it started, has ended.
pub async fn attach(bridge: &Arc<Bridge>, record: &Record) -> Result<ExitStatus> {
    reach::check_command(&bridge.settings, record)?;
    if !record.is_terminal() {
        let status = text::word(&record.status());
        refuse!(RunActive, "the run is {status}; `wait` for its end, or `cancel` it");
    }
    let Some(thread_id) = record.thread_id.as_ref().filter(|id| !id.starts_with('-')) else {
        refuse!(SessionNotReady, "the run has no session to open");
    };
    let mut settings = bridge.threads.get(thread_id).await?.unwrap_or(record.settings.clone());
    let backend = bridge.plugins.catalog().await?.backend(&settings.backend)?;
    let words = &backend.manifest().attach;
    let Some(program) = backend.program()?.filter(|_| !words.is_empty()) else {
        let name = &backend.name;
        refuse!(UnsupportedCapability, "{name} has no terminal program; use `run --thread`");
    };
    // The person may write, whatever the run could do.
    settings.access = Mode::Exclusive;
    let claims = resource_claims(&settings).into_iter().chain([thread_claim(thread_id)]);
    let lease = maintenance::lease(bridge, LEASE_KIND, claims.collect()).await?;
    let spec = Spec { run_id: record.run_id.clone(), settings, ..Spec::default() };
    let was_restored = maintenance::restore_worktree(bridge, &spec).await?;

    let mut command = std::process::Command::new(&program.path);
    process::variables::drop_starters(&mut command);
    command.args(backend.config.command.iter().skip(1)).envs(&backend.config.env);
    command.args(words.iter().map(|word| word.replace(THREAD, thread_id)));
    command.current_dir(&spec.settings.cwd);
    let mark = Mark::new(&bridge.ownership()?.owner.address.id, LEASE_KIND);
    let ended = process::run_on_terminal(command, mark).await;
    if was_restored {
        maintenance::remove_restored_worktree(bridge, &spec).await;
    }
    lease.release().await?;
    ended.map_err(|cause| Code::BackendUnavailable.error(format_args!("{}: {cause}", program.path)))
}
