//! The command line, for people. It uses the same core as the MCP tools.

mod demo;

use std::io::Write;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::Result;
use clap::{Parser, Subcommand};

use crate::error::Code;
use crate::runs::Bridge;
use crate::runs::requests::{ConfigAction, Configure};
use crate::settings::Settings;

/// Lets an orchestrator start, watch, guide and resume coding agents.
///
/// With no arguments it is an MCP server on standard input and output.
#[derive(Parser)]
#[command(version, args_conflicts_with_subcommands = true, arg_required_else_help = true)]
pub struct Arguments {
    /// Print the backends as JSON, and exit 1 if none is available
    #[arg(long, conflicts_with = "ensure_config")]
    probe: bool,
    /// Prepare the model configuration of the backends that need it
    #[arg(long)]
    ensure_config: bool,
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(Subcommand)]
enum Command {
    /// See leases and the policy at work, with no agent, model or key
    Demo,
    /// Make, try and install adapters
    #[command(subcommand)]
    Adapter(crate::kit::Command),
}

pub async fn run(arguments: Arguments, settings: Settings) -> Result<ExitCode> {
    let bridge = Bridge::new(settings);
    let outcome = match arguments.command {
        Some(Command::Demo) => demo::run(&bridge.settings).await,
        Some(Command::Adapter(command)) => crate::kit::run(command, &bridge).await,
        None if arguments.ensure_config => ensure_config(&bridge).await,
        None => probe(&bridge).await,
    };
    bridge.shut_down().await;
    outcome
}

async fn probe(bridge: &Arc<Bridge>) -> Result<ExitCode> {
    let listing =
        bridge.configure(Configure { action: Some(ConfigAction::List), backend: None }).await?;
    writeln!(std::io::stdout(), "{}", serde_json::to_string_pretty(&listing)?)?;
    let mut backends = listing["availableBackends"].as_object().into_iter().flatten();
    Ok(if backends.any(|(_, backend)| backend["available"] == true) {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    })
}

async fn ensure_config(bridge: &Arc<Bridge>) -> Result<ExitCode> {
    let mut code = ExitCode::SUCCESS;
    for backend in bridge.plugins.catalog().await?.backends {
        match bridge.set_up(&backend).await {
            Ok(report) => writeln!(std::io::stdout(), "{}: {report}", backend.name)?,
            Err(error) if error.code == Code::UnsupportedCapability => {}
            Err(error) => {
                eprintln!("{}: {}", backend.name, error.message);
                code = ExitCode::FAILURE;
            }
        }
    }
    Ok(code)
}
