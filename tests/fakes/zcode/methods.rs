//! The methods that a client calls.

use std::sync::Arc;

use serde_json::{Value, json};

use crate::providers::{self, DEFAULT_LEVEL};
use crate::session::{self, Session};
use crate::store::{self, Kind, Record};
use crate::turn::{self, Ending};
use crate::wire::{self, Abort, Fault, Reply};
use crate::{goal, history, is_new, is_set, items, jobs, new_id, text};

pub fn perform(method: &str, params: &Value) -> Reply {
    match method {
        "session/create" => return create(params),
        "session/resume" => return resume(params),
        "session/list" => return Ok(list(params)),
        _ => {}
    }
    let session = session::find(&params["sessionId"])?;
    if params["runtimeModel"]["provider"]["apiKey"].is_object() {
        session.state().needs_model = false;
    }
    if method.starts_with("session/set") && method != "session/setMode" {
        require_no_lasting_choice(params)?;
    }
    match method {
        "session/subscribe" => {
            session.state().subscribed = true;
            Ok(json!({"eventSeq": session.snapshot(0)["runtime"]["eventSeq"], "events": []}))
        }
        "session/read" => {
            Ok(session.snapshot(params["messageLimit"].as_u64().map_or(usize::MAX, |n| n as usize)))
        }
        "session/send" => send(&session, params),
        "session/stop" if is_set("FAKE_ZCODE_IGNORES_STOP") => Ok(json!({})),
        "session/stop" => Ok(stop(&session, false)),
        "v4/command" => Ok(stop(&session, true)),
        "session/usage" => Ok(usage(session.state().record.requests)),
        "session/subagents" => subagents(&session),
        "session/setModel" => set_model(&session, &params["model"]),
        "session/setThoughtLevel" => set_level(&session, text(&params["thoughtLevel"])),
        "session/setMode" => {
            session.change(|record| record.mode = text(&params["mode"]).into());
            // ZCode also keeps it as the project's mode.
            store::log("project-modes.log", text(&params["mode"]));
            Ok(session.snapshot(usize::MAX))
        }
        "session/goal" => goal::manage(&session, params),
        "session/cancelBackgroundTask" => Ok(jobs::cancel(&session, text(&params["taskId"]))),
        "session/fork" => history::fork(&session, &params["target"]),
        "session/compact" => history::compact(&session, text(&params["instructions"])),
        "session/close" => {
            session.close();
            Ok(json!({"closed": true}))
        }
        _ => unreachable!("the schema knows no other method"),
    }
}

fn create(params: &Value) -> Reply {
    let model = providers::default().or(providers::all().into_iter().next());
    if model.is_none() && !is_new() {
        return Err(Fault::new(-32603, "Model config is missing"));
    }
    let record = Record {
        id: new_id("sess"),
        cwd: text(&params["workspace"]["workspacePath"]).into(),
        mode: params["mode"].as_str().unwrap_or("yolo").into(),
        level: model.as_ref().and_then(|model| model.levels().first()).map(|&level| level.into()),
        model,
        ..Record::default()
    };
    Ok(Session::load(record, params)?.full_snapshot())
}

/// A session that is already loaded keeps the parameters that it was loaded with.
fn resume(params: &Value) -> Reply {
    let session = session::find(&params["sessionId"]).or_else(|fault| {
        let record = store::all().into_iter().find(|record| params["sessionId"] == *record.id);
        let record = record.ok_or(fault)?;
        let is_offered = record.model.iter().any(|model| providers::all().contains(model));
        let session = Session::load(record, params)?;
        session.state().needs_model = !is_new() || !is_offered;
        Ok(session)
    })?;
    Ok(session.full_snapshot())
}

fn list(params: &Value) -> Value {
    let (cwd, ids) = (&params["workspace"]["workspacePath"], &params["sessionIds"]);
    let wanted = |record: &&Record| {
        (cwd.is_null() || *cwd == *record.cwd)
            && (ids.is_null() || items(ids).contains(&json!(record.id)))
    };
    let (records, limit) = (store::all(), params["limit"].as_u64().unwrap_or(50) as usize);
    let sessions: Value = records.iter().filter(wanted).take(limit).map(Record::info).collect();
    json!({"sessions": sessions})
}

fn send(session: &Arc<Session>, params: &Value) -> Reply {
    let content = text(&params["content"]).to_owned();
    if let Some(instructions) = content.trim().strip_prefix("/compact") {
        return history::compact(session, instructions);
    }
    let origin = params.get("inputId").map_or(json!({}), |id| json!({"inputId": id}));
    session.begin(move |session, abort| {
        consult_client(session, abort);
        match turn::take(session, Kind::User, &content, origin, abort) {
            Ending::Answered(_) => {
                goal::pursue(session, abort);
                "prompt_completed"
            }
            Ending::Cancelled => "prompt_completed",
            Ending::Failed(_) => "prompt_failed",
        }
    })?;
    let revision = session.announce("prompt_started");
    Ok(json!({"sessionId": session.id, "accepted": true, "stateRevision": revision}))
}

/// What ZCode asks of its client before a prompt. An unanswered request holds the prompt up.
fn consult_client(session: &Session, abort: &Abort) {
    for method in [
        "session/requestRuntimePreferences",
        "session/readReplyLanguage",
        "interaction/browserList",
        "interaction/requestProviderRuntimeHeaders",
    ] {
        let answer = wire::request(method, &json!({"sessionId": session.id}), abort);
        if answer.is_err_and(|fault| fault.code != -32601) && !abort.is_raised() {
            Fault::breach(-32603, &format!("{method} was answered with the wrong error"));
        }
    }
}

/// Only the `v4` command reaches a turn that ZCode started by itself.
fn stop(session: &Session, any_turn: bool) -> Value {
    let state = session.state();
    let turn = state.turn.iter().map(|(_, abort)| abort).filter(|_| any_turn);
    let aborts: Vec<Abort> = turn.chain(&state.work).cloned().collect();
    drop(state);
    if !aborts.is_empty() && goal::is_active(session) {
        goal::set_status(session, "paused");
    }
    aborts.iter().for_each(Abort::raise);
    json!({})
}

/// Not what was billed: it counts the input once, and no cached tokens.
fn usage(requests: u64) -> Value {
    let (input, output) = (100 * requests.min(1), 10 * requests);
    json!({
        "totalTokens": input + output, "inputTokens": input, "outputTokens": output,
        "reasoningTokens": 0, "cacheCreationTokens": 0, "cacheReadTokens": 0,
        "modelRequestCount": requests, "modelErrorCount": 0,
    })
}

fn subagents(session: &Session) -> Reply {
    let state = session.state();
    if state.record.messages.is_empty() {
        return Err(Fault::new(-32004, "Session not found"));
    }
    let (running, ended): (Vec<&Value>, _) =
        state.subagents.iter().partition(|subagent| subagent["status"] == "running");
    Ok(json!({"running": running, "ended": {"total": ended.len(), "items": ended}}))
}

/// ZCode allows it, but a client that leaves this out changes the user's own default.
fn require_no_lasting_choice(params: &Value) -> Result<(), Fault> {
    match params["persistAsWorkspaceLastUsed"].as_bool() {
        Some(false) => Ok(()),
        _ => Err(Fault::breach(-32602, "the choice would outlast the session")),
    }
}

fn set_model(session: &Session, reference: &Value) -> Reply {
    let model = providers::find(reference).ok_or_else(|| Fault::new(-32603, "模型不存在"))?;
    let level = match is_new() {
        true => reference["options"]["reasoningLevel"].as_str(),
        false => model.levels().first().map(|_| DEFAULT_LEVEL),
    };
    if !level.map_or(model.levels().is_empty(), |level| model.levels().contains(&level)) {
        return Err(Fault::breach(-32603, "Reasoning level is required"));
    }
    session.change(|record| (record.model, record.level) = (Some(model), level.map(Into::into)));
    session.state().needs_model &= !is_new();
    Ok(session.snapshot(usize::MAX))
}

fn set_level(session: &Session, level: &str) -> Reply {
    if !session.state().record.model.iter().any(|model| model.levels().contains(&level)) {
        return Err(Fault::breach(-32603, "Unsupported thought level"));
    }
    session.change(|record| record.level = Some(level.into()));
    Ok(session.snapshot(usize::MAX))
}
