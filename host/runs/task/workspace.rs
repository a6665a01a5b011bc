//! What a run holds: its leases, and the processes that work under them.

use std::sync::Arc;

use crate::connection::Session;
use crate::deployments::Hold;
use crate::error::{Code, Result};
use crate::leases::Lease;
use crate::sandbox::Commands;

/// It gives the leases up only once no process is left. Dropped sooner, as by a panic, it leaves
/// them held until this bridge and all that it started are gone.
#[derive(Default)]
pub struct Workspace {
    pub lease: Option<Lease>,
    pub model_server: Option<Hold>,
    commands: Option<Arc<Commands>>,
    session: Option<Arc<Session>>,
    may_have_processes: bool,
}

impl Workspace {
    pub fn new(lease: Option<Lease>) -> Self {
        let mut workspace = Self::default();
        workspace.lease = lease;
        workspace
    }

    pub fn lease(&self) -> Result<&Lease> {
        self.lease.as_ref().ok_or_else(|| missing("leases"))
    }

    pub fn commands(&self) -> Result<&Arc<Commands>> {
        self.commands.as_ref().ok_or_else(|| missing("sandbox"))
    }

    pub fn session(&self) -> Result<&Arc<Session>> {
        self.session.as_ref().ok_or_else(|| missing("session"))
    }

    pub fn hold_commands(&mut self, commands: Arc<Commands>) {
        (self.commands, self.may_have_processes) = (Some(commands), true);
    }

    pub fn hold_session(&mut self, session: Arc<Session>) {
        (self.session, self.may_have_processes) = (Some(session), true);
    }

    /// An error means that a process may live.
    pub async fn end_processes(&mut self) -> Result<()> {
        if let Some(session) = self.session.take() {
            session.leave().await;
        }
        if let Some(commands) = &self.commands {
            commands.end_all().await?;
        }
        self.may_have_processes = false;
        Ok(())
    }

    pub async fn release(&mut self) -> Result<()> {
        if self.may_have_processes {
            self.end_processes().await?;
        }
        self.commands = None;
        let released = match self.lease.take() {
            Some(lease) => lease.release().await,
            None => Ok(()),
        };
        self.model_server = None;
        released
    }
}

impl Drop for Workspace {
    fn drop(&mut self) {
        if let Some(lease) = self.lease.take_if(|_| self.may_have_processes) {
            lease.keep();
        }
    }
}

fn missing(what: &str) -> crate::error::Error {
    Code::Internal.error(format_args!("the run has no {what}; the bridge has a bug"))
}
