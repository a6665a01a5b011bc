//! Places runs and queries on connections, and closes those that nobody uses.

use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot, watch};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::driver::{self, Surroundings};
use super::{COMMAND_LIMIT, Command, Connection, answer_of};
use crate::error::Result;
use crate::owner::Owner;
use crate::plugins::manifest::Sharing;
use crate::plugins::{Backend, wit};
use crate::process::lineage::Mark;
use crate::sandbox::Commands;
use crate::settings::Settings;

/// A server costs seconds to start, and hundreds of megabytes to keep.
const SHARED_IDLE_LIMIT: Duration = Duration::from_secs(120);
const QUEUED_CALLS: usize = 16;

pub struct Pool {
    settings: Arc<Settings>,
    shared: Mutex<Vec<Weak<Connection>>>,
    stop: CancellationToken,
    tasks: TaskTracker,
}

/// What decides whether a connection can be shared.
pub struct Placement<'a> {
    /// Whose leases its processes work under.
    pub owner: &'a Owner,
    pub commands: Option<Arc<Commands>>,
    pub alone: bool,
}

/// One use of a connection, which stays open while it has any.
pub struct Link {
    pub(super) connection: Arc<Connection>,
    pub(super) is_shared: bool,
    pub(super) commands: Option<Arc<Commands>>,
}

impl<'a> Placement<'a> {
    pub fn anywhere(owner: &'a Owner) -> Self {
        Self { owner, commands: None, alone: false }
    }
}

impl Pool {
    pub fn new(settings: Arc<Settings>) -> Self {
        Self {
            settings,
            shared: Mutex::default(),
            stop: CancellationToken::new(),
            tasks: TaskTracker::new(),
        }
    }

    /// A run's connection. `alone` keeps what it loads or reaches from other runs.
    pub fn link_run(
        &self,
        backend: &Arc<Backend>,
        owner: &Owner,
        commands: &Arc<Commands>,
        alone: bool,
    ) -> Link {
        let alone = alone || commands.needs_own_process();
        self.link(backend, Placement { owner, commands: Some(commands.clone()), alone })
    }

    pub fn link(&self, backend: &Arc<Backend>, placement: Placement) -> Link {
        let commands = placement.commands.clone();
        if placement.alone || backend.manifest().sharing != Sharing::Shared {
            return Link::new(self.connect(backend, placement, Duration::ZERO), false, commands);
        }
        let mut shared = self.shared.lock();
        shared.retain(|known| known.upgrade().is_some_and(|known| !known.stop.is_cancelled()));
        let mut open = shared.iter().filter_map(Weak::upgrade);
        let connection =
            open.find(|open| Arc::ptr_eq(&open.backend, backend)).unwrap_or_else(|| {
                let connection =
                    self.connect(backend, Placement::anywhere(placement.owner), SHARED_IDLE_LIMIT);
                shared.push(Arc::downgrade(&connection));
                connection
            });
        Link::new(connection, true, commands)
    }

    /// Ends every backend, and waits until all their processes are gone.
    pub async fn close(&self) {
        self.stop.cancel();
        self.tasks.close();
        self.tasks.wait().await;
    }

    fn connect(
        &self,
        backend: &Arc<Backend>,
        placement: Placement,
        idle_limit: Duration,
    ) -> Arc<Connection> {
        let (calls, received) = mpsc::channel(QUEUED_CALLS);
        let connection = Arc::new(Connection {
            backend: backend.clone(),
            calls,
            state: Mutex::default(),
            stop: self.stop.child_token(),
            disconnection: watch::Sender::new(None),
            links: watch::Sender::new(0),
            deadlines: watch::Sender::default(),
        });
        let nonce = uuid::Uuid::new_v4().simple().to_string()[..16].to_owned();
        let run_id = placement.commands.as_deref().map(Commands::run_id);
        let surroundings = Surroundings {
            settings: self.settings.clone(),
            mark: Mark::new(&placement.owner.address.id, run_id.unwrap_or(&nonce)),
            owner_lock: placement.owner.lock.clone(),
            scratch: placement.owner.scratch_directory(),
            sole: placement.commands,
            nonce,
        };
        let served = connection.clone();
        self.tasks.spawn(async move {
            let idle = served.stop.run_until_cancelled(stop_when_idle(&served, idle_limit));
            tokio::join!(idle, Box::pin(driver::serve(&served, surroundings, received)));
        });
        connection
    }
}

async fn stop_when_idle(connection: &Connection, limit: Duration) {
    let mut links = connection.links.subscribe();
    loop {
        let _ = links.wait_for(|links| *links == 0).await;
        if tokio::time::timeout(limit, links.changed()).await.is_err() {
            return connection.stop.cancel();
        }
    }
}

impl Link {
    fn new(connection: Arc<Connection>, is_shared: bool, commands: Option<Arc<Commands>>) -> Self {
        connection.links.send_modify(|links| *links += 1);
        Self { connection, is_shared, commands }
    }

    pub async fn probe(&self) -> Result<wit::Probed> {
        answer_of!(self.connection, self.query(wit::Action::Probe), Probed)
    }

    pub async fn set_up(&self) -> Result<String> {
        answer_of!(self.connection, self.query(wit::Action::SetUp), Text)
    }

    pub async fn list_sessions(&self, query: wit::SessionQuery) -> Result<Vec<wit::Session>> {
        answer_of!(self.connection, self.query(wit::Action::ListSessions(query)), Sessions)
    }

    pub async fn find_session(&self, thread_id: &str) -> Result<wit::Session> {
        answer_of!(self.connection, self.query(wit::Action::FindSession(thread_id.into())), Session)
    }

    pub async fn list_models(&self, cwd: String) -> Result<Vec<wit::ListedModel>> {
        let (sender, mut models) = oneshot::channel();
        let name = wit::LIST_MODELS.into();
        let command = Command {
            action: wit::Action::Other(wit::Extension { name, data: String::new() }),
            detail: Some(wit::Detail::Models(wit::ModelQuery { cwd, extra: String::new() })),
            models: Some(sender),
        };
        self.query(command).await?;
        models.try_recv().map_err(|_| self.connection.senseless())
    }

    async fn query(&self, command: impl Into<Command>) -> Result<wit::Answer> {
        self.connection.call_within(COMMAND_LIMIT, None, command).await
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.connection.links.send_modify(|links| *links -= 1);
    }
}
