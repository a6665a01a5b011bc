//! The bridge's core: what the nine tools do, whoever calls them.
//!
//! `plan` makes a request into a spec. A `task` performs what the run's `life` asks for. The
//! `registry` finds a run, here or in another process. `calls` has a file for each tool.

pub mod backends;
pub mod calls;
pub mod detach;
mod handle;
mod life;
mod maintenance;
mod notify;
mod plan;
mod registry;
pub mod requests;
mod spending;
mod task;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

pub use life::MAX_PROMPT_BYTES;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use self::registry::Registry;
use crate::connection::Pool;
use crate::deployments::Deployments;
use crate::error::{Code, Result};
use crate::journal::{Journal, Threads};
use crate::leases::Leases;
use crate::owner::Owner;
use crate::plugins::Plugins;
use crate::settings::Settings;

/// Clients send SIGKILL sooner than this, and the keepers need no help.
const CLOSE_LIMIT: Duration = Duration::from_secs(2);

/// The parts that calls and runs work with. It runs on a runtime with one thread.
pub struct Bridge {
    pub settings: Arc<Settings>,
    pub plugins: Plugins,
    pub journal: Journal,
    pub registry: Registry,
    threads: Threads,
    pool: Pool,
    deployments: Deployments,
    ownership: Mutex<Option<Arc<Ownership>>>,
    /// The backend that was chosen with `agent-config`.
    selected: Mutex<Option<String>>,
    told: calls::Told,
    starts: AtomicU64,
    tasks: TaskTracker,
    closing: CancellationToken,
}

/// This bridge as others know it. Start-up has no side effects, so it is made on first use.
struct Ownership {
    owner: Owner,
    leases: Leases,
}

impl Bridge {
    pub fn new(settings: Settings) -> Arc<Self> {
        let settings = Arc::new(settings);
        let journal = Journal::new(settings.journal_file());
        Arc::new(Self {
            plugins: Plugins::new(settings.clone()),
            registry: Registry::new(journal.clone(), settings.clone()),
            threads: Threads::new(settings.threads_directory(), journal.clone()),
            pool: Pool::new(settings.clone()),
            deployments: Deployments::new(settings.clone()),
            ownership: Mutex::default(),
            selected: Mutex::default(),
            told: calls::Told::default(),
            starts: AtomicU64::new(0),
            tasks: TaskTracker::new(),
            closing: CancellationToken::new(),
            journal,
            settings,
        })
    }

    /// Ends every run as interrupted, and every process. Call it before the program exits.
    pub async fn shut_down(&self) {
        self.closing.cancel();
        self.tasks.close();
        let everything = async {
            tokio::join!(self.pool.close(), self.tasks.wait());
            self.deployments.leave().await;
        };
        if tokio::time::timeout(CLOSE_LIMIT, everything).await.is_ok() {
            self.ownership.lock().iter().for_each(|ownership| ownership.owner.remove_files());
        }
    }

    fn ownership(self: &Arc<Self>) -> Result<Arc<Ownership>> {
        let mut ownership = self.ownership.lock();
        if let Some(ownership) = &*ownership {
            return Ok(ownership.clone());
        }
        let created = Owner::create(&self.settings.owners_directory());
        let (owner, listener) = created.map_err(|cause| Code::Internal.error(cause))?;
        let leases = Leases::start(self.settings.lease_database.clone(), owner.address.clone());
        tokio::spawn(calls::serve_peers(self.clone(), listener, leases.clone()));
        Ok(ownership.insert(Arc::new(Ownership { owner, leases })).clone())
    }
}

fn new_id(prefix: &str) -> String {
    format!("{prefix}_{}", &uuid::Uuid::new_v4().simple().to_string()[..20])
}
