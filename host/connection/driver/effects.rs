//! Performs one effect. An error here is the adapter's fault.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::ensure;
use futures::future::{BoxFuture, OptionFuture, ready};
use futures::{FutureExt, TryFutureExt};
use tokio::sync::Semaphore;
use tokio_util::task::AbortOnDropHandle;

use super::{Driver, RunningProcess};
use crate::connection::pipes::{self, Writer};
use crate::connection::{Listener, code_of, files, http};
use crate::error::Result;
use crate::plugins::wit::{self, Effect, FailureCode, Input, Operation, Product};
use crate::process::{self, Keeping, Launch};
use crate::sandbox::shell::Shell;
use crate::{paths, settings};

const MAX_OPEN_REQUESTS: usize = 4096;

impl Driver<'_> {
    /// `rules` are the agent's own, by the permission request that each singles out.
    pub(super) fn perform(
        &mut self,
        effect: Effect,
        rules: &HashMap<u64, String>,
    ) -> anyhow::Result<()> {
        match effect {
            Effect::Reply((id, answer)) => {
                ensure!(id <= self.last_command, "it answered command {id}, which was never sent");
                let answer = self.masked(answer);
                if let Some(reply) = self.replies.remove(&id) {
                    let _ = reply.answer.send(answer);
                }
            }
            Effect::Emit((run, mut event)) => {
                if let wit::Event::ModelError(text)
                | wit::Event::ModelRetrying(text)
                | wit::Event::ToolStarted(wit::ToolCall { summary: Some(text), .. }) = &mut event
                {
                    *text = self.secrets.mask(text);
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
                let turns = is_on_files(&operation).then(|| self.file_turns.clone());
                let (work, inputs) =
                    (self.operate(id, operation, rules.get(&id))?, self.inputs.clone());
                let task = async move {
                    let _turn = OptionFuture::from(turns.map(Semaphore::acquire_owned)).await;
                    inputs.send(Input::Completed((id, work.await))).await;
                };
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
    pub(super) fn listener(&self, run: u64) -> anyhow::Result<Option<Arc<dyn Listener>>> {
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
        rule: Option<&String>,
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
            Operation::ListDirectory(path) => {
                files::list(path, self.grants.readable.clone()).boxed()
            }
            Operation::WriteFile(content) => files::write(content).boxed(),
            Operation::Http(request) => http::exchange(request).map_err(unreachable).boxed(),
            Operation::EventStream(request) => {
                http::stream(id, request, self.inputs.clone()).map_err(unreachable).boxed()
            }
            Operation::Permission(request) if self.would_go_unconfined(&request) => {
                let reason = "the bridge's stand-in for the shell was removed, so no command can be confined";
                ready(Ok(Product::Decision(wit::Decision::Deny(reason.into())))).boxed()
            }
            Operation::Permission(mut request) => match self.listener(request.run)? {
                Some(listener) => {
                    request.summary = self.secrets.mask_known(request.summary);
                    let decision = match rule {
                        Some(rule) => listener.ask_singled_out(request, self.secrets.mask(rule)),
                        None => listener.ask(request),
                    };
                    decision.map(|decision| Ok(Product::Decision(decision))).boxed()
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

    fn would_go_unconfined(&self, request: &wit::PermissionRequest) -> bool {
        matches!(request.access, wit::Access::Execute(_))
            && self.connection.state.lock().shell.as_ref().is_some_and(|shell| !shell.is_intact())
    }

    fn start(&self, mut launch: Launch) -> std::io::Result<process::Started> {
        let state = &mut *self.connection.state.lock();
        if let Some(shell) = &state.shell {
            let holds_secret = |value: &String| self.secrets.occur_in(value);
            let secret =
                launch.variables.iter().filter(|(_, value)| value.iter().any(holds_secret));
            shell.withhold(secret.map(|(name, _)| name.clone()).collect())?;
        }
        if let Some(sole) = &self.surroundings.sole {
            state
                .held
                .extend(sole.confine_agent(&mut launch, state.shell.as_ref().map(Shell::folder))?);
        }
        let deadlines = Some(self.connection.deadlines.subscribe());
        process::start_with(launch, Keeping { deadlines, merges_output: false })
    }

    fn spawn(&mut self, process: wit::Process) -> anyhow::Result<()> {
        self.grants.check_spawn(&process)?;
        ensure!(self.process.is_none(), "it started a second process while the first was running");
        let config = &self.connection.backend.config;
        let configured = config.env.iter().map(|(name, value)| (name.clone(), Some(value.clone())));
        let launch = Launch {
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
        let (name, cwd) = (self.connection.backend.name.clone(), paths::text(&launch.cwd));
        let inputs = self.inputs.clone();
        let exited = |code, description| Input::Exited(wit::ProcessExit { code, description });
        let (stdin, task) = match self.start(launch) {
            Ok(process::Started { stdin, stdout, tree, stderr_tail }) => {
                let ((stdin, writing), exit) = (Writer::new(stdin), tree.exit());
                let state = &mut *self.connection.state.lock();
                let greeting = process::Tail::default();
                state.tree = Some(Arc::new(tree));
                state.printed = Some(([stderr_tail, greeting.clone()], self.secrets.clone()));
                let reading = async move {
                    let exit = pipes::read(stdout, greeting, exit, &inputs).await;
                    inputs.send(exited(exit.code, exit.describe(&name))).await;
                };
                (Some(stdin), futures::future::join(writing, reading).map(drop).boxed())
            }
            Err(error) => {
                let exit = exited(None, format!("{name} could not be started in {cwd}: {error}"));
                (None, async move { inputs.send(exit).await }.boxed())
            }
        };
        self.process =
            Some(RunningProcess { stdin, _pipes: AbortOnDropHandle::new(tokio::spawn(task)) });
        Ok(())
    }
}

fn is_on_files(operation: &Operation) -> bool {
    matches!(
        operation,
        Operation::ReadFile(_) | Operation::ListDirectory(_) | Operation::WriteFile(_)
    )
}
