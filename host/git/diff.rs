//! Asks git what differs between two states, and reads its answers.

use std::ffi::OsString;

use anyhow::{Context, Result};

use super::changes::ChangeStatus;
use super::command::{Call, Git, records};
use super::files::GitPath;
use super::index::literal;
use super::shadow::seeing_only_binary;

/// Keeps a command line far below the system's limit.
const MAX_PATHS_AT_ONCE: usize = 200;
/// No record of a listing is empty.
const LISTING_END: &[u8] = b"\0\0";
const PART_START: &[u8] = b"\ndiff --git ";

pub struct Diff {
    pub git: Git,
    pub old: String,
    /// `None` for the index.
    pub new: Option<String>,
    /// Goes before each path in a patch: the place of a nested checkout.
    pub prefix: GitPath,
}

#[derive(Clone, Debug)]
pub struct Difference {
    pub path: GitPath,
    pub status: ChangeStatus,
    pub previous_path: Option<GitPath>,
    pub additions: u64,
    pub deletions: u64,
    pub is_submodule: bool,
    /// A file that became a link, or the reverse, takes two parts of a patch.
    parts: usize,
}

impl Diff {
    pub async fn list(&self) -> Result<Vec<Difference>> {
        read_listing(&self.call(&["-z", "--raw", "--find-renames"]).output().await?)
    }

    /// Each difference, with its line counts and its part of the patch. A patch is cut after `limit` bytes.
    pub async fn patches(&self, limit: usize) -> Result<Vec<(Difference, Vec<u8>)>> {
        parts(self.call(&["-z", "--raw", "--numstat", "--patch", "--find-renames"]), limit).await
    }

    /// The patches of `paths` in git's binary form, which is ASCII whatever a file or its name holds.
    /// `None` if they come to more than `limit` bytes.
    pub async fn binary_patch(&self, paths: &[GitPath], limit: usize) -> Result<Option<Vec<u8>>> {
        if paths.is_empty() {
            return Ok(Some(Vec::new()));
        }
        let folder = tempfile::tempdir()?;
        let git = seeing_only_binary(&self.git, folder.path()).await?;
        let (old, new, prefix) = (self.old.clone(), self.new.clone(), self.prefix.clone());
        let diff = Diff { git, old, new, prefix };
        let mut whole = Vec::new();
        for paths in paths.chunks(MAX_PATHS_AT_ONCE) {
            let call = diff.call(&["-z", "--raw", "--binary", "--no-renames"]);
            let parts = parts(call.args(paths.iter().map(|it| literal(&it.path()))), limit).await?;
            if whole.len() + parts.iter().map(|(_, part)| part.len()).sum::<usize>() > limit {
                return Ok(None);
            }
            // A file's name also selects what is in a folder that took its place.
            let asked = parts.into_iter().filter(|(file, _)| paths.contains(&file.path));
            whole.extend(asked.flat_map(|(_, part)| part));
        }
        Ok(Some(whole))
    }

    fn call(&self, format: &[&str]) -> Call {
        let call = match self.new {
            Some(_) => self.git.call("diff-tree", &["-r"]),
            None => self.git.call("diff-index", &["--cached"]),
        };
        let prefixes = ["--src-prefix=a/", "--dst-prefix=b/"].map(|option| {
            let mut option = OsString::from(option);
            option.push(self.prefix.path());
            option
        });
        call.args(["--no-ext-diff", "--no-textconv", "--ignore-submodules=none"])
            .args(format)
            .args(prefixes)
            .args([&self.old].into_iter().chain(&self.new))
            .args(["--"])
    }
}

impl Difference {
    pub fn paths(&self) -> impl Iterator<Item = &GitPath> {
        self.previous_path.iter().chain([&self.path])
    }
}

/// Runs a call that prints a listing and then a patch, which is cut after `limit` bytes.
async fn parts(call: Call, limit: usize) -> Result<Vec<(Difference, Vec<u8>)>> {
    let mut end = 0;
    let is_enough = |output: &[u8]| {
        let found = memchr::memmem::find(&output[end..], LISTING_END);
        end = found.map_or(output.len() - 1, |at| end + at);
        output.len() > end + LISTING_END.len() + limit
    };
    let output = call.beginning(is_enough).await?;
    let patch = output.get(end + LISTING_END.len()..).unwrap_or_default();
    Ok(pair(read_listing(&output[..end])?, &patch[..patch.len().min(limit + 1)]))
}

/// Reads the output of `-z --raw`: every file's status, then with `--numstat` every file's counts in the same order.
fn read_listing(listing: &[u8]) -> Result<Vec<Difference>> {
    let mut fields = records(listing).peekable();
    let mut differences = Vec::new();
    while let Some(header) = fields.next_if(|field| field.starts_with(b":")) {
        let header = String::from_utf8_lossy(&header[1..]);
        let code = header.rsplit(' ').next().and_then(|code| code.chars().next());
        let status = match code {
            Some('A') => ChangeStatus::Added,
            Some('D') => ChangeStatus::Deleted,
            Some('R') => ChangeStatus::Renamed,
            _ => ChangeStatus::Modified,
        };
        let mut path = || fields.next().map(GitPath::from).context("git left out a path");
        let previous_path = (status == ChangeStatus::Renamed).then(&mut path).transpose()?;
        differences.push(Difference {
            path: path()?,
            status,
            previous_path,
            additions: 0,
            deletions: 0,
            is_submodule: header.split(' ').take(2).any(|mode| mode == "160000"),
            parts: if code == Some('T') { 2 } else { 1 },
        });
    }
    for difference in &mut differences {
        let Some(counts) = fields.next().map(String::from_utf8_lossy) else { break };
        // A binary file has `-` for both.
        let mut numbers = counts.split('\t').map(|number| number.parse().unwrap_or(0));
        difference.additions = numbers.next().unwrap_or(0);
        difference.deletions = numbers.next().unwrap_or(0);
        if difference.previous_path.is_some() {
            fields.nth(1);
        }
    }
    Ok(differences)
}

/// No line of a file's content starts as a part does, since each has a mark before it.
fn pair(differences: Vec<Difference>, mut patch: &[u8]) -> Vec<(Difference, Vec<u8>)> {
    let with_part = |difference: Difference| {
        let next = memchr::memmem::find_iter(patch, PART_START).nth(difference.parts - 1);
        let (part, rest) = patch.split_at(next.map_or(patch.len(), |at| at + 1));
        patch = rest;
        (difference, part.to_vec())
    };
    differences.into_iter().map(with_part).collect()
}
