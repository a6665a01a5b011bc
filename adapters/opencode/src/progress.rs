//! What a run's sessions have done, and the bridge events that say so.
//!
//! OpenCode sends a whole message or part at each change, and a resync sends them all again, so
//! everything here must be safe to repeat. An event also shows its message as it is when the event
//! is sent, so under load a message can look complete before any of its parts has arrived.

use std::collections::{BTreeMap, BTreeSet};

use adapter_sdk::json::Lenient;
use adapter_sdk::{Context, Event, Model, Outcome, Subagent, Usage, Value};

use crate::api::{describe_error, first_line};
use crate::models::Catalog;
use crate::turn::Turn;

const ABORTED: &str = "MessageAbortedError";
/// The arguments that say most about a tool call, the best first.
const TELLING_ARGUMENTS: [&str; 7] =
    ["command", "filePath", "pattern", "url", "query", "description", "name"];

pub struct Progress {
    pub turn: Option<Turn>,
    pub compacting: bool,
    /// The run's own session and its descendants.
    pub sessions: BTreeMap<String, Session>,
    /// The tool calls that are running, by session and call id.
    pub calls: BTreeMap<(String, String), Call>,
    /// Counts status events, so that a resync can tell when it has been overtaken.
    pub status_events: u64,
    /// For the host, not yet sent.
    pub events: Vec<Event>,
    root: String,
    /// The assistant messages of this run.
    messages: BTreeMap<String, Message>,
    /// The ids of the parts that are finished.
    finished: BTreeSet<String>,
    /// The ids of the parts that have begun and not finished.
    begun: BTreeSet<String>,
    usage: Usage,
}

#[derive(Default)]
pub struct Session {
    pub busy: bool,
    pub agent: String,
    /// The number of its latest status event.
    pub status_event: u64,
    title: Option<String>,
    /// For a subagent: whether the host was last told that it runs.
    running: bool,
    failed: bool,
    /// When the retry that was last reported is due.
    retry_at_ms: Option<u64>,
}

#[derive(Clone)]
pub struct Call {
    pub tool: String,
    pub input: Value,
}

struct Message {
    model: Model,
    is_complete: bool,
}

impl Progress {
    pub fn new(root: &str, agent: &str) -> Self {
        let session = Session { agent: agent.into(), ..Session::default() };
        Self {
            turn: None,
            compacting: false,
            sessions: BTreeMap::from([(root.into(), session)]),
            calls: BTreeMap::new(),
            status_events: 0,
            events: Vec::new(),
            root: root.into(),
            messages: BTreeMap::new(),
            finished: BTreeSet::new(),
            begun: BTreeSet::new(),
            usage: Usage::NONE,
        }
    }

    pub fn is_busy(&self) -> bool {
        self.sessions.get(&self.root).is_some_and(|session| session.busy)
    }

    /// Whether every session is idle and every message complete.
    pub fn is_quiet(&self) -> bool {
        self.messages.values().all(|message| message.is_complete)
            && self.sessions.values().all(|session| !session.busy)
    }

    pub fn outcome(&self) -> Option<&Outcome> {
        self.turn.as_ref()?.outcome.as_ref()
    }

    /// Whether the agent has been told to work, and not yet to stop.
    pub fn is_working(&self) -> bool {
        self.turn.as_ref().is_some_and(|turn| turn.is_open() && !turn.aborting)
    }

    /// Whether no prompt is still on its way into the session.
    pub fn has_received(&self) -> bool {
        self.turn.as_ref().is_none_or(|turn| turn.is_received() || !turn.is_open())
    }

    /// Follows a subagent's session from now on.
    pub fn adopt(&mut self, info: &Value) {
        let id = info["id"].text();
        if !self.sessions.contains_key(id) {
            let (agent, title) = (info["agent"].text().into(), info["title"].some_text());
            self.sessions.insert(id.into(), Session { agent, title, ..Session::default() });
            self.report_subagent(id, true);
        }
    }

    pub fn status_event(&mut self, id: &str, status: &Value) {
        self.status_events += 1;
        if let Some(session) = self.sessions.get_mut(id) {
            session.status_event = self.status_events;
        }
        self.status(id, status);
    }

    pub fn status(&mut self, id: &str, status: &Value) {
        let Some(session) = self.sessions.get_mut(id) else { return };
        let busy = status["type"] != "idle";
        session.busy = busy;
        let due_at_ms = Some(status["next"].count());
        if status["type"] == "retry" && session.retry_at_ms != due_at_ms {
            session.retry_at_ms = due_at_ms;
            self.failed_request(Event::ModelRetrying(first_line(status["message"].text())));
        }
        if id != self.root {
            self.report_subagent(id, busy);
        } else if let Some(turn) = self.turn.as_mut().filter(|_| !busy) {
            self.events.extend(turn.take_new_text().map(Event::Message));
            turn.idle();
        }
    }

    pub fn error(&mut self, id: &str, error: &Value) {
        let Some(session) = self.sessions.get_mut(id) else { return };
        session.failed = true;
        // An abort's events can come after its reply, and so after the next prompt.
        if error["name"] == ABORTED {
            return;
        }
        let (reason, busy) = (describe_error(error), session.busy);
        if busy {
            self.failed_request(Event::ModelError(reason.clone()));
        }
        if let Some(turn) = self.turn.as_mut().filter(|_| id == self.root) {
            turn.error(reason, busy);
        }
    }

    pub fn message(&mut self, info: &Value) {
        let (id, is_own) = (info["id"].text(), info["sessionID"] == self.root.as_str());
        let turn = self.turn.as_mut().filter(|_| is_own);
        if info["role"] != "assistant" {
            return turn.into_iter().for_each(|turn| turn.user_message(info));
        }
        turn.into_iter().for_each(|turn| turn.assistant_message(info));
        let is_complete = !info["time"]["completed"].is_null();
        if let Some(known) = self.messages.get_mut(id) {
            known.is_complete |= is_complete;
            return;
        }
        if let Some(session) = self.sessions.get_mut(info["sessionID"].text()) {
            session.failed = false;
            if let Some(agent) = info["agent"].some_text().filter(|_| info["summary"] != true) {
                session.agent = agent;
            }
        }
        let model = Model::new(info["providerID"].text(), info["modelID"].text());
        // The snapshot's model is the run's own, whichever a subagent uses.
        self.events.push(Event::ModelStarted(is_own.then(|| model.clone())));
        self.messages.insert(id.into(), Message { model, is_complete });
    }

    pub fn part(&mut self, part: &Value, catalog: &Catalog) {
        let id = part["id"].text();
        // Old parts come again when they are pruned, and the prompt comes back as a text part.
        let message = self.messages.get(part["messageID"].text());
        let Some(message) = message.filter(|_| !self.finished.contains(id)) else { return };
        match part["type"].text() {
            "text" => self.turn.iter_mut().for_each(|turn| turn.text_part(part)),
            "step-finish" => self.step(part, &message.model.clone(), catalog),
            "reasoning" => {
                if self.begun.insert(id.into()) {
                    self.events.push(Event::ReasoningStarted);
                }
                if !part["time"]["end"].is_null() {
                    self.finish_part(id, Event::ReasoningEnded);
                }
            }
            "tool" => self.tool(part),
            _ => {}
        }
    }

    fn tool(&mut self, part: &Value) {
        let (id, state) = (part["id"].text(), &part["state"]);
        let (tool, input) = (part["tool"].text(), &state["input"]);
        let status = state["status"].text();
        if status == "pending" {
            return;
        }
        // The part's id is the one that is unique: some providers number their calls anew each step.
        if self.begun.insert(id.into()) {
            let summary = TELLING_ARGUMENTS.iter().find_map(|name| input[name].as_str());
            self.events.push(Event::tool_started(id, tool, summary.map(first_line)));
        }
        let key = (part["sessionID"].text().into(), part["callID"].text().into());
        if status == "running" {
            self.calls.insert(key, Call { tool: tool.into(), input: input.clone() });
        } else {
            self.calls.remove(&key);
            self.finish_part(id, Event::tool_ended(id, status != "completed" || tool == "invalid"));
        }
    }

    fn step(&mut self, part: &Value, model: &Model, catalog: &Catalog) {
        let (facts, step) = (catalog.facts(model), tokens(&part["tokens"]));
        let priced = facts.is_some_and(|facts| facts.is_priced());
        let cost_usd = part["cost"].as_f64().filter(|cost| priced || *cost > 0.0);
        if part["sessionID"] == self.root.as_str() {
            let text = self.turn.as_mut().and_then(Turn::take_new_text);
            self.events.extend(text.map(Event::Message));
            let window = facts.and_then(|facts| facts.window());
            self.events.push(Event::Context(Context::new(Some(step.total_tokens), window)));
        }
        self.usage.add(&Usage { model_requests: 1, cost_usd, ..step });
        self.finish_part(part["id"].text(), Event::Usage(self.usage.clone()));
    }

    fn finish_part(&mut self, id: &str, event: Event) {
        self.begun.remove(id);
        self.finished.insert(id.into());
        self.events.push(event);
    }

    fn failed_request(&mut self, event: Event) {
        self.usage.add(&Usage { model_requests: 1, model_errors: 1, ..Usage::NONE });
        self.events.extend([event, Event::Usage(self.usage.clone())]);
    }

    fn report_subagent(&mut self, id: &str, running: bool) {
        let Some(session) = self.sessions.get_mut(id) else { return };
        if std::mem::replace(&mut session.running, running) == running {
            return;
        }
        let status = match (running, session.failed) {
            (true, _) => "running",
            (false, true) => "failed",
            (false, false) => "completed",
        };
        self.events.push(Event::Subagent(Subagent {
            id: id.into(),
            title: session.title.clone(),
            status: status.into(),
            ended: !running,
            extra: String::new(),
        }));
    }
}

/// Reads the `tokens` of a step, a message or a session.
pub fn tokens(tokens: &Value) -> Usage {
    let cache = &tokens["cache"];
    let counts = [
        &tokens["input"],
        &tokens["output"],
        &tokens["reasoning"],
        &cache["read"],
        &cache["write"],
    ]
    .map(Lenient::count);
    let [input_tokens, output_tokens, reasoning_tokens, cache_read_tokens, cache_write_tokens] =
        counts;
    Usage {
        total_tokens: tokens["total"].count().max(counts.into_iter().fold(0, u64::saturating_add)),
        input_tokens,
        output_tokens,
        reasoning_tokens,
        cache_read_tokens,
        cache_write_tokens,
        ..Usage::NONE
    }
}
