//! The thread that keeps the database in step with what this process wants.
//!
//! It sleeps until it gets an order, another bridge knocks, or an owner's lock comes free. The
//! only timers serve the Python bridge, which trusts heartbeats and wakes nobody, and a database
//! that has refused a write.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::PathBuf;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::Duration;

use tokio::runtime::Handle;
use tokio::sync::oneshot;

use super::queue::{Entry, Queue, Standing};
use super::store::{Edit, OwnerRow, Store};
use super::{Claim, Leases, Request, Slot, unusable};
use crate::error::{Code, Result};
use crate::owner::{Address, Liveness, socket};
use crate::process::{self, lineage};
use crate::{clock, sqlite};

/// The Python bridge drops an owner whose heartbeat is this old and whose pids are gone.
const STALE_HEARTBEAT_MS: u64 = 30_000;
const HEARTBEAT: Duration = Duration::from_secs(10);
/// While waiting behind an owner that will wake nobody.
const SLOW_CHECK: Duration = Duration::from_millis(500);
const RETRY_AFTER_ERROR: Duration = Duration::from_secs(1);
const KNOCK_LIMIT: Duration = Duration::from_secs(5);

pub type Done = oneshot::Sender<Result<()>>;

pub enum Order {
    Request {
        request: Request,
        granted: Done,
        done: Done,
    },
    Extend {
        run_id: String,
        claim: Claim,
        done: Done,
    },
    Release(String, Option<Done>),
    /// That owner, and all that it started, is gone.
    Reclaim(String),
    Look(Option<Done>),
}

pub struct Clerk {
    database: PathBuf,
    owner: Address,
    leases: Leases,
    runtime: Handle,
    store: Option<Store>,
    /// The database's version when `owners` and the shared queue were last read from it.
    version: Option<i64>,
    owners: BTreeMap<String, OwnerRow>,
    /// Owners whose death is being waited for.
    watched: HashSet<String>,
    own: HashMap<String, Own>,
    unwritten: Unwritten,
    has_failed: bool,
}

struct Own {
    entry: Entry,
    slot: Option<Slot>,
    granted: Option<Done>,
}

/// Kept until a transaction has stored it.
#[derive(Default)]
struct Unwritten {
    requests: Vec<String>,
    releases: Vec<String>,
    dead_owners: Vec<String>,
}

impl Clerk {
    pub fn new(database: PathBuf, owner: Address, leases: Leases) -> Self {
        Self {
            database,
            owner,
            leases,
            runtime: Handle::current(),
            store: None,
            version: None,
            owners: BTreeMap::new(),
            watched: HashSet::new(),
            own: HashMap::new(),
            unwritten: Unwritten::default(),
            has_failed: false,
        }
    }

    pub fn serve(mut self, orders: &Receiver<Order>) {
        loop {
            let first = match orders.recv_timeout(self.patience()) {
                Ok(order) => order,
                Err(RecvTimeoutError::Timeout) => Order::Look(None),
                Err(RecvTimeoutError::Disconnected) => return,
            };
            let batch = std::iter::once(first).chain(orders.try_iter());
            let waiting: Vec<Done> = batch.filter_map(|order| self.note(order)).collect();
            let outcome = self.synchronise();
            for done in waiting {
                let _ = done.send(outcome.clone());
            }
        }
    }

    fn patience(&self) -> Duration {
        let waits_on_silent_owner = || {
            let is_silent = |id: &String| *id != self.owner.id && !self.watched.contains(id);
            self.owners.keys().any(is_silent) && self.own.values().any(|own| !own.entry.held)
        };
        if self.has_failed && !(self.own.is_empty() && self.unwritten.releases.is_empty()) {
            RETRY_AFTER_ERROR
        } else if waits_on_silent_owner() {
            SLOW_CHECK
        } else if self.own.values().any(|own| own.entry.held) {
            HEARTBEAT
        } else {
            Duration::MAX
        }
    }

    fn note(&mut self, order: Order) -> Option<Done> {
        match order {
            Order::Request { request: Request { run_id, claims, slot }, granted, done } => {
                let owner_id = self.owner.id.clone();
                let entry = Entry { owner_id, run_id: run_id.clone(), claims, held: false };
                self.own.insert(run_id.clone(), Own { entry, slot, granted: Some(granted) });
                self.unwritten.requests.push(run_id);
                Some(done)
            }
            Order::Extend { run_id, claim, done } => {
                if let Some(own) = self.own.get_mut(&run_id) {
                    own.entry.claims.push(claim);
                    self.unwritten.requests.push(run_id);
                }
                Some(done)
            }
            Order::Release(run_id, done) => {
                if self.own.remove(&run_id).is_some() && self.store.is_some() {
                    self.unwritten.releases.push(run_id);
                }
                done
            }
            Order::Reclaim(owner_id) => {
                self.unwritten.dead_owners.push(owner_id);
                None
            }
            Order::Look(done) => done,
        }
    }

    fn synchronise(&mut self) -> Result<()> {
        let outcome = self.transact();
        self.has_failed = outcome.is_err();
        outcome.map_err(|cause| {
            let error = unusable(&self.database, &cause);
            tracing::warn!("{error}");
            self.version = None;
            // A lock may lift, so those who already have their place keep waiting.
            if !cause.downcast_ref().is_some_and(sqlite::is_busy) {
                for granted in self.own.values_mut().filter_map(|own| own.granted.take()) {
                    let _ = granted.send(Err(error.clone()));
                }
            }
            error
        })
    }

    fn transact(&mut self) -> anyhow::Result<()> {
        // If the file was deleted, other bridges are using a new one.
        let mut store = match self.store.take().filter(|_| self.database.exists()) {
            Some(store) => store,
            None => {
                self.version = None;
                Store::open(&self.database)?
            }
        };
        let shared = self.leases.queue.clone();
        let outcome = store.edit().and_then(|edit| {
            let mut queue = shared.lock();
            let has_removed = self.write_changes(&edit, &mut queue)?;
            let granted = self.grant(&edit, &mut queue)?;
            edit.commit()?;
            self.announce(&queue, &granted, has_removed);
            Ok(())
        });
        self.store = Some(store);
        outcome
    }

    /// True if anything left the queue.
    fn write_changes(&mut self, edit: &Edit, queue: &mut Queue) -> anyhow::Result<bool> {
        let version = Some(edit.version()?);
        if version != self.version {
            let table = edit.read()?;
            (*queue, self.owners, self.version) = (table.queue, table.owners, version);
            let own_entries = queue.entries.iter().filter(|entry| entry.owner_id == self.owner.id);
            let stored: HashSet<_> = own_entries.map(|entry| &entry.run_id).collect();
            let lost = self.own.keys().filter(|run_id| !stored.contains(run_id));
            self.unwritten.requests.extend(lost.cloned());
        }
        self.watch_owners();
        let Unwritten { requests, releases, dead_owners } = &self.unwritten;
        for owner_id in dead_owners {
            edit.remove_owner(owner_id)?;
            queue.entries.retain(|entry| entry.owner_id != *owner_id);
            self.owners.remove(owner_id);
            self.watched.remove(owner_id);
        }
        for run_id in releases {
            edit.remove_run(&self.owner.id, run_id)?;
            queue
                .entries
                .retain(|entry| !(entry.run_id == *run_id && entry.owner_id == self.owner.id));
        }
        for Own { entry, granted, .. } in requests.iter().filter_map(|id| self.own.get(id)) {
            if entry.held || granted.is_some() {
                edit.put(entry)?;
                let is_same =
                    |old: &&mut Entry| old.run_id == entry.run_id && old.owner_id == entry.owner_id;
                match queue.entries.iter_mut().rfind(is_same) {
                    Some(old) => old.clone_from(entry),
                    None => queue.entries.push(entry.clone()),
                }
            }
        }
        if self.own.is_empty() {
            edit.remove_owner(&self.owner.id)?;
        }
        Ok(!(releases.is_empty() && dead_owners.is_empty()))
    }

    fn watch_owners(&mut self) {
        for (id, row) in &self.owners {
            if *id == self.owner.id || self.watched.contains(id) {
                continue;
            }
            match &row.address {
                Some(address) if address.liveness() != Liveness::Unknown || has_died(row) => {
                    let (gone, orders, id) =
                        (address.gone(), self.leases.orders.clone(), id.clone());
                    self.watched.insert(id.clone());
                    self.runtime.spawn(async move {
                        gone.await;
                        let _ = orders.send(Order::Reclaim(id));
                    });
                }
                None if has_died(row) => self.unwritten.dead_owners.push(id.clone()),
                Some(_) | None => {}
            }
        }
    }

    fn grant(&mut self, edit: &Edit, queue: &mut Queue) -> anyhow::Result<Vec<usize>> {
        self.refuse_deadlocks(queue);
        let own =
            |entry: &Entry| self.own.get(&entry.run_id).filter(|_| entry.owner_id == self.owner.id);
        let granted = queue.grant(|waiter, holders| {
            let Some(Own { slot, granted: Some(_), .. }) = own(waiter) else {
                return Standing::NotNow;
            };
            let is_full = slot.as_ref().is_some_and(|Slot { pool, limit }| {
                let slots = holders.iter().filter_map(|holder| own(holder)?.slot.as_ref());
                slots.filter(|taken| taken.pool == *pool).count() >= *limit
            });
            match (is_full, lineage::own().is_empty()) {
                (true, _) => Standing::NotNow,
                (false, true) => Standing::InOrder,
                (false, false) => Standing::Overtaking,
            }
        });
        granted.iter().try_for_each(|place| edit.put(&queue.entries[*place]))?;
        // A waiter that wrote a heartbeat at each look would make the others read everything again.
        let has_news = !(granted.is_empty() && self.unwritten.requests.is_empty());
        if !self.own.is_empty() && (has_news || self.own.values().any(|own| own.entry.held)) {
            edit.announce(&self.owner)?;
        }
        Ok(granted)
    }

    /// A run above this bridge keeps its lease until this bridge's work is done.
    fn refuse_deadlocks(&mut self, queue: &Queue) {
        let ancestors = lineage::own();
        for own in self.own.values_mut().filter(|own| !ancestors.is_empty() && !own.entry.held) {
            let above = queue.holders_against(&own.entry.claims).find(|holder| {
                ancestors.iter().any(|mark| mark.may_serve(&holder.owner_id, &holder.run_id))
            });
            if let Some((holder, granted)) =
                above.and_then(|above| Some((above, own.granted.take()?)))
            {
                let _ = granted.send(Err(Code::ResourceBusy.error(format_args!(
                    "{} is held by {}, above this bridge, so waiting for it could never end; \
                     use `worktree` or another directory",
                    holder.key, holder.run_id
                ))));
            }
        }
    }

    fn announce(&mut self, queue: &Queue, granted: &[usize], has_removed: bool) {
        self.unwritten = Unwritten::default();
        for place in granted {
            if let Some(own) = self.own.get_mut(&queue.entries[*place].run_id) {
                own.entry.held = true;
                own.granted.take().map(|granted| granted.send(Ok(())));
            }
        }
        if !has_removed && granted.is_empty() {
            return;
        }
        let others =
            queue.entries.iter().filter(|entry| !entry.held && entry.owner_id != self.owner.id);
        for owner_id in others.map(|entry| &entry.owner_id).collect::<HashSet<_>>() {
            if let Some(address) = self.owners.get(owner_id).and_then(|row| row.address.clone()) {
                let knock = async move { drop(socket::connect(&address.socket).await) };
                self.runtime.spawn(async { tokio::time::timeout(KNOCK_LIMIT, knock).await });
            }
        }
    }
}

pub fn has_died(owner: &OwnerRow) -> bool {
    let is_stale = clock::now_ms().saturating_sub(owner.heartbeat_ms) > STALE_HEARTBEAT_MS;
    match owner.address.as_ref().map(Address::liveness) {
        Some(Liveness::Alive) => false,
        Some(Liveness::Dead) => true,
        Some(Liveness::Unknown) => is_stale,
        None => is_stale && !owner.pids.iter().copied().any(process::exists),
    }
}
