//! Pi's extension dialogs: the gate's permission requests, and other extensions' questions.

use std::pin::pin;
use std::rc::Rc;

use adapter_sdk::futures::future::{Either, select};
use adapter_sdk::json::Lenient;
use adapter_sdk::{Access, Decision, PermissionRequest, RunId, Value, json};

use crate::{Pi, State, tool_paths};

impl Pi {
    pub(crate) fn take_dialog(self: &Rc<Self>, run: RunId, dialog: Value) {
        match dialog["method"].text() {
            "setStatus" if dialog["statusKey"] == "host.gate" => {
                self.state.update(|state| state.gate = json::parse(dialog["statusText"].text()));
            }
            "notify" if matches!(dialog["notifyType"].text(), "warning" | "error") => {
                self.warn(dialog["message"].text());
            }
            "select" | "confirm" | "input" | "editor" => {
                let pi = self.clone();
                self.host.detach(async move {
                    let reply = if pi.is_stopping() { None } else { pi.reply(run, &dialog).await };
                    pi.close_dialog(dialog["id"].text(), reply);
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

    async fn reply(&self, run: RunId, dialog: &Value) -> Option<Value> {
        if dialog["title"] == "host.permission" {
            let call: Value = json::parse(dialog["placeholder"].text())?;
            let verdict = self.while_wanted(call["id"].as_str(), self.judge(run, &call)).await?;
            let verdict =
                verdict.unwrap_or_else(|reason| json!({"allow": false, "reason": reason}));
            return Some(verdict.to_string().into());
        }
        let request = PermissionRequest::new(run, "question", Access::Question(question(dialog)));
        let decision = self.while_wanted(None, self.host.ask(request));
        // An extension that set a timeout goes on without its answer, so the question is moot.
        let decision = match dialog["timeout"].count() {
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
        match select(pin!(work), pin!(self.state.until(moot))).await {
            Either::Left((result, _)) => Some(result),
            Either::Right(_) => None,
        }
    }

    /// The gate's answer if the call may go ahead, else the reason for the model.
    async fn judge(&self, run: RunId, call: &Value) -> Result<Value, String> {
        let tool = call["tool"].text();
        let mut request = PermissionRequest::new(run, tool, self.access(call)?);
        request.aliases = call["aliases"].items().iter().filter_map(Value::some_text).collect();
        if matches!(request.access, Access::Tool(_)) {
            request.summary = format!("{tool} {}", call["arguments"].text());
        }
        let has_path = matches!(request.access, Access::Read(_) | Access::Write(_));
        match self.host.ask(request).await {
            Decision::Allow(_) if !has_path => Ok(json!({"allow": true})),
            Decision::Allow(paths) => match paths.as_slice() {
                [real] => Ok(json!({"allow": true, "path": tool_paths::literal(&real.path)})),
                _ => Err("The bridge did not judge this path.".into()),
            },
            Decision::Deny(reason) | Decision::Answer(reason) => Err(reason),
            Decision::Other(_) => Err("The bridge gave no permission.".into()),
        }
    }

    /// An extension can take a built-in tool's name. It is then held to that tool's limits, but
    /// not trusted to be as harmless.
    fn access(&self, call: &Value) -> Result<Access, String> {
        let (tool, input) = (call["tool"].text(), &call["input"]);
        let built_in = call["source"].text().starts_with("builtin:");
        let harmless = call["annotations"]["readOnlyHint"] == true;
        let paths = || {
            let written = input["path"].as_str().unwrap_or(".");
            let home = &self.host.environment().home;
            tool_paths::resolve(written, call["cwd"].text(), home).map(|path| vec![path])
        };
        let may_read = built_in || harmless || !self.state.read(|state| state.read_only);
        Ok(match tool {
            "read" | "ls" | "grep" | "find" if may_read => Access::Read(paths()?),
            "write" | "edit" if input["path"].is_string() => Access::Write(paths()?),
            "bash" | "powershell" => Access::Execute(input["command"].text().into()),
            // Each call that a script makes is asked for by itself.
            "codemode" | "tool_search" if built_in => Access::Tool(true),
            _ => Access::Tool(harmless),
        })
    }
}

fn question(dialog: &Value) -> String {
    let parts = ["title", "message", "placeholder", "prefill"];
    let mut lines: Vec<String> = parts.iter().filter_map(|key| dialog[key].some_text()).collect();
    let options = dialog["options"].items().iter().zip(1..);
    lines.extend(options.map(|(option, number)| format!("{number}. {}", option.text())));
    if dialog["method"] == "confirm" {
        lines.push("Answer yes or no.".into());
    }
    lines.join("\n")
}

fn answer(dialog: &Value, decision: Decision) -> Option<Value> {
    match (dialog["method"].text(), decision) {
        ("confirm", Decision::Allow(_)) => Some(true.into()),
        ("confirm", Decision::Answer(text)) => {
            let word = text.trim().trim_end_matches(['.', '!']).to_lowercase();
            Some(matches!(word.as_str(), "yes" | "y" | "true" | "ok").into())
        }
        ("select", Decision::Answer(text)) => {
            let (options, text) = (dialog["options"].items(), text.trim());
            let named = options.iter().find(|option| option.text().eq_ignore_ascii_case(text));
            let numbered = || options.get(text.parse::<usize>().ok()?.checked_sub(1)?);
            named.or_else(numbered).cloned()
        }
        (_, Decision::Answer(text)) => Some(text.into()),
        _ => None,
    }
}
