//! The adapter for the Agent Client Protocol, version 1: one agent process for each run.

mod calls;
mod mcp;
mod options;
mod permissions;
mod rpc;
mod sessions;
mod turn;
mod updates;

use std::cell::OnceCell;
use std::rc::Rc;

use adapter_sdk::json::Lenient;
use adapter_sdk::{
    Adapter, Branch, BranchTarget, Context, Event, Failure, Host, Inspection, Model, Opened,
    Outcome, Probed, Result, RunId, Session, SessionQuery, SessionRequest, Source, StopScope, Turn,
    Usage, Value, Watched, json,
};

use crate::rpc::Rpc;
use crate::turn::Progress;

adapter_sdk::export!(Acp);

const PROTOCOL_VERSION: u64 = 1;
/// How long an agent gets to store its session before it is ended.
const CLOSE_MS: u64 = 1000;

pub struct Acp {
    host: Host,
    rpc: Rpc,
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
}

/// The agent's answer to `initialize`.
struct Agent(Value);

impl Agent {
    fn has(&self, session_method: &str) -> bool {
        self.capabilities()["sessionCapabilities"][session_method].is_object()
    }

    fn loads_sessions(&self) -> bool {
        self.capabilities()["loadSession"] == true
    }

    fn capabilities(&self) -> &Value {
        &self.0["agentCapabilities"]
    }
}

impl Adapter for Acp {
    fn new(host: Host) -> Self {
        Self { rpc: Rpc::new(host.clone()), host, run: OnceCell::new(), state: Watched::default() }
    }

    fn frame(self: &Rc<Self>, _: &Source, text: &str) {
        let Some(message) = json::parse::<Value>(text) else { return };
        // Both sides number their own requests, so only `method` tells a request from a response.
        match (message["method"].as_str(), message.get("id")) {
            (None, _) => self.rpc.take_response(&message),
            (Some("session/update"), None) => self.take_update(&message["params"]),
            (Some("session/request_permission"), Some(_)) => self.take_permission_request(message),
            (Some(_), Some(id)) => self.rpc.refuse(id),
            (Some(_), None) => {}
        }
    }

    fn oversized(self: &Rc<Self>, _: &Source, head: &str) {
        self.rpc.take_oversized(head);
    }

    async fn probe(self: Rc<Self>) -> Result<Probed> {
        let agent = self.start_aside().await?;
        let resumes = agent.has("resume") || agent.loads_sessions();
        let capabilities = json!({
            "branch": resumes && agent.has("fork"),
            "resume": resumes,
            "listSessions": agent.has("list"),
        });
        let version = agent.0["agentInfo"]["version"].some_text();
        Ok(Probed { capabilities: capabilities.to_string(), ..Probed::new(version) })
    }

    async fn list_sessions(self: Rc<Self>, query: SessionQuery) -> Result<Vec<Session>> {
        let agent = self.start_aside().await?;
        let mut sessions = sessions::list(&self.rpc, &agent, query.cwd.as_deref()).await?;
        sessions.truncate(query.limit as usize);
        Ok(sessions)
    }

    async fn find_session(self: Rc<Self>, thread_id: String) -> Result<Session> {
        let agent = self.start_aside().await?;
        let sessions = sessions::list(&self.rpc, &agent, None).await?;
        // Some agents list only the sessions of their own directory, so absence proves nothing.
        let unlisted = || Failure::unsupported(format!("the agent does not list {thread_id}"));
        sessions.into_iter().find(|session| session.thread_id == thread_id).ok_or_else(unlisted)
    }

    async fn open(self: Rc<Self>, id: RunId, request: SessionRequest) -> Result<Opened> {
        let agent = self.start(&request.cwd).await?;
        let (session_id, offered) = sessions::open(&self.rpc, &agent, &request).await?;
        let backend = &self.host.environment().backend;
        let options = options::apply(&self.rpc, &session_id, offered, &request).await?;
        let (model, thought_level) = (options.model(backend), options.thought_level());
        if request.thread_id.is_none() {
            self.state.update(|state| state.earlier_cost_usd = Some(0.0));
        }
        let opened = Opened { model: model.clone(), thought_level, ..Opened::new(&session_id) };
        let read_only_tools = mcp::read_only_tools(&request.mcp_servers);
        let run = Run { id, session_id, cwd: request.cwd, agent, model, read_only_tools };
        self.run.set(run).map_err(|_| Failure::not_ready("this connection already has a run"))?;
        Ok(opened)
    }

    async fn prompt(self: Rc<Self>, _: RunId, turn: Turn) -> Result<Outcome> {
        self.take_turn(self.run()?, turn.text).await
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
        sessions::fork(&self.rpc, self.run()?, &target).await
    }

    async fn release(self: Rc<Self>, _: RunId) -> Result<()> {
        if let Some(run) = self.run.get().filter(|run| run.agent.has("close")) {
            let closed = self.rpc.call("session/close", json!({"sessionId": run.session_id}));
            self.host.within(CLOSE_MS, closed).await;
        }
        Ok(())
    }
}

impl Acp {
    async fn start(&self, cwd: &str) -> Result<Agent> {
        self.host.spawn(cwd, Vec::<String>::new(), &[])?;
        let parameters = json!({
            "protocolVersion": PROTOCOL_VERSION,
            "clientInfo": {"name": "coder-mcp-bridge", "version": env!("CARGO_PKG_VERSION")},
            "clientCapabilities": {
                "fs": {"readTextFile": false, "writeTextFile": false},
                "terminal": false,
            },
        });
        let answer = self.rpc.call("initialize", parameters).await?;
        match &answer["protocolVersion"] {
            version if version == PROTOCOL_VERSION => Ok(Agent(answer)),
            version => Err(Failure::unavailable(format!(
                "the agent speaks ACP version {version}, and the bridge only {PROTOCOL_VERSION}"
            ))),
        }
    }

    /// Starts the agent where no project's configuration can load.
    async fn start_aside(&self) -> Result<Agent> {
        self.start(&self.host.environment().data_directory).await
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
