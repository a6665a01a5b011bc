//! The path by which a client can still start this program after an upgrade.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::private;
use crate::settings::Settings;

/// Folders in which npx, pnpm, Yarn, Bun, uvx and pipx unpack what they run once.
const LAUNCHER_CACHES: [&str; 7] = [
    "*/_npx/*",
    "*/dlx/*",
    "*/dlx-*",
    "*/bunx-*",
    "*/archive-v?/*",
    "*/environments-v?/*",
    "*/.cache/*",
];

pub struct Location {
    pub path: PathBuf,
    /// The program was in a launcher's cache, and has been copied there.
    pub is_copy: bool,
}

pub fn find(settings: &Settings) -> Result<Location> {
    let real = dunce::canonicalize(std::env::current_exe()?)?;
    let name = Path::new(env!("CARGO_BIN_NAME")).with_extension(std::env::consts::EXE_EXTENSION);
    let called = std::env::args_os().next().and_then(|word| which::which(word).ok());
    let candidates = called.into_iter().chain(which::which_all(&name).into_iter().flatten());
    let link = candidates
        .filter_map(|path| std::path::absolute(path).ok())
        .find(|path| *path != real && leads_to(path, &real) && !is_passing(path));
    if link.is_some() || !is_passing(&real) {
        return Ok(Location { path: link.unwrap_or(real), is_copy: false });
    }
    let path = settings.state_directory.join("bin").join(name);
    copy(&real, &path)
        .with_context(|| format!("cannot copy this program to {}", path.display()))?;
    Ok(Location { path, is_copy: true })
}

/// By links, or as the shim of a version manager that installed it beside its `shims`.
fn leads_to(path: &Path, real: &Path) -> bool {
    let manager = path.parent().filter(|folder| folder.ends_with("shims")).and_then(Path::parent);
    dunce::canonicalize(path).is_ok_and(|target| target == real)
        || manager.is_some_and(|manager| real.starts_with(manager))
}

fn is_passing(path: &Path) -> bool {
    let path = path.to_string_lossy().replace('\\', "/");
    LAUNCHER_CACHES.iter().any(|pattern| wildmatch::WildMatch::new(pattern).matches(&path))
}

/// In one step, as a client may be running the last copy.
fn copy(from: &Path, to: &Path) -> Result<()> {
    let folder = to.parent().context("it has no folder")?;
    private::create_directory(folder)?;
    let draft = tempfile::NamedTempFile::new_in(folder)?.into_temp_path();
    std::fs::copy(from, &draft)?;
    Ok(draft.persist(to)?)
}
