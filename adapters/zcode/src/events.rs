//! Turns a session's events into its state, and into the host's events.

use std::collections::BTreeMap;
use std::mem::{Discriminant, discriminant, replace, take};

use adapter_sdk::json::{Lenient, RawValue};
use adapter_sdk::{
    Activity, Context, Ending, Event, Model, ModelFailure, Outcome, Result, Subagent, Usage, Value,
    json, text,
};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::calls::Calls;
use crate::report;
use crate::run::Run;
use crate::wire::{
    Child, GoalChange, ModelRequest, Raw, Retry, SessionEvent, Step, Tokens, TurnEdge, UpdateKeys,
};

/// The most of one streamed message, or piece of reasoning, that is kept. A turn's final answer
/// comes whole.
const MAX_MESSAGE_BYTES: usize = 4 << 20;

/// The reasons of `state.updated` that end what a client started.
const ENDINGS: [&str; 7] = [
    "prompt_completed",
    "prompt_failed",
    "goal_continuation_completed",
    "goal_continuation_failed",
    "session_compacted",
    "session_compact_failed",
    "session_compact_cancelled",
];

/// What has been reported, and what has been gathered for a report.
#[derive(Default)]
pub struct Progress {
    pub calls: Calls,
    last_seq: Option<u64>,
    /// A turn that does no model work.
    control_turn: Option<String>,
    own_turn: Option<String>,
    /// Present while the model reasons.
    reasoning: Option<String>,
    message: String,
    /// By session: its status, and the tokens that it has reported.
    subagents: BTreeMap<String, (Subagent, u64)>,
    usage_before_turn: Usage,
    usage_in_turn: Usage,
    retry: Option<u64>,
    activity: Option<Discriminant<Activity>>,
    fields: BTreeMap<&'static str, Value>,
}

impl Progress {
    pub fn knows_subagent(&self, child: &Child) -> bool {
        child.child_session_id.as_ref().is_some_and(|id| self.subagents.contains_key(id))
    }

    pub fn is_new_activity(&mut self, activity: &Activity) -> bool {
        self.activity.replace(discriminant(activity)) != Some(discriminant(activity))
    }

    fn close_usage(&mut self) {
        self.usage_before_turn.add(&take(&mut self.usage_in_turn));
    }
}

impl Run {
    pub fn take_update(&self, reason: &str) {
        if ENDINGS.contains(&reason) {
            self.change(|state| {
                (state.busy, state.checking_goal) = (false, false);
                state.ended_as = reason.into();
            });
        }
    }

    pub fn take_event(&self, event: &SessionEvent) {
        if event.seq.is_some() {
            let last = &mut self.progress.borrow_mut().last_seq;
            if *last >= event.seq {
                return;
            }
            *last = event.seq;
        }
        self.host.alive(self.id);
        if let Err(failure) = self.take_payload(event) {
            self.host.warn(self.id, &failure.message);
        }
    }

    /// Sets a field of the run's snapshot, if it has changed.
    pub fn report(&self, field: &'static str, value: Value) {
        let earlier = self.progress.borrow_mut().fields.insert(field, value.clone());
        if earlier.unwrap_or_default() != value {
            self.emit(Event::state(field, &value));
        }
    }

    pub fn take_subagent(&self, child: &Child) {
        let Some(id) = child.child_session_id.clone() else { return };
        let known = self.progress.borrow().subagents.get(&id).cloned();
        let (known, counted) = known.unzip();
        let status = match child.status.as_deref().unwrap_or("running") {
            "completed" => "success",
            other => other,
        };
        let title = child.title.as_deref().or(child.description.as_deref()).map(text::excerpt);
        let subagent = Subagent {
            id: id.clone(),
            title: title.or(known.as_ref().and_then(|known| known.title.clone())),
            status: text::excerpt(status),
            ended: matches!(status, "success" | "failed" | "cancelled" | "stopped" | "lost"),
            extra: report::subagent(child).to_string(),
        };
        if known.is_none_or(|known| known.status != subagent.status) {
            self.emit(Event::Subagent(subagent.clone()));
        }
        if subagent.ended {
            self.end_calls_of(&id);
        }
        // A subagent's model requests are not in this session's stream: only its total is.
        let (counted, tokens) = (counted.unwrap_or(0), child.total_tokens.unwrap_or(0));
        self.progress.borrow_mut().subagents.insert(id, (subagent, tokens.max(counted)));
        if tokens > counted {
            let more = Usage { total_tokens: tokens - counted, ..Usage::NONE };
            self.count(|progress| progress.usage_before_turn.add(&more));
        }
    }

    /// The app-server has ended. Its successor numbers events from the start.
    pub fn forget_live_work(&self) {
        let subagents = self.progress.borrow().subagents.clone();
        for (id, _) in subagents.into_iter().filter(|(_, (subagent, _))| !subagent.ended) {
            let (child_session_id, status) = (Some(id), Some("lost".into()));
            self.take_subagent(&Child { child_session_id, status, ..Child::default() });
        }
        self.wrap_up_turn(Usage::NONE);
        self.progress.borrow_mut().last_seq = None;
    }

    fn take_payload(&self, event: &SessionEvent) -> Result<()> {
        match event.kind.as_str() {
            "turn.started" => self.start_turn(&event.turn_id, &payload(event)?),
            "turn.completed" | "turn.failed" => match payload(event) {
                Ok(end) => self.end_turn(&event.turn_id, &end, outcome(&end)),
                Err(failure) => {
                    let outcome = Outcome::failed(failure.message);
                    self.end_turn(&event.turn_id, &TurnEdge::default(), outcome);
                }
            },
            "model.streaming" => self.take_delta(payload(event)?),
            "tool.updated" | "permission.resolved" => self.take_step(payload(event)?),
            "checkpoint.created" => {
                self.report("lastCheckpoint", report::checkpoint(&payload(event)?));
            }
            "session.updated" => self.take_other(event)?,
            "streamRecovery.updated" => self.take_retry(&payload(event)?),
            _ => {}
        }
        Ok(())
    }

    fn start_turn(&self, turn: &Option<String>, start: &TurnEdge) {
        if self.is_own_input(start) {
            self.progress.borrow_mut().own_turn.clone_from(turn);
        } else if start.execution_kind.as_deref() == Some("controlOnly") {
            self.progress.borrow_mut().control_turn.clone_from(turn);
            return;
        }
        // What came between turns, such as a goal's check, is in no turn's sum.
        self.progress.borrow_mut().close_usage();
        self.change(|state| (state.in_turn, state.checking_goal) = (true, false));
        if self.state.read(|state| state.halting) && !self.request.maintenance {
            self.abort_turn();
        }
    }

    fn end_turn(&self, turn: &Option<String>, end: &TurnEdge, outcome: Outcome) {
        let is = |known: &Option<String>| turn.is_some() && turn == known;
        if is(&self.progress.borrow().control_turn) {
            return;
        }
        let is_own = self.is_own_input(end) || is(&self.progress.borrow().own_turn);
        self.wrap_up_turn(tokens(&end.usage).map(Usage::from).unwrap_or_default());
        let says_nothing = match outcome.ending {
            Ending::Succeeded => outcome.text.is_none(),
            Ending::Failed(_) => false,
            _ => true,
        };
        self.change(|state| {
            (state.in_turn, state.unannounced_turn) = (false, false);
            if is_own {
                (state.own_outcome, state.later_outcome) = (Some(outcome), None);
            } else if !says_nothing {
                state.later_outcome = Some(outcome);
            }
        });
    }

    fn wrap_up_turn(&self, sum: Usage) {
        self.end_reasoning();
        self.end_calls_of("");
        self.count(|progress| {
            progress.message.clear();
            let counted = &mut progress.usage_in_turn;
            if sum.total_tokens >= counted.total_tokens {
                let model_requests = sum.model_requests.max(counted.model_requests);
                *counted = Usage { model_requests, model_errors: counted.model_errors, ..sum };
            }
            progress.close_usage();
        });
    }

    fn is_own_input(&self, edge: &TurnEdge) -> bool {
        edge.input_id.is_some() && self.state.read(|state| state.input_id == edge.input_id)
    }

    fn take_delta(&self, step: Step) {
        if step.kind == "reasoning_delta" {
            let reasoning = &mut self.progress.borrow_mut().reasoning;
            if reasoning.is_none() {
                self.emit(Event::ReasoningStarted);
            }
            return append(reasoning.get_or_insert_default(), &step.delta);
        }
        self.end_reasoning();
        match step.kind.as_str() {
            "text_delta" => append(&mut self.progress.borrow_mut().message, &step.delta),
            "tool_call" => {
                // What the model said before the call belongs before it.
                self.end_message();
                self.take_step(step);
            }
            _ => {}
        }
    }

    fn end_reasoning(&self) {
        if let Some(reasoning) = self.progress.borrow_mut().reasoning.take() {
            self.emit(Event::ReasoningEnded);
            self.host.reasoning(self.id, &reasoning);
        }
    }

    /// `session.updated` carries all else.
    fn take_other(&self, event: &SessionEvent) -> Result<()> {
        let keys: UpdateKeys = payload(event)?;
        self.take_retry(&keys);
        match keys.kind.text() {
            "model_request_started" => {
                let ModelRequest { provider_id, model_id, .. } = payload(event)?;
                let model = provider_id.zip(model_id).map(|(owner, id)| Model::new(owner, id));
                self.progress.borrow_mut().message.clear();
                self.emit(Event::ModelStarted(model));
            }
            "model_request_completed" => {
                // The host stops a run at the report that crosses its budget, keeping this text.
                self.end_message();
                let spent = tokens(&payload::<ModelRequest>(event)?.usage)?;
                let request = Usage { model_requests: 1, ..spent.into() };
                self.count(|progress| progress.usage_in_turn.add(&request));
            }
            "model_request_failed" => self.take_failure(payload(event)?),
            _ if keys.stop_reason.is_some() => {
                self.end_message();
                let request: ModelRequest = payload(event)?;
                if request.query_source.as_deref() == Some("main_turn") {
                    let used = tokens(&request.usage).ok().map(|tokens| tokens.total_tokens);
                    self.emit(Event::Context(Context::new(used, request.context_window)));
                }
            }
            _ if keys.task_id.is_some() => self.take_job(&payload(event)?),
            _ if keys.verification_id.is_some() => self.take_check(payload(event)?),
            _ if keys.action.is_some() && keys.target.is_object() => {
                self.take_goal(payload::<GoalChange>(event)?.target);
            }
            _ if keys.agent_id.is_some() && keys.status.or(keys.description).is_some() => {
                self.take_subagent(&payload(event)?);
            }
            _ => {}
        }
        Ok(())
    }

    fn take_failure(&self, request: ModelRequest) {
        if request.reason.as_deref() != Some("cancelled") {
            let failure = ModelFailure::new(request.message, request.status_code);
            self.host.model_failed(self.id, failure);
            self.count(|progress| progress.usage_in_turn.model_errors += 1);
        }
    }

    fn take_retry(&self, keys: &UpdateKeys) {
        let Ok(retry) = Retry::deserialize(&keys.meta["zcode"]["apiRetry"]) else { return };
        let attempt = Some(retry.attempt);
        if replace(&mut self.progress.borrow_mut().retry, attempt) != attempt {
            let failure = ModelFailure::new(retry.error, retry.error_status);
            self.host.model_failed(self.id, failure.retrying(retry.retry_delay_ms));
        }
    }

    fn end_message(&self) {
        self.end_reasoning();
        self.progress.borrow_mut().retry = None;
        let message = take(&mut self.progress.borrow_mut().message);
        if !message.is_empty() {
            self.emit(Event::Message(message));
        }
    }

    fn count(&self, update: impl FnOnce(&mut Progress)) {
        let progress = &mut *self.progress.borrow_mut();
        update(progress);
        let mut total = progress.usage_before_turn.clone();
        total.add(&progress.usage_in_turn);
        self.emit(Event::Usage(total));
    }
}

fn payload<T: DeserializeOwned>(event: &SessionEvent) -> Result<T> {
    json::read(&event.kind, event.payload.as_deref().map_or("{}", RawValue::get))
}

fn tokens(usage: &Option<Raw>) -> Result<Tokens> {
    let usage = usage.as_deref().map_or("{}", RawValue::get);
    json::read("tokens go uncounted, as ZCode's usage", usage)
}

fn append(gathered: &mut String, delta: &str) {
    if gathered.len() < MAX_MESSAGE_BYTES {
        gathered.push_str(delta);
    }
}

/// `turn.completed` also reports cancelled turns, and some failed ones.
fn outcome(end: &TurnEdge) -> Outcome {
    let ending = match (&end.error, end.result_type.as_str()) {
        (Some(error), _) => Ending::Failed(error.message.clone()),
        (None, "success") => Ending::Succeeded,
        (None, "cancelled") => Ending::Stopped,
        (None, other) => Ending::Failed(format!("ZCode ended the turn as {other:?}")),
    };
    Outcome::new(ending, end.response.clone().filter(|response| !response.is_empty()))
}
