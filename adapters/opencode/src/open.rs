//! Opening a run: its instance, agent, model, tools and session.

use std::collections::BTreeMap;
use std::rc::Rc;

use adapter_sdk::futures::future::{try_join, try_join_all, try_join3};
use adapter_sdk::json::Lenient;
use adapter_sdk::{Failure, Opened, Result, RunId, SessionRequest, Value, Watched, json};
use serde::de::IgnoredAny;

use crate::api::Api;
use crate::models::Catalog;
use crate::permissions::would_not_ask;
use crate::progress::Progress;
use crate::project::Project;
use crate::resync::Held;
use crate::rules::Agent;
use crate::run::Run;
use crate::tools::Tools;
use crate::{OpenCode, mcp, sessions};

impl OpenCode {
    pub(crate) async fn open_run(
        self: &Rc<Self>,
        id: RunId,
        request: SessionRequest,
    ) -> Result<Opened> {
        let api = Api::new(&self.host, &request.cwd);
        self.start(&api, request.trusted).await?;
        let claim = self.instances.claim(&api).await;
        let (catalog, agents, places): (Catalog, Vec<Agent>, Value) =
            try_join3(Catalog::load(&api), api.get("/agent"), api.get("/path")).await?;
        let stored = stored_session(&api, &request).await?;
        let worktree = places["worktree"].some_text().unwrap_or_else(|| "/".into());
        let untrusted =
            (!request.trusted).then(|| Project::new(&self.host, &request.cwd, &worktree));

        let agent = choose_agent(&agents, &request.mode)?;
        let mut settings = json!({"agent": agent.name});
        let (tools, opened) = match stored {
            Some(session) if request.maintenance => {
                (Tools::default(), Opened::new(session["id"].text()))
            }
            stored => {
                if !agent.always_asks() {
                    return Err(Failure::unavailable(would_not_ask(&agent.name)));
                }
                if let Some(project) = &untrusted {
                    project.refuse_plugins().await?;
                    if let Some(instructions) = project.instructions().await {
                        settings["system"] = instructions.into();
                    }
                }
                let tools = prepare_tools(&api, &request).await?;
                let opened =
                    prepare_session(&api, &request, stored, agent, &catalog, &tools).await?;
                (tools, opened)
            }
        };
        if let Some(model) = &opened.model {
            settings["model"] = json!({"providerID": model.provider, "modelID": model.id});
        }
        if let Some(variant) = &opened.thought_level {
            settings["variant"] = variant.as_str().into();
        }

        let session = opened.thread_id.clone();
        let progress = Watched::new(Progress::new(&session, &agent.name));
        let run = Run {
            id,
            opened_at_ms: self.host.now_ms(),
            api,
            session,
            worktree,
            settings,
            agents,
            catalog,
            tools,
            untrusted,
            progress,
            requests: Watched::default(),
            held: Held::default(),
            _claim: claim,
        };
        self.runs.update(|runs| runs.insert(id, Rc::new(run)));
        Ok(opened)
    }
}

async fn stored_session(api: &Api, request: &SessionRequest) -> Result<Option<Value>> {
    let Some(id) = &request.thread_id else { return Ok(None) };
    let session = sessions::get(api, id).await?;
    // Its tools would run there, whatever directory a request names.
    let directory = sessions::directory(&session);
    if directory != request.cwd {
        return Err(Failure::invalid(format!(
            "session {id} belongs to {directory}; use that as cwd"
        )));
    }
    sessions::keep_in_place(api, &session).await?;
    Ok(Some(session))
}

/// The server lists the user's default agent first.
fn choose_agent<'a>(agents: &'a [Agent], mode: &str) -> Result<&'a Agent> {
    let primary =
        || agents.iter().filter(|agent| agent.mode != "subagent" && agent.hidden != Some(true));
    let planner = primary().find(|agent| mode == "plan" && agent.name == "plan");
    let none = || Failure::unavailable("OpenCode's configuration disables every primary agent");
    planner.or_else(|| primary().next()).ok_or_else(none)
}

async fn prepare_session(
    api: &Api,
    request: &SessionRequest,
    stored: Option<Value>,
    agent: &Agent,
    catalog: &Catalog,
    tools: &Tools,
) -> Result<Opened> {
    // A mistake in the request should leave no empty session behind.
    match &request.model {
        Some(model) => catalog.require(model).map(drop)?,
        None => catalog.require_any()?,
    }
    let session = match stored {
        Some(session) => {
            sessions::replace_rules(api, &session, &tools.rules).await?;
            session
        }
        None => {
            let session = sessions::create(api, &request.title, &tools.rules).await?;
            sessions::keep_in_place(api, &session).await?;
            session
        }
    };
    let id = session["id"].text();
    let model = match &request.model {
        Some(model) => model.clone(),
        None => sessions::default_model(api, id, &agent.name).await?,
    };
    let facts = catalog.require(&model)?;
    let variant = request.thought_level.as_ref().map(|level| facts.variant(level)).transpose()?;
    Ok(Opened {
        model: Some(model),
        thought_level: variant.flatten(),
        priced: Some(facts.is_priced()),
        ..Opened::new(id)
    })
}

async fn prepare_tools(api: &Api, request: &SessionRequest) -> Result<Tools> {
    try_join_all(request.mcp_servers.iter().map(|server| mcp::connect(api, server))).await?;
    let (ids, mcp_servers): (Vec<String>, BTreeMap<String, IgnoredAny>) =
        try_join(api.get("/experimental/tool/ids"), api.confidential().get("/mcp")).await?;
    Tools::new(request, &ids, mcp_servers.into_keys().collect())
}
