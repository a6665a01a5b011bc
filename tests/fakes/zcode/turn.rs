//! The agent loop, of a session's turn and of a subagent.

use std::sync::Arc;
use std::sync::mpsc::channel;
use std::thread;

use bridge_tests::{Step, merged, model};
use serde_json::{Value, json};

use crate::providers::CONTEXT_WINDOW;
use crate::session::Session;
use crate::store::{Kind, Message};
use crate::wire::Abort;
use crate::{lock, new_id, text, tools};

const ATTEMPTS: u64 = 2;

pub enum Ending {
    Answered(String),
    Cancelled,
    Failed(String),
}

/// The session's own agent, or one of its subagents.
pub struct Agent {
    pub session: Arc<Session>,
    pub abort: Abort,
    /// A subagent's `agentId`, `agentType` and `childSessionId`.
    pub identity: Option<Value>,
    pub requests: u64,
    own_messages: Vec<Message>,
}

/// Takes a turn once the session has no other. `origin` goes on its first and last event.
pub fn take(
    session: &Arc<Session>,
    kind: Kind,
    input: &str,
    origin: Value,
    abort: &Abort,
) -> Ending {
    let _floor = lock(&session.floor);
    session.state().turn = Some((new_id("turn"), abort.clone()));
    session.emit("turn.started", merged(json!({"input": input}), origin.clone()));
    let mut agent = Agent::new(session, abort, None);
    let ending = agent.answer(kind, input);
    let completed = |result: &str, response: &str| {
        let usage = merged(usage(agent.requests), json!({"modelRequestCount": agent.requests}));
        ("turn.completed", json!({"resultType": result, "response": response, "usage": usage}))
    };
    let (event, mut payload) = match &ending {
        Ending::Answered(response) => completed("success", response),
        Ending::Cancelled => completed("cancelled", ""),
        Ending::Failed(message) => {
            let error = json!({"type": "model_error", "message": message, "stack": "at secret"});
            ("turn.failed", json!({"error": error, "turnPhase": "model"}))
        }
    };
    if let Some(id) = origin.get("inputId") {
        payload["inputId"] = id.clone();
    }
    let mut state = session.state();
    state.emit(event, payload);
    state.turn = None;
    ending
}

/// What this many steps of the scripted model cost. Cached tokens are part of the input.
pub fn usage(steps: u64) -> Value {
    json!({
        "inputTokens": 100 * steps, "outputTokens": 10 * steps, "totalTokens": Step::TOKENS * steps,
        "reasoningTokens": 0, "cacheReadTokens": 40 * steps, "cacheWriteTokens": 0,
    })
}

impl Agent {
    pub fn new(session: &Arc<Session>, abort: &Abort, identity: Option<Value>) -> Self {
        let (session, abort) = (session.clone(), abort.clone());
        Self { session, abort, identity, requests: 0, own_messages: Vec::new() }
    }

    pub fn answer(&mut self, kind: Kind, input: &str) -> Ending {
        self.remember(kind, input);
        loop {
            let step = match self.ask_model("main_turn", &tools::offered(self), None) {
                Ok(step) => step,
                Err(ending) => return ending,
            };
            let response: String = step.deltas().collect();
            self.remember(Kind::Assistant, &response);
            if step.calls.is_empty() {
                return Ending::Answered(response);
            }
            for call in &step.calls {
                let result = tools::call(self, call);
                self.remember(Kind::ToolResult, &result);
            }
        }
    }

    /// One request, with its retries and its events. `last` is a message that is not kept.
    pub fn ask_model(
        &mut self,
        source: &str,
        tools: &[String],
        last: Option<&str>,
    ) -> Result<Step, Ending> {
        let record = self.session.state().record.clone();
        let chosen = record.model.ok_or_else(|| Ending::Failed("No model is selected".into()))?;
        let history = if self.identity.is_some() { &self.own_messages } else { &record.messages };
        let mut messages = conversation(history);
        messages.extend(last.map(|content| json!({"role": "user", "content": content})));
        let tools =
            tools.iter().map(|name| json!({"type": "function", "function": {"name": name}}));
        let body = json!({
            "model": chosen.id, "reasoning_effort": record.level,
            "tools": tools.collect::<Value>(), "messages": messages,
        });
        let request = json!({"requestHeaders": {"authorization": "Bearer secret"}});
        let request = merged(chosen.reference(), request);
        let status = |kind: &str, more: Value| {
            let status = merged(json!({"type": kind, "querySource": source}), request.clone());
            self.emit("session.updated", merged(status, more));
        };
        let mut attempt = 0;
        let step = loop {
            attempt += 1;
            if self.abort.is_raised() {
                return Err(Ending::Cancelled);
            }
            status("model_request_started", json!({}));
            let (sender, receiver) = channel();
            let (address, body) = (chosen.address().to_owned(), body.clone());
            thread::spawn(move || sender.send(model::ask(address, &body)).is_ok());
            let error = match self.abort.receive(&receiver).ok_or(Ending::Cancelled)? {
                Ok(step) => break step,
                Err(error) => error.to_string(),
            };
            let code =
                error.split(|letter: char| !letter.is_ascii_digit()).find(|it| it.len() == 3);
            let code = code.and_then(|code| code.parse::<u16>().ok());
            status("model_request_failed", json!({"message": error, "statusCode": code}));
            if attempt == ATTEMPTS {
                return Err(Ending::Failed(error));
            }
            let retry = json!({"kind": "api_retry", "attempt": attempt, "error": error, "errorStatus": code});
            status("model_retry_scheduled", json!({"_meta": {"zcode": {"apiRetry": retry}}}));
        };
        if source == "main_turn" {
            let thoughts = step.reasoning.iter().map(|delta| ("reasoning_delta", delta.as_str()));
            for (kind, delta) in thoughts.chain(step.deltas().map(|delta| ("text_delta", delta))) {
                self.emit("model.streaming", json!({"kind": kind, "delta": delta}));
            }
        }
        status("model_request_completed", json!({"usage": usage(1)}));
        let result = json!({
            "stopReason": if step.calls.is_empty() { "stop" } else { "tool-calls" },
            "usage": usage(1), "querySource": source, "contextWindow": CONTEXT_WINDOW,
        });
        self.emit("session.updated", result);
        self.requests += 1;
        self.session.change(|record| record.requests += 1);
        Ok(step)
    }

    /// The session's stream has only a subagent's tool calls, marked as its own.
    pub fn emit(&self, kind: &str, payload: Value) {
        match &self.identity {
            None => self.session.emit(kind, payload),
            Some(identity) if kind == "tool.updated" || kind.starts_with("permission.") => {
                let own_id = text(&payload["toolCallId"]);
                let id = format!("tool_subagent_{}_{own_id}", text(&identity["agentId"]));
                let mark = json!({"source": "subagent", "toolCallId": id});
                let mark = merged(mark, identity.clone());
                self.session.emit(kind, merged(payload, mark));
            }
            Some(_) => {}
        }
    }

    fn remember(&mut self, kind: Kind, text: &str) {
        match self.identity {
            Some(_) => self.own_messages.push(Message::new(kind, text)),
            None => self.session.remember(kind, text),
        }
    }
}

fn conversation(history: &[Message]) -> Vec<Value> {
    let start = history.iter().rposition(|message| message.kind == Kind::Summary).unwrap_or(0);
    let role = |message: &Message| match message.kind {
        Kind::User | Kind::Synthetic | Kind::Notice | Kind::Summary => "user",
        Kind::Assistant => "assistant",
        Kind::ToolResult => "tool",
    };
    history[start..]
        .iter()
        .map(|message| json!({"role": role(message), "content": message.text}))
        .collect()
}
