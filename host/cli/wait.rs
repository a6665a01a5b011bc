//! `wait`: sleeps until runs have ended, or one needs input.

use std::process::ExitCode;

use anyhow::Result;

use super::lookup::RunNames;
use super::report;
use super::terminal::{Stream, Tone, unless_unread};
use super::words;
use crate::mcp::Caller;
use crate::record::snapshot::{Page, Snapshot};
use crate::record::{Record, Status};
use crate::runs::requests::Until;
use crate::runs::{Bridge, calls};

const NEEDS_INPUT: u8 = 3;
/// As `timeout` gives.
const TIMED_OUT: u8 = 124;
/// As a shell gives after Ctrl-C.
pub const CANCELLED: u8 = 130;

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    runs: RunNames,
    /// Print an array of snapshots
    #[arg(long)]
    json: bool,
}

pub async fn run(bridge: &Bridge, options: Options) -> Result<ExitCode> {
    let views = options.runs.views(bridge).await?;
    calls::sleep_until(bridge, Until::AllDone, 0, &views, &Caller::default()).await;
    let mut records: Vec<Record> = views.iter().map(|view| view.borrow().clone()).collect();
    unless_unread(print(bridge, &mut records, options.json).await)?;
    let mut codes = records.iter().map(exit_code);
    // A run is left unfinished only because one needs input.
    let asking = codes.clone().find(|code| *code == NEEDS_INPUT);
    Ok(asking.or(codes.find(|code| *code != 0)).unwrap_or_default().into())
}

/// A later close changes nothing.
pub fn exit_code(record: &Record) -> u8 {
    match record.outcome() {
        Some(Status::Completed) => 0,
        Some(Status::TimedOut) => TIMED_OUT,
        Some(Status::Cancelled) => CANCELLED,
        Some(_) => 1,
        None => NEEDS_INPUT,
    }
}

async fn print(bridge: &Bridge, records: &mut [Record], as_json: bool) -> Result<()> {
    if as_json {
        let mut snapshots = Vec::new();
        for record in records {
            bridge.registry.complete_result(record).await?;
            let blockers = bridge.registry.blockers(record).await;
            snapshots.push(Snapshot::of(record, blockers, Page::WHOLE));
        }
        return Stream::Out.json(&snapshots).await;
    }
    let mut lines = Vec::new();
    for record in records.iter() {
        lines.push(report::headline(record));
        lines.extend(report::delivery(record));
        lines.extend(report::troubles(record, &[]));
        if record.status() == Status::NeedsInput {
            let id = words::short_id(&record.run_id);
            let advice = format!("`approve {id}`, `deny {id}` or `answer {id} TEXT`");
            lines.push(report::field("next", Tone::Plain.of(advice)));
        }
    }
    Ok(Stream::Out.lines(lines).await?)
}
