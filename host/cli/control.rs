//! `approve`, `deny`, `answer` and `steer`: the person steps in, whichever bridge has the run.

use std::sync::Arc;

use anyhow::{Context, Result, bail};

use super::lookup::RunName;
use super::terminal::{Stream, Tone};
use super::words;
use crate::record::{PendingRequest, Record};
use crate::runs::Bridge;
use crate::runs::calls::{self, Actor};
use crate::runs::requests::{Control, ControlAction};
use crate::text;

#[derive(clap::Args)]
pub struct Pending {
    #[command(flatten)]
    run: RunName,
    /// Which request, if the run has several
    #[arg(long, value_name = "ID")]
    request: Option<String>,
}

#[derive(clap::Args)]
pub struct Steering {
    #[command(flatten)]
    run: RunName,
    /// What to tell the agent
    #[arg(allow_hyphen_values = true)]
    text: String,
    /// Send it once the turn has ended
    #[arg(long, conflicts_with = "interrupt")]
    after_turn: bool,
    /// Stop the turn, and send it
    #[arg(long)]
    interrupt: bool,
}

pub async fn settle(
    bridge: &Arc<Bridge>,
    pending: Pending,
    action: ControlAction,
    prompt: Option<String>,
) -> Result<()> {
    let record = pending.run.view(bridge).await?.borrow().clone();
    calls::check_command(&bridge.settings, &record)?;
    let request = choose(&record, pending.request.as_deref())?;
    let verb = match action {
        ControlAction::Approve => "approved",
        ControlAction::Deny => "denied",
        _ => "answered",
    };
    let control = Control {
        request_id: Some(request.request_id.clone()),
        prompt: prompt.filter(|prompt| !prompt.trim().is_empty()),
        ..Control::new(&record.run_id, action)
    };
    calls::control(bridge, Actor::Person, control).await?;
    let said = format!("{}: {verb} {}: {}", words::name(&record), request.tool, request.summary);
    Ok(Stream::Out.lines(Tone::Plain.lines(&said)).await?)
}

pub async fn steer(bridge: &Arc<Bridge>, steering: Steering) -> Result<()> {
    let record = steering.run.view(bridge).await?.borrow().clone();
    let (action, when) = match (steering.after_turn, steering.interrupt) {
        (true, _) => (ControlAction::Guide, "after its turn"),
        (_, true) => (ControlAction::Interrupt, "in place of its turn"),
        _ => (ControlAction::Steer, "before its next model request"),
    };
    let control = Control { prompt: Some(steering.text), ..Control::new(&record.run_id, action) };
    calls::control(bridge, Actor::Person, control).await?;
    let said = format!("{} gets it {when}", words::name(&record));
    Ok(Stream::Out.lines(Tone::Plain.lines(&said)).await?)
}

fn choose<'a>(record: &'a Record, request_id: Option<&str>) -> Result<&'a PendingRequest> {
    let name = words::name(record);
    match (&record.pending_requests[..], request_id) {
        ([], _) => bail!("{name} has no pending request: it is {}", text::word(&record.status())),
        ([only], None) => Ok(only),
        (several, _) => {
            let line =
                |it: &PendingRequest| format!("\n  {}  {}: {}", it.request_id, it.tool, it.summary);
            let named = several.iter().find(|it| Some(&*it.request_id) == request_id);
            named.with_context(|| {
                let listed: String = several.iter().map(line).collect();
                format!("give --request with one of those that {name} has pending:{listed}")
            })
        }
    }
}
