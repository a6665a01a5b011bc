//! The adapter for Claude Code: one `claude -p` process, speaking stream-json, for each run.

mod control;
mod events;
mod frames;
mod history;
mod launch;
mod models;
mod opening;
mod permissions;
mod rules;
mod sessions;
mod tools;
mod turn;
mod usage;

use std::cell::{Cell, OnceCell};
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use adapter_sdk::{
    Adapter, Branch, BranchTarget, Compaction, Event, Host, Inspection, ListedModel, ModelQuery,
    Opened, Outcome, Probed, Result, RunId, Session, SessionQuery, SessionRequest, Source,
    StopScope, Turn, Watched, version,
};

use crate::control::Control;
use crate::tools::Call;
use crate::turn::Progress;
use crate::usage::Meter;

adapter_sdk::export!(Claude);

/// How long Claude gets to finish writing its session, once its input is closed.
const EXIT_LIMIT_MS: u64 = 2000;

pub struct Claude {
    host: Host,
    control: Control,
    run: Cell<RunId>,
    /// With the thread id filled in.
    request: OnceCell<SessionRequest>,
    /// A run that is never prompted starts no process until it is known which one it needs.
    is_started: Cell<bool>,
    state: Watched<State>,
}

#[derive(Default)]
struct State {
    context_window: Option<u64>,
    /// The `ask` rules in force that name more than a tool.
    specific_rules: Vec<String>,
    meter: Meter,
    is_reasoning: bool,
    /// Present while a message is being answered.
    turn: Option<Progress>,
    /// The tool calls that have no result yet, by id.
    calls: BTreeMap<String, Call>,
    /// The requests of Claude's that still want an answer.
    open_requests: BTreeSet<String>,
    /// The titles of running subagents, by id.
    subagents: BTreeMap<String, Option<String>>,
}

impl Adapter for Claude {
    fn new(host: Host) -> Self {
        Self {
            control: Control::new(host.clone()),
            host,
            run: Cell::default(),
            request: OnceCell::new(),
            is_started: Cell::default(),
            state: Watched::default(),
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
        version::known_major("Claude Code", &version, &[2])?;
        Ok(Probed::new(Some(version)))
    }

    async fn list_models(self: Rc<Self>, _: ModelQuery) -> Result<Vec<ListedModel>> {
        self.spawn_without_session()?;
        let greeting = self.greet(None).await?;
        greeting.check_login()?;
        Ok(greeting.listed_models())
    }

    async fn list_sessions(self: Rc<Self>, query: SessionQuery) -> Result<Vec<Session>> {
        sessions::list(&self.host, &query).await
    }

    async fn find_session(self: Rc<Self>, thread_id: String) -> Result<Session> {
        Ok(sessions::find(&self.host, &thread_id).await?.session)
    }

    async fn open(self: Rc<Self>, run: RunId, request: SessionRequest) -> Result<Opened> {
        self.run.set(run);
        self.open_session(request).await
    }

    async fn prompt(self: Rc<Self>, run: RunId, turn: Turn) -> Result<Outcome> {
        self.take_turn(&turn.text, &self.host.take_attachments(run)).await
    }

    async fn steer(self: Rc<Self>, _: RunId, text: String) -> Result<()> {
        self.steer_turn(&text)
    }

    async fn stop(self: Rc<Self>, _: RunId, _: StopScope) -> Result<()> {
        self.stop_turn().await
    }

    async fn release(self: Rc<Self>, _: RunId) -> Result<()> {
        if self.is_started.get() {
            self.host.close_stdin();
            self.host.within(EXIT_LIMIT_MS, self.host.exit()).await;
        }
        Ok(())
    }

    async fn inspect(self: Rc<Self>, _: RunId) -> Result<Inspection> {
        self.inspect_session().await
    }

    async fn branch(self: Rc<Self>, _: RunId, target: BranchTarget) -> Result<Branch> {
        self.branch_session(target).await
    }

    async fn compact(self: Rc<Self>, _: RunId, instructions: Option<String>) -> Result<Compaction> {
        self.compact_session(instructions).await
    }
}

impl Claude {
    fn emit(&self, event: Event) {
        self.host.emit(self.run.get(), event);
    }
}
