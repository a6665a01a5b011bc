//! Leases across processes: all of a run's keys or none, served in order, with no polling.

mod claim;
mod clerk;
mod queue;
mod store;

use std::path::{Path, PathBuf};
use std::sync::{Arc, mpsc};

pub use claim::{Claim, Mode};
use clerk::{Clerk, Order};
use parking_lot::Mutex;
pub use queue::{Blocker, Queue};
use tokio::sync::oneshot;

use crate::error::{Code, Error, Result};
use crate::owner::Address;

/// The most blockers that are named for one waiter.
const MAX_BLOCKERS: usize = 12;

/// This process's side of the lease database. Its owner's socket must call [`Leases::wake`]
/// for every connection that closes without a word.
#[derive(Clone)]
pub struct Leases {
    /// Each request sends three orders at most, and the bridge bounds its requests.
    orders: mpsc::Sender<Order>,
    queue: Arc<Mutex<Queue>>,
}

/// What a run asks for.
pub struct Request {
    pub run_id: String,
    pub claims: Vec<Claim>,
    pub slot: Option<Slot>,
}

/// At most `limit` requests of this process hold the same `pool` at once.
#[derive(Clone)]
pub struct Slot {
    pub pool: String,
    pub limit: usize,
}

/// A place in the queue, and then the lease itself. Dropping it gives up either.
pub struct Lease {
    leases: Leases,
    run_id: String,
    grant: Option<oneshot::Receiver<Result<()>>>,
    released: bool,
}

impl Leases {
    pub fn start(database: PathBuf, owner: Address) -> Self {
        let (orders, received) = mpsc::channel();
        let leases = Self { orders, queue: Arc::default() };
        let clerk = Clerk::new(database, owner, leases.clone());
        std::thread::spawn(move || clerk.serve(&received));
        leases
    }

    /// Returns once the request has its place in the order of all processes.
    pub async fn request(&self, request: Request) -> Result<Lease> {
        let (granted, grant) = oneshot::channel();
        let run_id = request.run_id.clone();
        let mut lease = Lease { leases: self.clone(), run_id, grant: Some(grant), released: false };
        self.order(|done| Order::Request { request, granted, done }).await?;
        if let Some(outcome) = lease.grant.as_mut().and_then(|grant| grant.try_recv().ok()) {
            lease.grant = None;
            outcome?;
        }
        Ok(lease)
    }

    /// Has the queue looked at again, as another process has changed it.
    pub fn wake(&self) {
        let _ = self.orders.send(Order::Look(None));
    }

    pub fn blockers(&self, run_id: &str) -> Vec<Blocker> {
        self.queue.lock().blockers(run_id, MAX_BLOCKERS)
    }

    /// Another run that holds what this claim needs, as of now.
    pub async fn other_holder(&self, run_id: &str, claim: Claim) -> Result<Option<Blocker>> {
        self.order(|done| Order::Look(Some(done))).await?;
        Ok(self.queue.lock().holders_against(&[claim]).find(|holder| holder.run_id != run_id))
    }

    async fn order(&self, order: impl FnOnce(clerk::Done) -> Order) -> Result<()> {
        let (done, outcome) = oneshot::channel();
        let _ = self.orders.send(order(done));
        outcome.await.unwrap_or_else(|_| Err(clerk_gone()))
    }
}

impl Lease {
    pub fn is_held(&self) -> bool {
        self.grant.is_none()
    }

    pub async fn granted(&mut self) -> Result<()> {
        let Some(grant) = &mut self.grant else { return Ok(()) };
        grant.await.unwrap_or_else(|_| Err(clerk_gone()))?;
        self.grant = None;
        Ok(())
    }

    /// Adds a key that nobody else can know yet, such as a new thread's.
    pub async fn extend(&self, claim: Claim) -> Result<()> {
        self.leases.order(|done| Order::Extend { run_id: self.run_id.clone(), claim, done }).await
    }

    /// After an error the release is tried again until the database takes it.
    pub async fn release(mut self) -> Result<()> {
        self.released = true;
        self.leases.order(|done| Order::Release(self.run_id.clone(), Some(done))).await
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if !self.released {
            let _ = self.leases.orders.send(Order::Release(self.run_id.clone(), None));
        }
    }
}

/// What the database holds, without the requests of owners that have died.
pub fn read(database: &Path) -> Result<Queue> {
    if !database.exists() {
        return Ok(Queue::default());
    }
    let table = store::Store::open(database).and_then(|mut store| store.read());
    let store::Table { mut queue, mut owners } =
        table.map_err(|cause| unusable(database, &cause))?;
    owners.retain(|_, owner| !clerk::has_died(owner));
    queue.entries.retain(|entry| owners.contains_key(&entry.owner_id));
    Ok(queue)
}

/// What stands in the way of another process's waiter.
pub fn blockers_in(database: &Path, run_id: &str) -> Vec<Blocker> {
    read(database).map(|queue| queue.blockers(run_id, MAX_BLOCKERS)).unwrap_or_default()
}

fn unusable(database: &Path, cause: &anyhow::Error) -> Error {
    Code::ResourceBusy.error(format_args!(
        "the lease database {} cannot be used, so it grants nothing: {cause}. Unlock it or make \
         it writable; if it is corrupt, stop all bridges and delete it",
        database.display()
    ))
}

fn clerk_gone() -> Error {
    Code::Internal.error("the lease thread has stopped; restart the bridge")
}
