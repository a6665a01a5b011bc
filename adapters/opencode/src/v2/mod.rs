//! OpenCode 2's routes. `v1` has functions of the same names.

mod access;
mod events;
mod messages;
pub mod sessions;

use std::collections::BTreeMap;

use adapter_sdk::futures::future::try_join;
use adapter_sdk::json::Ignored;
use adapter_sdk::{Attachment, Failure, Model, Result, Value, files, json, paths};
use serde::Deserialize;
use serde::de::DeserializeOwned;

pub use self::access::access;
pub use self::events::read_event;
use self::sessions::{WireRule, path};
use crate::api::{Api, escape, is_masked};
use crate::mcp;
use crate::models::{Catalog, Facts, Limits, Prices};
use crate::open::{Prepared, Survey};
use crate::rules::Agent;
use crate::sessions::ModelRef;
use crate::tools::Tool;
use crate::updates::{Questions, Status, Update};

pub const ABOUT: &str = "/api/info";
pub const EVENTS: &str = "/api/event";
/// The arguments that name a subagent's kind, and one to continue.
pub const SUBAGENT_KEYS: (&str, &str) = ("agent", "sessionID");
/// Names the plugin, and what the bridge leaves in a session.
const OWNER: &str = "coder-mcp-bridge";
const SETTINGS_FILES: [&str; 2] = ["opencode.json", "opencode.jsonc"];

/// How most answers are wrapped.
#[derive(Deserialize)]
struct Data<T> {
    #[serde(alias = "output")]
    data: T,
}

/// The plugin's answer, which has no keys in it.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Offer {
    root: String,
    models: Vec<ListedModel>,
    default_model: Option<ModelRef>,
}

#[derive(Deserialize)]
struct ListedModel {
    #[serde(rename = "providerID")]
    provider: String,
    id: String,
    name: Option<String>,
    cost: Vec<Prices>,
    limit: Limits,
    variants: Vec<String>,
    capabilities: Capabilities,
}

#[derive(Deserialize)]
struct Capabilities {
    input: Vec<String>,
}

#[derive(Deserialize)]
struct ListedAgent {
    id: String,
    mode: String,
    hidden: bool,
    model: Option<ModelRef>,
    permissions: Vec<WireRule>,
}

/// A settings file that was loaded, or a folder that was searched for some.
#[derive(Deserialize)]
struct Source {
    path: Option<String>,
    info: Option<Settings>,
}

#[derive(Deserialize)]
struct Settings {
    model: Option<ModelRef>,
}

#[derive(Deserialize)]
struct McpServer {
    name: String,
    status: mcp::State,
}

async fn get<T: DeserializeOwned>(api: &Api, path: &str) -> Result<T> {
    Ok(api.get::<Data<T>>(path).await?.data)
}

async fn ask_plugin<T: DeserializeOwned>(api: &Api, method: &str) -> Result<T> {
    let answer =
        api.post::<Data<T>>(&format!("/api/rpc/{OWNER}/{method}"), &json!({"input": {}})).await;
    answer.map(|answer| answer.data).map_err(|failure| {
        Failure::unavailable(format!(
            "the bridge's plugin, without which OpenCode would act unasked, does not answer; see \
             that no policy forbids it. {}",
            failure.message
        ))
    })
}

pub async fn survey(api: &Api) -> Result<Survey> {
    // This one waits until the instance has loaded everything.
    let offer: Offer = ask_plugin(api, "survey").await?;
    let (agents, configured): (Vec<ListedAgent>, _) =
        try_join(get(api, "/api/agent"), configured_model(api)).await?;
    let facts = |listed: ListedModel| Facts {
        model: Model::new(listed.provider, listed.id),
        name: listed.name,
        prices: listed.cost,
        limit: listed.limit,
        variants: listed.variants,
        takes_images: listed.capabilities.input.iter().any(|kind| kind.starts_with("image")),
    };
    let agent = |listed: ListedAgent| Agent {
        name: listed.id,
        is_primary: listed.mode != "subagent" && !listed.hidden,
        model: listed.model.as_ref().map(ModelRef::model),
        rules: listed.permissions.into_iter().map(Into::into).collect(),
        always_asks: true,
    };
    // OpenCode's own default is another model when the configured one is gone.
    let configured = configured.filter(|model| !is_masked(&model.provider));
    Ok(Survey {
        catalog: Catalog(offer.models.into_iter().map(facts).collect()),
        agents: agents.into_iter().map(agent).collect(),
        root: offer.root,
        fallback: configured.or(offer.default_model.as_ref().map(ModelRef::model)),
    })
}

/// Fails if OpenCode has passed over the user's settings, with their rules and their model.
pub async fn configured_model(api: &Api) -> Result<Option<Model>> {
    let sources: Vec<Source> = api.confidential().get("/api/config").await?;
    let has = |path: &str| sources.iter().any(|source| source.path.as_deref() == Some(path));
    let folder = api.host.path("config")?;
    for file in files::entries(&api.host, folder).await? {
        let path = paths::join(folder, &file.name);
        if SETTINGS_FILES.contains(&&*file.name) && file.size > 0 && has(folder) && !has(&path) {
            return Err(Failure::unavailable(format!(
                "OpenCode cannot read {path} as settings, and would go on without them; correct that file"
            )));
        }
    }
    let mut models = sources.iter().filter_map(|source| source.info.as_ref()?.model.as_ref());
    Ok(models.next_back().map(ModelRef::model))
}

/// The instance's tools, and the names of its MCP servers.
pub async fn tools(api: &Api) -> Result<(Vec<Tool>, Vec<String>)> {
    let (tools, servers) = try_join(ask_plugin(api, "tools"), mcp_servers(api)).await?;
    Ok((tools, servers.into_iter().map(|server| server.name).collect()))
}

pub async fn add_mcp_server(api: &Api, name: &str, config: Value) -> Result<Option<mcp::State>> {
    let path = format!("/api/experimental/mcp/{}", escape(name));
    api.send("PUT", &path, &json!({"config": config})).await?;
    let is_it = |server: &McpServer| server.name == name || is_masked(&server.name);
    Ok(mcp_servers(api).await?.into_iter().find(is_it).map(|server| server.status))
}

pub async fn has_processes(api: &Api) -> Result<bool> {
    Ok(!mcp_servers(api).await?.is_empty())
}

async fn mcp_servers(api: &Api) -> Result<Vec<McpServer>> {
    get(&api.confidential(), "/api/mcp").await
}

pub async fn dispose(api: &Api) -> Result<()> {
    api.send("DELETE", "/api/debug/location", &json!({})).await
}

/// The prompt waits in the session's inbox until the next step.
pub async fn prompt(
    api: &Api,
    prepared: &Prepared,
    id: &str,
    text: &str,
    images: &[Attachment],
) -> Result<()> {
    let file = |image: &Attachment| json!({"name": image.path, "uri": format!("data:{};base64,{}", image.media_type, image.base64)});
    let mut body = json!({"id": id, "text": text, "delivery": "steer", "metadata": {OWNER: true}});
    body["files"] = images.iter().map(file).collect();
    // The answer repeats them.
    api.cutting(1 << 10).send("POST", &path(&prepared.session, "/prompt"), &body).await
}

pub async fn abort(api: &Api, session: &str) -> Result<()> {
    sessions::withdraw_prompts(api, session).await?;
    api.send("POST", &path(session, "/interrupt"), &json!({})).await?;
    sessions::wait(api, session).await
}

pub async fn statuses(api: &Api) -> Result<BTreeMap<String, Status>> {
    let active: BTreeMap<String, Ignored> = get(api, "/api/session/active").await?;
    Ok(active.into_keys().map(|session| (session, Status::Busy)).collect())
}

/// The requests and questions that wait, with their sessions.
pub async fn waiting(api: &Api) -> Result<Vec<(String, Update)>> {
    let (requests, forms): (Vec<events::Permission>, Vec<events::Form>) =
        try_join(get(api, "/api/permission/request"), get(api, "/api/form")).await?;
    let requests = requests.into_iter().map(|request| (request.session.clone(), request.into()));
    Ok(requests.chain(forms.into_iter().map(|form| (form.session.clone(), form.into()))).collect())
}

pub async fn reply(api: &Api, session: &str, id: &str, refusal: Option<&str>) -> Result<()> {
    let body = match refusal {
        Some(message) => json!({"decision": "reject", "message": message}),
        None => json!({"decision": "once"}),
    };
    api.send("POST", &path(session, &format!("/permission/{}/reply", escape(id))), &body).await
}

/// A form that is no question, such as an MCP server's, is cancelled.
pub async fn answer(api: &Api, session: &str, asked: &Questions, answers: &[String]) -> Result<()> {
    let form = path(session, &format!("/form/{}", escape(&asked.id)));
    if answers.is_empty() {
        return api.send("DELETE", &form, &json!({})).await;
    }
    let answer = asked.questions.iter().zip(answers).map(|(question, answer)| {
        (&question.key, if question.takes_many { json!([answer]) } else { json!(answer) })
    });
    api.send("POST", &format!("{form}/reply"), &json!({"answer": Value::from_iter(answer)})).await
}
