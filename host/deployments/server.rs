//! The server at one address: whose it is, and how it is started and stopped.

use std::cell::{Cell, RefCell};
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use futures::FutureExt;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

use super::health::Health;
use super::program::{Ending, Program};
use super::{State, Status, log};
use crate::clock;
use crate::config::Deployment;
use crate::owner::Owner;

const HEALTH_INTERVAL: Duration = Duration::from_millis(250);
/// A server that is up and refuses its `healthUrl` for this long is not merely loading.
const WRONG_URL_LIMIT: Duration = Duration::from_secs(10);
/// How long a server may go on answering after it has been stopped.
const SILENCE_LIMIT: Duration = Duration::from_secs(30);

pub struct Server<'a> {
    owner: &'a Owner,
    logs: PathBuf,
    name: String,
    /// What this supervisor started. Whatever else answers there is somebody's own.
    own: RefCell<Option<Rc<Own>>>,
    /// Why it is not ready yet.
    waiting: watch::Sender<String>,
}

struct Own {
    deployment: RefCell<Deployment>,
    start: Program,
    state: Cell<State>,
    started_at_ms: u64,
    log: PathBuf,
    /// Something listened there before `start`, and `stop` might end that.
    had_company: bool,
}

impl<'a> Server<'a> {
    pub fn new(owner: &'a Owner, logs: PathBuf, name: String) -> Self {
        Self { owner, logs, name, own: RefCell::default(), waiting: watch::Sender::default() }
    }

    /// Gives its log, if it is ours. No other server's runs are left, as their leases have passed on.
    pub async fn ensure_healthy(
        &self,
        wanted: &Deployment,
        is_in_use: bool,
    ) -> Result<Option<PathBuf>> {
        let outcome = self.bring_up(wanted, is_in_use).await;
        self.waiting.send_replace(String::new());
        outcome
    }

    async fn bring_up(&self, wanted: &Deployment, is_in_use: bool) -> Result<Option<PathBuf>> {
        if let Some(own) = self.own().filter(|own| !own.is_for(wanted)) {
            let model = own.deployment.borrow().model.clone();
            self.waiting.send_replace(format!("the server of {model} is being stopped"));
            let unstopped = || format!("the server of {model} has its address, and did not stop");
            self.stop().await.with_context(unstopped)?;
        }
        self.own.borrow_mut().take_if(|own| own.death().is_some());
        let (health, own) = (Health::of(wanted).await, self.own());
        // One that other runs keep busy may be slow to answer, and starting it again would end them.
        let is_usable = health.is_good() || (is_in_use && health.is_anyone_there());
        match own {
            Some(own) if is_usable => {
                own.deployment.replace(wanted.clone());
                own.state.set(State::Ready);
                return Ok(Some(own.log.clone()));
            }
            Some(own) => own.start.end().await,
            // A `start` that is the server itself could not listen there.
            None if is_usable || (health.is_anyone_there() && wanted.stop.is_none()) => {
                return self.borrow_anothers(wanted, is_usable).await.map(|()| None);
            }
            None => {}
        }
        let had_company = self.own().map_or(health.is_anyone_there(), |own| own.had_company);
        self.start(wanted, had_company).await.map(Some)
    }

    /// Stops the server, if it is ours, and waits until it no longer answers.
    pub async fn stop(&self) -> Result<()> {
        let Some(own) = self.own() else { return Ok(()) };
        let deployment = own.deployment.borrow().clone();
        let is_anothers = match own.state() {
            State::Died => Health::of(&deployment).await.is_anyone_there(),
            State::Loading => own.had_company,
            State::Ready | State::Stopping => false,
        };
        let mut stopped = Ok(());
        if !is_anothers {
            own.state.set(State::Stopping);
            stopped = own.run_stop(&deployment).await;
        }
        own.start.end().await;
        let deadline = Instant::now() + SILENCE_LIMIT.min(deployment.command_timeout);
        while !is_anothers && Health::of(&deployment).await.is_good() {
            if Instant::now() > deadline {
                let cause = stopped.err().unwrap_or(anyhow!("it still answers; correct `stop`"));
                bail!(log::explain(&format!("{cause:#}"), Some(&own.log)));
            }
            sleep(HEALTH_INTERVAL).await;
        }
        self.own.take();
        Ok(())
    }

    /// Resolves, with the cause, when a `start` that is the server itself has ended.
    pub async fn death(&self) -> String {
        if let Some(own) = self.own() {
            own.start.ending().await;
            let deployment = own.deployment.borrow().clone();
            // A script can fail after the server that it started has come up.
            if let Some(ending) = own.death()
                && (deployment.stop.is_none() || !Health::of(&deployment).await.is_good())
            {
                return log::explain(&ending.cause, Some(&own.log));
            }
        }
        std::future::pending().await
    }

    pub fn waiting(&self) -> watch::Receiver<String> {
        let mut waiting = self.waiting.subscribe();
        if !waiting.borrow().is_empty() {
            waiting.mark_changed();
        }
        waiting
    }

    pub fn is_ours(&self) -> bool {
        self.own().is_some()
    }

    pub fn status(&self, runs: usize, stops_in: Option<Duration>) -> Option<Status> {
        let own = self.own()?;
        let Deployment { model, address, .. } = own.deployment.borrow().clone();
        Some(Status {
            model,
            address,
            state: own.state(),
            runs,
            started_at_ms: own.started_at_ms,
            stops_in_ms: stops_in.map(|left| left.as_millis() as u64),
            log: own.log.clone(),
        })
    }

    fn own(&self) -> Option<Rc<Own>> {
        self.own.borrow().clone()
    }

    async fn borrow_anothers(&self, wanted: &Deployment, is_usable: bool) -> Result<()> {
        let found = format!("a server that no bridge started is at {}", wanted.address);
        ensure!(
            wanted.rivals.is_empty(),
            "{found}, and it may as well be {}; stop it, and the bridge will start the right one",
            wanted.rivals.join(" or ")
        );
        if is_usable { Ok(()) } else { self.await_health(wanted, None).await.context(found) }
    }

    /// A start that fails is stopped.
    async fn start(&self, wanted: &Deployment, had_company: bool) -> Result<PathBuf> {
        let log = log::begin(&self.logs, &self.name)?;
        let own = Rc::new(Own {
            deployment: wanted.clone().into(),
            start: match wanted.stop {
                Some(_) => Program::loose(&wanted.start, wanted, &log)?,
                None => Program::kept(wanted, &log, self.owner)?,
            },
            state: State::Loading.into(),
            started_at_ms: clock::now_ms(),
            log: log.clone(),
            had_company,
        });
        self.own.replace(Some(own.clone()));
        if let Err(cause) = self.await_health(wanted, Some(&own.start)).await {
            let message = log::explain(&format!("{cause:#}"), Some(&log));
            let _ = self.stop().await;
            bail!(message);
        }
        own.state.set(State::Ready);
        Ok(log)
    }

    async fn await_health(&self, wanted: &Deployment, start: Option<&Program>) -> Result<()> {
        let (began, mut wrong_since) = (Instant::now(), None);
        loop {
            let health = Health::of(wanted).await;
            let (found, ending) = (health.describe(wanted), start.and_then(ending_so_far));
            // After a `start` that returned, the URL may be one that appears with the model.
            let is_wrong = health.is_wrong_url() && ending.is_none();
            wrong_since = is_wrong.then(|| wrong_since.unwrap_or_else(Instant::now));
            match ending {
                Some(Ending { is_success: false, cause }) => bail!("`start` failed: {cause}"),
                Some(_) if wanted.stop.is_none() => {
                    bail!("`start` returned, so it is not the server itself; add a `stop`")
                }
                _ if health.is_good() => return Ok(()),
                _ if start.is_none() && !health.is_anyone_there() => {
                    bail!("it has gone; try again")
                }
                _ if wrong_since.is_some_and(|since| since.elapsed() > WRONG_URL_LIMIT) => {
                    bail!("{found}; name a URL that answers 2xx once the model is loaded")
                }
                None if wanted.stop.is_some() && began.elapsed() > wanted.command_timeout => {
                    bail!("{found}, and `start` has not returned within commandTimeoutSeconds")
                }
                _ if began.elapsed() > wanted.startup_timeout => {
                    bail!("{found}, and startupTimeoutSeconds is over")
                }
                _ => {}
            }
            if *self.waiting.borrow() != found {
                self.waiting.send_replace(found);
            }
            sleep(HEALTH_INTERVAL).await;
        }
    }
}

impl Own {
    fn is_for(&self, wanted: &Deployment) -> bool {
        self.state.get() != State::Stopping
            && self.deployment.borrow().server_id() == wanted.server_id()
    }

    fn state(&self) -> State {
        if self.death().is_some() { State::Died } else { self.state.get() }
    }

    /// A `start` that has a `stop` may return well, and leave the server running.
    fn death(&self) -> Option<Ending> {
        let is_the_server = self.deployment.borrow().stop.is_none();
        let ending = ending_so_far(&self.start).filter(|_| self.state.get() == State::Ready);
        ending.filter(|ending| is_the_server || !ending.is_success)
    }

    async fn run_stop(&self, deployment: &Deployment) -> Result<()> {
        let Some(words) = &deployment.stop else { return Ok(()) };
        let stop = Program::loose(words, deployment, &self.log)?;
        let ending = timeout(deployment.command_timeout, stop.ending()).await;
        stop.end().await;
        let ending = ending.ok().context("`stop` took longer than commandTimeoutSeconds")?;
        ensure!(ending.is_success, "`stop` failed: {}", ending.cause);
        Ok(())
    }
}

fn ending_so_far(program: &Program) -> Option<Ending> {
    program.ending().now_or_never()
}
