//! `agent-control`: guiding, stopping and answering a run.

use std::sync::Arc;

use serde::Serialize;
use serde_json::{Value, json};

use super::{Reply, reach};
use crate::error::{Code, Result, refuse};
use crate::record::snapshot::{Page, Snapshot};
use crate::record::{self, Approvals, Status};
use crate::runs::Bridge;
use crate::runs::handle::{Handle, Precondition};
use crate::runs::life::{self, Event, Stop, Urgency};
use crate::runs::plan::validation::check_text;
use crate::runs::registry::peers::Call;
use crate::runs::registry::{Whereabouts, refuse_unreachable};
use crate::runs::requests::{Control, ControlAction};
use crate::text;

const MAX_ACTION_CHARS: usize = 80;

#[derive(Clone, Copy, PartialEq)]
pub enum Actor {
    /// Whatever calls the tools.
    Model,
    Person,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Controlled {
    #[serde(flatten)]
    run: Snapshot,
    #[serde(skip_serializing_if = "Option::is_none")]
    control_result: Option<Value>,
}

pub async fn control(
    bridge: &Arc<Bridge>,
    actor: Actor,
    request: Control,
) -> Result<Reply<Controlled>> {
    use ControlAction::{Answer, Approve, Deny};
    let record = bridge.registry.find(&request.run_id).await?;
    reach::check_command(&bridge.settings, &record)?;
    let is_persons = record.settings.approvals == Approvals::Person;
    if is_persons && actor == Actor::Model && matches!(request.action, Approve | Deny | Answer) {
        refuse!(
            UnsupportedCapability,
            "only the person settles this run's requests: in this client during agent-wait, or \
             with `coder-mcp-bridge approve {}`",
            record.run_id
        );
    }
    vetted(bridge, Control { run_id: record.run_id, ..request }).await
}

/// For a caller who may control the run.
pub async fn vetted(bridge: &Arc<Bridge>, request: Control) -> Result<Reply<Controlled>> {
    let precondition =
        Precondition { revision: request.if_revision, status: request.if_status.clone() };
    let found = bridge.registry.find(&request.run_id).await?;
    let (record, control_result) =
        match bridge.registry.locate(found, Call::Control(request.clone())).await? {
            Whereabouts::Answered(reply) => return Ok(Reply::Forwarded(reply)),
            Whereabouts::Unreachable(record) => return refuse_unreachable(&record),
            Whereabouts::Here(run) => {
                let result = perform(bridge, &run, precondition, request).await?;
                (run.current(), result)
            }
            Whereabouts::Finished(record) => {
                precondition.check(&record)?;
                if request.action != ControlAction::Cancel {
                    let status = text::word(&record.stage);
                    refuse!(RunTerminal, "the run is {status}; start a new one with its threadId");
                }
                (*record, None)
            }
        };
    let run = Snapshot::of(&record, bridge.registry.blockers(&record).await, Page::default());
    Ok(Reply::Own(Controlled { run, control_result }))
}

async fn perform(
    bridge: &Bridge,
    run: &Handle,
    precondition: Precondition,
    request: Control,
) -> Result<Option<Value>> {
    use ControlAction::*;
    let name = text::word(&request.action);
    if request.action != Cancel && !run.backend.capabilities().has_control(&name) {
        precondition.check(&run.record.borrow())?;
        let backends = bridge.plugins.catalog().await?.backends;
        let is_known = backends.iter().any(|backend| backend.capabilities().has_control(&name));
        let code = if is_known { Code::UnsupportedCapability } else { Code::InvalidParams };
        let (backend, name) = (&run.backend.name, text::clip(&name, MAX_ACTION_CHARS));
        return Err(code.error(format_args!(
            "{backend} has no action {name}; agent-config lists its controls"
        )));
    }
    let text = || check_text("prompt", request.prompt.clone());
    let settle = |reply| {
        Result::Ok(Event::Settle {
            request_id: check_text("requestId", request.request_id.clone())?,
            reply,
        })
    };
    let event = match request.action {
        Guide => Event::Guide(text()?, Urgency::AfterTurn),
        Interrupt => Event::Guide(text()?, Urgency::Interrupt),
        Steer => return steer(run, precondition, text()?).await.map(|()| None),
        Cancel => return cancel(run, precondition).await.map(|()| None),
        Approve => settle(life::Reply::Approve)?,
        Deny if request.prompt.is_none() => settle(life::Reply::Deny("the user denied it".into()))?,
        Deny => settle(life::Reply::Deny(text()?))?,
        Answer => settle(life::Reply::Answer(text()?))?,
        Native(_) => return native(run, precondition, name, &request).await.map(Some),
    };
    run.ask(precondition, event).await.map(|()| None)
}

async fn cancel(run: &Handle, precondition: Precondition) -> Result<()> {
    let has_no_process = run.record.borrow().stage == Status::Queued;
    match run.ask(precondition, Event::Stop(Stop::Cancel)).await {
        Err(error) if error.code != Code::RunTerminal => return Err(error),
        _ if has_no_process => drop(run.ended().await),
        _ => {}
    }
    Ok(())
}

async fn steer(run: &Handle, precondition: Precondition, text: String) -> Result<()> {
    let Some(session) = run.borrow(precondition.clone()).await?.session else {
        return run.ask(precondition, Event::Guide(text, Urgency::Steer)).await;
    };
    let Err(error) = session.steer(text.clone()).await else {
        let _ = run.ask(Precondition::default(), Event::Steered(text)).await;
        return Ok(());
    };
    // If the turn has just ended, the next model request is a new turn's.
    let is_at_work =
        run.borrow(Precondition::default()).await.is_ok_and(|loan| loan.session.is_some());
    if error.code != Code::SessionNotReady && is_at_work {
        return Err(error);
    }
    run.ask(Precondition::default(), Event::Guide(text, Urgency::Steer)).await
}

async fn native(
    run: &Handle,
    precondition: Precondition,
    name: String,
    request: &Control,
) -> Result<Value> {
    let Some(session) = run.borrow(precondition).await?.session else {
        refuse!(
            SessionNotReady,
            "the run's agent is not at work, so it cannot {name}; see its status"
        );
    };
    let mut arguments = json!({});
    for (key, value) in [("taskId", &request.task_id), ("prompt", &request.prompt)] {
        if value.is_some() {
            arguments[key] = check_text(key, value.clone())?.into();
        }
    }
    let answer = session.control(name, arguments.to_string()).await?;
    let _ = run.ask(Precondition::default(), Event::Tick).await;
    Ok(record::bounded(record::parse(&answer)))
}
