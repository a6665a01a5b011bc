//! Where a path really leads.

mod names;

use std::io;
use std::path::{Component, Path, PathBuf};

pub use names::Names;

/// The kernel's own limit, past which it reports a loop.
const MAX_LINKS: usize = 40;
const MAX_PATH_BYTES: usize = 4096;

/// Follows every link in an absolute path, dangling ones too. What does not exist stays as named.
pub fn real(path: &Path) -> io::Result<PathBuf> {
    if path.as_os_str().len() > MAX_PATH_BYTES || path.as_os_str().as_encoded_bytes().contains(&0) {
        return Err(io::Error::other("it is too long, or holds a NUL"));
    }
    #[cfg(target_os = "linux")]
    if is_plain(path) {
        return Ok(path.components().collect());
    }
    let mut resolved = PathBuf::new();
    follow(path, &mut resolved, &mut 0)?;
    if cfg!(target_os = "linux") {
        return Ok(resolved);
    }
    // Other systems tell a name's letter case, where that does not matter to the file system.
    let spelled = resolved.ancestors().find_map(|existing| {
        let missing = resolved.strip_prefix(existing).ok()?;
        let mut spelled = dunce::canonicalize(existing).ok()?;
        spelled.extend(missing);
        Some(spelled)
    });
    Ok(spelled.unwrap_or(resolved))
}

/// The same for a path of the user's settings, where one that leads nowhere grants nothing.
pub fn real_or_same(path: PathBuf) -> PathBuf {
    real(&path).unwrap_or(path)
}

/// Most paths have no link in them, which one call can tell. A sandbox's plan asks of a hundred.
#[cfg(target_os = "linux")]
fn is_plain(path: &Path) -> bool {
    use rustix::fs::{CWD, Mode, OFlags, ResolveFlags, openat2};

    let flags = OFlags::PATH | OFlags::CLOEXEC;
    let opened = openat2(CWD, path, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS);
    matches!(opened, Ok(_) | Err(rustix::io::Errno::NOENT))
        && path.is_absolute()
        && path.components().all(|component| component != Component::ParentDir)
}

fn follow(path: &Path, resolved: &mut PathBuf, links: &mut usize) -> io::Result<()> {
    for component in path.components() {
        match component {
            Component::CurDir => {}
            Component::ParentDir => drop(resolved.pop()),
            Component::Prefix(_) | Component::RootDir => resolved.push(component),
            Component::Normal(name) => {
                resolved.push(name);
                let Ok(target) = resolved.read_link() else { continue };
                if resolved.starts_with("/proc") {
                    return Err(io::Error::other("a link in /proc differs for each process"));
                }
                *links += 1;
                if *links > MAX_LINKS {
                    return Err(io::Error::other("its links form a loop"));
                }
                resolved.pop();
                follow(&target, resolved, links)?;
            }
        }
    }
    Ok(())
}

pub fn text(path: &Path) -> String {
    path.to_string_lossy().into_owned()
}

/// Tells a file from another that has taken its name, without opening it. Windows gives 0.
pub fn inode(path: &Path) -> Option<u64> {
    #[cfg(unix)]
    return Some(std::os::unix::fs::MetadataExt::ino(&path.metadata().ok()?));
    #[cfg(not(unix))]
    path.exists().then_some(0)
}
