//! The command line, for people. It uses the same core as the MCP tools.

mod cancel;
mod close;
mod control;
mod dashes;
pub mod demo;
mod diff;
mod doctor;
mod land;
mod leases;
mod location;
mod logs;
mod lookup;
mod ps;
mod report;
mod run;
mod servers;
mod setup;
mod show;
mod top;
mod transcript;
mod usage;
mod wait;
mod words;
mod worktrees;

use std::io::Write;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};
pub use dashes::parse;

use crate::error::Code;
use crate::runs::requests::ControlAction;
use crate::runs::{Bridge, backends, calls};
use crate::settings::Settings;
use crate::terminal::{self, Stream, harmless, table};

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
        "run --land --check \"npm test\" --detach --label docs \"Update the manual\"",
        "run --mode plan --backend my-agent - < question.md > answer.md";
        "Exit code: 0 completed, 1 failed, 2 bad usage, 124 timed out, 130 cancelled."
    ))]
    Run(Box<run::Options>),
    /// Wait until runs have ended, or one needs input
    #[command(after_help = examples!("wait docs 3f9a"; "Exit code: as for run, or 3 if one needs input."))]
    Wait(wait::Options),
    /// Allow what a run asks to do
    #[command(after_help = examples!("approve docs"))]
    Approve(control::Pending),
    /// Refuse what a run asks
    #[command(after_help = examples!("deny docs", "deny docs \"Use the staging database\""))]
    Deny {
        #[command(flatten)]
        pending: control::Pending,
        /// What to tell the agent
        #[arg(allow_hyphen_values = true)]
        reason: Option<String>,
    },
    /// Answer a run's question
    #[command(after_help = examples!("answer docs \"The second one\""))]
    Answer {
        #[command(flatten)]
        pending: control::Pending,
        /// The answer
        #[arg(allow_hyphen_values = true)]
        text: String,
    },
    /// Tell a run's agent something, before its next model request
    #[command(after_help = examples!("steer docs \"Leave the changelog alone\"", "steer 3f9a --interrupt \"Begin with the tests\""))]
    Steer(control::Steering),
    /// Open an ended run's session in the agent's own terminal program, under its leases
    #[command(after_help = examples!("attach docs"))]
    Attach(lookup::RunName),
    /// Print a run's whole conversation
    #[command(after_help = examples!("transcript docs | less", "transcript 3f9a --json"))]
    Transcript(transcript::Options),
    /// Sum up runs, tokens and cost
    #[command(after_help = examples!("usage", "usage --by project --days 7"))]
    Usage(usage::Options),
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
    #[command(after_help = examples!("leases", "leases --json", "leases release 3f9a"))]
    Leases(leases::Options),
    /// Stop runs, and wait until they have ended
    #[command(after_help = examples!("cancel 3f9a", "cancel docs tests"))]
    Cancel(lookup::RunNames),
    /// Print all that a run's thread has done in its worktree: what `land` would land
    #[command(after_help = examples!("diff docs"))]
    Diff(lookup::RunName),
    /// Put a worktree's work on its branch, as one checked commit
    #[command(after_help = examples!("land docs", "land 3f9a --check \"npm test\" -m \"Trim each field\""; "Exit code: as for run."))]
    Land(land::Options),
    /// End runs, and remove their worktrees unless that would lose work
    #[command(after_help = examples!("close docs 3f9a", "close --discard docs"; "Exit code: 1 if a worktree is kept."))]
    Close(close::Options),
    /// List the worktrees that are kept, and what closing each would lose
    #[command(after_help = examples!("worktrees", "worktrees --prune"))]
    Worktrees(worktrees::Options),
    /// Watch every bridge's runs, full-screen
    #[command(after_help = examples!("top"; "Keys: up and down select, PgUp and PgDn scroll, a approves or answers, n denies, s steers,\nd shows the diff, l lands, x discards, c cancels, q quits."))]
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
    /// See three prompts become checked commits, with no agent, model or key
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
        Some(Command::Wait(options)) => wait::run(&bridge, options).await,
        Some(Command::Approve(pending)) => {
            control::settle(&bridge, pending, ControlAction::Approve, None).await.map(success)
        }
        Some(Command::Deny { pending, reason }) => {
            control::settle(&bridge, pending, ControlAction::Deny, reason).await.map(success)
        }
        Some(Command::Answer { pending, text }) => {
            control::settle(&bridge, pending, ControlAction::Answer, Some(text)).await.map(success)
        }
        Some(Command::Steer(steering)) => control::steer(&bridge, steering).await.map(success),
        Some(Command::Attach(name)) => attach(&bridge, name).await,
        Some(Command::Transcript(options)) => transcript::run(&bridge, options).await.map(success),
        Some(Command::Usage(options)) => usage::run(&bridge, options).await.map(success),
        Some(Command::Ps(options)) => ps::run(&bridge, options).await.map(success),
        Some(Command::Show(options)) => show::run(&bridge, options).await.map(success),
        Some(Command::Logs(options)) => logs::run(&bridge, options).await.map(success),
        Some(Command::Leases(options)) => leases::run(&bridge, options).await.map(success),
        Some(Command::Cancel(name)) => cancel::run(&bridge, name).await.map(success),
        Some(Command::Diff(name)) => diff::run(&bridge, name).await.map(success),
        Some(Command::Land(options)) => land::run(&bridge, options).await,
        Some(Command::Close(options)) => close::run(&bridge, options).await,
        Some(Command::Worktrees(options)) => worktrees::run(&bridge, options).await.map(success),
        Some(Command::Top) => top::run(&bridge).await.map(success),
        Some(Command::Doctor { json }) => doctor::run(&bridge, json).await,
        Some(Command::Setup(options)) => setup::run(&bridge, options).await.map(success),
        Some(Command::Completions { shell }) => completions(shell).await.map(success),
        Some(Command::Demo) => demo::run(&bridge.settings).await,
        Some(Command::Adapter(command)) => crate::kit::run(command, &bridge).await,
        None if arguments.ensure_config => ensure_config(&bridge).await,
        None => probe(&bridge).await,
    };
    bridge.shut_down().await;
    outcome
}

async fn attach(bridge: &Arc<Bridge>, name: lookup::RunName) -> Result<ExitCode> {
    let record = name.view(bridge).await?.borrow().clone();
    let status = calls::attach(bridge, &record).await?;
    Ok(status.code().and_then(|code| u8::try_from(code).ok()).unwrap_or(1).into())
}

async fn completions(shell: clap_complete::Shell) -> Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Arguments::command(), env!("CARGO_BIN_NAME"), &mut script);
    Ok(Stream::Out.document(str::from_utf8(&script)?).await?)
}

async fn probe(bridge: &Arc<Bridge>) -> Result<ExitCode> {
    let listing = doctor::list_backends(bridge).await?;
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
        match backends::set_up(bridge, &backend).await {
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
