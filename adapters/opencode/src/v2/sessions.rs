//! OpenCode 2's stored sessions: finding them, readying one for a run, and their histories.

use adapter_sdk::futures::future::try_join_all;
use adapter_sdk::{Model, Result, SessionQuery, Value, json};
use serde::{Deserialize, Serialize};

use super::{Data, OWNER, messages};
use crate::api::{Api, escape};
use crate::history::PAGE_MESSAGES;
use crate::models;
use crate::open::{Prepared, Survey, Wish};
use crate::rules::{self, Action, Rule};
use crate::sessions::{ModelRef, SessionInfo, Times};
use crate::tools::EXECUTE;
use crate::updates::{Fields, Spent, Stored};

const MAX_CHILDREN: u32 = 1000;
/// Under the server's limit on one entry of instructions, however JSON escapes them.
const MAX_INSTRUCTION_BYTES: usize = 120 << 10;
/// Nothing is needed of what waits in an inbox but its id.
const MAX_INBOX_STRING_BYTES: usize = 1 << 10;

#[derive(Deserialize)]
pub struct Session {
    #[serde(alias = "sessionID")]
    id: String,
    location: Location,
    title: Option<String>,
    #[serde(rename = "parentID")]
    pub parent: Option<String>,
    agent: Option<String>,
    model: Option<ModelRef>,
    #[serde(default)]
    time: Times,
    #[serde(flatten)]
    spent: Option<Spent>,
}

#[derive(Deserialize)]
struct Location {
    directory: String,
}

#[derive(Deserialize, Serialize)]
pub struct WireRule {
    action: String,
    resource: String,
    effect: Action,
}

#[derive(Deserialize)]
struct Page {
    data: Vec<Box<json::RawValue>>,
    cursor: Cursor,
}

#[derive(Deserialize)]
struct Cursor {
    next: Option<String>,
}

#[derive(Deserialize)]
struct Queued {
    id: String,
    payload: Option<Payload>,
}

#[derive(Deserialize)]
struct Payload {
    metadata: Option<Fields>,
}

impl From<Session> for SessionInfo {
    fn from(session: Session) -> Self {
        Self {
            id: session.id,
            directory: session.location.directory,
            title: session.title,
            parent: session.parent,
            agent: session.agent.unwrap_or_default(),
            model: session.model,
            time: session.time,
            spent: session.spent,
            ..Self::default()
        }
    }
}

impl From<WireRule> for Rule {
    fn from(rule: WireRule) -> Self {
        Self { permission: rule.action, pattern: rule.resource, action: rule.effect }
    }
}

/// The path of a session, followed by `rest`.
pub fn path(session: &str, rest: &str) -> String {
    format!("/api/session/{}{rest}", escape(session))
}

fn experimental_path(session: &str, rest: &str) -> String {
    format!("/api/experimental/session/{}{rest}", escape(session))
}

pub async fn get(api: &Api, id: &str) -> Result<SessionInfo> {
    super::get::<Session>(api, &path(id, "")).await.map(Into::into)
}

pub async fn list(api: &Api, query: &SessionQuery) -> Result<Vec<SessionInfo>> {
    let mut filter = format!("parentID=null&limit={}", query.limit);
    if !query.include_archived {
        filter += "&archived=false";
    }
    if let Some(cwd) = &query.cwd {
        filter += &format!("&directory={}", escape(cwd));
    }
    all(api, &filter).await
}

pub async fn children(api: &Api, id: &str) -> Result<Vec<SessionInfo>> {
    all(api, &format!("parentID={}&limit={MAX_CHILDREN}", escape(id))).await
}

async fn all(api: &Api, filter: &str) -> Result<Vec<SessionInfo>> {
    let sessions: Vec<Session> = super::get(api, &format!("/api/session?{filter}")).await?;
    Ok(sessions.into_iter().map(Into::into).collect())
}

/// The agent, the model and the instructions are the session's, and not a prompt's.
pub async fn prepare(api: &Api, survey: &Survey, wish: Wish<'_>) -> Result<Prepared> {
    let model = wish.model.or_else(|| survey.fallback.clone()).ok_or_else(models::none_at_all)?;
    let variant = survey.catalog.require(&model)?.variant(wish.thought_level)?;
    let mut choice = json!({"providerID": model.provider, "id": model.id});
    if let Some(variant) = &variant {
        choice["variant"] = variant.as_str().into();
    }
    // If this server dies in a turn, the user's background service takes that turn up when it next
    // starts, with no lease and no plugin. These rules make it wait for the user.
    let guarded = ["edit", "shell"].into_iter().filter(|name| !wish.agent.hides(name));
    let guarded = guarded.filter(|name| !rules::hides(wish.rules, name));
    let mut rules: Vec<Rule> = guarded.map(|name| Rule::blanket(name, Action::Ask)).collect();
    rules.extend(wish.rules.iter().cloned().chain([Rule::blanket(EXECUTE, Action::Deny)]));

    let (agent, is_new) = (wish.agent.name.clone(), wish.stored.is_none());
    let session = match wish.stored {
        None => {
            let body = json!({
                "title": wish.title, "agent": agent, "model": choice, "permissions": wire(&rules),
                "location": {"directory": api.directory},
            });
            api.post::<Data<Session>>("/api/session", &body).await?.data.id
        }
        Some(stored) => {
            set_rules(api, &stored.id, &rules).await?;
            if stored.agent != agent {
                api.send("POST", &path(&stored.id, "/agent"), &json!({"agent": agent})).await?;
            }
            let is_chosen = |old: &ModelRef| {
                old.model() == model
                    && old.variant.clone().filter(|name| name != "default") == variant
            };
            if !stored.model.as_ref().is_some_and(is_chosen) {
                api.send("POST", &path(&stored.id, "/model"), &json!({"model": choice})).await?;
            }
            withdraw_prompts(api, &stored.id).await?;
            stored.id
        }
    };
    let entry = experimental_path(&session, &format!("/instructions/entries/{OWNER}"));
    match wish.instructions {
        Some(text) => {
            let text = adapter_sdk::text::ends(&text, MAX_INSTRUCTION_BYTES);
            api.send("PUT", &entry, &json!({"value": text})).await?;
        }
        None if is_new => {}
        None => api.send("DELETE", &entry, &json!({})).await?,
    }
    Ok(Prepared { session, agent, model: Some(model), variant, instructions: None, rules })
}

/// They replace those that it has.
pub async fn set_rules(api: &Api, id: &str, rules: &[Rule]) -> Result<()> {
    api.send("PATCH", &path(id, ""), &json!({"permissions": wire(rules)})).await
}

fn wire(rules: &[Rule]) -> Value {
    let wire = |Rule { permission, pattern, action }| {
        json!(WireRule { action: permission, resource: pattern, effect: action })
    };
    rules.iter().cloned().map(wire).collect()
}

/// Takes back the bridge's prompts that the model has not seen. They would go with the next one.
pub async fn withdraw_prompts(api: &Api, id: &str) -> Result<()> {
    let inbox: Vec<Queued> =
        super::get(&api.cutting(MAX_INBOX_STRING_BYTES), &path(id, "/inbox")).await?;
    let is_ours = |queued: &&Queued| {
        let metadata = queued.payload.as_ref().and_then(|payload| payload.metadata.as_ref());
        metadata.and_then(|metadata| metadata.get(OWNER)) == Some(true)
    };
    let withdraw = async |queued: &Queued| {
        api.send("DELETE", &path(id, &format!("/inbox/{}", escape(&queued.id))), &json!({})).await
    };
    try_join_all(inbox.iter().filter(is_ours).map(withdraw)).await.map(drop)
}

/// Returns when the session is idle.
pub async fn wait(api: &Api, id: &str) -> Result<()> {
    api.send("POST", &experimental_path(id, "/wait"), &json!({})).await
}

/// A page, the newest first, and the cursor of the one before it.
pub async fn messages(
    api: &Api,
    id: &str,
    cursor: Option<&str>,
) -> Result<(Vec<Stored>, Option<String>)> {
    let from = cursor.map_or("order=desc".into(), |cursor| format!("cursor={}", escape(cursor)));
    let page: Page = api.get(&path(id, &format!("/message?limit={PAGE_MESSAGES}&{from}"))).await?;
    let cursor = page.cursor.next.filter(|_| page.data.len() >= PAGE_MESSAGES);
    Ok((page.data.iter().map(|raw| messages::read(raw)).collect::<Result<_>>()?, cursor))
}

pub async fn fork(api: &Api, id: &str, before: Option<&str>) -> Result<SessionInfo> {
    let body = before.map_or(json!({}), |message| json!({"before": message}));
    Ok(api.post::<Data<Session>>(&path(id, "/fork"), &body).await?.data.into())
}

/// Returns when it is over. It goes by the session's own model.
pub async fn summarize(api: &Api, id: &str, _: &Model) -> Result<()> {
    withdraw_prompts(api, id).await?;
    api.send("POST", &path(id, "/compact"), &json!({})).await?;
    wait(api, id).await
}
