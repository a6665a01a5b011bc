//! OpenCode 1 and 2, through the HTTP server of `opencode serve`. One server carries many runs.
//!
//! `server` starts it and `stream` follows its events. `open` makes a `run`, whose `progress`
//! those events drive until its `turn` is over. `permissions` brings its requests to the host.
//! All of these speak in `updates`. Only `v1` and `v2` know a major version's routes and frames.

/// Calls the function of that name in `v1` or in `v2`.
macro_rules! per_major {
    ($major:expr, $($call:tt)+) => {
        match $major {
            crate::api::Major::One => crate::v1::$($call)+,
            crate::api::Major::Two => crate::v2::$($call)+,
        }
    };
}

mod api;
mod config;
mod history;
mod instances;
mod mcp;
mod models;
mod open;
mod permissions;
mod progress;
mod project;
mod resync;
mod rules;
mod run;
mod server;
mod sessions;
mod stream;
mod tools;
mod turn;
mod updates;
mod v1;
mod v2;

use std::collections::BTreeMap;
use std::rc::Rc;

use adapter_sdk::{
    Adapter, Branch, BranchTarget, Compaction, Failure, Host, Inspection, ListedModel, ModelQuery,
    Opened, Outcome, Probed, Result, RunId, Session, SessionQuery, SessionRequest, Source,
    StopScope, Turn, Watched,
};

use crate::api::Api;
use crate::instances::Instances;
use crate::run::Run;
use crate::server::Server;
use crate::stream::Stream;

adapter_sdk::export!(OpenCode);

pub struct OpenCode {
    host: Host,
    server: Server,
    stream: Stream,
    instances: Instances,
    runs: Watched<BTreeMap<RunId, Rc<Run>>>,
}

impl Adapter for OpenCode {
    fn new(host: Host) -> Self {
        Self {
            server: Server::new(&host),
            stream: Stream::default(),
            instances: Instances::default(),
            runs: Watched::default(),
            host,
        }
    }

    fn frame(self: &Rc<Self>, source: &Source, text: &str) {
        match source {
            Source::Stdout => {
                self.server.printed(text);
                v1::read_line(text).into_iter().for_each(|notice| self.take_notice(notice));
            }
            Source::EventStream(id) => self.take_event(*id, text),
            Source::Other(_) => {}
        }
    }

    fn oversized(self: &Rc<Self>, _: &Source, head: &str) {
        self.all_runs().iter().for_each(|run| run.take_oversized(head));
    }

    async fn probe(self: Rc<Self>) -> Result<Probed> {
        Ok(Probed::new(Some(self.server.version().await?.0)))
    }

    async fn open(self: Rc<Self>, run: RunId, request: SessionRequest) -> Result<Opened> {
        self.open_run(run, request).await
    }

    async fn prompt(self: Rc<Self>, run: RunId, turn: Turn) -> Result<Outcome> {
        self.run(run)?.prompt(&turn.text, &self.host.take_attachments(run)).await
    }

    async fn steer(self: Rc<Self>, run: RunId, text: String) -> Result<()> {
        self.run(run)?.steer(&text).await
    }

    /// OpenCode has one kind of abort, which ends subagents too.
    async fn stop(self: Rc<Self>, run: RunId, _: StopScope) -> Result<()> {
        self.run(run)?.stop().await
    }

    async fn release(self: Rc<Self>, id: RunId) -> Result<()> {
        let Ok(run) = self.run(id) else { return Ok(()) };
        let released = run.release().await;
        self.runs.update(|runs| runs.remove(&id));
        released
    }

    async fn refresh(self: Rc<Self>, run: RunId) -> Result<()> {
        self.run(run)?.resync().await
    }

    async fn list_sessions(self: Rc<Self>, query: SessionQuery) -> Result<Vec<Session>> {
        let api = self.lookups().await?;
        let sessions = per_major!(api.major, sessions::list(&api, &query).await)?;
        Ok(sessions.into_iter().map(Into::into).collect())
    }

    async fn find_session(self: Rc<Self>, thread_id: String) -> Result<Session> {
        sessions::check_id(&thread_id)?;
        Ok(sessions::get(&self.lookups().await?, &thread_id).await?.into())
    }

    /// The query's directory is not used: only a trusted project has models of its own.
    async fn list_models(self: Rc<Self>, _: ModelQuery) -> Result<Vec<ListedModel>> {
        models::list(&self.lookups().await?).await
    }

    async fn inspect(self: Rc<Self>, run: RunId) -> Result<Inspection> {
        self.run(run)?.inspect().await
    }

    async fn branch(self: Rc<Self>, run: RunId, target: BranchTarget) -> Result<Branch> {
        self.run(run)?.branch(target).await
    }

    async fn compact(
        self: Rc<Self>,
        run: RunId,
        instructions: Option<String>,
    ) -> Result<Compaction> {
        if instructions.is_some_and(|text| !text.trim().is_empty()) {
            return Err(Failure::unsupported(
                "OpenCode's compaction takes no instructions; leave them out",
            ));
        }
        self.run(run)?.compact().await
    }
}

impl OpenCode {
    fn run(&self, id: RunId) -> Result<Rc<Run>> {
        let run = self.runs.read(|runs| runs.get(&id).cloned());
        run.ok_or_else(|| Failure::not_ready("the run has no open session"))
    }

    fn all_runs(&self) -> Vec<Rc<Run>> {
        self.runs.read(|runs| runs.values().cloned().collect())
    }

    /// The server, for requests that belong to no run.
    async fn lookups(self: &Rc<Self>) -> Result<Api> {
        self.start(&self.host.environment().data_directory, false).await
    }
}
