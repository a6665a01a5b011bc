//! Opening a run: its instance, agent, model, tools and session.

use std::rc::Rc;

use adapter_sdk::futures::future::try_join_all;
use adapter_sdk::{Failure, Model, Opened, Result, RunId, SessionRequest, Watched};

use crate::api::{Api, Major};
use crate::models::{self, Catalog};
use crate::permissions::would_not_ask;
use crate::progress::Progress;
use crate::project::Project;
use crate::resync::Held;
use crate::rules::{Agent, Rule};
use crate::run::Run;
use crate::sessions::{self, ModelRef, SessionInfo};
use crate::tools::Tools;
use crate::{OpenCode, mcp};

/// What an instance has to offer.
pub struct Survey {
    pub catalog: Catalog,
    /// The user's default agent comes first.
    pub agents: Vec<Agent>,
    /// The root of the repository.
    pub root: String,
    /// The model that OpenCode takes when none is named, if that is known without a session.
    pub fallback: Option<Model>,
}

/// What a run wants of its session.
pub struct Wish<'a> {
    pub stored: Option<SessionInfo>,
    /// Without one, OpenCode spends a model request on it.
    pub title: &'a str,
    pub agent: &'a Agent,
    /// Absent: OpenCode's default.
    pub model: Option<Model>,
    pub thought_level: Option<&'a str>,
    pub rules: &'a [Rule],
    /// An addition to the system prompt.
    pub instructions: Option<String>,
}

/// A session that is ready for a prompt.
#[derive(Default)]
pub struct Prepared {
    pub session: String,
    pub agent: String,
    /// Absent for a run that is not to be prompted.
    pub model: Option<Model>,
    pub variant: Option<String>,
    pub instructions: Option<String>,
    pub rules: Vec<Rule>,
}

impl OpenCode {
    pub(crate) async fn open_run(
        self: &Rc<Self>,
        id: RunId,
        request: SessionRequest,
    ) -> Result<Opened> {
        let api = self.start(&request.cwd, request.trusted).await?;
        let claim = self.instances.claim(&api).await;
        let survey = per_major!(api.major, survey(&api).await)?;
        let stored = stored_session(&api, &request).await?;
        let untrusted =
            (!request.trusted).then(|| Project::new(&self.host, &request.cwd, &survey.root));

        let (tools, prepared) = match stored {
            Some(stored) if request.maintenance => {
                (Tools::default(), Prepared { session: stored.id, ..Prepared::default() })
            }
            stored => prepare(&api, id, &request, &survey, stored, untrusted.as_ref()).await?,
        };
        let facts = prepared.model.as_ref().and_then(|model| survey.catalog.facts(model));
        let opened = Opened {
            model: prepared.model.clone(),
            thought_level: prepared.variant.clone(),
            priced: facts.map(|facts| facts.is_priced()),
            ..Opened::new(&prepared.session)
        };
        let run = Run {
            id,
            opened_at_ms: self.host.now_ms(),
            progress: Watched::new(Progress::new(&self.host, id, &prepared)),
            api,
            prepared,
            survey,
            tools,
            untrusted,
            requests: Watched::default(),
            held: Held::default(),
            _claim: claim,
        };
        self.runs.update(|runs| runs.insert(id, Rc::new(run)));
        Ok(opened)
    }
}

async fn stored_session(api: &Api, request: &SessionRequest) -> Result<Option<SessionInfo>> {
    let Some(id) = &request.thread_id else { return Ok(None) };
    let session = sessions::get(api, id).await?;
    // Its tools would run there, whatever directory a request names.
    if session.directory != request.cwd {
        return Err(Failure::invalid(format!(
            "session {id} belongs to {}; use that as cwd",
            session.directory
        )));
    }
    if session.is_misread {
        crate::v1::sessions::keep_in_place(api, id).await?;
    }
    Ok(Some(session))
}

async fn prepare(
    api: &Api,
    run: RunId,
    request: &SessionRequest,
    survey: &Survey,
    stored: Option<SessionInfo>,
    untrusted: Option<&Project>,
) -> Result<(Tools, Prepared)> {
    let agent = choose_agent(&survey.agents, request)?;
    if !agent.always_asks {
        return Err(Failure::unavailable(would_not_ask(&agent.name)));
    }
    if !request.read_only && only_plans(agent) {
        let warning = format!("OpenCode's settings let its agent {:?} edit no file", agent.name);
        api.host.warn(run, &warning);
    }
    let mut instructions = Vec::new();
    if let Some(project) = untrusted {
        if api.major == Major::One {
            project.refuse_plugins().await?;
        }
        instructions.extend(project.instructions().await);
    }
    instructions.extend(api.host.details(run).notice.clone());

    // A mistake in the request should leave no empty session behind.
    let of_thread = stored.as_ref().and_then(|stored| stored.model.as_ref()).map(ModelRef::model);
    let model = match request.model.clone().or(of_thread).or_else(|| agent.model.clone()) {
        None => models::picked(api).await?,
        named => named,
    };
    let thought_level = request.thought_level.as_deref();
    match &model {
        Some(model) => survey.catalog.require(model)?.variant(thought_level).map(drop)?,
        None if survey.catalog.0.is_empty() => return Err(models::none_at_all()),
        None => {}
    }
    try_join_all(request.mcp_servers.iter().map(|server| mcp::connect(api, server))).await?;
    let (offered, mcp_servers) = per_major!(api.major, tools(api).await)?;
    let tools = Tools::new(request, &offered, mcp_servers)?;

    let wish = Wish {
        stored,
        title: if request.title.trim().is_empty() { "Untitled" } else { &request.title },
        agent,
        model,
        thought_level,
        rules: &tools.rules,
        instructions: (!instructions.is_empty()).then(|| instructions.join("\n\n")),
    };
    let prepared = per_major!(api.major, sessions::prepare(api, survey, wish).await)?;
    Ok((tools, prepared))
}

/// The user's default agent, unless that could not do what the run is for.
fn choose_agent<'a>(agents: &'a [Agent], request: &SessionRequest) -> Result<&'a Agent> {
    let primary = || agents.iter().filter(|agent| agent.is_primary);
    let named = |name: &str| primary().find(|agent| agent.name == name);
    let none = || Failure::unavailable("OpenCode's configuration disables every primary agent");
    let default = primary().next().ok_or_else(none)?;
    if request.mode == "plan" {
        return Ok(named("plan").unwrap_or(default));
    }
    if request.read_only || !only_plans(default) {
        return Ok(default);
    }
    match named("build") {
        Some(build) if default.name == "plan" || !only_plans(build) => Ok(build),
        _ if default.name != "plan" => Ok(default),
        _ => Err(Failure::invalid(
            "OpenCode's default agent is plan and its build agent is disabled, so this run could \
             change nothing; use mode \"plan\", or change default_agent",
        )),
    }
}

fn only_plans(agent: &Agent) -> bool {
    agent.name == "plan" || agent.hides("edit")
}
