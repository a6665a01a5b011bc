//! The adapter for Pi: one `pi --mode rpc` process for each run.

mod dialogs;
mod events;
mod frames;
mod history;
mod launch;
mod models;
mod rpc;
mod sessions;
mod turn;
mod wire;

use std::cell::Cell;
use std::rc::Rc;

use adapter_sdk::{
    Adapter, Branch, BranchTarget, Compaction, Event, Host, Inspection, ListedModel, Model,
    ModelQuery, Opened, Outcome, Probed, Result, RunId, Session, SessionQuery, SessionRequest,
    Source, StopScope, Turn, Usage, Watched, version,
};

use crate::rpc::Rpc;
use crate::turn::Progress;
use crate::wire::{GateReport, ModelInfo, Statistics};

adapter_sdk::export!(Pi);

const KNOWN_MAJORS: [u64; 1] = [1];

pub struct Pi {
    host: Host,
    rpc: Rpc,
    run: Cell<Option<RunId>>,
    state: Watched<State>,
    /// Where the last `message_update` had its kind, which is where the next is likely to.
    update_kind_at: Cell<usize>,
}

#[derive(Default)]
struct State {
    gate: Option<GateReport>,
    read_only: bool,
    model: Option<ModelInfo>,
    thinking_level: Option<String>,
    usage: Usage,
    reasoning: bool,
    warnings: Vec<String>,
    /// Present while a `prompt` command is open.
    turn: Option<Progress>,
    /// Moves when Pi stops listening to its open dialogs: at a stop, and at a turn's end.
    dialog_epoch: u64,
    last_ended_call: Option<String>,
}

impl Adapter for Pi {
    fn new(host: Host) -> Self {
        Self {
            rpc: Rpc::new(host.clone()),
            host,
            run: Cell::default(),
            state: Watched::default(),
            update_kind_at: Cell::default(),
        }
    }

    fn frame(self: &Rc<Self>, _: &Source, text: &str) {
        self.take_frame(text);
    }

    fn oversized(self: &Rc<Self>, _: &Source, head: &str) {
        self.take_oversized(head);
    }

    async fn probe(self: Rc<Self>) -> Result<Probed> {
        let version = version::probe(&self.host).await?;
        version::known_major("Pi", &version, &KNOWN_MAJORS)?;
        Ok(Probed::new(Some(version)))
    }

    async fn list_models(self: Rc<Self>, _: ModelQuery) -> Result<Vec<ListedModel>> {
        self.list_available().await
    }

    async fn list_sessions(self: Rc<Self>, query: SessionQuery) -> Result<Vec<Session>> {
        sessions::list(&self.host, &query).await
    }

    async fn find_session(self: Rc<Self>, thread_id: String) -> Result<Session> {
        sessions::find(&self.host, &thread_id).await
    }

    async fn open(self: Rc<Self>, run: RunId, request: SessionRequest) -> Result<Opened> {
        self.run.set(Some(run));
        self.launch(&request, &self.host.details(run)).await
    }

    async fn prompt(self: Rc<Self>, run: RunId, turn: Turn) -> Result<Outcome> {
        self.take_turn(&turn.text, self.host.take_attachments(run)).await
    }

    async fn steer(self: Rc<Self>, _: RunId, text: String) -> Result<()> {
        self.steer_turn(&text).await
    }

    async fn stop(self: Rc<Self>, _: RunId, _: StopScope) -> Result<()> {
        self.stop_turn().await
    }

    async fn refresh(self: Rc<Self>, _: RunId) -> Result<()> {
        let statistics: Statistics = self.rpc.get("get_session_stats").await?;
        self.emit(Event::Context(statistics.context()));
        Ok(())
    }

    async fn inspect(self: Rc<Self>, _: RunId) -> Result<Inspection> {
        history::inspect(&self.rpc).await
    }

    async fn branch(self: Rc<Self>, _: RunId, target: BranchTarget) -> Result<Branch> {
        let branch = history::branch(&self.rpc, target).await?;
        // Pi names a file for a branch that holds no conversation, but never writes it.
        sessions::find(&self.host, &branch.thread_id).await.map_err(|_| history::empty_branch())?;
        Ok(branch)
    }

    async fn compact(self: Rc<Self>, _: RunId, instructions: Option<String>) -> Result<Compaction> {
        history::compact(&self.rpc, instructions).await
    }
}

impl Pi {
    fn emit(&self, event: Event) {
        if let Some(run) = self.run.get() {
            self.host.emit(run, event);
        }
    }
}

impl State {
    fn model(&self) -> Option<Model> {
        self.model.as_ref().map(ModelInfo::model)
    }
}
