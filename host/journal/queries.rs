//! Reading the journal. Lists of runs have the newest first.

use rusqlite::types::FromSql;
use rusqlite::{Params, Row};
use serde::de::DeserializeOwned;

use super::Journal;
use super::transcript::Entry;
use crate::error::Result;
use crate::record::{Record, ThreadSettings};

const MAX_UNFINISHED_LISTED: u32 = 100;

impl Journal {
    pub async fn run(&self, run_id: &str) -> Result<Option<Record>> {
        let query = "select record from runs where run_id = ?1";
        Ok(self.parsed(query, [run_id.to_owned()]).await?.pop())
    }

    /// The newest runs, and older ones that are unfinished. With a directory: those there, or in
    /// worktrees made from it.
    pub async fn latest(&self, directory: Option<String>, limit: u32) -> Result<Vec<Record>> {
        let query = "with here as not materialized (select place, live from runs where ?1 is null
                or directory = ?1 or worktree is not null and record ->> '$.settings.cwd' = ?1)
            select record from runs where place in (
                select * from (select place from here where live order by place desc limit ?3) union all
                select * from (select place from here order by place desc limit ?2))
            order by place desc";
        self.parsed(query, (directory, limit, MAX_UNFINISHED_LISTED)).await
    }

    /// Every unfinished run and this many finished ones, without their long texts.
    pub async fn overview(&self, finished: u32) -> Result<Vec<Record>> {
        let query =
            "select json_remove(record, '$.result', '$.resultRest', '$.unsentPrompt', '$.output')
            from runs where place in (
                select place from runs where live union all
                select * from (select place from runs where not live order by place desc limit ?1))
            order by place desc";
        self.parsed(query, [finished]).await
    }

    /// A thread's unfinished runs and its newest.
    pub async fn of_thread(&self, thread_id: &str) -> Result<Vec<Record>> {
        let query = "select record from runs where thread_id = ?1
            and (live or place = (select max(place) from runs where thread_id = ?1))
            order by place desc";
        self.parsed(query, [thread_id.to_owned()]).await
    }

    pub async fn newest_of_each_worktree(&self) -> Result<Vec<Record>> {
        let query = "select json_remove(record, '$.result', '$.resultRest', '$.unsentPrompt', '$.output')
            from runs where place in (select max(place) from runs where worktree is not null group by worktree)
            order by place desc";
        self.parsed(query, ()).await
    }

    /// One unfinished run of each other owner that has any.
    pub async fn one_of_each_owner(&self, but: &str) -> Result<Vec<Record>> {
        let query = "select record from runs where live and owner_id != ?1 group by owner_id";
        self.parsed(query, [but.to_owned()]).await
    }

    pub async fn unfinished_of(&self, owner_id: &str) -> Result<Vec<String>> {
        self.plain("select run_id from runs where live and owner_id = ?1", [owner_id.to_owned()])
            .await
    }

    pub async fn newest_labelled(&self, label: &str) -> Result<Option<String>> {
        let query = "select run_id from runs where label = ?1 order by place desc limit 1";
        Ok(self.plain(query, [label.to_owned()]).await?.pop())
    }

    pub async fn ids_starting_with(&self, prefix: &str, limit: u32) -> Result<Vec<String>> {
        let query = "select run_id from runs where run_id between ?1 and ?1 || '~' limit ?2";
        self.plain(query, (prefix.to_owned(), limit)).await
    }

    pub async fn result(&self, run_id: &str) -> Result<Option<String>> {
        Ok(self
            .plain("select text from results where run_id = ?1", [run_id.to_owned()])
            .await?
            .pop())
    }

    pub async fn diff(&self, run_id: &str) -> Result<Option<String>> {
        Ok(self.plain("select diff from diffs where run_id = ?1", [run_id.to_owned()]).await?.pop())
    }

    pub async fn transcript(&self, run_id: &str) -> Result<Vec<Entry>> {
        let query = "select entry from transcripts where run_id = ?1 order by rowid";
        self.parsed(query, [run_id.to_owned()]).await
    }

    pub async fn first_prompt(&self, thread_id: &str) -> Result<Option<String>> {
        let query = "select entry ->> '$.text' from runs join transcripts using (run_id)
            where thread_id = ?1 and entry ->> '$.kind' = 'prompt'
            order by place, transcripts.rowid limit 1";
        Ok(self.plain(query, [thread_id.to_owned()]).await?.pop())
    }

    /// Those that came with the migration from format 1.
    pub(super) async fn migrated_thread(&self, thread_id: &str) -> Result<Option<ThreadSettings>> {
        let query = "select settings from threads where thread_id = ?1";
        Ok(self.parsed(query, [thread_id.to_owned()]).await?.pop())
    }

    pub(super) async fn parsed<T: DeserializeOwned + Send + 'static>(
        &self,
        query: &'static str,
        values: impl Params + Send + 'static,
    ) -> Result<Vec<T>> {
        self.rows(query, values, |row| Ok(serde_json::from_str(row.get_ref(0)?.as_str()?)?)).await
    }

    pub(super) async fn plain<T: FromSql + Send + 'static>(
        &self,
        query: &'static str,
        values: impl Params + Send + 'static,
    ) -> Result<Vec<T>> {
        self.rows(query, values, |row| Ok(row.get(0)?)).await
    }

    async fn rows<T: Send + 'static>(
        &self,
        query: &'static str,
        values: impl Params + Send + 'static,
        read: fn(&Row) -> anyhow::Result<T>,
    ) -> Result<Vec<T>> {
        if !self.path.exists() {
            return Ok(Vec::new());
        }
        self.on(&self.reader, move |database| {
            database.read()?.prepare_cached(query)?.query_and_then(values, read)?.collect()
        })
        .await
    }
}
