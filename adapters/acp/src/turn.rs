//! One turn: a prompt, and the further ones that tell the agent why it was denied something.

use std::collections::BTreeMap;

use adapter_sdk::text::http_status;
use adapter_sdk::{
    Attachment, Ending, Event, Failure, ModelFailure, Outcome, Result, Usage, Value, json, unless,
};

use crate::calls::Call;
use crate::wire::{Answered, Spent};
use crate::{Acp, Run, State, agent};

/// How often a turn is taken up again after a denial has ended it.
const MAX_CONTINUATIONS: usize = 20;
/// An agent that is still setting a turn up can miss a cancel, so it is sent again this often.
const CANCEL_INTERVAL_MS: u64 = 500;
/// Some agents answer a prompt before they have sent the end of their last message. So a turn
/// is over only once nothing has come for this long.
const QUIET_MS: u64 = 400;
const MAX_QUIET_WAITS: usize = 25;

#[derive(Default)]
pub struct Progress {
    pub stopping: bool,
    pub updates: u64,
    /// The reasoning being streamed.
    pub thought: Option<String>,
    /// The message being streamed, and the id that the agent gave it.
    pub message: String,
    pub message_id: Option<String>,
    /// Part of that message was too large to keep.
    pub is_cut: bool,
    /// The latest whole message, and whether no tool call has followed it.
    pub text: Option<String>,
    pub is_answered: bool,
    /// The agent has said, outside its response, that the turn failed.
    pub has_failed: bool,
    /// The tool calls that have not ended.
    pub calls: BTreeMap<String, Call>,
    /// The reason for the latest denial, and whether the model has said and begun nothing since.
    pub denial: Option<String>,
    pub denial_is_last: bool,
}

impl Acp {
    pub(crate) async fn take_turn(
        &self,
        run: &Run,
        text: String,
        attachments: Vec<Attachment>,
    ) -> Result<Outcome> {
        if self.state.read(|state| state.turn.is_some()) {
            return Err(Failure::not_ready("a turn is under way"));
        }
        if !attachments.is_empty() && !run.agent.agent_capabilities.prompt_capabilities.image {
            return Err(Failure::unsupported("this agent takes no images; leave attachments out"));
        }
        let notice = self.state.update(|state| {
            state.turn = Some(Progress::default());
            state.notice.take()
        });
        let image = |image: Attachment| json!({"type": "image", "mimeType": image.media_type, "data": image.base64});
        let texts = notice.map(|notice| notice + "\n\n").into_iter().chain([text]);
        let prompt = texts.map(|text| block(&text)).chain(attachments.into_iter().map(image));
        let ending = self.converse(run, prompt.collect()).await;
        let turn = self.state.update(|state| state.turn.take().unwrap_or_default());
        // What was said on the way is no answer, but is all there is of a turn cut short.
        let text = turn.text.filter(|_| turn.is_answered || ending != Ending::Succeeded);
        Ok(Outcome::new(ending, text))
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
    async fn converse(&self, run: &Run, mut prompt: Vec<Value>) -> Ending {
        for _ in 0..=MAX_CONTINUATIONS {
            let stop_reason = match self.exchange(run, prompt).await {
                Ok(stop_reason) => stop_reason,
                Err(ending) => return ending,
            };
            let denial = self.update_turn(|turn| Some((turn.denial.take()?, turn.denial_is_last)));
            match (denial.flatten(), stop_reason.as_str()) {
                (Some((reason, true)), "end_turn") | (Some((reason, _)), "cancelled") => {
                    let text = format!("That tool call was denied: {reason}\nCarry on without it.");
                    prompt = vec![block(&text)];
                }
                _ => return ending(&stop_reason),
            }
        }
        Ending::Failed(format!("the agent gave up at a denial over {MAX_CONTINUATIONS} times"))
    }

    /// The agent's reason for stopping, unless the turn's ending is already clear.
    async fn exchange(&self, run: &Run, prompt: Vec<Value>) -> std::result::Result<String, Ending> {
        self.emit(Event::ModelStarted(run.model.clone()));
        let parameters = json!({"sessionId": run.session_id, "prompt": prompt});
        let response = self.rpc.call::<Answered>("session/prompt", parameters).await;
        if response.is_ok() {
            self.until_quiet().await;
        }

        self.end_reasoning(run);
        self.end_message();
        let unfinished = self.update_turn(|turn| std::mem::take(&mut turn.calls));
        unfinished.into_iter().flatten().for_each(|(id, call)| self.end_call(run, &id, call, true));
        let (stopping, is_cut, reported_error) = self
            .update_turn(|turn| {
                let error = turn.has_failed.then(|| turn.text.take().filter(|_| turn.is_answered));
                (turn.stopping, turn.is_cut, error)
            })
            .unwrap_or_default();
        let reason = match (response, reported_error) {
            (Ok(Answered { stop_reason, usage: spent }), error) if stopping || error.is_none() => {
                self.spend(&usage(spent.unwrap_or_default()));
                return match (stopping, is_cut) {
                    // A cancelled turn may be answered as if it had ended by itself.
                    (true, _) => Err(Ending::Stopped),
                    (_, true) => Err(Ending::Failed("the answer is too large to read".into())),
                    _ => Ok(stop_reason.unwrap_or_default()),
                };
            }
            (Err(_), _) if stopping => return Err(Ending::Stopped),
            (Err(error), _) => agent::failure(&run.agent, error).message,
            (Ok(_), error) => error.flatten().unwrap_or("the model request failed".into()),
        };
        let reason = reason.trim();
        self.host.model_failed(run.id, ModelFailure::new(reason, http_status(reason)));
        self.spend(&Usage { model_requests: 1, model_errors: 1, ..Usage::NONE });
        Err(Ending::Failed(reason.into()))
    }

    async fn until_quiet(&self) {
        let updates = || self.update_turn(|turn| turn.updates);
        let quiet = async {
            for _ in 0..MAX_QUIET_WAITS {
                let before = updates();
                self.host.sleep(QUIET_MS).await;
                if updates() == before {
                    break;
                }
            }
        };
        let stopping = |state: &State| state.turn.as_ref()?.stopping.then_some(());
        unless(unless(self.state.until(stopping), quiet), self.host.exit()).await;
    }

    fn spend(&self, spent: &Usage) {
        self.emit(Event::Usage(self.state.update(|state| {
            state.usage.add(spent);
            state.usage.clone()
        })));
    }
}

fn block(text: &str) -> Value {
    // Agents take such text for a command of their own, some after trimming it.
    let guard = if text.trim_start().starts_with(['/', '$']) { "\u{200b}" } else { "" };
    json!({"type": "text", "text": format!("{guard}{text}")})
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
fn usage(spent: Spent) -> Usage {
    let [input, output_tokens, reasoning_tokens, cache_read_tokens, cache_write_tokens] = [
        spent.input_tokens,
        spent.output_tokens,
        spent.thought_tokens,
        spent.cached_read_tokens,
        spent.cached_write_tokens,
    ]
    .map(Option::unwrap_or_default);
    let (cached, plain) =
        (cache_read_tokens.saturating_add(cache_write_tokens), input.saturating_add(output_tokens));
    // Some agents count cached tokens as input, which shows in their total.
    let input_tokens =
        if spent.total_tokens == Some(plain) { input.saturating_sub(cached) } else { input };
    Usage {
        total_tokens: spent.total_tokens.unwrap_or(plain.saturating_add(cached)),
        input_tokens,
        output_tokens,
        reasoning_tokens,
        cache_read_tokens,
        cache_write_tokens,
        model_requests: 1,
        ..Usage::NONE
    }
}
