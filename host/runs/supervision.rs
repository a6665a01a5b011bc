//! Watches over a live run, and ends it in the order that keeps its status true.

use std::sync::Arc;
use std::time::Duration;

use super::Bridge;
use super::live::{LiveRun, Stop};
use super::plan::resource_claims;
use crate::leases::{Claim, Lease, Mode};
use crate::record::{Ending, Record};
use crate::{clock, text};

/// A busy run's progress reaches the journal at most this often. Its thread and its end never wait.
const JOURNAL_INTERVAL: Duration = Duration::from_millis(250);
const MAX_UNSAVED_RUNS: usize = 256;

impl Bridge {
    pub(super) fn admit(&self, run: LiveRun) -> Arc<LiveRun> {
        let run = Arc::new(run);
        self.live.lock().insert(run.id.clone(), run.clone());
        if self.closing.is_cancelled() {
            run.stop(Stop::BridgeClosing);
        }
        run
    }

    /// Lets the work go on until it ends, or something stops the run.
    pub(super) async fn supervise(
        &self,
        run: &LiveRun,
        deadline: tokio::time::Instant,
        seconds: u64,
        work: impl Future<Output = Ending>,
    ) -> Ending {
        let saved_revision = run.record.borrow().revision;
        let time_out = async {
            tokio::time::sleep_until(deadline).await;
            run.stop(Stop::Timeout { seconds });
            run.stopped().await
        };
        let ending = tokio::select! {
            biased;
            ending = run.stopped() => ending,
            ending = time_out => ending,
            ending = work => ending,
            never = self.keep_journalled(run, saved_revision) => match never {},
        };
        run.stop(Stop::Finished);
        ending
    }

    /// The order is the promise: no process, then no lease, then the journal, and then the callers.
    pub(super) async fn wind_down(&self, run: &LiveRun, ending: Ending, lease: Lease) {
        let session = run.session.lock().take();
        if let Some(session) = session {
            let mut own = resource_claims(&run.record.borrow().terms);
            own.retain(|claim| {
                claim.mode == Mode::Exclusive && run.record.borrow().resting.is_none()
            });
            session.leave(move |cwd| own.iter().any(|own| own.covers(&Claim::writing(cwd)))).await;
        }
        let diff = self.measure_changes(run).await;
        let finished_at_ms = clock::now_ms();
        if let Err(error) = lease.release().await {
            run.update(|record| record.warn(error.message));
        }
        let mut record = run.record.borrow().clone();
        record.finish(ending, finished_at_ms);
        tracing::info!(run = run.id, "{} ({})", text::word(&record.stage), record.phase);
        self.store(&mut record, diff).await;
        run.record.send_replace(record);
        self.live.lock().remove(&run.id);
    }

    /// Keeps a finished run in the journal or, failing that, in memory.
    pub(super) async fn store(&self, record: &mut Record, diff: Option<String>) {
        let saved = self.journal.save(record, diff).await;
        self.unsaved.lock().retain(|older| older.run_id != record.run_id);
        let Err(error) = saved else { return self.store_unsaved().await };
        tracing::warn!(run = record.run_id, "{error}");
        record.warn(error.message);
        let mut unsaved = self.unsaved.lock();
        unsaved.push_front(record.clone());
        unsaved.truncate(MAX_UNSAVED_RUNS);
    }

    /// Offers the journal what it could not take before.
    pub(super) async fn store_unsaved(&self) {
        let waiting = self.unsaved.lock().clone();
        for record in waiting {
            if self.journal.save(&record, None).await.is_err() {
                return;
            }
            let stored = (&record.run_id, record.revision);
            self.unsaved.lock().retain(|kept| (&kept.run_id, kept.revision) != stored);
        }
    }

    pub(super) async fn journal_now(&self, run: &LiveRun) {
        let saving = self.journal.save(&run.record.borrow(), None);
        if let Err(error) = saving.await {
            run.update(|record| record.warn(error.message));
        }
    }

    async fn keep_journalled(&self, run: &LiveRun, mut saved: u64) -> std::convert::Infallible {
        let mut records = run.record.subscribe();
        loop {
            let _ = records.wait_for(|record| record.revision != saved).await;
            saved = records.borrow().revision;
            self.journal_now(run).await;
            tokio::time::sleep(JOURNAL_INTERVAL).await;
        }
    }

    /// Notes what the run has changed so far, and returns the diff.
    pub(super) async fn measure_changes(&self, run: &LiveRun) -> Option<String> {
        let baseline = run.baseline.lock().clone()?;
        match self.closing.run_until_cancelled(baseline.changes()).await? {
            Ok(mut changes) => {
                let diff = std::mem::take(&mut changes.diff);
                run.update(|record| record.changes = Some(changes));
                Some(diff)
            }
            Err(cause) => {
                run.update(|record| record.warn(format!("changes are unknown: {cause:#}")));
                None
            }
        }
    }
}
