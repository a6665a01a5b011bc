//! What each thread keeps from run to run, in a file of its own.
//!
//! The files lie beside the lease database, which bridges with different state directories share.
//! None is ever dropped, or resuming an old read-only thread could let it write.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};

use super::Journal;
use crate::error::{Code, Error, Result};
use crate::private;
use crate::record::ThreadSettings;

pub struct Threads {
    directory: PathBuf,
    journal: Journal,
}

impl Threads {
    pub fn new(directory: PathBuf, journal: Journal) -> Self {
        Self { directory, journal }
    }

    pub async fn get(&self, thread_id: &str) -> Result<Option<ThreadSettings>> {
        match self.with_file(thread_id, |file| read(&file)).await? {
            Some(settings) => Ok(Some(settings)),
            None => self.journal.migrated_thread(thread_id).await,
        }
    }

    /// Failing that, a thread with restrictions must not be used, as it would resume with none.
    /// Any other gets the warning that this gives.
    pub async fn save(&self, thread_id: &str, settings: &ThreadSettings) -> Result<Option<String>> {
        let json = serde_json::to_vec(settings);
        match self.with_file(thread_id, move |file| private::replace(&file, &json?)).await {
            Err(error) if settings.is_restricted() => Err(error),
            saved => Ok(saved.err().map(|error| error.message)),
        }
    }

    /// The same for a change to what is stored, which a run that is queued can make too.
    pub async fn update(
        &self,
        thread_id: &str,
        change: impl FnOnce(Option<ThreadSettings>) -> Option<ThreadSettings> + Send + 'static,
    ) -> Result<Option<String>> {
        let (before, folder) = (self.get(thread_id).await?, self.directory.clone());
        let updated = self.with_file(thread_id, move |file| {
            let _turn = File::open(folder).inspect(|folder| drop(folder.lock()));
            let stored = read(&file)?.or(before);
            let changed = change(stored.clone()).filter(|it| Some(it) != stored.as_ref());
            let Some(changed) = changed else { return Ok(None) };
            match private::replace(&file, &serde_json::to_vec(&changed)?) {
                Err(cause) if changed.is_restricted() => Err(cause),
                saved => Ok(saved.err().map(|cause| unusable(&file, cause).message)),
            }
        });
        updated.await
    }

    async fn with_file<T: Send + 'static>(
        &self,
        thread_id: &str,
        work: impl FnOnce(PathBuf) -> io::Result<T> + Send + 'static,
    ) -> Result<T> {
        let file = self.directory.join(hex::encode(Sha256::digest(thread_id)) + ".json");
        let worked_on = file.clone();
        let outcome = tokio::task::spawn_blocking(|| work(worked_on)).await;
        outcome.unwrap_or_else(|panic| Err(panic.into())).map_err(|cause| unusable(&file, cause))
    }
}

fn read(file: &Path) -> io::Result<Option<ThreadSettings>> {
    match std::fs::read(file) {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            Ok(None)
        }
        bytes => Ok(serde_json::from_slice(&bytes?)?),
    }
}

fn unusable(file: &Path, cause: io::Error) -> Error {
    Code::Internal.error(format_args!(
        "the thread's settings in {} cannot be used: {cause}. Free some space, or check the file",
        file.display()
    ))
}
