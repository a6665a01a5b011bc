//! Holds an agent at a known point for as long as a test likes, with no timing.

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};

use crate::eventually;

/// A locked file. Whoever comes to it adds a byte, and sleeps until it is opened or dropped.
pub struct Gate {
    path: PathBuf,
    file: File,
}

impl Gate {
    pub fn closed(path: PathBuf) -> Self {
        let file = File::create(&path).expect("the gate's file can be made");
        file.lock().expect("a new file can be locked");
        Self { path, file }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn open(&self) {
        self.file.unlock().expect("a lock can be released");
    }

    pub fn arrivals(&self) -> usize {
        self.file.metadata().expect("an open file has a size").len() as usize
    }

    #[track_caller]
    pub fn await_arrivals(&self, count: usize) {
        eventually(&format!("{count} come to the gate"), || self.arrivals() >= count);
    }

    /// A shell command that waits at this gate.
    pub fn command(&self) -> String {
        format!("printf . >> '{0}'; flock --shared '{0}' true", self.path.display())
    }

    /// Waits at the gate with this path. One that no longer exists is open.
    pub fn pass(path: &Path) {
        if let Ok(mut file) = File::options().append(true).open(path) {
            file.write_all(b".").expect("an arrival can be noted");
            file.lock_shared().expect("the gate opens");
        }
    }
}

impl Drop for Gate {
    fn drop(&mut self) {
        self.open();
    }
}
