//! The scheduler: who holds what, who waits, and who may go next. It knows no database.

use serde::Serialize;

use super::{Claim, Mode};

/// Every request on the machine, in order of arrival.
#[derive(Clone, Debug, Default)]
pub struct Queue {
    pub entries: Vec<Entry>,
}

/// A run's request for all of its keys.
#[derive(Clone, Debug)]
pub struct Entry {
    pub owner_id: String,
    pub run_id: String,
    pub claims: Vec<Claim>,
    pub held: bool,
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

/// What a waiter's own bridge says about it.
#[derive(Clone, Copy, PartialEq)]
pub enum Standing {
    /// It is another bridge's, or has no free slot.
    NotNow,
    InOrder,
    /// It yields to holders alone. Those ahead may be waiting for the very run that it serves.
    Overtaking,
}

impl Queue {
    /// Grants each waiter that conflicts with no holder and no earlier waiter, in order, and
    /// returns their places. `standing` is asked only about waiters that no holder blocks, and is
    /// shown all holders so far.
    pub fn grant(&mut self, standing: impl Fn(&Entry, &[&Entry]) -> Standing) -> Vec<usize> {
        let mut holders: Vec<&Entry> = self.entries.iter().filter(|entry| entry.held).collect();
        let (mut ahead, mut granted) = (Vec::<&Entry>::new(), Vec::new());
        for (place, waiter) in self.entries.iter().enumerate().filter(|(_, entry)| !entry.held) {
            let is_clear_of =
                |others: &[&Entry]| !others.iter().rev().any(|other| other.blocks(waiter));
            let goes = is_clear_of(&holders)
                && match standing(waiter, &holders) {
                    Standing::NotNow => false,
                    Standing::InOrder => is_clear_of(&ahead),
                    Standing::Overtaking => true,
                };
            if goes {
                granted.push(place);
                holders.push(waiter);
            } else {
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
        let claims = &self.entries[place].claims;
        let holders: Vec<_> = self.holders_against(claims).take(limit).collect();
        if !holders.is_empty() {
            return holders;
        }
        self.entries[..place].iter().filter_map(|entry| entry.blocker(claims)).take(limit).collect()
    }

    pub fn holders_against(&self, claims: &[Claim]) -> impl Iterator<Item = Blocker> {
        self.entries.iter().filter(|entry| entry.held).filter_map(|entry| entry.blocker(claims))
    }
}

impl Entry {
    fn blocks(&self, other: &Self) -> bool {
        self.conflict(&other.claims).is_some()
    }

    fn conflict(&self, claims: &[Claim]) -> Option<&Claim> {
        self.claims.iter().find(|own| claims.iter().any(|claim| own.conflicts_with(claim)))
    }

    fn blocker(&self, claims: &[Claim]) -> Option<Blocker> {
        self.conflict(claims).map(|claim| Blocker {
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
        let own = |entry: &Entry, _: &[&Entry]| match entry.owner_id == owner.to_string() {
            true => Standing::InOrder,
            false => Standing::NotNow,
        };
        for place in queue.grant(own) {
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
