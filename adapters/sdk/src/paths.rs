//! Paths as text. `std::path` knows nothing of the host's system inside a component.

/// Whether a path is absolute on Unix or on Windows.
pub fn is_absolute(path: &str) -> bool {
    matches!(path.as_bytes(), [b'/' | b'\\', ..] | [b'a'..=b'z' | b'A'..=b'Z', b':', b'/' | b'\\', ..])
}

/// `path` if it is absolute, else `path` under `base`.
pub fn join(base: &str, path: &str) -> String {
    if is_absolute(path) { path.into() } else { format!("{}/{path}", base.trim_end_matches('/')) }
}

/// Joins as Node's `path.resolve` does, removing `.` and `..` without looking at links.
/// `base` is absolute, and tells which system's separators apply.
pub fn resolve(base: &str, path: &str) -> String {
    let joined = match base.starts_with('/') {
        true if path.starts_with('/') => path.into(),
        true => format!("{base}/{path}"),
        false => join(base, path).replace('\\', "/"),
    };
    let (root, rest) = joined.split_once('/').unwrap_or((&joined, ""));
    let mut names = Vec::new();
    for name in rest.split('/') {
        match name {
            "" | "." => {}
            ".." => drop(names.pop()),
            name => names.push(name),
        }
    }
    format!("{root}/{}", names.join("/"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn resolves_by_text_alone() {
        assert_eq!(resolve("/work", "link/../x"), "/work/x");
        assert_eq!(resolve("/work", "../../x/./y/"), "/x/y");
        assert_eq!(resolve("/work", "/etc//x"), "/etc/x");
        assert_eq!(resolve("/work", r"C:\x"), r"/work/C:\x");
        assert_eq!(resolve(r"C:\work", r"..\x"), "C:/x");
    }
}
