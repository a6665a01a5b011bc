//! Answers what ZCode asks of its client. No request goes unanswered, or waits for another.

use std::pin::pin;
use std::rc::Rc;

use adapter_sdk::futures::future::{Either, select};
use adapter_sdk::json::Lenient;
use adapter_sdk::{Access, Decision, PermissionRequest, Value, json};

use crate::run::Run;
use crate::server::{Generation, Server, UNKNOWN_METHOD};
use crate::state::Asker;
use crate::{config, tools};

const PERMISSION: &str = "interaction/requestPermission";
const USER_INPUT: &str = "interaction/requestUserInput";

pub fn answer(server: &Server, run: Option<Rc<Run>>, id: Value, method: &str, params: Value) {
    let result = match (method, run) {
        (PERMISSION | USER_INPUT, Some(run)) => {
            return consult(run, id, method == PERMISSION, params);
        }
        (PERMISSION, None) => deny("No run of the bridge has this session."),
        (USER_INPUT, None) => decline("No run of the bridge has this session."),
        ("session/requestRuntimePreferences", _) => preferences(server.generation()),
        ("interaction/browserList", _) => json!({"browsers": []}),
        ("interaction/requestProviderRuntimeHeaders", _) => {
            json!({"headersApplied": false, "errorMessage": config::NO_SUBSCRIPTIONS})
        }
        // ZCode takes this code to mean an older client, and does without.
        _ => {
            let error = json!({"code": UNKNOWN_METHOD, "message": "Method not found"});
            return server.write(&json!({"id": id, "error": error}));
        }
    };
    server.write(&json!({"id": id, "result": result}));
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
fn consult(run: Rc<Run>, id: Value, is_permission: bool, params: Value) {
    let key = params["requestId"].some_text().unwrap_or_else(|| run.host.unique_id());
    let is_new = run.progress.borrow_mut().is_new_request(&key);
    if !is_new || run.state.read(|state| state.asking.contains_key(&key)) {
        return;
    }
    let asker = Asker {
        tool_call: params["toolCallId"].text().into(),
        child: params["origin"]["childSessionId"].text().into(),
    };
    let losses = run.state.update(|state| {
        state.asking.insert(key.clone(), asker);
        state.losses
    });
    run.host.clone().detach(async move {
        let needless = run.until(|state| state.halting || !state.asking.contains_key(&key));
        let decided = async {
            if is_permission { permit(&run, &params).await } else { inform(&run, &params).await }
        };
        let result = match select(pin!(needless), pin!(decided)).await {
            Either::Left(_) if is_permission => deny("The turn was stopped."),
            Either::Left(_) => decline("The turn was stopped."),
            Either::Right((result, _)) => result,
        };
        run.state.update(|state| state.asking.remove(&key));
        // A new app-server would take this id for one of its own requests.
        if run.state.read(|state| state.losses == losses) {
            run.server.write(&json!({"id": id, "result": result}));
        }
    });
}

/// The offered `options` are never passed back, as some store a lasting rule.
async fn permit(run: &Run, params: &Value) -> Value {
    let (tool, input) = (params["toolName"].text(), &params["input"]);
    let Some(access) = tools::access(&run.request, tool, input) else {
        return deny("The call names no file.");
    };
    let pinned = tools::pinned(&access, input);
    let mut request = PermissionRequest::new(run.id, tool, access);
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

async fn inform(run: &Run, params: &Value) -> Value {
    // The model can enter plan mode in any run. Leaving it gives no power that the host has not.
    if params["schema"]["interaction"] == "plan_approval" {
        return match run.request.mode.as_str() {
            "plan" => decline("This run only plans. Give the plan as your answer."),
            _ => json!({"action": "accept", "content": {"answer": "approve"}}),
        };
    }
    let questions = params["questions"].items();
    let text = match questions {
        [] => params["prompt"].text().into(),
        _ => questions.iter().map(question_text).collect::<Vec<_>>().join("\n"),
    };
    let tool = params["toolName"].as_str().unwrap_or("AskUserQuestion");
    match run.host.ask(PermissionRequest::new(run.id, tool, Access::Question(text))).await {
        Decision::Answer(answer) => {
            // With a line for each question, each gets its own. Otherwise each gets the whole.
            let lines: Vec<&str> = answer.lines().collect();
            let given =
                |index| if lines.len() == questions.len() { lines[index] } else { &*answer };
            let asked = questions.iter().map(|question| question["question"].text());
            let answers: Value =
                asked.enumerate().map(|(index, text)| (text, given(index))).collect();
            json!({"action": "accept", "content": {"answers": answers}})
        }
        Decision::Deny(reason) => decline(&reason),
        _ => decline("No answer was given. Decide for yourself."),
    }
}

fn question_text(question: &Value) -> String {
    let options = question["options"].items().iter().map(|option| option["label"].text());
    match options.collect::<Vec<_>>().join(" | ") {
        options if options.is_empty() => question["question"].text().into(),
        options => format!("{} ({options})", question["question"].text()),
    }
}

fn deny(reason: &str) -> Value {
    json!({"decision": "deny", "reason": reason})
}

fn decline(reason: &str) -> Value {
    json!({"action": "decline", "reason": reason})
}
