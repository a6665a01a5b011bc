//! One run's place on a connection: its commands, and leaving so that nothing can still write.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures::FutureExt;
use futures::future::{BoxFuture, Shared};
use parking_lot::Mutex;

use super::{
    COMMAND_LIMIT, Command, Connection, Disconnection, Link, Listener, OPEN_LIMIT, answer_of,
};
use crate::error::{Code, Result};
use crate::plugins::wit::{self, Action, Detail};
use crate::sandbox::shell::Shell;

/// A backend that takes longer to confirm a stop is killed.
const STOP_LIMIT: Duration = Duration::from_secs(5);
const RELEASE_LIMIT: Duration = Duration::from_secs(3);

pub struct Session {
    link: Arc<Link>,
    run: u64,
    /// Kept, since a shared backend goes on opening a session that nobody waits for any more.
    opening: Mutex<Option<Shared<BoxFuture<'static, Result<wit::Answer>>>>>,
    /// The backend may be at work on something that it has not reported as over.
    is_busy: AtomicBool,
}

impl Session {
    pub fn new(link: Link, listener: Arc<dyn Listener>) -> Self {
        let run = {
            let mut state = link.connection.state.lock();
            state.last_run += 1;
            let run = state.last_run;
            state.listeners.insert(run, listener);
            state.commands.extend(link.commands.clone().map(|commands| (run, commands)));
            run
        };
        link.connection.gather_deadlines();
        Self {
            link: Arc::new(link),
            run,
            opening: Mutex::default(),
            is_busy: AtomicBool::new(false),
        }
    }

    pub async fn open(&self, request: wit::SessionRequest) -> Result<wit::Opened> {
        let details = wit::SessionDetails {
            roots: Vec::new(),
            confinement: None,
            notice: None,
            extra: String::new(),
        };
        self.open_with(request, details).await
    }

    pub async fn open_with(
        &self,
        request: wit::SessionRequest,
        mut details: wit::SessionDetails,
    ) -> Result<wit::Opened> {
        if let Some(commands) = &self.link.commands {
            let (confinement, held) = commands.for_adapter()?;
            (details.confinement, details.notice) = (confinement, commands.notice());
            self.connection().state.lock().held.extend(held);
        }
        let (link, run) = (self.link.clone(), Some(self.run));
        let command =
            Command { detail: Some(Detail::Session(details)), ..Action::Open(request).into() };
        let opening = async move { link.connection.call_within(OPEN_LIMIT, run, command).await };
        let opening = self.opening.lock().insert(opening.boxed().shared()).clone();
        let opened = answer_of!(self.connection(), opening, Opened)?;
        self.connection().claim(self.run, &opened.thread_id, None);
        Ok(opened)
    }

    pub async fn prompt(&self, turn: wit::Turn, details: wit::TurnDetails) -> Result<wit::Outcome> {
        let command =
            Command { detail: Some(Detail::Turn(details)), ..Action::Prompt(turn).into() };
        let outcome = answer_of!(self.connection(), self.work(command), Outcome)?;
        self.is_busy.store(outcome.background, Ordering::Relaxed);
        Ok(outcome)
    }

    pub async fn settle(&self) -> Result<Option<wit::Outcome>> {
        let outcome = match self.work(Action::Settle).await? {
            wit::Answer::Outcome(outcome) => Some(outcome),
            _ => None,
        };
        self.is_busy
            .store(outcome.as_ref().is_some_and(|outcome| outcome.background), Ordering::Relaxed);
        Ok(outcome)
    }

    pub async fn compact(&self, instructions: Option<String>) -> Result<wit::Compaction> {
        let compaction =
            answer_of!(self.connection(), self.work(Action::Compact(instructions)), Compaction)?;
        self.is_busy.store(false, Ordering::Relaxed);
        Ok(compaction)
    }

    pub async fn stop(&self, scope: wit::StopScope) -> Result<()> {
        self.connection()
            .call_within(STOP_LIMIT, Some(self.run), Action::Stop(scope))
            .await
            .map(drop)
    }

    pub async fn steer(&self, text: String) -> Result<()> {
        self.command(Action::Steer(text)).await.map(drop)
    }

    pub async fn refresh(&self) -> Result<()> {
        self.command(Action::Refresh).await.map(drop)
    }

    pub async fn inspect(&self) -> Result<wit::Inspection> {
        answer_of!(self.connection(), self.command(Action::Inspect), Inspection)
    }

    pub async fn branch(&self, target: wit::BranchTarget) -> Result<wit::Branch> {
        self.is_busy.store(true, Ordering::Relaxed);
        let branch = answer_of!(self.connection(), self.command(Action::Branch(target)), Branch);
        self.is_busy.store(branch.is_err(), Ordering::Relaxed);
        branch
    }

    pub async fn control(&self, name: String, data: String) -> Result<String> {
        answer_of!(
            self.connection(),
            self.command(Action::Control(wit::Extension { name, data })),
            Json
        )
    }

    /// Whether the agent starts its commands itself, so that `Commands::end_all` does not know them.
    pub fn starts_own_commands(&self) -> bool {
        let state = self.connection().state.lock();
        !self.link.is_shared && !state.shell.as_ref().is_some_and(Shell::is_served)
    }

    /// Ends what such commands left running, and says whether there was any.
    pub async fn end_leftovers(&self) -> Result<bool> {
        let tree = self.connection().state.lock().tree.clone();
        let Some(tree) = tree.filter(|_| self.starts_own_commands()) else { return Ok(false) };
        tree.end_orphans().await.map_err(|cause| {
            Code::Internal
                .error(format_args!("what the agent left running cannot be ended: {cause}"))
        })
    }

    /// Why the session is not open yet, while the backend has not answered.
    pub fn silence(&self) -> Option<String> {
        self.opening.lock().as_ref().filter(|opening| opening.peek().is_none())?;
        let connection = self.connection();
        Some(format!(
            "{} never opened the session{}",
            connection.backend.name,
            connection.printed()
        ))
    }

    pub fn disconnection(&self) -> Option<Disconnection> {
        self.connection().disconnection.borrow().clone()
    }

    /// Returns once the agent can write nothing more for this run, nor start a command. Those that
    /// it has started are for `Commands::end_all`.
    pub async fn leave(&self) {
        let connection = self.connection();
        self.refuse_commands();
        let opening = self.opening.lock().take();
        let is_open = opening.as_ref().is_some_and(|opening| opening.peek().is_some());
        let is_quiet = !self.is_busy.load(Ordering::Relaxed)
            || self.stop(wit::StopScope::Everything).await.is_ok();
        if !self.link.is_shared {
            if is_open && is_quiet {
                release(self.link.clone(), self.run).await;
            }
            connection.kill("its run is over").await;
        } else if !is_quiet {
            // A true lease matters more than the other runs' progress.
            connection.kill("it did not confirm that another run had stopped").await;
        } else if let Some(opening) = opening {
            // No prompt follows an open that is slow, so it may finish after the lease is gone.
            let (link, run) = (self.link.clone(), self.run);
            let released = tokio::spawn(opening.then(move |_| release(link, run)));
            let _ = tokio::time::timeout(STOP_LIMIT, released).await;
            if connection.stop.is_cancelled() {
                connection.closed().await;
            }
        }
        connection.gather_deadlines();
        connection.state.lock().listeners.remove(&self.run);
    }

    fn refuse_commands(&self) {
        let state = &mut *self.connection().state.lock();
        if let Some((commands, shell)) = state.commands.remove(&self.run).zip(state.shell.as_ref())
        {
            shell.dismiss(&commands);
        }
    }

    async fn work(&self, command: impl Into<Command>) -> Result<wit::Answer> {
        self.is_busy.store(true, Ordering::Relaxed);
        self.connection().call(Some(self.run), command).await
    }

    async fn command(&self, action: Action) -> Result<wit::Answer> {
        self.connection().call_within(COMMAND_LIMIT, Some(self.run), action).await
    }

    fn connection(&self) -> &Connection {
        &self.link.connection
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.refuse_commands();
        self.connection().gather_deadlines();
    }
}

async fn release(link: Arc<Link>, run: u64) {
    if let Err(error) = link.connection.call_within(RELEASE_LIMIT, Some(run), Action::Release).await
    {
        tracing::info!("release: {error}");
    }
}
