//! The run journal: a private SQLite file from which any bridge can read any run.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Context;
use rusqlite::{Connection, OptionalExtension, Params, TransactionBehavior, params};
use serde::de::DeserializeOwned;
use tokio::sync::Mutex;

use crate::error::{Code, Result};
use crate::record::{Record, Terms};
use crate::{clock, sqlite};

const MIGRATIONS: [&str; 1] = ["
    create table run (
        run_id text primary key, thread_id text, label text, created_ms integer not null,
        revision integer not null, live integer not null, record text not null);
    create index run_by_age on run (created_ms);
    create index run_by_thread on run (thread_id, created_ms);
    create index live_run on run (created_ms) where live;
    create table diff (run_id text primary key references run on delete cascade, diff text not null);
    create table thread (thread_id text primary key, terms text not null);
"];

/// Finished runs are kept for this long, and this many at most. A thread's terms are never
/// dropped, or resuming an old read-only thread could let it write.
const RETENTION_MS: u64 = 30 * 24 * 3600 * 1000;
const MAX_RUNS: u32 = 10_000;
const SAVES_BETWEEN_PRUNINGS: u64 = 1000;

#[derive(Clone)]
pub struct Journal {
    path: PathBuf,
    /// The lock is fair, so writes reach the file in the order in which they were asked for.
    open: Arc<Mutex<Option<Open>>>,
}

struct Open {
    connection: Connection,
    saves: u64,
}

impl Journal {
    /// Touches no file until it is used.
    pub fn new(path: PathBuf) -> Self {
        Self { path, open: Arc::default() }
    }

    /// A record never replaces a later one. `diff` is stored with it, if given.
    pub fn save(
        &self,
        record: &Record,
        diff: Option<String>,
    ) -> impl Future<Output = Result<()>> + use<> {
        let json = serde_json::to_string(record);
        let (run_id, thread_id, label) =
            (record.run_id.clone(), record.thread_id.clone(), record.label.clone());
        let numbers = (
            record.created_at_ms.cast_signed(),
            record.revision.cast_signed(),
            !record.is_terminal(),
        );
        self.with(move |open| {
            let transaction =
                open.connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
            if open.saves % SAVES_BETWEEN_PRUNINGS == 0 {
                prune(&transaction)?;
            }
            open.saves += 1;
            let upsert =
                "insert into run values (?1, ?2, ?3, ?4, ?5, ?6, ?7) on conflict (run_id) do update
                set thread_id = ?2, revision = ?5, live = ?6, record = ?7 where revision <= ?5";
            let values = params![run_id, thread_id, label, numbers.0, numbers.1, numbers.2, json?];
            transaction.prepare_cached(upsert)?.execute(values)?;
            if let Some(diff) = diff {
                transaction
                    .execute("insert or replace into diff values (?1, ?2)", [run_id, diff])?;
            }
            Ok(transaction.commit()?)
        })
    }

    pub async fn save_terms(&self, thread_id: &str, terms: &Terms) -> Result<()> {
        let (thread_id, terms) = (thread_id.to_owned(), serde_json::to_string(terms));
        let replace = "insert or replace into thread values (?1, ?2)";
        self.with(move |open| {
            Ok(open.connection.execute(replace, [thread_id, terms?]).map(drop)?)
        })
        .await
    }

    pub async fn run(&self, run_id: &str) -> Result<Option<Record>> {
        Ok(self
            .select("select record from run where run_id = ?1", [run_id.to_owned()])
            .await?
            .pop())
    }

    /// The newest first.
    pub async fn latest(&self, limit: u32) -> Result<Vec<Record>> {
        self.select("select record from run order by created_ms desc limit ?1", [limit]).await
    }

    /// Every unfinished run and this many finished ones, the newest first, without their results.
    pub async fn overview(&self, finished: u32) -> Result<Vec<Record>> {
        let query = "select json_remove(record, '$.result') from run where rowid in (
                select rowid from run where live union all
                select * from (select rowid from run where not live order by created_ms desc limit ?1))
            order by created_ms desc";
        self.select(query, [finished]).await
    }

    /// The unfinished runs with this label and the newest with it, the newest first.
    pub async fn labelled(&self, label: &str) -> Result<Vec<Record>> {
        let query = "select record from run where label = ?1
            and (live or created_ms = (select max(created_ms) from run where label = ?1))
            order by created_ms desc";
        self.select(query, [label.to_owned()]).await
    }

    pub async fn starting_with(&self, id_prefix: &str, limit: u32) -> Result<Vec<Record>> {
        let query = "select record from run where instr(run_id, ?1) = 1 limit ?2";
        self.select(query, (id_prefix.to_owned(), limit)).await
    }

    /// The newest runs in a directory, or in worktrees made from it.
    pub async fn latest_in(&self, directory: String, limit: u32) -> Result<Vec<Record>> {
        let query = "select record from run
            where ?1 in (record ->> '$.terms.cwd', record ->> '$.terms.worktree.repository')
            order by created_ms desc limit ?2";
        self.select(query, (directory, limit)).await
    }

    /// A thread's unfinished runs and its newest, oldest first.
    pub async fn of_thread(&self, thread_id: &str) -> Result<Vec<Record>> {
        let query = "select record from run where thread_id = ?1
            and (live or created_ms = (select max(created_ms) from run where thread_id = ?1))
            order by created_ms";
        self.select(query, [thread_id.to_owned()]).await
    }

    pub async fn terms(&self, thread_id: &str) -> Result<Option<Terms>> {
        Ok(self
            .select("select terms from thread where thread_id = ?1", [thread_id.to_owned()])
            .await?
            .pop())
    }

    pub async fn diff(&self, run_id: &str) -> Result<Option<String>> {
        let (query, run_id) = ("select diff from diff where run_id = ?1", run_id.to_owned());
        self.with(move |open| {
            Ok(open.connection.query_row(query, [run_id], |row| row.get(0)).optional()?)
        })
        .await
    }

    async fn select<T: DeserializeOwned + Send + 'static>(
        &self,
        query: &'static str,
        values: impl Params + Send + 'static,
    ) -> Result<Vec<T>> {
        if !self.path.exists() {
            return Ok(Vec::new());
        }
        self.with(move |open| {
            let mut statement = open.connection.prepare_cached(query)?;
            let parse = |row: &rusqlite::Row| Ok(serde_json::from_str(row.get_ref(0)?.as_str()?)?);
            statement.query_and_then(values, parse)?.collect()
        })
        .await
    }

    fn with<T: Send + 'static, F: FnOnce(&mut Open) -> anyhow::Result<T> + Send + 'static>(
        &self,
        work: F,
    ) -> impl Future<Output = Result<T>> + use<T, F> {
        let Self { path, open } = self.clone();
        async move {
            let (mut open, opened_path) = (open.lock_owned().await, path.clone());
            let outcome = tokio::task::spawn_blocking(move || {
                if open.is_none() || !opened_path.exists() {
                    *open = None;
                    *open = Some(Open {
                        connection: sqlite::open(&opened_path, &MIGRATIONS)?,
                        saves: 0,
                    });
                }
                work(open.as_mut().context("it is not open")?)
            });
            outcome.await.unwrap_or_else(|panic| Err(panic.into())).map_err(|cause| {
                Code::Internal.error(format_args!(
                    "the journal {} cannot be used: {cause}. Free some space, or check the file",
                    path.display()
                ))
            })
        }
    }
}

fn prune(connection: &Connection) -> rusqlite::Result<usize> {
    let oldest_kept = clock::now_ms().saturating_sub(RETENTION_MS).cast_signed();
    // No run lasts that long, so one that seems to belongs to a dead bridge and goes too.
    connection.execute(
        "delete from run where created_ms < ?1 or not live
         and created_ms <= (select created_ms from run order by created_ms desc limit 1 offset ?2)",
        params![oldest_kept, MAX_RUNS],
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::record::Status;

    #[tokio::test]
    async fn old_runs_go_with_their_diffs_and_no_record_replaces_a_later_one() {
        let scratch = tempfile::tempdir().unwrap();
        let path = scratch.path().join("journal.sqlite");
        let record = |run_id: &str, created_at_ms, revision| {
            let mut record = Record::default();
            (record.run_id, record.stage) = (run_id.into(), Status::Completed);
            (record.created_at_ms, record.revision) = (created_at_ms, revision);
            record
        };
        let earlier = Journal::new(path.clone());
        earlier.save(&record("old", 1, 1), Some("diff".into())).await.unwrap();
        let journal = Journal::new(path);
        for revision in [5, 4] {
            journal.save(&record("new", clock::now_ms(), revision), None).await.unwrap();
        }
        let kept: Vec<_> = journal
            .latest(9)
            .await
            .unwrap()
            .into_iter()
            .map(|run| (run.run_id, run.revision))
            .collect();
        assert_eq!(kept, [("new".into(), 5)]);
        assert_eq!(journal.diff("old").await, Ok(None));
    }
}
