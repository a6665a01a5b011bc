//! Turns `session/update` notifications into the bridge's events.

use std::mem::take;

use adapter_sdk::{Context, Event, Report, Result, json};

use crate::calls::Call;
use crate::quirks::{self, Trouble};
use crate::wire::{CallUpdate, Chunk, Kind, Notification, Offered, UsageUpdate};
use crate::{Acp, Run};

/// A message is cut once it is this long.
const MAX_MESSAGE_BYTES: usize = 16 << 20;
/// A longer stretch of reasoning is reported in pieces.
const MAX_THOUGHT_BYTES: usize = 32 << 10;
/// Calls that an agent begins beyond this many unfinished ones are not followed.
const MAX_OPEN_CALLS: usize = 256;

impl Acp {
    /// Fails for an update that is not as the protocol has it.
    pub(crate) fn take_update(&self, notification: &Notification) -> Result<()> {
        let (update, run) = (notification.update.get(), self.run.get());
        if run.is_some_and(|run| notification.session_id != run.session_id) {
            return Ok(());
        }
        let kind = json::read::<Kind>("the agent's update", update)?.session_update;
        let what = &format!("the agent's {kind}");
        if kind == "usage_update" {
            self.take_usage(json::read(what, update)?);
        }
        let Some(run) = run.filter(|_| self.update_turn(|turn| turn.updates += 1).is_some()) else {
            return Ok(());
        };
        self.host.alive(run.id);
        match kind.as_str() {
            "agent_message_chunk" => self.take_chunk(run, json::read(what, update)?),
            "agent_thought_chunk" => self.take_thought(run, json::read(what, update)?),
            "tool_call" => self.take_call(run, json::read(what, update)?, true),
            "tool_call_update" => self.take_call(run, json::read(what, update)?, false),
            "config_option_update" => {
                let offered: Offered = json::read(what, update)?;
                let choice = offered.choice(&self.host.environment().backend);
                if choice.model.is_some() {
                    self.host.report(run.id, Report::ModelChanged(choice));
                }
            }
            "session_info_update" => match quirks::trouble(update) {
                Some(Trouble::Retrying(failure)) => self.host.model_failed(run.id, failure),
                Some(Trouble::Failed) => drop(self.update_turn(|turn| turn.has_failed = true)),
                None => {}
            },
            _ => {}
        }
        Ok(())
    }

    pub(crate) fn end_reasoning(&self, run: &Run) {
        if let Some(thought) = self.update_turn(|turn| turn.thought.take()).flatten() {
            self.emit(Event::ReasoningEnded);
            self.host.reasoning(run.id, &thought);
        }
    }

    /// No update marks a message's end: it is over when something else begins.
    pub(crate) fn end_message(&self) {
        let message = self.update_turn(|turn| take(&mut turn.message));
        if let Some(message) = message.filter(|message| !message.trim().is_empty()) {
            self.emit(Event::Message(message.clone()));
            self.update_turn(|turn| (turn.text, turn.is_answered) = (Some(message), true));
        }
    }

    /// Notes what is new of a call. Only if `may_begin` can it be one not seen before.
    pub(crate) fn take_call(&self, run: &Run, mut update: CallUpdate, may_begin: bool) {
        let (id, status) = (take(&mut update.tool_call_id), update.status.take());
        let Some((known, open)) =
            self.update_turn(|turn| (turn.calls.remove(&id), turn.calls.len()))
        else {
            return;
        };
        let begins = known.is_none();
        if begins && !(may_begin && open < MAX_OPEN_CALLS) {
            return;
        }
        let mut call = known.unwrap_or_else(|| Call::new(&update));
        call.add(update);
        if begins {
            self.end_reasoning(run);
            self.end_message();
            self.emit(Event::tool_started(&id, &call.name, call.summary()));
            self.update_turn(|turn| {
                (turn.denial_is_last, turn.is_answered, turn.is_cut) = (false, false, false);
            });
        }
        match status.as_deref() {
            Some(status @ ("completed" | "failed")) => {
                self.end_call(run, &id, call, status == "failed")
            }
            status => {
                // While a call is pending, its arguments may still be coming.
                if status == Some("in_progress") {
                    self.report_input(run, &id, &mut call);
                }
                self.update_turn(|turn| turn.calls.insert(id, call));
            }
        }
    }

    pub(crate) fn end_call(&self, run: &Run, id: &str, mut call: Call, failed: bool) {
        self.report_input(run, id, &mut call);
        self.host.tool_ended(run.id, id, failed, &call.output);
        if !failed && !call.was_asked && call.is_change() {
            let access = call.access(&self.host.environment().home, &[]);
            self.host.unasked(run.id, id, &call.name, access);
        }
    }

    fn report_input(&self, run: &Run, id: &str, call: &mut Call) {
        if let Some(input) = call.unreported_input.take() {
            call.was_reported = true;
            self.host.tool_input(run.id, id, &call.name, input.get());
        }
    }

    fn take_thought(&self, run: &Run, chunk: Chunk) {
        if self.update_turn(|turn| turn.thought.is_none()) == Some(true) {
            self.emit(Event::ReasoningStarted);
        }
        let long = self.update_turn(|turn| {
            let thought = turn.thought.get_or_insert_default();
            thought.extend(chunk.content.text);
            (thought.len() > MAX_THOUGHT_BYTES).then(|| take(thought))
        });
        long.flatten().iter().for_each(|thought| self.host.reasoning(run.id, thought));
    }

    fn take_chunk(&self, run: &Run, Chunk { message_id: id, content }: Chunk) {
        self.end_reasoning(run);
        let named = id.filter(|id| !id.is_empty());
        let earlier =
            named.clone().and_then(|id| self.update_turn(|turn| turn.message_id.replace(id)));
        if earlier.is_some_and(|earlier| earlier.is_some() && earlier != named) {
            self.end_message();
            self.update_turn(|turn| turn.is_cut = false);
        }
        let text = content.text.unwrap_or_default();
        self.update_turn(|turn| {
            turn.denial_is_last = false;
            turn.is_cut |= turn.message.len() + text.len() > MAX_MESSAGE_BYTES;
            if !turn.is_cut {
                turn.message += &text;
            }
        });
    }

    /// The cost in it is the whole session's.
    fn take_usage(&self, UsageUpdate { used, size, cost }: UsageUpdate) {
        let context = Context::new(used.filter(|used| *used > 0), size);
        let cost_usd = cost.filter(|cost| cost.currency == "USD").map(|cost| cost.amount);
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
