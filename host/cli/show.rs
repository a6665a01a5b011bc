//! `show`: one run's state, result and diff.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};

use super::lookup::RunName;
use super::report::{self, field};
use super::terminal::{Line, Stream, Tone};
use super::words;
use crate::record::Record;
use crate::record::snapshot::{Page, Snapshot};
use crate::runs::Bridge;

#[derive(clap::Args)]
#[command(group(clap::ArgGroup::new("form").args(["result", "diff", "json"])))]
pub struct Options {
    #[command(flatten)]
    run: RunName,
    /// Print only the agent's answer
    #[arg(long)]
    result: bool,
    /// Print only the diff of what the run changed
    #[arg(long)]
    diff: bool,
    /// Print the snapshot, with the whole result
    #[arg(long)]
    json: bool,
}

pub async fn run(bridge: &Arc<Bridge>, options: Options) -> Result<()> {
    let mut record = options.run.view(bridge).await?.borrow().clone();
    bridge.registry.complete_result(&mut record).await?;
    let blockers = bridge.registry.blockers(&record).await;
    if options.json {
        return Stream::Out.json(&Snapshot::of(&record, blockers, Page::WHOLE)).await;
    }
    // Half an answer or half a diff in a file would pass for the whole.
    ensure!(
        record.is_terminal() || !(options.result || options.diff),
        "{} has not finished; `logs --follow` waits for that",
        words::name(&record)
    );
    if options.result {
        return Ok(Stream::Out.document(record.known_result()).await?);
    }
    if options.diff {
        let diff = bridge.journal.diff(&record.run_id).await?.with_context(|| {
            format!(
                "{} has no diff: only a run that could write in a git checkout has one",
                words::name(&record)
            )
        })?;
        return print_diff(&diff, record.changes.is_some_and(|it| it.diff_is_partial)).await;
    }
    let mut lines = facts(&record);
    lines.extend(report::troubles(&record, &blockers));
    lines.extend(report::delivery(&record));
    lines.extend(report::changes(&record));
    if !record.result.is_empty() {
        lines.push(Line::new());
        lines.extend(Tone::Plain.lines(record.known_result()));
    }
    Ok(Stream::Out.lines(lines).await?)
}

fn facts(record: &Record) -> Vec<Line> {
    let plain = |name, value: String| field(name, Tone::Plain.of(value));
    let model = record.model.model.as_ref();
    let facts = [
        Some(report::headline(record)),
        Some(plain("run", record.run_id.clone())),
        report::thread(record),
        Some(plain("created", words::time(record.created_at_ms, "%Y-%m-%d %H:%M:%S"))),
        model.map(|model| plain("model", format!("{}/{}", model.provider_id, model.model_id))),
        Some(report::directory(record)),
        report::branch(record),
        record
            .adapter
            .as_ref()
            .map(|it| plain("adapter", format!("{} {} ({})", it.name, it.version, it.sha256))),
        (!record.is_terminal()).then(|| plain("bridge", format!("pid {}", record.owner.pid))),
        (!record.is_terminal()).then(|| plain("now", record.activity())),
    ];
    facts.into_iter().flatten().collect()
}

pub async fn print_diff(diff: &str, is_partial: bool) -> Result<()> {
    match Stream::Out.has_colour() {
        true => Stream::Out.lines(report::diff(diff)).await?,
        false => Stream::Out.document(diff).await?,
    }
    let note = "This diff is not the whole change, which is too large. `git apply` cannot make the \
                same files from it: take them from the run's directory, or land the run.";
    if is_partial {
        Stream::Err.lines(Tone::Warning.lines(note)).await?;
    }
    Ok(())
}
