//! Puts Codex's requests for approval, and its questions, to the host.

use std::rc::Rc;

use adapter_sdk::json::Lenient;
use adapter_sdk::rpc::Incoming;
use adapter_sdk::{Access, Decision, PermissionRequest, Question, Value, json, text, unless};
use serde::Deserialize;

use crate::frames::CommandAction;
use crate::tools::{self, Commands};
use crate::{Codex, State};

/// The fields of all kinds of request.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Ask {
    thread_id: String,
    item_id: String,
    reason: Option<String>,
    command: Option<String>,
    cwd: Option<String>,
    command_actions: Option<Vec<CommandAction>>,
    server_name: String,
    #[serde(rename = "_meta")]
    meta: Value,
    questions: Vec<Question>,
}

#[derive(Clone, Copy)]
enum Subject {
    Command,
    Patch,
    McpTool,
    Questions,
}

impl Codex {
    pub(crate) fn take_request(self: &Rc<Self>, incoming: Incoming) {
        let id = incoming.id.clone().unwrap_or_default();
        let subject = match incoming.method.as_str() {
            "item/commandExecution/requestApproval" => Subject::Command,
            "item/fileChange/requestApproval" => Subject::Patch,
            "mcpServer/elicitation/request" => Subject::McpTool,
            "item/tool/requestUserInput" => Subject::Questions,
            _ => return self.peer.refuse(&id),
        };
        // An error denies.
        let Ok(ask) = incoming.params::<Ask>() else { return self.peer.refuse(&id) };
        let (codex, key) = (self.clone(), id.to_string());
        self.state.update(|state| state.open_requests.insert(key.clone()));
        self.host.detach(async move {
            let is_withdrawn = |state: &State| (!state.open_requests.contains(&key)).then_some(());
            let response =
                unless(codex.respond(subject, ask), codex.state.until(is_withdrawn)).await;
            codex.state.update(|state| state.open_requests.remove(&key));
            response.into_iter().for_each(|response| codex.peer.respond(&id, response));
        });
    }

    async fn respond(&self, subject: Subject, ask: Ask) -> Value {
        let request = match subject {
            Subject::Questions => return self.answer(&ask.questions).await,
            Subject::Command => self.command_request(&ask),
            Subject::Patch => self.patch_request(&ask),
            Subject::McpTool => self.mcp_request(&ask),
        };
        let verdict = match request {
            Ok(request) => self.judge(request, &ask).await,
            Err(reason) => Err(reason),
        };
        if let Err(reason) = &verdict
            && !self.state.read(|state| state.is_stopping)
        {
            // A denial carries no reason, so the model is told beside it.
            let _ = self
                .steer_thread(&ask.thread_id, &format!("A tool call was denied: {reason}"))
                .await;
        }
        let word = if verdict.is_ok() { "accept" } else { "decline" };
        match subject {
            Subject::McpTool => json!({"action": word, "content": {}}),
            _ => json!({"decision": word}),
        }
    }

    async fn judge(&self, request: PermissionRequest, ask: &Ask) -> Result<(), String> {
        if self.state.read(|state| state.is_stopping) {
            return Err("the turn is over".into());
        }
        // Any other reason is the model's own. This is how Codex words a `prompt` rule.
        let is_rule =
            |reason: &&str| reason.starts_with('`') && reason.contains("` requires approval");
        let rule = ask.reason.as_deref().filter(is_rule).map(text::excerpt);
        match self.host.ask_singled_out(request, rule).await {
            Decision::Allow(_) => Ok(()),
            Decision::Deny(reason) | Decision::Answer(reason) => Err(reason),
            Decision::Other(_) => Err("the bridge gave no permission".into()),
        }
    }

    fn command_request(&self, ask: &Ask) -> Result<PermissionRequest, String> {
        self.note_asked(&ask.item_id);
        let setup = self.setup().map_err(|failure| failure.message)?;
        let command = ask.command.as_deref().ok_or("the request names no command")?;
        let cwd = ask.cwd.as_deref().unwrap_or(&setup.cwd);
        let actions = ask.command_actions.as_deref().unwrap_or_default();
        let is_plain = !actions.is_empty() && actions.iter().all(|action| action.kind != "unknown");
        let names = match setup.commands {
            Commands::Any => tools::SHELL,
            Commands::Reads => tools::READ,
            Commands::PlainReads if is_plain => tools::READ,
            _ => return Err("this run has no shell; it can read with cat, ls and rg".into()),
        };
        let mut request = self.request(names, setup.commands.access(command, cwd, actions));
        request.summary = match cwd == setup.cwd {
            true => command.into(),
            false => format!("in {cwd}: {command}"),
        };
        Ok(request)
    }

    /// The request has no paths. They came with the item.
    fn patch_request(&self, ask: &Ask) -> Result<PermissionRequest, String> {
        match self.note_asked(&ask.item_id) {
            Some(access @ Access::Write(_)) => Ok(self.request(tools::PATCH, access)),
            _ => Err("the bridge does not know which files the patch changes".into()),
        }
    }

    fn mcp_request(&self, ask: &Ask) -> Result<PermissionRequest, String> {
        if ask.meta["codex_approval_kind"] != "mcp_tool_call" {
            return Err("nobody can fill in an MCP server's form here".into());
        }
        let setup = self.setup().map_err(|failure| failure.message)?;
        let (name, is_read_only) = setup.mcp_tool(&ask.server_name, ask.meta["tool_name"].text());
        // It names no item.
        self.state.update(|state| {
            let mut calls = state.calls.values_mut();
            calls.find(|call| call.name == name && !call.is_asked).map(|call| call.is_asked = true)
        });
        let mut request = self.request(&[&name], Access::Tool(is_read_only));
        request.summary = text::excerpt(&format!("{name} {}", ask.meta["tool_params"]));
        Ok(request)
    }

    /// A question that is refused gets the reason for its answer.
    async fn answer(&self, questions: &[Question]) -> Value {
        let mut answers = json!({});
        for question in questions {
            let answer = question.ask(&self.host, self.run.get(), tools::QUESTION[0]).await;
            let answer = answer.unwrap_or_else(|reason| format!("No answer: {reason}"));
            answers[&question.id] = json!({"answers": [answer]});
        }
        json!({"answers": answers})
    }

    fn request(&self, names: &[&str], access: Access) -> PermissionRequest {
        let aliases = names[1..].iter().map(|alias| alias.to_string()).collect();
        PermissionRequest { aliases, ..PermissionRequest::new(self.run.get(), names[0], access) }
    }

    fn note_asked(&self, item_id: &str) -> Option<Access> {
        self.state.update(|state| {
            let call = state.calls.get_mut(item_id)?;
            call.is_asked = true;
            Some(call.access.clone())
        })
    }
}
