//! One key of a lease, and when two of them conflict.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    clap::ValueEnum,
)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    Shared,
    #[default]
    Exclusive,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Claim {
    /// An absolute path with its links resolved, or any other name.
    pub key: String,
    pub mode: Mode,
    /// The linked git worktree that the path lies in. People keep those inside the repository,
    /// so a path outside the worktree does not contain one inside it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub worktree: Option<PathBuf>,
}

impl Claim {
    pub fn new(key: impl Into<String>, mode: Mode) -> Self {
        let mut claim = Self { key: key.into(), mode, worktree: None };
        claim.worktree = claim.path().and_then(linked_worktree);
        claim
    }

    /// What a write there would need.
    pub fn writing(path: &Path) -> Self {
        Self::new(path.to_string_lossy(), Mode::Exclusive)
    }

    pub fn path(&self) -> Option<&Path> {
        Some(Path::new(&self.key)).filter(|path| path.is_absolute())
    }

    pub fn conflicts_with(&self, other: &Self) -> bool {
        self.mode.max(other.mode) == Mode::Exclusive && (self.covers(other) || other.covers(self))
    }

    pub fn covers(&self, inner: &Self) -> bool {
        // Comparing the text first spares the scheduler the parsing of most paths.
        let Some(rest) = inner.key.strip_prefix(&self.key) else { return false };
        rest.is_empty()
            || self.path().is_some_and(|outer| {
                Path::new(&inner.key).starts_with(outer)
                    && inner.worktree.as_ref().is_none_or(|worktree| outer.starts_with(worktree))
            })
    }
}

fn linked_worktree(path: &Path) -> Option<PathBuf> {
    // A submodule has a `.git` file too, but only a worktree's git directory has a `commondir`.
    let is_linked = |folder: &&Path| {
        let marker = folder.join(".git");
        let is_small_file = marker.metadata().is_ok_and(|data| data.is_file() && data.len() < 8192);
        let text = if is_small_file { std::fs::read_to_string(marker).ok() } else { None };
        let target = text.as_deref().and_then(|text| text.strip_prefix("gitdir:"));
        target.is_some_and(|target| folder.join(target.trim()).join("commondir").exists())
    };
    path.ancestors().find(is_linked).map(Into::into)
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    fn conflict(one: impl AsRef<Path>, other: impl AsRef<Path>) -> bool {
        Claim::writing(one.as_ref())
            .conflicts_with(&Claim::new(other.as_ref().to_string_lossy(), Mode::Shared))
    }

    #[test]
    #[cfg(unix)]
    fn only_paths_contain_one_another() {
        assert!(conflict("/a", "/a/b") && conflict("/a/b", "/a") && conflict("/", "/a"));
        assert!(conflict("sim:a", "sim:a"));
        assert!(!conflict("/a", "/ab") && !conflict("/a/b", "/a/c") && !conflict("sim", "sim/a"));
        assert!(!Claim::new("/a", Mode::Shared).conflicts_with(&Claim::new("/a", Mode::Shared)));
    }

    #[test]
    fn containment_stops_at_a_linked_worktree_but_not_at_a_submodule() {
        let scratch = tempfile::tempdir().unwrap();
        let at = |name| scratch.path().join(name);
        for (folder, git) in [("tree", "../.git/worktrees/tree"), ("module", "../.git/modules/m")] {
            fs::create_dir_all(at(folder).join("src")).unwrap();
            fs::create_dir_all(at(folder).join(git)).unwrap();
            fs::write(at(folder).join(".git"), format!("gitdir: {git}\n")).unwrap();
        }
        fs::write(at(".git/worktrees/tree/commondir"), "../..").unwrap();
        assert!(!conflict(scratch.path(), at("tree")) && !conflict(scratch.path(), at("tree/src")));
        assert!(conflict(at("tree"), at("tree/src")) && conflict(scratch.path(), at("module/src")));
    }
}
