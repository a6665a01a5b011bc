//! A run: its events, and prompting, steering and stopping it.

use std::rc::Rc;

use adapter_sdk::futures::future::try_join_all;
use adapter_sdk::json::Lenient;
use adapter_sdk::{Event, Failure, Outcome, Result, RunId, Value, Watched, json};

use crate::api::{Api, session_path};
use crate::instances::Claim;
use crate::models::Catalog;
use crate::permissions::Requests;
use crate::progress::Progress;
use crate::project::Project;
use crate::resync::Held;
use crate::rules::Agent;
use crate::sessions;
use crate::tools::Tools;
use crate::turn::Turn;

/// How long a session may be idle and owe an answer before the server is asked about it.
const QUIET_MS: u64 = 3000;
/// After this many such periods the turn is lost, if its prompt was stored.
const MAX_QUIET_PERIODS: u32 = 2;
/// The same if it was not. A server under load can take long to get to it.
const MAX_UNRECEIVED_PERIODS: u32 = 20;
/// The host's deadline ends a stop that is not confirmed; this bounds what is sent until then.
const MAX_ABORTS: u32 = 10;
/// How long a stored prompt gets to make its session busy before it is aborted anyway.
const BEGIN_LIMIT_MS: u64 = 1500;
/// How long the events of an aborted turn get to arrive.
const ABORT_EVENTS_MS: u64 = 500;

pub struct Run {
    pub id: RunId,
    pub opened_at_ms: u64,
    pub api: Api,
    pub session: String,
    /// What OpenCode's relative paths start from: the repository's root, or `/`.
    pub worktree: String,
    /// The fields that go with every prompt.
    pub settings: Value,
    pub agents: Vec<Agent>,
    pub catalog: Catalog,
    pub tools: Tools,
    pub untrusted: Option<Project>,
    pub progress: Watched<Progress>,
    pub requests: Watched<Requests>,
    pub held: Held,
    pub _claim: Claim,
}

impl Run {
    pub fn take_event(self: &Rc<Self>, kind: &str, properties: &Value) {
        if self.held.keeps(kind, properties) {
            return;
        }
        let (session, info) = (properties["sessionID"].text(), &properties["info"]);
        if kind == "session.created" && self.follows(info["parentID"].text()) {
            self.update(|progress| progress.adopt(info));
        }
        if !self.follows(session) {
            return;
        }
        match kind {
            "session.status" => {
                self.update(|progress| progress.status_event(session, &properties["status"]))
            }
            "session.error" => {
                self.update(|progress| progress.error(session, &properties["error"]))
            }
            "session.compacted" => self.emit(Event::named("context.compacted", &json!({}))),
            "message.updated" => self.update(|progress| progress.message(info)),
            "message.part.updated" => {
                self.update(|progress| progress.part(&properties["part"], &self.catalog));
                self.api.host.alive(self.id);
            }
            "message.part.delta" => self.api.host.alive(self.id),
            "permission.asked" => self.take_permission(properties),
            "question.asked" => self.take_question(properties),
            "permission.replied" | "question.replied" | "question.rejected" => {
                self.requests.update(|requests| requests.close(properties["requestID"].text()));
            }
            _ => {}
        }
    }

    pub async fn prompt(self: &Rc<Self>, text: &str) -> Result<Outcome> {
        let id = sessions::new_message_id(&self.api.host);
        self.update(|progress| progress.turn = Some(Turn::new(&id)));
        if let Err(failure) = self.send(&id, text).await {
            self.update_turn(Turn::lost);
            return Err(failure);
        }
        let mut quiet_periods = 0;
        loop {
            let idle = |progress: &Progress| progress.outcome().is_some() || !progress.is_busy();
            self.until(idle).await;
            if let Some(outcome) = self.progress.read(|progress| progress.outcome().cloned()) {
                return Ok(outcome);
            }
            let stirs = |progress: &Progress| progress.outcome().is_some() || progress.is_busy();
            if self.api.host.within(QUIET_MS, self.until(stirs)).await.is_some() {
                quiet_periods = 0;
                continue;
            }
            let is_current = self.resync().await.is_ok();
            quiet_periods += 1;
            let is_received = is_current && self.progress.read(Progress::has_received);
            let limit = if is_received { MAX_QUIET_PERIODS } else { MAX_UNRECEIVED_PERIODS };
            if quiet_periods >= limit && !self.progress.read(stirs) {
                self.update_turn(Turn::lost);
            }
        }
    }

    pub async fn steer(&self, text: &str) -> Result<()> {
        // Two prompts on their way at once could be stored in either order.
        self.until(Progress::has_received).await;
        if !self.progress.read(Progress::is_working) {
            return Err(Failure::not_ready("the turn is over"));
        }
        let id = sessions::new_message_id(&self.api.host);
        self.update_turn(|turn| turn.steer(&id));
        let sent = self.send(&id, text).await;
        if sent.is_err() {
            self.update_turn(|turn| turn.withdraw(&id));
        }
        sent
    }

    /// Returns once the run's sessions can do nothing more. After a normal turn that is at once.
    pub async fn stop(&self) -> Result<()> {
        // An abort is lost if it comes before the server has begun on the prompt.
        self.until(Progress::has_received).await;
        let has_begun = |progress: &Progress| progress.is_busy() || !progress.is_working();
        if !self.progress.read(has_begun) {
            self.api.host.within(BEGIN_LIMIT_MS, self.until(has_begun)).await;
        }
        let is_at_rest = |progress: &Progress| match &progress.turn {
            Some(turn) => {
                !turn.is_open()
                    && (turn.is_answered() || turn.aborting)
                    && progress.sessions.values().all(|session| !session.busy)
            }
            None => !progress.compacting,
        };
        if self.progress.read(is_at_rest) {
            return Ok(());
        }
        self.update_turn(|turn| turn.aborting = true);
        self.abort().await?;
        // The last events hold the turn's usage, and must not be taken for the next turn's.
        self.api.host.within(ABORT_EVENTS_MS, self.until(Progress::is_quiet)).await;
        self.update(|progress| {
            let sessions: Vec<String> = progress.sessions.keys().cloned().collect();
            sessions.iter().for_each(|id| progress.status(id, &json!({"type": "idle"})));
        });
        self.update_turn(Turn::stopped);
        Ok(())
    }

    pub fn emit(&self, event: Event) {
        self.api.host.emit(self.id, event);
    }

    /// Changes the run's progress, and sends the events that come of it.
    pub fn update<T>(&self, change: impl FnOnce(&mut Progress) -> T) -> T {
        let (result, events) = self
            .progress
            .update(|progress| (change(progress), std::mem::take(&mut progress.events)));
        events.into_iter().for_each(|event| self.emit(event));
        result
    }

    pub async fn until(&self, holds: impl Fn(&Progress) -> bool) {
        self.progress.until(|progress| holds(progress).then_some(())).await;
    }

    /// A run that only reads a session stays out of another run's turn in it.
    pub fn follows(&self, session: &str) -> bool {
        self.progress.read(|progress| {
            (progress.turn.is_some() || progress.compacting)
                && progress.sessions.contains_key(session)
        })
    }

    pub fn update_turn<T>(&self, change: impl FnOnce(&mut Turn) -> T) -> Option<T> {
        self.update(|progress| progress.turn.as_mut().map(change))
    }

    async fn send(&self, id: &str, text: &str) -> Result<()> {
        let mut body = self.settings.clone();
        body["messageID"] = id.into();
        body["parts"] = json!([{"type": "text", "text": text}]);
        self.api.post(&session_path(&self.session, "/prompt_async"), &body).await.map(drop)
    }

    /// An abort always answers `true`, so only the status confirms it.
    async fn abort(&self) -> Result<()> {
        let mut busy = vec![self.session.clone()];
        for _ in 0..MAX_ABORTS {
            let abort =
                async |id: &String| self.api.post(&session_path(id, "/abort"), &json!({})).await;
            try_join_all(busy.iter().map(abort)).await?;
            busy = self.statuses().await?.into_keys().filter(|id| self.follows(id)).collect();
            if busy.is_empty() {
                return Ok(());
            }
        }
        Err(Failure::backend(format!("OpenCode is still at work after {MAX_ABORTS} aborts")))
    }
}
