//! What a run asks for.

use tokio::time::Instant;

use super::Claim;
use super::queue::{Entry, Rules, Slot};
use crate::clock;
use crate::owner::Address;

#[derive(Default)]
pub struct Request {
    /// No two requests of a process have the same at once.
    pub run_id: String,
    pub claims: Vec<Claim>,
    pub slot: Option<Slot>,
    /// When the caller will give up. Past that its waiter holds up nobody, even if this process
    /// has been stopped and cannot withdraw it.
    pub expires: Option<Instant>,
    /// It yields to holders alone, never to earlier waiters.
    pub overtakes: bool,
    /// Runs whose leases are not in its way.
    pub ignores: Vec<String>,
}

impl Request {
    pub fn new(run_id: impl Into<String>, claims: Vec<Claim>) -> Self {
        Self { run_id: run_id.into(), claims, ..Self::default() }
    }

    pub(super) fn into_entry(self, owner: &Address) -> Entry {
        let Self { run_id, claims, slot, expires, overtakes, ignores } = self;
        let left = expires.map(|expires| expires.saturating_duration_since(Instant::now()));
        let expires_at_ms = left.map(|left| clock::now_ms() + left.as_millis() as u64);
        let rules = Rules { slot, expires_at_ms, overtakes, ignores };
        Entry { owner_id: owner.id.clone(), run_id, claims, held: false, rules }
    }
}
