//! What a run changed, as callers see it.

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::command::records;

const MAX_LISTED_FILES: usize = 50;
const MAX_DIFF_BYTES: usize = 8 << 20;
const CUT_NOTICE: &str = "[The diff is cut here, at its limit of 8 MiB.]\n";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Changes {
    /// The first of the `total` changed files.
    pub files: Vec<FileChange>,
    pub total: usize,
    pub diff: String,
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

impl Changes {
    /// Reads the output of `-z --raw --numstat`: every file's status, then every file's counts in the same order.
    pub(super) fn add_listing(&mut self, listing: &[u8], prefix: &str) -> Result<()> {
        let mut fields = records(listing).map(String::from_utf8_lossy).peekable();
        let first_new = self.files.len();
        while let Some(header) = fields.next_if(|field| field.starts_with(':')) {
            let status = match header.rsplit(' ').next().and_then(|code| code.chars().next()) {
                Some('A') => ChangeStatus::Added,
                Some('D') => ChangeStatus::Deleted,
                Some('R') => ChangeStatus::Renamed,
                _ => ChangeStatus::Modified,
            };
            let mut path = || {
                fields.next().map(|path| format!("{prefix}{path}")).context("git left out a path")
            };
            let previous_path = (status == ChangeStatus::Renamed).then(&mut path).transpose()?;
            self.add(FileChange {
                path: path()?,
                status,
                additions: 0,
                deletions: 0,
                previous_path,
            });
        }
        for file in &mut self.files[first_new..] {
            let counts = fields.next().context("git left out a file's line counts")?;
            // A binary file has `-` for both.
            let mut numbers = counts.split('\t').map(|number| number.parse().unwrap_or(0));
            file.additions = numbers.next().unwrap_or(0);
            file.deletions = numbers.next().unwrap_or(0);
            if file.previous_path.is_some() {
                fields.nth(1);
            }
        }
        Ok(())
    }

    pub(super) fn add_checkout(&mut self, path: String, status: ChangeStatus) {
        self.add(FileChange { path, status, additions: 0, deletions: 0, previous_path: None });
    }

    pub(super) fn room_in_diff(&self) -> usize {
        MAX_DIFF_BYTES - self.diff.len()
    }

    pub(super) fn add_patch(&mut self, patch: &[u8]) {
        // A line of a patch never starts as the notice does.
        if self.diff.strip_suffix(CUT_NOTICE).is_some_and(|before| before.ends_with('\n')) {
            return;
        }
        self.diff.push_str(&String::from_utf8_lossy(patch));
        if self.diff.len() > MAX_DIFF_BYTES {
            let room = &self.diff.as_bytes()[..MAX_DIFF_BYTES - CUT_NOTICE.len()];
            self.diff
                .truncate(room.iter().rposition(|byte| *byte == b'\n').map_or(0, |end| end + 1));
            self.diff.push_str(CUT_NOTICE);
        }
    }

    fn add(&mut self, file: FileChange) {
        self.total += 1;
        if self.files.len() < MAX_LISTED_FILES {
            self.files.push(file);
        }
    }
}
