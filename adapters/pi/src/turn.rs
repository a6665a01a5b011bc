//! One turn: from a prompt, through any steering, to Pi settling.

use adapter_sdk::json::Lenient;
use adapter_sdk::{Ending, Failure, Outcome, Result, json};

use crate::{Pi, State};

#[derive(Default)]
pub struct Progress {
    /// Prompts that Pi has yet to accept or refuse. Any of them may set it working again.
    unanswered: u32,
    pub working: bool,
    pub stopping: bool,
    /// What the latest assistant message, or an abort, makes of the turn.
    pub ending: Option<Ending>,
    pub text: Option<String>,
}

impl Pi {
    pub(crate) async fn take_turn(&self, text: &str) -> Result<Outcome> {
        if self.state.read(|state| state.gate.is_none() || state.turn.is_some()) {
            return Err(Failure::not_ready("Pi is not ready for a prompt"));
        }
        self.state.update(|state| state.turn = Some(Progress::default()));
        // An extension may have set Pi working already, and it would then refuse a plain prompt.
        let accepted = self.send_prompt(text, "followUp").await;
        if accepted.is_ok() {
            self.until_turn(|turn| turn.unanswered == 0 && !turn.working).await;
        }
        let turn = self.state.update(|state| {
            state.dialog_epoch += 1;
            state.turn.take().unwrap_or_default()
        });
        accepted?;
        let ending = match turn.ending {
            Some(Ending::Succeeded) => Ending::Succeeded,
            _ if turn.stopping => Ending::Stopped,
            Some(Ending::Stopped) => {
                Ending::Failed("one of Pi's extensions aborted the turn".into())
            }
            Some(ending) => ending,
            None => Ending::Failed(
                "Pi gave no answer: one of its extensions may have taken the prompt".into(),
            ),
        };
        Ok(Outcome::new(ending, turn.text))
    }

    pub(crate) async fn steer_turn(&self, text: &str) -> Result<()> {
        self.until_turn(|turn| turn.unanswered == 0).await;
        let open = |turn: &Progress| turn.working && !turn.stopping;
        if !self.state.read(|state| state.turn.as_ref().is_some_and(open)) {
            return Err(Failure::not_ready("the turn is over"));
        }
        // The bare `steer` command would be queued for ever if Pi had just gone idle.
        self.send_prompt(text, "steer").await
    }

    pub(crate) async fn stop_turn(&self) -> Result<()> {
        self.update_turn(|turn| turn.stopping = true);
        // An abort hangs while a dialog is open, and is lost if it overtakes a prompt.
        self.state.update(|state| state.dialog_epoch += 1);
        self.until_turn(|turn| turn.unanswered == 0).await;
        if self.state.read(|state| state.turn.is_none()) {
            return Ok(());
        }
        let (cleared, aborted) = (self.rpc.get("clear_queue"), self.rpc.get("abort"));
        cleared.await?;
        aborted.await?;
        // Pi answers an abort once it is idle.
        self.update_turn(|turn| turn.working = false);
        self.until_turn(|_| false).await;
        Ok(())
    }

    pub(crate) fn update_turn(&self, update: impl FnOnce(&mut Progress)) {
        self.state.update(|state| state.turn.as_mut().map(update));
    }

    /// Waits until the turn meets the condition, or is over.
    async fn until_turn(&self, condition: impl Fn(&Progress) -> bool) {
        let met = |state: &State| state.turn.as_ref().is_none_or(&condition).then_some(());
        self.state.until(met).await;
    }

    async fn send_prompt(&self, text: &str, if_busy: &str) -> Result<()> {
        // After a space, Pi takes no text for a command, skill or template.
        let message = if text.starts_with('/') { format!(" {text}") } else { text.into() };
        self.update_turn(|turn| turn.unanswered += 1);
        let command = json!({"type": "prompt", "message": message, "streamingBehavior": if_busy});
        let response = self.rpc.call(command).await;
        self.update_turn(|turn| {
            turn.unanswered = turn.unanswered.saturating_sub(1);
            turn.working |= match response.as_ref().map(|data| data["disposition"].text()) {
                Ok("started") => true,
                Ok("queued") => if_busy == "followUp",
                _ => false,
            };
        });
        response.map(drop).map_err(|failure| match failure.message.contains("API key") {
            true => Failure::model_not_ready(failure.message),
            false => failure,
        })
    }
}
