//! `cancel`: stops runs, whichever bridges have them.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::sync::watch;

use super::lookup::RunNames;
use super::terminal::{Stream, Tone};
use super::words;
use crate::record::Record;
use crate::runs::Bridge;
use crate::runs::calls::{self, Actor};
use crate::runs::requests::{Control, ControlAction};

/// An agent is killed long before this, but measuring a large checkout's changes takes time too.
const END_LIMIT: Duration = Duration::from_secs(120);

/// All at once, or one that is queued behind another would begin.
pub async fn run(bridge: &Arc<Bridge>, names: RunNames) -> Result<()> {
    let cancels = names.views(bridge).await?.into_iter().map(|view| cancel(bridge, view));
    futures::future::join_all(cancels).await.into_iter().collect()
}

async fn cancel(bridge: &Arc<Bridge>, mut view: watch::Receiver<Record>) -> Result<()> {
    let before = view.borrow().clone();
    calls::control(bridge, Actor::Person, Control::new(&before.run_id, ControlAction::Cancel))
        .await?;
    let ended = tokio::time::timeout(END_LIMIT, view.wait_for(Record::is_terminal)).await;
    let ended = ended.ok().and_then(|ended| Some(ended.ok()?.clone()));
    let record = ended.context("the run was told to stop, but has not ended yet; see `show`")?;
    let verb = if before.is_terminal() { "had already ended:" } else { "is" };
    let line =
        vec![Tone::Plain.of(format!("{} {verb} ", words::name(&record))), words::status(&record)];
    Ok(Stream::Out.lines([line]).await?)
}
