//! Turns Pi's events into the bridge's, and keeps the run's accounts.

use adapter_sdk::json::Lenient;
use adapter_sdk::{Context, Ending, Event, Usage, Value, json};

use crate::{Pi, excerpt};

/// How many of Pi's warnings a snapshot shows.
const WARNINGS: usize = 8;

impl Pi {
    pub(crate) fn take_event(&self, event: &Value) {
        let (message, call) = (&event["message"], event["toolCallId"].text());
        match event["type"].text() {
            "agent_start" => self.update_turn(|turn| turn.working = true),
            "agent_settled" => self.update_turn(|turn| {
                turn.working = false;
                if event["aborted"] == true {
                    turn.ending = Some(Ending::Stopped);
                }
            }),
            "turn_start" if !self.is_stopping() => {
                self.emit(Event::ModelStarted(self.state.read(|state| state.model.clone())));
            }
            "message_end" if message["role"] == "assistant" => self.take_answer(message),
            // Scripts and extensions can call models too.
            "message_end" if message["role"] == "toolResult" => self.spend_aside(&message["usage"]),
            "entry_appended" if event["entry"]["type"] == "usage" => {
                self.spend_aside(&event["entry"]["usage"]);
            }
            "tool_execution_start" => {
                let subject = |key: &&str| event["args"][key].as_str().map(excerpt);
                let summary = ["command", "pattern", "path"].iter().find_map(subject);
                self.emit(Event::tool_started(call, event["toolName"].text(), summary));
            }
            "tool_execution_end" => self.end_tool(call, event["isError"] == true),
            "auto_retry_start" => {
                self.emit(Event::ModelRetrying(event["errorMessage"].text().into()));
            }
            "compaction_start" if event["reason"] != "manual" => {
                self.emit(Event::named("context.compacting", &json!({"reason": event["reason"]})));
            }
            "compaction_end" => self.take_compaction(event),
            "extension_error" => {
                self.warn(&format!("{}: {}", event["extensionPath"].text(), event["error"].text()));
            }
            _ => {}
        }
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

    pub(crate) fn end_tool(&self, id: &str, failed: bool) {
        self.state.update(|state| state.last_ended_call = Some(id.into()));
        self.emit(Event::tool_ended(id, failed));
    }

    /// Shows a problem that does not end the run, such as an MCP server that will not start.
    pub(crate) fn warn(&self, warning: &str) {
        if self.state.read(|state| state.warnings.len() < WARNINGS) {
            let native = self.state.update(|state| {
                state.warnings.push(excerpt(warning));
                json!({"warnings": state.warnings})
            });
            self.emit(Event::state("native", &native));
        }
    }

    fn take_answer(&self, message: &Value) {
        self.set_reasoning(false);
        let mut spent = usage(&message["usage"]);
        let ending = match message["stopReason"].text() {
            "aborted" => Ending::Stopped,
            // This is how an abort between two requests is reported.
            "error" if self.is_stopping() => Ending::Stopped,
            "error" => {
                let reason = message["errorMessage"].as_str().unwrap_or("the model request failed");
                self.emit(Event::ModelError(reason.into()));
                spent.model_errors = 1;
                Ending::Failed(reason.into())
            }
            "length" => Ending::Failed("the answer was cut at the model's output limit".into()),
            _ => Ending::Succeeded,
        };

        let blocks = message["content"].items().iter().filter(|block| block["type"] == "text");
        let text = blocks.map(|block| block["text"].text()).collect::<Vec<_>>().join("\n");
        if !text.trim().is_empty() {
            self.emit(Event::Message(text.clone()));
            self.update_turn(|turn| turn.text = Some(text));
        }
        if spent.total_tokens > 0 {
            self.report_context(Some(spent.total_tokens));
        }
        if spent.total_tokens > 0 || ending != Ending::Stopped {
            self.spend(&spent);
        }
        self.update_turn(|turn| turn.ending = Some(ending));
    }

    fn take_compaction(&self, event: &Value) {
        let (result, automatic) = (&event["result"], event["reason"] != "manual");
        if result.is_object() {
            self.spend_aside(&result["usage"]);
            self.report_context(result["estimatedTokensAfter"].as_u64());
        }
        if automatic {
            self.emit(match result.is_object() {
                true => Event::named("context.compacted", &json!({"reason": event["reason"]})),
                false => {
                    let detail = json!({"error": excerpt(event["errorMessage"].text())});
                    Event::named("context.compaction-failed", &detail)
                }
            });
        }
    }

    fn report_context(&self, used: Option<u64>) {
        let window = self.state.read(|state| state.context_window);
        self.emit(Event::Context(Context::new(used, window)));
    }

    fn spend_aside(&self, reported: &Value) {
        if reported.is_object() {
            self.spend(&usage(reported));
        }
    }

    fn spend(&self, spent: &Usage) {
        let total = self.state.update(|state| {
            state.usage.add(spent);
            // Pi reports a cost of zero for a model whose prices it does not know.
            let cost_usd = state.usage.cost_usd.filter(|cost| state.priced || *cost > 0.0);
            Usage { cost_usd, ..state.usage.clone() }
        });
        self.emit(Event::Usage(total));
    }
}

/// What one model request cost.
fn usage(reported: &Value) -> Usage {
    let [input_tokens, output_tokens, cache_read_tokens, cache_write_tokens] =
        ["input", "output", "cacheRead", "cacheWrite"].map(|kind| reported[kind].count());
    let parts = [input_tokens, output_tokens, cache_read_tokens, cache_write_tokens];
    Usage {
        total_tokens: parts.into_iter().fold(0, u64::saturating_add),
        input_tokens,
        output_tokens,
        reasoning_tokens: reported["reasoning"].count(),
        cache_read_tokens,
        cache_write_tokens,
        model_requests: 1,
        cost_usd: reported["cost"]["total"].as_f64(),
        ..Usage::NONE
    }
}
