//! `worktrees`: those that are kept, and what closing each would lose.

use std::sync::Arc;

use anyhow::Result;

use super::table::{self, Column};
use super::terminal::{Stream, Tone};
use super::{close, words};
use crate::clock;
use crate::git::Checkout;
use crate::runs::calls::KeptWorktree;
use crate::runs::{Bridge, calls};

const COLUMNS: [Column; 6] = [
    Column::text("RUN"),
    Column::text("LABEL"),
    Column::figure("AGE"),
    Column::figure("SIZE"),
    Column::text("REPOSITORY"),
    Column::text("CLOSING WOULD LOSE"),
];

#[derive(clap::Args)]
pub struct Options {
    /// Remove those that would lose nothing, and the bridge's own branches that hold nothing
    #[arg(long, conflicts_with = "json")]
    prune: bool,
    /// Print an array of worktrees
    #[arg(long)]
    json: bool,
}

pub async fn run(bridge: &Arc<Bridge>, options: Options) -> Result<()> {
    let mut kept = calls::kept_worktrees(bridge).await?;
    if options.json {
        return Stream::Out.json(&kept).await;
    }
    if options.prune {
        for worktree in kept.iter().filter(|worktree| worktree.losses.is_empty()) {
            close::close(bridge, &worktree.run_id, false).await?;
        }
        kept.retain(|worktree| worktree.path.exists());
        let here = Checkout::containing(".".as_ref()).map(|checkout| checkout.top);
        let lines = calls::prune_branches(bridge, here).await?.into_iter().map(|stray| {
            let place = words::path(&stray.repository);
            vec![Tone::Plain.of(format!("The branch {} of {place} is deleted", stray.branch))]
        });
        Stream::Out.lines(lines).await?;
    }
    if kept.is_empty() {
        return Ok(Stream::Err.lines(Tone::Plain.lines("No worktrees are kept.")).await?);
    }
    Ok(Stream::Out.lines(table::lay_out(COLUMNS, kept.iter().map(row), None)).await?)
}

fn row(worktree: &KeptWorktree) -> [super::terminal::Span; 6] {
    [
        Tone::Plain.of(words::short_id(&worktree.run_id)),
        Tone::Strong.of(worktree.label.as_deref().unwrap_or("-")),
        Tone::Plain.of(words::duration(clock::now_ms().saturating_sub(worktree.created_at_ms))),
        Tone::Plain.of(format!("{:.1} MB", worktree.bytes as f64 / 1e6)),
        Tone::Plain.of(words::path(&worktree.repository)),
        match worktree.losses.join("; ") {
            losses if losses.is_empty() => Tone::Good.of("nothing"),
            losses => Tone::Warning.of(losses),
        },
    ]
}
