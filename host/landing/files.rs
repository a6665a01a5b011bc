//! Looking at and removing the files of a checkout, without ever following a link.

use std::fs::Metadata;
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use crate::private;

/// What the host's git writes in a git directory.
const WRITTEN: &[&str] =
    &["index", "HEAD", "logs", "logs/HEAD", "objects", "objects/pack", "reftable"];

pub enum Found {
    Nothing,
    Here(Metadata),
    /// This leading part of the path is a file or a link.
    Above(PathBuf),
}

/// What is at `path`, which is relative to `top`.
pub fn find(top: &Path, path: &Path) -> Found {
    let mut reached = PathBuf::new();
    for name in path {
        reached.push(name);
        match top.join(&reached).symlink_metadata() {
            Err(_) => break,
            Ok(metadata) if reached == path => return Found::Here(metadata),
            Ok(metadata) if !metadata.is_dir() => return Found::Above(reached),
            Ok(_) => {}
        }
    }
    Found::Nothing
}

/// For a git directory that the agent can write: git would write through a link, and outside the sandbox.
pub fn ensure_no_links(git_dir: &Path) -> Result<()> {
    for path in WRITTEN.iter().map(|name| git_dir.join(name)) {
        ensure!(!path.is_symlink(), "{} is a link; remove it", path.display());
    }
    Ok(())
}

/// The same for the log that git appends to when it moves `reference`.
pub fn ensure_log_is_no_link(git_dir: &Path, reference: &str) -> Result<()> {
    let log = git_dir.join("logs").join(reference);
    ensure!(!log.is_symlink(), "{} is a link; remove it", log.display());
    Ok(())
}

/// Removes a file, a link or an empty folder, and then the folders that this leaves empty.
pub async fn remove(top: &Path, path: &Path) -> io::Result<()> {
    if matches!(find(top, path), Found::Here(metadata) if !metadata.is_dir()) {
        tokio::fs::remove_file(top.join(path)).await?;
    }
    for folder in path.ancestors().filter(|folder| *folder != Path::new("")) {
        if matches!(find(top, folder), Found::Here(_))
            && tokio::fs::remove_dir(top.join(folder)).await.is_err()
        {
            break;
        }
    }
    Ok(())
}

/// Moves `path` from under `top` to the same place under `folder`, replacing nothing. Returns where it is.
pub async fn move_away(top: &Path, path: &Path, folder: &Path) -> Result<PathBuf> {
    let mut root = folder.to_owned();
    for attempt in 2.. {
        if matches!(find(&root, path), Found::Nothing) {
            break;
        }
        root = folder.join(format!("copy-{attempt}"));
    }
    let destination = root.join(path);
    let moved = async {
        private::create_directory(destination.parent().unwrap_or(folder))?;
        tokio::fs::rename(top.join(path), &destination).await
    };
    moved.await.with_context(|| format!("cannot save {} in {}", path.display(), root.display()))?;
    Ok(destination)
}
