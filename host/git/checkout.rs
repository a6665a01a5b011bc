//! Finds a checkout and its git directories by reading files, without starting a process.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use super::command::{Git, path_from};

/// Above the longest path that a system allows.
const MAX_POINTER_BYTES: u64 = 64 << 10;

/// Every path has its links resolved.
#[derive(Clone, Debug)]
pub struct Checkout {
    pub top: PathBuf,
    /// Holds this checkout's `HEAD` and index.
    pub git_dir: PathBuf,
    /// Holds the objects, branches and configuration. It differs from `git_dir` in a linked worktree.
    pub common_dir: PathBuf,
}

impl Checkout {
    pub fn containing(directory: &Path) -> Option<Checkout> {
        let directory = dunce::canonicalize(directory).ok()?;
        directory
            .ancestors()
            .take_while(|ancestor| !ancestor.ends_with(".git"))
            .find_map(Checkout::at)
    }

    pub fn at(top: &Path) -> Option<Checkout> {
        let dot_git = top.join(".git");
        let git_dir =
            if dot_git.is_dir() { dot_git } else { top.join(pointer(&dot_git, "gitdir: ")?) };
        // A sandbox points `commondir` elsewhere for a while, so only its presence counts.
        let common_dir = if git_dir.join("commondir").is_file() {
            git_dir.join("../..")
        } else {
            git_dir.clone()
        };
        if !git_dir.join("HEAD").is_file() || !common_dir.join("objects").is_dir() {
            return None;
        }
        let [top, git_dir, common_dir] =
            [top, &git_dir, &common_dir].map(|path| dunce::canonicalize(path).ok());
        Some(Checkout { top: top?, git_dir: git_dir?, common_dir: common_dir? })
    }

    /// The checkout at `top`, unless that is a linked worktree, which is leased apart from the directory around it.
    pub fn nested_at(top: &Path) -> Option<Checkout> {
        Checkout::at(top).filter(|checkout| checkout.top == top && !checkout.is_linked())
    }

    /// Git for the files of this checkout, wherever its configuration says that they are.
    pub fn git(&self) -> Git {
        Git::at(&self.top)
            .variable("GIT_DIR", &self.git_dir)
            .variable("GIT_COMMON_DIR", &self.common_dir)
            .variable("GIT_WORK_TREE", &self.top)
            .offline()
    }

    /// Whether the repository knows this as a worktree of its own. Anyone can write a `.git` file that says so.
    pub fn is_linked(&self) -> bool {
        let way_back = pointer(&self.git_dir.join("gitdir"), "")
            .and_then(|path| dunce::canonicalize(self.git_dir.join(path)).ok());
        self.git_dir.parent() == Some(&self.common_dir.join("worktrees"))
            && way_back == Some(self.top.join(".git"))
    }
}

/// The path in a file of one line that starts with `prefix`.
pub fn pointer(file: &Path, prefix: &str) -> Option<PathBuf> {
    // Opening a named pipe would block.
    if !file.is_file() {
        return None;
    }
    let mut bytes = Vec::new();
    File::open(file).ok()?.take(MAX_POINTER_BYTES).read_to_end(&mut bytes).ok()?;
    Some(path_from(bytes.strip_prefix(prefix.as_bytes())?.trim_ascii_end()))
}
