//! Stored sessions: finding, listing, and giving one a run's rules.

use adapter_sdk::json::Lenient;
use adapter_sdk::{Failure, FailureCode, Host, Model, Result, Session, SessionQuery, Value, json};
use percent_encoding::percent_decode_str;

use crate::api::{Api, escape, session_path};
use crate::rules::Rule;

const MAX_ID_BYTES: usize = 128;
/// The name of no tool.
const FILLER: &str = "no-tool";
/// Leads back to the directory that it follows, and cannot be percent-decoded.
const DETOUR: &str = "/%/..";
/// How many of the latest sessions are searched for those with a detour.
const MAX_SEARCHED_SESSIONS: u32 = 5000;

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

/// The server percent-decodes a session's stored directory, so one in `a%20b` would work in `a b`.
/// It leaves alone what it cannot decode, so such a session is moved to [`DETOUR`].
pub async fn keep_in_place(api: &Api, session: &Value) -> Result<()> {
    if !is_misread(session["directory"].text()) {
        return Ok(());
    }
    let (id, directory) = (session["id"].text(), format!("{}{DETOUR}", api.directory));
    let body =
        json!({"sessionID": id, "destination": {"directory": directory}, "moveChanges": false});
    let moved = api.post("/experimental/control-plane/move-session", &body).await;
    if moved.is_ok() && get(api, id).await?["directory"] == directory {
        return Ok(());
    }
    Err(Failure::invalid(format!(
        "OpenCode would take the % in {} for an escape, and work elsewhere; rename that folder",
        api.directory
    )))
}

/// Where a session's tools run.
pub fn directory(session: &Value) -> &str {
    let stored = session["directory"].text();
    stored.strip_suffix(DETOUR).unwrap_or(stored)
}

pub async fn list(api: &Api, query: &SessionQuery) -> Result<Vec<Session>> {
    // The server's own filter would miss a detour.
    let searched = query.cwd.as_deref().filter(|cwd| is_misread(cwd));
    let limit = if searched.is_some() { MAX_SEARCHED_SESSIONS } else { query.limit };
    let mut path = format!("/experimental/session?roots=true&limit={limit}");
    if query.include_archived {
        path += "&archived=true";
    }
    if let (Some(cwd), None) = (&query.cwd, searched) {
        // The server decodes this parameter twice.
        path += &format!("&directory={}", escape(&escape(cwd)));
    }
    let sessions: Vec<Value> = api.get(&path).await?;
    let wanted =
        sessions.iter().filter(|session| searched.is_none_or(|cwd| directory(session) == cwd));
    Ok(wanted.take(query.limit as usize).map(describe).collect())
}

pub fn describe(session: &Value) -> Session {
    let mut extra = json!({"archived": session["time"]["archived"].count() > 0});
    if let Some(parent) = session["parentID"].some_text() {
        extra["parentThreadId"] = parent.into();
    }
    Session {
        thread_id: session["id"].text().into(),
        cwd: directory(session).into(),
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

/// Whether `decodeURIComponent` takes this path, and changes it.
fn is_misread(path: &str) -> bool {
    let is_escape = |rest: &str| rest.bytes().take(2).filter(u8::is_ascii_hexdigit).count() == 2;
    path.split('%').skip(1).all(is_escape)
        && percent_decode_str(path).decode_utf8().is_ok_and(|decoded| decoded != path)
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
