//! The adapter for Codex: one `codex app-server` process for each run.

mod config;
mod events;
mod frames;
mod history;
mod models;
mod opening;
mod permissions;
mod sandbox;
mod tools;
mod turn;

use std::cell::{Cell, OnceCell};
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use adapter_sdk::json::Ignored;
use adapter_sdk::rpc::Peer;
use adapter_sdk::{
    Adapter, Branch, BranchTarget, Compaction, Event, Host, Inspection, ListedModel, ModelQuery,
    Once, Opened, Outcome, Probed, Result, RunId, Session, SessionQuery, SessionRequest, Source,
    StopScope, Turn, Usage, Watched, json, version,
};

use crate::frames::{TokenUsage, TurnState};
use crate::opening::Setup;
use crate::tools::Call;

adapter_sdk::export!(Codex);

pub struct Codex {
    host: Host,
    peer: Peer,
    server: Once<Result<()>>,
    run: Cell<RunId>,
    setup: OnceCell<Setup>,
    state: Watched<State>,
}

#[derive(Default)]
struct State {
    /// The run's own thread and its subagents', by id.
    threads: BTreeMap<String, Thread>,
    usage: Usage,
    /// A `prompt` command is open.
    is_prompted: bool,
    /// A turn was asked for, and can be neither steered nor interrupted yet.
    is_starting: bool,
    is_stopping: bool,
    /// The model's current request has been reported.
    is_requesting: bool,
    /// The tool calls that have not ended, by id.
    calls: BTreeMap<String, Call>,
    /// The requests of Codex's that still want an answer, by their id as text.
    open_requests: BTreeSet<String>,
}

#[derive(Default)]
struct Thread {
    /// The id of the turn that it is taking.
    turn: Option<String>,
    /// The latest message of its latest turn.
    text: Option<String>,
    last_ended: Option<TurnState>,
    tokens: Option<TokenUsage>,
}

impl Adapter for Codex {
    fn new(host: Host) -> Self {
        Self {
            peer: Peer::unversioned(host.clone()),
            host,
            server: Once::default(),
            run: Cell::default(),
            setup: OnceCell::new(),
            state: Watched::default(),
        }
    }

    fn frame(self: &Rc<Self>, _: &Source, text: &str) {
        let Some(incoming) = self.peer.take(text) else { return };
        if incoming.id.is_some() {
            self.take_request(incoming);
        } else if let Err(failure) = self.take_notification(&incoming) {
            self.host.warn(self.run.get(), &failure.message);
        }
    }

    fn oversized(self: &Rc<Self>, _: &Source, head: &str) {
        if let Some(method) = self.peer.take_oversized(head) {
            self.take_oversized(&method, head);
        }
    }

    async fn probe(self: Rc<Self>) -> Result<Probed> {
        let version = version::probe(&self.host).await?;
        version::known_major("Codex", &version, &[0])?;
        Ok(Probed::new(Some(version)))
    }

    async fn list_models(self: Rc<Self>, _: ModelQuery) -> Result<Vec<ListedModel>> {
        self.start().await?;
        let survey = self.survey().await?;
        survey.check_login(None)?;
        Ok(survey.listed_models())
    }

    async fn list_sessions(self: Rc<Self>, query: SessionQuery) -> Result<Vec<Session>> {
        self.start().await?;
        history::list(&self.peer, &query).await
    }

    async fn find_session(self: Rc<Self>, thread_id: String) -> Result<Session> {
        self.start().await?;
        history::find(&self.peer, &thread_id).await
    }

    async fn open(self: Rc<Self>, run: RunId, request: SessionRequest) -> Result<Opened> {
        self.run.set(run);
        self.start().await?;
        self.open_thread(request).await
    }

    async fn prompt(self: Rc<Self>, run: RunId, turn: Turn) -> Result<Outcome> {
        self.take_turn(&turn.text, &self.host.take_attachments(run)).await
    }

    async fn steer(self: Rc<Self>, _: RunId, text: String) -> Result<()> {
        self.steer_thread(&self.setup()?.thread_id, &text).await
    }

    async fn settle(self: Rc<Self>, _: RunId) -> Result<Option<Outcome>> {
        self.await_subagents().await
    }

    async fn stop(self: Rc<Self>, _: RunId, _: StopScope) -> Result<()> {
        self.stop_all().await
    }

    async fn inspect(self: Rc<Self>, _: RunId) -> Result<Inspection> {
        self.inspect_thread().await
    }

    async fn branch(self: Rc<Self>, _: RunId, target: BranchTarget) -> Result<Branch> {
        self.fork_thread(target).await
    }

    async fn compact(self: Rc<Self>, _: RunId, instructions: Option<String>) -> Result<Compaction> {
        self.compact_thread(instructions).await
    }
}

impl Codex {
    async fn start(self: &Rc<Self>) -> Result<()> {
        let codex = self.clone();
        let start = async move {
            let (host, details) = (&codex.host, codex.host.details(codex.run.get()));
            let is_inside = details.confinement.as_ref().is_some_and(|it| it.outer_sandbox);
            let databases = [("CODEX_SQLITE_HOME", Some(host.path("databases")?))];
            let variables = if is_inside { &databases[..] } else { &[] };
            // Here no project's settings load before the thread's overrides apply.
            host.spawn(&host.environment().data_directory, ["app-server"], variables)?;
            let client = json!({"name": "coder-mcp-bridge", "version": env!("CARGO_PKG_VERSION")});
            let greeting = json!({"clientInfo": client, "capabilities": {"experimentalApi": true}});
            codex.peer.call::<Ignored>("initialize", greeting).await?;
            codex.peer.notify("initialized", json!({}));
            Ok(())
        };
        self.server.get(&self.host, start).await
    }

    fn emit(&self, event: Event) {
        self.host.emit(self.run.get(), event);
    }
}
