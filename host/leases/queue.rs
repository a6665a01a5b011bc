//! The scheduler: who holds what, who waits, and who may go next. It knows no database.

use std::collections::{BTreeMap, HashMap};

use serde::{Deserialize, Serialize};

use super::{Claim, Mode};
use crate::clock;
use crate::owner::Address;

/// Every request on the machine, in order of arrival, and their owners by id.
#[derive(Clone, Debug, Default)]
pub struct Queue {
    pub entries: Vec<Entry>,
    pub owners: BTreeMap<String, Address>,
}

/// A run's request for all of its keys.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Entry {
    pub owner_id: String,
    pub run_id: String,
    pub claims: Vec<Claim>,
    pub held: bool,
    pub rules: Rules,
}

/// How it waits. [`super::Request`] explains each.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Rules {
    pub slot: Option<Slot>,
    /// It decides only the order, so a clock that jumps lets no two writers meet.
    pub expires_at_ms: Option<u64>,
    pub overtakes: bool,
    pub ignores: Vec<String>,
}

/// At most `limit` requests hold the same `pool` at once.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Slot {
    pool: String,
    limit: usize,
    everywhere: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Blocker {
    pub owner_id: String,
    pub run_id: String,
    pub key: String,
    pub mode: Mode,
    /// It holds nothing yet, but came first.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub waiting: bool,
}

impl Slot {
    /// Counts this process's requests.
    pub fn here(pool: impl Into<String>, limit: usize) -> Self {
        Self { pool: pool.into(), limit, everywhere: false }
    }

    /// Counts those of all processes.
    pub fn everywhere(pool: impl Into<String>, limit: usize) -> Self {
        Self { pool: pool.into(), limit, everywhere: true }
    }
}

impl Queue {
    /// Grants each of this owner's waiters that has a free slot and conflicts with no holder and
    /// no earlier waiter, in order, and returns their places.
    pub fn grant(&mut self, owner_id: &str, now_ms: u64) -> Vec<usize> {
        let mut holders: Vec<&Entry> = self.entries.iter().filter(|entry| entry.held).collect();
        let mut taken = HashMap::<_, usize>::new();
        for (pool, _) in holders.iter().filter_map(|holder| holder.pool()) {
            *taken.entry(pool).or_default() += 1;
        }
        let (mut ahead, mut granted) = (Vec::<&Entry>::new(), Vec::new());
        for (place, waiter) in self.entries.iter().enumerate().filter(|(_, entry)| !entry.held) {
            let (is_own, is_current) = (waiter.owner_id == owner_id, !waiter.has_expired(now_ms));
            let slot = waiter.pool().map(|(pool, limit)| (taken.entry(pool).or_default(), limit));
            let is_clear_of = |others: &[&Entry]| {
                others.iter().rev().all(|other| other.conflict(waiter).is_none())
            };
            // Another owner's waiter is its own to grant, but a slot is left for it.
            let goes = (is_own || (is_current && slot.is_some()))
                && slot.as_ref().is_none_or(|(taken, limit)| **taken < *limit)
                && is_clear_of(&holders)
                && (waiter.rules.overtakes || is_clear_of(&ahead));
            if let Some((taken, _)) = slot.filter(|_| goes) {
                *taken += 1;
            }
            if goes && is_own {
                granted.push(place);
                holders.push(waiter);
            } else if is_current {
                ahead.push(waiter);
            }
        }
        granted.iter().for_each(|place| self.entries[*place].held = true);
        granted
    }

    /// The holders in a waiter's way or, with none, the waiters ahead of it.
    pub fn blockers(&self, run_id: &str, limit: usize) -> Vec<Blocker> {
        let place = self.entries.iter().rposition(|entry| entry.run_id == run_id && !entry.held);
        let Some(place) = place else { return Vec::new() };
        let waiter = &self.entries[place];
        let holders: Vec<_> = self.holders_against(waiter).take(limit).collect();
        if !holders.is_empty() || waiter.rules.overtakes {
            return holders;
        }
        let now_ms = clock::now_ms();
        let ahead = self.entries[..place].iter().filter(|entry| !entry.has_expired(now_ms));
        ahead.filter_map(|entry| entry.blocker(waiter)).take(limit).collect()
    }

    /// Whom a waiter has to see go first: its nearest rival ahead or, with none, those that hold.
    pub fn next_in_the_way(&self, place: usize, now_ms: u64) -> Vec<&Entry> {
        let waiter = &self.entries[place];
        let pool = |entry| Entry::pool(entry).map(|(pool, _)| pool);
        let conflicts = |other: &&Entry| other.conflict(waiter).is_some();
        let is_waiting = |other: &&Entry| !other.held && !other.has_expired(now_ms);
        let ahead = || self.entries[..place].iter().filter(is_waiting);
        if let Some(nearest) = ahead().rfind(conflicts).filter(|_| !waiter.rules.overtakes) {
            return vec![nearest];
        }
        let shares_pool = |other| pool(waiter).is_some() && pool(other) == pool(waiter);
        let holders = self.entries.iter().filter(|other| other.held);
        let holders = holders.filter(|other| conflicts(other) || shares_pool(other));
        holders.chain(ahead().rfind(|other| shares_pool(other))).collect()
    }

    pub fn holders_against(&self, wanted: &Entry) -> impl Iterator<Item = Blocker> {
        self.entries.iter().filter(|entry| entry.held).filter_map(|entry| entry.blocker(wanted))
    }

    /// Adds a request at the end, or updates it in its place.
    pub fn put(&mut self, owner: &Address, entry: Entry) {
        self.owners.entry(owner.id.clone()).or_insert_with(|| owner.clone());
        match self.entries.iter_mut().rfind(|old| old.is(&entry.owner_id, &entry.run_id)) {
            Some(old) => *old = entry,
            None => self.entries.push(entry),
        }
    }

    pub fn remove_owner(&mut self, owner_id: &str) {
        self.owners.remove(owner_id);
        self.entries.retain(|entry| entry.owner_id != owner_id);
    }
}

impl Entry {
    pub fn is(&self, owner_id: &str, run_id: &str) -> bool {
        self.run_id == run_id && self.owner_id == owner_id
    }

    fn has_expired(&self, now_ms: u64) -> bool {
        self.rules.expires_at_ms.is_some_and(|at| at <= now_ms)
    }

    /// What its slot is counted under, and the limit.
    fn pool(&self) -> Option<((&str, Option<&str>), usize)> {
        let Slot { pool, limit, everywhere } = self.rules.slot.as_ref()?;
        Some(((pool, (!everywhere).then_some(&self.owner_id)), *limit))
    }

    /// The claim of this entry that is in the other's way.
    fn conflict(&self, wanted: &Self) -> Option<&Claim> {
        let is_wanted = |own: &&Claim| wanted.claims.iter().any(|claim| own.conflicts_with(claim));
        self.claims.iter().find(is_wanted).filter(|_| {
            !self.is(&wanted.owner_id, &wanted.run_id)
                && !wanted.rules.ignores.contains(&self.run_id)
        })
    }

    fn blocker(&self, wanted: &Self) -> Option<Blocker> {
        self.conflict(wanted).map(|claim| Blocker {
            owner_id: self.owner_id.clone(),
            run_id: self.run_id.clone(),
            key: claim.key.clone(),
            mode: claim.mode,
            waiting: !self.held,
        })
    }
}

#[cfg(all(test, unix))]
mod tests {
    use super::*;

    const KEYS: [&str; 7] =
        ["/none/a", "/none/a/x", "/none/a/y", "/none/ab", "/none", "sim", "sim/1"];
    const OWNERS: usize = 3;

    /// The rule again, in other words than the scheduler's.
    fn clash(one: &Entry, other: &Entry) -> bool {
        let inside = |a: &str, b: &str| a.starts_with('/') && b.starts_with(&format!("{a}/"));
        one.claims.iter().any(|a| {
            other.claims.iter().any(|b| {
                (a.mode == Mode::Exclusive || b.mode == Mode::Exclusive)
                    && (a.key == b.key || inside(&a.key, &b.key) || inside(&b.key, &a.key))
            })
        })
    }

    fn pass(queue: &mut Queue, owner: usize) {
        let before = queue.entries.clone();
        for place in queue.grant(&owner.to_string(), 0) {
            let overtaken = before[..place].iter().any(|earlier| clash(earlier, &before[place]));
            assert!(!overtaken, "{:?} overtook a request that it conflicts with", before[place]);
        }
        let holders: Vec<_> = queue.entries.iter().filter(|entry| entry.held).collect();
        for (index, holder) in holders.iter().enumerate() {
            assert!(!holders[..index].iter().any(|other| clash(holder, other)), "{holders:?}");
        }
    }

    #[test]
    fn no_two_holders_conflict_nobody_is_overtaken_and_everyone_is_served() {
        for seed in 0..200 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut queue = Queue::default();
            for step in 0..120 {
                match random.u8(..10) {
                    0..4 => {
                        let claims = (0..random.usize(1..4)).map(|_| {
                            let mode =
                                if random.u8(..3) == 0 { Mode::Exclusive } else { Mode::Shared };
                            Claim::new(KEYS[random.usize(..KEYS.len())], mode)
                        });
                        let (claims, owner_id) =
                            (claims.collect(), random.usize(..OWNERS).to_string());
                        queue.entries.push(Entry {
                            owner_id,
                            run_id: step.to_string(),
                            claims,
                            held: false,
                            rules: Rules::default(),
                        });
                    }
                    4..7 if !queue.entries.is_empty() => {
                        queue.entries.remove(random.usize(..queue.entries.len()));
                    }
                    _ => pass(&mut queue, random.usize(..OWNERS)),
                }
            }
            while !queue.entries.is_empty() {
                (0..OWNERS).for_each(|owner| pass(&mut queue, owner));
                for entry in queue.entries.iter().filter(|entry| !entry.held) {
                    assert!(
                        !queue.blockers(&entry.run_id, 1).is_empty(),
                        "seed {seed}: {entry:?} waits for nothing"
                    );
                }
                assert!(queue.entries[0].held, "seed {seed}: the oldest request is stuck");
                queue.entries.retain(|entry| !entry.held);
            }
        }
    }
}
