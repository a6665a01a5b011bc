//! Turns: the run's own, and those of subagents, which can outlast it.

use adapter_sdk::futures::future::join_all;
use adapter_sdk::json::Ignored;
use adapter_sdk::{Attachment, Ending, Failure, Outcome, Result, Value, json};
use serde::Deserialize;

use crate::frames::TurnState;
use crate::{Codex, State};

#[derive(Deserialize)]
struct Accepted {
    turn: TurnState,
}

impl State {
    /// Each thread that is taking a turn, with that turn.
    pub(crate) fn busy(&self) -> Vec<(String, String)> {
        let threads = self.threads.iter();
        threads.filter_map(|(id, thread)| Some((id.clone(), thread.turn.clone()?))).collect()
    }

    pub(crate) fn last_ended(&self, thread_id: &str) -> Option<&TurnState> {
        self.threads.get(thread_id)?.last_ended.as_ref()
    }

    fn outcome(&self, thread_id: &str) -> Option<Outcome> {
        let turn = self.last_ended(thread_id)?;
        let ending = match (turn.status.as_str(), &turn.error) {
            ("completed", _) => Ending::Succeeded,
            ("interrupted", _) => Ending::Stopped,
            (_, Some(error)) => Ending::Failed(error.describe()),
            (status, None) => Ending::Failed(format!("Codex ended the turn as {status}")),
        };
        let background = ending == Ending::Succeeded && !self.busy().is_empty();
        let text = self.threads.get(thread_id)?.text.clone();
        Some(Outcome { background, ..Outcome::new(ending, text) })
    }
}

impl Codex {
    pub(crate) async fn take_turn(&self, text: &str, images: &[Attachment]) -> Result<Outcome> {
        let setup = self.setup()?;
        if !images.is_empty() && !setup.takes_images {
            return Err(Failure::unsupported(format!("{} takes no images", setup.model.id)));
        }
        let thread_id = &setup.thread_id;
        self.state.update(|state| {
            // A subagent may have woken the thread. The text then joins that turn.
            state.is_starting = state.threads.get(thread_id).is_none_or(|it| it.turn.is_none());
            (state.is_prompted, state.is_stopping) = (true, false);
        });
        let turn =
            json!({"threadId": thread_id, "input": input(text, images), "effort": setup.effort});
        let outcome = match self.peer.call("turn/start", turn).await {
            Ok(Accepted { turn }) => {
                let ended = |state: &State| {
                    state.last_ended(thread_id).filter(|ended| ended.id == turn.id)?;
                    state.outcome(thread_id)
                };
                Ok(self.state.until(ended).await)
            }
            Err(error) => Err(error.into()),
        };
        self.state.update(|state| (state.is_prompted, state.is_starting) = (false, false));
        outcome
    }

    pub(crate) async fn await_subagents(&self) -> Result<Option<Outcome>> {
        let thread_id = &self.setup()?.thread_id;
        let last = |state: &State| state.last_ended(thread_id).map(|turn| turn.id.clone());
        let before = self.state.read(last);
        self.state.until(|state| state.busy().is_empty().then_some(())).await;
        Ok(self.state.read(|state| state.outcome(thread_id).filter(|_| last(state) != before)))
    }

    pub(crate) async fn steer_thread(&self, thread_id: &str, text: &str) -> Result<()> {
        self.await_start().await;
        let turn = self.state.read(|state| state.threads.get(thread_id)?.turn.clone());
        let turn = turn.ok_or_else(|| Failure::not_ready("the turn is over"))?;
        let steer =
            json!({"threadId": thread_id, "expectedTurnId": turn, "input": input(text, &[])});
        let steered = self.peer.call::<Ignored>("turn/steer", steer).await;
        steered.map(drop).map_err(|error| Failure::not_ready(error.describe()))
    }

    pub(crate) async fn stop_all(&self) -> Result<()> {
        self.state.update(|state| state.is_stopping = true);
        self.await_start().await;
        while let Some(busy) = self.state.read(State::busy).pop() {
            // It is refused if the turn has just ended by itself.
            let turn = json!({"threadId": busy.0, "turnId": busy.1});
            drop(self.peer.call::<Ignored>("turn/interrupt", turn));
            self.state.until(|state| (!state.busy().contains(&busy)).then_some(())).await;
        }
        self.state.until(|state| (!state.is_prompted).then_some(())).await;
        // A command that has outlasted its yield time survives an interrupt.
        let threads: Vec<String> = self.state.read(|state| state.threads.keys().cloned().collect());
        let clean = |id| {
            self.peer.call::<Ignored>("thread/backgroundTerminals/clean", json!({"threadId": id}))
        };
        // It is refused for a subagent that has been closed.
        join_all(threads.into_iter().map(clean)).await;
        Ok(())
    }

    /// Until `turn/started`, Codex refuses an interrupt and the turn runs on.
    async fn await_start(&self) {
        self.state.until(|state| (!state.is_starting).then_some(())).await;
    }
}

fn input(text: &str, images: &[Attachment]) -> Value {
    let images = images.iter().map(|Attachment { media_type, base64, .. }| {
        json!({"type": "image", "url": format!("data:{media_type};base64,{base64}")})
    });
    images.chain([json!({"type": "text", "text": text})]).collect()
}
