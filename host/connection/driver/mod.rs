//! The loop of a connection: hand the adapter an input, and perform the effects that it returns.

mod effects;
mod notes;

use std::collections::HashMap;
use std::fs::File;
use std::net::{Ipv4Addr, TcpListener};
use std::panic::AssertUnwindSafe;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, ensure};
use futures::FutureExt;
use tokio::sync::{Semaphore, mpsc};
use tokio_util::task::AbortOnDropHandle;

use super::pipes::Writer;
use super::recording::{Recorder, Step};
use super::{Call, Connection, Disconnection, Grants, Inputs, Reply};
use crate::error::{Code, Error, Result};
use crate::plugins::wasm::{Guest, LoadError};
use crate::plugins::wit::{self, Input};
use crate::process::lineage::Mark;
use crate::sandbox::Commands;
use crate::sandbox::shell::Shell;
use crate::secrets::Secrets;
use crate::settings::Settings;
use crate::{clock, paths, private};

/// A backend that floods is then held up by its own pipe.
const QUEUED_INPUTS: usize = 2;
/// Each takes a thread, and holds its result until the adapter has taken that.
const FILE_OPERATIONS_AT_ONCE: usize = 4;
/// Effects in a row that no command and no frame has caused: an adapter that keeps itself busy.
const MAX_UNPROMPTED_EFFECTS: usize = 200_000;

/// What a connection takes from the bridge.
pub struct Surroundings {
    pub settings: Arc<Settings>,
    pub mark: Mark,
    pub owner_lock: Arc<File>,
    /// The owner's folder for temporary files.
    pub scratch: PathBuf,
    /// The commands of the run that has the connection to itself.
    pub sole: Option<Arc<Commands>>,
    pub nonce: String,
}

struct Driver<'a> {
    connection: &'a Connection,
    surroundings: Surroundings,
    guest: Guest,
    grants: Grants,
    secrets: Secrets,
    recorder: Option<Recorder>,
    inputs: Inputs,
    last_command: u64,
    replies: HashMap<u64, Reply>,
    requests: HashMap<u64, AbortOnDropHandle<()>>,
    file_turns: Arc<Semaphore>,
    process: Option<RunningProcess>,
    unprompted_effects: usize,
}

struct RunningProcess {
    stdin: Option<Writer>,
    _pipes: AbortOnDropHandle<()>,
}

/// Serves until the backend ends, the adapter faults or the bridge stops it. Open commands fail
/// only once every process is gone.
pub async fn serve(
    connection: &Connection,
    surroundings: Surroundings,
    calls: mpsc::Receiver<Box<Call>>,
) {
    // Each future that wraps one unboxed is twice its size.
    let serving = Box::pin(async {
        let (inputs, received) = mpsc::channel(QUEUED_INPUTS);
        let mut driver = Box::pin(Driver::new(connection, surroundings, Inputs(inputs))).await?;
        let error = driver.run(calls, received).await;
        Err::<(), _>(error.code.error(driver.secrets.mask(&error.message)))
    });
    let serving = async {
        let served = AssertUnwindSafe(serving).catch_unwind().await.ok();
        served.unwrap_or_else(|| Err(Code::Internal.error("the bridge hit a bug; see its stderr")))
    };
    let ending = connection.stop.run_until_cancelled(serving).await.and_then(Result::err);
    connection.stop.cancel();
    let tree = connection.state.lock().tree.clone();
    if let Some(tree) = tree {
        tree.kill();
        tree.exit().await;
    }
    let name = &connection.backend.name;
    let mut state = connection.state.lock();
    state.listeners.clear();
    state.held.clear();
    state.shell = None;
    let deliberate = ending.is_none();
    let error =
        ending.inspect(|error| tracing::info!(backend = name, "{error}")).unwrap_or_else(|| {
            let reason = state.stop_reason.as_deref().unwrap_or("the bridge is closing");
            Code::BackendUnavailable.error(format_args!("{name} was ended, as {reason}"))
        });
    connection.disconnection.send_replace(Some(Disconnection { error, deliberate }));
}

impl<'a> Driver<'a> {
    async fn new(
        connection: &'a Connection,
        surroundings: Surroundings,
        inputs: Inputs,
    ) -> Result<Self> {
        let (backend, settings) = (&connection.backend, &surroundings.settings);
        let compiled = backend.adapter.compiled(&settings.cache_directory()).await;
        let compiled = compiled.map_err(|failure| match failure {
            LoadError::Defect(defect) => fault(connection, defect),
            LoadError::Passing(cause) => backend.unloaded(cause),
        })?;
        let environment =
            environment(connection, &surroundings).map_err(|cause| Code::Internal.error(cause))?;
        let (scratch, sole) = (&surroundings.scratch, surroundings.sole.clone());
        let shell = Shell::open(backend, scratch, &surroundings.nonce, sole).map_err(|cause| {
            Code::Internal.error(format_args!(
                "cannot make the agent's shell in {}: {cause}",
                scratch.display()
            ))
        })?;
        let wrapper = shell.as_ref().map(Shell::for_adapter);
        connection.state.lock().shell = shell;
        let mut secrets = Secrets::of_environment();
        secrets.learn(&environment.secret);
        backend.config.env.iter().for_each(|(name, value)| secrets.learn_named(name, value));
        let recorder = settings.record_directory.as_ref().map(|directory| {
            let (manifest, wrapper) = (backend.manifest(), wrapper.clone());
            let recorder =
                Recorder::create(directory, manifest, &environment, wrapper, &mut secrets);
            recorder.map_err(|cause| {
                Code::Internal.error(format_args!(
                    "cannot record in {}: {cause}; check AGENT_MCP_RECORD",
                    directory.display()
                ))
            })
        });
        let guest = Guest::new(&compiled, &environment).await;
        let mut guest =
            guest.map_err(|cause| fault(connection, secrets.mask(&format!("{cause:#}"))))?;
        guest.exchange().wrapper = wrapper;
        Ok(Self {
            connection,
            guest,
            grants: Grants::new(backend, &environment),
            recorder: recorder.transpose()?,
            surroundings,
            secrets,
            inputs,
            last_command: 0,
            replies: HashMap::new(),
            requests: HashMap::new(),
            file_turns: Semaphore::new(FILE_OPERATIONS_AT_ONCE).into(),
            process: None,
            unprompted_effects: 0,
        })
    }

    async fn run(
        &mut self,
        mut calls: mpsc::Receiver<Box<Call>>,
        mut inputs: mpsc::Receiver<Box<Input>>,
    ) -> Error {
        loop {
            let (mut input, detail) = tokio::select! {
                Some(call) = calls.recv() => self.command(*call),
                Some(input) = inputs.recv() => (*input, None),
            };
            let mut exit = None;
            match &mut input {
                Input::Completed((id, _)) if self.requests.remove(id).is_none() => continue,
                Input::Exited(ended) => {
                    ended.description = self.secrets.mask(&ended.description);
                    (exit, self.process) = (Some(ended.description.clone()), None);
                }
                Input::Command(_) | Input::Frames(_) => self.unprompted_effects = 0,
                Input::Completed(_) | Input::Other(_) => {}
            }
            if let Err(cause) = Box::pin(self.step(input, detail)).await {
                return fault(self.connection, cause);
            }
            if let Some(description) = exit.filter(|_| self.process.is_none()) {
                return Code::BackendUnavailable.error(description);
            }
        }
    }

    fn command(&mut self, call: Call) -> (Input, Option<wit::Detail>) {
        let Call { run, action, detail, reply } = call;
        if let wit::Action::Open(request) = &action {
            request
                .mcp_servers
                .iter()
                .for_each(|server| self.secrets.learn_mcp_entry(&server.entry));
            let listener = run.and_then(|run| self.listener(run).ok()?);
            listener.inspect(|listener| listener.learn(&self.secrets));
        }
        self.replies.retain(|_, waiting| !waiting.answer.is_closed());
        self.last_command += 1;
        self.replies.insert(self.last_command, reply);
        (Input::Command(wit::Command { id: self.last_command, run, action }), detail)
    }

    async fn step(&mut self, input: Input, detail: Option<wit::Detail>) -> anyhow::Result<()> {
        let now_ms = clock::now_ms();
        let recorded_detail = self.recorder.as_ref().and_then(|_| detail.clone());
        self.guest.exchange().begin(detail);
        let effects = self.guest.handle(now_ms, &input).await;
        let notes = self.guest.exchange().end();
        for line in self.guest.log() {
            tracing::info!(backend = self.connection.backend.name, "{}", self.secrets.mask(line));
        }
        if let Some(recorder) = &mut self.recorder {
            let (effects, notes) = (effects.as_ref().ok().cloned(), Some(notes.clone()));
            let step = Step { now_ms, input, detail: recorded_detail, effects, notes };
            if let Err(cause) = recorder.record(step, &mut self.secrets) {
                tracing::warn!("the recording stops here: {cause:#}");
                self.recorder = None;
            }
        }
        let effects = effects?;
        self.unprompted_effects += effects.len() + notes.len();
        ensure!(
            self.unprompted_effects <= MAX_UNPROMPTED_EFFECTS,
            "it floods the host with effects"
        );
        self.perform_all(effects, notes)
    }
}

fn environment(
    connection: &Connection,
    surroundings: &Surroundings,
) -> anyhow::Result<wit::Environment> {
    let (backend, settings) = (&connection.backend, &surroundings.settings);
    let data_directory = settings.state_directory.join("adapters").join(&backend.manifest().name);
    private::create_directory(&data_directory).with_context(|| {
        format!(
            "cannot create {}; make it writable, or set AGENT_MCP_STATE_DIR",
            data_directory.display()
        )
    })?;
    let free_port =
        || TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr().map(|address| address.port());
    Ok(wit::Environment {
        backend: backend.name.clone(),
        program: backend.program().ok().flatten().cloned(),
        os: std::env::consts::OS.into(),
        home: backend
            .config
            .env
            .get("HOME")
            .cloned()
            .unwrap_or_else(|| paths::text(&settings.home)),
        data_directory: paths::text(&paths::real(&data_directory)?),
        paths: backend.paths.clone(),
        port: if backend.manifest().grants.http {
            free_port().context("there is no free loopback port")?
        } else {
            0
        },
        secret: uuid::Uuid::new_v4().simple().to_string(),
        nonce: surroundings.nonce.clone(),
        extra: String::new(),
    })
}

fn fault(connection: &Connection, cause: impl std::fmt::Display) -> Error {
    let adapter = &connection.backend.adapter;
    let (name, version, source) =
        (&adapter.manifest.name, &adapter.manifest.version, adapter.source());
    Code::AdapterFault.error(format_args!(
        "the adapter {name} {version} ({source}) failed: {cause:#}. Update it, or tell its author"
    ))
}
