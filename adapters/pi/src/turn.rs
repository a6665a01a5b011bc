//! One turn: from a prompt, through any steering, to Pi settling.

use std::rc::Rc;

use adapter_sdk::json::Ignored;
use adapter_sdk::{Attachment, Ending, Failure, Outcome, Result, Value, json};
use serde::Deserialize;

use crate::{Pi, State};

#[derive(Default)]
pub struct Progress {
    /// Prompts that Pi has yet to accept or refuse. Any of them may set it working again.
    unanswered: u32,
    pub working: bool,
    /// The gate says that an extension may add to the turn after Pi has settled.
    pub held: bool,
    /// Pi has settled, and that is all that the turn still waits for.
    pub waited: bool,
    pub stopping: bool,
    /// Why the adapter itself is ending the turn.
    fault: Option<String>,
    /// What the latest assistant message, or an abort, makes of the turn.
    pub ending: Option<Ending>,
    pub text: Option<String>,
}

#[derive(Deserialize)]
struct Accepted {
    disposition: String,
}

impl Pi {
    pub(crate) async fn take_turn(
        &self,
        text: &str,
        attachments: Vec<Attachment>,
    ) -> Result<Outcome> {
        if self.state.read(|state| state.gate.is_none() || state.turn.is_some()) {
            return Err(Failure::not_ready("Pi is not ready for a prompt"));
        }
        let images = self.images(attachments)?;
        self.state.update(|state| state.turn = Some(Progress::default()));
        // An extension may have set Pi working already, and it would then refuse a plain prompt.
        let accepted = self.send_prompt(text, "followUp", images).await;
        if accepted.is_ok() {
            self.until_turn(|turn| turn.unanswered == 0 && !turn.working && !turn.held).await;
        }
        let turn = self.state.update(|state| {
            state.dialog_epoch += 1;
            state.turn.take().unwrap_or_default()
        });
        accepted?;
        if let Some(fault) = turn.fault {
            return Ok(Outcome::failed(fault));
        }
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
        self.send_prompt(text, "steer", Vec::new()).await
    }

    pub(crate) async fn stop_turn(&self) -> Result<()> {
        self.update_turn(|turn| turn.stopping = true);
        // An abort hangs while a dialog is open, and is lost if it overtakes a prompt.
        self.state.update(|state| state.dialog_epoch += 1);
        self.until_turn(|turn| turn.unanswered == 0).await;
        if self.state.read(|state| state.turn.is_none()) {
            return Ok(());
        }
        let cleared = self.rpc.get::<Ignored>("clear_queue");
        let aborted = self.rpc.get::<Ignored>("abort");
        cleared.await?;
        aborted.await?;
        // Pi answers an abort once it is idle.
        self.update_turn(|turn| (turn.working, turn.held) = (false, false));
        self.until_turn(|_| false).await;
        Ok(())
    }

    /// Stops the turn, which then fails for this reason.
    pub(crate) fn give_up(self: &Rc<Self>, reason: String) {
        if self.update_turn(|turn| turn.fault.is_none()) == Some(true) {
            self.update_turn(|turn| turn.fault = Some(reason));
            let pi = self.clone();
            self.host.detach(async move { drop(pi.stop_turn().await) });
        }
    }

    pub(crate) fn update_turn<T>(&self, update: impl FnOnce(&mut Progress) -> T) -> Option<T> {
        self.state.update(|state| state.turn.as_mut().map(update))
    }

    /// Pi would put a note in place of an image that it cannot send, and carry on.
    fn images(&self, attachments: Vec<Attachment>) -> Result<Vec<Value>> {
        let refusal = self.state.read(|state| match (&state.model, &state.gate) {
            (_, Some(gate)) if gate.blocks_images => {
                Some("Pi's setting images.blockImages is on; turn it off".into())
            }
            (Some(model), _) if !model.takes_images() => Some(format!(
                "{}/{} takes no images; choose another model",
                model.provider, model.id
            )),
            _ => None,
        });
        if let Some(refusal) = refusal.filter(|_| !attachments.is_empty()) {
            return Err(Failure::unsupported(format!("{refusal}, or leave attachments out")));
        }
        let image = |image: Attachment| json!({"type": "image", "mimeType": image.media_type, "data": image.base64});
        Ok(attachments.into_iter().map(image).collect())
    }

    /// Waits until the turn meets the condition, or is over.
    async fn until_turn(&self, condition: impl Fn(&Progress) -> bool) {
        let met = |state: &State| state.turn.as_ref().is_none_or(&condition).then_some(());
        self.state.until(met).await;
    }

    async fn send_prompt(&self, text: &str, if_busy: &str, images: Vec<Value>) -> Result<()> {
        // After a space, Pi takes no text for a command, skill or template.
        let message = if text.starts_with('/') { format!(" {text}") } else { text.into() };
        self.update_turn(|turn| turn.unanswered += 1);
        let mut command =
            json!({"type": "prompt", "message": message, "streamingBehavior": if_busy});
        if !images.is_empty() {
            command["images"] = images.into();
        }
        let response = self.rpc.call::<Accepted>(command).await;
        self.update_turn(|turn| {
            turn.unanswered = turn.unanswered.saturating_sub(1);
            turn.working |= match response.as_ref().map(|accepted| accepted.disposition.as_str()) {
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
