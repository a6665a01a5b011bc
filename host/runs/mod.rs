//! The bridge's core: what the nine tools do, whoever calls them.

mod approvals;
mod backends;
mod branch;
mod close;
mod confinement;
mod context;
mod control;
mod conversation;
mod errands;
mod live;
mod mcp_servers;
mod opening;
mod peers;
mod plan;
mod recover;
pub mod requests;
mod start;
mod supervision;
#[cfg(test)]
mod tests;
mod turns;
mod validation;
mod views;
mod watch;

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use live::{LiveRun, Stop};
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
pub use turns::MAX_PROMPT_BYTES;

use crate::connection::Pool;
use crate::deployments::Deployments;
use crate::error::{Code, Result};
use crate::journal::Journal;
use crate::leases::Leases;
use crate::owner::Owner;
use crate::plugins::Plugins;
use crate::record::Record;
use crate::settings::Settings;

const MAX_UNFINISHED_RUNS: usize = 4096;
/// Clients send SIGKILL sooner than this, and the keepers need no help.
const CLOSE_LIMIT: Duration = Duration::from_secs(2);

/// It runs on a single-threaded runtime, so nothing changes between two awaits.
pub struct Bridge {
    pub settings: Arc<Settings>,
    pub plugins: Plugins,
    pub journal: Journal,
    pool: Pool,
    deployments: Deployments,
    presence: Mutex<Option<Arc<Presence>>>,
    /// Chosen with `agent-config`.
    selected: Mutex<Option<String>>,
    live: Mutex<HashMap<String, Arc<LiveRun>>>,
    /// Finished runs that the journal could not take.
    unsaved: Mutex<VecDeque<Record>>,
    room: Arc<Semaphore>,
    tasks: TaskTracker,
    closing: CancellationToken,
}

/// What makes this bridge known to others. Start-up has no side effects, so it is made on first use.
struct Presence {
    owner: Owner,
    leases: Leases,
}

impl Bridge {
    pub fn new(settings: Settings) -> Arc<Self> {
        let settings = Arc::new(settings);
        Arc::new(Self {
            plugins: Plugins::new(settings.clone()),
            journal: Journal::new(settings.journal_file()),
            pool: Pool::new(settings.clone()),
            deployments: Deployments::new(settings.clone()),
            presence: Mutex::default(),
            selected: Mutex::default(),
            live: Mutex::default(),
            unsaved: Mutex::default(),
            room: Arc::new(Semaphore::new(MAX_UNFINISHED_RUNS)),
            tasks: TaskTracker::new(),
            closing: CancellationToken::new(),
            settings,
        })
    }

    /// Ends every run as interrupted, and every process. Call it before the program exits.
    pub async fn shut_down(&self) {
        self.closing.cancel();
        self.live_runs().iter().for_each(|run| run.stop(Stop::BridgeClosing));
        self.tasks.close();
        let everything = async {
            tokio::join!(self.pool.close(), self.tasks.wait());
            tokio::join!(self.deployments.leave(), self.store_unsaved());
        };
        if tokio::time::timeout(CLOSE_LIMIT, everything).await.is_ok() {
            self.presence.lock().iter().for_each(|presence| presence.owner.remove_files());
        }
    }

    fn presence(self: &Arc<Self>) -> Result<Arc<Presence>> {
        let mut presence = self.presence.lock();
        if let Some(presence) = &*presence {
            return Ok(presence.clone());
        }
        let created = Owner::create(&self.settings.owners_directory());
        let (owner, listener) = created.map_err(|cause| Code::Internal.error(cause))?;
        let leases = Leases::start(self.settings.lease_database.clone(), owner.address.clone());
        tokio::spawn(peers::serve(self.clone(), listener, leases.clone()));
        Ok(presence.insert(Arc::new(Presence { owner, leases })).clone())
    }

    fn live_run(&self, run_id: &str) -> Option<Arc<LiveRun>> {
        self.live.lock().get(run_id).cloned()
    }

    fn live_runs(&self) -> Vec<Arc<LiveRun>> {
        self.live.lock().values().cloned().collect()
    }
}

fn new_id(prefix: &str) -> String {
    format!("{prefix}_{}", &uuid::Uuid::new_v4().simple().to_string()[..20])
}
