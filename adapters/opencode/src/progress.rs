//! What a run's sessions have done, and the events that tell the host so.
//!
//! OpenCode 1 sends a whole message or part at each change, and a resync sends them all again. Its
//! events also show a message as it is when they are sent, so under load a step can look complete
//! before any of its parts has arrived.

use std::collections::{BTreeMap, BTreeSet};

use adapter_sdk::{
    Context, Ending, Event, Host, Model, ModelFailure, Outcome, Report, RunId, Subagent, Usage,
    json,
};

use crate::api::first_line;
use crate::models::Catalog;
use crate::open::Prepared;
use crate::sessions::SessionInfo;
use crate::turn::Turn;
use crate::updates::{Fault, Fields, Part, Spent, Status, Step};

/// The arguments that say most about a tool call, the best first.
const TELLING_ARGUMENTS: [&str; 8] =
    ["command", "filePath", "pattern", "path", "url", "query", "description", "name"];

pub struct Progress {
    pub turn: Option<Turn>,
    pub compacting: bool,
    /// The run's own session and its descendants.
    pub sessions: BTreeMap<String, Session>,
    /// The tool calls that are running, by the ids of their step and their call.
    pub calls: BTreeMap<(String, String), Call>,
    /// Counts status events, so that a resync can tell when it has been overtaken.
    pub status_events: u64,
    host: Host,
    run: RunId,
    root: String,
    steps: BTreeMap<String, KnownStep>,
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
    /// A retry and its HTTP status come separately, in either order. The first waits here.
    retry: Option<ModelFailure>,
    http_status: Option<u16>,
}

#[derive(Clone)]
pub struct Call {
    pub tool: String,
    pub arguments: Fields,
}

struct KnownStep {
    model: Model,
    began_at_ms: u64,
    is_complete: bool,
    /// The parts that have been reported as begun, and those that are finished.
    begun: BTreeSet<String>,
    finished: BTreeSet<String>,
    /// The tools of the calls whose arguments have not come yet.
    named: BTreeMap<String, String>,
}

impl Progress {
    pub fn new(host: &Host, run: RunId, prepared: &Prepared) -> Self {
        let session = Session { agent: prepared.agent.clone(), ..Session::default() };
        Self {
            turn: None,
            compacting: false,
            sessions: BTreeMap::from([(prepared.session.clone(), session)]),
            calls: BTreeMap::new(),
            status_events: 0,
            host: host.clone(),
            run,
            root: prepared.session.clone(),
            steps: BTreeMap::new(),
            usage: Usage::NONE,
        }
    }

    pub fn is_busy(&self) -> bool {
        self.sessions.get(&self.root).is_some_and(|session| session.busy)
    }

    /// Whether every session is idle and every step complete.
    pub fn is_quiet(&self) -> bool {
        self.steps.values().all(|step| step.is_complete)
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

    /// The turn, if this is the run's own session.
    pub fn turn_of(&mut self, session: &str) -> Option<&mut Turn> {
        self.turn.as_mut().filter(|_| session == self.root)
    }

    /// Follows a subagent's session from now on, and makes its commands the run's.
    pub fn adopt(&mut self, child: SessionInfo) {
        let SessionInfo { id, agent, title, .. } = child;
        if !self.sessions.contains_key(&id) {
            self.host.native_session(self.run, &id, None);
            self.sessions.insert(id.clone(), Session { agent, title, ..Session::default() });
            self.report_subagent(&id, true);
        }
    }

    pub fn status_event(&mut self, id: &str, status: Status) {
        self.status_events += 1;
        if let Some(session) = self.sessions.get_mut(id) {
            session.status_event = self.status_events;
        }
        self.status(id, status);
    }

    pub fn status(&mut self, id: &str, status: Status) {
        let Some(session) = self.sessions.get_mut(id) else { return };
        let busy = !matches!(status, Status::Idle);
        session.busy = busy;
        match status {
            Status::Retrying { at_ms, .. } if session.retry_at_ms == Some(at_ms) => {}
            Status::Retrying { reason, http_status, at_ms } => {
                let http_status = http_status.or(session.http_status.take());
                let failure = ModelFailure::new(reason, http_status)
                    .retrying(Some(at_ms.saturating_sub(self.host.now_ms())));
                session.retry_at_ms = Some(at_ms);
                session.retry = http_status.is_none().then(|| failure.clone());
                self.failed_request(failure);
            }
            Status::Busy | Status::Idle => session.retry = None,
        }
        if id != self.root {
            self.report_subagent(id, busy);
        } else if !busy {
            self.report_text();
            self.turn.iter_mut().for_each(Turn::idle);
        }
    }

    pub fn http_status(&mut self, id: &str, status: u16) {
        let Some(session) = self.sessions.get_mut(id) else { return };
        match session.retry.take() {
            Some(retry) => {
                let failure = ModelFailure { http_status: Some(status), ..retry };
                self.host.report(self.run, Report::ModelFailure(failure));
            }
            None => session.http_status = Some(status),
        }
    }

    pub fn fault(&mut self, id: &str, fault: Fault) {
        let began_at_ms = self.turn.as_ref().map(|turn| turn.began_at_ms);
        let is_of_earlier_turn = fault.ended_at_ms.is_some() && fault.ended_at_ms < began_at_ms;
        let Some(session) = self.sessions.get_mut(id).filter(|_| !is_of_earlier_turn) else {
            return;
        };
        session.failed = true;
        session.http_status = None;
        // An abort's events can come after its reply, and so after the next prompt.
        if fault.is_abort {
            return;
        }
        let (reason, busy) = (fault.error.describe(), session.busy);
        if busy {
            self.failed_request(ModelFailure::new(&reason, fault.error.http_status()));
        }
        if let Some(turn) = self.turn_of(id) {
            turn.error(reason, busy && fault.ended_at_ms.is_none());
        }
    }

    pub fn step_began(&mut self, id: &str, step: Step) {
        self.turn_of(id).into_iter().for_each(|turn| turn.step_began(&step));
        if self.steps.get(&step.id).is_some_and(|known| known.began_at_ms >= step.began_at_ms) {
            return;
        }
        if let Some(session) = self.sessions.get_mut(id) {
            session.failed = false;
            if !step.is_summary && !step.agent.is_empty() {
                session.agent = step.agent;
            }
        }
        // The snapshot's model is the run's own, whichever a subagent uses.
        self.emit(Event::ModelStarted((id == self.root).then(|| step.model.clone())));
        let known = KnownStep {
            model: step.model,
            began_at_ms: step.began_at_ms,
            is_complete: false,
            begun: BTreeSet::new(),
            finished: BTreeSet::new(),
            named: BTreeMap::new(),
        };
        self.steps.insert(step.id, known);
    }

    pub fn step_ended(&mut self, step: &str, ending: Ending) {
        self.steps.get_mut(step).into_iter().for_each(|known| known.is_complete = true);
        self.turn.iter_mut().for_each(|turn| turn.step_ended(step, ending.clone()));
    }

    pub fn part(&mut self, session: &str, step: &str, id: String, part: Part, catalog: &Catalog) {
        // Old parts come again when they are pruned, and the prompt comes back as a text part.
        let Some(known) = self.steps.get_mut(step).filter(|known| !known.finished.contains(&id))
        else {
            return;
        };
        let (host, run) = (&self.host, self.run);
        match part {
            Part::Text(text) => {
                if let Some(turn) = &mut self.turn {
                    turn.text(step, id, text);
                }
            }
            Part::Reasoning(whole) => {
                if known.begun.insert(id.clone()) {
                    host.emit(run, Event::ReasoningStarted);
                }
                if let Some(text) = whole {
                    known.finished.insert(id);
                    host.emit(run, Event::ReasoningEnded);
                    host.reasoning(run, &text);
                }
            }
            Part::ToolNamed(tool) => drop(known.named.insert(id, tool)),
            Part::ToolCalled { call, tool, arguments: text } => {
                if !known.begun.insert(id.clone()) {
                    return;
                }
                let tool = tool.or_else(|| known.named.remove(&id)).unwrap_or_default();
                let arguments: Fields = json::parse(&text).unwrap_or_default();
                let summary = TELLING_ARGUMENTS.iter().find_map(|name| arguments.text(name));
                host.emit(run, Event::tool_started(&id, &tool, summary.as_deref().map(first_line)));
                host.tool_input(run, &id, &tool, &text);
                self.calls.insert((step.into(), call), Call { tool, arguments });
                self.turn.iter_mut().for_each(|turn| turn.tool_called(step));
            }
            Part::ToolEnded { call, failed, output } => {
                // Its arguments never came, or made no sense.
                if let Some(tool) = known.named.remove(&id).filter(|_| !known.begun.contains(&id)) {
                    host.emit(run, Event::tool_started(&id, &tool, None));
                }
                host.tool_ended(run, &id, failed, &output);
                known.finished.insert(id);
                self.calls.remove(&(step.into(), call));
            }
            Part::Spent(spent) => {
                known.finished.insert(id);
                let facts = catalog.facts(&known.model);
                if session == self.root {
                    self.report_text();
                    let window = facts.and_then(|facts| facts.window());
                    self.emit(Event::Context(Context::new(
                        Some(spent.usage().total_tokens),
                        window,
                    )));
                }
                self.sessions.get_mut(session).into_iter().for_each(|one| one.http_status = None);
                self.spend(&spent, facts.is_some_and(|facts| facts.is_priced()));
            }
        }
    }

    pub fn spend(&mut self, spent: &Spent, is_priced: bool) {
        let cost_usd = Some(spent.cost).filter(|cost| is_priced || *cost > 0.0);
        self.usage.add(&Usage { model_requests: 1, cost_usd, ..spent.usage() });
        self.emit(Event::Usage(self.usage.clone()));
    }

    fn emit(&self, event: Event) {
        self.host.emit(self.run, event);
    }

    fn report_text(&mut self) {
        if let Some(text) = self.turn.as_mut().and_then(Turn::take_new_text) {
            self.emit(Event::Message(text));
        }
    }

    fn failed_request(&mut self, failure: ModelFailure) {
        self.usage.add(&Usage { model_requests: 1, model_errors: 1, ..Usage::NONE });
        self.host.model_failed(self.run, failure);
        self.emit(Event::Usage(self.usage.clone()));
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
        let subagent = Subagent {
            id: id.into(),
            title: session.title.clone(),
            status: status.into(),
            ended: !running,
            extra: String::new(),
        };
        self.emit(Event::Subagent(subagent));
    }
}
