//! The thread that keeps the database in step with what this process wants.
//!
//! It sleeps until it gets an order, another bridge wakes it, an owner ends or a waiter expires.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::Duration;

use anyhow::ensure;
use tokio::runtime::Handle;
use tokio::sync::oneshot;

use super::queue::{Entry, Queue};
use super::store::{Edit, Store};
use super::{Claim, Leases, copies, unusable};
use crate::error::{Code, Result};
use crate::owner::{Address, Liveness, socket};
use crate::process::lineage;
use crate::{clock, sqlite};

/// A wake-up is lost if its sender is stopped, or the socket or the database is deleted. So
/// whoever waits behind another process, and has heard nothing for this long, looks by itself.
const SILENCE_LIMIT: Duration = Duration::from_secs(5);
/// The same for one that is not next in line.
const DISTANT_SILENCE_LIMIT: Duration = Duration::from_secs(60);
const RETRY_AFTER_ERROR: Duration = Duration::from_secs(1);

pub type Done = oneshot::Sender<Result<()>>;

pub enum Order {
    Request {
        entry: Entry,
        granted: Done,
        done: Done,
    },
    Extend(Extension),
    Release(String, Option<Done>),
    /// That owner, and all that it started, is gone.
    Reclaim(Address),
    Look(Option<Done>),
}

pub struct Extension {
    pub run_id: String,
    pub claim: Claim,
    pub done: Done,
}

pub struct Worker {
    database: PathBuf,
    leases: Leases,
    runtime: Handle,
    queue: Queue,
    /// The database's revision when `queue` was read. `None` if `queue` cannot be trusted.
    revision: Option<i64>,
    /// Owners whose end is being waited for.
    watched: HashSet<String>,
    own: HashMap<String, Own>,
    arrivals: u64,
    /// These two wait for a transaction that succeeds.
    changed: Vec<String>,
    dead_owners: Vec<Address>,
    /// This waits for the next attempt only.
    extensions: Vec<Extension>,
    /// Who is told how the next attempt went.
    callers: Vec<Done>,
    /// One of its waiters has only holders in its way.
    is_next_in_line: bool,
    has_begun: bool,
    has_failed: bool,
}

/// A request of this process. It is the truth, which the database is made to follow.
struct Own {
    arrival: u64,
    entry: Entry,
    granted: Option<Done>,
}

impl Worker {
    pub fn new(database: PathBuf, leases: Leases) -> Self {
        Self {
            database,
            leases,
            runtime: Handle::current(),
            queue: Queue::default(),
            revision: None,
            watched: HashSet::new(),
            own: HashMap::new(),
            arrivals: 0,
            changed: Vec::new(),
            dead_owners: Vec::new(),
            extensions: Vec::new(),
            callers: Vec::new(),
            is_next_in_line: false,
            has_begun: false,
            has_failed: false,
        }
    }

    pub fn serve(mut self, orders: &Receiver<Order>) {
        let mut store = Store::new(self.database.clone());
        loop {
            let first = match orders.recv_timeout(self.time_to_next_look()) {
                Ok(order) => order,
                Err(RecvTimeoutError::Timeout) => Order::Look(None),
                Err(RecvTimeoutError::Disconnected) => return,
            };
            std::iter::once(first).chain(orders.try_iter()).for_each(|order| self.note(order));
            let outcome = self.transact(&mut store).or_else(|cause| self.fail(&cause));
            self.has_failed = outcome.is_err();
            let unserved = self.extensions.drain(..).map(|extension| extension.done);
            for done in self.callers.drain(..).chain(unserved) {
                let _ = done.send(outcome.clone());
            }
        }
    }

    fn time_to_next_look(&self) -> Duration {
        let has_work = !self.own.is_empty() || (self.has_begun && !self.changed.is_empty());
        if self.has_failed && has_work {
            return RETRY_AFTER_ERROR;
        }
        if self.own.values().all(|own| own.entry.held) {
            return Duration::MAX;
        }
        let now_ms = clock::now_ms();
        let limit = if self.is_next_in_line { SILENCE_LIMIT } else { DISTANT_SILENCE_LIMIT };
        let until_news = |entry: &Entry| {
            let expiry = entry.rules.expires_at_ms.filter(|at| !entry.held && *at > now_ms);
            expiry.map_or(limit, |at| limit.min(Duration::from_millis(at - now_ms)))
        };
        let others = self.queue.entries.iter().filter(|entry| !self.is_own(entry));
        others.map(until_news).min().unwrap_or(Duration::MAX)
    }

    fn note(&mut self, order: Order) {
        match order {
            Order::Request { entry, granted, done } if self.own.contains_key(&entry.run_id) => {
                // First, as that is how the caller knows not to release the other's lease.
                drop(granted);
                let refusal = format_args!("{} already has a lease, or waits", entry.run_id);
                let _ = done.send(Err(Code::ResourceBusy.error(refusal)));
            }
            Order::Request { mut entry, granted, done } => {
                // Those ahead may be waiting for the very run that a nested bridge serves.
                entry.rules.overtakes |= !lineage::own().is_empty();
                self.arrivals += 1;
                self.changed.push(entry.run_id.clone());
                let own = Own { arrival: self.arrivals, entry, granted: Some(granted) };
                self.own.insert(own.entry.run_id.clone(), own);
                self.callers.push(done);
            }
            Order::Extend(extension) => self.extensions.push(extension),
            Order::Release(run_id, done) => {
                self.own.remove(&run_id);
                self.changed.push(run_id);
                self.callers.extend(done);
            }
            Order::Reclaim(owner) => self.dead_owners.push(owner),
            Order::Look(done) => self.callers.extend(done),
        }
    }

    fn transact(&mut self, store: &mut Store) -> anyhow::Result<()> {
        let is_reopened = !store.is_open();
        let edit = store.edit()?;
        self.has_begun = true;
        let revision = Some(edit.revision()?);
        if is_reopened || revision != self.revision {
            self.reload(&edit, is_reopened || self.revision.is_none())?;
            self.revision = revision;
        }
        for owner in &self.dead_owners {
            edit.remove_owner(&owner.id)?;
            copies::remove_all(owner);
            self.queue.remove_owner(&owner.id);
        }
        self.extend();
        self.refuse_deadlocks();
        let has_released = self.write_changes(&edit)?;
        let granted = self.grant(&edit)?;
        edit.commit()?;
        ensure!(store.is_open(), Replaced);
        if has_released || !granted.is_empty() || !self.dead_owners.is_empty() {
            self.wake_others();
        }
        self.conclude(&granted);
        self.watch_owners();
        Ok(())
    }

    fn fail(&mut self, cause: &anyhow::Error) -> Result<()> {
        let error = unusable(&self.database, cause);
        tracing::warn!("{error}");
        self.revision = None;
        // These pass, so those who already have their place keep waiting.
        if !cause.is::<Replaced>() && !cause.downcast_ref().is_some_and(sqlite::is_busy) {
            for (run_id, own) in self.own.extract_if(|_, own| !own.entry.held) {
                own.granted.map(|granted| granted.send(Err(error.clone())));
                self.changed.push(run_id);
            }
        }
        Err(error)
    }

    /// Reads the queue, and notes each of this process's requests that it has wrong.
    fn reload(&mut self, edit: &Edit, may_be_new: bool) -> anyhow::Result<()> {
        self.queue = edit.read()?;
        if may_be_new {
            let owners_directory = self.leases.owner.lock_file.parent().unwrap_or(Path::new(""));
            for copy in copies::lost(&self.database, owners_directory, &self.queue) {
                edit.put(&copy.owner, &copy.entry)?;
                self.queue.put(&copy.owner, copy.entry);
            }
        }
        let stored = self.queue.entries.iter().filter(|entry| self.is_own(entry));
        let mut stored: HashMap<_, _> = stored.map(|entry| (&entry.run_id, entry)).collect();
        let is_wrong = |own: &&Own| stored.remove(&own.entry.run_id) != Some(&own.entry);
        let wrong = self.own.values().filter(is_wrong).map(|own| (own.arrival, &own.entry.run_id));
        let wrong = BTreeMap::from_iter(wrong).into_values();
        self.changed.splice(0..0, wrong.chain(stored.into_keys()).cloned());
        Ok(())
    }

    /// Each watch takes a thread, so a live owner is watched only by those that it holds up.
    fn watch_owners(&mut self) {
        if self.queue.entries.iter().all(|entry| self.is_own(entry)) {
            return;
        }
        let (now_ms, entries) = (clock::now_ms(), self.queue.entries.iter().enumerate());
        let waiters = entries.filter(|(_, entry)| !entry.held && self.is_own(entry));
        let rivals = waiters.flat_map(|(place, _)| self.queue.next_in_the_way(place, now_ms));
        let rivals = Vec::from_iter(rivals.filter(|rival| !self.is_own(rival)));
        self.is_next_in_line = rivals.iter().any(|rival| rival.held);
        let in_the_way = HashSet::<&String>::from_iter(rivals.iter().map(|rival| &rival.owner_id));
        for owner in self.queue.owners.values() {
            if owner.id != self.leases.owner.id
                && !self.watched.contains(&owner.id)
                && (in_the_way.contains(&owner.id) || owner.liveness() == Liveness::Dead)
            {
                self.watched.insert(owner.id.clone());
                let (owner, orders) = (owner.clone(), self.leases.orders.clone());
                self.runtime.spawn(async move {
                    owner.gone().await;
                    let _ = orders.send(Order::Reclaim(owner));
                });
            }
        }
    }

    fn extend(&mut self) {
        for Extension { run_id, claim, done } in std::mem::take(&mut self.extensions) {
            let Some(own) = self.own.get_mut(&run_id) else { continue };
            let wanted = Entry { claims: vec![claim], ..own.entry.clone() };
            if let Some(holder) = self.queue.holders_against(&wanted).next() {
                let refusal = format_args!("{} is held by {}", holder.key, holder.run_id);
                let _ = done.send(Err(Code::ResourceBusy.error(refusal)));
                continue;
            }
            own.entry.claims.extend(wanted.claims);
            self.queue.put(&self.leases.owner, own.entry.clone());
            self.changed.push(run_id);
            self.callers.push(done);
        }
    }

    /// A run above this bridge keeps its lease until this bridge's work is done.
    fn refuse_deadlocks(&mut self) {
        let ancestors = lineage::own();
        self.own.retain(|run_id, own| {
            if ancestors.is_empty() || own.entry.held {
                return true;
            }
            let above = self.queue.holders_against(&own.entry).find(|holder| {
                ancestors.iter().any(|mark| mark.may_serve(&holder.owner_id, &holder.run_id))
            });
            let Some(holder) = above else { return true };
            let error = Code::ResourceBusy.error(format_args!(
                "{} is held by {}, above this bridge, so waiting for it could never end; \
                 use `worktree` or another directory",
                holder.key, holder.run_id
            ));
            own.granted.take().map(|granted| granted.send(Err(error)));
            self.changed.push(run_id.clone());
            false
        });
    }

    /// True if anything left the queue.
    fn write_changes(&mut self, edit: &Edit) -> anyhow::Result<bool> {
        let (owner, mut written) = (&self.leases.owner, HashSet::new());
        let mut has_released = false;
        for run_id in self.changed.iter().filter(|run_id| written.insert(*run_id)) {
            let entry = self.own.get(run_id).map(|own| &own.entry);
            match entry {
                Some(entry) if entry.held => copies::write(&self.database, owner, entry),
                _ => copies::remove(owner, run_id),
            }
            if let Some(entry) = entry {
                edit.put(owner, entry)?;
                self.queue.put(owner, entry.clone());
            } else {
                edit.remove_run(&owner.id, run_id)?;
                self.queue.entries.retain(|entry| !entry.is(&owner.id, run_id));
                has_released = true;
            }
        }
        if self.own.is_empty() && self.queue.owners.contains_key(&owner.id) {
            edit.remove_owner(&owner.id)?;
            self.queue.remove_owner(&owner.id);
        }
        Ok(has_released)
    }

    fn grant(&mut self, edit: &Edit) -> anyhow::Result<Vec<usize>> {
        let owner = &self.leases.owner;
        let granted = self.queue.grant(&owner.id, clock::now_ms());
        for entry in granted.iter().map(|place| &self.queue.entries[*place]) {
            // If this transaction fails, the next takes the copy back.
            self.changed.push(entry.run_id.clone());
            copies::write(&self.database, owner, entry);
            edit.put(owner, entry)?;
        }
        Ok(granted)
    }

    /// Acts on a transaction that has been stored.
    fn conclude(&mut self, granted: &[usize]) {
        self.changed.clear();
        for owner in self.dead_owners.drain(..) {
            self.watched.remove(&owner.id);
        }
        *self.leases.queue.lock() = self.queue.clone().into();
        for place in granted {
            if let Some(own) = self.own.get_mut(&self.queue.entries[*place].run_id) {
                own.entry.held = true;
                own.granted.take().map(|granted| granted.send(Ok(())));
            }
        }
    }

    /// A connection that says nothing is a wake-up.
    fn wake_others(&self) {
        let waiters = self.queue.entries.iter().filter(|entry| !entry.held && !self.is_own(entry));
        let owner_ids = HashSet::<&String>::from_iter(waiters.map(|entry| &entry.owner_id));
        for owner in owner_ids.into_iter().filter_map(|id| self.queue.owners.get(id)) {
            let path = owner.socket.clone();
            self.runtime.spawn(async move {
                let _ = tokio::time::timeout(SILENCE_LIMIT, socket::connect(&path)).await;
            });
        }
    }

    fn is_own(&self, entry: &Entry) -> bool {
        entry.owner_id == self.leases.owner.id
    }
}

#[derive(Debug, thiserror::Error)]
#[error("it was deleted or replaced during a write")]
struct Replaced;
