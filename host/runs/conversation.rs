//! A run's turns: the first prompt, then each piece of guidance, until the agent has settled.

use serde_json::{Value, json};

use super::live::LiveRun;
use super::turns::Turns;
use crate::connection::Session;
use crate::error::{Error, Result};
use crate::plugins::wit::{self, StopScope};
use crate::record::{Ending, Status};
use crate::text;

const MAX_ERROR_CHARS: usize = 2000;

/// What became of a prompt.
enum Turn {
    Ended(wit::Outcome),
    Interrupted,
    /// A live backend did not take it, and the agent did nothing.
    Refused(Error),
}

pub async fn converse(run: &LiveRun, session: &Session, is_goal: bool) -> Result<Ending> {
    let first = run.change_turns(|turns| Ok(turns.take_first()))?.unwrap_or_default();
    let mut turn = take_turn(run, session, first, is_goal).await?;
    let mut has_answer = false;
    loop {
        match turn {
            Turn::Ended(outcome) => match failure_of(&outcome) {
                Some(failed) if !run.turns.borrow().is_interrupted() => return Ok(failed),
                failed => has_answer = failed.is_none(),
            },
            Turn::Interrupted => has_answer = false,
            // Guidance that is refused does not spoil the turn that succeeded before it.
            Turn::Refused(error) if has_answer => {
                run.update(|record| record.control_failed("guide", &error.message));
                run.log("guidance.failed", json!({ "message": error.message }));
            }
            Turn::Refused(error) => return Err(error),
        }
        let Some(guidance) = run.change_turns(|turns| Ok(turns.take_next()))? else {
            return Ok(Ending::COMPLETED);
        };
        run.log("guidance.sent", Value::Null);
        turn = take_turn(run, session, guidance, false).await?;
    }
}

/// One prompt, and the background work that it leaves.
async fn take_turn(run: &LiveRun, session: &Session, text: String, goal: bool) -> Result<Turn> {
    run.update(|record| record.enter(Status::Running, "agent"));
    let work_done = || {
        let record = run.record.borrow();
        (record.usage.model_requests, record.counts.tool_calls)
    };
    let done_before = work_done();
    let mut outcome = tokio::select! {
        biased;
        outcome = session.prompt(wit::Turn { text, goal, extra: String::new() }) => match outcome {
            Err(error) if session.closure().is_none() && work_done() == done_before => {
                return Ok(Turn::Refused(error));
            }
            outcome => outcome?,
        },
        () = run.turns_become(Turns::is_interrupted) => return stop_turn(run, session).await,
    };
    keep_answer(run, &outcome);
    while outcome.background {
        run.update(|record| record.enter(Status::Background, "background"));
        tokio::select! {
            biased;
            () = run.turns_become(Turns::is_interrupted) => return stop_turn(run, session).await,
            () = run.turns_become(Turns::has_guidance) => break,
            later = session.settle() => match later? {
                Some(later) => outcome = later,
                None => break,
            },
        }
        keep_answer(run, &outcome);
    }
    Ok(Turn::Ended(outcome))
}

async fn stop_turn(run: &LiveRun, session: &Session) -> Result<Turn> {
    run.deny_pending("the turn was interrupted");
    session.stop(StopScope::Turn).await?;
    run.update(|record| record.active_tools.clear());
    Ok(Turn::Interrupted)
}

fn keep_answer(run: &LiveRun, outcome: &wit::Outcome) {
    // A turn that failed in silence leaves what the run had said before.
    if let Some(text) =
        outcome.text.as_ref().filter(|text| has_succeeded(outcome) || !text.is_empty())
    {
        run.update(|record| record.set_result(text));
    }
}

fn has_succeeded(outcome: &wit::Outcome) -> bool {
    outcome.ending == wit::Ending::Succeeded
}

fn failure_of(outcome: &wit::Outcome) -> Option<Ending> {
    let reason = match &outcome.ending {
        wit::Ending::Succeeded => return None,
        wit::Ending::Failed(reason) => reason,
        wit::Ending::Stopped => "the backend stopped the turn by itself",
        wit::Ending::Other(other) => &other.name,
    };
    Some(Ending::failed("terminal", text::clip(reason, MAX_ERROR_CHARS)))
}
