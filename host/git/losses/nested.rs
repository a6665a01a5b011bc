//! The repositories inside a worktree, whose commits go when its folder does.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use ignore::WalkBuilder;

use crate::git::byproducts::Byproducts;
use crate::git::checkout::Checkout;
use crate::git::command::Git;
use crate::git::files::GitPath;
use crate::git::worktree::Worktree;

/// How far below an ignored folder a repository is looked for, as in `.venv/src/package`.
/// Further down are caches, and what test suites leave.
const MAX_DEPTH_IN_IGNORED: usize = 2;

/// Each with its place in the worktree. Git itself does not name one that was made in a tracked folder.
pub async fn find(
    worktree: &Worktree,
    ignored: Vec<PathBuf>,
    byproducts: Arc<Byproducts>,
) -> Result<Vec<(PathBuf, Checkout)>> {
    let top = worktree.path.clone();
    let search = move || {
        let ignored: std::collections::HashSet<_> = ignored.iter().map(|it| top.join(it)).collect();
        let is_entered = move |entry: &ignore::DirEntry| {
            let mut far_above = entry.path().ancestors().skip(MAX_DEPTH_IN_IGNORED + 1);
            entry.file_type().is_some_and(|kind| kind.is_dir())
                && entry.file_name() != ".git"
                && !far_above.next().is_some_and(|folder| ignored.contains(folder))
        };
        let folders =
            WalkBuilder::new(&top).standard_filters(false).filter_entry(is_entered).build();
        (folders.flatten().filter(|folder| folder.depth() > 0))
            .filter(|folder| folder.path().join(".git").exists())
            .filter_map(|folder| {
                let place = folder.path().strip_prefix(&top).ok()?.to_owned();
                let checkout = Checkout::at(folder.path())?;
                (!byproducts.covers(&top, &place)).then_some((place, checkout))
            })
            .collect()
    };
    Ok(tokio::task::spawn_blocking(search).await?)
}

/// Whether it has commits that no remote of it, the worktree's base or the person's own copy has.
pub async fn has_own_commits(
    checkout: &Checkout,
    place: &Path,
    worktree: &Worktree,
) -> Result<bool> {
    let git = checkout.git();
    let source = Git::at(&worktree.repository).offline();
    let recorded = format!("{}:{}", worktree.base_commit, GitPath::of(place).text());
    let recorded = source.call("rev-parse", &["--verify", "--quiet", &recorded]).answer().await?;
    // A linked worktree's branches stay in a repository that is elsewhere.
    let scope: &[&str] = match checkout.common_dir == checkout.git_dir {
        true => &["--exclude=refs/tags/*", "--all", "--not"],
        false => &["HEAD", "--not", "--branches", "--tags"],
    };
    let call = git.call("rev-list", &["--ignore-missing"]).args(scope).args(["--remotes"]);
    let commits = call.args(recorded.as_deref().map(crate::git::command::line)).output().await?;
    if commits.is_empty() {
        return Ok(false);
    }
    let original = Checkout::at(&worktree.repository.join(place));
    let Some(original) = original.filter(|it| it.common_dir != checkout.common_dir) else {
        return Ok(true);
    };
    let found = original.git().call("cat-file", &["--batch-check"]).input(commits).text().await?;
    Ok(found.lines().any(|line| line.ends_with(" missing")))
}

/// A submodule's repository stays in the worktree's git directory when its folder is removed.
pub async fn in_removed_submodules(
    worktree: &Worktree,
    present: &[(PathBuf, Checkout)],
) -> Result<Vec<PathBuf>> {
    let modules = worktree.checkout()?.git_dir.join("modules");
    let (mut pending, mut places) = (vec![modules.clone()], Vec::new());
    while let Some(folder) = pending.pop() {
        if !folder.join("HEAD").is_file() {
            let entries = folder.read_dir().into_iter().flatten().flatten();
            let folders = entries.filter(|it| it.file_type().is_ok_and(|kind| kind.is_dir()));
            pending.extend(folders.map(|entry| entry.path()));
        } else if !present.iter().any(|(_, checkout)| checkout.git_dir == folder) {
            let place = folder.strip_prefix(&modules)?.to_owned();
            let checkout =
                Checkout { top: folder.clone(), common_dir: folder.clone(), git_dir: folder };
            if has_own_commits(&checkout, &place, worktree).await? {
                places.push(place);
            }
        }
    }
    Ok(places)
}
