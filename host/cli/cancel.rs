//! `cancel`: stops a run, whichever bridge has it.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};

use super::lookup::RunName;
use super::terminal::{Stream, Tone};
use super::words;
use crate::record::Record;
use crate::runs::Bridge;
use crate::runs::requests::{Control, ControlAction};

/// An agent is killed long before this, but measuring a large checkout's changes takes time too.
const END_LIMIT: Duration = Duration::from_secs(120);

pub async fn run(bridge: &Arc<Bridge>, name: RunName) -> Result<()> {
    let mut view = name.view(bridge).await?;
    let before = view.borrow().clone();
    bridge.control(Control::new(&before.run_id, ControlAction::Cancel)).await?;
    let ended = tokio::time::timeout(END_LIMIT, view.wait_for(Record::is_terminal)).await;
    let ended = ended.ok().and_then(|ended| Some(ended.ok()?.clone()));
    let record = ended.context("the run was told to stop, but has not ended yet; see `show`")?;
    let verb = if before.is_terminal() { "had already ended:" } else { "is" };
    let line =
        vec![Tone::Plain.of(format!("{} {verb} ", words::name(&record))), words::status(&record)];
    Ok(Stream::Out.lines([line]).await?)
}
