//! A place in a branch's [`Queue`], which all bridges share through a file.
//!
//! Each version of an entry has a file that its owner keeps locked. So the kernel wakes those who
//! wait for it when it changes, leaves or dies, and nothing polls.

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use sha2::{Digest, Sha256};

use super::objects::Point;
use super::queue::{Entry, Queue, Stage, Turn};
use crate::private;

const GIVING_WAY_LIMIT: Duration = Duration::from_millis(500);

/// Dropping it leaves the queue.
pub struct Place {
    directory: PathBuf,
    entry: Entry,
    /// Absent until it has joined.
    held: Option<Held>,
}

struct Held {
    path: PathBuf,
    _lock: File,
}

impl Place {
    pub fn new(queues: &Path, git_directory: &Path, branch: &str, confinement: u8) -> Place {
        let name = [git_directory.as_os_str().as_encoded_bytes(), branch.as_bytes()].join(&0);
        let ticket = uuid::Uuid::new_v4().simple().to_string();
        Place {
            directory: queues.join(hex::encode(&Sha256::digest(name)[..12])),
            entry: Entry { ticket, version: 0, confinement, stage: Stage::Waiting },
            held: None,
        }
    }

    pub fn stage(&self) -> &Stage {
        &self.entry.stage
    }

    /// Joins the queue if it is not in it.
    pub async fn enter(&mut self, stage: Stage) -> Result<()> {
        if self.held.is_some() && self.entry.stage == stage {
            return Ok(());
        }
        self.entry = Entry { version: self.entry.version + 1, stage, ..self.entry.clone() };
        let (directory, entry) = (self.directory.clone(), self.entry.clone());
        // The old lock goes only after the new one is in the queue.
        self.held = Some(
            tokio::task::spawn_blocking(move || store(&directory, entry))
                .await?
                .with_context(|| format!("cannot write in {}", self.directory.display()))?,
        );
        Ok(())
    }

    pub fn leave(&mut self) {
        (self.held, self.entry.stage) = (None, Stage::Waiting);
    }

    /// Leaves the processors to those ahead, unless they are slow and so have no use for them.
    pub async fn give_way(&mut self, width: usize) -> Result<()> {
        let is_next = self.wait(|queue, position| queue.to_be_next(position, width));
        tokio::time::timeout(GIVING_WAY_LIMIT, is_next).await.unwrap_or(Ok(()))
    }

    /// See [`Queue::to_combine`].
    pub async fn turn(&mut self, width: usize) -> Result<Option<Point>> {
        self.wait(|queue, position| queue.to_combine(position, width)).await
    }

    /// See [`Queue::to_advance`].
    pub async fn becomes_first(&mut self, tree: &str) -> Result<bool> {
        self.wait(|queue, position| queue.to_advance(position, tree)).await
    }

    async fn wait<T>(&mut self, ask: impl Fn(&Queue, usize) -> Turn<'_, T>) -> Result<T> {
        loop {
            let directory = self.directory.clone();
            let queue = tokio::task::spawn_blocking(move || {
                let _lock = lock(&directory)?;
                io::Result::Ok(living(&directory))
            });
            let queue = queue.await?.context("cannot read the queue of landings")?;
            let Some(position) = queue.position(&self.entry.ticket) else {
                // Someone has deleted the queue's files.
                self.held = None;
                self.enter(self.entry.stage.clone()).await?;
                continue;
            };
            let path = match ask(&queue, position) {
                Turn::Go(answer) => return Ok(answer),
                Turn::Wait(entry) => file_of(&self.directory, entry),
            };
            let (sender, freed) = tokio::sync::oneshot::channel();
            // A thread of its own, as a wait on a lock cannot be cancelled.
            std::thread::Builder::new()
                .spawn(move || sender.send(File::open(path).and_then(|file| file.lock_shared())))?;
            match freed.await? {
                Err(error) if error.kind() != io::ErrorKind::NotFound => {
                    return Err(error).context("cannot wait in the queue of landings");
                }
                _ => {}
            }
        }
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        fs::remove_file(&self.path).ok();
    }
}

fn store(directory: &Path, entry: Entry) -> io::Result<Held> {
    let _lock = lock(directory)?;
    let mut queue = living(directory);
    let path = file_of(directory, &entry);
    let file = private::append(&path)?;
    file.lock()?;
    let held = Held { path, _lock: file };
    match queue.position(&entry.ticket) {
        Some(position) => queue.entries[position] = entry,
        None => queue.entries.push(entry),
    }
    // Renaming over a file makes some file systems flush it, and this one need not survive a crash.
    fs::remove_file(directory.join("queue.json")).ok();
    fs::write(directory.join("queue.json"), serde_json::to_vec(&queue)?)?;
    Ok(held)
}

/// The queue without those who have left or died. An unreadable one is empty, and everyone joins again.
fn living(directory: &Path) -> Queue {
    let bytes = fs::read(directory.join("queue.json")).unwrap_or_default();
    let mut queue: Queue = serde_json::from_slice(&bytes).unwrap_or_default();
    queue.entries.retain(|entry| {
        let path = file_of(directory, entry);
        match File::open(&path).map(|file| file.try_lock_shared()) {
            Ok(Ok(())) => {
                fs::remove_file(path).ok();
                false
            }
            Ok(Err(TryLockError::WouldBlock | TryLockError::Error(_))) => true,
            Err(error) => error.kind() != io::ErrorKind::NotFound,
        }
    });
    queue
}

fn lock(directory: &Path) -> io::Result<File> {
    let file = private::append(&directory.join("queue.lock"))?;
    file.lock().map(|()| file)
}

fn file_of(directory: &Path, entry: &Entry) -> PathBuf {
    directory.join(format!("{}.{}", entry.ticket, entry.version))
}
