//! Turns Pi's events into the bridge's, and keeps the run's accounts.

use adapter_sdk::text::{excerpt, http_status};
use adapter_sdk::{
    Activity, Context, Ending, Event, Failure, ModelChoice, ModelFailure, Report, Result, RunId,
    Usage, json,
};

use crate::wire::{self, CompactionEvent, Message, Spent, Subject, ToolStart};
use crate::{Pi, State};

/// How many of Pi's warnings a snapshot shows.
const WARNINGS: usize = 8;

impl Pi {
    /// Fails for an event that is not as this adapter knows it.
    pub(crate) fn take_event(&self, run: RunId, kind: &str, frame: &str) -> Result<()> {
        let what = &format!("Pi's {kind}");
        match kind {
            "agent_start" => {
                if self.update_turn(|turn| std::mem::take(&mut turn.waited)) == Some(true) {
                    self.emit(Event::Activity(Activity::Working));
                }
                self.update_turn(|turn| turn.working = true);
            }
            "agent_settled" => self.take_settled(json::read(what, frame)?),
            "turn_start" if !self.is_stopping() => {
                self.emit(Event::ModelStarted(self.state.read(State::model)));
            }
            "message_end" => match json::read::<wire::MessageEnd>(what, frame)?.message {
                message if message.role == "assistant" => self.take_answer(run, message)?,
                // Scripts and extensions can call models too.
                message => self.spend_aside(message.usage),
            },
            "entry_appended" => {
                let entry = json::read::<wire::EntryAppended>(what, frame)?.entry;
                self.spend_aside(entry.usage.filter(|_| entry.kind == "usage"));
            }
            "tool_execution_start" => self.start_tool(run, json::read(what, frame)?),
            "tool_execution_end" => {
                let end: wire::ToolEnd = json::read(what, frame)?;
                let output = end.result.map(|result| result.content.text).unwrap_or_default();
                self.end_tool(run, &end.tool_call_id, end.is_error, &output);
            }
            "auto_retry_start" => {
                let retry: wire::Retry = json::read(what, frame)?;
                let delay_ms = retry.delay_ms.map(|delay_ms| delay_ms as u64);
                self.host.model_failed(run, failure(&retry.error_message).retrying(delay_ms));
            }
            "compaction_start" => {
                let CompactionEvent { reason, .. } = json::read(what, frame)?;
                if reason != "manual" {
                    self.emit(Event::named("context.compacting", &json!({"reason": reason})));
                }
            }
            "compaction_end" => self.take_compaction(json::read(what, frame)?),
            "thinking_level_changed" => {
                let wire::LevelChanged { level } = json::read(what, frame)?;
                self.change_model(run, |state| state.thinking_level = Some(level));
            }
            "extension_error" => {
                let wire::ExtensionError { extension_path, error } = json::read(what, frame)?;
                self.warn(&format!("{extension_path}: {error}"));
            }
            _ => {}
        }
        Ok(())
    }

    pub(crate) fn is_stopping(&self) -> bool {
        self.state.read(|state| state.turn.as_ref().is_some_and(|turn| turn.stopping))
    }

    pub(crate) fn set_reasoning(&self, reasoning: bool) {
        if self.state.read(|state| state.reasoning != reasoning) {
            self.state.update(|state| state.reasoning = reasoning);
            self.emit(if reasoning { Event::ReasoningStarted } else { Event::ReasoningEnded });
        }
    }

    pub(crate) fn end_tool(&self, run: RunId, id: &str, failed: bool, output: &str) {
        self.state.update(|state| state.last_ended_call = Some(id.into()));
        self.host.tool_ended(run, id, failed, output);
    }

    /// An extension may choose another model or level at any time.
    pub(crate) fn change_model(&self, run: RunId, change: impl FnOnce(&mut State)) {
        let choice = self.state.update(|state| {
            let is_open = state.model.is_some();
            change(state);
            is_open.then(|| ModelChoice::new(state.model(), state.thinking_level.clone()))
        });
        choice.into_iter().for_each(|choice| self.host.report(run, Report::ModelChanged(choice)));
    }

    /// Shows a problem that does not end the run, such as an extension's error.
    pub(crate) fn warn(&self, warning: &str) {
        let Some(run) = self.run.get() else { return };
        if self.state.read(|state| state.warnings.len() < WARNINGS) {
            let native = self.state.update(|state| {
                state.warnings.push(excerpt(warning));
                json!({"warnings": state.warnings})
            });
            self.emit(Event::state("native", &native));
            self.host.warn(run, warning);
        }
    }

    fn take_settled(&self, wire::Settled { aborted }: wire::Settled) {
        let waits = self.update_turn(|turn| {
            turn.working = false;
            if aborted {
                turn.ending = Some(Ending::Stopped);
            }
            turn.waited = turn.held && !aborted;
            turn.waited
        });
        if waits == Some(true) {
            self.emit(Event::Activity(Activity::Background));
        }
    }

    fn start_tool(&self, run: RunId, start: ToolStart) {
        let arguments = start.args.as_ref().map_or("{}", |arguments| arguments.get());
        let Subject { command, pattern, path } = json::parse(arguments).unwrap_or_default();
        let summary = command.or(pattern).or(path).map(|subject| excerpt(&subject));
        self.emit(Event::tool_started(&start.tool_call_id, &start.tool_name, summary));
        self.host.tool_input(run, &start.tool_call_id, &start.tool_name, arguments);
    }

    fn take_answer(&self, run: RunId, message: Message) -> Result<()> {
        self.set_reasoning(false);
        let mut spent = match (&message.usage, message.stop_reason.as_deref()) {
            (Some(spent), Some(_)) => spent.usage(),
            (None, Some("error" | "aborted")) => Usage { model_requests: 1, ..Usage::NONE },
            _ => return Err(Failure::malformed("Pi's answer has no usage or no stopReason")),
        };
        let ending = match message.stop_reason.as_deref().unwrap_or_default() {
            "aborted" => Ending::Stopped,
            // This is how an abort between two requests is reported.
            "error" if self.is_stopping() => Ending::Stopped,
            "error" => {
                let reason = message.error_message.unwrap_or("the model request failed".into());
                self.host.model_failed(run, failure(&reason));
                spent.model_errors = 1;
                Ending::Failed(reason)
            }
            "length" => Ending::Failed("the answer was cut at the model's output limit".into()),
            _ => Ending::Succeeded,
        };

        self.host.reasoning(run, &message.content.thinking);
        let text = Some(message.content.text).filter(|text| !text.trim().is_empty());
        text.iter().for_each(|text| self.emit(Event::Message(text.clone())));
        if spent.total_tokens > 0 {
            self.report_context(Some(spent.total_tokens));
        }
        if spent.total_tokens > 0 || ending != Ending::Stopped {
            self.spend(&spent);
        }
        self.update_turn(|turn| {
            // What was said on the way is no answer, but is all there is of a turn cut short.
            if text.is_some() || ending == Ending::Succeeded {
                turn.text = text;
            }
            turn.ending = Some(ending);
        });
        Ok(())
    }

    fn take_compaction(&self, event: CompactionEvent) {
        let summary = match event.result {
            Some(result) => {
                self.spend_aside(result.usage);
                self.report_context(result.estimated_tokens_after);
                Event::named("context.compacted", &json!({"reason": event.reason}))
            }
            None => {
                let detail = json!({"error": excerpt(&event.error_message.unwrap_or_default())});
                Event::named("context.compaction-failed", &detail)
            }
        };
        if event.reason != "manual" {
            self.emit(summary);
        }
    }

    fn report_context(&self, used: Option<u64>) {
        let window = self.state.read(|state| state.model.as_ref()?.context_window);
        self.emit(Event::Context(Context::new(used, window)));
    }

    fn spend_aside(&self, spent: Option<Spent>) {
        spent.iter().for_each(|spent| self.spend(&spent.usage()));
    }

    fn spend(&self, spent: &Usage) {
        let total = self.state.update(|state| {
            state.usage.add(spent);
            // Pi reports a cost of zero for a model whose prices it does not know.
            let priced = state.model.as_ref().is_some_and(wire::ModelInfo::is_priced);
            let cost_usd = state.usage.cost_usd.filter(|cost| priced || *cost > 0.0);
            Usage { cost_usd, ..state.usage.clone() }
        });
        self.emit(Event::Usage(total));
    }
}

fn failure(message: &str) -> ModelFailure {
    ModelFailure::new(message, http_status(message))
}
