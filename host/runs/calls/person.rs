//! Puts a request to the person behind the client, for a run with `approvals: "person"`.

use std::sync::Arc;

use tokio::sync::watch;

use super::control::{Actor, control};
use crate::mcp::{Answer, Caller, Question};
use crate::record::{Approvals, PendingRequest, Record, RequestKind};
use crate::runs::Bridge;
use crate::runs::requests::{Control, ControlAction};
use crate::terminal::harmless;

/// True if a request was pending and is no longer, whoever settled it.
pub async fn settle_one(
    bridge: &Arc<Bridge>,
    caller: &Caller,
    views: &[watch::Receiver<Record>],
) -> bool {
    let pending = views.iter().find_map(|view| {
        let record = view.borrow();
        let is_persons = record.settings.approvals == Approvals::Person;
        let request = record.pending_requests.first().filter(|_| is_persons)?;
        Some((view.clone(), record.run_id.clone(), question(&record, request)))
    });
    let Some((mut view, run_id, question)) = pending else { return false };
    let is_gone =
        |record: &Record| !record.pending_requests.iter().any(|it| it.request_id == question.key);
    let mut gone = std::pin::pin!(async { view.wait_for(is_gone).await.is_ok() });
    let answer = tokio::select! {
        biased;
        is_gone = &mut gone => return is_gone,
        answer = caller.ask(&question) => answer,
    };
    let (action, prompt) = match answer {
        Some(Answer::Yes) => (ControlAction::Approve, None),
        Some(Answer::No) => (ControlAction::Deny, None),
        Some(Answer::Words(words)) => (ControlAction::Answer, Some(words)),
        None => return false,
    };
    let request_id = Some(question.key.clone());
    let request = Control { request_id, prompt, ..Control::new(&run_id, action) };
    control(bridge, Actor::Person, request).await.is_ok() && gone.await
}

fn question(record: &Record, request: &PendingRequest) -> Question {
    let (name, cwd) = (record.label.as_ref().unwrap_or(&record.run_id), &record.settings.cwd);
    let is_open = request.kind == RequestKind::Question;
    let wish = if is_open { "asks".into() } else { format!("wants to use {}", request.tool) };
    let message = format!("The run {name}, in {}, {wish}:\n{}", cwd.display(), request.summary);
    Question { key: request.request_id.clone(), message: harmless(&message), is_open }
}
