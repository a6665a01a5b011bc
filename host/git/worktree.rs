//! Makes, removes and restores the worktree of a run.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use tokio::sync::{Mutex, MutexGuard, oneshot};

use super::checkout::{Checkout, pointer};
use super::command::{Git, TIMEOUT};
use super::losses;

pub const BRANCH_PREFIX: &str = "agent/";
/// In the repository's git directory.
const LOCK_FILE: &str = "agent-worktrees.flock";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Worktree {
    pub path: PathBuf,
    pub branch: String,
    /// The top of the checkout that it was made from.
    pub repository: PathBuf,
    pub base_commit: String,
}

impl Worktree {
    /// Makes `parent/name` on a new branch, with a directory in the place of `cwd` even if git tracks nothing there.
    pub async fn create(
        cwd: &Path,
        base_ref: Option<&str>,
        parent: &Path,
        name: &str,
    ) -> Result<Worktree> {
        ensure!(
            !name.is_empty()
                && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte)),
            "{name:?} cannot name a worktree; use letters, digits, _ and -"
        );
        let checkout = Checkout::containing(cwd).with_context(|| {
            format!("{} is not in a git repository; run `git init` and commit, or do without a worktree", cwd.display())
        })?;
        let top = checkout.top.display();
        let base_commit = commit_of(&Git::at(&checkout.top), base_ref.unwrap_or("HEAD"))
            .await?
            .with_context(|| match base_ref {
                Some(name) => format!(
                    "baseRef {name:?} names no commit in {top}; give a branch, a tag or a commit"
                ),
                None => format!("{top} has no commit yet; make one, or do without a worktree"),
            })?;
        let worktree = Worktree {
            path: made_directory(parent)?.join(name),
            branch: format!("{BRANCH_PREFIX}{name}"),
            repository: checkout.top.clone(),
            base_commit,
        };
        ensure!(
            !worktree.path.exists(),
            "{} exists already; choose another name",
            worktree.path.display()
        );
        worktree.add(checkout, Some(worktree.base_commit.clone())).await?;
        made_directory(&worktree.map(&dunce::canonicalize(cwd)?))?;
        Ok(worktree)
    }

    /// The same place in the worktree, for a path in the repository whose links are resolved.
    pub fn map(&self, path: &Path) -> PathBuf {
        match path.strip_prefix(&self.repository) {
            Ok(inner) if !path.starts_with(&self.path) => {
                self.path.components().chain(inner.components()).collect()
            }
            _ => path.to_owned(),
        }
    }

    /// Removes the worktree and its branch, or says why they were kept and where.
    pub async fn remove_if_nothing_is_lost(&self) -> Result<Option<String>> {
        let kept = |reasons: &str| {
            format!("kept {} on branch {}: {reasons}", self.path.display(), self.branch)
        };
        if !self.path.exists() {
            let left = Checkout::at(&self.repository).is_some()
                && self.tip(&Git::at(&self.repository)).await?.is_some();
            return Ok(left.then(|| {
                format!("kept branch {}: its worktree was deleted by other means", self.branch)
            }));
        }
        let Some(checkout) = Checkout::at(&self.path).filter(Checkout::is_linked) else {
            return Ok(Some(kept("git no longer knows it as a worktree")));
        };
        let inside = inside(&checkout).await?.offline();
        let mut reasons = losses::in_files(&inside, &checkout).await?;
        // Under the lock, two branches cannot both go because each holds the other's commits.
        let _lock = lock(&checkout).await?;
        let tip = self.tip(&inside).await?;
        let head = commit_of(&inside, "HEAD").await?;
        reasons.extend(losses::in_commits(&inside, self, tip.as_deref(), head.as_deref()).await?);
        if !reasons.is_empty() {
            return Ok(Some(kept(&reasons.join("; "))));
        }
        if let Some(head) = head.filter(|head| *head != self.base_commit) {
            fs::write(self.last_commit_file(), head)
                .context("cannot note the worktree's last commit")?;
        }
        self.delete(&checkout, tip.as_deref()).await?;
        Ok(None)
    }

    /// Makes a removed worktree again, at the commit where it was.
    pub async fn restore(&self) -> Result<()> {
        if self.path.join(".git").exists() {
            return Ok(());
        }
        let checkout = Checkout::at(&self.repository).with_context(|| {
            format!("the repository {} is gone; start a new thread", self.repository.display())
        })?;
        let git = Git::at(&self.repository);
        let last_commit = match pointer(&self.last_commit_file(), "") {
            Some(noted) => commit_of(&git, &noted.to_string_lossy()).await?,
            None => None,
        };
        let start = self
            .tip(&git)
            .await?
            .is_none()
            .then(|| last_commit.unwrap_or(self.base_commit.clone()));
        self.add(checkout, start).await?;
        fs::remove_file(self.last_commit_file()).ok();
        Ok(())
    }

    /// Checks out the branch, making it at `start` if given. A failure or a caller who gave up leaves nothing behind.
    async fn add(&self, checkout: Checkout, start: Option<String>) -> Result<()> {
        let (sender, receiver) = oneshot::channel();
        let worktree = self.clone();
        // Killing git half-way would leave its lock files in the user's repository.
        tokio::spawn(async move {
            let start = start.as_deref();
            if let Err(error) = worktree.register(&checkout, start).await {
                sender.send(Err(error)).ok();
                return;
            }
            let filled = worktree.fill().await;
            if filled.is_err() {
                worktree.discard(&checkout, start).await;
            }
            if let Err(Ok(())) = sender.send(filled) {
                worktree.discard(&checkout, start).await;
            }
        });
        receiver.await?.with_context(|| format!("cannot make the worktree {}", self.path.display()))
    }

    async fn register(&self, checkout: &Checkout, start: Option<&str>) -> Result<()> {
        let git = Git::at(&checkout.top);
        let _lock = lock(checkout).await?;
        if let Some(start) = start {
            git.call("branch", &["--no-track", "--", &self.branch, start]).output().await?;
        } else if !self.path.exists() {
            // Git may still list a worktree that was deleted by hand. If it does not, this fails, which is as good.
            git.call("worktree", &["remove", "--"]).args([&self.path]).output().await.ok();
        }
        let add = git.call("worktree", &["add", "--quiet", "--no-checkout", "--"]);
        let added = add.args([self.path.as_os_str(), self.branch.as_ref()]).output().await;
        if let (Err(_), Some(start)) = (&added, start) {
            self.delete_branch(&git, start).await?;
        }
        added.map(drop)
    }

    /// The slow part, which needs no lock.
    async fn fill(&self) -> Result<()> {
        let checkout = Checkout::at(&self.path).context("git made no worktree")?;
        let git = inside(&checkout).await?;
        git.call("reset", &["--hard", "--quiet", "--no-recurse-submodules"])
            .output()
            .await
            .map(drop)
    }

    /// Undoes `register` as far as possible; the failure that led here is the one to report.
    async fn discard(&self, checkout: &Checkout, new_tip: Option<&str>) {
        if let Ok(_lock) = lock(checkout).await {
            self.delete(checkout, new_tip).await.ok();
        }
    }

    async fn delete(&self, checkout: &Checkout, tip: Option<&str>) -> Result<()> {
        let git = Git::at(&checkout.common_dir).variable("GIT_DIR", &checkout.common_dir);
        // Without `--force`, git would look for changes itself, running the repository's filters.
        git.call("worktree", &["remove", "--force", "--"]).args([&self.path]).output().await?;
        match tip {
            Some(tip) => self.delete_branch(&git, tip).await,
            None => Ok(()),
        }
    }

    /// `git branch -D` would replace the configuration file, which frees it from every running sandbox's mount.
    async fn delete_branch(&self, git: &Git, tip: &str) -> Result<()> {
        let reference = self.reference();
        if git
            .call("for-each-ref", &["--format=%(worktreepath)", &reference])
            .text()
            .await?
            .is_empty()
        {
            git.call("update-ref", &["--no-deref", "-d", &reference, tip]).output().await?;
        }
        Ok(())
    }

    async fn tip(&self, git: &Git) -> Result<Option<String>> {
        commit_of(git, &self.reference()).await
    }

    fn reference(&self) -> String {
        format!("refs/heads/{}", self.branch)
    }

    /// Lets a resumed thread find its commits after they were merged and its branch was deleted.
    fn last_commit_file(&self) -> PathBuf {
        self.path.with_added_extension("commit")
    }
}

pub async fn commit_of(git: &Git, revision: &str) -> Result<Option<String>> {
    let call = git.call(
        "rev-parse",
        &["--verify", "--quiet", "--end-of-options", &format!("{revision}^{{commit}}")],
    );
    let id =
        call.answer().await?.map(|output| String::from_utf8_lossy(&output).trim_end().to_owned());
    // `^main` verifies too, as an exclusion.
    Ok(id.filter(|id| id.bytes().all(|byte| byte.is_ascii_hexdigit())))
}

/// Git for the files of this checkout, wherever its configuration says that they are.
async fn inside(checkout: &Checkout) -> Result<Git> {
    Git::at(&checkout.top)
        .variable("GIT_WORK_TREE", &checkout.top)
        .without_repository_filters()
        .await
}

fn made_directory(path: &Path) -> Result<PathBuf> {
    fs::create_dir_all(path)
        .and_then(|()| dunce::canonicalize(path))
        .with_context(|| format!("cannot make the directory {}", path.display()))
}

/// Git fails if it lists worktrees while one is half made, so bridges take turns.
async fn lock(checkout: &Checkout) -> Result<(File, MutexGuard<'static, ()>)> {
    // With this, only one thread at a time waits for the file.
    static TURN: Mutex<()> = Mutex::const_new(());
    let path = checkout.common_dir.join(LOCK_FILE);
    let turn = TURN.lock().await;
    let (sender, receiver) = oneshot::channel();
    let file_path = path.clone();
    // Not a blocking task, for which the runtime would wait at exit.
    std::thread::Builder::new().spawn(move || {
        let file = File::options().read(true).append(true).create(true).open(file_path);
        sender.send(file.and_then(|file| file.lock().map(|()| file))).ok();
    })?;
    let locked = tokio::time::timeout(TIMEOUT, receiver).await.with_context(|| {
        format!("another process has held {} for over {TIMEOUT:?}", path.display())
    })??;
    Ok((locked.with_context(|| format!("cannot lock {}", path.display()))?, turn))
}
