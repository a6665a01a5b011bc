//! Pi's extension dialogs: the gate's permission requests, and other extensions' questions.

use std::rc::Rc;

use adapter_sdk::{Access, Decision, PermissionRequest, RunId, Value, json, text, unless};

use crate::wire::{Dialog, GateCall};
use crate::{Pi, State};

impl Pi {
    pub(crate) fn take_dialog(self: &Rc<Self>, frame: &str) {
        let Some(dialog) = json::parse::<Dialog>(frame) else {
            // It may wait for an answer all the same.
            return self.take_oversized(frame);
        };
        match (dialog.method.as_str(), self.run.get()) {
            ("setStatus", Some(run)) => self.take_status(run, &dialog),
            ("notify", _) if matches!(dialog.notify_type.as_deref(), Some("warning" | "error")) => {
                self.warn(&dialog.message.unwrap_or_default());
            }
            ("select" | "confirm" | "input" | "editor", run) => {
                let (pi, run) = (self.clone(), run.filter(|_| !self.is_stopping()));
                self.host.detach(async move {
                    let reply = async { pi.reply(run?, &dialog).await }.await;
                    pi.close_dialog(&dialog.id, reply);
                });
            }
            _ => {}
        }
    }

    /// Replies with a choice, a text or a yes or no. `None` cancels, which the gate takes for no.
    pub(crate) fn close_dialog(&self, id: &str, reply: Option<Value>) {
        let (key, value) = match reply {
            None => ("cancelled", true.into()),
            Some(confirmed @ Value::Bool(_)) => ("confirmed", confirmed),
            Some(value) => ("value", value),
        };
        self.host.write_line(json!({"type": "extension_ui_response", "id": id, key: value}));
    }

    /// The gate has no other way to say something.
    fn take_status(&self, run: RunId, status: &Dialog) {
        let text = status.status_text.as_deref().unwrap_or_default();
        match status.status_key.as_str() {
            "host.gate" => self.state.update(|state| state.gate = json::parse(text)),
            "host.busy" => drop(self.update_turn(|turn| turn.held = !text.is_empty())),
            "host.model" => {
                if let Some(model) = json::parse(text) {
                    self.change_model(run, |state| state.model = Some(model));
                }
            }
            _ => {}
        }
    }

    async fn reply(&self, run: RunId, dialog: &Dialog) -> Option<Value> {
        if dialog.title.as_deref() == Some("host.permission") {
            let call: GateCall = json::parse(dialog.placeholder.as_deref()?)?;
            let verdict = self.while_wanted(Some(&call.id), self.judge(run, &call)).await?;
            let verdict =
                verdict.unwrap_or_else(|reason| json!({"allow": false, "reason": reason}));
            return Some(verdict.to_string().into());
        }
        let request = PermissionRequest::new(run, "question", Access::Question(question(dialog)));
        let decision = self.while_wanted(None, self.host.ask(request));
        // An extension that set a timeout goes on without its answer, so the question is moot.
        let decision = match dialog.timeout.unwrap_or_default() as u64 {
            0 => decision.await?,
            timeout_ms => self.host.within(timeout_ms, decision).await??,
        };
        answer(dialog, decision)
    }

    /// Withdraws `work` at a stop, at the turn's end, and when the tool call ends without it.
    async fn while_wanted<T>(
        &self,
        call: Option<&str>,
        work: impl Future<Output = T>,
    ) -> Option<T> {
        let epoch = self.state.update(|state| {
            state.last_ended_call = None;
            state.dialog_epoch
        });
        let moot = |state: &State| {
            let call_ended = call.is_some() && state.last_ended_call.as_deref() == call;
            (call_ended || state.dialog_epoch != epoch).then_some(())
        };
        unless(work, self.state.until(moot)).await
    }

    /// The gate's answer if the call may go ahead, else the reason for the model.
    async fn judge(&self, run: RunId, call: &GateCall) -> Result<Value, String> {
        let mut request = PermissionRequest::new(run, &call.tool, self.access(call));
        request.aliases.clone_from(&call.aliases);
        if matches!(request.access, Access::Tool(_)) {
            request.summary = format!("{} {}", call.tool, call.arguments);
        }
        let has_path = matches!(request.access, Access::Read(_) | Access::Write(_));
        match self.host.ask(request).await {
            Decision::Allow(_) if !has_path => Ok(json!({"allow": true})),
            Decision::Allow(paths) => match paths.as_slice() {
                [real] => Ok(json!({"allow": true, "path": real.path})),
                _ => Err("The bridge did not judge this path.".into()),
            },
            Decision::Deny(reason) | Decision::Answer(reason) => Err(reason),
            Decision::Other(_) => Err("The bridge gave no permission.".into()),
        }
    }

    /// An extension can take a built-in tool's name. It is then held to that tool's limits, but
    /// not trusted to be as harmless.
    fn access(&self, call: &GateCall) -> Access {
        let built_in = call.source.starts_with("builtin:");
        let harmless = call.annotations.read_only_hint == Some(true);
        let may_read = built_in || harmless || !self.state.read(|state| state.read_only);
        match (call.tool.as_str(), call.input.path.clone()) {
            ("write" | "edit", Some(path)) => Access::Write(vec![path]),
            (_, Some(_)) if may_read && call.in_skill => Access::Tool(true),
            ("read" | "ls" | "grep" | "find", Some(path)) if may_read => Access::Read(vec![path]),
            ("bash" | "powershell", _) => {
                Access::Execute(call.input.command.clone().unwrap_or_default())
            }
            // Each call that a script makes is asked for by itself.
            ("codemode" | "tool_search", _) if built_in => Access::Tool(true),
            _ => Access::Tool(harmless),
        }
    }
}

fn question(dialog: &Dialog) -> String {
    let parts = [&dialog.title, &dialog.message, &dialog.placeholder, &dialog.prefill];
    let mut lines: Vec<String> =
        parts.into_iter().flatten().filter(|part| !part.is_empty()).cloned().collect();
    lines.extend(text::numbered(&dialog.options));
    if dialog.method == "confirm" {
        lines.push("Answer yes or no.".into());
    }
    lines.join("\n")
}

fn answer(dialog: &Dialog, decision: Decision) -> Option<Value> {
    match (dialog.method.as_str(), decision) {
        ("confirm", Decision::Allow(_)) => Some(true.into()),
        ("confirm", Decision::Answer(text)) => {
            let word = text.trim().trim_end_matches(['.', '!']).to_lowercase();
            Some(matches!(word.as_str(), "yes" | "y" | "true" | "ok").into())
        }
        ("select", Decision::Answer(text)) => {
            text::chosen(&dialog.options, &text).cloned().map(Into::into)
        }
        (_, Decision::Answer(text)) => Some(text.into()),
        _ => None,
    }
}
