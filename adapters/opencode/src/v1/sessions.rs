//! OpenCode 1's stored sessions: finding them, readying one for a run, and their histories.

use adapter_sdk::{Failure, Model, Result, SessionQuery, Value, json};
use percent_encoding::percent_decode_str;
use serde::Deserialize;

use super::frames::StoredMessage;
use crate::api::{Api, escape};
use crate::history::PAGE_MESSAGES;
use crate::open::{Prepared, Survey, Wish};
use crate::rules::Rule;
use crate::sessions::{ModelRef, SessionInfo, Times, new_message_id};
use crate::updates::{Spent, Stored};

/// The name of no tool.
const FILLER: &str = "no-tool";
/// Leads back to the directory that it follows, and cannot be percent-decoded.
const DETOUR: &str = "/%/..";
/// How many of the latest sessions are searched for those with a detour.
const MAX_SEARCHED_SESSIONS: u32 = 5000;

#[derive(Deserialize)]
pub struct Session {
    id: String,
    directory: String,
    title: Option<String>,
    #[serde(rename = "parentID")]
    pub parent: Option<String>,
    agent: Option<String>,
    model: Option<ModelRef>,
    #[serde(default)]
    time: Times,
    #[serde(flatten)]
    spent: Option<Spent>,
    permission: Option<Vec<Rule>>,
}

#[derive(Deserialize)]
struct Passed {
    info: PassedInfo,
}

#[derive(Deserialize)]
struct PassedInfo {
    model: ModelRef,
}

impl From<Session> for SessionInfo {
    fn from(session: Session) -> Self {
        Self {
            id: session.id,
            directory: session.directory.strip_suffix(DETOUR).unwrap_or(&session.directory).into(),
            is_misread: is_misread(&session.directory),
            title: session.title,
            parent: session.parent,
            agent: session.agent.unwrap_or_default(),
            model: session.model,
            time: session.time,
            spent: session.spent,
            rules: session.permission.unwrap_or_default(),
        }
    }
}

/// The path of a session, followed by `rest`.
pub fn path(session: &str, rest: &str) -> String {
    format!("/session/{}{rest}", escape(session))
}

pub async fn get(api: &Api, id: &str) -> Result<SessionInfo> {
    api.get::<Session>(&path(id, "")).await.map(Into::into)
}

pub async fn list(api: &Api, query: &SessionQuery) -> Result<Vec<SessionInfo>> {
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
    let mut sessions = all(api, &path).await?;
    sessions.retain(|session| searched.is_none_or(|cwd| session.directory == cwd));
    sessions.truncate(query.limit as usize);
    Ok(sessions)
}

pub async fn children(api: &Api, id: &str) -> Result<Vec<SessionInfo>> {
    all(api, &path(id, "/children")).await
}

async fn all(api: &Api, path: &str) -> Result<Vec<SessionInfo>> {
    Ok(api.get::<Vec<Session>>(path).await?.into_iter().map(Into::into).collect())
}

pub async fn prepare(api: &Api, survey: &Survey, wish: Wish<'_>) -> Result<Prepared> {
    let session = match wish.stored {
        Some(stored) => replace_rules(api, &stored, wish.rules).await.map(|()| stored.id)?,
        None => create(api, wish.title, wish.rules).await?,
    };
    let agent = wish.agent.name.clone();
    let model = match wish.model {
        Some(model) => model,
        // No route says which that is without giving its keys.
        None => pass_message(api, &session, json!({"agent": agent})).await?,
    };
    let variant = survey.catalog.require(&model)?.variant(wish.thought_level)?;
    let (instructions, rules) = (wish.instructions, wish.rules.into());
    Ok(Prepared { session, agent, model: Some(model), variant, instructions, rules })
}

async fn create(api: &Api, title: &str, rules: &[Rule]) -> Result<String> {
    let body = json!({"title": title, "permission": rules});
    let session: SessionInfo = api.post::<Session>("/session", &body).await?.into();
    if session.is_misread {
        keep_in_place(api, &session.id).await?;
    }
    Ok(session.id)
}

/// The server percent-decodes a session's stored directory, so one in `a%20b` would work in `a b`.
/// It leaves alone what it cannot decode, so such a session is moved to [`DETOUR`].
pub async fn keep_in_place(api: &Api, id: &str) -> Result<()> {
    let directory = format!("{}{DETOUR}", api.directory);
    let body =
        json!({"sessionID": id, "destination": {"directory": directory}, "moveChanges": false});
    let moved = api.send("POST", "/experimental/control-plane/move-session", &body).await;
    if moved.is_ok() && api.get::<Session>(&path(id, "")).await?.directory == directory {
        return Ok(());
    }
    Err(Failure::invalid(format!(
        "OpenCode would take the % in {} for an escape, and work elsewhere; rename that folder",
        api.directory
    )))
}

/// Leaves a session with these rules and none of an earlier run's.
async fn replace_rules(api: &Api, session: &SessionInfo, rules: &[Rule]) -> Result<()> {
    let stored = || session.rules.iter().filter(|rule| rule.permission != FILLER);
    if stored().eq(rules) {
        return Ok(());
    }
    if stored().next().is_some() {
        // A subagent inherits even the denials that later rules undo. The one thing that replaces
        // rules is a message's `tools`.
        pass_message(api, &session.id, json!({"tools": {FILLER: false}})).await?;
    }
    set_rules(api, &session.id, rules).await
}

/// They are appended to those that it has.
pub async fn set_rules(api: &Api, id: &str, rules: &[Rule]) -> Result<()> {
    api.send("PATCH", &path(id, ""), &json!({"permission": rules})).await
}

/// Stores an empty message that starts no turn, and deletes it again. Gives the model that it got.
async fn pass_message(api: &Api, id: &str, mut body: Value) -> Result<Model> {
    let message = new_message_id(&api.host);
    body["messageID"] = message.as_str().into();
    body["noReply"] = true.into();
    body["parts"] = json!([]);
    let passed: Passed = api.post(&path(id, "/message"), &body).await?;
    api.send("DELETE", &path(id, &format!("/message/{}", escape(&message))), &json!({})).await?;
    Ok(passed.info.model.model())
}

/// A page, the newest first, and the cursor of the one before it.
pub async fn messages(
    api: &Api,
    id: &str,
    cursor: Option<&str>,
) -> Result<(Vec<Stored>, Option<String>)> {
    let before = cursor.map(|cursor| format!("&before={}", escape(cursor))).unwrap_or_default();
    let path = path(id, &format!("/message?limit={PAGE_MESSAGES}{before}"));
    let (page, cursor): (Vec<StoredMessage>, _) = api.page(&path).await?;
    Ok((page.into_iter().rev().map(StoredMessage::read).collect::<Result<_>>()?, cursor))
}

pub async fn fork(api: &Api, id: &str, before: Option<&str>) -> Result<SessionInfo> {
    let body = before.map_or(json!({}), |message| json!({"messageID": message}));
    api.post::<Session>(&path(id, "/fork"), &body).await.map(Into::into)
}

/// Returns when it is over.
pub async fn summarize(api: &Api, id: &str, model: &Model) -> Result<()> {
    let body = json!({"providerID": model.provider, "modelID": model.id, "auto": false});
    api.send("POST", &path(id, "/summarize"), &body).await
}

/// Whether `decodeURIComponent` takes this path, and changes it.
fn is_misread(path: &str) -> bool {
    let is_escape = |rest: &str| rest.bytes().take(2).filter(u8::is_ascii_hexdigit).count() == 2;
    path.split('%').skip(1).all(is_escape)
        && percent_decode_str(path).decode_utf8().is_ok_and(|decoded| decoded != path)
}
