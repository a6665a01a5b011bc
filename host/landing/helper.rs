//! The helper: this same program, making the one step of a landing that must not be cut short.
//!
//! Clients SIGKILL their servers. So the step runs in a session of its own, and its standard error is
//! the bridge's owner lock: until it ends, nobody takes the bridge for dead or gets its leases.

use std::fs::File;
use std::io::Write;
use std::process::Stdio;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use tokio::io::AsyncWriteExt;
use tokio::process::{Child, Command};

use super::forward;
use super::intent::Intent;
use crate::git::Guard;
use crate::process;

/// The first argument that makes the program a helper.
pub const ARGUMENT: &str = "__land";

/// One that waits for its order, and ends if this is dropped.
pub(super) struct Helper(Child);

#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Outcome {
    Moved,
    Stale,
    Refused(String),
}

impl Helper {
    pub fn start(owner_lock: &File) -> Result<Helper> {
        let mut command = Command::from(process::own_executable()?);
        command.arg(ARGUMENT).stdin(Stdio::piped()).stdout(Stdio::piped());
        Ok(Helper(command.stderr(owner_lock.try_clone()?).spawn()?))
    }

    /// An error means that it gave no answer, so the branch may or may not have moved.
    pub async fn carry_out(mut self, intent: &Intent, guard: &Guard) -> Result<Outcome> {
        let mut orders = self.0.stdin.take().context("the helper has no input")?;
        // If it has died, its exit says more than the broken pipe.
        orders.write_all(&serde_json::to_vec(&(intent, guard))?).await.ok();
        drop(orders);
        let output = self.0.wait_with_output().await?;
        serde_json::from_slice(&output.stdout).with_context(|| {
            format!("the process that moves the branch ended by {}", output.status)
        })
    }
}

pub async fn run() -> Result<()> {
    #[cfg(unix)]
    rustix::process::setsid()?;
    // While this lives, a signal to stop has no effect.
    let _signals = process::termination()?;
    let Ok((intent, guard)) = serde_json::from_reader(std::io::stdin().lock()) else {
        return Ok(());
    };
    let outcome = match forward::fast_forward(&intent, &guard).await {
        Ok(true) => Outcome::Moved,
        Ok(false) => Outcome::Stale,
        Err(error) => Outcome::Refused(format!("{error:#}")),
    };
    Ok(std::io::stdout().write_all(&serde_json::to_vec(&outcome)?)?)
}
