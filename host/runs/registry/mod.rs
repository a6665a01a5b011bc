//! Finding a run, wherever it is: in this bridge, in another, or only in the journal.

mod following;
mod names;
pub mod orphans;
pub mod peers;

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::watch;

use self::following::Subscription;
use self::peers::Call;
use super::handle::Handle;
use crate::error::{Result, refuse};
use crate::journal::Journal;
use crate::leases::{self, Blocker};
use crate::owner::Liveness;
use crate::record::{Object, Record, Status};
use crate::settings::Settings;

pub struct Registry {
    journal: Journal,
    settings: Arc<Settings>,
    /// Each until the journal has its end.
    local: Mutex<HashMap<String, Handle>>,
}

pub enum Whereabouts {
    Here(Handle),
    Finished(Box<Record>),
    /// Another bridge has the run, and this is its reply to the call.
    Answered(Object),
    /// That bridge does not answer, and this is what the journal has.
    Unreachable(Box<Record>),
}

impl Registry {
    pub(super) fn new(journal: Journal, settings: Arc<Settings>) -> Self {
        Self { journal, settings, local: Mutex::default() }
    }

    /// A run's record, kept current for as long as the receiver lives.
    pub async fn view(&self, name: &str) -> Result<watch::Receiver<Record>> {
        Ok(self.views(&[name.into()]).await?.swap_remove(0))
    }

    pub async fn current(&self, name: &str) -> Result<Record> {
        Ok(self.view(name).await?.borrow().clone())
    }

    /// In the order of the names. All the runs of one other bridge share one connection.
    pub async fn views(&self, names: &[String]) -> Result<Vec<watch::Receiver<Record>>> {
        self.follow(names, Call::Follow).await
    }

    /// The same for one who waits only for their ends, and is not to be woken sooner.
    pub async fn endings(&self, names: &[String]) -> Result<Vec<watch::Receiver<Record>>> {
        self.follow(names, Call::FollowEnds).await
    }

    async fn follow(
        &self,
        names: &[String],
        call: Subscription,
    ) -> Result<Vec<watch::Receiver<Record>>> {
        let (mut views, mut remote) = (Vec::new(), HashMap::<_, Vec<_>>::new());
        for name in names {
            let record = self.find(name).await?;
            if let Some(run) = self.local(&record.run_id) {
                views.push(run.record);
                continue;
            }
            let (owner_id, is_live) = (record.owner.id.clone(), !record.is_terminal());
            let (news, view) = watch::channel(record);
            views.push(view);
            if is_live {
                remote.entry(owner_id).or_default().push(news);
            }
        }
        let follow =
            |runs| following::begin(self.journal.clone(), self.settings.clone(), runs, call);
        futures::future::join_all(remote.into_values().map(follow)).await;
        Ok(views)
    }

    /// Records from the journal, with those of this bridge's runs and of dead bridges' made true.
    pub async fn made_current(&self, mut records: Vec<Record>) -> Result<Vec<Record>> {
        let mut is_dead = HashMap::new();
        for record in records.iter_mut().filter(|record| !record.is_terminal()) {
            let judge = || record.owner.liveness() == Liveness::Dead;
            if self.local(&record.run_id).is_some()
                || *is_dead.entry(record.owner.id.clone()).or_insert_with(judge)
            {
                *record = self.current(&record.run_id).await?;
            }
        }
        Ok(records)
    }

    /// Fetches the rest of a long result into the record.
    pub async fn complete_result(&self, record: &mut Record) -> Result<()> {
        if record.result_rest > 0 && record.whole_result.is_none() {
            record.whole_result = self.journal.result(&record.run_id).await?.map(Into::into);
        }
        Ok(())
    }

    /// What stands in a queued run's way.
    pub async fn blockers(&self, record: &Record) -> Vec<Blocker> {
        match record.stage {
            Status::Queued => leases::stored_blockers(&self.settings, &record.run_id).await,
            _ => Vec::new(),
        }
    }

    /// For a call that only a run's own bridge can answer while it is live.
    pub(super) async fn locate(&self, record: Record, call: Call) -> Result<Whereabouts> {
        if let Some(run) = self.local(&record.run_id) {
            return Ok(Whereabouts::Here(run));
        }
        if record.is_terminal() {
            return Ok(Whereabouts::Finished(record.into()));
        }
        if let Some(reply) = peers::call(&record.owner, &call).await {
            return reply.map(Whereabouts::Answered);
        }
        let record = Box::new(self.current(&record.run_id).await?);
        Ok(if record.is_terminal() {
            Whereabouts::Finished(record)
        } else {
            Whereabouts::Unreachable(record)
        })
    }

    pub(super) fn local(&self, run_id: &str) -> Option<Handle> {
        self.local.lock().get(run_id).cloned()
    }

    pub(super) fn all_local(&self) -> Vec<Handle> {
        self.local.lock().values().cloned().collect()
    }

    pub(super) fn count_local(&self) -> usize {
        self.local.lock().len()
    }

    pub(super) fn add(&self, run_id: String, run: Handle) {
        self.local.lock().insert(run_id, run);
    }

    /// A compaction may have taken its place meanwhile.
    pub(super) fn remove(&self, run_id: &str, run: &Handle) {
        let mut local = self.local.lock();
        if local.get(run_id).is_some_and(|known| known.record.same_channel(&run.record)) {
            local.remove(run_id);
        }
    }
}

/// The error for a call that needs the bridge of an unreachable run.
pub fn refuse_unreachable<T>(record: &Record) -> Result<T> {
    let pid = record.owner.pid;
    refuse!(
        SessionNotReady,
        "the bridge that has this run (pid {pid}) does not answer; if it is stopped, as by \
         Ctrl-Z, let it continue or end it"
    )
}
