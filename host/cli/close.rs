//! `close`: ends runs, and removes their worktrees.

use std::process::ExitCode;
use std::sync::Arc;

use anyhow::Result;

use super::lookup::RunNames;
use super::terminal::{Stream, Tone};
use super::words;
use crate::runs::requests::Close;
use crate::runs::{Bridge, calls};

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    runs: RunNames,
    /// Remove their worktrees whatever they hold, after saving that under a ref
    #[arg(long)]
    discard: bool,
}

pub async fn run(bridge: &Arc<Bridge>, options: Options) -> Result<ExitCode> {
    let views = options.runs.views(bridge).await?;
    let mut code = ExitCode::SUCCESS;
    for view in views {
        let run_id = view.borrow().run_id.clone();
        if !close(bridge, &run_id, options.discard).await? {
            code = ExitCode::FAILURE;
        }
    }
    Ok(code)
}

/// Says what became of the run. False if its worktree is kept.
pub async fn close(bridge: &Arc<Bridge>, run_id: &str, discard: bool) -> Result<bool> {
    let closed =
        calls::close(bridge, Close { run_id: Some(run_id.into()), thread_id: None, discard }).await;
    let record = bridge.registry.current(run_id).await?;
    let (name, removal) = (words::name(&record), record.removal.unwrap_or_default());
    let (tone, fate) = match (closed.err().map(|error| error.message), &removal.kept) {
        (Some(refusal), _) => (Tone::Bad, format!("is not closed: {refusal}")),
        (None, Some(kept)) => (Tone::Warning, format!("is closed; {kept}")),
        (None, None) if removal.removed => {
            (Tone::Good, "is closed, and its worktree is removed".into())
        }
        (None, None) => (Tone::Good, "is closed".into()),
    };
    let saved = removal.saved.into_iter().chain(removal.saved_files.iter().map(words::path));
    let mut lines = vec![vec![Tone::Plain.of(format!("{name} ")), tone.of(fate)]];
    lines.extend(saved.map(|place| vec![Tone::Plain.of(format!("  saved {place}"))]));
    Stream::Out.lines(lines).await?;
    Ok(tone == Tone::Good)
}
