//! The helper: this same program, making the one step of a landing that must not be cut short.
//!
//! Clients SIGKILL their servers. So the step runs in a session of its own, and its standard input is
//! the bridge's owner lock: until it ends, nobody takes the bridge for dead or gets its leases.

use std::ffi::OsStr;
use std::fs::File;
use std::io::Write;
use std::process::Stdio;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::forward;
use super::intent::Intent;
use crate::git::Guard;
use crate::process;

/// The first argument that makes the program a helper.
pub const ARGUMENT: &str = "__land";

#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Outcome {
    Moved,
    Stale,
    Refused(String),
}

/// An error means that the helper gave no answer, so the branch may or may not have moved.
pub(super) async fn start(intent: &Intent, guard: &Guard, owner_lock: &File) -> Result<Outcome> {
    let mut command = process::own_executable()?;
    command.arg(ARGUMENT).arg(serde_json::to_string(&(intent, guard))?);
    command.stdin(owner_lock.try_clone()?).stdout(Stdio::piped()).stderr(Stdio::null());
    let output = tokio::process::Command::from(command).spawn()?.wait_with_output().await?;
    serde_json::from_slice(&output.stdout)
        .with_context(|| format!("the process that moves the branch ended by {}", output.status))
}

pub async fn run(order: &OsStr) -> Result<()> {
    #[cfg(unix)]
    rustix::process::setsid()?;
    // While this lives, a signal to stop has no effect.
    let _signals = process::termination()?;
    let (intent, guard) = serde_json::from_slice(order.as_encoded_bytes())?;
    let outcome = match forward::fast_forward(&intent, &guard).await {
        Ok(true) => Outcome::Moved,
        Ok(false) => Outcome::Stale,
        Err(error) => Outcome::Refused(format!("{error:#}")),
    };
    Ok(std::io::stdout().write_all(&serde_json::to_vec(&outcome)?)?)
}
