//! One key of a lease, and when two of them conflict.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::paths::Names;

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
    schemars::JsonSchema,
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
    /// Shared claims of different groups take turns, as for two servers on one port.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub group: Option<String>,
}

impl Claim {
    pub fn new(key: impl Into<String>, mode: Mode) -> Self {
        let mut claim = Self { key: key.into(), mode, worktree: None, group: None };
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
        let can_share = self.mode.max(other.mode) == Mode::Shared && self.group == other.group;
        let names = Names::default();
        !can_share && (self.may_cover(other, names) || other.may_cover(self, names))
    }

    /// Under any spelling that the file system may take for the same.
    fn may_cover(&self, inner: &Self, names: Names) -> bool {
        if names == Names::Exact {
            return self.covers(inner);
        }
        let Some((outer, path)) = self.path().zip(inner.path()) else {
            return self.key == inner.key;
        };
        let is_with_it = |worktree: &PathBuf| names.may_lie_in(outer, worktree);
        self.key == inner.key
            || (names.may_lie_in(path, outer) && inner.worktree.as_ref().is_none_or(is_with_it))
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
        let target = crate::git::pointer(&folder.join(".git"), "gitdir: ");
        target.is_some_and(|target| folder.join(target).join("commondir").exists())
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
    #[cfg(unix)]
    fn spellings_of_a_path_meet_where_the_file_system_folds_them() {
        let covers = |outer: &str, inner: &str| {
            let [outer, inner] = [outer, inner].map(|key| Claim::new(key, Mode::Exclusive));
            [Names::Exact, Names::Apple].map(|names| outer.may_cover(&inner, names))
        };
        assert_eq!(covers("/Caf\u{e9}", "/cafe\u{301}/a"), [false, true]);
        assert_eq!(covers("/a", "/AB"), [false, false]);
        assert_eq!(covers("sim:a", "sim:A"), [false, false]);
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
