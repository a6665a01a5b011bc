//! What a wait has already told this client, where the client can do nothing but wait on.
//!
//! Were each wait to end for it again, the calling model would spin.

use std::collections::VecDeque;

use parking_lot::Mutex;

use crate::record::{Approvals, Record};

const MAX_REMEMBERED: usize = 4096;

#[derive(Default)]
pub struct Told(Mutex<VecDeque<String>>);

impl Told {
    pub fn note(&self, record: &Record) {
        let mut told = self.0.lock();
        for news in persons_requests(record).chain(stuckness(record)) {
            if !told.contains(&news) {
                told.truncate(MAX_REMEMBERED - 1);
                told.push_front(news);
            }
        }
    }

    /// Whether each pending request is the person's alone, and known.
    pub fn knows_requests(&self, record: &Record) -> bool {
        record.settings.approvals == Approvals::Person
            && persons_requests(record).all(|request| self.0.lock().contains(&request))
    }

    pub fn is_newly_stuck(&self, record: &Record) -> bool {
        stuckness(record).is_some_and(|stuck| !self.0.lock().contains(&stuck))
    }
}

fn persons_requests(record: &Record) -> impl Iterator<Item = String> {
    let requests = record.pending_requests.iter().map(|request| request.request_id.clone());
    requests.filter(|_| record.settings.approvals == Approvals::Person)
}

fn stuckness(record: &Record) -> Option<String> {
    let stuck = record.stuck.as_ref()?;
    Some(format!("{} {:?} {}", record.run_id, stuck.reason, stuck.since_ms))
}
