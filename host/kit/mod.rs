//! `adapter ...`: making, trying and installing adapters.

mod check;
mod component;
mod directory;
mod download;
mod install;
mod powers;
mod project;
mod recorded;
mod replay;
mod update;

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::Result;
use clap::Subcommand;

use crate::runs::Bridge;
use crate::terminal::table;
use crate::terminal::{Span, Stream, Tone, unless_unread};

#[derive(Subcommand)]
pub enum Command {
    /// Write a working Rust adapter, with its tests, the WIT and the SDK, into a new folder
    #[command(after_help = "Examples:\n  coder-mcp-bridge adapter new my-agent")]
    New {
        /// The backend's name, and the folder's
        name: String,
    },
    /// Build a Rust adapter into NAME.wasm, in its folder
    #[command(after_help = "Examples:\n  coder-mcp-bridge adapter build my-agent")]
    Build {
        /// The folder with Cargo.toml and adapter.toml
        #[arg(default_value = ".")]
        folder: PathBuf,
    },
    /// Bring the SDK and the WIT in an adapter's folder to this bridge's
    #[command(after_help = "Examples:\n  coder-mcp-bridge adapter update my-agent")]
    Update {
        /// The folder that `adapter new` wrote
        #[arg(default_value = ".")]
        folder: PathBuf,
    },
    /// Put a manifest into a component that was made in another language
    #[command(
        after_help = "Examples:\n  coder-mcp-bridge adapter embed my-agent.wasm adapter.toml"
    )]
    Embed {
        /// The component, which is changed in place
        component: PathBuf,
        /// Its adapter.toml
        manifest: PathBuf,
    },
    /// Try an adapter on junk, exits and cancels, and exit 1 if it misbehaves
    #[command(after_help = "Examples:
  coder-mcp-bridge adapter check my-agent.wasm
  coder-mcp-bridge adapter check my-agent.wasm --recording recordings/*.jsonl --rounds 1000
  coder-mcp-bridge adapter check my-agent --live")]
    Check(check::Arguments),
    /// Run a recording through an adapter, with no agent, and exit 1 at the first difference
    #[command(after_help = "To record, set AGENT_MCP_RECORD to a folder.\n\nExamples:
  coder-mcp-bridge adapter replay turn.jsonl --adapter my-agent.wasm")]
    Replay(replay::Arguments),
    /// Show the adapters in use, and the files that cannot be used
    #[command(after_help = "Examples:\n  coder-mcp-bridge adapter list --json")]
    List {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Show an adapter's manifest, grants and hash, without running it
    #[command(after_help = "Examples:\n  coder-mcp-bridge adapter inspect downloaded.wasm")]
    Inspect {
        /// An adapter's name, or a component's file
        adapter: String,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Validate a component, show its grants and copy it into the plugin directory
    #[command(after_help = "Examples:
  coder-mcp-bridge adapter install my-agent.wasm
  coder-mcp-bridge adapter install https://example.com/my-agent.wasm --sha256 9f86d081...")]
    Install(install::Arguments),
    /// Delete an adapter from the plugin directory and the cache; runs that use it go on
    #[command(after_help = "Examples:\n  coder-mcp-bridge adapter remove my-agent")]
    Remove {
        /// The adapter's name
        name: String,
    },
}

pub async fn run(command: Command, bridge: &Arc<Bridge>) -> Result<ExitCode> {
    match command {
        Command::New { name } => project::create(&name)?,
        Command::Build { folder } => project::build(&folder, &bridge.settings).await?,
        Command::Update { folder } => update::run(&folder)?,
        Command::Embed { component, manifest } => project::embed(&component, &manifest)?,
        Command::Check(arguments) => return check::run(arguments, bridge).await,
        Command::Replay(arguments) => return replay::run(arguments, bridge).await,
        Command::List { json } => directory::list(bridge, json).await?,
        Command::Inspect { adapter, json } => directory::inspect(bridge, &adapter, json).await?,
        Command::Install(arguments) => install::run(arguments, bridge).await?,
        Command::Remove { name } => directory::remove(bridge, &name).await?,
    }
    Ok(ExitCode::SUCCESS)
}

/// Prints one line. Nearly all that the kit prints holds an adapter's or an agent's text, which
/// must neither act on the terminal nor pass for a line of the bridge's own.
fn say(line: impl AsRef<str>) -> Result<()> {
    unless_unread(
        writeln!(std::io::stdout(), "{}", Tone::Plain.of(line).text()).map_err(Into::into),
    )
}

async fn tabulate<const N: usize>(
    titles: [&'static str; N],
    rows: impl IntoIterator<Item = [Span; N]>,
) -> Result<()> {
    let lines = table::lay_out(titles.map(table::Column::text), rows, None);
    unless_unread(Stream::Out.lines(lines).await.map_err(Into::into))
}
