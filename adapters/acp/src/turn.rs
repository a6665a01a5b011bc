//! One turn: a prompt, and the further ones that tell the agent why it was denied something.

use std::collections::BTreeMap;

use adapter_sdk::json::Lenient;
use adapter_sdk::{Ending, Event, Failure, Outcome, Result, Usage, Value, json};

use crate::calls::Call;
use crate::{Acp, Run, State};

/// How often a turn is taken up again after a denial has ended it.
const MAX_CONTINUATIONS: usize = 20;
/// An agent that is still setting a turn up can miss a cancel, so it is sent again this often.
const CANCEL_INTERVAL_MS: u64 = 500;

#[derive(Default)]
pub struct Progress {
    pub stopping: bool,
    pub reasoning: bool,
    /// The message being streamed, and the id that the agent gave it.
    pub message: String,
    pub message_id: Option<String>,
    /// The latest whole message.
    pub text: Option<String>,
    /// The tool calls that have not ended.
    pub calls: BTreeMap<String, Call>,
    /// The reason for a denial since which the model has said and begun nothing.
    pub denial: Option<String>,
}

impl Acp {
    pub(crate) async fn take_turn(&self, run: &Run, text: String) -> Result<Outcome> {
        if self.state.read(|state| state.turn.is_some()) {
            return Err(Failure::not_ready("a turn is under way"));
        }
        self.state.update(|state| state.turn = Some(Progress::default()));
        let ending = self.converse(run, text).await;
        let turn = self.state.update(|state| state.turn.take().unwrap_or_default());
        Ok(Outcome::new(ending, turn.text))
    }

    pub(crate) async fn stop_turn(&self, run: &Run) {
        self.update_turn(|turn| turn.stopping = true);
        let over = |state: &State| state.turn.is_none().then_some(());
        while self.state.read(over).is_none() {
            self.rpc.notify("session/cancel", json!({"sessionId": run.session_id}));
            self.host.within(CANCEL_INTERVAL_MS, self.state.until(over)).await;
        }
    }

    pub(crate) fn update_turn<T>(&self, update: impl FnOnce(&mut Progress) -> T) -> Option<T> {
        self.state.update(|state| state.turn.as_mut().map(update))
    }

    /// A rejection carries no reason in ACP, and some agents end their turn at one.
    async fn converse(&self, run: &Run, mut text: String) -> Ending {
        for _ in 0..=MAX_CONTINUATIONS {
            let ending = self.exchange(run, &text).await;
            match self.update_turn(|turn| turn.denial.take()).flatten() {
                Some(reason) if ending == Ending::Succeeded => {
                    text = format!("That tool call was denied: {reason}\nCarry on without it.");
                }
                _ => return ending,
            }
        }
        Ending::Failed(format!("the agent gave up at a denial over {MAX_CONTINUATIONS} times"))
    }

    async fn exchange(&self, run: &Run, text: &str) -> Ending {
        // Agents take such text for a command of their own, some after trimming it.
        let guard = if text.trim_start().starts_with(['/', '$']) { "\u{200b}" } else { "" };
        let prompt = [json!({"type": "text", "text": format!("{guard}{text}")})];
        self.emit(Event::ModelStarted(run.model.clone()));
        let parameters = json!({"sessionId": run.session_id, "prompt": prompt});
        let response = self.rpc.call("session/prompt", parameters).await;

        self.set_reasoning(false);
        self.end_message();
        let unfinished = self.update_turn(|turn| std::mem::take(&mut turn.calls));
        for id in unfinished.unwrap_or_default().keys() {
            self.emit(Event::tool_ended(id, true));
        }
        // A cancelled turn may be answered with an error, or as if it had ended by itself.
        let stopping = self.update_turn(|turn| turn.stopping) == Some(true);
        match response {
            Ok(response) => {
                self.spend(&usage(&response["usage"]));
                if stopping { Ending::Stopped } else { ending(response["stopReason"].text()) }
            }
            Err(_) if stopping => Ending::Stopped,
            Err(failure) => {
                self.emit(Event::ModelError(failure.message.clone()));
                self.spend(&Usage { model_requests: 1, model_errors: 1, ..Usage::NONE });
                Ending::Failed(failure.message)
            }
        }
    }

    fn spend(&self, spent: &Usage) {
        self.emit(Event::Usage(self.state.update(|state| {
            state.usage.add(spent);
            state.usage.clone()
        })));
    }
}

fn ending(stop_reason: &str) -> Ending {
    Ending::Failed(match stop_reason {
        "end_turn" => return Ending::Succeeded,
        "cancelled" => "the agent cancelled the turn by itself".into(),
        "max_tokens" => "the agent reached its token limit".into(),
        "max_turn_requests" => "the agent reached its limit of model requests".into(),
        "refusal" => "the agent refused to go on".into(),
        other => format!("the agent stopped for a reason that ACP does not have: {other:?}"),
    })
}

/// A lower bound: agents may report only the turn's last request, or nothing.
fn usage(reported: &Value) -> Usage {
    Usage {
        total_tokens: reported["totalTokens"].count(),
        input_tokens: reported["inputTokens"].count(),
        output_tokens: reported["outputTokens"].count(),
        reasoning_tokens: reported["thoughtTokens"].count(),
        cache_read_tokens: reported["cachedReadTokens"].count(),
        cache_write_tokens: reported["cachedWriteTokens"].count(),
        model_requests: 1,
        ..Usage::NONE
    }
}
