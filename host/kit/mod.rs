//! `adapter ...`: making, trying and installing adapters.

use std::io::Write;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::Result;
use clap::Subcommand;

use crate::runs::Bridge;

#[derive(Subcommand)]
pub enum Command {
    /// Show the adapters in use
    List,
}

pub async fn run(Command::List: Command, bridge: &Arc<Bridge>) -> Result<ExitCode> {
    for adapter in bridge.plugins.catalog().await?.adapters {
        writeln!(std::io::stdout(), "{}", adapter.manifest.name)?;
    }
    Ok(ExitCode::SUCCESS)
}
