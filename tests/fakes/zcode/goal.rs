//! Durable goals: turns alternate with a check until the goal is met.
//!
//! The check goes by the last answer. `unfinished` earns another turn, `stuck` fails the check
//! with no next step, `spent` uses up the budget, and anything else passes. So do `broken`, whose
//! check fails with an error, and `garbled`, whose check gets an answer that is no JSON.

use std::sync::Arc;

use bridge_tests::merged;
use serde_json::{Value, json};

use crate::jobs::Job;
use crate::session::Session;
use crate::store::Kind;
use crate::turn::{self, Agent, Ending};
use crate::wire::{Abort, Reply};
use crate::{new_id, text};

pub fn manage(session: &Arc<Session>, params: &Value) -> Reply {
    let action = text(&params["action"]);
    if action != "pause" {
        session.require_idle()?;
    }
    let exists = session.state().record.goal.is_some();
    let input = match action {
        "set" | "replace" => {
            let goal = json!({"targetId": new_id("target"), "objective": params["objective"]});
            session.change(|record| record.goal = Some(goal));
            Some(text(&params["objective"]).to_owned())
        }
        "resume" if exists => Some("Go on with the goal".to_owned()),
        "pause" if exists => {
            set_status(session, "paused");
            session.state().work.iter().for_each(Abort::raise);
            None
        }
        "clear" => session.change(|record| record.goal.take()).and(None),
        _ => None,
    };
    let starts = input.is_some() && !session.state().planning;
    if let Some(input) = input {
        set_status(session, "active");
        if starts {
            session.begin(move |session, abort| match take_turn(session, &input, abort) {
                true if pursue(session, abort) => "goal_continuation_completed",
                _ => "goal_continuation_failed",
            })?;
        }
    }
    session.announce(&format!("goal_{action}"));
    Ok(json!({"response": "", "snapshot": session.snapshot(usize::MAX), "startedTurn": starts}))
}

pub fn is_active(session: &Session) -> bool {
    session.state().record.goal.as_ref().is_some_and(|goal| goal["status"] == "active")
}

/// Events spell the goal's id `targetID`, and snapshots `targetId`.
pub fn set_status(session: &Session, status: &str) {
    let mut state = session.state();
    let goal = state.record.goal.as_mut().expect("there is a goal");
    goal["status"] = json!(status);
    let target =
        json!({"targetID": goal["targetId"], "objective": goal["objective"], "status": status});
    state.record.save();
    state.emit("session.updated", json!({"action": "status_updated", "target": target}));
}

/// Goes on after a turn, while the goal is active and no job is to be waited for.
/// False if a turn did not succeed.
pub fn pursue(session: &Arc<Session>, abort: &Abort) -> bool {
    while is_active(session) && !session.state().jobs.iter().any(Job::is_running) {
        match check(session, abort).as_deref() {
            None => return false,
            Some("unfinished") if !take_turn(session, "Take the next step", abort) => return false,
            Some("unfinished") => {}
            Some("stuck") => break,
            Some("spent") => set_status(session, "budget_limited"),
            Some(_) => set_status(session, "complete"),
        }
    }
    true
}

fn take_turn(session: &Arc<Session>, input: &str, abort: &Abort) -> bool {
    let origin = json!({"inputSource": "goal-continuation"});
    matches!(turn::take(session, Kind::Synthetic, input, origin, abort), Ending::Answered(_))
}

/// The answer that was checked, unless the check was cut short. No turn is active meanwhile.
fn check(session: &Arc<Session>, abort: &Abort) -> Option<String> {
    let answer = session.state().record.messages.last()?.text.clone();
    let id = json!({"verificationId": new_id("verification")});
    let report = |more: Value| session.emit("session.updated", merged(id.clone(), more));
    report(json!({"status": "started"}));
    let asked = Agent::new(session, abort, None).ask_model("goal_check", &[], Some("Is it met?"));
    if asked.is_err() || !is_active(session) {
        report(json!({"status": "cancelled"}));
        return None;
    }
    let passed = !matches!(answer.as_str(), "unfinished" | "stuck" | "spent");
    let (status, reason) = match answer.as_str() {
        "broken" => ("failed_closed", "Completion verifier request failed".into()),
        "garbled" => ("completed", "The completion verifier did not return valid JSON.".into()),
        _ => ("completed", format!("the answer was {answer}")),
    };
    report(json!({"status": status, "verification": {"passed": passed, "reason": reason}}));
    Some(answer)
}
