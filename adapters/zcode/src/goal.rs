//! Durable goals. ZCode alternates turns with a check, so no turn's end is the goal's.
//!
//! Controls only change the run's intent. One loop makes ZCode's goal agree with it.

use adapter_sdk::{Activity, Ending, Event, Failure, Outcome, Result, Value, json};
use serde::Deserialize;

use crate::report;
use crate::run::Run;
use crate::state::{Intent, State};
use crate::wire::{Check, Snapshot};

/// How long a control waits to see its effect. The intent holds either way.
const CONTROL_LIMIT_MS: u64 = 20_000;
/// How soon to stop a turn again that has not yet given way to a pause.
const PAUSE_REPEAT_MS: u64 = 250;
/// How ZCode's reason begins when it passes a check whose answer it could not use.
const UNUSABLE_ANSWERS: [&str; 2] = [
    "The completion verifier did not return valid JSON",
    "The completion verifier attempted to call tools",
];

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct GoalReply {
    response: Value,
    snapshot: Snapshot,
    started_turn: Option<bool>,
}

impl Run {
    pub async fn set_goal(&self, objective: &str) -> Result<Outcome> {
        self.state.update(|state| {
            (state.intent, state.last_check) = (Intent::Pursue, None);
            (state.own_outcome, state.later_outcome) = (None, None);
        });
        self.unless_lost(self.start_goal(json!({"action": "set", "objective": objective}))).await?;
        self.pursue_goal().await
    }

    /// Sees the goal to its end, through pauses and through restarts of the app-server.
    pub async fn pursue_goal(&self) -> Result<Outcome> {
        self.state.update(|state| state.follows_goal = true);
        let ending = loop {
            let losses = self.state.read(|state| state.losses);
            match self.unless_lost(self.follow_goal()).await {
                Err(_) if self.state.read(|state| state.losses != losses) => {
                    self.state.update(|state| {
                        if state.intent == Intent::Pursue {
                            state.intent = Intent::Resume;
                        }
                    });
                }
                ending => break ending?,
            }
        };
        let last = self.state.update(|state| {
            (state.intent, state.follows_goal) = (Intent::None, false);
            state.later_outcome.take().or(state.own_outcome.take())
        });
        let outcome = Outcome::new(ending, last.and_then(|outcome| outcome.text));
        self.state.update(|state| state.own_outcome = Some(outcome.clone()));
        Ok(outcome)
    }

    pub async fn pause_goal(&self) -> Result<Value> {
        self.intend(Intent::Pause, "goal.pause")?;
        self.goal_once(|state| !state.goal_is_active() && !state.is_in_foreground()).await
    }

    pub async fn resume_goal(&self) -> Result<Value> {
        if self.state.read(|state| state.intent != Intent::Pursue) {
            self.intend(Intent::Resume, "goal.resume")?;
        }
        self.goal_once(State::goal_is_active).await
    }

    /// Pauses ZCode's goal, whoever set it.
    pub async fn suspend_goal(&self) -> Result<()> {
        let reply: GoalReply = self.call("session/goal", json!({"action": "pause"})).await?;
        self.take_goal(reply.snapshot.session.target);
        match self.state.read(State::goal_is_active) {
            true => Err(Failure::backend("ZCode did not pause the session's goal")),
            false => Ok(()),
        }
    }

    fn intend(&self, intent: Intent, event: &str) -> Result<()> {
        if self.state.read(|state| state.intent == Intent::None) {
            return Err(Failure::invalid("this run has no unfinished goal: start one with `goal`"));
        }
        self.change(|state| state.intent = intent);
        self.emit(Event::named(event, &json!({})));
        Ok(())
    }

    async fn goal_once(&self, condition: impl Fn(&State) -> bool) -> Result<Value> {
        let is_settled = self.until(|state| condition(state) || state.intent == Intent::None);
        self.host.within(CONTROL_LIMIT_MS, is_settled).await;
        if self.state.read(|state| state.follows_goal) {
            self.report_activity();
        }
        Ok(json!({"goal": self.state.read(report::goal)}))
    }

    async fn start_goal(&self, params: Value) -> Result<()> {
        let reply: GoalReply = self.begin("session/goal", params).await?;
        if reply.started_turn == Some(false) {
            self.change(|state| state.busy = false);
            self.read().await?;
            return Err(Failure::backend(format!(
                "ZCode did not start the goal: {}",
                reply.response
            )));
        }
        Ok(())
    }

    async fn follow_goal(&self) -> Result<Ending> {
        loop {
            self.until(|state| !state.halting).await;
            let changes = self.read().await?;
            let (status, intent, is_halting, is_working) = self.state.read(|state| {
                let status = state.goal_status().unwrap_or_default().to_owned();
                (status, state.intent, state.halting, state.is_in_foreground())
            });
            let changed = self.until(|state| state.changes != changes);
            self.report_activity();
            match (status.as_str(), intent) {
                _ if is_halting => {}
                ("active", Intent::Pause) => self.suspend_goal().await?,
                ("paused", Intent::Pause) if is_working => {
                    self.abort_turn();
                    self.host.within(PAUSE_REPEAT_MS, changed).await;
                }
                ("paused", Intent::Pause) => changed.await,
                ("active" | "paused", Intent::Resume) if !is_working => {
                    self.state.update(|state| state.intent = Intent::Pursue);
                    self.start_goal(json!({"action": "resume"})).await?;
                }
                ("active", _) => {
                    if !self.await_news(changes).await {
                        self.suspend_goal().await?;
                        return Ok(self.give_up("the goal stalled, and is now paused"));
                    }
                }
                _ if is_working => drop(self.await_news(changes).await),
                ("complete", _) if self.state.read(|it| it.last_check.iter().any(is_broken)) => {
                    return Ok(
                        self.give_up("the goal may not be met, as ZCode's check of it broke")
                    );
                }
                ("complete", _) => return Ok(Ending::Succeeded),
                ("paused", _) => return Ok(self.give_up("ZCode paused the goal")),
                ("budget_limited", _) => return Ok(self.give_up("the goal used up its budget")),
                _ => return Ok(self.give_up("ZCode no longer has the goal")),
            }
        }
    }

    fn report_activity(&self) {
        let activity = self.state.read(|state| match state.intent {
            _ if state.is_in_foreground() => Activity::Working,
            Intent::Pause if !state.goal_is_active() => Activity::Paused,
            _ if state.running_jobs().next().is_some() => Activity::Background,
            _ => Activity::Working,
        });
        if self.progress.borrow_mut().is_new_activity(&activity) {
            self.emit(Event::Activity(activity));
        }
    }

    fn give_up(&self, what: &str) -> Ending {
        let cause = self.state.read(|state| match &state.later_outcome {
            Some(Outcome { ending: Ending::Failed(cause), .. }) => Some(cause.clone()),
            _ => state.verdict().map(|verdict| verdict.reason.clone()),
        });
        Ending::Failed(cause.map_or(what.into(), |cause| format!("{what}: {cause}")))
    }
}

/// ZCode counts such a check as passed.
fn is_broken(check: &Check) -> bool {
    let reason = check.verification.as_ref().map_or("", |verdict| &verdict.reason);
    check.status == "failed_closed" || UNUSABLE_ANSWERS.iter().any(|lead| reason.starts_with(lead))
}
