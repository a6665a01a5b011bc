//! Follows tool calls from their start to their end, and notes those that ZCode never asked about.

use std::collections::{BTreeMap, VecDeque};

use adapter_sdk::{Access, Event, Value, json};

use crate::run::Run;
use crate::tools;
use crate::wire::Step;

/// How many open tool calls and recent requests are remembered.
const MAX_REMEMBERED: usize = 256;

#[derive(Default)]
pub struct Calls {
    open: BTreeMap<String, Call>,
    /// The ids of recent requests, each with its call's.
    requests: VecDeque<(String, String)>,
}

struct Call {
    tool: String,
    /// The subagent's session, or empty for the agent's own call.
    child: String,
    /// What it would touch, if it writes a file or runs a command.
    effect: Option<Access>,
}

impl Calls {
    /// ZCode repeats a request until it is answered, and a repeat can cross with the answer.
    pub fn is_new_request(&mut self, id: &str, call: &str) -> bool {
        if self.requests.iter().any(|(seen, _)| seen == id) {
            return false;
        }
        self.requests.push_front((id.into(), call.into()));
        self.requests.truncate(MAX_REMEMBERED);
        true
    }
}

impl Run {
    pub fn take_step(&self, step: Step) {
        let id = &step.tool_call_id;
        match (step.kind.as_str(), &step.result) {
            _ if id.is_empty() => {}
            ("tool_call" | "scheduled", _) => self.start_call(&step),
            ("result", Some(result)) => {
                let error = result.error.as_ref().map(|error| &error.message);
                let output = result.content.iter().chain(error).find(|text| !text.is_empty());
                self.end_call(id, !result.success, output.map_or("", String::as_str));
            }
            ("result", None) => self.end_call(id, false, ""),
            ("error", _) => self.end_call(id, true, step.error.as_ref().map_or("", |e| &e.message)),
            _ if step.decision.as_deref() == Some("deny") => {
                self.end_call(id, true, step.reason.as_deref().unwrap_or_default());
            }
            _ => {}
        }
    }

    /// Ends the calls and requests that a subagent, or with `""` the agent itself, left open.
    pub fn end_calls_of(&self, child: &str) {
        let open = &mut self.progress.borrow_mut().calls.open;
        for (id, _) in open.extract_if(.., |_, call| call.child == child) {
            self.emit(Event::tool_ended(&id, true));
        }
        self.state.update(|state| state.asking.retain(|_, asker| asker.child != child));
    }

    fn start_call(&self, step: &Step) {
        let (id, tool) = (&step.tool_call_id, &step.tool_name);
        let open = &mut self.progress.borrow_mut().calls.open;
        if open.len() >= MAX_REMEMBERED || open.contains_key(id) {
            return;
        }
        let arguments = step.input.as_deref().map_or("{}", |input| input.get());
        let input: Value = json::parse(arguments).unwrap_or_default();
        self.emit(Event::tool_started(id, tool, tools::summary(&input)));
        self.host.tool_input(self.id, id, tool, arguments);
        let effect = match tools::access(&self.request, tool, &input) {
            None => Some(Access::Write(Vec::new())),
            known @ Some(Access::Write(_) | Access::Execute(_)) => known,
            Some(_) => None,
        };
        open.insert(
            id.clone(),
            Call { tool: tool.clone(), child: step.child_session_id.clone(), effect },
        );
    }

    fn end_call(&self, id: &str, failed: bool, output: &str) {
        self.state.update(|state| state.asking.retain(|_, asker| !is_same(id, &asker.tool_call)));
        let calls = &mut self.progress.borrow_mut().calls;
        let Some(call) = calls.open.remove(id) else { return };
        self.host.tool_ended(self.id, id, failed, output);
        let was_asked = calls.requests.iter().any(|(_, asked)| is_same(id, asked));
        if let Some(effect) = call.effect.filter(|_| !failed && !was_asked) {
            self.host.unasked(self.id, id, &call.tool, effect);
        }
    }
}

/// An event puts a subagent's name before the id of its call, and a request does not.
fn is_same(in_event: &str, in_request: &str) -> bool {
    in_event.strip_suffix(in_request).is_some_and(|lead| lead.is_empty() || lead.ends_with('_'))
}
