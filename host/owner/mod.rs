//! A bridge as other processes know it: a locked file that shows it lives, and a private socket.

mod identity;
pub mod socket;

use std::collections::HashMap;
use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use anyhow::{Context, Result};
use futures::FutureExt;
use futures::future::{BoxFuture, Shared};
use identity::Identity;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::{paths, private, process};

/// A dead owner's files stay this long, which also covers the moment before a new one is locked.
const KEEP_DEAD_FILES: Duration = Duration::from_secs(3600);
/// Between looks at an owner whose lock cannot be waited for.
const RETRY_PAUSE: Duration = Duration::from_millis(500);
/// Without the lock nothing tells when a dead bridge's keepers have done their work.
const KEEPERS_LIMIT: Duration = Duration::from_secs(2);

/// The endings of an owner's files.
const LOCK: &str = "lock";
const SCRATCH: &str = "scratch";
const HELD: &str = "held";
const RELEASED: &str = "released";

/// This process, as the holder of leases and runs.
pub struct Owner {
    pub address: Address,
    /// Keepers share it, so it is free only once the bridge and all that it started are gone.
    pub lock: Arc<File>,
}

/// How to reach an owner, and to tell whether it lives. The databases store it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Address {
    pub id: String,
    pub pid: u32,
    pub lock_file: PathBuf,
    pub socket: PathBuf,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lock_inode: Option<u64>,
    /// `None` in what 1.0.0 stored, which was migrated only once its bridges had ended.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub identity: Option<Identity>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Liveness {
    Alive,
    Dead,
    /// Neither its lock nor its process can be seen from here. It keeps its leases and its runs.
    Unknown,
}

impl Owner {
    pub fn create(directory: &Path) -> Result<(Self, socket::Listener)> {
        remove_dead_files(directory);
        let pid = std::process::id();
        let id = format!("bridge_{pid}_{}", &uuid::Uuid::new_v4().simple().to_string()[..12]);
        let lock_file = directory.join(&id).with_extension(LOCK);
        let unusable = || {
            let directory = directory.display();
            format!("cannot use {directory}; make it writable, or set AGENT_MCP_STATE_DIR")
        };
        let lock = private::append(&lock_file).with_context(unusable)?;
        lock.lock().with_context(unusable)?;
        let socket = socket::path(directory, &id).with_context(unusable)?;
        let listener = socket::listen(&socket).with_context(unusable)?;
        let (lock_inode, identity) = (paths::inode(&lock_file), Some(Identity::own().clone()));
        let address = Address { id, pid, lock_file, socket, lock_inode, identity };
        Ok((Self { address, lock: Arc::new(lock) }, listener))
    }

    /// For temporary files, which a later bridge removes if this one is killed.
    pub fn scratch_directory(&self) -> PathBuf {
        self.address.lock_file.with_extension(SCRATCH)
    }

    /// For a clean exit. The lock stays if a lease was kept.
    pub fn remove_files(&self) {
        let _ = fs::remove_file(&self.address.socket);
        remove_files(&self.address.lock_file);
    }
}

impl Address {
    pub fn liveness(&self) -> Liveness {
        match self.open_lock().map(|lock| lock.map(|lock| lock.try_lock_shared())) {
            Ok(Some(Ok(()))) => Liveness::Dead,
            Ok(Some(Err(TryLockError::WouldBlock))) => Liveness::Alive,
            Ok(None) => self.liveness_without_lock(),
            Ok(Some(Err(TryLockError::Error(_)))) | Err(_) => Liveness::Unknown,
        }
    }

    /// Resolves only on proof that the owner has ended, and all that it started too.
    pub fn gone(&self) -> Shared<BoxFuture<'static, ()>> {
        type Watches = HashMap<String, Shared<BoxFuture<'static, ()>>>;
        static WATCHES: LazyLock<Mutex<Watches>> = LazyLock::new(Mutex::default);
        let watch = || {
            let address = self.clone();
            let watching = async move {
                // A thread of its own, as a wait on a lock cannot be cancelled.
                loop {
                    let (watched, (done, proof)) =
                        (address.clone(), tokio::sync::oneshot::channel());
                    let _ = std::thread::Builder::new().spawn(move || {
                        watched.wait_for_end();
                        WATCHES.lock().remove(&watched.id);
                        let _ = done.send(());
                    });
                    if proof.await.is_ok() {
                        return;
                    }
                    tokio::time::sleep(RETRY_PAUSE).await;
                }
            };
            watching.boxed().shared()
        };
        WATCHES.lock().entry(self.id.clone()).or_insert_with(watch).clone()
    }

    /// Notes a person's word that an owner which cannot be judged has ended.
    pub fn declare_dead(&self) -> io::Result<()> {
        private::append(&self.lock_file.with_extension(RELEASED)).map(drop)
    }

    /// Holds a file for each of its leases. While there is one, its lock file is never removed.
    pub fn held_directory(&self) -> PathBuf {
        self.lock_file.with_extension(HELD)
    }

    /// `None` if the file that the owner locked is not to be had from here.
    fn open_lock(&self) -> io::Result<Option<File>> {
        match File::open(&self.lock_file) {
            Ok(lock) => {
                let is_same = |inode| paths::inode(&self.lock_file) == Some(inode);
                Ok(self.lock_inode.is_none_or(is_same).then_some(lock))
            }
            Err(error) => match error.kind() {
                ErrorKind::NotFound | ErrorKind::NotADirectory | ErrorKind::PermissionDenied => {
                    Ok(None)
                }
                // Having no descriptor left, say, tells nothing about the owner.
                _ => Err(error),
            },
        }
    }

    fn liveness_without_lock(&self) -> Liveness {
        match self.identity.as_ref().map(|identity| identity.liveness(self.pid)) {
            Some(Liveness::Unknown) if self.lock_file.with_extension(RELEASED).exists() => {
                Liveness::Dead
            }
            liveness => liveness.unwrap_or(Liveness::Dead),
        }
    }

    fn wait_for_end(&self) {
        loop {
            match self.open_lock() {
                Ok(Some(lock)) if lock.lock_shared().is_ok() => break,
                Ok(None) if self.identity.is_none() => break,
                Ok(None) if self.liveness_without_lock() == Liveness::Dead => {
                    break std::thread::sleep(KEEPERS_LIMIT);
                }
                _ => std::thread::sleep(RETRY_PAUSE),
            }
        }
        // Keepers can be killed too, and then leave their backends behind.
        process::end_marked(|mark| mark.owner == self.id);
    }
}

/// The `held_directory` of each owner in a folder.
pub fn held_directories(directory: &Path) -> impl Iterator<Item = PathBuf> {
    files_ending(directory, HELD)
}

fn files_ending(directory: &Path, ending: &'static str) -> impl Iterator<Item = PathBuf> {
    let files = directory.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
    files.filter(move |file| file.extension().is_some_and(|found| found == ending))
}

fn remove_dead_files(directory: &Path) {
    for lock_file in files_ending(directory, LOCK) {
        let age = lock_file.metadata().ok().and_then(|data| data.modified().ok()?.elapsed().ok());
        let is_free = || File::open(&lock_file).is_ok_and(|lock| lock.try_lock_shared().is_ok());
        if age.is_some_and(|age| age > KEEP_DEAD_FILES) && is_free() {
            let _ = fs::remove_file(lock_file.with_extension("sock"));
            remove_files(&lock_file);
        }
    }
}

fn remove_files(lock_file: &Path) {
    let _ = fs::remove_dir_all(lock_file.with_extension(SCRATCH));
    let held = lock_file.with_extension(HELD);
    if fs::remove_dir(&held).is_ok() || !held.exists() {
        let _ = fs::remove_file(lock_file);
    }
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_lock_file_that_was_removed_or_replaced_proves_nothing() {
        let scratch = tempfile::tempdir().unwrap();
        let (owner, _listener) = Owner::create(scratch.path()).unwrap();
        fs::remove_file(&owner.address.lock_file).unwrap();
        assert_eq!(owner.address.liveness(), Liveness::Alive);
        fs::write(&owner.address.lock_file, "").unwrap();
        assert_eq!(owner.address.liveness(), Liveness::Alive);
    }

    #[tokio::test]
    async fn a_dead_owners_lock_stays_until_its_leases_are_reclaimed() {
        let scratch = tempfile::tempdir().unwrap();
        let (Owner { address, lock }, _listener) = Owner::create(scratch.path()).unwrap();
        private::append(&address.held_directory().join("lease")).unwrap();
        lock.set_modified(std::time::UNIX_EPOCH).unwrap();
        lock.unlock().unwrap();
        remove_dead_files(scratch.path());
        assert!(address.lock_file.exists());
        fs::remove_dir_all(address.held_directory()).unwrap();
        remove_dead_files(scratch.path());
        assert_eq!(scratch.path().read_dir().unwrap().count(), 0);
    }
}
