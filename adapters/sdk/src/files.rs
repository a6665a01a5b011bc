//! Reading a backend's stored sessions.

use std::cmp::Reverse;

use futures::future::join_all;

use crate::{Entry, Failure, FailureCode, Host, Result};

/// How many files are read side by side.
const BATCH: usize = 16;

/// A directory's entries. One that does not exist has none.
pub async fn entries(host: &Host, directory: &str) -> Result<Vec<Entry>> {
    match host.list_directory(directory).await {
        Err(Failure { code: FailureCode::NotFound, .. }) => Ok(Vec::new()),
        listed => listed,
    }
}

/// What `read` makes of the newest files, until it has given `limit` things.
pub async fn newest<T>(
    mut files: Vec<Entry>,
    limit: usize,
    read: impl AsyncFn(&Entry) -> Option<T>,
) -> Vec<T> {
    files.sort_by_key(|file| Reverse(file.modified_at_ms));
    let mut found = Vec::new();
    for batch in files.chunks(BATCH) {
        if found.len() >= limit {
            break;
        }
        found.extend(join_all(batch.iter().map(|file| read(file))).await.into_iter().flatten());
    }
    found.truncate(limit);
    found
}
