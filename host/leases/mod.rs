//! Leases across processes: all of a run's keys or none, served in order.

mod claim;
mod copies;
mod queue;
mod request;
mod store;
#[cfg(test)]
#[cfg(target_os = "linux")]
mod tests;
mod worker;

use std::path::{Path, PathBuf};
use std::sync::{Arc, mpsc};
use std::time::Duration;

pub use claim::{Claim, Mode};
use parking_lot::Mutex;
pub use queue::{Blocker, Queue, Slot};
pub use request::Request;
use store::Store;
use tokio::sync::oneshot;
use worker::{Extension, Order, Worker};

use crate::error::{Code, Error, Result, refuse};
use crate::owner::{Address, Liveness};
use crate::settings::Settings;
use crate::sqlite;

/// The most blockers that are named for one waiter.
const MAX_BLOCKERS: usize = 12;
/// How long a person's release waits for what the owner left running to be ended.
const LEFTOVERS_LIMIT: Duration = Duration::from_secs(5);

/// This process's side of the lease database. Its owner's socket must call [`Leases::wake`]
/// for every connection that closes without a word.
#[derive(Clone)]
pub struct Leases {
    owner: Arc<Address>,
    /// Each request sends a few orders, and the bridge bounds its requests.
    orders: mpsc::Sender<Order>,
    /// As of the worker's last transaction.
    queue: Arc<Mutex<Arc<Queue>>>,
}

/// A place in the queue, and then the lease itself. Dropping it gives up either.
pub struct Lease {
    leases: Leases,
    run_id: String,
    grant: Option<oneshot::Receiver<Result<()>>>,
    is_held: bool,
    releases_on_drop: bool,
}

impl Leases {
    pub fn start(database: PathBuf, owner: Address) -> Self {
        let (orders, received) = mpsc::channel();
        let leases = Self { owner: Arc::new(owner), orders, queue: Arc::default() };
        let worker = Worker::new(database, leases.clone());
        std::thread::spawn(move || worker.serve(&received));
        leases
    }

    /// Returns once the request has its place in the order of all processes.
    pub async fn request(&self, request: Request) -> Result<Lease> {
        let (entry, (granted, mut grant)) = (request.into_entry(&self.owner), oneshot::channel());
        let (leases, run_id) = (self.clone(), entry.run_id.clone());
        let mut lease =
            Lease { leases, run_id, grant: None, is_held: false, releases_on_drop: true };
        let placed = self.order(|done| Order::Request { entry, granted, done }).await;
        let early = grant.try_recv();
        // The worker took no such request, so the id may be another lease's.
        lease.releases_on_drop = early != Err(oneshot::error::TryRecvError::Closed);
        placed?;
        match early {
            Ok(outcome) => lease.is_held = outcome.map(|()| true)?,
            Err(_) => lease.grant = Some(grant),
        }
        Ok(lease)
    }

    /// Has the queue looked at again, as another process has changed it.
    pub fn wake(&self) {
        let _ = self.orders.send(Order::Look(None));
    }

    pub fn blockers(&self, run_id: &str) -> Vec<Blocker> {
        self.queue().blockers(run_id, MAX_BLOCKERS)
    }

    /// Another run that holds what this claim needs, as of now.
    pub async fn other_holder(&self, run_id: &str, claim: Claim) -> Result<Option<Blocker>> {
        self.order(|done| Order::Look(Some(done))).await?;
        let wanted = Request::new(run_id, vec![claim]).into_entry(&self.owner);
        Ok(self.queue().holders_against(&wanted).next())
    }

    fn queue(&self) -> Arc<Queue> {
        self.queue.lock().clone()
    }

    async fn order(&self, order: impl FnOnce(worker::Done) -> Order) -> Result<()> {
        let (done, outcome) = oneshot::channel();
        let _ = self.orders.send(order(done));
        outcome.await.unwrap_or_else(|_| Err(worker_gone()))
    }
}

impl Lease {
    pub fn is_held(&self) -> bool {
        self.is_held
    }

    pub async fn granted(&mut self) -> Result<()> {
        if let Some(grant) = &mut self.grant {
            let outcome = grant.await.unwrap_or_else(|_| Err(worker_gone()));
            (self.grant, self.is_held) = (None, outcome.is_ok());
            return outcome;
        }
        if !self.is_held {
            refuse!(ResourceBusy, "the lease has already been refused");
        }
        Ok(())
    }

    /// Adds a key at once, such as a new thread's, unless another run holds it.
    pub async fn extend(&self, claim: Claim) -> Result<()> {
        let run_id = self.run_id.clone();
        self.leases.order(|done| Order::Extend(Extension { run_id, claim, done })).await
    }

    /// After an error the release is tried again until the database takes it.
    pub async fn release(mut self) -> Result<()> {
        self.releases_on_drop = false;
        self.leases.order(|done| Order::Release(self.run_id.clone(), Some(done))).await
    }

    /// Leaves it held until this owner is gone, for when a process may still write under it.
    /// A place in the queue is given up.
    pub fn keep(mut self) {
        self.releases_on_drop = !self.is_held;
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if self.releases_on_drop {
            let _ = self.leases.orders.send(Order::Release(self.run_id.clone(), None));
        }
    }
}

/// Every process's requests, without those of owners that have died.
pub async fn stored(settings: &Settings) -> Result<Queue> {
    with_store(settings, |_, queue| Ok(without_the_dead(queue))).await
}

/// What stands in the way of another process's waiter.
pub async fn stored_blockers(settings: &Settings, run_id: &str) -> Vec<Blocker> {
    stored(settings).await.map(|queue| queue.blockers(run_id, MAX_BLOCKERS)).unwrap_or_default()
}

/// The same with them. A dead owner's lease is in force until what it left running has ended.
pub async fn stored_with_the_dead(settings: &Settings) -> Result<Queue> {
    with_store(settings, |_, queue| Ok(queue)).await
}

/// Frees all of an owner's leases, on a person's word that it has ended.
pub async fn release_owner(settings: &Settings, owner: Address) -> Result<()> {
    if owner.liveness() == Liveness::Alive {
        refuse!(RunActive, "its bridge (pid {}) is alive; cancel the run, or end it", owner.pid);
    }
    if owner.liveness() == Liveness::Dead || owner.declare_dead().is_ok() {
        let _ = tokio::time::timeout(LEFTOVERS_LIMIT, owner.gone()).await;
    }
    with_store(settings, move |store, _| {
        let edit = store.edit()?;
        edit.remove_owner(&owner.id)?;
        copies::remove_all(&owner);
        edit.commit()
    })
    .await
}

/// Reads the queue, creating no file, and goes on with it off the runtime's thread.
async fn with_store<T: Send + 'static>(
    settings: &Settings,
    work: impl FnOnce(&mut Store, Queue) -> anyhow::Result<T> + Send + 'static,
) -> Result<T> {
    let (database, owners) = (settings.lease_database.clone(), settings.owners_directory());
    let outcome = tokio::task::spawn_blocking(move || {
        let mut store = Store::new(database.clone());
        let mut queue = if database.exists() { store.read()? } else { Queue::default() };
        for copy in copies::lost(&database, &owners, &queue) {
            queue.put(&copy.owner, copy.entry);
        }
        work(&mut store, queue)
    });
    let outcome = outcome.await.unwrap_or_else(|panic| Err(panic.into()));
    outcome.map_err(|cause| unusable(&settings.lease_database, &cause))
}

fn without_the_dead(mut queue: Queue) -> Queue {
    queue.owners.retain(|_, owner| owner.liveness() != Liveness::Dead);
    queue.entries.retain(|entry| queue.owners.contains_key(&entry.owner_id));
    queue
}

fn unusable(database: &Path, cause: &anyhow::Error) -> Error {
    let remedy = match cause.is::<sqlite::Refusal>() {
        true => "",
        false => ". Unlock it or make it writable; if it is corrupt, delete it",
    };
    Code::ResourceBusy.error(format_args!(
        "the lease database {} cannot be used, so it grants nothing: {cause}{remedy}",
        database.display()
    ))
}

fn worker_gone() -> Error {
    Code::Internal.error("the lease thread has stopped; restart the bridge")
}
