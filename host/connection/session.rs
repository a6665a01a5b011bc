//! One run's place on a connection: its commands, and leaving so that nothing can still write.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures::FutureExt;
use futures::future::{BoxFuture, Shared};
use parking_lot::Mutex;

use super::{COMMAND_LIMIT, Closure, Connection, Link, Listener, OPEN_LIMIT, answer_of};
use crate::error::Result;
use crate::plugins::wit::{self, Action};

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
            run
        };
        Self {
            link: Arc::new(link),
            run,
            opening: Mutex::default(),
            is_busy: AtomicBool::new(false),
        }
    }

    pub async fn open(&self, request: wit::SessionRequest) -> Result<wit::Opened> {
        let (link, run) = (self.link.clone(), Some(self.run));
        let opening = async move {
            link.connection.call_within(OPEN_LIMIT, run, Action::Open(request)).await
        };
        let opening = self.opening.lock().insert(opening.boxed().shared()).clone();
        answer_of!(self.connection(), opening, Opened)
    }

    pub async fn prompt(&self, turn: wit::Turn) -> Result<wit::Outcome> {
        let outcome = answer_of!(self.connection(), self.work(Action::Prompt(turn)), Outcome)?;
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

    pub fn closure(&self) -> Option<Closure> {
        self.connection().closure.borrow().clone()
    }

    /// Returns once nothing of this run can write. On a shared connection, what its tools left
    /// behind is known by its working directory, which `is_own` judges.
    pub async fn leave(&self, is_own: impl Fn(&Path) -> bool + Send + 'static) {
        let connection = self.connection();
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
            let tree = connection.state.lock().tree.clone();
            match tree {
                Some(_) if connection.stop.is_cancelled() => drop(connection.closed().await),
                Some(tree) => tree.sweep(is_own).await,
                None => {}
            }
        }
        connection.state.lock().listeners.remove(&self.run);
    }

    async fn work(&self, action: Action) -> Result<wit::Answer> {
        self.is_busy.store(true, Ordering::Relaxed);
        self.connection().call(Some(self.run), action).await
    }

    async fn command(&self, action: Action) -> Result<wit::Answer> {
        self.connection().call_within(COMMAND_LIMIT, Some(self.run), action).await
    }

    fn connection(&self) -> &Connection {
        &self.link.connection
    }
}

async fn release(link: Arc<Link>, run: u64) {
    if let Err(error) = link.connection.call_within(RELEASE_LIMIT, Some(run), Action::Release).await
    {
        tracing::debug!("release: {error}");
    }
}
