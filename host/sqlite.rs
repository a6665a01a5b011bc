//! A database that many processes share, of any version, and may create or delete at any moment.
//!
//! Nothing but SQLite may open one of its files: closing any descriptor of a file drops all the
//! locks that the process has on it.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rusqlite::{Connection, ErrorCode, Transaction, TransactionBehavior};

use crate::{paths, private};

/// How long a statement waits for another process's transaction.
const BUSY_LIMIT: Duration = Duration::from_secs(5);
/// SQLite's own pause grows to 100 ms, which would be most of a lease's hand-off.
const BUSY_PAUSE: Duration = Duration::from_millis(1);
/// How long a migration waits for the others to close the file. New bridges do so at once.
const MIGRATION_LIMIT: Duration = Duration::from_secs(2);
/// Bridges that start together part by pausing for a random time up to this.
const MAX_MIGRATION_PAUSE_MS: u64 = 50;
const CACHE_KIB: i32 = 256;
/// File systems that other machines may share. WAL needs shared memory, and leases true locks.
const NETWORK_FILE_SYSTEMS: [&str; 11] = [
    "afs",
    "beegfs",
    "ceph",
    "cifs",
    "fuse.glusterfs",
    "fuse.sshfs",
    "gpfs",
    "lustre",
    "nfs",
    "nfs4",
    "smb3",
];

/// Opened on first use, and again once its files have been deleted or replaced.
pub struct Database {
    path: PathBuf,
    migrations: &'static [&'static str],
    open: Option<(Connection, Inodes)>,
}

/// Of the database, its log and the log's index.
type Inodes = [Option<u64>; 3];

/// A sound database that this process must not use. The text has the remedy.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Refusal(String);

impl Database {
    /// `migrations[n]` takes the schema from version n to n + 1.
    pub fn new(path: PathBuf, migrations: &'static [&'static str]) -> Self {
        Self { path, migrations, open: None }
    }

    /// Whether it is open on the files that another process would find.
    pub fn is_open(&self) -> bool {
        let is_same = |opened: &Inodes| opened[0].is_some() && *opened == inodes(&self.path);
        self.open.as_ref().is_some_and(|(_, opened)| is_same(opened))
    }

    pub fn read(&mut self) -> Result<&Connection> {
        if !self.is_open() {
            self.open = None;
            self.open = Some((open(&self.path, self.migrations)?, inodes(&self.path)));
        }
        Ok(&self.open.as_ref().context("it is not open")?.0)
    }

    /// All other writes wait until this is committed or dropped.
    pub fn write(&mut self) -> Result<Transaction<'_>> {
        let known = self.migrations.len();
        let transaction = Transaction::new_unchecked(self.read()?, TransactionBehavior::Immediate)?;
        let found = version(&transaction, known)?;
        ensure!(found == known, "it has been put back to format {found}; restart the bridge");
        Ok(transaction)
    }
}

/// Opens it in WAL mode, creating or migrating it first.
pub fn open(path: &Path, migrations: &[&str]) -> Result<Connection> {
    let path = &paths::real_or_same(path.into());
    check_local(path)?;
    if !path.exists() {
        create(path)?;
    }
    let deadline = Instant::now() + MIGRATION_LIMIT;
    loop {
        let connection = connect(path)?;
        if version(&connection, migrations.len())? == migrations.len() {
            return Ok(connection);
        }
        match migrate(connection, migrations) {
            Err(error) if error.downcast_ref().is_some_and(is_busy) => {
                ensure!(Instant::now() < deadline, in_older_hands(path));
                std::thread::sleep(Duration::from_millis(fastrand::u64(..MAX_MIGRATION_PAUSE_MS)));
            }
            outcome => outcome?,
        }
    }
}

pub fn is_busy(error: &rusqlite::Error) -> bool {
    error.sqlite_error_code() == Some(ErrorCode::DatabaseBusy)
}

/// Refuses a place on a network file system. Only Linux tells.
pub fn check_local(path: &Path) -> Result<(), Refusal> {
    let mounts = fs::read_to_string("/proc/self/mountinfo").unwrap_or_default();
    let device = path.ancestors().find_map(device);
    device.and_then(|device| network_file_system(&mounts, &device)).map_or(Ok(()), |kind| {
        Err(Refusal(format!(
            "it is on a network file system ({kind}), where locks are not safe; set \
             AGENT_MCP_STATE_DIR and AGENT_MCP_LEASE_DB to places on a local disk, the same for \
             every client"
        )))
    })
}

/// Makes an empty private file, without ever holding it open under its name.
fn create(path: &Path) -> Result<()> {
    let folder = path.parent().context("it is not a file's path")?;
    private::create_directory(folder)?;
    let _turn = File::open(folder).inspect(|folder| drop(folder.lock()));
    if !path.exists() {
        // Whoever still has a deleted database open uses these, so a new one must not.
        files(path)[1..].iter().for_each(|stale| drop(fs::remove_file(stale)));
        let made = tempfile::NamedTempFile::new_in(folder)?.into_temp_path();
        made.persist_noclobber(path).or_else(|error| path.exists().then_some(()).ok_or(error))?;
    }
    Ok(())
}

fn connect(path: &Path) -> Result<Connection> {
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
    Ok(connection)
}

/// Busy while another process has the file open, as an older bridge would go on in its old ways.
fn migrate(mut connection: Connection, migrations: &[&str]) -> Result<()> {
    let has_older_tables = "select exists (select 1 from sqlite_schema) and user_version < ?1
        from pragma_user_version";
    if connection.query_row(has_older_tables, [migrations.len() as u32], |row| row.get(0))? {
        connection.busy_timeout(Duration::ZERO)?;
        connection.pragma_update(None, "locking_mode", "exclusive")?;
    }
    let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
    for migration in &migrations[version(&transaction, migrations.len())?..] {
        transaction.execute_batch(migration)?;
    }
    transaction.pragma_update(None, "user_version", migrations.len() as u32)?;
    Ok(transaction.commit()?)
}

/// Refuses one above `known`.
fn version(connection: &Connection, known: usize) -> Result<usize> {
    let found: u32 =
        connection.prepare_cached("pragma user_version")?.query_row([], |row| row.get(0))?;
    let refusal = || Refusal(format!("a newer bridge wrote it (format {found}); upgrade this one"));
    ensure!(found as usize <= known, refusal());
    Ok(found as usize)
}

fn in_older_hands(path: &Path) -> Refusal {
    let locks = fs::read_to_string("/proc/locks").unwrap_or_default();
    let file = paths::inode(path).map(|inode| format!(":{inode}"));
    let mut pids = Vec::from_iter(locks.lines().filter_map(|line| {
        let fields = Vec::from_iter(line.split_whitespace());
        let [_, "POSIX", _, _, pid, locked, ..] = fields[..] else { return None };
        locked.ends_with(file.as_ref()?).then(|| format!("pid {pid}"))
    }));
    pids.sort();
    pids.dedup();
    let named = if pids.is_empty() { String::new() } else { format!(" ({})", pids.join(", ")) };
    Refusal(format!(
        "it must be upgraded, and an older bridge still has it open{named}; close that bridge's \
         client, or end it, and try again"
    ))
}

fn files(path: &Path) -> [PathBuf; 3] {
    ["", "-wal", "-shm"].map(|suffix| {
        let mut name = path.as_os_str().to_owned();
        name.push(suffix);
        name.into()
    })
}

fn inodes(path: &Path) -> Inodes {
    files(path).map(|file| paths::inode(&file))
}

fn network_file_system<'a>(mounts: &'a str, device: &str) -> Option<&'a str> {
    let mount = mounts.lines().find(|mount| mount.split(' ').nth(2) == Some(device))?;
    let kind = mount.split_once(" - ")?.1.split(' ').next()?;
    NETWORK_FILE_SYSTEMS.contains(&kind).then_some(kind)
}

#[cfg(target_os = "linux")]
fn device(path: &Path) -> Option<String> {
    let device = std::os::unix::fs::MetadataExt::dev(&path.metadata().ok()?);
    Some(format!("{}:{}", rustix::fs::major(device), rustix::fs::minor(device)))
}

#[cfg(not(target_os = "linux"))]
fn device(_path: &Path) -> Option<String> {
    None
}

#[cfg(test)]
#[cfg(unix)]
mod tests {
    use super::*;

    const OLD: [&str; 1] = ["create table a (n); insert into a values (1);"];
    const NEW: [&str; 2] = [OLD[0], "insert into a values (2);"];

    fn sum(database: &mut Database) -> i64 {
        database.read().unwrap().query_row("select sum(n) from a", [], |row| row.get(0)).unwrap()
    }

    fn refusal(database: &mut Database) -> String {
        database.write().unwrap_err().downcast::<Refusal>().unwrap().0
    }

    #[test]
    fn a_migration_waits_for_the_older_bridge_which_is_refused_afterwards() {
        let scratch = tempfile::tempdir().unwrap();
        let path = scratch.path().join("db");
        let (mut old, mut new) =
            (Database::new(path.clone(), &OLD), Database::new(path.clone(), &NEW));
        assert_eq!(sum(&mut old), 1);
        assert!(refusal(&mut new).contains("an older bridge still has it open"));
        assert_eq!(sum(&mut old), 1);
        drop(old);
        assert_eq!(sum(&mut new), 3);
        assert!(refusal(&mut Database::new(path, &OLD)).contains("a newer bridge wrote it"));
    }

    #[test]
    fn bridges_that_start_together_migrate_once() {
        let scratch = tempfile::tempdir().unwrap();
        let path = scratch.path().join("db");
        sum(&mut Database::new(path.clone(), &OLD));
        let mut databases = [(); 8].map(|()| Database::new(path.clone(), &NEW));
        std::thread::scope(|scope| {
            for database in &mut databases {
                scope.spawn(|| assert_eq!(sum(database), 3));
            }
        });
    }

    #[test]
    fn every_write_checks_the_version() {
        let scratch = tempfile::tempdir().unwrap();
        let path = scratch.path().join("db");
        let mut database = Database::new(path.clone(), &OLD);
        database.write().unwrap().commit().unwrap();
        Connection::open(path).unwrap().pragma_update(None, "user_version", 9).unwrap();
        assert!(refusal(&mut database).contains("format 9"));
    }

    #[test]
    fn all_meet_in_the_new_file_when_it_is_deleted_without_its_log() {
        let scratch = tempfile::tempdir().unwrap();
        let path = scratch.path().join("db");
        let [mut first, mut second] = [(); 2].map(|()| Database::new(path.clone(), &OLD));
        first.read().unwrap().execute("insert into a values (10)", []).unwrap();
        fs::remove_file(path).unwrap();
        second.read().unwrap().execute("insert into a values (100)", []).unwrap();
        assert_eq!((sum(&mut first), sum(&mut second)), (101, 101));
    }

    #[test]
    fn a_network_file_system_is_known_by_its_device() {
        let mounts = "29 1 8:2 / / rw,relatime shared:1 - ext4 /dev/sda2 rw\n\
            61 29 0:52 / /home/a\\040b rw shared:7 master:1 - nfs4 files:/home rw,vers=4.2\n";
        assert_eq!(network_file_system(mounts, "0:52"), Some("nfs4"));
        assert_eq!(network_file_system(mounts, "8:2"), None);
        assert_eq!(network_file_system(mounts, "0:5"), None);
    }
}
