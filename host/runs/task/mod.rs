//! The one task of a run. It owns the run's life, feeds it events, and performs its effects.

mod delivery;
mod measuring;
mod model_server;
mod opening;
mod permissions;
mod publisher;
mod scribe;
mod stages;
mod watchers;
mod workspace;

use std::collections::HashMap;
use std::convert::Infallible;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use tokio::sync::{mpsc, oneshot};
use tokio::time::Instant;

use self::publisher::Publisher;
use self::scribe::Scribe;
use self::stages::Performer;
pub use self::stages::lease_request;
use super::handle::{Handle, Loan, Message, Precondition};
use super::life::{Done, Effect, Event, Life, Reply, Stage, Stop};
use super::plan::Equipment;
use super::{Bridge, Ownership};
use crate::error::Result;
use crate::git::Baseline;
use crate::leases::Lease;
use crate::record::{Ending, Fact, Phase, Record};
use crate::{clock, text};

struct Task {
    bridge: Arc<Bridge>,
    life: Life,
    messages: mpsc::UnboundedReceiver<Box<Message>>,
    publisher: Arc<Publisher>,
    scribe: Scribe,
    /// Where the replies to pending requests go.
    askers: HashMap<String, oneshot::Sender<Reply>>,
    loan: Loan,
    /// What is left of the timeout, until the clock starts.
    time_left: Duration,
    deadline: Option<Instant>,
    has_heard_closing: bool,
    next_stage: Option<Stage>,
}

/// Sets a run on its way. It returns once the journal has the run, or has refused it.
pub async fn spawn(
    bridge: &Arc<Bridge>,
    ownership: Arc<Ownership>,
    equipment: Equipment,
    record: Record,
    lease: Option<Lease>,
) -> Handle {
    let (run_id, time_left) = (record.run_id.clone(), equipment.spec.time_left());
    let (life, effects) = Life::begin(clock::now_ms(), record, equipment.course());
    let publisher = Arc::new(Publisher::new(life.record.clone()));
    let (handle, messages) = Handle::new(equipment.backend.clone(), publisher.subscribe());
    let mut task = Task {
        bridge: bridge.clone(),
        life,
        messages,
        publisher: publisher.clone(),
        scribe: Scribe::default(),
        askers: HashMap::new(),
        loan: Loan::default(),
        time_left,
        deadline: None,
        has_heard_closing: false,
        next_stage: None,
    };
    task.perform(effects);
    let mut performer = Performer::new(bridge.clone(), ownership, equipment, handle.clone(), lease);
    watchers::spawn(bridge, &performer.equipment, &handle);
    bridge.registry.add(run_id.clone(), handle.clone());
    let (journalled, run, bridge) = (publisher.caught_up(), handle.clone(), bridge.clone());
    bridge.tasks.clone().spawn(async move {
        let is_stored = tokio::select! {
            is_stored = publisher.serve(&bridge.journal, &bridge.closing) => is_stored,
            never = task.run(&mut performer) => match never {},
        };
        bridge.registry.remove(&run_id, &run);
        drop((task, performer));
        if is_stored {
            Baseline::remove(&bridge.settings.baseline_directory(&run_id)).await;
        }
    });
    journalled.await;
    handle
}

impl Task {
    async fn run(&mut self, performer: &mut Performer) -> Infallible {
        loop {
            let _ = AssertUnwindSafe(self.run_stages(performer)).catch_unwind().await;
            self.feed_ignoring_refusal(Event::Stop(Stop::Bug));
            tokio::task::yield_now().await;
        }
    }

    async fn run_stages(&mut self, performer: &mut Performer) -> Infallible {
        loop {
            self.loan = performer.loan();
            self.publisher.offer(&self.life.record);
            let stage = self.next_stage.take().unwrap_or(Stage::Ended);
            let (journalled, deadline) = (self.publisher.caught_up(), self.deadline);
            // Boxed, so that a queued run costs little memory.
            let mut work = Box::pin(async {
                let is_stored = !stage.follows_the_journal() || journalled.await;
                if !is_stored && matches!(stage, Stage::Advance(_)) {
                    let cause = "the journal cannot note the landing, so nothing was moved";
                    return Done::Failed(Ending::failed(Phase::LandFailed, cause));
                }
                performer.perform(stage, deadline).await
            });
            while self.next_stage.is_none() {
                self.await_events(&mut work).await;
                self.publisher.offer(&self.life.record);
            }
        }
    }

    /// Takes what comes next, and all that is waiting behind it.
    async fn await_events(&mut self, work: impl Future<Output = Done>) {
        let until = |at: Option<Instant>| async move {
            match at {
                Some(at) => tokio::time::sleep_until(at).await,
                None => std::future::pending().await,
            }
        };
        let wait_ms = self.life.wake_at_ms().map(|at_ms| at_ms.saturating_sub(clock::now_ms()));
        let look_at = wait_ms.and_then(|ms| Instant::now().checked_add(Duration::from_millis(ms)));
        let mut done = None;
        tokio::select! {
            biased;
            () = self.bridge.closing.cancelled(), if !self.has_heard_closing => {
                self.has_heard_closing = true;
                self.feed_ignoring_refusal(Event::Stop(Stop::BridgeClosing));
            }
            () = until(self.deadline) => {
                self.deadline = None;
                self.feed_ignoring_refusal(Event::Stop(Stop::Timeout));
            }
            Some(message) = self.messages.recv() => self.take(*message),
            outcome = work => done = Some(outcome),
            () = until(look_at) => self.feed_ignoring_refusal(Event::Tick),
        }
        // What was said during a stage comes before its end, which may then be moot.
        while let Ok(message) = self.messages.try_recv() {
            self.take(*message);
        }
        if let Some(done) = done.filter(|_| self.next_stage.is_none()) {
            self.feed_ignoring_refusal(Event::Done(done));
        }
    }

    fn take(&mut self, message: Message) {
        match message {
            Message::Tell(event) => self.feed_ignoring_refusal(event),
            Message::Ask(precondition, event, answer) => {
                let outcome = precondition.check(&self.life.record).and_then(|()| self.feed(event));
                self.publisher.offer(&self.life.record);
                let shown = self.publisher.caught_up();
                tokio::spawn(shown.map(|_| answer.send(outcome)));
            }
            Message::Permit { may_write, verdict } => {
                let _ = verdict.send(self.feed(Event::Allowing { may_write }));
            }
            Message::Escalate(request, asker) => {
                let request_id = request.request_id.clone();
                self.askers.retain(|_, asker| !asker.is_closed());
                match self.feed(Event::Asked(request)) {
                    Ok(()) => drop(self.askers.insert(request_id, asker)),
                    Err(error) => drop(asker.send(Reply::Deny(error.message))),
                }
            }
            Message::Secrets(secrets) => self.scribe.learn(secrets),
            Message::Borrow(precondition, answer) => drop(answer.send(self.lend(&precondition))),
        }
    }

    fn lend(&self, precondition: &Precondition) -> Result<Loan> {
        precondition.check(&self.life.record)?;
        let session = self.loan.session.clone().filter(|_| self.life.is_at_work());
        Ok(Loan { session, baseline: self.loan.baseline.clone() })
    }

    fn feed_ignoring_refusal(&mut self, event: Event) {
        let _ = self.feed(event);
    }

    fn feed(&mut self, mut event: Event) -> Result<()> {
        let (now_ms, record) = (clock::now_ms(), &self.life.record);
        if let Event::Fact(Fact::Changes(changes)) = &mut event {
            self.publisher
                .attach(|annex| annex.diff = Some(std::mem::take(&mut changes.diff).into()));
        }
        // A compaction's summary is no part of the finished run's conversation.
        if record.ended_as.is_none() {
            let entry = self.scribe.entry_for(now_ms, &event, &record.settings);
            self.publisher.attach(|annex| annex.transcript.extend(entry.map(Arc::new)));
        }
        let effects = self.life.handle(now_ms, event)?;
        self.perform(effects);
        Ok(())
    }

    fn perform(&mut self, effects: Vec<Effect>) {
        for effect in effects {
            match effect {
                Effect::StartClock => self.deadline = Some(Instant::now() + self.time_left),
                Effect::Decide { request_id, reply } => {
                    let _ = self.askers.remove(&request_id).map(|asker| asker.send(reply));
                }
                Effect::Begin(stage) => {
                    let record = &self.life.record;
                    if let Stage::Prompt(prompt) = &stage {
                        let entry = self.scribe.prompt(clock::now_ms(), &prompt.text);
                        self.publisher.attach(|annex| annex.transcript.extend(entry.map(Arc::new)));
                    } else if stage == Stage::Ended {
                        let (status, phase) =
                            (text::word(&record.stage), text::word(&record.phase));
                        tracing::info!(run = record.run_id, "{status} ({phase})");
                    }
                    self.next_stage = Some(stage);
                }
            }
        }
    }
}
