//! Turns Codex's notifications into the run's events and reports. Subagents share the stream.

use adapter_sdk::json::Lenient;
use adapter_sdk::rpc::Incoming;
use adapter_sdk::{
    Event, Model, ModelChoice, ModelFailure, Report, Result, Subagent, Usage, Value, text,
};

use crate::frames::{Errored, Item, ItemChanged, TokensChanged, TurnChanged, TurnError, TurnState};
use crate::tools::{self, Call, Description};
use crate::{Codex, Thread};

impl Codex {
    pub(crate) fn take_notification(&self, incoming: &Incoming) -> Result<()> {
        let run = self.run.get();
        match incoming.method.as_str() {
            method if method.ends_with("elta") || method.ends_with("/progress") => {
                self.host.alive(run);
            }
            "turn/started" => self.begin_turn(incoming.params()?),
            "turn/completed" => self.end_turn(incoming.params()?),
            "item/started" => self.begin_item(incoming.params()?)?,
            "item/completed" => self.end_item(incoming.params()?),
            "thread/tokenUsage/updated" => self.count(incoming.params()?),
            "serverRequest/resolved" => {
                let id = incoming.params::<Value>()?["requestId"].to_string();
                self.state.update(|state| state.open_requests.remove(&id));
            }
            "error" => {
                let Errored { error, will_retry } = incoming.params()?;
                let failure = ModelFailure::new(error.describe(), error.http_status());
                self.host.model_failed(run, ModelFailure { retrying: will_retry, ..failure });
                self.spend(&Usage { model_errors: 1, ..Usage::NONE });
            }
            "model/rerouted" => {
                let (setup, change) = (self.setup()?, incoming.params::<Value>()?);
                let model = Model::new(&setup.model.provider, change["toModel"].text());
                let choice = ModelChoice::new(Some(model), setup.effort.clone());
                self.host.report(run, Report::ModelChanged(choice));
            }
            "warning" => self.host.warn(run, incoming.params::<Value>()?["message"].text()),
            _ => {}
        }
        Ok(())
    }

    /// A turn's end repeats its last message, so it can be too large as well.
    pub(crate) fn take_oversized(&self, method: &str, head: &str) {
        let message = format!("Codex's {method} was too large to read");
        self.host.warn(self.run.get(), &message);
        let mut busy = self.state.read(|state| state.busy()).into_iter();
        if method == "turn/completed"
            && let Some((thread_id, id)) = busy.find(|(_, turn)| head.contains(turn))
        {
            let error = Some(TurnError { message, ..TurnError::default() });
            let turn = TurnState { id, status: "failed".into(), error };
            self.end_turn(TurnChanged { thread_id, turn });
        }
    }

    fn begin_turn(&self, TurnChanged { thread_id, turn }: TurnChanged) {
        self.update_thread(&thread_id, |thread| (thread.turn, thread.text) = (Some(turn.id), None));
        if self.is_own(&thread_id) {
            self.state.update(|state| (state.is_starting, state.is_requesting) = (false, false));
            self.note_request();
        } else {
            self.subagent(thread_id, "running", false);
        }
    }

    fn end_turn(&self, TurnChanged { thread_id, turn }: TurnChanged) {
        let status = turn.status.clone();
        self.update_thread(&thread_id, |thread| {
            (thread.turn, thread.last_ended) = (None, Some(turn))
        });
        if !self.is_own(&thread_id) {
            self.subagent(thread_id, &status, true);
        }
    }

    fn begin_item(&self, ItemChanged { thread_id, item }: ItemChanged) -> Result<()> {
        if self.is_own(&thread_id) && item.kind != "userMessage" {
            self.note_request();
            if item.kind == "reasoning" {
                self.emit(Event::ReasoningStarted);
            }
        }
        if let Some(Description { call, summary, arguments }) =
            tools::describe(&item, self.setup()?)
        {
            self.emit(Event::tool_started(&item.id, &call.name, Some(text::excerpt(&summary))));
            self.host.tool_input(self.run.get(), &item.id, &call.name, &arguments);
            self.state.update(|state| {
                // A command is announced again once it is approved.
                state.calls.entry(item.id).or_insert(call);
            });
        }
        Ok(())
    }

    fn end_item(&self, ItemChanged { thread_id, item }: ItemChanged) {
        let is_own = self.is_own(&thread_id);
        match item.kind.as_str() {
            "reasoning" => {
                let raw = item.content.iter().map(Value::text);
                let parts: Vec<&str> = item.summary.iter().map(String::as_str).chain(raw).collect();
                self.host.reasoning(self.run.get(), &parts.join("\n\n"));
                if is_own {
                    self.emit(Event::ReasoningEnded);
                }
            }
            "agentMessage" if is_own && !item.text.trim().is_empty() => {
                self.emit(Event::Message(item.text.clone()));
                if item.delivery.as_deref() != Some("async") {
                    self.update_thread(&thread_id, |thread| thread.text = Some(item.text));
                }
            }
            "contextCompaction" if is_own => {
                self.emit(Event::named("context.compacted", &Value::Null))
            }
            _ => self.end_call(&item),
        }
    }

    fn end_call(&self, item: &Item) {
        let call = self.state.update(|state| state.calls.remove(&item.id));
        let Some(Call { name, access, is_asked }) = call else { return };
        let (run, failed) = (self.run.get(), tools::has_failed(item));
        self.host.tool_ended(run, &item.id, failed, &tools::output(item));
        // A command that exits with an error has run all the same.
        if !is_asked && (!failed || item.exit_code.is_some()) {
            self.host.unasked(run, &item.id, &name, access);
        }
    }

    /// Resuming replays the totals and compacting repeats them, so only their growth counts.
    fn count(&self, TokensChanged { thread_id, token_usage: tokens }: TokensChanged) {
        let context = tokens.context();
        let growth = self.update_thread(&thread_id, |thread| {
            let growth = match &thread.tokens {
                Some(earlier) => tokens.total.usage().since(&earlier.total.usage()),
                None => tokens.last.usage(),
            };
            thread.tokens = Some(tokens);
            // A full context is reported by raising the total alone.
            Some(growth)
                .filter(|it| thread.turn.is_some() && (it.input_tokens | it.output_tokens) > 0)
        });
        if self.setup.get().is_none() || self.is_own(&thread_id) {
            self.state.update(|state| state.is_requesting = false);
            self.emit(Event::Context(context));
        }
        if let Some(growth) = growth {
            self.spend(&Usage { model_requests: 1, ..growth });
        }
    }

    fn spend(&self, more: &Usage) {
        self.emit(Event::Usage(self.state.update(|state| {
            state.usage.add(more);
            state.usage.clone()
        })));
    }

    /// Codex announces no request, so one is known by the turn's start or by its first item.
    fn note_request(&self) {
        if !self.state.update(|state| std::mem::replace(&mut state.is_requesting, true)) {
            self.emit(Event::ModelStarted(self.setup.get().map(|setup| setup.model.clone())));
        }
    }

    fn subagent(&self, id: String, status: &str, ended: bool) {
        let (status, extra) = (status.into(), String::new());
        self.emit(Event::Subagent(Subagent { id, title: None, status, ended, extra }));
    }

    fn is_own(&self, thread_id: &str) -> bool {
        self.setup.get().is_some_and(|setup| setup.thread_id == thread_id)
    }

    fn update_thread<T>(&self, id: &str, update: impl FnOnce(&mut Thread) -> T) -> T {
        self.state.update(|state| update(state.threads.entry(id.into()).or_default()))
    }
}
