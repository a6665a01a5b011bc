//! `run`: one run, with this process as its bridge.

mod approvals;
mod options;
mod progress;

use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context, Result};
pub use options::Options;
use progress::Progress;

use super::report;
use super::terminal::{Line, Stream, unless_unread};
use crate::process;
use crate::record::snapshot::{self, Page};
use crate::record::{Record, Status};
use crate::runs::Bridge;
use crate::runs::requests::{Control, ControlAction};

/// As `timeout` gives.
const TIMED_OUT: u8 = 124;
/// As a shell gives after Ctrl-C.
const CANCELLED: u8 = 130;

pub async fn run(bridge: &Arc<Bridge>, options: Options) -> Result<ExitCode> {
    let (is_quiet, as_json, asks) = (options.quiet, options.json, options.asks());
    let request = options.into_request()?;
    // A signal that comes during the start is kept, so a run that exists is always cancelled.
    let first_signal = process::termination()?;
    let started = bridge.start(request).await?;
    let run_id = started["runId"].as_str().context("the run has no id")?;
    let view = bridge.view(run_id).await?;
    let attended = async {
        let record = Progress::new(bridge, is_quiet, asks).follow(view).await?;
        unless_unread(conclude(&record, is_quiet, as_json).await)?;
        Ok(match record.status() {
            Status::Completed => ExitCode::SUCCESS,
            Status::TimedOut => TIMED_OUT.into(),
            Status::Cancelled => CANCELLED.into(),
            _ => ExitCode::FAILURE,
        })
    };
    let interrupted = async {
        first_signal.await;
        let second_signal = process::termination()?;
        bridge.control(Control::new(run_id, ControlAction::Cancel)).await?;
        second_signal.await;
        Ok(CANCELLED.into())
    };
    tokio::select! {
        code = attended => code,
        code = interrupted => code,
    }
}

async fn conclude(record: &Record, is_quiet: bool, as_json: bool) -> Result<()> {
    let written = match as_json {
        true => Stream::Out.json(&snapshot::full(record, &[], Page::first(usize::MAX))).await,
        false => Stream::Out.document(&record.result).await.map_err(Into::into),
    };
    if !is_quiet || record.status() != Status::Completed || !record.warnings.is_empty() {
        let mut lines = vec![Line::new(), report::headline(record)];
        lines.extend(report::thread(record));
        lines.extend(
            report::branch(record)
                .into_iter()
                .flat_map(|branch| [report::directory(record), branch]),
        );
        lines.extend(report::changes(record));
        lines.extend(report::troubles(record, &[]));
        let _ = Stream::Err.lines(lines).await;
    }
    written.with_context(|| format!("cannot write the answer, which `show {}` has", record.run_id))
}
