//! The app-server process, and requests to it.

use std::cell::{Cell, RefCell};
use std::fmt::Write;
use std::pin::pin;
use std::rc::Rc;

use adapter_sdk::futures::future::{Either, select};
use adapter_sdk::json::Lenient;
use adapter_sdk::{Calls, Failure, Host, Once, ProcessExit, Result, Value, Watched, json};
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};

use crate::{config, report};

pub const UNKNOWN_METHOD: i64 = -32601;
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

/// A request or a notification from ZCode. A reply's `result` is skipped unread.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Incoming {
    pub id: Value,
    pub method: String,
    pub params: Value,
}

/// Why a request failed: with ZCode's code, unless no proper reply came.
pub struct Refusal {
    pub code: Option<i64>,
    pub failure: Failure,
}

pub type Reply<T = IgnoredAny> = std::result::Result<T, Refusal>;

pub struct Server {
    host: Host,
    /// Replies stay text, as a snapshot can be 15 MB of which the caller wants little.
    calls: Calls<Option<String>>,
    started: Once<Result<Generation>>,
    generation: Cell<Generation>,
    /// How each process that was replaced ended.
    exits: Watched<(u64, String)>,
    /// While `--version` runs, what it has printed.
    version: RefCell<Option<String>>,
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
            host,
            calls: Calls::default(),
            started: Once::default(),
            generation: Cell::new(Generation::New),
            exits: Watched::default(),
            version: RefCell::default(),
        }
    }

    pub fn generation(&self) -> Generation {
        self.generation.get()
    }

    /// The agent's version, which does not tell the generations apart.
    pub async fn version(&self) -> Result<String> {
        self.version.replace(Some(String::new()));
        self.spawn("--version")?;
        let exit = self.host.exit().await;
        match self.version.take().filter(|version| !version.is_empty()) {
            Some(version) if exit.code == Some(0) => Ok(version),
            _ => Err(Failure::unavailable(format!("ZCode --version failed: {}", exit.description))),
        }
    }

    pub async fn start(self: &Rc<Self>) -> Result<Generation> {
        let server = self.clone();
        let start = async move {
            server.spawn("app-server")?;
            // Only the old generation has this method, and it refuses these parameters.
            let reply: Reply = server.call("session/updateRuntimeModelConfig", json!({})).await;
            server.generation.set(match reply {
                Err(Refusal { code: None, failure }) => return Err(failure),
                Err(Refusal { code: Some(UNKNOWN_METHOD), .. }) => Generation::New,
                _ => Generation::Old,
            });
            Ok(server.generation())
        };
        self.started.get(&self.host, start).await
    }

    /// Replaces a process that has ended, and fails the requests that it left unanswered.
    pub fn restart(&self, exit: &ProcessExit) -> Result<()> {
        self.spawn("app-server")?;
        self.exits.update(|exits| *exits = (exits.0 + 1, exit.description.clone()));
        Ok(())
    }

    pub async fn call<T: DeserializeOwned>(&self, method: &str, params: Value) -> Reply<T> {
        #[derive(Deserialize)]
        struct Envelope<T> {
            result: Option<T>,
            error: Option<Value>,
        }

        let (id, reply) = self.calls.begin();
        self.write(&json!({"id": id, "method": method, "params": params}));
        let earlier = self.exits.read(|(count, _)| *count);
        let exit = self.exits.until(|(count, cause)| (*count != earlier).then(|| cause.clone()));
        let line = match self.host.within(REPLY_LIMIT_MS, select(pin!(reply), pin!(exit))).await {
            Some(Either::Left((line, _))) => line,
            Some(Either::Right((cause, _))) => return Err(lost(&cause).into()),
            None => {
                return Err(Failure::unavailable(format!("ZCode never answered {method}")).into());
            }
        };
        let too_large = || format!("ZCode's reply to {method} is too large: start a new thread");
        match json::parse(&line.ok_or_else(|| Failure::malformed(too_large()))?) {
            Some(Envelope { error: Some(error), .. }) => Err(refusal(method, &error)),
            Some(Envelope { result: Some(result), .. }) => Ok(result),
            _ => {
                Err(Failure::malformed(format!("ZCode's reply to {method} makes no sense")).into())
            }
        }
    }

    /// Sends a request whose reply tells nothing.
    pub fn tell(&self, method: &str, params: Value) {
        self.write(&json!({"id": self.calls.begin().0, "method": method, "params": params}));
    }

    /// Writes ASCII alone: ZCode corrupts a character that straddles two chunks of its input.
    pub fn write(&self, frame: &Value) {
        let mut line = String::new();
        for unit in frame.to_string().encode_utf16() {
            match u8::try_from(unit) {
                Ok(byte) if byte.is_ascii() => line.push(byte.into()),
                _ => drop(write!(line, "\\u{unit:04x}")),
            }
        }
        self.host.write_line(line);
    }

    /// Hands a reply to its caller, and returns what is no reply.
    pub fn take(&self, line: &str) -> Option<Incoming> {
        if let Some(version) = &mut *self.version.borrow_mut() {
            if version.is_empty() {
                *version = report::clip(line.trim(), report::MAX_LABEL_CHARS);
            }
            return None;
        }
        let incoming: Incoming = json::parse(line)?;
        if incoming.method.is_empty() {
            self.calls.resolve(incoming.id.as_u64()?, Some(line.into()));
            return None;
        }
        Some(incoming)
    }

    pub fn take_oversized(&self, head: &str) {
        let id =
            head.strip_prefix("{\"id\":").and_then(|rest| rest.split(',').next()?.parse().ok());
        if let Some(id) = id {
            self.calls.resolve(id, None);
        }
    }

    fn spawn(&self, argument: &str) -> Result<()> {
        let files = &self.host.program()?.files;
        let file = |name| files.iter().find(|(key, _)| key == name).map(|(_, path)| path.as_str());
        let providers = config::providers_file(&self.host)?;
        let mut variables = vec![("NO_COLOR", Some("1")), ("ZCODE_MODEL", None)];
        variables.extend(file("bundle").map(|_| ("ELECTRON_RUN_AS_NODE", Some("1"))));
        // The desktop bundle cannot find its catalogue of providers, and exits without it.
        if let Some(catalogue) = self.host.path("catalogue").ok().or(file("catalogue")) {
            variables.push(("ZCODE_BUILTIN_PROVIDER_CONFIG_FILE", Some(catalogue)));
            variables.push(("ZCODE_PERSONAL_PROVIDER_CONFIG_FILE", Some(&providers)));
        }
        // Not a project's directory, as ZCode would load a `.env` from there.
        let directory = &self.host.environment().data_directory;
        self.host.spawn(directory, file("bundle").into_iter().chain([argument]), &variables)
    }
}

pub fn lost(cause: &str) -> Failure {
    Failure::unavailable(format!("ZCode's app-server ended ({cause}); the thread can be continued"))
}

/// The error's `data` holds a stack trace, and is left out.
fn refusal(method: &str, error: &Value) -> Refusal {
    let code = error["code"].as_i64().unwrap_or_default();
    let reason = report::clip(error["message"].text(), MAX_ERROR_CHARS);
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
