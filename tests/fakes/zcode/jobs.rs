//! Background jobs, subagents, and the turns that ZCode starts when one ends.

use std::sync::Arc;
use std::thread;
use std::time::Duration;

use bridge_tests::{Step, merged};
use serde_json::{Value, json};

use crate::session::Session;
use crate::store::Kind;
use crate::tools::Told;
use crate::turn::{self, Agent, Ending};
use crate::wire::{Abort, TICK};
use crate::{goal, is_new, new_id, text};

/// For this long after a job's end, the session looks as if all its work were done.
const WAKE_DELAY: Duration = Duration::from_millis(100);

pub struct Job {
    pub info: Value,
    pub abort: Abort,
}

impl Job {
    pub fn is_running(&self) -> bool {
        self.info["status"] == "running"
    }
}

/// Runs `work`, which returns the job's last status, and gives what the model is told.
pub fn start(
    session: &Arc<Session>,
    info: Value,
    work: impl FnOnce(&Abort) -> &'static str + Send + 'static,
) -> String {
    let (id, abort) = (new_id("task"), Abort::default());
    let info = merged(info, json!({"taskId": id, "status": "running", "cancellable": true}));
    let mut state = session.state();
    let index = state.jobs.len();
    state.jobs.push(Job { info: info.clone(), abort: abort.clone() });
    state.emit("session.updated", info);
    drop(state);
    let session = session.clone();
    thread::spawn(move || {
        let status = work(&abort);
        let mut state = session.state();
        state.jobs[index].info["status"] = json!(status);
        let info = state.jobs[index].info.clone();
        state.emit("session.updated", info);
        drop(state);
        thread::sleep(WAKE_DELAY);
        wake(&session, status);
    });
    format!("Running in the background as {id}")
}

pub fn cancel(session: &Session, id: &str) -> Value {
    let mut cancelled = false;
    loop {
        let state = session.state();
        let Some(job) = state.jobs.iter().find(|job| job.info["taskId"] == id) else {
            let reason = "background_task_not_found";
            return json!({"taskId": id, "cancelled": false, "status": "lost", "reason": reason});
        };
        if !job.is_running() {
            return json!({"taskId": id, "cancelled": cancelled, "status": job.info["status"]});
        }
        job.abort.raise();
        cancelled = true;
        drop(state);
        thread::sleep(TICK);
    }
}

/// The `Agent` tool. The new generation runs every subagent as a job.
pub fn delegate(parent: &Agent, input: &Value) -> Told {
    let (session, task) = (parent.session.clone(), input.clone());
    if !is_new() {
        return Ok(run_subagent(&session, &task, &parent.abort).1);
    }
    let info = json!({"taskKind": "subagent", "description": input["description"]});
    Ok(start(&parent.session, info, move |abort| run_subagent(&session, &task, abort).0))
}

/// Its status as a job, and its answer.
fn run_subagent(session: &Arc<Session>, task: &Value, abort: &Abort) -> (&'static str, String) {
    let child = new_id("sess_subagent");
    let kind = task["subagent_type"].as_str().unwrap_or("general-purpose");
    let identity = json!({"agentId": new_id("agent"), "agentType": kind, "childSessionId": child});
    let report = |more: Value| session.emit("session.updated", merged(identity.clone(), more));
    let entry = json!({"childSessionId": child, "title": task["description"], "status": "running"});
    let mut state = session.state();
    let index = state.subagents.len();
    state.subagents.push(entry);
    drop(state);
    report(json!({"description": task["description"], "status": "running"}));

    let mut agent = Agent::new(session, abort, Some(identity.clone()));
    let (status, listed, answer) = match agent.answer(Kind::User, text(&task["prompt"])) {
        Ending::Answered(answer) => ("completed", "success", answer),
        Ending::Cancelled => ("cancelled", "cancelled", String::new()),
        Ending::Failed(reason) => ("failed", "failed", reason),
    };
    report(json!({"status": status, "totalTokens": agent.requests * Step::TOKENS}));
    session.state().subagents[index]["status"] = json!(listed);
    (status, answer)
}

/// No `state.updated` marks the end of this turn, and `session/stop` does not reach it.
fn wake(session: &Arc<Session>, status: &str) {
    if session.state().closed {
        return;
    }
    let (origin, abort) = (json!({"inputSource": "background_task"}), Abort::default());
    let notice = format!("A background job ended as {status}");
    if let Ending::Answered(_) = turn::take(session, Kind::Synthetic, &notice, origin, &abort) {
        goal::pursue(session, &abort);
    }
}
