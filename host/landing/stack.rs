//! A run's own work, while its files lie on other runs' unlanded work.
//!
//! No merge can take theirs out again: a driver such as `union` keeps the lines of both sides. So
//! the work is remembered as it was, and every later merge starts from that.

use std::collections::BTreeSet;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::objects::{self, differences};
use crate::git::Git;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct OwnWork {
    /// The work is how `tree` differs from this commit, which holds nothing that has not landed.
    pub base: String,
    pub tree: String,
    /// What the files were then made.
    pub stacked: String,
}

impl OwnWork {
    /// With the edits that a check, a hook or a person has made since. The flag says that some were
    /// left out, being to files that hold more than this work.
    pub async fn with_edits(&self, git: &Git, files: &str) -> Result<(Self, bool)> {
        let mut edits = differences(git, &self.stacked, files).await?;
        if edits.is_empty() {
            return Ok((self.clone(), false));
        }
        let mixed = differences(git, &self.tree, &self.stacked).await?;
        let (mixed, count) =
            (BTreeSet::from_iter(mixed.into_iter().map(|it| it.path)), edits.len());
        edits.retain(|edit| !mixed.contains(&edit.path));
        let tree = objects::changed(git, &self.tree, &edits).await?;
        Ok((Self { tree, ..self.clone() }, edits.len() < count))
    }
}
