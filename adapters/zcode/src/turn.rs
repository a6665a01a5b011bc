//! Prompts, the background work that they leave, and stopping both.

use std::pin::pin;

use adapter_sdk::futures::future::{Either, select};
use adapter_sdk::json::Ignored;
use adapter_sdk::{Ending, Event, Failure, Outcome, Result, Turn, Value, json};

use crate::report;
use crate::run::Run;
use crate::server::{self, Generation};
use crate::state::{Intent, State};
use crate::wire::Snapshot;

/// How long ZCode may stay busy after our turn's last event before that is no longer awaited.
const WIND_DOWN_MS: u64 = 10_000;
/// A stop can overtake the work that it is meant for, so it is repeated.
const STOP_REPEAT_MS: u64 = 250;
/// After this long the session is closed instead, in time for the host's limit of 5 s.
const CLOSE_AFTER_MS: u64 = 3000;
/// ZCode takes no system prompt, so the host's notice follows a run's first prompt after this.
pub const NOTICE_MARK: &str = "\n\nA note from the bridge that runs you: ";

impl Run {
    pub async fn prompt(&self, turn: Turn) -> Result<Outcome> {
        let work = async {
            let outcome = match turn.goal {
                true => self.set_goal(&turn.text).await?,
                false => self.unless_lost(self.send(&turn.text)).await?,
            };
            // A prompt that interrupted the goal is followed by the rest of it.
            let has_goal = self.state.read(|state| state.intent != Intent::None);
            match has_goal && matches!(outcome.ending, Ending::Succeeded) {
                true => self.pursue_goal().await,
                false => Ok(outcome),
            }
        };
        let stops = self.state.read(|state| state.stops);
        let stopped = self.until(|state| state.stops != stops);
        let finished = async {
            let outcome = work.await?;
            self.unless_lost(self.conclude(outcome.clone())).await.or_else(|failure| {
                // The answer stands unless there is work whose end can no longer be seen.
                let is_resting = self.state.read(|state| state.is_resting(self.host.now_ms()));
                if is_resting { Ok(outcome) } else { Err(failure) }
            })
        };
        let result = match select(pin!(stopped), pin!(finished)).await {
            Either::Left(_) => Ok(Outcome::stopped()),
            Either::Right((result, _)) => result,
        };
        self.state.update(|state| state.follows_goal = false);
        result
    }

    pub async fn settle(&self) -> Result<Option<Outcome>> {
        let stops = self.state.read(|state| state.stops);
        let stopped = self.until(|state| state.stops != stops);
        match select(pin!(stopped), pin!(self.unless_lost(self.rest()))).await {
            Either::Left(_) => return Ok(None),
            Either::Right((rested, _)) => rested?,
        }
        self.report_session_usage().await;
        Ok(self.state.read(|state| match &state.own_outcome {
            Some(Outcome { ending: Ending::Failed(_), .. }) => None,
            _ => state.later_outcome.clone(),
        }))
    }

    pub async fn stop(&self, everything: bool) -> Result<()> {
        self.state.update(|state| state.halting = true);
        let result = if everything && self.server.generation() == Generation::New {
            match self.host.within(CLOSE_AFTER_MS, self.halt(everything)).await {
                Some(Ok(())) => Ok(()),
                _ => self.close_and_wait().await,
            }
        } else {
            self.halt(everything).await
        };
        self.state.update(|state| {
            (state.halting, state.stops) = (everything, state.stops + 1);
            if state.intent == Intent::Pursue {
                state.intent = Intent::Resume;
            }
        });
        result
    }

    /// Ends what a failed command left running, as the old generation's `close` would not.
    pub async fn leave(&self) -> Result<()> {
        let is_left = self.state.read(|state| {
            let has_goal = state.intent != Intent::None && state.goal_is_active();
            let is_ours = !self.request.maintenance || state.busy;
            is_ours && !state.halting && (has_goal || !state.is_resting(self.host.now_ms()))
        });
        let result = if is_left { self.stop(true).await } else { Ok(()) };
        self.state.update(|state| (state.halting, state.released) = (true, true));
        result
    }

    pub async fn cancel_job(&self, id: &str) -> Result<Value> {
        if !self.state.read(|state| state.jobs.contains_key(id)) {
            let problem =
                format!("this run has no task {id:?}: take a taskId from backgroundTasks");
            return Err(Failure::invalid(problem));
        }
        let result = self.call("session/cancelBackgroundTask", json!({"taskId": id})).await?;
        self.emit(Event::named("background.cancel-requested", &json!({"taskId": id})));
        self.read().await?;
        Ok(report::pick(&result, &["taskId", "cancelled", "status", "reason"]))
    }

    /// Fails if the app-server ends before the work does.
    pub async fn unless_lost<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let losses = self.state.read(|state| state.losses);
        let lost = self.state.until(|state| state.lost.clone().filter(|_| state.losses != losses));
        let work = async {
            self.reconnect().await?;
            work.await
        };
        match select(pin!(lost), pin!(work)).await {
            Either::Left((cause, _)) => Err(server::lost(&cause)),
            Either::Right((result, _)) => result,
        }
    }

    /// `session/stop` misses the turns that ZCode starts by itself, and one build ignores it.
    pub fn abort_turn(&self) {
        self.tell("session/stop", json!({}));
        let command = json!({
            "commandId": self.host.unique_id(),
            "clientId": "coder-mcp-bridge",
            "type": "stop",
            "payload": {},
            "issuedAt": self.host.now_ms(),
        });
        self.tell("v4/command", command);
    }

    async fn send(&self, text: &str) -> Result<Outcome> {
        // An active goal of an earlier run would steer this prompt, and go on after it.
        if self.state.read(State::goal_is_active) {
            self.suspend_goal().await?;
        }
        // ZCode would accept the prompt now, and fold it into the turn that it is taking.
        self.until(|state| !state.in_turn).await;
        let input_id = self.host.unique_id();
        self.state.update(|state| {
            (state.own_outcome, state.later_outcome) = (None, None);
            state.input_id = Some(input_id.clone());
        });
        // ZCode would run `/compact`, `/rewind` and the user's own commands.
        let lead =
            if text.trim_start_matches(is_blank).starts_with('/') { "Message:\n" } else { "" };
        let notice = self.notice.take().map(|notice| format!("{NOTICE_MARK}{notice}"));
        let content = format!("{lead}{text}{}", notice.unwrap_or_default());
        let params = json!({"content": content, "inputId": input_id});
        let _: Ignored = self.begin("session/send", params).await?;

        self.until(|state| state.own_outcome.is_some() || !state.busy).await;
        self.host.within(WIND_DOWN_MS, self.until(|state| !state.busy)).await;
        self.state.update(|state| state.busy = false);
        match self.state.read(|state| state.own_outcome.clone()) {
            Some(outcome) => Ok(outcome),
            None => self.outcome_without_turn().await,
        }
    }

    /// The prompt failed before its turn began, or it joined a turn that ZCode had just started.
    async fn outcome_without_turn(&self) -> Result<Outcome> {
        if self.state.read(|state| state.ended_as != "prompt_failed") {
            while self.await_turn_end().await? {}
            let outcome =
                |state: &mut State| state.own_outcome.clone().or(state.later_outcome.take());
            if let Some(outcome) = self.state.update(outcome) {
                return Ok(outcome);
            }
        }
        let snapshot: Snapshot = self.call("session/read", json!({"messageLimit": 1})).await?;
        let reason = snapshot.projection.last_error.map(|error| error.message);
        Ok(Outcome::failed(reason.unwrap_or("ZCode ended the prompt without an answer".into())))
    }

    /// False once our turn is over, or nothing is left that could become it.
    async fn await_turn_end(&self) -> Result<bool> {
        let changes = self.read().await?;
        Ok(self.state.read(|state| state.own_outcome.is_none()) && self.await_news(changes).await)
    }

    async fn conclude(&self, outcome: Outcome) -> Result<Outcome> {
        self.report_session_usage().await;
        self.read().await?;
        let goes_on = |state: &State| !state.is_resting(self.host.now_ms());
        let background = self.state.read(|state| goes_on(state) || state.later_outcome.is_some());
        Ok(Outcome { background, ..outcome })
    }

    async fn rest(&self) -> Result<()> {
        while self.await_news(self.read().await?).await {}
        Ok(())
    }

    /// Stops skip ZCode's queue, which another session can hold for seconds. So this sends nothing
    /// else unless there are jobs or a goal.
    async fn halt(&self, everything: bool) -> Result<()> {
        loop {
            if self.state.read(|state| state.lost.is_some()) {
                return Ok(());
            }
            if self.state.read(State::is_in_foreground) {
                self.abort_turn();
            } else if self
                .state
                .read(|state| state.intent != Intent::None && state.goal_is_active())
            {
                self.suspend_goal().await?;
            }
            let jobs: Vec<String> =
                self.state.read(|state| state.running_jobs().cloned().collect());
            for id in jobs.iter().filter(|_| everything) {
                self.tell("session/cancelBackgroundTask", json!({"taskId": id}));
            }
            if self
                .state
                .read(|state| state.unannounced_turn || everything && !state.jobs.is_empty())
            {
                self.read().await?;
            }
            let (is_over, changes) = self.state.read(|state| {
                let has_goal = state.intent != Intent::None && state.goal_is_active();
                let is_still = !everything || state.is_resting(self.host.now_ms());
                (is_still && !has_goal && !state.is_in_foreground(), state.changes)
            });
            if is_over {
                return Ok(());
            }
            self.host.within(STOP_REPEAT_MS, self.until(|state| state.changes != changes)).await;
        }
    }

    /// Since ZCode 3.17 this ends all of a session's work, and replies when that is done.
    async fn close_and_wait(&self) -> Result<()> {
        let _: Ignored = self.call("session/close", json!({})).await?;
        self.end_jobs("cancelled");
        Ok(())
    }
}

/// What JavaScript's `trim` removes.
fn is_blank(character: char) -> bool {
    character.is_whitespace() || character == '\u{feff}'
}
