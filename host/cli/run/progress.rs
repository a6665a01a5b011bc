//! What standard error shows while the run lasts. Failing to write there stops nothing.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::sync::watch;

use super::approvals::Approvals;
use crate::cli::report::{self, EventCursor};
use crate::cli::terminal::{Stream, Tone};
use crate::cli::words;
use crate::record::Record;
use crate::runs::Bridge;

/// The status line counts seconds.
const TICK: Duration = Duration::from_secs(1);
/// A busy run is drawn at most this often, and its end at once.
const FRAME: Duration = Duration::from_millis(25);

pub struct Progress {
    is_quiet: bool,
    cursor: EventCursor,
    approvals: Approvals,
}

impl Progress {
    pub fn new(bridge: &Arc<Bridge>, is_quiet: bool, asks: bool) -> Self {
        Self { is_quiet, cursor: EventCursor::default(), approvals: Approvals::new(bridge, asks) }
    }

    /// Gives the run's last record.
    pub async fn follow(mut self, mut view: watch::Receiver<Record>) -> Result<Record> {
        let mut end = view.clone();
        loop {
            let _ = tokio::time::timeout(FRAME, end.wait_for(Record::is_terminal)).await;
            let record = view.borrow_and_update().clone();
            // Nothing is drawn over a reply that is being typed.
            if !self.approvals.is_still_asking(&record).await {
                self.draw(&record).await;
                self.approvals.ask(&record).await;
            }
            if record.is_terminal() {
                return Ok(record);
            }
            tokio::select! {
                changed = view.changed() => changed.context("the run can no longer be followed")?,
                reply = self.approvals.reply() => self.approvals.settle(&record.run_id, reply).await,
                () = tokio::time::sleep(TICK) => {}
            }
        }
    }

    async fn draw(&mut self, record: &Record) {
        if self.is_quiet {
            return;
        }
        let (_, events) = self.cursor.advance(record);
        let events = events.into_iter().filter(|event| report::is_notable(event));
        let _ = Stream::Err.redraw(&[]).await;
        let _ = Stream::Err.lines(events.map(report::event)).await;
        let is_live = !record.is_terminal() && record.pending_requests.is_empty();
        if let Some(width) = Stream::Err.width().filter(|_| is_live && Stream::Err.is_screen()) {
            let (id, spending) = (words::short_id(&record.run_id), words::spending(record));
            let status = Tone::Faint.of(format!("{id}  {spending}  {}", record.activity()));
            // A line that wrapped could not be redrawn, and the terminal may add "^C".
            let _ = Stream::Err.redraw(&[status.cut_to(width.saturating_sub(3))]).await;
        }
    }
}
