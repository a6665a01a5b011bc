//! A run: its events, and prompting, steering and stopping it.

use std::rc::Rc;

use adapter_sdk::futures::future::try_join_all;
use adapter_sdk::{Attachment, Event, Failure, Outcome, Result, RunId, Watched, json};

use crate::api::{Api, Major};
use crate::instances::Claim;
use crate::open::{Prepared, Survey};
use crate::permissions::Requests;
use crate::progress::Progress;
use crate::project::Project;
use crate::resync::Held;
use crate::sessions;
use crate::tools::Tools;
use crate::turn::Turn;
use crate::updates::{Status, Update};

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
    pub prepared: Prepared,
    pub survey: Survey,
    pub tools: Tools,
    pub untrusted: Option<Project>,
    pub progress: Watched<Progress>,
    pub requests: Watched<Requests>,
    pub held: Held,
    pub _claim: Claim,
}

impl Run {
    pub fn take_event(self: &Rc<Self>, session: String, updates: Result<Vec<Update>>) {
        match updates {
            Ok(updates) => updates.into_iter().for_each(|update| self.take_live(&session, update)),
            // It may have been a request that is waited on, or tokens that a budget counts.
            Err(failure) => drop(self.update_turn(|turn| turn.error(failure.message, false))),
        }
    }

    /// Takes the start of an event that was too large to read.
    pub fn take_oversized(self: &Rc<Self>, head: &str) {
        let field = |text: &str, name: &str| {
            Some(text.split_once(&format!(r#""{name}":""#))?.1.split('"').next()?.to_owned())
        };
        let Some(session) = field(head, "sessionID").filter(|id| self.follows(id)) else { return };
        match head
            .split_once(r#""type":"permission.asked""#)
            .and_then(|(_, rest)| field(rest, "id"))
        {
            Some(request) => self.refuse_oversized(session, request),
            None => self.recover(),
        }
    }

    pub fn take_live(self: &Rc<Self>, session: &str, update: Update) {
        if matches!(update, Update::Alive | Update::Part { .. }) {
            self.api.host.alive(self.id);
        }
        match self.held.pass(session, update) {
            Some(Update::Status(status)) => {
                self.progress.update(|progress| progress.status_event(session, status));
            }
            Some(update) => self.take(session, update),
            None => {}
        }
    }

    pub fn take(self: &Rc<Self>, session: &str, update: Update) {
        let update = match update {
            Update::Alive => return,
            Update::Compacted => return self.emit(Event::named("context.compacted", &json!({}))),
            Update::Request(request) => return self.take_request(session.into(), request),
            Update::Questions(questions) => return self.take_questions(session.into(), questions),
            Update::Settled(id) => return self.requests.update(|requests| requests.close(&id)),
            update => update,
        };
        self.progress.update(|progress| match update {
            Update::Child(child) => progress.adopt(child),
            Update::Status(status) => progress.status(session, status),
            Update::Fault(fault) => progress.fault(session, fault),
            Update::HttpStatus(status) => progress.http_status(session, status),
            Update::Prompt { id, at_ms } => {
                if let Some(turn) = progress.turn_of(session) {
                    turn.store(id, at_ms);
                }
            }
            Update::StepBegan(step) => progress.step_began(session, step),
            Update::StepEnded { step, ending } => progress.step_ended(&step, ending),
            Update::Part { step, id, part } => {
                progress.part(session, &step, id, part, &self.survey.catalog);
            }
            Update::Summarized(spent) => progress.spend(&spent, false),
            _ => {}
        });
    }

    pub async fn prompt(self: &Rc<Self>, text: &str, images: &[Attachment]) -> Result<Outcome> {
        // OpenCode would send a note of their absence instead.
        if let Some(model) = self.prepared.model.as_ref().filter(|_| !images.is_empty())
            && !self.survey.catalog.require(model)?.takes_images
        {
            return Err(Failure::unsupported(format!(
                "the model {}/{} takes no images; choose one that does, or leave out attachments",
                model.provider, model.id
            )));
        }
        let id = sessions::new_message_id(&self.api.host);
        let turn = Turn::new(&id, self.api.host.now_ms());
        self.progress.update(|progress| progress.turn = Some(turn));
        if let Err(failure) = self.send(&id, text, images).await {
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
        let sent = self.send(&id, text, &[]).await;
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
        self.progress.update(|progress| {
            let sessions: Vec<String> = progress.sessions.keys().cloned().collect();
            sessions.iter().for_each(|id| progress.status(id, Status::Idle));
        });
        self.update_turn(Turn::stopped);
        Ok(())
    }

    pub async fn release(&self) -> Result<()> {
        self.stop().await?;
        // Its user is not to be asked about everything from now on. If this fails, that is all.
        if self.api.major == Major::Two && !self.prepared.rules.is_empty() {
            let _ = crate::v2::sessions::set_rules(&self.api, &self.prepared.session, &[]).await;
        }
        Ok(())
    }

    pub fn emit(&self, event: Event) {
        self.api.host.emit(self.id, event);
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
        self.progress.update(|progress| progress.turn.as_mut().map(change))
    }

    async fn send(&self, id: &str, text: &str, images: &[Attachment]) -> Result<()> {
        per_major!(self.api.major, prompt(&self.api, &self.prepared, id, text, images).await)?;
        // OpenCode 1 answers before it has looked at the prompt.
        if self.api.major == Major::Two {
            self.update_turn(|turn| turn.queue(id));
        }
        Ok(())
    }

    /// An abort is answered whatever came of it, so only the status confirms it.
    async fn abort(&self) -> Result<()> {
        let mut busy = vec![self.prepared.session.clone()];
        for _ in 0..MAX_ABORTS {
            let abort = async |id: &String| per_major!(self.api.major, abort(&self.api, id).await);
            try_join_all(busy.iter().map(abort)).await?;
            busy = self.statuses().await?.into_keys().filter(|id| self.follows(id)).collect();
            if busy.is_empty() {
                return Ok(());
            }
        }
        Err(Failure::backend(format!("OpenCode is still at work after {MAX_ABORTS} aborts")))
    }
}
