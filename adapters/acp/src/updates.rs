//! Turns `session/update` notifications into the bridge's events.

use adapter_sdk::json::Lenient;
use adapter_sdk::{Context, Event, Value};

use crate::Acp;
use crate::calls::Call;

/// A message is cut once it is this long.
const MAX_MESSAGE_BYTES: usize = 16 << 20;
/// Calls that an agent begins beyond this many unfinished ones are not followed.
const MAX_OPEN_CALLS: usize = 256;

impl Acp {
    pub(crate) fn take_update(&self, notification: &Value) {
        let (update, run) = (&notification["update"], self.run.get());
        if run.is_some_and(|run| notification["sessionId"] != run.session_id) {
            return;
        }
        let kind = update["sessionUpdate"].text();
        if kind == "usage_update" {
            self.take_usage(update);
        }
        let Some(run) = run.filter(|_| self.state.read(|state| state.turn.is_some())) else {
            return;
        };
        self.host.alive(run.id);
        match kind {
            "agent_message_chunk" => self.take_chunk(update),
            "agent_thought_chunk" => self.set_reasoning(true),
            "tool_call" | "tool_call_update" => self.take_call(update, kind == "tool_call"),
            _ => {}
        }
    }

    pub(crate) fn set_reasoning(&self, reasoning: bool) {
        let was = self.update_turn(|turn| std::mem::replace(&mut turn.reasoning, reasoning));
        if was == Some(!reasoning) {
            self.emit(if reasoning { Event::ReasoningStarted } else { Event::ReasoningEnded });
        }
    }

    /// No update marks a message's end: it is over when something else begins.
    pub(crate) fn end_message(&self) {
        let message = self.update_turn(|turn| std::mem::take(&mut turn.message));
        if let Some(message) = message.filter(|message| !message.trim().is_empty()) {
            self.emit(Event::Message(message.clone()));
            self.update_turn(|turn| turn.text = Some(message));
        }
    }

    /// Notes what is new of a call. Only if `may_begin` can it be one not seen before.
    pub(crate) fn take_call(&self, update: &Value, may_begin: bool) {
        let id = update["toolCallId"].text();
        let begins = self.update_turn(|turn| {
            may_begin && turn.calls.len() < MAX_OPEN_CALLS && !turn.calls.contains_key(id)
        });
        if begins == Some(true) {
            self.set_reasoning(false);
            self.end_message();
            let call = Call::new(update);
            self.emit(Event::tool_started(id, &call.name, call.summary()));
            self.update_turn(|turn| {
                turn.denial = None;
                turn.calls.insert(id.into(), call);
            });
        }
        match update["status"].text() {
            status @ ("completed" | "failed") => {
                if self.update_turn(|turn| turn.calls.remove(id)).flatten().is_some() {
                    self.emit(Event::tool_ended(id, status == "failed"));
                }
            }
            _ => drop(self.update_turn(|turn| turn.calls.get_mut(id).map(|call| call.add(update)))),
        }
    }

    fn take_chunk(&self, chunk: &Value) {
        self.set_reasoning(false);
        let id = chunk["messageId"].some_text();
        if self.update_turn(|turn| id.is_some() && turn.message_id != id) == Some(true) {
            self.end_message();
        }
        self.update_turn(|turn| {
            (turn.message_id, turn.denial) = (id, None);
            if turn.message.len() < MAX_MESSAGE_BYTES {
                turn.message += chunk["content"]["text"].text();
                if turn.message.len() >= MAX_MESSAGE_BYTES {
                    turn.message += "\n[The rest of this message was too long to keep.]";
                }
            }
        });
    }

    /// The cost in it is the whole session's.
    fn take_usage(&self, update: &Value) {
        let used = update["used"].as_u64().filter(|used| *used > 0);
        let context = Context::new(used, update["size"].as_u64());
        let cost = &update["cost"];
        let cost_usd = cost["amount"].as_f64().filter(|_| cost["currency"] == "USD");
        self.emit(Event::Context(context.clone()));
        self.state.update(|state| {
            state.context = Some(context);
            match (cost_usd, state.earlier_cost_usd) {
                (Some(_), _) if state.turn.is_none() && state.usage.model_requests == 0 => {
                    state.earlier_cost_usd = cost_usd;
                }
                (Some(now), Some(earlier)) => state.usage.cost_usd = Some((now - earlier).max(0.0)),
                _ => {}
            }
        });
    }
}
