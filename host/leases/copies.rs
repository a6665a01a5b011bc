//! A copy of each held lease, beside its owner's lock. If the database is deleted, whoever opens
//! the new one puts these back first, so a holder need not be awake to keep its lease.
//!
//! They change only inside a transaction, which orders them against that reading.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::queue::{Entry, Queue};
use crate::owner::{self, Address};
use crate::{paths, private};

/// A line of a copy's file. The last whole one counts.
#[derive(Serialize, Deserialize)]
pub struct Copy {
    /// Bridges that share a state directory need not share a database.
    database: PathBuf,
    pub owner: Address,
    pub entry: Entry,
}

/// A full disk takes away this second line of defence, and not the lease.
pub fn write(database: &Path, owner: &Address, entry: &Entry) {
    let copy = Copy { database: database.into(), owner: owner.clone(), entry: entry.clone() };
    let append = || -> io::Result<()> {
        let line = serde_json::to_string(&copy)? + "\n";
        private::append(&file(owner, &entry.run_id))?.write_all(line.as_bytes())
    };
    if let Err(error) = append() {
        tracing::warn!(run = entry.run_id, "its lease has no copy: {error}");
    }
}

pub fn remove(owner: &Address, run_id: &str) {
    let _ = fs::remove_file(file(owner, run_id));
}

pub fn remove_all(owner: &Address) {
    let _ = fs::remove_dir_all(owner.held_directory());
}

/// The leases in `owners_directory` that this database has lost.
pub fn lost(database: &Path, owners_directory: &Path, queue: &Queue) -> Vec<Copy> {
    let real = |path: &Path| paths::real_or_same(path.into());
    let files = owner::held_directories(owners_directory).flat_map(fs::read_dir).flatten();
    let copies = files.filter_map(|file| {
        let text = fs::read_to_string(file.ok()?.path()).ok()?;
        text.lines().rev().find_map(|line| serde_json::from_str::<Copy>(line).ok())
    });
    let is_lost = |copy: &Copy| !queue.entries.contains(&copy.entry);
    copies.filter(|copy| is_lost(copy) && real(&copy.database) == real(database)).collect()
}

fn file(owner: &Address, run_id: &str) -> PathBuf {
    owner.held_directory().join(hex::encode(&Sha256::digest(run_id)[..16]))
}
