//! A run in progress: what its driver, its connection and its callers share.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::json;
use tokio::sync::{oneshot, watch};

use super::turns::Turns;
use crate::connection::Session;
use crate::error::Result;
use crate::git::Baseline;
use crate::leases::Leases;
use crate::plugins::Backend;
use crate::plugins::wit::Decision;
use crate::policy::Policy;
use crate::record::snapshot::{self, Object, Page};
use crate::record::{Ending, Record, Status};

pub struct LiveRun {
    pub id: String,
    pub backend: Arc<Backend>,
    pub leases: Leases,
    pub policy: Policy,
    pub budget: Budget,
    pub record: watch::Sender<Record>,
    pub turns: watch::Sender<Turns>,
    /// From its opening until the run leaves it.
    pub session: Mutex<Option<Arc<Session>>>,
    pub baseline: Mutex<Option<Arc<Baseline>>>,
    /// Where the answers to pending requests go.
    pub askers: Mutex<HashMap<String, oneshot::Sender<Decision>>>,
    stop: watch::Sender<Option<Stop>>,
}

#[derive(Clone, Copy, Default)]
pub struct Budget {
    pub max_tokens: Option<u64>,
    pub max_cost_usd: Option<f64>,
}

/// Why a run ends before its agent is done.
#[derive(Clone, Debug, PartialEq)]
pub enum Stop {
    Cancel,
    Timeout {
        seconds: u64,
    },
    OverBudget(String),
    BridgeClosing,
    /// It has its ending already, and is winding down.
    Finished,
}

impl LiveRun {
    pub fn new(
        record: Record,
        backend: Arc<Backend>,
        leases: Leases,
        prompt: Option<String>,
    ) -> Self {
        Self {
            id: record.run_id.clone(),
            backend,
            leases,
            // With no roots this allows next to nothing, which suits a compaction.
            policy: Policy { read_only: true, ..Policy::default() },
            budget: Budget::default(),
            record: watch::Sender::new(record),
            turns: watch::Sender::new(Turns::new(prompt)),
            session: Mutex::default(),
            baseline: Mutex::default(),
            askers: Mutex::default(),
            stop: watch::Sender::new(None),
        }
    }

    pub fn update(&self, change: impl FnOnce(&mut Record)) {
        self.record.send_modify(change);
    }

    pub fn log(&self, kind: &str, detail: serde_json::Value) {
        self.update(|record| record.log(kind, detail));
    }

    pub fn change_turns<T: Default>(
        &self,
        change: impl FnOnce(&mut Turns) -> Result<T>,
    ) -> Result<T> {
        let mut outcome = Ok(T::default());
        self.turns.send_modify(|turns| outcome = change(turns));
        outcome
    }

    pub async fn turns_become(&self, wanted: impl Fn(&Turns) -> bool) {
        let _ = self.turns.subscribe().wait_for(wanted).await;
    }

    /// The first reason counts. From here on nothing is allowed, and no turn begins.
    pub fn stop(&self, reason: Stop) {
        if self.is_stopping() {
            return;
        }
        let phase = match reason {
            Stop::Cancel => Some("cancelling"),
            Stop::Timeout { .. } => Some("timing-out"),
            Stop::OverBudget(_) => Some("budget-exceeded"),
            Stop::BridgeClosing => Some("interrupted"),
            Stop::Finished => None,
        };
        self.stop.send_replace(Some(reason));
        self.note_dropped(self.change_turns(|turns| Ok(turns.end())).unwrap_or_default());
        self.deny_pending("the run is stopping");
        if let Some(phase) = phase {
            self.update(|record| record.enter(Status::Stopping, phase));
        }
    }

    pub fn is_stopping(&self) -> bool {
        self.stop.borrow().is_some()
    }

    pub async fn stopped(&self) -> Ending {
        let mut stop = self.stop.subscribe();
        let reason = stop.wait_for(Option::is_some).await.ok().and_then(|reason| reason.clone());
        match reason {
            Some(Stop::Timeout { seconds }) => Ending {
                status: Status::TimedOut,
                ..Ending::failed("terminal", format!("the run passed its timeout of {seconds} s"))
            },
            Some(Stop::OverBudget(cause)) => Ending::failed("budget-exceeded", cause),
            Some(Stop::BridgeClosing) => {
                Ending::interrupted("its bridge closed before the run ended")
            }
            Some(Stop::Cancel | Stop::Finished) | None => Ending::CANCELLED,
        }
    }

    pub async fn finished(&self) {
        let _ = self.record.subscribe().wait_for(Record::is_terminal).await;
    }

    pub fn note_dropped(&self, guidance: usize) {
        if guidance > 0 {
            self.log("guidance.dropped", json!({ "count": guidance }));
        }
    }

    /// The session, once its agent is at work.
    pub fn working_session(&self) -> Option<Arc<Session>> {
        self.session
            .lock()
            .clone()
            .filter(|_| self.record.borrow().stage.is_at_work() && !self.is_stopping())
    }

    pub fn snapshot(&self, page: Page) -> Object {
        let record = self.record.borrow();
        let blockers = if record.holds_lease { Vec::new() } else { self.leases.blockers(&self.id) };
        snapshot::full(&record, &blockers, page)
    }
}

impl Budget {
    pub fn exceeded_by(&self, record: &Record) -> Option<String> {
        let (tokens, cost) = (record.usage.total_tokens, record.usage.cost_usd.unwrap_or_default());
        let over_tokens = self.max_tokens.filter(|cap| tokens > *cap);
        let over_cost = self.max_cost_usd.filter(|cap| cost > *cap);
        let over_tokens =
            over_tokens.map(|cap| format!("{tokens} tokens, over its maxTokens of {cap}"));
        let over =
            over_tokens.or(over_cost.map(|cap| format!("${cost}, over its maxCostUsd of {cap}")));
        over.map(|over| format!("the run used {over}; start a run with this threadId to go on"))
    }
}
