//! What a landing is about to do to the branch, and how to tell afterwards whether it did.

use std::fs;
use std::path::PathBuf;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::target::Follower;
use super::{forward, message, objects};
use crate::git::{Changes, Checkout, Git};

/// It is stored before the branch moves.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Intent {
    pub(super) run_id: String,
    /// The checkout that the worktree was made from.
    pub(super) repository: PathBuf,
    pub(super) branch: String,
    pub(super) parent: String,
    pub(super) commit: String,
    pub(super) follower: Option<Follower>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Landed {
    pub branch: String,
    pub commit: String,
}

#[derive(Debug, Default)]
pub struct Recovered {
    pub landed: Option<Landed>,
    pub changes: Option<Changes>,
    /// What a person must put right, or what could not be found out.
    pub left: Option<String>,
}

/// What became of an intent whose helper has ended. It changes nothing.
pub async fn recover(intent: &Intent) -> Recovered {
    match intent.landed().await {
        Ok(Some(landed)) => Recovered {
            changes: intent.changes().await,
            left: intent.left(true),
            landed: Some(landed),
        },
        Ok(None) => Recovered { left: intent.left(false), ..Recovered::default() },
        Err(error) => {
            let unknown = format!(
                "cannot tell whether the work landed ({error:#}); look on {} for `{}`",
                intent.branch,
                message::trailer(&intent.run_id)
            );
            let left = [unknown].into_iter().chain(intent.left(false)).collect::<Vec<_>>();
            Recovered { left: Some(left.join(". ")), ..Recovered::default() }
        }
    }
}

impl Intent {
    pub(super) async fn landed(&self) -> Result<Option<Landed>> {
        let git = Git::at(&self.repository).offline();
        let trailer = format!("--grep=^{}$", message::trailer(&self.run_id));
        let range = format!("{}..{}", self.parent, objects::reference(&self.branch));
        let call =
            git.call("rev-list", &["--basic-regexp", "--ignore-missing", &trailer, &range, "--"]);
        let commit = call.text().await?.lines().last().map(str::to_owned);
        Ok(commit.map(|commit| Landed { branch: self.branch.clone(), commit }))
    }

    pub(super) async fn changes(&self) -> Option<Changes> {
        let git = Git::at(&self.repository).offline();
        Changes::between(&git, &self.parent, &self.commit).await.ok()
    }

    /// The locks of a helper that was killed too.
    fn left(&self, has_landed: bool) -> Option<String> {
        let holds =
            |path: &PathBuf, text: &str| fs::read_to_string(path).is_ok_and(|it| it == text);
        let branch_lock = Checkout::at(&self.repository)
            .map(|source| source.common_dir.join(objects::reference(&self.branch) + ".lock"))
            .filter(|path| holds(path, &format!("{}\n", self.commit)));
        let follower = self.follower.as_ref().filter(|follower| {
            holds(&follower.git_dir.join("index.lock"), &forward::lock_text(&self.run_id))
        });
        let in_follower = follower.into_iter().flat_map(|follower| {
            ["index.lock", "HEAD.lock"].map(|name| follower.git_dir.join(name))
        });
        let locks: Vec<String> = (branch_lock.into_iter().chain(in_follower))
            .filter(|path| path.exists())
            .map(|path| crate::paths::text(&path))
            .collect();
        if locks.is_empty() {
            return None;
        }
        let mut text = format!("the landing was killed half-way: delete {}", locks.join(" and "));
        if let Some(follower) = follower.filter(|_| !has_landed) {
            text += &format!(
                ". The files that `git show --stat {}` lists may be half updated in {}; `git \
                 status` shows which, and the work is still in its worktree",
                self.commit,
                follower.top.display()
            );
        }
        Some(text)
    }
}
