//! ZCode, through `zcode app-server`: one process for all runs, speaking JSON lines.
//!
//! A run loads its session when it opens and closes it when it is released, so tool lists and
//! event numbers never carry over. `server` is the link, `state` is what a session is doing, and
//! `events` and `requests` take what ZCode sends. The other modules are the host's commands.

mod config;
mod events;
mod goal;
mod history;
mod models;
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

#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::rc::Rc;

use adapter_sdk::json::Lenient;
use adapter_sdk::{
    Adapter, Branch, BranchTarget, Compaction, Event, Failure, Host, Inspection, Opened, Outcome,
    Probed, ProcessExit, Result, RunId, Session, SessionQuery, SessionRequest, Source, StopScope,
    Turn, Value, Watched, json,
};

use crate::run::Run;
use crate::server::{Incoming, Server};

adapter_sdk::export!(ZCode);

/// How often one run may have the app-server started again. More is a crash loop.
const MAX_RESTARTS: u32 = 3;

pub struct ZCode {
    host: Host,
    server: Rc<Server>,
    runs: Watched<BTreeMap<RunId, Rc<Run>>>,
}

impl Adapter for ZCode {
    fn new(host: Host) -> Self {
        Self { server: Rc::new(Server::new(host.clone())), host, runs: Watched::default() }
    }

    fn frame(self: &Rc<Self>, _: &Source, text: &str) {
        let Some(Incoming { id, method, params }) = self.server.take(text) else { return };
        // A run that only inspects can share a session with the one that prompts it.
        let mut runs = self.runs_on(params["sessionId"].text()).into_iter();
        match method.as_str() {
            _ if !id.is_null() => {
                let run = runs.find(|run| !run.request.maintenance);
                requests::answer(&self.server, run, id, &method, params);
            }
            "session/event" => runs.for_each(|run| run.take_event(&params)),
            "state.updated" => runs.for_each(|run| run.take_update(params["reason"].text())),
            _ => {}
        }
    }

    fn oversized(self: &Rc<Self>, _: &Source, head: &str) {
        self.server.take_oversized(head);
        // It may have been the end of a turn, so whoever waits for one must look again.
        self.all_runs().iter().for_each(|run| run.change(|_| {}));
    }

    /// Only a goal outlives the app-server, so only a goal has it started again.
    fn exited(self: &Rc<Self>, exit: &ProcessExit) {
        let runs = self.all_runs();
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
            let is_free =
                |runs: &BTreeMap<_, Rc<Run>>| !runs.values().any(|run| run.is_on(thread_id));
            self.runs.until(|runs| is_free(runs).then_some(())).await;
        }
        let run = Rc::new(Run::new(self.host.clone(), self.server.clone(), id, request));
        self.runs.update(|runs| runs.insert(id, run.clone()));
        run.open().await
    }

    async fn prompt(self: Rc<Self>, run: RunId, turn: Turn) -> Result<Outcome> {
        self.run(run)?.prompt(turn).await
    }

    async fn stop(self: Rc<Self>, run: RunId, scope: StopScope) -> Result<()> {
        self.run(run)?.stop(!matches!(scope, StopScope::Turn)).await
    }

    async fn settle(self: Rc<Self>, run: RunId) -> Result<Option<Outcome>> {
        self.run(run)?.settle().await
    }

    async fn refresh(self: Rc<Self>, run: RunId) -> Result<()> {
        self.run(run)?.refresh().await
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
        self.run(run)?.compact(instructions).await
    }

    async fn control(self: Rc<Self>, run: RunId, name: String, arguments: Value) -> Result<Value> {
        let run = self.run(run)?;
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
        let Ok(run) = self.run(id) else { return Ok(()) };
        let stopped = run.leave().await;
        self.runs.update(|runs| runs.remove(&id));
        if self.runs_on(&run.session_id()).is_empty() {
            run.close();
        }
        stopped
    }
}

impl ZCode {
    fn run(&self, id: RunId) -> Result<Rc<Run>> {
        let run = self.runs.read(|runs| runs.get(&id).cloned());
        run.ok_or_else(|| Failure::not_ready("the run has no ZCode session"))
    }

    fn all_runs(&self) -> Vec<Rc<Run>> {
        self.runs.read(|runs| runs.values().cloned().collect())
    }

    fn runs_on(&self, session_id: &str) -> Vec<Rc<Run>> {
        self.runs.read(|runs| runs.values().filter(|run| run.is_on(session_id)).cloned().collect())
    }
}
