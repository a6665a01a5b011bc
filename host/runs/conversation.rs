//! A run's turns: the first prompt, then each piece of guidance, until the agent has settled.

use serde_json::Value;

use super::live::LiveRun;
use super::turns::Turns;
use crate::connection::Session;
use crate::error::Result;
use crate::plugins::wit::{self, StopScope};
use crate::record::{Ending, Status};
use crate::text;

const MAX_ERROR_CHARS: usize = 2000;

pub async fn converse(run: &LiveRun, session: &Session, is_goal: bool) -> Result<Ending> {
    let first = run.change_turns(|turns| Ok(turns.take_first()))?.unwrap_or_default();
    let mut outcome = take_turn(run, session, first, is_goal).await?;
    loop {
        if let Some(failed) =
            outcome.as_ref().and_then(failure_of).filter(|_| !run.turns.borrow().is_interrupted())
        {
            return Ok(failed);
        }
        let Some(guidance) = run.change_turns(|turns| Ok(turns.take_next()))? else {
            return Ok(Ending::COMPLETED);
        };
        run.log("guidance.sent", Value::Null);
        match take_turn(run, session, guidance, false).await {
            Ok(next) => outcome = next,
            // Guidance that a live backend refuses does not spoil the turn that succeeded before it.
            Err(error)
                if session.closure().is_none() && outcome.as_ref().is_some_and(has_succeeded) =>
            {
                run.update(|record| record.control_failed("guide", &error.message));
                run.log("guidance.failed", serde_json::json!({ "message": error.message }));
            }
            Err(error) => return Err(error),
        }
    }
}

/// One prompt, and the background work that it leaves. `None` if it was interrupted.
async fn take_turn(
    run: &LiveRun,
    session: &Session,
    text: String,
    goal: bool,
) -> Result<Option<wit::Outcome>> {
    run.update(|record| record.enter(Status::Running, "agent"));
    let mut outcome = tokio::select! {
        biased;
        outcome = session.prompt(wit::Turn { text, goal, extra: String::new() }) => outcome?,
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
    Ok(Some(outcome))
}

async fn stop_turn(run: &LiveRun, session: &Session) -> Result<Option<wit::Outcome>> {
    run.deny_pending("the turn was interrupted");
    session.stop(StopScope::Turn).await?;
    run.update(|record| record.active_tools.clear());
    Ok(None)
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
