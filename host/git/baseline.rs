//! The state of a run's directory before the run, from which its changes are told.

use std::collections::{BTreeSet, VecDeque};
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::changes::{ChangeStatus, Changes};
use super::checkout::Checkout;
use super::snapshot::Snapshot;

/// How many submodules and other checkouts inside the directory are looked into. Each costs a few processes.
const MAX_NESTED_CHECKOUTS: usize = 32;

/// Its scratch files are removed when it is dropped.
#[derive(Debug)]
pub struct Baseline {
    top: PathBuf,
    /// The checkout of the run's directory, then those inside it.
    snapshots: Vec<Snapshot>,
    /// The tops of all the checkouts that were inside, those past the limit too.
    nested: BTreeSet<PathBuf>,
    scratch_parent: PathBuf,
}

impl Baseline {
    /// `None` if `cwd` is outside git, or is a directory that git ignores.
    pub async fn take(cwd: &Path, scratch_parent: &Path) -> Result<Option<Baseline>> {
        let Some(checkout) = Checkout::containing(cwd) else { return Ok(None) };
        let top = checkout.top.clone();
        let directory = dunce::canonicalize(cwd)?.strip_prefix(&top)?.to_owned();
        let mut outer = Snapshot::blank(checkout, &directory, scratch_parent).await?;
        outer.borrow_index().await?;
        if directory != Path::new("") && outer.ignores(&directory).await? {
            return Ok(None);
        }
        let mut pending = VecDeque::from(outer.record().await?);
        let (mut snapshots, mut nested) = (vec![outer], BTreeSet::new());
        while let Some(path) = pending.pop_front() {
            if let Some(checkout) = own_checkout(&path)
                && nested.insert(path)
                && nested.len() <= MAX_NESTED_CHECKOUTS
            {
                let mut snapshot = Snapshot::blank(checkout, Path::new(""), scratch_parent).await?;
                snapshot.borrow_index().await?;
                pending.extend(snapshot.record().await?);
                snapshots.push(snapshot);
            }
        }
        Ok(Some(Baseline { top, snapshots, nested, scratch_parent: scratch_parent.to_owned() }))
    }

    /// What differs now, committed or not, in files that git does not ignore. It may be asked repeatedly.
    pub async fn changes(&self) -> Result<Changes> {
        let mut changes = Changes::default();
        let mut pending = VecDeque::new();
        for snapshot in &self.snapshots {
            let top = &snapshot.checkout.top;
            if *top == self.top || Checkout::at(top).is_some() {
                pending.extend(snapshot.compare(&self.prefix(top), &mut changes).await?);
            } else {
                // Its objects went with it, so its files cannot be listed.
                changes.add_checkout(self.prefix(top), ChangeStatus::Deleted);
            }
        }
        let mut entered = 0;
        while let Some(path) = pending.pop_front() {
            let Some(checkout) = own_checkout(&path).filter(|_| !self.nested.contains(&path))
            else {
                continue;
            };
            entered += 1;
            if entered > MAX_NESTED_CHECKOUTS {
                changes.add_checkout(self.prefix(&path), ChangeStatus::Added);
                continue;
            }
            let mut snapshot =
                Snapshot::blank(checkout, Path::new(""), &self.scratch_parent).await?;
            snapshot.seal().await?;
            pending.extend(snapshot.compare(&self.prefix(&path), &mut changes).await?);
        }
        Ok(changes)
    }

    /// What goes before a nested checkout's paths.
    fn prefix(&self, nested_top: &Path) -> String {
        let names = nested_top.components().skip(self.top.components().count());
        names.map(|name| format!("{}/", name.as_os_str().to_string_lossy())).collect()
    }
}

/// A linked worktree is leased apart from the directory around it, so what happens there is another run's doing.
fn own_checkout(top: &Path) -> Option<Checkout> {
    Checkout::at(top).filter(|checkout| checkout.top == top && !checkout.is_linked())
}
