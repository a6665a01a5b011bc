//! Turns a session's events into its state, and into the host's events.

use std::collections::{BTreeMap, VecDeque};
use std::mem::{Discriminant, discriminant, replace, take};

use adapter_sdk::json::Lenient;
use adapter_sdk::{Activity, Context, Ending, Event, Outcome, Subagent, Usage, Value, json};

use crate::report::{self, MAX_LABEL_CHARS, clip};
use crate::run::Run;
use crate::{models, tools};

/// The most of one streamed message that is kept. A turn's final answer comes whole.
const MAX_MESSAGE_BYTES: usize = 4 << 20;
/// How many open tool calls and recent requests are remembered.
const MAX_REMEMBERED: usize = 256;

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
    last_seq: Option<u64>,
    /// A turn that does no model work.
    control_turn: Value,
    own_turn: Value,
    reasoning: bool,
    message: String,
    /// By id: the subagent's session, or nothing for the agent's own call.
    open_tools: BTreeMap<String, String>,
    /// By session: its status, and the tokens that it has reported.
    subagents: BTreeMap<String, (Subagent, u64)>,
    usage_before_turn: Usage,
    usage_in_turn: Usage,
    retry: Value,
    activity: Option<Discriminant<Activity>>,
    fields: BTreeMap<&'static str, Value>,
    seen_requests: VecDeque<String>,
}

impl Progress {
    pub fn knows_subagent(&self, child: &Value) -> bool {
        self.subagents.contains_key(child["childSessionId"].text())
    }

    pub fn is_new_activity(&mut self, activity: &Activity) -> bool {
        self.activity.replace(discriminant(activity)) != Some(discriminant(activity))
    }

    /// ZCode repeats a request until it is answered, and a repeat can cross with the answer.
    pub fn is_new_request(&mut self, id: &str) -> bool {
        if self.seen_requests.iter().any(|seen| seen == id) {
            return false;
        }
        self.seen_requests.push_front(id.into());
        self.seen_requests.truncate(MAX_REMEMBERED);
        true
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

    pub fn take_event(&self, event: &Value) {
        if let Some(seq) = event["seq"].as_u64() {
            let last = &mut self.progress.borrow_mut().last_seq;
            if *last >= Some(seq) {
                return;
            }
            *last = Some(seq);
        }
        self.host.alive(self.id);
        let payload = &event["payload"];
        match event["type"].text() {
            "turn.started" => self.start_turn(&event["turnId"], payload),
            "turn.completed" => self.end_turn(&event["turnId"], payload, outcome(payload)),
            "turn.failed" => {
                let reason = payload["error"]["message"].some_text();
                let outcome = Outcome::failed(reason.unwrap_or("ZCode's turn failed".into()));
                self.end_turn(&event["turnId"], payload, outcome);
            }
            "model.streaming" => self.take_delta(payload),
            "tool.updated" => match payload["kind"].text() {
                "scheduled" => self.start_tool(payload),
                "result" => self.end_tool(payload, payload["result"]["success"] == false),
                "error" => self.end_tool(payload, true),
                _ => {}
            },
            "permission.resolved" if payload["decision"] == "deny" => self.end_tool(payload, true),
            "checkpoint.created" => self.report("lastCheckpoint", report::checkpoint(payload)),
            "session.updated" => self.take_other(payload),
            "streamRecovery.updated" => self.take_retry(payload),
            _ => {}
        }
    }

    /// Sets a field of the run's snapshot, if it has changed.
    pub fn report(&self, field: &'static str, value: Value) {
        let earlier = self.progress.borrow_mut().fields.insert(field, value.clone());
        if earlier.unwrap_or_default() != value {
            self.emit(Event::state(field, &value));
        }
    }

    pub fn take_subagent(&self, child: &Value) {
        let Some(id) = child["childSessionId"].some_text() else { return };
        let known = self.progress.borrow().subagents.get(&id).cloned();
        let (known, counted) = known.unzip();
        let status = match child["status"].as_str().unwrap_or("running") {
            "completed" => "success",
            other => other,
        };
        let title = child["title"].as_str().or(child["description"].as_str());
        let title = title.map(|title| clip(title, MAX_LABEL_CHARS));
        let subagent = Subagent {
            id: id.clone(),
            title: title.or(known.as_ref().and_then(|known| known.title.clone())),
            status: clip(status, MAX_LABEL_CHARS),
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
        let (counted, tokens) = (counted.unwrap_or(0), child["totalTokens"].count());
        self.progress.borrow_mut().subagents.insert(id, (subagent, tokens.max(counted)));
        if tokens > counted {
            let more = Usage { total_tokens: tokens - counted, ..Usage::NONE };
            self.count(|progress| progress.usage_before_turn.add(&more));
        }
    }

    /// The app-server has ended. Its successor numbers events from the start.
    pub fn forget_live_work(&self) {
        let subagents = self.progress.borrow().subagents.clone();
        for (id, _) in subagents.iter().filter(|(_, (subagent, _))| !subagent.ended) {
            self.take_subagent(&json!({"childSessionId": id, "status": "lost"}));
        }
        self.wrap_up_turn(&Value::Null);
        self.progress.borrow_mut().last_seq = None;
    }

    fn start_turn(&self, turn: &Value, payload: &Value) {
        if payload["executionKind"] == "controlOnly" && !self.is_own_input(payload) {
            self.progress.borrow_mut().control_turn = turn.clone();
            return;
        }
        if self.is_own_input(payload) {
            self.progress.borrow_mut().own_turn = turn.clone();
        }
        // What came between turns, such as a goal's check, is in no turn's sum.
        self.progress.borrow_mut().close_usage();
        self.change(|state| (state.in_turn, state.checking_goal) = (true, false));
        if self.state.read(|state| state.halting) && !self.request.maintenance {
            self.abort_turn();
        }
    }

    fn end_turn(&self, turn: &Value, payload: &Value, outcome: Outcome) {
        let is = |known: &Value| turn.is_string() && turn == known;
        if is(&self.progress.borrow().control_turn) {
            return;
        }
        let is_own = self.is_own_input(payload) || is(&self.progress.borrow().own_turn);
        self.wrap_up_turn(&payload["usage"]);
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

    fn wrap_up_turn(&self, sum: &Value) {
        self.set_reasoning(false);
        self.end_calls_of("");
        self.count(|progress| {
            progress.message.clear();
            let (counted, sum) = (&mut progress.usage_in_turn, report::usage(sum));
            if sum.total_tokens >= counted.total_tokens {
                let model_requests = sum.model_requests.max(counted.model_requests);
                *counted = Usage { model_requests, model_errors: counted.model_errors, ..sum };
            }
            progress.close_usage();
        });
    }

    fn is_own_input(&self, payload: &Value) -> bool {
        let id = payload["inputId"].text();
        !id.is_empty() && self.state.read(|state| state.input_id == id)
    }

    fn take_delta(&self, payload: &Value) {
        self.set_reasoning(payload["kind"] == "reasoning_delta");
        match payload["kind"].text() {
            "text_delta" => {
                let message = &mut self.progress.borrow_mut().message;
                if message.len() < MAX_MESSAGE_BYTES {
                    message.push_str(payload["delta"].text());
                }
            }
            "tool_call" => self.start_tool(payload),
            _ => {}
        }
    }

    fn set_reasoning(&self, reasoning: bool) {
        if replace(&mut self.progress.borrow_mut().reasoning, reasoning) != reasoning {
            self.emit(if reasoning { Event::ReasoningStarted } else { Event::ReasoningEnded });
        }
    }

    fn start_tool(&self, payload: &Value) {
        let Some(id) = payload["toolCallId"].some_text() else { return };
        let open = &mut self.progress.borrow_mut().open_tools;
        if open.len() < MAX_REMEMBERED && !open.contains_key(&id) {
            let summary = tools::summary(&payload["input"]);
            self.emit(Event::tool_started(&id, payload["toolName"].text(), summary));
            open.insert(id, payload["childSessionId"].text().into());
        }
    }

    fn end_tool(&self, payload: &Value, failed: bool) {
        let id = payload["toolCallId"].text();
        if self.progress.borrow_mut().open_tools.remove(id).is_some() {
            self.emit(Event::tool_ended(id, failed));
        }
        self.state.update(|state| state.asking.retain(|_, asker| asker.tool_call != id));
    }

    /// Ends the calls and requests that a subagent, or with `""` the agent itself, left open.
    fn end_calls_of(&self, child: &str) {
        let open = &mut self.progress.borrow_mut().open_tools;
        for (id, _) in open.extract_if(.., |_, owner| owner == child) {
            self.emit(Event::tool_ended(&id, true));
        }
        self.state.update(|state| state.asking.retain(|_, asker| asker.child != child));
    }

    /// `session.updated` carries all else, told apart by its keys. Some hold HTTP headers.
    fn take_other(&self, payload: &Value) {
        self.take_retry(payload);
        let has = |key| payload.get(key).is_some();
        match payload["type"].text() {
            "model_request_started" => {
                self.progress.borrow_mut().message.clear();
                self.emit(Event::ModelStarted(models::model(payload)));
            }
            "model_request_completed" => {
                let request = Usage { model_requests: 1, ..report::usage(&payload["usage"]) };
                // The host stops a run at the report that crosses its budget, keeping this text.
                self.end_message();
                self.count(|progress| progress.usage_in_turn.add(&request));
            }
            "model_request_failed" if payload["reason"] != "cancelled" => {
                self.emit(Event::ModelError(clip(payload["message"].text(), MAX_LABEL_CHARS)));
                self.count(|progress| progress.usage_in_turn.model_errors += 1);
            }
            _ if has("stopReason") => {
                self.end_message();
                if payload["querySource"] == "main_turn" {
                    let used = payload["usage"]["totalTokens"].as_u64();
                    self.emit(Event::Context(Context::new(
                        used,
                        payload["contextWindow"].as_u64(),
                    )));
                }
            }
            _ if has("taskId") => self.take_job(payload),
            _ if has("verificationId") => self.take_check(payload),
            _ if has("target") && has("action") => self.take_goal(&payload["target"]),
            _ if has("agentId") && (has("status") || has("description")) => {
                self.take_subagent(payload);
            }
            _ => {}
        }
    }

    fn take_retry(&self, payload: &Value) {
        let retry = &payload["_meta"]["zcode"]["apiRetry"];
        let attempt = &retry["attempt"];
        if retry.is_object()
            && replace(&mut self.progress.borrow_mut().retry, attempt.clone()) != *attempt
        {
            self.emit(Event::ModelRetrying(clip(retry["error"].text(), MAX_LABEL_CHARS)));
        }
    }

    fn end_message(&self) {
        self.set_reasoning(false);
        self.progress.borrow_mut().retry = Value::Null;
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

/// `turn.completed` also reports cancelled turns, and some failed ones.
fn outcome(payload: &Value) -> Outcome {
    let ending = match payload["resultType"].text() {
        "success" => Ending::Succeeded,
        "cancelled" => Ending::Stopped,
        other => Ending::Failed(format!("ZCode ended the turn as {other:?}")),
    };
    Outcome::new(ending, payload["response"].some_text())
}
