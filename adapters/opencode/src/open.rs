//! Opening a run: its instance, agent, model, tools and session.

use std::collections::BTreeMap;
use std::rc::Rc;

use adapter_sdk::futures::future::{try_join, try_join_all, try_join3};
use adapter_sdk::json::Lenient;
use adapter_sdk::{Failure, Model, Opened, Result, RunId, SessionRequest, Value, Watched, json};
use serde::de::IgnoredAny;

use crate::api::Api;
use crate::models::{self, Catalog};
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
        let model = choose_model(&api, &request, agent, stored.as_ref()).await?;
        let facts = match &model {
            Some(model) if !request.maintenance => Some(catalog.require(model)?),
            model => model.as_ref().and_then(|model| catalog.facts(model)),
        };
        let variant = match (&request.thought_level, facts) {
            (Some(level), Some(facts)) => facts.variant(level)?,
            (level, _) => level.clone(),
        };
        let priced = facts.map(models::Facts::is_priced);

        let mut system = None;
        if !request.maintenance {
            if !agent.always_asks() {
                return Err(Failure::unavailable(crate::permissions::would_not_ask(&agent.name)));
            }
            if let Some(project) = &untrusted {
                project.refuse_plugins().await?;
                system = project.instructions().await;
            }
        }
        let tools = prepare_tools(&api, &request).await?;
        let session = match stored {
            Some(session) if request.maintenance => session,
            Some(session) => {
                sessions::replace_rules(&api, &session, &tools.rules).await?;
                session
            }
            None => sessions::create(&api, &request.title, &tools.rules).await?,
        };

        // OpenCode forgets all but the model between prompts.
        let mut settings = json!({"agent": agent.name});
        let named =
            model.as_ref().map(|model| json!({"providerID": model.provider, "modelID": model.id}));
        for (name, value) in
            [("model", json!(named)), ("variant", json!(variant)), ("system", json!(system))]
        {
            if !value.is_null() {
                settings[name] = value;
            }
        }
        let session = session["id"].text().to_owned();
        let opened = Opened { model, thought_level: variant, priced, ..Opened::new(&session) };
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
    let directory = session["directory"].text();
    if directory != request.cwd {
        return Err(Failure::invalid(format!(
            "session {id} belongs to {directory}; use that as cwd"
        )));
    }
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

/// In OpenCode's own order. With none of these, it picks one when the turn begins.
async fn choose_model(
    api: &Api,
    request: &SessionRequest,
    agent: &Agent,
    stored: Option<&Value>,
) -> Result<Option<Model>> {
    let agents = || agent.model.as_ref().map(|model| Model::new(&model.provider, &model.id));
    let sessions = || {
        let model = &stored?["model"];
        Some(Model::new(model["providerID"].some_text()?, model["id"].some_text()?))
    };
    match request.model.clone().or_else(agents).or_else(sessions) {
        Some(model) => Ok(Some(model)),
        None => models::configured(api).await,
    }
}

async fn prepare_tools(api: &Api, request: &SessionRequest) -> Result<Tools> {
    if request.maintenance {
        return Ok(Tools::default());
    }
    try_join_all(request.mcp_servers.iter().map(|server| mcp::connect(api, server))).await?;
    let (ids, mcp_servers): (Vec<String>, BTreeMap<String, IgnoredAny>) =
        try_join(api.get("/experimental/tool/ids"), api.confidential().get("/mcp")).await?;
    Tools::new(request, &ids, mcp_servers.into_keys().collect())
}
