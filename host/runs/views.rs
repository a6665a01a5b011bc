//! Finding a run, wherever it is: in this bridge, in another, or only in the journal.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;

use super::Bridge;
use super::live::LiveRun;
use super::peers::{self, Call};
use crate::error::{Result, refuse};
use crate::journal::Journal;
use crate::leases::{self, Blocker};
use crate::owner::Liveness;
use crate::record::snapshot::Object;
use crate::record::{Record, Status};

/// How long a caller waits for fresher news than the journal's, from a bridge that may be frozen.
const FIRST_NEWS_LIMIT: Duration = Duration::from_secs(2);

pub enum Whereabouts {
    Here(Arc<LiveRun>),
    Finished(Box<Record>),
    /// Another bridge has the run, and this is its reply to the call.
    Answered(Object),
}

impl Bridge {
    /// A run's record, kept current for as long as the receiver lives.
    pub async fn view(&self, run_id: &str) -> Result<watch::Receiver<Record>> {
        if let Some(run) = self.live_run(run_id) {
            return Ok(run.record.subscribe());
        }
        let record = self.stored(run_id).await?;
        let is_terminal = record.is_terminal();
        let (news, mut view) = watch::channel(record);
        if !is_terminal {
            let journal = self.journal.clone();
            tokio::spawn(async move {
                tokio::select! {
                    () = news.closed() => {}
                    () = follow(&journal, &news) => {}
                }
            });
            let _ = tokio::time::timeout(FIRST_NEWS_LIMIT, view.changed()).await;
        }
        Ok(view)
    }

    /// Records from the journal, with those of this bridge's runs and of dead bridges' made true.
    pub async fn made_current(&self, mut records: Vec<Record>) -> Result<Vec<Record>> {
        for record in records.iter_mut().filter(|record| !record.is_terminal()) {
            let is_own = self.live_run(&record.run_id).is_some()
                || self.unsaved_run(&record.run_id).is_some();
            if is_own || record.owner.liveness() != Liveness::Alive {
                *record = self.view(&record.run_id).await?.borrow().clone();
            }
        }
        Ok(records)
    }

    /// What stands in a queued run's way.
    pub fn blockers(&self, record: &Record) -> Vec<Blocker> {
        match self.live_run(&record.run_id) {
            _ if record.stage != Status::Queued => Vec::new(),
            Some(run) => run.leases.blockers(&run.id),
            None => leases::blockers_in(&self.settings.lease_database, &record.run_id),
        }
    }

    /// For a call that only a run's own bridge can answer while it is live.
    pub(super) async fn locate(
        &self,
        run_id: &str,
        call: impl FnOnce() -> Call,
    ) -> Result<Whereabouts> {
        if let Some(run) = self.live_run(run_id) {
            return Ok(Whereabouts::Here(run));
        }
        let mut record = self.stored(run_id).await?;
        // It may have been taken up here meanwhile, to be compacted.
        if let Some(run) = self.live_run(run_id) {
            return Ok(Whereabouts::Here(run));
        }
        if !record.is_terminal() && !self.is_own(&record) {
            if let Some(reply) = peers::call(&record.owner, &call()).await {
                return reply.map(Whereabouts::Answered);
            }
            record = self.view(run_id).await?.borrow().clone();
        }
        if !record.is_terminal() {
            let pid = record.owner.pid;
            refuse!(
                SessionNotReady,
                "the bridge that has this run (pid {pid}) does not answer; try again, or end it"
            );
        }
        Ok(Whereabouts::Finished(record.into()))
    }

    pub(super) fn unsaved_run(&self, run_id: &str) -> Option<Record> {
        self.unsaved.lock().iter().find(|record| record.run_id == run_id).cloned()
    }

    async fn stored(&self, run_id: &str) -> Result<Record> {
        let stored = match self.unsaved_run(run_id) {
            Some(record) => Some(record),
            None => self.journal.run(run_id).await?,
        };
        let Some(mut record) = stored else {
            let run_id = crate::text::clip(run_id, 80);
            refuse!(RunNotFound, "there is no run {run_id:?}; agent-recover lists the latest runs");
        };
        // Its end reached neither the journal nor the room that is kept for such runs.
        if !record.is_terminal() && self.is_own(&record) && self.live_run(run_id).is_none() {
            record = self.unsaved_run(run_id).or(self.journal.run(run_id).await?).unwrap_or(record);
            if !record.is_terminal() {
                record.interrupt();
            }
        }
        Ok(record)
    }

    fn is_own(&self, record: &Record) -> bool {
        self.presence
            .lock()
            .as_ref()
            .is_some_and(|presence| presence.owner.address.id == record.owner.id)
    }
}

/// Relays another bridge's run until it ends, or until that bridge does.
async fn follow(journal: &Journal, news: &watch::Sender<Record>) {
    let (run_id, owner) = {
        let record = news.borrow();
        (record.run_id.clone(), record.owner.clone())
    };
    if let Some(mut channel) = peers::open(&owner, &Call::Follow(run_id.clone())).await {
        while let Some(record) = channel.receive().await {
            news.send_replace(record);
        }
    }
    let has_ended = async || {
        let stored = journal.run(&run_id).await.ok().flatten();
        if let Some(stored) =
            stored.filter(|stored| stored.is_terminal() || stored.revision > news.borrow().revision)
        {
            news.send_if_modified(|record| {
                *record = stored;
                record.is_terminal()
            });
        }
        news.borrow().is_terminal()
    };
    if news.borrow().is_terminal() || has_ended().await {
        return;
    }
    owner.gone().await;
    if !has_ended().await {
        let mut record = news.borrow().clone();
        record.interrupt();
        let _ = journal.save(&record, None).await;
        news.send_replace(record);
    }
}
