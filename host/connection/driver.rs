//! The loop of a connection: hand the adapter an input, and perform the effects that it returns.

use std::collections::HashMap;
use std::fs::File;
use std::net::{Ipv4Addr, TcpListener};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use futures::future::{BoxFuture, ready};
use futures::{FutureExt, TryFutureExt};
use tokio::sync::{mpsc, oneshot};
use tokio_util::task::AbortOnDropHandle;

use super::pipes::{self, Writer};
use super::recording::{Recorder, Step};
use super::secrets::Secrets;
use super::{Call, Closure, Connection, Grants, Listener, code_of, files, http};
use crate::error::{Code, Error, Result};
use crate::plugins::wasm::Guest;
use crate::plugins::wit::{self, Effect, FailureCode, Input, Operation, Product};
use crate::process::lineage::Mark;
use crate::process::sandbox::Sandbox;
use crate::process::{self, Launch};
use crate::settings::{self, Settings};
use crate::{clock, paths, private};

/// A backend that floods is then held up by its own pipe.
const QUEUED_INPUTS: usize = 2;
const MAX_OPEN_REQUESTS: usize = 4096;
/// Effects in a row that no command and no frame has caused: an adapter that keeps itself busy.
const MAX_UNPROMPTED_EFFECTS: usize = 200_000;

/// What a connection takes from the bridge.
pub struct Surroundings {
    pub settings: Arc<Settings>,
    pub mark: Mark,
    pub owner_lock: Arc<File>,
    pub sandbox: Option<Sandbox>,
    pub nonce: String,
}

struct Driver<'a> {
    connection: &'a Connection,
    surroundings: Surroundings,
    guest: Guest,
    grants: Grants,
    secrets: Secrets,
    recorder: Option<Recorder>,
    inputs: mpsc::Sender<Input>,
    last_command: u64,
    replies: HashMap<u64, oneshot::Sender<Result<wit::Answer>>>,
    requests: HashMap<u64, AbortOnDropHandle<()>>,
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
    calls: mpsc::Receiver<Call>,
) {
    let serving = async {
        let (inputs, received) = mpsc::channel(QUEUED_INPUTS);
        let mut driver = Driver::new(connection, surroundings, inputs).await?;
        let error = driver.run(calls, received).await;
        Err::<(), _>(error.code.error(driver.secrets.mask(&error.message)))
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
    let deliberate = ending.is_none();
    let error =
        ending.inspect(|error| tracing::info!(backend = name, "{error}")).unwrap_or_else(|| {
            let reason = state.stop_reason.as_deref().unwrap_or("the bridge is closing");
            Code::BackendUnavailable.error(format_args!("{name} was ended, as {reason}"))
        });
    connection.closure.send_replace(Some(Closure { error, deliberate }));
}

impl<'a> Driver<'a> {
    async fn new(
        connection: &'a Connection,
        surroundings: Surroundings,
        inputs: mpsc::Sender<Input>,
    ) -> Result<Self> {
        let (backend, settings) = (&connection.backend, &surroundings.settings);
        let compiled = backend.adapter.compiled(&settings.cache_directory()).await;
        let compiled = compiled.map_err(|defect| fault(connection, defect))?;
        let environment =
            environment(connection, &surroundings).map_err(|cause| Code::Internal.error(cause))?;
        let mut secrets = Secrets::of_environment();
        secrets.learn(&environment.secret);
        backend.config.env.iter().for_each(|(name, value)| secrets.learn_named(name, value));
        let recorder = settings.record_directory.as_ref().map(|directory| {
            let recorder =
                Recorder::create(directory, backend.manifest(), &environment, &mut secrets);
            recorder.map_err(|cause| {
                Code::Internal.error(format_args!(
                    "cannot record in {}: {cause}; check AGENT_MCP_RECORD",
                    directory.display()
                ))
            })
        });
        let guest = Guest::new(&compiled, &environment).await;
        Ok(Self {
            connection,
            guest: guest.map_err(|cause| fault(connection, secrets.mask(&format!("{cause:#}"))))?,
            grants: Grants::new(backend, &environment),
            recorder: recorder.transpose()?,
            surroundings,
            secrets,
            inputs,
            last_command: 0,
            replies: HashMap::new(),
            requests: HashMap::new(),
            process: None,
            unprompted_effects: 0,
        })
    }

    async fn run(
        &mut self,
        mut calls: mpsc::Receiver<Call>,
        mut inputs: mpsc::Receiver<Input>,
    ) -> Error {
        loop {
            let mut input = tokio::select! {
                Some(call) = calls.recv() => self.command(call),
                Some(input) = inputs.recv() => input,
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
            if let Err(cause) = self.step(input).await {
                return fault(self.connection, cause);
            }
            if let Some(description) = exit.filter(|_| self.process.is_none()) {
                return Code::BackendUnavailable.error(description);
            }
        }
    }

    fn command(&mut self, Call { run, action, reply }: Call) -> Input {
        if let wit::Action::Open(request) = &action {
            request
                .mcp_servers
                .iter()
                .for_each(|server| self.secrets.learn_mcp_entry(&server.entry));
        }
        self.replies.retain(|_, waiting| !waiting.is_closed());
        self.last_command += 1;
        self.replies.insert(self.last_command, reply);
        Input::Command(wit::Command { id: self.last_command, run, action })
    }

    async fn step(&mut self, input: Input) -> anyhow::Result<()> {
        let now_ms = clock::now_ms();
        let effects = self.guest.handle(now_ms, &input).await;
        for line in self.guest.log() {
            tracing::info!(backend = self.connection.backend.name, "{}", self.secrets.mask(line));
        }
        if let Some(recorder) = &mut self.recorder {
            let step = Step { now_ms, input, effects: effects.as_ref().ok().cloned() };
            if let Err(cause) = recorder.record(step, &mut self.secrets) {
                tracing::warn!("the recording stops here: {cause:#}");
                self.recorder = None;
            }
        }
        let effects = effects?;
        self.unprompted_effects += effects.len();
        ensure!(
            self.unprompted_effects <= MAX_UNPROMPTED_EFFECTS,
            "it floods the host with effects"
        );
        effects.into_iter().try_for_each(|effect| self.perform(effect))
    }

    fn perform(&mut self, effect: Effect) -> anyhow::Result<()> {
        match effect {
            Effect::Reply((id, answer)) => {
                ensure!(id <= self.last_command, "it answered command {id}, which was never sent");
                let answer = self.masked(answer);
                self.replies.remove(&id).map(|reply| reply.send(answer));
            }
            Effect::Emit((run, mut event)) => {
                if let wit::Event::ModelError(reason) | wit::Event::ModelRetrying(reason) =
                    &mut event
                {
                    *reason = self.secrets.mask(reason);
                }
                if let Some(listener) = self.listener(run)? {
                    listener.event(event);
                }
            }
            Effect::Request(wit::Request { id, operation }) => {
                ensure!(
                    self.requests.len() < MAX_OPEN_REQUESTS,
                    "it floods the host with requests"
                );
                let (work, inputs) = (self.operate(id, operation)?, self.inputs.clone());
                let task =
                    async move { drop(inputs.send(Input::Completed((id, work.await))).await) };
                self.requests.insert(id, AbortOnDropHandle::new(tokio::spawn(task)));
            }
            Effect::Cancel(id) => drop(self.requests.remove(&id)),
            Effect::Spawn(process) => self.spawn(process)?,
            Effect::WriteLine(line) => {
                let stdin = self.process.as_ref().and_then(|process| process.stdin.as_ref());
                stdin.map_or(Ok(()), |stdin| stdin.write(line))?;
            }
            Effect::CloseStdin => drop(self.process.as_mut().map(|process| process.stdin.take())),
            Effect::Kill => self.connection.state.lock().tree.iter().for_each(|tree| tree.kill()),
            Effect::Other(other) => {
                tracing::info!("an adapter's effect {:?} is unknown", other.name)
            }
        }
        Ok(())
    }

    /// Backends quote a rejected key in their errors.
    fn masked(
        &self,
        answer: std::result::Result<wit::Answer, wit::Failure>,
    ) -> Result<wit::Answer> {
        let mut answer = answer
            .map_err(|failure| code_of(&failure.code).error(self.secrets.mask(&failure.message)))?;
        if let wit::Answer::Outcome(wit::Outcome { ending: wit::Ending::Failed(reason), .. }) =
            &mut answer
        {
            *reason = self.secrets.mask(reason);
        }
        Ok(answer)
    }

    /// `None` for a run that has left.
    fn listener(&self, run: u64) -> anyhow::Result<Option<Arc<dyn Listener>>> {
        let state = self.connection.state.lock();
        ensure!(
            (1..=state.last_run).contains(&run),
            "it spoke for run {run}, which is not on its connection"
        );
        Ok(state.listeners.get(&run).cloned())
    }

    fn operate(
        &self,
        id: u64,
        operation: Operation,
    ) -> anyhow::Result<BoxFuture<'static, std::result::Result<Product, wit::Failure>>> {
        let unreachable = |cause| FailureCode::Unavailable.failure(cause);
        Ok(match self.grants.check(operation)? {
            Operation::Sleep(milliseconds) => {
                tokio::time::sleep(Duration::from_millis(milliseconds))
                    .map(|()| Ok(Product::Done))
                    .boxed()
            }
            Operation::Variable(name) => {
                let value = self.connection.backend.config.env.get(&name).cloned();
                let value = value.or_else(|| settings::variable(&name)).map(Product::Text);
                ready(value.ok_or_else(|| {
                    FailureCode::NotFound.failure(format_args!("{name} is not set"))
                }))
                .boxed()
            }
            Operation::ReadFile(range) => files::read(range).boxed(),
            Operation::ListDirectory(path) => files::list(path).boxed(),
            Operation::WriteFile(content) => files::write(content).boxed(),
            Operation::Http(request) => http::exchange(request).map_err(unreachable).boxed(),
            Operation::EventStream(request) => {
                http::stream(id, request, self.inputs.clone()).map_err(unreachable).boxed()
            }
            Operation::Permission(request) => match self.listener(request.run)? {
                Some(listener) => {
                    listener.ask(request).map(|decision| Ok(Product::Decision(decision))).boxed()
                }
                None => ready(Ok(Product::Decision(wit::Decision::Deny("the run is over".into()))))
                    .boxed(),
            },
            Operation::Other(other) => ready(Err(
                FailureCode::Unsupported.failure(format_args!("{} is unknown", other.name))
            ))
            .boxed(),
        })
    }

    fn spawn(&mut self, process: wit::Process) -> anyhow::Result<()> {
        self.grants.check_spawn(&process)?;
        ensure!(self.process.is_none(), "it started a second process while the first was running");
        let config = &self.connection.backend.config;
        let configured = config.env.iter().map(|(name, value)| (name.clone(), Some(value.clone())));
        let mut launch = Launch {
            program: process.program.into(),
            arguments: config
                .command
                .iter()
                .skip(1)
                .chain(&process.arguments)
                .map(Into::into)
                .collect(),
            cwd: process.cwd.into(),
            variables: configured.chain(process.variables).collect(),
            mark: self.surroundings.mark.clone(),
            owner_lock: self.surroundings.owner_lock.clone(),
        };
        if let Some(sandbox) = &self.surroundings.sandbox {
            sandbox.confine(&mut launch);
        }
        let (name, cwd) = (self.connection.backend.name.clone(), paths::text(&launch.cwd));
        let inputs = self.inputs.clone();
        let exited = |code, description| Input::Exited(wit::ProcessExit { code, description });
        let (stdin, task) = match process::start(launch) {
            Ok(process::Started { stdin, stdout, tree }) => {
                let ((stdin, writing), exit) = (Writer::new(stdin), tree.exit());
                self.connection.state.lock().tree = Some(Arc::new(tree));
                let reading = async move {
                    let exit = pipes::read(stdout, exit, &inputs).await;
                    let _ = inputs.send(exited(exit.code, exit.describe(&name))).await;
                };
                (Some(stdin), futures::future::join(writing, reading).map(drop).boxed())
            }
            Err(error) => {
                let exit = exited(None, format!("{name} could not be started in {cwd}: {error}"));
                (None, async move { drop(inputs.send(exit).await) }.boxed())
            }
        };
        self.process =
            Some(RunningProcess { stdin, _pipes: AbortOnDropHandle::new(tokio::spawn(task)) });
        Ok(())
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
