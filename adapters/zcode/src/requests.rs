//! Answers what ZCode asks of its client. No request goes unanswered, or waits for another.

use std::pin::pin;
use std::rc::Rc;

use adapter_sdk::futures::future::{Either, select};
use adapter_sdk::rpc::Incoming;
use adapter_sdk::{Access, Decision, PermissionRequest, Value, json};

use crate::run::Run;
use crate::server::Generation;
use crate::state::Asker;
use crate::wire::{Interaction, Question};
use crate::{ZCode, config, tools};

const PERMISSION: &str = "interaction/requestPermission";
const USER_INPUT: &str = "interaction/requestUserInput";

impl ZCode {
    pub(crate) fn answer(&self, id: &Value, request: &Incoming) {
        let result = match request.method.as_str() {
            method @ (PERMISSION | USER_INPUT) => {
                let is_permission = method == PERMISSION;
                let reason = match request.params::<Interaction>() {
                    Err(failure) => failure.message,
                    Ok(asked) => {
                        let mut runs = self.runs_on(&asked.session_id).into_iter();
                        match runs.find(|run| !run.request.maintenance) {
                            Some(run) => return consult(run, id.clone(), is_permission, asked),
                            None => "No run of the bridge has this session.".into(),
                        }
                    }
                };
                if is_permission { deny(&reason) } else { decline(&reason) }
            }
            "session/requestRuntimePreferences" => preferences(self.server.generation()),
            "interaction/browserList" => json!({"browsers": []}),
            "interaction/requestProviderRuntimeHeaders" => {
                json!({"headersApplied": false, "errorMessage": config::NO_SUBSCRIPTIONS})
            }
            // ZCode takes this to mean an older client, and does without.
            _ => return self.server.peer.refuse(id),
        };
        self.server.peer.respond(id, result);
    }
}

fn preferences(generation: Generation) -> Value {
    let mut preferences = json!({"nativeSearchEnhancementsEnabled": false});
    if generation == Generation::New {
        // Else ZCode answers its own questions before the host's deadline.
        preferences["askUserQuestionAutoResolutionEnabled"] = json!(false);
    }
    preferences
}

/// Asks the host, once however often ZCode repeats the request, unless the need passes first.
fn consult(run: Rc<Run>, id: Value, is_permission: bool, asked: Interaction) {
    let key = asked.request_id.clone().unwrap_or_else(|| run.host.unique_id());
    let is_new = run.progress.borrow_mut().calls.is_new_request(&key, &asked.tool_call_id);
    if !is_new || run.state.read(|state| state.asking.contains_key(&key)) {
        return;
    }
    let asker = Asker {
        tool_call: asked.tool_call_id.clone(),
        child: asked.origin.child_session_id.clone(),
    };
    let losses = run.state.update(|state| {
        state.asking.insert(key.clone(), asker);
        state.losses
    });
    run.host.clone().detach(async move {
        let needless = run.until(|state| state.halting || !state.asking.contains_key(&key));
        let decided = async {
            if is_permission { permit(&run, &asked).await } else { inform(&run, &asked).await }
        };
        let result = match select(pin!(needless), pin!(decided)).await {
            Either::Left(_) if is_permission => deny("The turn was stopped."),
            Either::Left(_) => decline("The turn was stopped."),
            Either::Right((result, _)) => result,
        };
        run.state.update(|state| state.asking.remove(&key));
        // A new app-server would take this id for one of its own requests.
        if run.state.read(|state| state.losses == losses) {
            run.server.peer.respond(&id, result);
        }
    });
}

/// The offered `options` are never passed back, as some store a lasting rule.
async fn permit(run: &Run, asked: &Interaction) -> Value {
    let (tool, input) = (asked.tool_name.as_deref().unwrap_or_default(), &asked.input);
    let Some(access) = tools::access(&run.request, tool, input) else {
        return deny("The call names no file.");
    };
    let pinned = tools::pinned(&access, input);
    let mut request = PermissionRequest::new(run.id, tool, access);
    request.aliases = tools::aliases(tool).iter().map(|alias| alias.to_string()).collect();
    if let (Access::Tool(_), Some(summary)) = (&request.access, tools::summary(input)) {
        request.summary = summary;
    }
    match (run.host.ask(request).await, pinned) {
        (Decision::Allow(_), None) => json!({"decision": "allow"}),
        (Decision::Allow(_), Some(input)) => json!({"decision": "modify", "modifiedInput": input}),
        (Decision::Deny(reason) | Decision::Answer(reason), _) => deny(&reason),
        (Decision::Other(_), _) => deny("The call is not allowed."),
    }
}

async fn inform(run: &Run, asked: &Interaction) -> Value {
    // The model can enter plan mode in any run. Leaving it gives no power that the host has not.
    if asked.schema["interaction"] == "plan_approval" {
        return match run.request.mode.as_str() {
            "plan" => decline("This run only plans. Give the plan as your answer."),
            _ => json!({"action": "accept", "content": {"answer": "approve"}}),
        };
    }
    let questions = asked.questions.as_slice();
    let text = match questions {
        [] => asked.prompt.clone(),
        _ => questions.iter().map(question_text).collect::<Vec<_>>().join("\n"),
    };
    let tool = asked.tool_name.as_deref().unwrap_or("AskUserQuestion");
    match run.host.ask(PermissionRequest::new(run.id, tool, Access::Question(text))).await {
        Decision::Answer(answer) => {
            // With a line for each question, each gets its own. Otherwise each gets the whole.
            let lines: Vec<&str> = answer.lines().collect();
            let given =
                |index| if lines.len() == questions.len() { lines[index] } else { &*answer };
            let texts = questions.iter().map(|question| question.question.as_str());
            let answers: Value =
                texts.enumerate().map(|(index, text)| (text, given(index))).collect();
            json!({"action": "accept", "content": {"answers": answers}})
        }
        Decision::Deny(reason) => decline(&reason),
        _ => decline("No answer was given. Decide for yourself."),
    }
}

fn question_text(question: &Question) -> String {
    let options = question.options.iter().map(|option| option.label.as_str());
    match options.collect::<Vec<_>>().join(" | ") {
        options if options.is_empty() => question.question.clone(),
        options => format!("{} ({options})", question.question),
    }
}

fn deny(reason: &str) -> Value {
    json!({"decision": "deny", "reason": reason})
}

fn decline(reason: &str) -> Value {
    json!({"action": "decline", "reason": reason})
}
