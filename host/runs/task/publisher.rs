//! Takes a run's record to the journal, and only then to callers.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::journal::{Annex, Journal};
use crate::record::Record;

/// Between tries at a journal that refuses, as on a full disk.
const RETRY_PAUSE: Duration = Duration::from_secs(1);

/// Of the drafts that come during a write, only the last is written.
pub struct Publisher {
    /// Numbered from 1.
    draft: watch::Sender<(u64, Record)>,
    annex: Mutex<Annex>,
    shown: watch::Sender<Record>,
    /// The number of the draft that callers see, and whether the journal took it.
    progress: watch::Sender<(u64, bool)>,
}

impl Publisher {
    pub fn new(record: Record) -> Self {
        Self {
            draft: watch::Sender::new((1, record.clone())),
            annex: Mutex::default(),
            shown: watch::Sender::new(record),
            progress: watch::Sender::new((0, false)),
        }
    }

    pub fn subscribe(&self) -> watch::Receiver<Record> {
        self.shown.subscribe()
    }

    pub fn offer(&self, record: &Record) {
        self.draft.send_modify(|draft| *draft = (draft.0 + 1, record.clone()));
    }

    /// For the next draft.
    pub fn attach(&self, add: impl FnOnce(&mut Annex)) {
        add(&mut self.annex.lock());
    }

    /// Resolves once callers see all that has been offered so far, to whether the journal has it.
    pub fn caught_up(&self) -> impl Future<Output = bool> + use<> {
        let (wanted, mut progress) = (self.draft.borrow().0, self.progress.subscribe());
        async move { progress.wait_for(|(shown, _)| *shown >= wanted).await.is_ok_and(|it| it.1) }
    }

    /// Returns once the journal has the run's end, or has refused it while the bridge is closing.
    pub async fn serve(&self, journal: &Journal, closing: &CancellationToken) -> bool {
        let (mut drafts, mut stored_result) = (self.draft.subscribe(), None);
        loop {
            let is_last_chance = closing.is_cancelled();
            // Boxed, so that a run at rest keeps no room for copies of its record.
            let (is_stored, is_last) =
                Box::pin(self.publish(journal, &mut drafts, &mut stored_result)).await;
            if is_last && (is_stored || is_last_chance) {
                return is_stored;
            }
            tokio::select! {
                _ = drafts.changed() => {}
                () = tokio::time::sleep(RETRY_PAUSE), if !is_stored => {}
                () = closing.cancelled(), if !is_stored && !is_last_chance => {}
            }
        }
    }

    /// Takes the latest draft. Says whether the journal has it, and whether it is the run's end.
    async fn publish(
        &self,
        journal: &Journal,
        drafts: &mut watch::Receiver<(u64, Record)>,
        stored_result: &mut Option<Arc<str>>,
    ) -> (bool, bool) {
        let (number, mut record) = drafts.borrow_and_update().clone();
        let mut annex = self.annex.lock().clone();
        let is_stored =
            |result: &Arc<str>| stored_result.as_ref().is_some_and(|it| Arc::ptr_eq(it, result));
        annex.result = record.whole_result.clone().filter(|result| !is_stored(result));
        let (entries, had_diff) = (annex.transcript.len(), annex.diff.is_some());
        let saved = journal.save(record.clone(), annex).await;
        match &saved {
            Ok(_) => {
                stored_result.clone_from(&record.whole_result);
                let mut annex = self.annex.lock();
                annex.transcript.drain(..entries);
                annex.diff.take_if(|_| had_diff);
            }
            Err(error) => record.warnings.push(error.message.clone()),
        }
        let is_last = record.is_terminal() && !drafts.has_changed().unwrap_or_default();
        self.shown.send_replace(record);
        self.progress.send_replace((number, saved.is_ok()));
        (saved.is_ok(), is_last)
    }
}
