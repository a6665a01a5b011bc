//! A connection: one instance of an adapter, its backend's process, and the runs on it.
//! This module performs the adapter's effects, and refuses those that it was not granted.

mod driver;
mod files;
mod framing;
mod grants;
mod http;
mod pace;
mod pipes;
mod pool;
pub mod recording;
mod session;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
pub use grants::Grants;
use parking_lot::Mutex;
pub use pool::{Link, Placement, Pool};
pub use session::Session;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use crate::error::{Code, Error, Result};
use crate::plugins::{Backend, wit};
use crate::process::{Tail, Tree};
use crate::sandbox::shell::Shell;
use crate::sandbox::{Commands, Held};
use crate::secrets::Secrets;

/// For a command that may have to start the backend first.
const OPEN_LIMIT: Duration = Duration::from_secs(120);
/// For one that a caller waits on, inside every client's limit of a minute.
const COMMAND_LIMIT: Duration = Duration::from_secs(45);

/// Where a run's events and permission requests go.
pub trait Listener: Send + Sync {
    fn event(&self, event: wit::Event);

    /// The future is dropped if the adapter withdraws the request.
    fn ask(self: Arc<Self>, request: wit::PermissionRequest) -> BoxFuture<'static, wit::Decision>;

    /// Comes in order with the events. Known keys in its text are masked.
    fn report(&self, _report: wit::Report) {}

    /// The keys that its agent can know, before the session opens.
    fn learn(&self, _secrets: &Secrets) {}

    /// As `ask`, for a call that a rule of the agent's own singles out.
    fn ask_singled_out(
        self: Arc<Self>,
        _request: wit::PermissionRequest,
        rule: String,
    ) -> BoxFuture<'static, wit::Decision> {
        let reason = format!("the agent's own rule ({rule}) wants a person to approve this");
        Box::pin(std::future::ready(wit::Decision::Deny(reason)))
    }
}

/// Why a connection closed.
#[derive(Clone, Debug)]
pub struct Disconnection {
    pub error: Error,
    /// The bridge ended it, where otherwise the backend or the adapter did.
    pub deliberate: bool,
}

struct Connection {
    backend: Arc<Backend>,
    /// Boxed, as a channel sets room aside for dozens.
    calls: mpsc::Sender<Box<Call>>,
    state: Mutex<State>,
    stop: CancellationToken,
    /// Set once every process is gone.
    disconnection: watch::Sender<Option<Disconnection>>,
    links: watch::Sender<usize>,
    /// Those of its runs, for its keeper.
    deadlines: watch::Sender<Vec<Instant>>,
}

#[derive(Default)]
struct State {
    listeners: HashMap<u64, Arc<dyn Listener>>,
    commands: HashMap<u64, Arc<Commands>>,
    shell: Option<Shell>,
    /// What the backend's sandbox needs until every process is gone.
    held: Held,
    last_run: u64,
    tree: Option<Arc<Tree>>,
    /// What the backend has printed besides its frames, and the keys to mask there.
    printed: Option<([Tail; 2], Secrets)>,
    stop_reason: Option<String>,
}

struct Call {
    run: Option<u64>,
    action: wit::Action,
    detail: Option<wit::Detail>,
    reply: Reply,
}

/// The way to an adapter for all but commands.
#[derive(Clone)]
struct Inputs(mpsc::Sender<Box<wit::Input>>);

struct Reply {
    answer: oneshot::Sender<Result<wit::Answer>>,
    models: Option<oneshot::Sender<Vec<wit::ListedModel>>>,
}

/// A command, with what the interface passes beside it.
struct Command {
    action: wit::Action,
    detail: Option<wit::Detail>,
    models: Option<oneshot::Sender<Vec<wit::ListedModel>>>,
}

impl From<wit::Action> for Command {
    fn from(action: wit::Action) -> Self {
        Self { action, detail: None, models: None }
    }
}

impl Inputs {
    /// A connection that has closed has no use for it.
    async fn send(&self, input: wit::Input) {
        let _ = self.0.send(Box::new(input)).await;
    }
}

impl Connection {
    async fn call(&self, run: Option<u64>, command: impl Into<Command>) -> Result<wit::Answer> {
        let Command { action, detail, models } = command.into();
        let (sender, answer) = oneshot::channel();
        let reply = Reply { answer: sender, models };
        let _ = self.calls.send(Box::new(Call { run, action, detail, reply })).await;
        match answer.await {
            Ok(answer) => answer,
            Err(_) => Err(self.closed().await.error),
        }
    }

    async fn call_within(
        &self,
        limit: Duration,
        run: Option<u64>,
        command: impl Into<Command>,
    ) -> Result<wit::Answer> {
        tokio::time::timeout(limit, self.call(run, command)).await.unwrap_or_else(|_| {
            let (name, seconds) = (&self.backend.name, limit.as_secs());
            let printed = self.printed();
            Err(Code::BackendUnavailable
                .error(format_args!("{name} did not answer within {seconds} s{printed}")))
        })
    }

    /// To follow a sentence about the backend's silence. It is empty if nothing was printed.
    fn printed(&self) -> String {
        let Some((tails, secrets)) = &self.state.lock().printed else { return String::new() };
        let text = strip_ansi_escapes::strip_str(tails.each_ref().map(Tail::text).join("\n"));
        match secrets.mask(text.trim()) {
            text if text.is_empty() => text,
            text => format!(". It printed:\n{text}"),
        }
    }

    async fn closed(&self) -> Disconnection {
        let mut disconnection = self.disconnection.subscribe();
        loop {
            if let Some(disconnection) = disconnection.borrow_and_update().clone() {
                return disconnection;
            }
            let _ = disconnection.changed().await;
        }
    }

    /// Ends the backend and all that it started, and waits for that.
    async fn kill(&self, reason: &str) {
        self.state.lock().stop_reason.get_or_insert_with(|| reason.into());
        self.stop.cancel();
        self.closed().await;
    }

    /// Tells the wrapper whose commands those of a session are, unless that run has left.
    fn claim(&self, run: u64, session: &str, real_shell: Option<String>) {
        let state = self.state.lock();
        if let Some((shell, commands)) = state.shell.as_ref().zip(state.commands.get(&run)) {
            shell.claim(session, commands, real_shell);
        }
    }

    fn gather_deadlines(&self) {
        let state = self.state.lock();
        let each = state.commands.values().filter_map(|commands| commands.deadline());
        self.deadlines.send_replace(each.collect());
    }

    fn senseless(&self) -> Error {
        let adapter = &self.backend.manifest().name;
        Code::ProtocolError
            .error(format_args!("the {adapter} adapter gave the wrong kind of answer"))
    }
}

fn code_of(failure: &wit::FailureCode) -> Code {
    use wit::FailureCode as Failure;
    match failure {
        Failure::Unsupported => Code::UnsupportedCapability,
        Failure::Invalid => Code::InvalidParams,
        Failure::NotFound => Code::SessionNotFound,
        Failure::NotReady => Code::SessionNotReady,
        Failure::ModelNotReady => Code::ModelNotReady,
        Failure::Unavailable => Code::BackendUnavailable,
        Failure::Backend | Failure::Other(_) => Code::Protocol,
        Failure::Malformed => Code::ProtocolError,
    }
}

/// Takes the one kind of answer that a command can have.
macro_rules! answer_of {
    ($connection:expr, $answer:expr, $kind:ident) => {
        match $answer.await? {
            $crate::plugins::wit::Answer::$kind(value) => Ok(value),
            _ => Err($connection.senseless()),
        }
    };
}
use answer_of;
