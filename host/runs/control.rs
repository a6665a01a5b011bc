//! `agent-control`: guiding, stopping and answering a run.

use std::sync::Arc;

use serde_json::{Value, json};

use super::Bridge;
use super::live::{LiveRun, Stop};
use super::peers::Call;
use super::requests::{Control, ControlAction};
use super::validation::check_text;
use super::views::Whereabouts;
use crate::error::{Code, Result, refuse};
use crate::record::snapshot::{self, Object, Page};
use crate::record::{self, Record};
use crate::text;

impl Bridge {
    pub async fn control(self: &Arc<Self>, request: Control) -> Result<Object> {
        let run = match self.locate(&request.run_id, || Call::Control(request.clone())).await? {
            Whereabouts::Here(run) => run,
            Whereabouts::Answered(reply) => return Ok(reply),
            Whereabouts::Finished(record) => {
                check_guards(&request, &record)?;
                if request.action != ControlAction::Cancel {
                    let status = text::word(&record.stage);
                    refuse!(RunTerminal, "the run is {status}; start a new one with its threadId");
                }
                return Ok(snapshot::full(&record, &[], Page::default()));
            }
        };
        check_guards(&request, &run.record.borrow())?;
        let name = text::word(&request.action);
        if request.action != ControlAction::Cancel && !run.backend.capabilities().has_control(&name)
        {
            refuse!(
                UnsupportedCapability,
                "{} has no {name}; agent-config lists its controls",
                run.backend.name
            );
        }
        let result = perform(&run, request, name).await?;
        let mut snapshot = run.snapshot(Page::default());
        snapshot.extend(result.map(|result| ("controlResult".into(), result)));
        Ok(snapshot)
    }
}

async fn perform(run: &LiveRun, request: Control, name: String) -> Result<Option<Value>> {
    use ControlAction::*;
    match request.action {
        Guide => guide(run, check_text("prompt", request.prompt)?)?,
        Steer => steer(run, check_text("prompt", request.prompt)?).await?,
        Interrupt => {
            let prompt = check_text("prompt", request.prompt)?;
            run.note_dropped(run.change_turns(|turns| turns.interrupt(prompt))?);
            run.log("guidance.queued", json!({ "interrupt": true }));
        }
        Cancel => {
            let has_no_process = run.session.lock().is_none();
            run.stop(Stop::Cancel);
            if has_no_process {
                run.finished().await;
            }
        }
        Approve | Deny | Answer => {
            let text = request.prompt.filter(|text| !text.trim().is_empty());
            let text = text.map(|text| check_text("prompt", Some(text))).transpose()?;
            run.settle(&check_text("requestId", request.request_id)?, request.action, text)?;
        }
        CancelBackground => {
            let arguments = json!({ "taskId": check_text("taskId", request.task_id)? });
            return native(run, name, &arguments).await.map(Some);
        }
        PauseGoal | ResumeGoal => return native(run, name, &json!({})).await.map(Some),
    }
    Ok(None)
}

fn guide(run: &LiveRun, text: String) -> Result<()> {
    run.change_turns(|turns| turns.guide(text))?;
    run.log("guidance.queued", Value::Null);
    Ok(())
}

async fn steer(run: &LiveRun, text: String) -> Result<()> {
    if run.change_turns(|turns| turns.add_to_first(&text))? {
        run.log("guidance.queued", json!({ "steer": true }));
        return Ok(());
    }
    let session = run.working_session().filter(|_| !run.turns.borrow().is_interrupted());
    let Some(session) = session else { return guide(run, text) };
    match session.steer(text.clone()).await {
        Ok(()) if run.is_stopping() => Ok(()),
        Ok(()) => {
            run.log("guidance.sent", json!({ "steer": true }));
            Ok(())
        }
        // The turn has just ended, so the next model request is a new turn's.
        Err(error) if error.code == Code::SessionNotReady || run.is_stopping() => guide(run, text),
        Err(error) => Err(error),
    }
}

async fn native(run: &LiveRun, name: String, arguments: &Value) -> Result<Value> {
    let Some(session) = run.working_session() else {
        refuse!(
            SessionNotReady,
            "the run's agent is not at work, so it cannot {name}; see its status"
        );
    };
    Ok(record::bounded(record::parse(&session.control(name, arguments.to_string()).await?)))
}

fn check_guards(request: &Control, record: &Record) -> Result<()> {
    let (revision, status) = (record.revision, text::word(&record.status()));
    let is_stale = request.if_revision.is_some_and(|expected| expected != revision)
        || request.if_status.as_ref().is_some_and(|expected| *expected != status);
    if is_stale {
        refuse!(
            StaleControl,
            "the run is now {status} at revision {revision}; look again before deciding"
        );
    }
    Ok(())
}
