//! Puts Claude Code's requests to use a tool, and its questions, to the host.

use std::rc::Rc;

use adapter_sdk::{Access, Decision, PermissionRequest, Question, Value, json, text, unless};

use crate::frames::{Ask, ControlRequest};
use crate::tools::{self, Kind};
use crate::{Claude, State, rules};

impl Claude {
    pub(crate) fn take_request(self: &Rc<Self>, frame: ControlRequest) {
        let ControlRequest { request_id: id, request: ask } = frame;
        if ask.subtype != "can_use_tool" {
            return self.control.refuse(&id, "the bridge does not take this request");
        }
        self.state.update(|state| {
            state.open_requests.insert(id.clone());
            if let Some(call) = state.calls.get_mut(&ask.tool_use_id) {
                call.unasked = None;
            }
        });
        let claude = self.clone();
        self.host.detach(async move {
            let is_withdrawn = |state: &State| (!state.open_requests.contains(&id)).then_some(());
            let verdict = unless(claude.judge(ask), claude.state.until(is_withdrawn)).await;
            claude.state.update(|state| state.open_requests.remove(&id));
            let response = match verdict {
                Some(Ok(input)) => json!({"behavior": "allow", "updatedInput": input}),
                Some(Err(reason)) => json!({"behavior": "deny", "message": reason}),
                None => return,
            };
            claude.control.respond(&id, response);
        });
    }

    pub(crate) fn access(&self, tool: &str, input: &Value) -> Access {
        let home = &self.host.environment().home;
        let request = self.request.get();
        request.map_or(Access::Tool(false), |request| tools::access(tool, input, request, home))
    }

    /// The arguments with which the call may go ahead, else the reason for the model.
    async fn judge(&self, ask: Ask) -> Result<Value, String> {
        if self.state.read(|state| state.turn.as_ref().is_none_or(|turn| turn.is_stopping)) {
            return Err("The turn is over.".into());
        }
        let rule = self.state.read(|state| rules::singling_out(&ask, &state.specific_rules));
        let Ask { tool_name: tool, mut input, .. } = ask;
        if !input.is_object() {
            return Err("The call has no arguments.".into());
        }
        if tools::kind(&tool) == Some(Kind::Question) {
            return self.answer(&tool, input).await;
        }
        if tool == "Agent" && !input["isolation"].is_null() {
            return Err("A subagent works in this run's directory: leave `isolation` out.".into());
        }

        let access = self.access(&tool, &input);
        let mut request = PermissionRequest::new(self.run.get(), &tool, access);
        request.aliases = tools::aliases(&tool);
        match &request.access {
            // The shell's `cd` moves the base of a relative path, so the judged one is used.
            Access::Read(paths) | Access::Write(paths) => {
                input[tools::path_key(&tool)] = paths.first().cloned().into();
            }
            Access::Tool(_) => request.summary = text::excerpt(&format!("{tool} {input}")),
            _ => {}
        }
        match self.host.ask_singled_out(request, rule).await {
            Decision::Allow(_) => Ok(input),
            Decision::Deny(reason) | Decision::Answer(reason) => Err(reason),
            Decision::Other(_) => Err("The bridge gave no permission.".into()),
        }
    }

    async fn answer(&self, tool: &str, mut input: Value) -> Result<Value, String> {
        let questions: Vec<Question> = json::parse(&input["questions"].to_string())
            .ok_or("The bridge cannot read these questions.")?;
        input["answers"] = json!({});
        for question in questions {
            let answer = question.ask(&self.host, self.run.get(), tool).await?;
            input["answers"][question.question] = answer.into();
        }
        Ok(input)
    }
}
