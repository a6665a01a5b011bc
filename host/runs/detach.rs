//! A detached run: a process of its own, which is a bridge with that one run and no client.
//!
//! The starter writes the spec to its standard input, and reads the first snapshot from its output.
//! It inherits the environment, so no key is written anywhere.

use std::io::Write;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};

use super::Bridge;
use super::calls::launch;
use super::plan::{Equipment, Spec};
use crate::error::{Code, Result};
use crate::mcp::Caller;
use crate::process::{self, independence};
use crate::record::Object;
use crate::record::snapshot::Snapshot;

/// The first argument that makes the program a detached run.
pub const ARGUMENT: &str = "__run";
/// Longer than both databases are waited for.
const START_LIMIT: Duration = Duration::from_secs(50);
const MAX_MESSAGE_BYTES: u64 = 16 << 20;

/// Returns once the run's own process has recorded it.
pub(super) async fn hand_over(spec: &Spec) -> Result<Object> {
    let exchange = async {
        let mut go_between = independence::start(ARGUMENT)?;
        let pipes = go_between.stdin.take().zip(go_between.stdout.take());
        let (mut input, output) = pipes.context("no pipe")?;
        input.write_all(&serde_json::to_vec(spec)?).await?;
        drop(input);
        go_between.wait().await?;
        let mut reply = String::new();
        BufReader::new(output.take(MAX_MESSAGE_BYTES)).read_line(&mut reply).await?;
        serde_json::from_str::<Result<Object>>(&reply).context("it ended without a word")
    };
    let outcome = tokio::time::timeout(START_LIMIT, exchange).await.context("it did not answer");
    outcome.flatten().map_err(|cause| {
        Code::Internal.error(format_args!(
            "the process of the detached run {} may not have begun: {cause:#}; look for that run \
             before you start it again",
            spec.run_id
        ))
    })?
}

/// The detached process.
pub async fn run(bridge: Arc<Bridge>) -> anyhow::Result<()> {
    let termination = process::termination()?;
    let started = begin(&bridge).await;
    // The run goes on if its starter is already gone.
    let _ = writeln!(std::io::stdout(), "{}", serde_json::to_string(&started)?);
    drop(started);
    bridge.tasks.close();
    tokio::select! {
        () = bridge.tasks.wait() => {}
        () = termination => {}
    }
    bridge.shut_down().await;
    Ok(())
}

async fn begin(bridge: &Arc<Bridge>) -> Result<Snapshot> {
    let input = std::io::Read::take(std::io::stdin().lock(), MAX_MESSAGE_BYTES);
    let spec: Spec = serde_json::from_reader(input).map_err(|cause| Code::Internal.error(cause))?;
    let warning = independence::outlast_the_login(&format!("agent-{}", spec.run_id)).await;
    let mut equipment = Equipment::gather_vetted(bridge, spec).await?;
    equipment.warnings.extend(warning);
    launch(bridge, &Caller::default(), equipment).await
}
