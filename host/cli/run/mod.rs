//! `run`: one run, which this process follows to its end.

mod approvals;
mod input;
mod options;
mod progress;

use std::io::IsTerminal;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context, Result};
pub use options::Options;
use progress::Progress;

use super::report;
use super::terminal::{Line, Stream, Tone, unless_unread};
use super::wait::{CANCELLED, exit_code};
use crate::mcp::Caller;
use crate::process;
use crate::record::snapshot::{Page, Snapshot};
use crate::record::{Approvals, Record, Status};
use crate::runs::Bridge;
use crate::runs::calls::{self, Actor};
use crate::runs::requests::{Control, ControlAction, Start};

pub async fn run(bridge: &Arc<Bridge>, options: Options) -> Result<ExitCode> {
    let (is_quiet, as_json, asks) = (options.quiet, options.json, options.asks());
    attend(bridge, options.into_request()?, is_quiet, as_json, asks).await
}

/// Starts a run, and follows it to its end. `asks` puts its requests to the person.
pub async fn attend(
    bridge: &Arc<Bridge>,
    request: Start,
    is_quiet: bool,
    as_json: bool,
    asks: bool,
) -> Result<ExitCode> {
    // A signal that comes during the start is kept, so a run that exists is always cancelled.
    let first_signal = process::termination()?;
    let returns_at_once = request.detach == Some(true);
    let started = calls::start(bridge, &Caller::default(), request).await?;
    let run_id = started.run_id();
    if returns_at_once {
        match as_json {
            true => Stream::Out.json(&started).await?,
            false => Stream::Out.lines(Tone::Plain.lines(run_id)).await?,
        }
        return Ok(ExitCode::SUCCESS);
    }
    let view = bridge.registry.view(run_id).await?;
    let is_detached = view.borrow().is_detached;
    // A thread keeps its approvals, so a follow-up may ask with no flag to say so.
    let has_person = std::io::stdin().is_terminal();
    let asks = asks || (has_person && view.borrow().settings.approvals != Approvals::Auto);
    let attended = async {
        let mut record = Progress::new(bridge, is_quiet, asks).follow(view).await?;
        bridge.registry.complete_result(&mut record).await?;
        unless_unread(conclude(&record, is_quiet, as_json).await)?;
        Ok(exit_code(&record).into())
    };
    let interrupted = async {
        first_signal.await;
        if is_detached {
            let note = format!("\nThe run is detached, and goes on. `cancel {run_id}` stops it.");
            let _ = Stream::Err.lines(Tone::Warning.lines(&note)).await;
            return Ok(CANCELLED.into());
        }
        let second_signal = process::termination()?;
        calls::control(bridge, Actor::Person, Control::new(run_id, ControlAction::Cancel)).await?;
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
        true => Stream::Out.json(&Snapshot::of(record, Vec::new(), Page::WHOLE)).await,
        false => Stream::Out.document(record.known_result()).await.map_err(Into::into),
    };
    if !is_quiet || record.status() != Status::Completed || !record.warnings.is_empty() {
        let mut lines = vec![Line::new(), report::headline(record)];
        lines.extend(report::thread(record));
        lines.extend(
            report::branch(record)
                .into_iter()
                .flat_map(|branch| [report::directory(record), branch]),
        );
        lines.extend(report::delivery(record));
        lines.extend(report::changes(record));
        lines.extend(report::troubles(record, &[]));
        let _ = Stream::Err.lines(lines).await;
    }
    written.with_context(|| format!("cannot write the answer, which `show {}` has", record.run_id))
}
