//! `logs`: a run's events.

use anyhow::{Context, Result};

use super::lookup::RunName;
use super::report::{self, EventCursor};
use super::terminal::{Stream, Tone};
use super::words;
use crate::runs::Bridge;

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    run: RunName,
    /// Keep printing events until the run ends
    #[arg(short, long)]
    follow: bool,
    /// Print each event as a line of JSON
    #[arg(long)]
    json: bool,
}

pub async fn run(bridge: &Bridge, options: Options) -> Result<()> {
    let (mut view, mut cursor) = (options.run.view(bridge).await?, EventCursor::default());
    loop {
        let record = view.borrow_and_update().clone();
        let (missed, events) = cursor.advance(&record);
        if missed > 0 {
            let notice = format!("({} no longer kept)", words::counted(missed, "event"));
            Stream::Err.lines(Tone::Faint.lines(&notice)).await?;
        }
        let line = |event| match options.json {
            true => serde_json::to_string(event).map(|json| vec![Tone::Plain.of(json)]),
            false => Ok(report::event(event)),
        };
        Stream::Out.lines(events.into_iter().map(line).collect::<Result<Vec<_>, _>>()?).await?;
        if !options.follow || record.is_terminal() {
            return Ok(());
        }
        view.changed().await.context("the run can no longer be followed; see `show`")?;
    }
}
