//! What a sandbox must know of git: where a commit writes, and which files can make git run a program.

mod private_view;

use std::io;
use std::path::{Path, PathBuf};

use super::Worktree;
use super::checkout::{Checkout, pointer};
pub use private_view::Redirection;

/// What in a git directory holds a program, names one, or leads git to another such directory.
const CODE_NAMES: &[&str] = &["hooks", "config", "config.worktree", "commondir"];
/// The same in that of a linked worktree.
const LINKED_CODE_NAMES: &[&str] = &["config.worktree", "commondir", "gitdir"];
/// Bounds the search for submodules' and worktrees' git directories, which an agent may have made.
const MAX_SEARCHED_DIRECTORIES: usize = 1000;

/// A linked worktree that its repository knows.
#[derive(Debug)]
pub struct Linked {
    top: PathBuf,
    pub git_dir: PathBuf,
    pub common_dir: PathBuf,
    branch: Option<PathBuf>,
}

impl Linked {
    /// From what the host recorded. An agent can rewrite `HEAD`, and under some kernels `.git`.
    pub fn recorded(worktree: &Worktree) -> Option<Self> {
        Self::of(worktree.checkout().ok()?, Some(worktree.branch.as_str().into()))
    }

    /// A worktree of the person's own, on whichever branch it is.
    pub fn containing(directory: &Path) -> Option<Self> {
        let checkout = Checkout::containing(directory)?;
        let branch = pointer(&checkout.git_dir.join("HEAD"), "ref: refs/heads/");
        Self::of(checkout, branch)
    }

    fn of(checkout: Checkout, branch: Option<PathBuf>) -> Option<Self> {
        let Checkout { top, git_dir, common_dir } = Some(checkout).filter(Checkout::is_linked)?;
        Some(Self { top, git_dir, common_dir, branch })
    }

    /// What committing on its branch needs.
    pub fn for_commits(&self) -> Vec<PathBuf> {
        // A branch is updated by renaming a file beside it, so the least that will do is its folder.
        let folder = self.branch.as_deref().and_then(Path::parent);
        self.with_folders(folder.map(|folder| Path::new("heads").join(folder)))
    }

    /// The same with new branches, tags and fetching.
    pub fn for_ordinary_work(&self) -> Vec<PathBuf> {
        self.with_folders(["heads", "tags", "remotes"].map(PathBuf::from))
    }

    /// What stays read-only inside those and the worktree. Some of it may not exist.
    pub fn code_paths(&self) -> Vec<PathBuf> {
        let mut paths = vec![self.top.join(".git"), self.common_dir.join("objects/info")];
        paths.extend(code_in(self.git_dir.clone()));
        paths
    }

    /// The branch that the repository's main checkout is on, if it has a file of its own.
    pub fn persons_branch(&self) -> Option<PathBuf> {
        Some(self.common_dir.join(pointer(&self.common_dir.join("HEAD"), "ref: ")?))
    }

    /// Prepares the run's own stash and configuration, and gives their folder.
    pub fn furnish_private_folder(&self, is_fresh: bool) -> io::Result<PathBuf> {
        private_view::furnish(&self.git_dir, &self.common_dir, is_fresh)?;
        Ok(self.git_dir.join(private_view::FOLDER))
    }

    /// The file `commondir`, and the one to show in its place so that git uses that folder.
    pub fn private_pointer(&self) -> (PathBuf, PathBuf) {
        (
            self.git_dir.join("commondir"),
            self.git_dir.join(private_view::FOLDER).join(private_view::POINTER),
        )
    }

    fn with_folders(&self, in_refs: impl IntoIterator<Item = PathBuf>) -> Vec<PathBuf> {
        let mut paths = vec![self.git_dir.clone()];
        paths.extend(["objects", "reftable", "lfs"].map(|name| self.common_dir.join(name)));
        // A link or a `..`, which an agent could have planted, must not open another place for writing.
        let is_real = |path: &PathBuf| crate::paths::real(path).is_ok_and(|real| real == *path);
        for folder in in_refs {
            let folders =
                ["refs", "logs/refs"].map(|name| self.common_dir.join(name).join(&folder));
            // Git removes one that is empty.
            let is_made = |path: &PathBuf| std::fs::create_dir_all(path).is_ok();
            paths.extend(folders.into_iter().filter(is_real).filter(is_made));
        }
        paths.retain(|path| path.exists() && is_real(path));
        paths
    }
}

/// Points a worktree at its repository again, after a bridge was killed in one of its commands.
pub fn restore(worktree: &Worktree) -> io::Result<()> {
    Linked::recorded(worktree).map_or(Ok(()), |linked| private_view::restore(&linked.git_dir))
}

/// The hooks and configuration of a checkout at `root`, its submodules and its worktrees,
/// whether they exist or not.
pub fn code_paths(root: &Path) -> Vec<PathBuf> {
    let dot_git = root.join(".git");
    if dot_git.is_file() { vec![dot_git] } else { code_in(dot_git) }
}

fn code_in(git_dir: PathBuf) -> Vec<PathBuf> {
    let mut found = Vec::new();
    let mut pending = vec![git_dir];
    for _ in 0..MAX_SEARCHED_DIRECTORIES {
        let Some(directory) = pending.pop() else { break };
        if directory.join("HEAD").is_file() {
            let is_linked = !directory.join("objects").is_dir();
            let names = if is_linked { LINKED_CODE_NAMES } else { CODE_NAMES };
            found.extend(names.iter().map(|name| directory.join(name)));
            pending.extend(
                ["modules", "worktrees"]
                    .map(|name| directory.join(name))
                    .into_iter()
                    .filter(|it| it.is_dir()),
            );
        } else {
            let entries = directory.read_dir().into_iter().flatten().flatten();
            pending.extend(
                entries
                    .filter(|it| it.file_type().is_ok_and(|kind| kind.is_dir()))
                    .map(|it| it.path()),
            );
        }
    }
    found.sort();
    found
}
