//! ZCode, through `zcode app-server`: one process for the runs of a connection, speaking JSON lines.
//!
//! A run loads its session when it opens and closes it when it is released, so tool lists and
//! event numbers never carry over. `server` is the link, `state` is what a session is doing, and
//! `events`, `calls` and `requests` take what ZCode sends. The other modules are the host's commands.

mod calls;
mod config;
mod events;
mod goal;
mod history;
mod models;
mod profiles;
mod providers;
mod report;
mod requests;
mod run;
mod server;
mod sessions;
mod setup;
mod state;
mod tools;
mod tracking;
mod turn;
mod wire;

#[cfg(test)]
mod tests;

use std::rc::Rc;

use adapter_sdk::json::Lenient;
use adapter_sdk::{
    Adapter, Branch, BranchTarget, Compaction, Event, Failure, Host, Inspection, ListedModel,
    ModelQuery, Opened, Outcome, Probed, ProcessExit, Result, RunId, Runs, Session, SessionQuery,
    SessionRequest, Source, StopScope, Turn, Value, Watched, json,
};

use crate::run::Run;
use crate::server::Server;
use crate::wire::{SessionEvent, StateUpdate};

adapter_sdk::export!(ZCode);

/// How often one run may have the app-server started again. More is a crash loop.
const MAX_RESTARTS: u32 = 3;

pub struct ZCode {
    host: Host,
    server: Rc<Server>,
    runs: Runs<Run>,
    /// Wakes whoever waits for a run to let go of its session.
    releases: Watched<()>,
}

impl Adapter for ZCode {
    fn new(host: Host) -> Self {
        let (runs, releases) = Default::default();
        Self { server: Rc::new(Server::new(host.clone())), host, runs, releases }
    }

    fn frame(self: &Rc<Self>, _: &Source, text: &str) {
        let Some(incoming) = self.server.peer.take(text) else { return };
        if let Some(id) = &incoming.id {
            self.answer(id, &incoming);
        } else if incoming.method == "session/event"
            && let Ok(event) = incoming.params::<SessionEvent>()
        {
            self.runs_on(&event.session_id).iter().for_each(|run| run.take_event(&event));
        } else if incoming.method == "state.updated"
            && let Ok(StateUpdate { session_id, reason }) = incoming.params()
        {
            self.runs_on(&session_id).iter().for_each(|run| run.take_update(&reason));
        }
    }

    fn oversized(self: &Rc<Self>, _: &Source, head: &str) {
        self.server.peer.take_oversized(head);
        // It may have been the end of a turn, so whoever waits for one must look again.
        self.runs.all().iter().for_each(|run| run.change(|_| {}));
    }

    /// Only a goal outlives the app-server, so only a goal has it started again.
    fn exited(self: &Rc<Self>, exit: &ProcessExit) {
        let runs = self.runs.all();
        for run in &runs {
            let detail = json!({"message": exit.description});
            self.host.emit(run.id, Event::named("transport.lost", &detail));
        }
        let goes_on = |run: &Rc<Run>| {
            run.state
                .read(|state| state.follows_goal && !state.halting && state.losses < MAX_RESTARTS)
        };
        if runs.iter().any(goes_on) && self.server.restart(exit).is_ok() {
            runs.iter().for_each(|run| run.lose(&exit.description));
        }
    }

    async fn probe(self: Rc<Self>) -> Result<Probed> {
        let version = self.server.version().await?;
        let generation = self.server.start().await?.name();
        Ok(Probed::new(Some(format!("{version} ({generation} protocol)"))))
    }

    async fn set_up(self: Rc<Self>) -> Result<String> {
        let generation = match self.host.program() {
            Ok(_) => Some(self.server.start().await?),
            Err(_) => None,
        };
        setup::ensure_config(&self.host, generation).await
    }

    async fn list_models(self: Rc<Self>, _: ModelQuery) -> Result<Vec<ListedModel>> {
        models::list(&self.host, &self.server).await
    }

    async fn list_sessions(self: Rc<Self>, query: SessionQuery) -> Result<Vec<Session>> {
        sessions::list(&self.server, query).await
    }

    async fn find_session(self: Rc<Self>, thread_id: String) -> Result<Session> {
        sessions::find(&self.server, &thread_id).await
    }

    async fn open(self: Rc<Self>, id: RunId, request: SessionRequest) -> Result<Opened> {
        self.server.start().await?;
        if let Some(thread_id) = request.thread_id.as_deref().filter(|_| !request.maintenance) {
            // ZCode would ignore this run's tool lists while another has the session loaded.
            self.releases.until(|()| self.runs_on(thread_id).is_empty().then_some(())).await;
        }
        let run =
            self.runs.insert(id, Run::new(self.host.clone(), self.server.clone(), id, request));
        run.open().await
    }

    async fn prompt(self: Rc<Self>, run: RunId, turn: Turn) -> Result<Outcome> {
        self.runs.get(run)?.prompt(turn).await
    }

    async fn stop(self: Rc<Self>, run: RunId, scope: StopScope) -> Result<()> {
        self.runs.get(run)?.stop(!matches!(scope, StopScope::Turn)).await
    }

    async fn settle(self: Rc<Self>, run: RunId) -> Result<Option<Outcome>> {
        self.runs.get(run)?.settle().await
    }

    async fn refresh(self: Rc<Self>, run: RunId) -> Result<()> {
        self.runs.get(run)?.refresh().await
    }

    async fn inspect(self: Rc<Self>, run: RunId) -> Result<Inspection> {
        self.runs.get(run)?.inspect().await
    }

    async fn branch(self: Rc<Self>, run: RunId, target: BranchTarget) -> Result<Branch> {
        self.runs.get(run)?.branch(target).await
    }

    async fn compact(
        self: Rc<Self>,
        run: RunId,
        instructions: Option<String>,
    ) -> Result<Compaction> {
        self.runs.get(run)?.compact(instructions).await
    }

    async fn control(self: Rc<Self>, run: RunId, name: String, arguments: Value) -> Result<Value> {
        let run = self.runs.get(run)?;
        let mut result = match name.as_str() {
            "cancel-background" => run.cancel_job(arguments["taskId"].text()).await?,
            "pause-goal" => run.pause_goal().await?,
            "resume-goal" => run.resume_goal().await?,
            _ => return Err(Failure::unsupported(format!("ZCode has no control {name}"))),
        };
        result["action"] = json!(name);
        Ok(result)
    }

    async fn release(self: Rc<Self>, id: RunId) -> Result<()> {
        let Ok(run) = self.runs.get(id) else { return Ok(()) };
        let stopped = run.leave().await;
        self.runs.remove(id);
        self.releases.update(|()| {});
        if self.runs_on(&run.session_id()).is_empty() {
            run.close();
        }
        stopped
    }
}

impl ZCode {
    /// A run that only inspects can share a session with the one that prompts it.
    fn runs_on(&self, session_id: &str) -> Vec<Rc<Run>> {
        self.runs.all().into_iter().filter(|run| run.is_on(session_id)).collect()
    }
}
