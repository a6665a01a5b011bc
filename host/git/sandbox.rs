//! What a sandbox must know of git: where a commit writes, and which files can make git run a program.

use std::path::{Path, PathBuf};

use super::checkout::{Checkout, pointer};

/// What in a git directory holds a program, names one, or leads git to another such directory.
const CODE_NAMES: &[&str] = &["hooks", "config", "config.worktree", "commondir", "gitdir"];
/// Bounds the search for submodules' and worktrees' git directories, which an agent may have made.
const MAX_SEARCHED_DIRECTORIES: usize = 1000;

/// Every path exists.
#[derive(Debug, PartialEq)]
pub struct LinkedGitPaths {
    pub writable: Vec<PathBuf>,
    /// To be made read-only after `writable` and the worktree have been made writable.
    pub protected: Vec<PathBuf>,
}

/// What committing on the current branch needs, if `directory` is in a linked worktree.
///
/// The repository's git directory itself stays read-only, as a new file there can redirect the user's git. The price
/// is that git cannot delete a reference, and that a commit which succeeds may complain about `packed-refs.lock`.
pub fn linked_git_paths(directory: &Path) -> Option<LinkedGitPaths> {
    let Checkout { top, git_dir, common_dir } =
        Checkout::containing(directory).filter(Checkout::is_linked)?;
    let mut writable = vec![git_dir.clone()];
    writable.extend(["objects", "reftable", "lfs"].map(|name| common_dir.join(name)));
    if let Some(branch) = pointer(&git_dir.join("HEAD"), "ref: refs/heads/") {
        // A branch is updated by renaming a file beside it, so the least that will do is its folder.
        for heads in ["refs/heads", "logs/refs/heads"].map(|name| common_dir.join(name)) {
            let file = heads.join(&branch);
            let folder = file.ancestors().skip(1).find(|folder| folder.is_dir());
            writable.extend(folder.filter(|folder| folder.starts_with(&heads)).map(Path::to_owned));
        }
    }
    // A link or a `..`, which an agent could have planted, must not open another place for writing.
    writable.retain(|path| dunce::canonicalize(path).is_ok_and(|real| real == *path));

    let mut protected = vec![top.join(".git"), common_dir.join("objects/info")];
    protected.extend(CODE_NAMES.iter().map(|name| common_dir.join(name)));
    protected.extend(code_in(git_dir));
    protected.retain(|path| path.exists());
    Some(LinkedGitPaths { writable, protected })
}

/// The existing hooks and configuration of a checkout at `root`, its submodules and its worktrees.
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
            found.extend(
                CODE_NAMES.iter().map(|name| directory.join(name)).filter(|path| path.exists()),
            );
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
