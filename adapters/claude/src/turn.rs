//! One turn: from a message, through any steering, to the session going idle.

use std::collections::BTreeSet;

use adapter_sdk::json::Ignored;
use adapter_sdk::{Attachment, Ending, Failure, Outcome, Result, Value, json};

use crate::frames::Conclusion;
use crate::{Claude, State};

#[derive(Default)]
pub struct Progress {
    /// The messages that Claude Code has yet to acknowledge. Each will set it working again.
    pub unacknowledged: BTreeSet<String>,
    pub is_over: bool,
    pub is_stopping: bool,
    pub conclusion: Option<Conclusion>,
    /// The model's latest text.
    pub text: Option<String>,
    /// The `compact_metadata` of a compaction.
    pub compaction: Option<Value>,
}

impl Claude {
    pub(crate) async fn take_turn(&self, text: &str, images: &[Attachment]) -> Result<Outcome> {
        let turn = self.converse(message(text, images)).await?;
        let Some(conclusion) = turn.conclusion else {
            let silent = Outcome::failed("Claude Code ended the turn with no result");
            return Ok(if turn.is_stopping { Outcome::stopped() } else { silent });
        };
        Ok(match failure(&conclusion) {
            None => Outcome::succeeded(conclusion.result.or(turn.text).unwrap_or_default()),
            Some(_) if turn.is_stopping => Outcome::new(Ending::Stopped, turn.text),
            Some(reason) => Outcome::new(Ending::Failed(reason), turn.text),
        })
    }

    /// Sends a `user` frame, and waits until Claude Code is idle again.
    pub(crate) async fn converse(&self, frame: Value) -> Result<Progress> {
        if !self.is_started.get() || self.state.read(|state| state.turn.is_some()) {
            return Err(Failure::not_ready("Claude Code is not ready for a prompt"));
        }
        self.state.update(|state| state.turn = Some(Progress::default()));
        self.send(frame);
        self.state.until(|state| (!is_working(state)).then_some(())).await;
        Ok(self.state.update(|state| {
            state.open_requests.clear();
            state.calls.clear();
            state.turn.take().unwrap_or_default()
        }))
    }

    pub(crate) fn steer_turn(&self, text: &str) -> Result<()> {
        let is_stopping = |state: &State| state.turn.as_ref().is_some_and(|turn| turn.is_stopping);
        if self.state.read(|state| !is_working(state) || is_stopping(state)) {
            return Err(Failure::not_ready("the turn is over"));
        }
        self.send(message(text, &[]));
        Ok(())
    }

    pub(crate) async fn stop_turn(&self) -> Result<()> {
        if self.state.read(is_working) {
            self.update_turn(|turn| turn.is_stopping = true);
            // A plain interrupt is lost if the message is still in the queue.
            self.control.call::<Ignored>("interrupt", json!({"cancel_queued": true})).await?;
        }
        self.state.until(|state| state.turn.is_none().then_some(())).await;
        Ok(())
    }

    pub(crate) fn update_turn(&self, update: impl FnOnce(&mut Progress)) {
        self.state.update(|state| state.turn.as_mut().map(update));
    }

    fn send(&self, mut frame: Value) {
        let id = self.host.uuid();
        frame["uuid"] = id.as_str().into();
        self.update_turn(|turn| turn.unacknowledged.extend([id]));
        self.host.write_line(frame);
    }
}

/// Without `client_composed`, `/name` runs a command and `@path` sends a file, both unasked.
pub fn message(text: &str, images: &[Attachment]) -> Value {
    let images = images.iter().map(|image| {
        let source =
            json!({"type": "base64", "media_type": image.media_type, "data": image.base64});
        json!({"type": "image", "source": source})
    });
    let content: Value = images.chain([json!({"type": "text", "text": text})]).collect();
    json!({"type": "user", "client_composed": true, "message": {"role": "user", "content": content}})
}

/// Why a turn did not succeed. Its `subtype` says `success` for most failures too.
pub fn failure(conclusion: &Conclusion) -> Option<String> {
    let Conclusion { subtype, is_error, result, errors, stop_reason, terminal_reason } = conclusion;
    if *is_error || subtype != "success" {
        let causes = [result.clone().unwrap_or_default(), errors.join("; "), subtype.clone()];
        return causes.into_iter().find(|cause| !cause.is_empty()).or(Some("an error".into()));
    }
    match (terminal_reason.as_deref(), stop_reason.as_deref()) {
        (_, Some("max_tokens")) => Some("the answer was cut at the model's output limit".into()),
        (_, Some("refusal")) => Some("the model refused to answer".into()),
        (None | Some("completed"), _) => None,
        (Some(reason), _) => Some(format!("Claude Code ended the turn early: {reason}")),
    }
}

fn is_working(state: &State) -> bool {
    state.turn.as_ref().is_some_and(|turn| !turn.is_over)
}
