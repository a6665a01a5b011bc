//! The app-server process, and requests to it.

use std::cell::Cell;
use std::pin::pin;
use std::rc::Rc;

use adapter_sdk::futures::future::{Either, join, select};
use adapter_sdk::json::Ignored;
use adapter_sdk::rpc::{self, METHOD_NOT_FOUND, Peer};
use adapter_sdk::{Failure, Host, Once, ProcessExit, Result, Value, Watched, json, text, version};
use serde::de::DeserializeOwned;

use crate::config;

pub const BAD_PARAMETERS: i64 = -32602;
pub const NO_SESSION: i64 = -32004;
pub const BUSY: i64 = -32010;
pub const NO_MODEL: i64 = -32031;

/// ZCode never replies to a request that it could not parse.
const REPLY_LIMIT_MS: u64 = 110_000;
const MAX_ERROR_CHARS: usize = 1200;

/// ZCode 3.12 changed how models are configured and named.
#[derive(Clone, Copy, PartialEq)]
pub enum Generation {
    Old,
    New,
}

/// Why a request failed: with ZCode's code, unless no proper reply came.
pub struct Refusal {
    pub code: Option<i64>,
    pub failure: Failure,
}

pub type Reply<T = Ignored> = std::result::Result<T, Refusal>;

pub struct Server {
    pub peer: Peer,
    host: Host,
    started: Once<Result<Generation>>,
    generation: Cell<Generation>,
    /// How each process that was replaced ended.
    exits: Watched<(u64, String)>,
}

/// The program's arguments, and the changes to its environment.
struct Launch<'a> {
    arguments: Vec<&'a str>,
    variables: Vec<(&'a str, Option<&'a str>)>,
}

impl Generation {
    pub fn name(self) -> &'static str {
        match self {
            Self::Old => "old",
            Self::New => "new",
        }
    }
}

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Self {
        refusal.failure
    }
}

impl From<Failure> for Refusal {
    fn from(failure: Failure) -> Self {
        Self { code: None, failure }
    }
}

impl Server {
    pub fn new(host: Host) -> Self {
        Self {
            // ZCode corrupts a character that straddles two chunks of its input.
            peer: Peer::unversioned(host.clone()).in_ascii(),
            host,
            started: Once::default(),
            generation: Cell::new(Generation::New),
            exits: Watched::default(),
        }
    }

    pub fn generation(&self) -> Generation {
        self.generation.get()
    }

    /// The agent's version, which does not tell the generations apart.
    pub async fn version(&self) -> Result<String> {
        let providers = config::providers_file(&self.host)?;
        let Launch { arguments, variables } = self.launch("--version", &providers)?;
        let (lines, exit) = self.host.output(self.directory(), arguments, &variables).await?;
        let found = lines.iter().find_map(|line| version::find(line));
        found.filter(|_| exit.code == Some(0)).map(Into::into).ok_or_else(|| {
            Failure::unavailable(format!("ZCode --version named no version: {}", exit.description))
        })
    }

    pub async fn start(self: &Rc<Self>) -> Result<Generation> {
        let server = self.clone();
        let start = async move {
            server.spawn()?;
            server.generation.set(server.find_generation().await?);
            Ok(server.generation())
        };
        self.started.get(&self.host, start).await
    }

    /// Replaces a process that has ended, and fails the requests that it left unanswered.
    pub fn restart(&self, exit: &ProcessExit) -> Result<()> {
        self.spawn()?;
        self.exits.update(|exits| *exits = (exits.0 + 1, exit.description.clone()));
        Ok(())
    }

    pub async fn call<T: DeserializeOwned>(&self, method: &str, params: Value) -> Reply<T> {
        let reply = self.peer.call(method, params);
        let earlier = self.exits.read(|(count, _)| *count);
        let exit = self.exits.until(|(count, cause)| (*count != earlier).then(|| cause.clone()));
        match self.host.within(REPLY_LIMIT_MS, select(pin!(reply), pin!(exit))).await {
            Some(Either::Left((reply, _))) => reply.map_err(|error| refusal(method, error)),
            Some(Either::Right((cause, _))) => Err(lost(&cause).into()),
            None => Err(Failure::unavailable(format!("ZCode never answered {method}")).into()),
        }
    }

    /// Sends a request whose reply tells nothing.
    pub fn tell(&self, method: &str, params: Value) {
        drop(self.peer.call::<Ignored>(method, params));
    }

    async fn find_generation(&self) -> Result<Generation> {
        let has = async |method, params| match self.call::<Ignored>(method, params).await {
            Err(Refusal { code: None, failure }) => Err(failure),
            Err(Refusal { code: Some(METHOD_NOT_FOUND), .. }) => Ok(false),
            _ => Ok(true),
        };
        // Only the old generation has this method, and it refuses these parameters.
        let is_old = has("session/updateRuntimeModelConfig", json!({}));
        let (is_old, has_sessions) = join(is_old, has("session/list", json!({"limit": 1}))).await;
        match (is_old?, has_sessions?) {
            (true, _) => Ok(Generation::Old),
            (false, true) => Ok(Generation::New),
            (false, false) => Err(Failure::unavailable(
                "this ZCode no longer has the session/* methods, and so is a version that this \
                 adapter does not know; install ZCode 4.2 or earlier, or update the adapter",
            )),
        }
    }

    fn spawn(&self) -> Result<()> {
        let providers = config::providers_file(&self.host)?;
        let Launch { arguments, variables } = self.launch("app-server", &providers)?;
        self.host.spawn(self.directory(), arguments, &variables)
    }

    /// Not a project's directory, as ZCode would load a `.env` from there.
    fn directory(&self) -> &str {
        &self.host.environment().data_directory
    }

    fn launch<'a>(&'a self, argument: &'a str, providers: &'a str) -> Result<Launch<'a>> {
        let files = &self.host.program()?.files;
        let file = |name| files.iter().find(|(key, _)| key == name).map(|(_, path)| path.as_str());
        let mut variables = vec![("NO_COLOR", Some("1")), ("ZCODE_MODEL", None)];
        variables.extend(file("bundle").map(|_| ("ELECTRON_RUN_AS_NODE", Some("1"))));
        // The desktop bundle cannot find its catalogue of providers, and exits without it.
        if let Some(catalogue) = self.host.path("catalogue").ok().or(file("catalogue")) {
            variables.push(("ZCODE_BUILTIN_PROVIDER_CONFIG_FILE", Some(catalogue)));
            variables.push(("ZCODE_PERSONAL_PROVIDER_CONFIG_FILE", Some(providers)));
        }
        Ok(Launch { arguments: file("bundle").into_iter().chain([argument]).collect(), variables })
    }
}

pub fn lost(cause: &str) -> Failure {
    Failure::unavailable(format!("ZCode's app-server ended ({cause}); the thread can be continued"))
}

/// The error's `data` holds a stack trace, and is left out.
fn refusal(method: &str, error: rpc::Error) -> Refusal {
    let Some(code) = error.code else { return Failure::from(error).into() };
    let reason = text::clip(&error.message, MAX_ERROR_CHARS);
    let message = format!("ZCode refused {method}: {reason} ({code})");
    let failure = match code {
        NO_SESSION => Failure::not_found(message),
        BUSY => Failure::not_ready(message),
        _ if code == NO_MODEL || reason.contains("Model config") => {
            Failure::model_not_ready(format!("{message}; {}", config::ADVICE))
        }
        _ => Failure::backend(message),
    };
    Refusal { code: Some(code), failure }
}
