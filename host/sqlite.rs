//! Opening a database that many processes share, and may create in the same instant.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use rusqlite::{Connection, ErrorCode, TransactionBehavior};

use crate::private;

/// How long a statement waits for another process's transaction.
const BUSY_LIMIT: Duration = Duration::from_secs(5);
/// SQLite's own pause grows to 100 ms, which would be most of a lease's hand-off.
const BUSY_PAUSE: Duration = Duration::from_millis(1);
const CACHE_KIB: i32 = 256;

/// Opens it in WAL mode. `migrations[n]` takes the schema from version n to n + 1.
pub fn open(path: &Path, migrations: &[&str]) -> Result<Connection> {
    if !path.exists() {
        private::append(path)?;
    }
    let mut connection = Connection::open(path)?;
    connection.busy_handler(Some(|tries: i32| {
        std::thread::sleep(BUSY_PAUSE);
        BUSY_PAUSE * tries.unsigned_abs() < BUSY_LIMIT
    }))?;
    // Entering WAL mode does not use the busy handler.
    let deadline = Instant::now() + BUSY_LIMIT;
    while let Err(error) = connection.pragma_update(None, "journal_mode", "wal") {
        ensure!(is_busy(&error) && Instant::now() < deadline, error);
        std::thread::sleep(BUSY_PAUSE);
    }
    connection.pragma_update(None, "synchronous", "normal")?;
    connection.pragma_update(None, "cache_size", -CACHE_KIB)?;
    if version(&connection)? != migrations.len() {
        let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
        let found = version(&transaction)?;
        ensure!(
            found <= migrations.len(),
            "a newer bridge wrote it (format {found}); upgrade this one"
        );
        for migration in &migrations[found..] {
            transaction.execute_batch(migration)?;
        }
        transaction.pragma_update(None, "user_version", migrations.len() as u32)?;
        transaction.commit()?;
    }
    Ok(connection)
}

pub fn is_busy(error: &rusqlite::Error) -> bool {
    error.sqlite_error_code() == Some(ErrorCode::DatabaseBusy)
}

fn version(connection: &Connection) -> Result<usize> {
    let version: u32 = connection.pragma_query_value(None, "user_version", |row| row.get(0))?;
    Ok(version as usize)
}
