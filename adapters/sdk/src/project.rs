//! A project's folders and instruction files, for a backend that reads none in an untrusted one.

use futures::future::join_all;

use crate::{Failure, FailureCode, Host, paths};

/// A directory and all above it, innermost first.
pub fn ancestors(directory: &str) -> Vec<String> {
    let parent = |child: &String| {
        let (parent, name) = child.rsplit_once(['/', '\\'])?;
        (!name.is_empty()).then(|| if parent.is_empty() { "/" } else { parent }.to_owned())
    };
    std::iter::successors(Some(directory.to_owned()), parent).collect()
}

/// From the top of the repository down to `cwd`. Outside a repository, `cwd` alone.
pub async fn folders(host: &Host, cwd: &str) -> Vec<String> {
    let mut folders = ancestors(cwd);
    let marks = join_all(folders.iter().map(|folder| holds(host, folder, ".git"))).await;
    folders.truncate(marks.iter().position(|is_top| *is_top).unwrap_or(0) + 1);
    folders.reverse();
    folders
}

/// Whether there is a file or a folder of this name.
pub async fn holds(host: &Host, folder: &str, name: &str) -> bool {
    let read = host.read_file(&paths::join(folder, name), 0, 1).await;
    !matches!(read, Err(Failure { code: FailureCode::NotFound, .. }))
}

/// The first of `names` that has text in each folder, under a heading, up to `max_bytes` in all.
pub async fn instructions(
    host: &Host,
    folders: &[String],
    names: &[&str],
    mut max_bytes: u64,
) -> Vec<String> {
    let mut found = Vec::new();
    for folder in folders {
        for path in names.iter().map(|name| paths::join(folder, name)) {
            let text = host.read_file(&path, 0, max_bytes).await.unwrap_or_default();
            if !text.trim().is_empty() {
                max_bytes = max_bytes.saturating_sub(text.len() as u64);
                found.push(format!("# The project's instructions, from {path}\n\n{text}"));
                break;
            }
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ancestors_end_at_the_root() {
        assert_eq!(ancestors("/a/b"), ["/a/b", "/a", "/"]);
        assert_eq!(ancestors("/"), ["/"]);
        assert_eq!(ancestors(r"C:\a"), [r"C:\a", "C:"]);
    }
}
