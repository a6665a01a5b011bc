//! The run journal: a private SQLite file from which any bridge can read any run.

mod migrations;
mod queries;
mod retention;
mod spending;
mod threads;
pub mod transcript;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use anyhow::ensure;
use rusqlite::params;
pub use spending::{Grouping, Spending};
pub use threads::Threads;
use tokio::sync::Mutex;

use self::migrations::MIGRATIONS;
use crate::error::{Code, Result};
use crate::paths;
use crate::record::Record;
use crate::sqlite::{self, Database};

#[derive(Clone)]
pub struct Journal {
    path: PathBuf,
    /// The lock is fair, so writes reach the file in the order in which they were asked for.
    writer: Arc<Mutex<Database>>,
    /// Apart, as another process that is stopped in a write holds up writes alone.
    reader: Arc<Mutex<Database>>,
    /// When a write last gave up on such a process.
    gave_up_at: Arc<parking_lot::Mutex<Option<Instant>>>,
}

/// What is stored once, beside a record that is stored again and again.
#[derive(Clone, Default)]
pub struct Annex {
    pub result: Option<Arc<str>>,
    pub diff: Option<Arc<str>>,
    /// Appended to what is there.
    pub transcript: Vec<Arc<transcript::Entry>>,
}

impl Journal {
    /// Touches no file until it is used.
    pub fn new(path: PathBuf) -> Self {
        let database = || Arc::new(Mutex::new(Database::new(path.clone(), &MIGRATIONS)));
        Self { writer: database(), reader: database(), gave_up_at: Arc::default(), path }
    }

    /// A record never replaces a later one, and of two endings the first stays. False if it
    /// came too late.
    pub async fn save(&self, record: Record, annex: Annex) -> Result<bool> {
        const UPSERT: &str = "
            insert into runs values (null, ?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11, ?12)
            on conflict (run_id) do update set thread_id = ?2, owner_id = ?4, active_ms = ?8,
                cost_usd = ?9, revision = ?10, live = ?11, record = ?12
            where revision < ?10 or revision = ?10 and live";
        self.write(move |database| {
            let (json, run_id) = (serde_json::to_string(&record)?, &record.run_id);
            let worktree = record.settings.worktree.as_ref();
            let values = params![
                run_id,
                record.thread_id,
                record.label,
                record.owner.id,
                paths::text(worktree.map_or(&record.settings.cwd, |worktree| &worktree.repository)),
                worktree.map(|worktree| paths::text(&worktree.path)),
                record.created_at_ms.cast_signed(),
                record.last_activity_at_ms.unwrap_or(record.created_at_ms).cast_signed(),
                record.usage.cost_usd,
                record.revision.cast_signed(),
                !record.is_terminal(),
                json,
            ];
            let transaction = database.write()?;
            if transaction.prepare_cached(UPSERT)?.execute(values)? == 0 {
                return Ok(false);
            }
            if let Some(result) = annex.result {
                transaction.execute("replace into results values (?1, ?2)", (run_id, &*result))?;
            }
            if let Some(diff) = annex.diff {
                transaction.execute("replace into diffs values (?1, ?2)", (run_id, &*diff))?;
            }
            for entry in annex.transcript {
                let append = "insert into transcripts values (?1, ?2)";
                transaction
                    .prepare_cached(append)?
                    .execute((run_id, serde_json::to_string(&entry)?))?;
            }
            transaction.commit()?;
            Ok(true)
        })
        .await
    }

    async fn write<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Database) -> anyhow::Result<T> + Send + 'static,
    ) -> Result<T> {
        let (asked_at, gave_up_at) = (Instant::now(), self.gave_up_at.clone());
        self.on(&self.writer, move |database| {
            // Those that were queued behind it have waited as long.
            ensure!(gave_up_at.lock().is_none_or(|at| at < asked_at), "database is locked");
            work(database).inspect_err(|cause| {
                if cause.downcast_ref().is_some_and(sqlite::is_busy) {
                    *gave_up_at.lock() = Some(Instant::now());
                }
            })
        })
        .await
    }

    async fn on<T: Send + 'static>(
        &self,
        database: &Arc<Mutex<Database>>,
        work: impl FnOnce(&mut Database) -> anyhow::Result<T> + Send + 'static,
    ) -> Result<T> {
        let mut database = database.clone().lock_owned().await;
        let outcome = tokio::task::spawn_blocking(move || work(&mut database)).await;
        outcome.unwrap_or_else(|panic| Err(panic.into())).map_err(|cause| {
            let is_refusal = cause.is::<sqlite::Refusal>();
            let advice = if is_refusal { "" } else { ". Free some space, or check the file" };
            let path = self.path.display();
            Code::Internal.error(format_args!("the journal {path} cannot be used: {cause}{advice}"))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::record::Status;

    fn record(run_id: &str, stage: Status, created_at_ms: u64, revision: u64) -> Record {
        Record { run_id: run_id.into(), stage, created_at_ms, revision, ..Record::default() }
    }

    async fn stored(journal: &Journal) -> Vec<(String, u64)> {
        let runs = journal.latest(None, 9).await.unwrap();
        runs.into_iter().map(|run| (run.run_id, run.revision)).collect()
    }

    #[tokio::test]
    async fn no_record_replaces_a_later_one_and_no_clock_changes_the_order() {
        let scratch = tempfile::tempdir().unwrap();
        let journal = Journal::new(scratch.path().join("journal.sqlite"));
        for (run_id, created_at_ms, revision) in
            [("first", 9, 5), ("second", 1, 1), ("first", 9, 4)]
        {
            let record = record(run_id, Status::Completed, created_at_ms, revision);
            journal.save(record, Annex::default()).await.unwrap();
        }
        assert_eq!(stored(&journal).await, [("second".into(), 1), ("first".into(), 5)]);
    }

    #[tokio::test]
    async fn an_old_run_goes_with_its_diff_unless_it_is_live_or_its_worktree_is_kept() {
        let scratch = tempfile::tempdir().unwrap();
        let journal = Journal::new(scratch.path().join("journal.sqlite"));
        let mut kept = record("kept", Status::Completed, 1, 1);
        let worktree = serde_json::json!({
            "path": scratch.path(), "branch": "b", "repository": "/none", "baseCommit": "c",
        });
        kept.settings.worktree = serde_json::from_value(worktree).unwrap();
        for run in
            [record("old", Status::Completed, 1, 1), record("live", Status::Running, 1, 1), kept]
        {
            let annex = Annex { diff: Some("diff".into()), ..Annex::default() };
            journal.save(run, annex).await.unwrap();
        }
        assert_eq!(journal.prune(crate::clock::now_ms()).await.unwrap().len(), 1);
        assert_eq!(stored(&journal).await, [("kept".into(), 1), ("live".into(), 1)]);
        assert_eq!(journal.diff("old").await, Ok(None));
    }
}
