//! What would be lost with a worktree and its branch, each in a few words for the caller.

use anyhow::Result;

use super::checkout::Checkout;
use super::command::{Git, path_from, records, split_entry};
use super::worktree::{BRANCH_PREFIX, Worktree, commit_of};

const MAX_NAMED_PATHS: usize = 3;
/// Entries of a worktree's git directory, and what each stands for.
const MARKERS: &[(&str, &str)] = &[
    ("locked", "it is locked"),
    ("modules", "it holds submodules' repositories"),
    ("MERGE_HEAD", "a merge is under way"),
    ("rebase-merge", "a rebase is under way"),
    ("rebase-apply", "a rebase is under way"),
    ("sequencer", "a cherry-pick is under way"),
    ("BISECT_LOG", "a bisection is under way"),
];

pub async fn in_files(git: &Git, checkout: &Checkout) -> Result<Vec<String>> {
    // Looking into a submodule would run its own filters.
    let options =
        ["--porcelain", "-z", "--no-renames", "--ignored", "-unormal", "--ignore-submodules=dirty"];
    let (status, index) = tokio::try_join!(
        git.call("status", &options).output(),
        git.call("ls-files", &["-z", "-v", "--stage"]).output()
    )?;
    let (mut changed, mut untracked, mut ignored) = (Vec::new(), Vec::new(), Vec::new());
    for (code, path) in records(&status).filter_map(|record| record.split_at_checked(3)) {
        match code {
            b"?? " => untracked.push(path),
            b"!! " => ignored.push(path),
            _ => changed.push(path),
        }
    }
    let (mut submodules, mut unwatched) = (Vec::new(), Vec::new());
    for (entry, path) in records(&index).filter_map(split_entry) {
        let file = || checkout.top.join(path_from(path));
        match entry {
            [_, b' ', b'1', b'6', ..]
                if file().read_dir().is_ok_and(|mut it| it.next().is_some()) =>
            {
                submodules.push(path);
            }
            // Marked skip-worktree or assume-unchanged.
            [b'S' | b'a'..=b'z', ..] if file().symlink_metadata().is_ok() => unwatched.push(path),
            _ => {}
        }
    }
    let kinds = [
        ("uncommitted changes", changed),
        ("untracked files", untracked),
        ("ignored files", ignored),
        ("submodules", submodules),
        ("files that git was told not to watch", unwatched),
    ];
    let files = kinds
        .iter()
        .filter(|(_, paths)| !paths.is_empty())
        .map(|(kind, paths)| describe(kind, paths));
    let markers = MARKERS.iter().filter(|(name, _)| checkout.git_dir.join(name).exists());
    Ok(files.chain(markers.map(|(_, reason)| (*reason).to_owned())).collect())
}

pub async fn in_commits(
    git: &Git,
    worktree: &Worktree,
    tip: Option<&str>,
    head: Option<&str>,
) -> Result<Vec<String>> {
    let base = worktree.base_commit.as_str();
    let mut reasons = Vec::new();

    // Another run's branch does not count as having merged anything.
    let runs = format!("{BRANCH_PREFIX}*");
    let unmerged = count_unheld(git, tip.as_slice(), &[base], &runs).await?;
    if unmerged > 0 {
        reasons.push(format!("unmerged commits ({unmerged})"));
    }

    let moves = match head {
        Some(_) => {
            git.call("log", &["-g", "--no-show-signature", "--format=%gs", "HEAD", "--"])
                .text()
                .await?
        }
        None => String::new(),
    };
    let left_behind = moves
        .lines()
        .filter_map(|line| line.strip_prefix("checkout: moving from ")?.split(' ').next());
    let is_commit =
        |name: &&str| name.len() == base.len() && name.bytes().all(|byte| byte.is_ascii_hexdigit());
    let visited: Vec<&str> =
        left_behind.filter(is_commit).chain(head.filter(|_| head != tip)).collect();
    let detached =
        count_unheld(git, &visited, &[base, tip.unwrap_or(base)], &worktree.branch).await?;
    if detached > 0 {
        reasons.push(format!("commits on a detached HEAD ({detached}; see `git reflog` there)"));
    }

    if count_unheld(git, &[base], &[], &worktree.branch).await? > 0 {
        // The checkout that it came from may be on a detached HEAD, or gone.
        let origin =
            commit_of(&Git::at(&worktree.repository).offline(), "HEAD").await.ok().flatten();
        if count_unheld(git, &[base], origin.as_deref().as_slice(), &worktree.branch).await? > 0 {
            reasons.push("no other branch holds the commit that it started from".to_owned());
        }
    }
    Ok(reasons)
}

/// Counts the commits up to `tips` that are in none of `holders`, tags, and branches other than `excluded`.
async fn count_unheld(git: &Git, tips: &[&str], holders: &[&str], excluded: &str) -> Result<u64> {
    if tips.is_empty() {
        return Ok(0);
    }
    let call = git
        .call("rev-list", &["--count", "--ignore-missing"])
        .args(tips)
        .args(["--not"])
        .args(holders);
    Ok(call
        .args([&format!("--exclude={excluded}"), "--branches", "--tags", "--remotes", "--"])
        .text()
        .await?
        .parse()?)
}

fn describe(kind: &str, paths: &[&[u8]]) -> String {
    let named: Vec<_> =
        paths.iter().take(MAX_NAMED_PATHS).map(|path| String::from_utf8_lossy(path)).collect();
    match paths.len() - named.len() {
        0 => format!("{kind} ({})", named.join(", ")),
        more => format!("{kind} ({} and {more} more)", named.join(", ")),
    }
}
