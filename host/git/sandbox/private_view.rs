//! The repository as a confined worktree sees it: shared objects and branches, and its own stash,
//! configuration and hooks.
//!
//! Git finds all of those through the worktree's file `commondir`. For a run's commands that names
//! a folder of copies and links, inside the worktree's git directory.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use crate::git::checkout::pointer;
use crate::private;

pub const FOLDER: &str = "private";
/// In that folder: what `commondir` holds while it is in use.
pub const POINTER: &str = "commondir.in-use";
/// In that folder: the repository's configuration when it was last copied.
const COPIED_CONFIG: &str = "config.copied";
/// `packed-refs` must be the real one. With a copy, `git gc` would move every shared branch into
/// the copy, and delete it from the repository.
const SHARED: [&str; 9] = [
    "annex",
    "branches",
    "info",
    "lfs",
    "objects",
    "packed-refs",
    "reftable",
    "remotes",
    "shallow",
];
/// From here the person's stash cannot be seen, so nothing may be pruned for being unreachable.
const NO_PRUNING: &str =
    "\n[extensions]\n\tpreciousObjects = true\n[gc]\n\tauto = 0\n[maintenance]\n\tauto = false\n";

/// While it lives, the worktree's `commondir` on disk names the private folder.
pub struct Redirection {
    git_dir: PathBuf,
}

/// Makes the private folder, or brings it up to date. `is_fresh` drops a run's own settings.
pub fn furnish(git_dir: &Path, common_dir: &Path, is_fresh: bool) -> io::Result<()> {
    let folder = git_dir.join(FOLDER);
    for name in SHARED {
        link(&common_dir.join(name), &folder.join(name))?;
    }
    let own = git_dir.file_name().unwrap_or_default();
    for (name, but) in [
        ("refs", "stash".as_ref()),
        ("logs/refs", "stash".as_ref()),
        ("worktrees", own),
        ("hooks", "".as_ref()),
    ] {
        private::create_directory(&folder.join(name))?;
        let entries = common_dir.join(name).read_dir().into_iter().flatten().flatten();
        let is_sample =
            |path: PathBuf| name == "hooks" && path.extension() == Some("sample".as_ref());
        for entry in entries.filter(|entry| entry.file_name() != but && !is_sample(entry.path())) {
            link(&entry.path(), &folder.join(name).join(entry.file_name()))?;
        }
    }
    update(&folder.join("HEAD"), &fs::read(common_dir.join("HEAD"))?)?;
    update(&folder.join(POINTER), FOLDER.as_bytes())?;
    let config = fs::read(common_dir.join("config"))?;
    if is_fresh || fs::read(folder.join(COPIED_CONFIG)).ok().as_ref() != Some(&config) {
        let copy = with_absolute_includes(&String::from_utf8_lossy(&config), common_dir);
        update(&folder.join("config"), (copy + NO_PRUNING).as_bytes())?;
        update(&folder.join(COPIED_CONFIG), &config)?;
    }
    Ok(())
}

/// Undoes a redirection, such as one that a killed bridge left.
pub fn restore(git_dir: &Path) -> io::Result<()> {
    let file = git_dir.join("commondir");
    match pointer(&file, "") {
        Some(named) if named == Path::new(FOLDER) => private::replace(&file, b"../..\n"),
        _ => Ok(()),
    }
}

impl Redirection {
    pub fn new(git_dir: &Path) -> io::Result<Self> {
        private::replace(&git_dir.join("commondir"), FOLDER.as_bytes())?;
        Ok(Self { git_dir: git_dir.into() })
    }
}

impl Drop for Redirection {
    fn drop(&mut self) {
        if let Err(error) = restore(&self.git_dir) {
            tracing::warn!("cannot restore commondir in {}: {error}", self.git_dir.display());
        }
    }
}

/// What is there already stays, such as a hook that the run installed.
fn link(target: &Path, path: &Path) -> io::Result<()> {
    if path.symlink_metadata().is_ok() {
        return Ok(());
    }
    path.parent().map_or(Ok(()), private::create_directory)?;
    private::link(target, path)
}

/// Replacing a file frees it from a running sandbox's mount, so one that is right is left alone.
fn update(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let is_right = path.is_file() && fs::read(path)? == bytes;
    if is_right { Ok(()) } else { private::replace(path, bytes) }
}

/// An included file is named relative to the file that includes it.
fn with_absolute_includes(config: &str, common_dir: &Path) -> String {
    let base = common_dir.to_string_lossy().replace('\\', "\\\\").replace('"', "\\\"");
    let mut is_include = false;
    let rewrite = |line: &str| {
        if line.trim_start().starts_with('[') {
            is_include = line.trim_start().to_lowercase().starts_with("[include");
        }
        let setting = line.split_once('=').map(|(name, value)| (name.trim(), value.trim()));
        match setting.filter(|(name, _)| is_include && name.eq_ignore_ascii_case("path")) {
            Some((_, path)) if !path.trim_start_matches('"').starts_with(['/', '~', '%']) => {
                format!("\tpath = \"{base}/\"{path}\n")
            }
            _ => format!("{line}\n"),
        }
    };
    config.lines().map(rewrite).collect()
}
