//! `transcript`: a run's whole conversation.

use anyhow::Result;

use super::lookup::RunName;
use super::terminal::{Stream, Tone};
use crate::journal::transcript;
use crate::runs::Bridge;

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    run: RunName,
    /// Print an array of entries, each with atMs, kind, title and text
    #[arg(long)]
    json: bool,
}

pub async fn run(bridge: &Bridge, options: Options) -> Result<()> {
    let run_id = options.run.view(bridge).await?.borrow().run_id.clone();
    let entries = bridge.journal.transcript(&run_id).await?;
    if options.json {
        return Stream::Out.json(&entries).await;
    }
    if entries.is_empty() {
        return Ok(Stream::Err.lines(Tone::Plain.lines("The run has no transcript.")).await?);
    }
    Ok(Stream::Out.document(&transcript::render(&entries)).await?)
}
