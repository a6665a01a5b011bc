//! How long the journal keeps a run.

use std::path::{Path, PathBuf};

use super::Journal;
use crate::error::Result;

/// Finished runs are kept for this long, and this many at most.
const RETENTION_MS: u64 = 30 * crate::clock::DAY_MS;
const MAX_RUNS: u32 = 10_000;

/// A run that is no longer kept, so what was saved for it elsewhere can go too.
pub struct Forgotten {
    pub run_id: String,
    /// The repository, for a run that had a worktree.
    pub repository: Option<PathBuf>,
}

impl Journal {
    /// A live run stays whatever the clock says, and so does one whose worktree is still there.
    pub async fn prune(&self, now_ms: u64) -> Result<Vec<Forgotten>> {
        const EXPIRED: &str = "select run_id, directory, worktree from runs where not live and
            (created_ms < ?1 or place <= (select max(place) from runs) - ?2)";
        self.write(move |database| {
            let limits = (now_ms.saturating_sub(RETENTION_MS).cast_signed(), MAX_RUNS);
            let mut expired: Vec<(String, String, Option<String>)> = (database.read()?)
                .prepare(EXPIRED)?
                .query_map(limits, |row| row.try_into())?
                .collect::<rusqlite::Result<_>>()?;
            expired.retain(|(.., worktree)| {
                !worktree.as_ref().is_some_and(|it| Path::new(it).exists())
            });
            let (transaction, mut forgotten) = (database.write()?, Vec::new());
            for (run_id, directory, worktree) in expired {
                transaction
                    .execute("delete from runs where run_id = ?1 and not live", [&run_id])?;
                forgotten
                    .push(Forgotten { run_id, repository: worktree.map(|_| directory.into()) });
            }
            transaction.commit()?;
            Ok(forgotten)
        })
        .await
    }
}
