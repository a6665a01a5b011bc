//! The command line, for people. It uses the same core as the MCP tools.

mod cancel;
mod demo;
mod doctor;
mod leases;
mod logs;
mod lookup;
mod ps;
mod report;
mod run;
mod setup;
mod show;
pub mod table;
pub mod terminal;
mod top;
mod words;

use std::io::Write;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};
use terminal::{Stream, harmless};

use crate::error::Code;
use crate::runs::Bridge;
use crate::runs::requests::{ConfigAction, Configure};
use crate::settings::Settings;

/// The examples under a command's help, each without the program's name.
macro_rules! examples {
    ($($line:literal),+ $(; $more:literal)?) => {
        concat!("Examples:", $("\n  coder-mcp-bridge ", $line,)+ $("\n\n", $more)?)
    };
}

/// Lets an orchestrator start, watch, guide and resume coding agents.
///
/// With no arguments it is an MCP server on standard input and output.
#[derive(Parser)]
#[command(version, args_conflicts_with_subcommands = true, arg_required_else_help = true)]
#[command(after_help = examples!("doctor", "run \"Fix the failing test\"", "setup codex", "top"))]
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
    /// Give an agent one task, and print its answer
    #[command(after_help = examples!(
        "run \"Fix the failing test\"",
        "run --worktree --label docs --approvals ask \"Update the manual\"",
        "run --mode plan --backend my-agent - < question.md > answer.md";
        "Exit code: 0 completed, 1 failed, 2 bad usage, 124 timed out, 130 cancelled."
    ))]
    Run(Box<run::Options>),
    /// List every bridge's unfinished runs, and the latest finished ones
    #[command(after_help = examples!("ps", "ps --last 0 --json"))]
    Ps(ps::Options),
    /// Print a run's state, changed files and answer
    #[command(after_help = examples!("show 3f9a", "show docs --diff > docs.patch"))]
    Show(show::Options),
    /// Print a run's events
    #[command(after_help = examples!("logs 3f9a", "logs docs --follow"))]
    Logs(logs::Options),
    /// List who holds which directories and resources, and who waits for whom
    #[command(after_help = examples!("leases", "leases --json"))]
    Leases {
        /// Print an array of requests, in their order of arrival
        #[arg(long)]
        json: bool,
    },
    /// Stop a run, and wait until it has ended
    #[command(after_help = examples!("cancel 3f9a", "cancel docs"))]
    Cancel(lookup::RunName),
    /// Watch every bridge's runs, full-screen
    #[command(after_help = examples!("top"; "Keys: up and down select, PgUp and PgDn scroll, c cancels, q quits."))]
    Top,
    /// Check the agents, adapters, settings, databases and sandbox
    #[command(after_help = examples!("doctor", "doctor --json"; "Exit code: 1 if there is a problem."))]
    Doctor {
        /// Print an array of findings
        #[arg(long)]
        json: bool,
    },
    /// Print how to register the bridge with an MCP client
    #[command(after_help = examples!("setup pi | sh", "setup codex >> ~/.codex/config.toml"))]
    Setup(setup::Options),
    /// Print a shell's completion script
    #[command(after_help = examples!("completions bash > ~/.local/share/bash-completion/completions/coder-mcp-bridge"))]
    Completions { shell: clap_complete::Shell },
    /// See leases and the policy at work, with no agent, model or key
    Demo,
    /// Make, try and install adapters
    #[command(subcommand)]
    Adapter(crate::kit::Command),
}

pub async fn run(arguments: Arguments, settings: Settings) -> Result<ExitCode> {
    let bridge = Bridge::new(settings);
    let success = |()| ExitCode::SUCCESS;
    let outcome = match arguments.command {
        Some(Command::Run(options)) => run::run(&bridge, *options).await,
        Some(Command::Ps(options)) => ps::run(&bridge, options).await.map(success),
        Some(Command::Show(options)) => show::run(&bridge, options).await.map(success),
        Some(Command::Logs(options)) => logs::run(&bridge, options).await.map(success),
        Some(Command::Leases { json }) => leases::run(&bridge, json).await.map(success),
        Some(Command::Cancel(name)) => cancel::run(&bridge, name).await.map(success),
        Some(Command::Top) => top::run(&bridge).await.map(success),
        Some(Command::Doctor { json }) => doctor::run(&bridge, json).await,
        Some(Command::Setup(options)) => setup::run(options).await.map(success),
        Some(Command::Completions { shell }) => completions(shell).await.map(success),
        Some(Command::Demo) => demo::run(&bridge.settings).await,
        Some(Command::Adapter(command)) => crate::kit::run(command, &bridge).await,
        None if arguments.ensure_config => ensure_config(&bridge).await,
        None => probe(&bridge).await,
    };
    bridge.shut_down().await;
    outcome
}

async fn completions(shell: clap_complete::Shell) -> Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Arguments::command(), env!("CARGO_BIN_NAME"), &mut script);
    Ok(Stream::Out.document(str::from_utf8(&script)?).await?)
}

async fn probe(bridge: &Arc<Bridge>) -> Result<ExitCode> {
    let listing =
        bridge.configure(Configure { action: Some(ConfigAction::List), backend: None }).await?;
    Stream::Out.json(&listing).await?;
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
            Ok(report) => writeln!(std::io::stdout(), "{}: {}", backend.name, harmless(&report))?,
            Err(error) if error.code == Code::UnsupportedCapability => {}
            Err(error) => {
                eprintln!("{}: {}", backend.name, harmless(&error.message));
                code = ExitCode::FAILURE;
            }
        }
    }
    Ok(code)
}
