//! OpenCode 1's routes. `v2` has functions of the same names.

mod access;
mod frames;
pub mod overlay;
pub mod sessions;

use std::collections::BTreeMap;

use adapter_sdk::futures::future::{try_join, try_join3};
use adapter_sdk::json::Ignored;
use adapter_sdk::{Attachment, Model, Result, Value, json};
use serde::Deserialize;

pub use self::access::access;
pub use self::frames::{read_event, read_line};
use self::overlay::ListedAgent;
use self::sessions::path;
use crate::api::{Api, escape};
use crate::mcp;
use crate::models::{Catalog, Facts, Limits, Prices};
use crate::open::{Prepared, Survey};
use crate::tools::{Tool, same_as};
use crate::updates::{Questions, Status, Update};

pub const ABOUT: &str = "/global/health";
pub const EVENTS: &str = "/global/event";
/// The arguments that name a subagent's kind, and one to continue.
pub const SUBAGENT_KEYS: (&str, &str) = ("subagent_type", "task_id");
/// The tool that stands in for a call that makes no sense, to tell the model so.
const PLACEHOLDER: &str = "invalid";

/// Without their keys.
#[derive(Deserialize)]
struct Providers {
    providers: Vec<Provider>,
}

#[derive(Deserialize)]
struct Provider {
    id: String,
    models: BTreeMap<String, ListedModel>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ListedModel {
    name: Option<String>,
    cost: Prices,
    limit: Limits,
    variants: BTreeMap<String, Ignored>,
    capabilities: Capabilities,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Capabilities {
    input: Inputs,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Inputs {
    image: bool,
}

#[derive(Deserialize)]
struct Places {
    /// The repository's root, or `/`.
    worktree: String,
}

#[derive(Deserialize)]
struct Settings {
    model: Option<String>,
}

/// This also readies the instance's providers. An abort that interrupted that would break the
/// directory for every later prompt.
pub async fn survey(api: &Api) -> Result<Survey> {
    let (Providers { providers }, agents, places): (_, Vec<ListedAgent>, Places) =
        try_join3(api.confidential().get("/config/providers"), api.get("/agent"), api.get("/path"))
            .await?;
    let mut catalog = Vec::new();
    for Provider { id: provider, models } in providers {
        catalog.extend(models.into_iter().map(|(id, listed)| Facts {
            model: Model::new(&provider, id),
            name: listed.name,
            prices: vec![listed.cost],
            limit: listed.limit,
            variants: listed.variants.into_keys().collect(),
            takes_images: listed.capabilities.input.image,
        }));
    }
    Ok(Survey {
        catalog: Catalog(catalog),
        agents: agents.into_iter().map(Into::into).collect(),
        root: places.worktree,
        fallback: None,
    })
}

pub async fn configured_model(api: &Api) -> Result<Option<Model>> {
    let settings: Settings = api.confidential().get("/config").await?;
    Ok(settings.model.map(|name| {
        let (provider, id) = name.split_once('/').unwrap_or((&name, ""));
        Model::new(provider, id)
    }))
}

/// The instance's tools, and the names of its MCP servers.
pub async fn tools(api: &Api) -> Result<(Vec<Tool>, Vec<String>)> {
    let (ids, mcp_servers): (Vec<String>, _) =
        try_join(api.get("/experimental/tool/ids"), mcp_servers(api)).await?;
    let tool = |id: String| {
        let permission = if same_as(&id).any(|name| name == "edit") { "edit" } else { &id };
        Tool { permission: permission.into(), id }
    };
    Ok((ids.into_iter().filter(|id| id != PLACEHOLDER).map(tool).collect(), mcp_servers))
}

pub async fn add_mcp_server(api: &Api, name: &str, config: Value) -> Result<Option<mcp::State>> {
    let mut states: BTreeMap<String, mcp::State> =
        api.post("/mcp", &json!({"name": name, "config": config})).await?;
    Ok(states.remove(name))
}

pub async fn has_processes(api: &Api) -> Result<bool> {
    let (language_servers, mcp_servers): (Vec<Ignored>, _) =
        try_join(api.get("/lsp"), mcp_servers(api)).await?;
    Ok(!language_servers.is_empty() || !mcp_servers.is_empty())
}

async fn mcp_servers(api: &Api) -> Result<Vec<String>> {
    let states: BTreeMap<String, Ignored> = api.confidential().get("/mcp").await?;
    Ok(states.into_keys().collect())
}

pub async fn dispose(api: &Api) -> Result<()> {
    api.send("POST", "/instance/dispose", &json!({})).await
}

/// Only the model carries over from one prompt to the next.
pub async fn prompt(
    api: &Api,
    prepared: &Prepared,
    id: &str,
    text: &str,
    images: &[Attachment],
) -> Result<()> {
    let image = |image: &Attachment| {
        let url = format!("data:{};base64,{}", image.media_type, image.base64);
        json!({"type": "file", "mime": image.media_type, "filename": image.path, "url": url})
    };
    let parts = [json!({"type": "text", "text": text})].into_iter().chain(images.iter().map(image));
    let mut body = json!({"messageID": id, "agent": prepared.agent});
    body["parts"] = parts.collect();
    if let Some(model) = &prepared.model {
        body["model"] = json!({"providerID": model.provider, "modelID": model.id});
    }
    for (name, value) in [("variant", &prepared.variant), ("system", &prepared.instructions)] {
        if let Some(value) = value {
            body[name] = value.as_str().into();
        }
    }
    api.send("POST", &path(&prepared.session, "/prompt_async"), &body).await
}

pub async fn abort(api: &Api, session: &str) -> Result<()> {
    api.send("POST", &path(session, "/abort"), &json!({})).await
}

pub async fn statuses(api: &Api) -> Result<BTreeMap<String, Status>> {
    let all: BTreeMap<String, frames::SessionStatus> = api.get("/session/status").await?;
    let all = all.into_iter().map(|(session, status)| (session, status.into()));
    Ok(all.filter(|(_, status)| !matches!(status, Status::Idle)).collect())
}

/// The requests and questions that wait, with their sessions.
pub async fn waiting(api: &Api) -> Result<Vec<(String, Update)>> {
    let (requests, questions): (Vec<frames::Permission>, Vec<frames::Asked>) =
        try_join(api.get("/permission"), api.get("/question")).await?;
    let requests = requests.into_iter().map(|request| (request.session.clone(), request.into()));
    let questions = questions.into_iter().map(|asked| (asked.session.clone(), asked.into()));
    Ok(requests.chain(questions).collect())
}

pub async fn reply(api: &Api, _session: &str, id: &str, refusal: Option<&str>) -> Result<()> {
    let body = match refusal {
        Some(message) => json!({"reply": "reject", "message": message}),
        None => json!({"reply": "once"}),
    };
    api.send("POST", &format!("/permission/{}/reply", escape(id)), &body).await
}

pub async fn answer(
    api: &Api,
    _session: &str,
    asked: &Questions,
    answers: &[String],
) -> Result<()> {
    let answers: Vec<_> = answers.iter().map(|answer| [answer]).collect();
    let path = format!("/question/{}/reply", escape(&asked.id));
    api.send("POST", &path, &json!({"answers": answers})).await
}
