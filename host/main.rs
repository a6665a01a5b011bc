//! An MCP server through which an orchestrator starts, watches, guides and resumes coding agents.
//!
//! `docs/architecture.md` has the map of these modules, and the invariants.

mod cli;
mod clock;
mod config;
mod connection;
mod deployments;
mod error;
mod git;
mod journal;
mod kit;
mod leases;
mod logging;
mod mcp;
mod owner;
mod paths;
mod plugins;
mod policy;
mod private;
mod process;
mod record;
mod runs;
mod settings;
mod sqlite;
mod text;
mod tools;

use std::process::ExitCode;

use anyhow::{Context, Result};
use settings::Settings;

/// File reads, journal writes and compilations that may run side by side.
const MAX_BLOCKING_THREADS: usize = 32;

fn main() -> ExitCode {
    run().unwrap_or_else(|error| {
        let is_closed_pipe =
            |error: &std::io::Error| error.kind() == std::io::ErrorKind::BrokenPipe;
        if error.downcast_ref().is_some_and(is_closed_pipe) {
            return ExitCode::SUCCESS;
        }
        eprintln!("coder-mcp-bridge: {}", cli::terminal::harmless(&format!("{error:#}")));
        ExitCode::FAILURE
    })
}

fn run() -> Result<ExitCode> {
    let mut words = std::env::args_os().skip(1);
    let role = words.next();
    match role.as_ref().map(|role| role.to_str().unwrap_or_default()) {
        None => block_on(serve(settings()?))??,
        #[cfg(unix)]
        Some(process::keeper::ARGUMENT) => process::keeper::run(words)?,
        Some(plugins::wasm::PRECOMPILE_ARGUMENT) => {
            plugins::wasm::precompile(words.next().context("no cache")?.as_ref())?;
        }
        Some(deployments::supervisor::ARGUMENT) => {
            let key = words.next().context("no key")?;
            block_on(deployments::supervisor::run(&key.to_string_lossy(), &settings()?))??;
        }
        Some(_) => {
            let arguments = <cli::Arguments as clap::Parser>::parse();
            return block_on(cli::run(arguments, settings()?))?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

async fn serve(settings: Settings) -> Result<()> {
    let (bridge, termination) = (runs::Bridge::new(settings), process::termination()?);
    let served = tokio::select! {
        served = mcp::serve(bridge.clone()) => served,
        () = termination => Ok(()),
    };
    bridge.shut_down().await;
    served
}

fn settings() -> Result<Settings> {
    let settings = Settings::from_environment()?;
    settings.log_file.as_deref().inspect(|file| logging::start(file));
    Ok(settings)
}

fn block_on<T>(work: impl Future<Output = T>) -> Result<T> {
    #[cfg(unix)]
    process::raise_descriptor_limit();
    let mut builder = tokio::runtime::Builder::new_current_thread();
    let runtime = builder.enable_all().max_blocking_threads(MAX_BLOCKING_THREADS).build()?;
    let outcome = runtime.block_on(Box::pin(work));
    // A read of standard input cannot be cancelled, so the runtime is not waited for.
    runtime.shutdown_background();
    Ok(outcome)
}
