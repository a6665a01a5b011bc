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
pub mod secrets;
mod session;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
pub use grants::Grants;
pub use http::client as http_client;
use parking_lot::Mutex;
pub use pool::{Link, Placement, Pool};
pub use session::Session;
use tokio::sync::{mpsc, oneshot, watch};
use tokio_util::sync::CancellationToken;

use crate::error::{Code, Error, Result};
use crate::plugins::{Backend, wit};
use crate::process::Tree;

/// For a command that may have to start the backend first.
const OPEN_LIMIT: Duration = Duration::from_secs(120);
/// For one that a caller waits on, inside every client's limit of a minute.
const COMMAND_LIMIT: Duration = Duration::from_secs(45);

/// Where a run's events and permission requests go.
pub trait Listener: Send + Sync {
    fn event(&self, event: wit::Event);

    /// The future is dropped if the adapter withdraws the request.
    fn ask(self: Arc<Self>, request: wit::PermissionRequest) -> BoxFuture<'static, wit::Decision>;
}

/// Why a connection closed.
#[derive(Clone, Debug)]
pub struct Closure {
    pub error: Error,
    /// The bridge ended it, where otherwise the backend or the adapter did.
    pub deliberate: bool,
}

struct Connection {
    backend: Arc<Backend>,
    calls: mpsc::Sender<Call>,
    state: Mutex<State>,
    stop: CancellationToken,
    /// Set once every process is gone.
    closure: watch::Sender<Option<Closure>>,
    links: watch::Sender<usize>,
}

#[derive(Default)]
struct State {
    listeners: HashMap<u64, Arc<dyn Listener>>,
    last_run: u64,
    tree: Option<Arc<Tree>>,
    stop_reason: Option<String>,
}

struct Call {
    run: Option<u64>,
    action: wit::Action,
    reply: oneshot::Sender<Result<wit::Answer>>,
}

impl Connection {
    async fn call(&self, run: Option<u64>, action: wit::Action) -> Result<wit::Answer> {
        let (reply, answer) = oneshot::channel();
        let _ = self.calls.send(Call { run, action, reply }).await;
        match answer.await {
            Ok(answer) => answer,
            Err(_) => Err(self.closed().await.error),
        }
    }

    async fn call_within(
        &self,
        limit: Duration,
        run: Option<u64>,
        action: wit::Action,
    ) -> Result<wit::Answer> {
        tokio::time::timeout(limit, self.call(run, action)).await.unwrap_or_else(|_| {
            let (name, seconds) = (&self.backend.name, limit.as_secs());
            Err(Code::BackendUnavailable
                .error(format_args!("{name} did not answer within {seconds} s")))
        })
    }

    async fn closed(&self) -> Closure {
        let mut closure = self.closure.subscribe();
        loop {
            if let Some(closure) = closure.borrow_and_update().clone() {
                return closure;
            }
            let _ = closure.changed().await;
        }
    }

    /// Ends the backend and all that it started, and waits for that.
    async fn kill(&self, reason: &str) {
        self.state.lock().stop_reason.get_or_insert_with(|| reason.into());
        self.stop.cancel();
        self.closed().await;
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
