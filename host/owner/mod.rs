//! A bridge as other processes know it: a locked file that shows it lives, and a private socket.

pub mod socket;

use std::collections::HashMap;
use std::fs::{self, File, TryLockError};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use anyhow::{Context, Result};
use futures::FutureExt;
use futures::future::{BoxFuture, Shared};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::{private, process};

/// A dead owner's files stay this long, which also covers the moment before a new one is locked.
const KEEP_DEAD_FILES: Duration = Duration::from_secs(3600);
const RETRY_PAUSE: Duration = Duration::from_millis(100);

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
    /// For people. Nothing is decided by it.
    pub pid: u32,
    pub lock_file: PathBuf,
    pub socket: PathBuf,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Liveness {
    Alive,
    Dead,
    /// Its lock file cannot be found or opened from here.
    Unknown,
}

impl Owner {
    pub fn create(directory: &Path) -> Result<(Self, socket::Listener)> {
        remove_dead_files(directory);
        let pid = std::process::id();
        let id = format!("bridge_{pid}_{}", &uuid::Uuid::new_v4().simple().to_string()[..12]);
        let lock_file = directory.join(format!("{id}.lock"));
        let unusable = || {
            let directory = directory.display();
            format!("cannot use {directory}; make it writable, or set AGENT_MCP_STATE_DIR")
        };
        let lock = private::append(&lock_file).with_context(unusable)?;
        lock.lock().with_context(unusable)?;
        let socket = socket::path(directory, &id).with_context(unusable)?;
        let listener = socket::listen(&socket).with_context(unusable)?;
        Ok((
            Self { address: Address { id, pid, lock_file, socket }, lock: Arc::new(lock) },
            listener,
        ))
    }

    /// For temporary files, which a later bridge removes if this one is killed.
    pub fn scratch_directory(&self) -> PathBuf {
        self.address.lock_file.with_extension("scratch")
    }

    /// For a clean exit, once nothing names this owner any more.
    pub fn remove_files(&self) {
        let _ = fs::remove_dir_all(self.scratch_directory());
        let _ = fs::remove_file(&self.address.socket);
        let _ = fs::remove_file(&self.address.lock_file);
    }
}

impl Address {
    pub fn liveness(&self) -> Liveness {
        liveness(&self.lock_file)
    }

    /// Resolves once the owner is not alive, and nothing that it started is either.
    pub fn gone(&self) -> Shared<BoxFuture<'static, ()>> {
        type Watches = HashMap<String, Shared<BoxFuture<'static, ()>>>;
        static WATCHES: LazyLock<Mutex<Watches>> = LazyLock::new(Mutex::default);
        let watch = || {
            let (address, (done, finished)) = (self.clone(), tokio::sync::oneshot::channel());
            // A thread of its own, as a wait on a lock cannot be cancelled.
            std::thread::spawn(move || {
                let lock = || File::open(&address.lock_file)?.lock_shared();
                // Any other error, such as having no descriptor left, says nothing about the owner.
                let is_final =
                    |kind| matches!(kind, ErrorKind::NotFound | ErrorKind::PermissionDenied);
                while lock().is_err_and(|error| !is_final(error.kind())) {
                    std::thread::sleep(RETRY_PAUSE);
                }
                // Keepers can be killed too, and then leave their backends behind.
                process::end_marked(|mark| mark.owner == address.id);
                WATCHES.lock().remove(&address.id);
                let _ = done.send(());
            });
            finished.map(drop).boxed().shared()
        };
        WATCHES.lock().entry(self.id.clone()).or_insert_with(watch).clone()
    }
}

fn liveness(lock_file: &Path) -> Liveness {
    match File::open(lock_file).map(|file| file.try_lock_shared()) {
        Ok(Ok(())) => Liveness::Dead,
        Ok(Err(TryLockError::WouldBlock)) => Liveness::Alive,
        Ok(Err(TryLockError::Error(_))) | Err(_) => Liveness::Unknown,
    }
}

fn remove_dead_files(directory: &Path) {
    for entry in directory.read_dir().into_iter().flatten().flatten() {
        let age = entry.metadata().ok().and_then(|data| data.modified().ok()?.elapsed().ok());
        let is_old = age.is_some_and(|age| age > KEEP_DEAD_FILES);
        if is_old && liveness(&entry.path().with_extension("lock")) != Liveness::Alive {
            let _ = fs::remove_file(entry.path()).or_else(|_| fs::remove_dir_all(entry.path()));
        }
    }
}
