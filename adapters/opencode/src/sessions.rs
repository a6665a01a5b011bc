//! Stored sessions: finding, listing, and giving one a run's rules.

use adapter_sdk::json::Lenient;
use adapter_sdk::{Failure, FailureCode, Host, Model, Result, Session, SessionQuery, Value, json};

use crate::api::{Api, escape, session_path};
use crate::rules::Rule;

const MAX_ID_BYTES: usize = 128;
/// The name of no tool.
const FILLER: &str = "no-tool";

/// The server answers an id of another shape with an internal error.
pub fn check_id(id: &str) -> Result<()> {
    if id.starts_with("ses") && id.len() <= MAX_ID_BYTES { Ok(()) } else { Err(unknown(id)) }
}

pub async fn get(api: &Api, id: &str) -> Result<Value> {
    check_id(id)?;
    match api.get(&session_path(id, "")).await {
        Err(Failure { code: FailureCode::NotFound, .. }) => Err(unknown(id)),
        result => checked(result?),
    }
}

pub async fn create(api: &Api, title: &str, rules: &[Rule]) -> Result<Value> {
    // Without a title, OpenCode spends a model request on one.
    let title = if title.trim().is_empty() { "Untitled" } else { title };
    checked(api.post("/session", &json!({"title": title, "permission": rules})).await?)
}

pub async fn list(api: &Api, query: &SessionQuery) -> Result<Vec<Session>> {
    let mut path = format!("/experimental/session?roots=true&limit={}", query.limit);
    if query.include_archived {
        path += "&archived=true";
    }
    if let Some(cwd) = &query.cwd {
        // The server decodes this parameter twice.
        path += &format!("&directory={}", escape(&escape(cwd)));
    }
    Ok(api.get::<Vec<Value>>(&path).await?.iter().map(describe).collect())
}

pub fn describe(session: &Value) -> Session {
    let mut extra = json!({"archived": session["time"]["archived"].count() > 0});
    if let Some(parent) = session["parentID"].some_text() {
        extra["parentThreadId"] = parent.into();
    }
    Session {
        thread_id: session["id"].text().into(),
        cwd: session["directory"].text().into(),
        title: session["title"].some_text(),
        updated_at_ms: session["time"]["updated"].as_u64(),
        extra: extra.to_string(),
    }
}

/// Leaves a session with these rules and none of an earlier run's.
pub async fn replace_rules(api: &Api, session: &Value, rules: &[Rule]) -> Result<()> {
    let id = session["id"].text();
    let stored = session["permission"].items().iter().filter(|rule| rule["permission"] != FILLER);
    let stored: Vec<&Value> = stored.collect();
    if json!(stored) == json!(rules) {
        return Ok(());
    }
    if !stored.is_empty() {
        // Rules can only be appended, and a subagent inherits even the denials that later rules
        // undo. The one thing that replaces them is a message's `tools`.
        pass_message(api, id, json!({"tools": {FILLER: false}})).await?;
    }
    add_rules(api, id, rules).await
}

pub async fn add_rules(api: &Api, id: &str, rules: &[Rule]) -> Result<()> {
    api.send("PATCH", &session_path(id, ""), &json!({"permission": rules})).await.map(drop)
}

/// An id that sorts among OpenCode's own, which begin with the time.
pub fn new_message_id(host: &Host) -> String {
    format!("msg_{:012x}{}", (host.now_ms() << 12) & 0xffff_ffff_ffff, host.unique_id())
}

/// The model that OpenCode picks for a prompt that names none. No route says so without its keys.
pub async fn default_model(api: &Api, id: &str, agent: &str) -> Result<Model> {
    let message = pass_message(api, id, json!({"agent": agent})).await?;
    let model = &message["info"]["model"];
    Ok(Model::new(model["providerID"].text(), model["modelID"].text()))
}

/// Stores an empty message that starts no turn, and deletes it again.
async fn pass_message(api: &Api, id: &str, mut body: Value) -> Result<Value> {
    let message = new_message_id(&api.host);
    body["messageID"] = message.as_str().into();
    body["noReply"] = true.into();
    body["parts"] = json!([]);
    let stored = api.post(&session_path(id, "/message"), &body).await?;
    let path = session_path(id, &format!("/message/{}", escape(&message)));
    api.send("DELETE", &path, &json!({})).await?;
    Ok(stored)
}

fn checked(session: Value) -> Result<Value> {
    if session["id"].text().is_empty() || session["directory"].text().is_empty() {
        return Err(Failure::malformed("OpenCode described a session without its id or directory"));
    }
    Ok(session)
}

fn unknown(id: &str) -> Failure {
    let id = crate::api::first_line(id);
    Failure::not_found(format!("OpenCode has no session {id}; agent-recover lists those it has"))
}
