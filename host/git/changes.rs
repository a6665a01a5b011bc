//! What a run changed, as callers see it.

use std::path::PathBuf;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::command::Git;
use super::diff::Diff;
use super::files::GitPath;

const MAX_LISTED_FILES: usize = 50;
const MAX_DIFF_BYTES: usize = 8 << 20;
const CUT_NOTICE: &str = "[The diff is cut here, at its limit of 8 MiB.]\n";
const BINARY_NOTICE: &[u8] = b"\nBinary files ";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Changes {
    /// The first of the `total` changed files.
    pub files: Vec<FileChange>,
    pub total: usize,
    /// All of them, under their old names too. Only the process that measured has these.
    #[serde(skip)]
    pub paths: Vec<PathBuf>,
    /// For `git apply`. Files that are not UTF-8 text come last, in git's binary form.
    pub diff: String,
    /// A limit was reached, so applying `diff` would not make the same files.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub diff_is_partial: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct FileChange {
    /// From the top of the checkout, as in the diff. It ends in `/` if it stands for a whole nested checkout.
    pub path: String,
    pub status: ChangeStatus,
    /// In lines; none for a binary file.
    pub additions: u64,
    pub deletions: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub previous_path: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ChangeStatus {
    Added,
    Modified,
    Deleted,
    Renamed,
}

/// Adds up the changes of several checkouts.
#[derive(Default)]
pub(super) struct Tally {
    changes: Changes,
    /// The end of the diff, which a reader can skip.
    binary: String,
}

impl Changes {
    /// Between two trees or commits, by their ids. Other names mean nothing where the binary patches are made.
    pub async fn between(git: &Git, old: &str, new: &str) -> Result<Changes> {
        let git = git.clone().setting("core.quotePath", "false");
        let diff = Diff { git, old: old.into(), new: Some(new.into()), prefix: GitPath::default() };
        let mut tally = Tally::default();
        tally.add(&diff, |_| true).await?;
        Ok(tally.finish())
    }
}

impl Tally {
    /// `has_content` is false for a file that is only described in the trees.
    pub async fn add(&mut self, diff: &Diff, has_content: impl Fn(&GitPath) -> bool) -> Result<()> {
        let (mut unreadable, mut outlines) = (Vec::new(), String::new());
        let files = diff.patches(self.room()).await?;
        let is_cut = files.iter().map(|(_, part)| part.len()).sum::<usize>() > self.room();
        for (file, part) in files {
            let name = |path: &GitPath| path.under(&diff.prefix).text();
            self.list(FileChange {
                path: name(&file.path),
                status: file.status,
                additions: file.additions,
                deletions: file.deletions,
                previous_path: file.previous_path.as_ref().map(name),
            });
            self.changes.paths.extend(file.paths().map(|path| path.under(&diff.prefix).path()));
            let is_binary = memchr::memmem::find(&part, BINARY_NOTICE).is_some();
            let is_described = !file.paths().all(&has_content);
            self.changes.diff_is_partial |= is_described;
            if is_cut || is_described || !is_binary && str::from_utf8(&part).is_ok() {
                self.changes.diff.push_str(&String::from_utf8_lossy(&part));
            } else {
                unreadable.extend(file.paths().cloned());
                outlines.push_str(&String::from_utf8_lossy(&part));
            }
        }
        let exact = diff.binary_patch(&unreadable, self.room()).await?;
        let exact = exact.and_then(|patch| String::from_utf8(patch).ok());
        self.changes.diff_is_partial |= exact.is_none();
        self.binary.push_str(&exact.unwrap_or(outlines));
        Ok(())
    }

    pub fn add_checkout(&mut self, path: String, status: ChangeStatus) {
        self.changes.diff_is_partial = true;
        self.changes.paths.push(path.clone().into());
        self.list(FileChange { path, status, additions: 0, deletions: 0, previous_path: None });
    }

    pub fn finish(self) -> Changes {
        let Tally { mut changes, binary } = self;
        changes.diff.push_str(&binary);
        if changes.diff.len() > MAX_DIFF_BYTES {
            let room = &changes.diff.as_bytes()[..MAX_DIFF_BYTES - CUT_NOTICE.len()];
            let whole_lines = memchr::memrchr(b'\n', room).map_or(0, |end| end + 1);
            changes.diff.truncate(whole_lines);
            changes.diff.push_str(CUT_NOTICE);
            changes.diff_is_partial = true;
        }
        changes
    }

    fn room(&self) -> usize {
        MAX_DIFF_BYTES.saturating_sub(self.changes.diff.len() + self.binary.len())
    }

    fn list(&mut self, file: FileChange) {
        self.changes.total += 1;
        if self.changes.files.len() < MAX_LISTED_FILES {
            self.changes.files.push(file);
        }
    }
}
