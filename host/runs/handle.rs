//! How others reach a run of this process: they send its task messages, and read its record.

use std::sync::Arc;

use tokio::sync::{mpsc, oneshot, watch};

use super::life::{Event, Reply};
use crate::connection::Session;
use crate::error::{Code, Result, refuse};
use crate::git::Baseline;
use crate::plugins::Backend;
use crate::record::{PendingRequest, Record};
use crate::secrets::Secrets;
use crate::text;

#[derive(Clone)]
pub struct Handle {
    pub backend: Arc<Backend>,
    /// As the journal has it, unless the journal refuses.
    pub record: watch::Receiver<Record>,
    /// The task empties it whenever it wakes. In between, a connection adds the effects of one
    /// call of its adapter, which are bounded, and each open call adds one message. They are
    /// boxed, as a channel sets room aside for dozens.
    inbox: mpsc::UnboundedSender<Box<Message>>,
}

pub enum Message {
    Tell(Event),
    /// Answered once callers can see what it did.
    Ask(Precondition, Event, oneshot::Sender<Result<()>>),
    /// For the agent, which need not wait for the journal. An error is the reason for a denial.
    Permit {
        may_write: bool,
        verdict: oneshot::Sender<Result<()>>,
    },
    Escalate(PendingRequest, oneshot::Sender<Reply>),
    /// What the transcript must not show.
    Secrets(Secrets),
    Borrow(Precondition, oneshot::Sender<Result<Loan>>),
}

/// What must hold of the run at the moment when a message is taken.
#[derive(Clone, Default)]
pub struct Precondition {
    pub revision: Option<u64>,
    pub status: Option<String>,
}

/// What a call may use beside the run's own task.
#[derive(Clone, Default)]
pub struct Loan {
    /// While the agent is at work.
    pub session: Option<Arc<Session>>,
    pub baseline: Option<Arc<Baseline>>,
}

impl Handle {
    pub fn new(
        backend: Arc<Backend>,
        record: watch::Receiver<Record>,
    ) -> (Self, mpsc::UnboundedReceiver<Box<Message>>) {
        let (inbox, messages) = mpsc::unbounded_channel();
        (Self { backend, record, inbox }, messages)
    }

    pub fn current(&self) -> Record {
        self.record.borrow().clone()
    }

    pub fn tell(&self, event: Event) {
        self.send(Message::Tell(event));
    }

    pub async fn ask(&self, precondition: Precondition, event: Event) -> Result<()> {
        self.exchange(|answer| Message::Ask(precondition, event, answer)).await
    }

    pub async fn permit(&self, may_write: bool) -> Result<()> {
        self.exchange(|verdict| Message::Permit { may_write, verdict }).await
    }

    pub async fn borrow(&self, precondition: Precondition) -> Result<Loan> {
        self.exchange(|loan| Message::Borrow(precondition, loan)).await
    }

    pub fn send(&self, message: Message) {
        let _ = self.inbox.send(Box::new(message));
    }

    pub async fn ended(&self) -> Record {
        let _ = self.record.clone().wait_for(Record::is_terminal).await;
        self.current()
    }

    async fn exchange<T>(
        &self,
        message: impl FnOnce(oneshot::Sender<Result<T>>) -> Message,
    ) -> Result<T> {
        let (sender, answer) = oneshot::channel();
        self.send(message(sender));
        let over = "the run is over; start a new one with its threadId";
        answer.await.unwrap_or_else(|_| Err(Code::RunTerminal.error(over)))
    }
}

impl Precondition {
    pub fn check(&self, record: &Record) -> Result<()> {
        let (revision, status) = (record.revision, text::word(&record.status()));
        if self.revision.is_some_and(|expected| expected != revision)
            || self.status.as_ref().is_some_and(|expected| *expected != status)
        {
            refuse!(
                StaleControl,
                "the run is now {status} at revision {revision}; look again before deciding"
            );
        }
        Ok(())
    }
}
