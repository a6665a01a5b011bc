//! The adapter for the Agent Client Protocol, version 1: one agent process for each run.

mod agent;
mod calls;
mod mcp;
mod options;
mod permissions;
mod quirks;
mod sessions;
mod turn;
mod updates;
mod wire;

use std::cell::OnceCell;
use std::rc::Rc;

use adapter_sdk::rpc::Peer;
use adapter_sdk::{
    Adapter, Branch, BranchTarget, Context, Event, Failure, Host, Inspection, ListedModel, Model,
    ModelChoice, ModelQuery, Opened, Outcome, Probed, Result, RunId, Session, SessionQuery,
    SessionRequest, Source, StopScope, Turn, Usage, Watched, json,
};

use crate::turn::Progress;
use crate::wire::Agent;

adapter_sdk::export!(Acp);

pub struct Acp {
    host: Host,
    rpc: Peer,
    run: OnceCell<Run>,
    state: Watched<State>,
}

/// What is settled once the session is open.
struct Run {
    id: RunId,
    session_id: String,
    cwd: String,
    agent: Agent,
    model: Option<Model>,
    read_only_tools: Vec<String>,
}

#[derive(Default)]
struct State {
    /// Present while a `prompt` command is open. What comes at other times is history, replayed.
    turn: Option<Progress>,
    usage: Usage,
    /// What the session had cost before this run, if that is known.
    earlier_cost_usd: Option<f64>,
    context: Option<Context>,
    /// For the first prompt, as ACP has no system prompt.
    notice: Option<String>,
    has_warned: bool,
}

impl Adapter for Acp {
    fn new(host: Host) -> Self {
        Self { rpc: Peer::new(host.clone()), host, run: OnceCell::new(), state: Watched::default() }
    }

    fn frame(self: &Rc<Self>, _: &Source, text: &str) {
        let Some(incoming) = self.rpc.take(text) else { return };
        match (incoming.method.as_str(), &incoming.id) {
            ("session/update", None) => {
                if let Err(failure) = incoming.params().and_then(|it| self.take_update(&it)) {
                    self.warn_once(&failure.message);
                }
            }
            ("session/request_permission", Some(id)) => {
                self.take_permission_request(id.clone(), incoming.params().ok());
            }
            (_, Some(id)) => self.rpc.refuse(id),
            (_, None) => {}
        }
    }

    fn oversized(self: &Rc<Self>, _: &Source, head: &str) {
        // An update may name its kind only after its content.
        if self.rpc.take_oversized(head).is_some() && !head.contains("\"tool") {
            self.update_turn(|turn| turn.is_cut = true);
        }
    }

    async fn probe(self: Rc<Self>) -> Result<Probed> {
        let agent = self.start_aside().await?;
        let resumes = agent.sessions().resume.is_some() || agent.agent_capabilities.load_session;
        let capabilities = json!({
            "branch": resumes && agent.sessions().fork.is_some(),
            "resume": resumes,
            "listSessions": agent.sessions().list.is_some(),
            "attachments": agent.agent_capabilities.prompt_capabilities.image,
        });
        let version = agent.agent_info.and_then(|info| info.version);
        Ok(Probed { capabilities: capabilities.to_string(), ..Probed::new(version) })
    }

    async fn list_models(self: Rc<Self>, _: ModelQuery) -> Result<Vec<ListedModel>> {
        let models = self.sample_session().await?.listed_models(&self.host.environment().backend);
        match models.is_empty() {
            true => Err(Failure::unsupported("this agent offers no choice of model")),
            false => Ok(models),
        }
    }

    async fn list_sessions(self: Rc<Self>, query: SessionQuery) -> Result<Vec<Session>> {
        let mut sessions = self.stored_sessions(query.cwd.as_deref()).await?;
        sessions.truncate(query.limit as usize);
        Ok(sessions)
    }

    async fn find_session(self: Rc<Self>, thread_id: String) -> Result<Session> {
        let sessions = self.stored_sessions(None).await?;
        // Some agents list only the sessions of their own directory, so absence proves nothing.
        let unlisted = || Failure::unsupported(format!("the agent does not list {thread_id}"));
        sessions.into_iter().find(|session| session.thread_id == thread_id).ok_or_else(unlisted)
    }

    async fn open(self: Rc<Self>, id: RunId, request: SessionRequest) -> Result<Opened> {
        let (agent, details) = (self.start(&request.cwd).await?, self.host.details(id));
        let (session_id, mut offered) = self.open_session(&agent, &request, &details.roots).await?;
        if !request.maintenance {
            self.apply_options(&agent, &session_id, &mut offered, &request).await?;
        }
        let ModelChoice { model, thought_level, .. } =
            offered.choice(&self.host.environment().backend);
        self.state.update(|state| {
            state.notice.clone_from(&details.notice);
            if request.thread_id.is_none() {
                state.earlier_cost_usd = Some(0.0);
            }
        });
        let opened = Opened { model: model.clone(), thought_level, ..Opened::new(&session_id) };
        let read_only_tools = mcp::read_only_tools(&request.mcp_servers);
        let run = Run { id, session_id, cwd: request.cwd, agent, model, read_only_tools };
        self.run.set(run).map_err(|_| Failure::not_ready("this connection already has a run"))?;
        Ok(opened)
    }

    async fn prompt(self: Rc<Self>, id: RunId, turn: Turn) -> Result<Outcome> {
        self.take_turn(self.run()?, turn.text, self.host.take_attachments(id)).await
    }

    async fn stop(self: Rc<Self>, _: RunId, _: StopScope) -> Result<()> {
        self.stop_turn(self.run()?).await;
        Ok(())
    }

    async fn inspect(self: Rc<Self>, _: RunId) -> Result<Inspection> {
        let context = self.state.read(|state| state.context.clone());
        Ok(Inspection {
            context: context.unwrap_or_else(|| Context::new(None, None)),
            message_count: None,
            branch_points: Vec::new(),
            extra: String::new(),
        })
    }

    async fn branch(self: Rc<Self>, _: RunId, target: BranchTarget) -> Result<Branch> {
        self.fork(self.run()?, &target).await
    }

    async fn release(self: Rc<Self>, _: RunId) -> Result<()> {
        if let Some(run) = self.run.get() {
            self.close_session(&run.agent, &run.session_id).await;
        }
        Ok(())
    }
}

impl Acp {
    fn warn_once(&self, warning: &str) {
        let has_warned = |state: &mut State| std::mem::replace(&mut state.has_warned, true);
        if let Some(run) = self.run.get().filter(|_| !self.state.update(has_warned)) {
            self.host.warn(run.id, warning);
        }
    }

    fn run(&self) -> Result<&Run> {
        self.run.get().ok_or_else(|| Failure::not_ready("the session is not open"))
    }

    fn emit(&self, event: Event) {
        if let Some(run) = self.run.get() {
            self.host.emit(run.id, event);
        }
    }
}
