//! Reads a tool's `path` argument as Pi does, so that the host judges the file that Pi means.

use adapter_sdk::paths;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

const URL_ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b':');

/// The absolute path, with its links not yet followed, or the reason that there is none.
pub fn resolve(written: &str, cwd: &str, home: &str) -> Result<String, String> {
    let spaced = written.replace(is_odd_space, " ");
    let path = spaced.strip_prefix('@').unwrap_or(&spaced);
    let path = match (path.strip_prefix('~'), path.strip_prefix("file://")) {
        (Some(rest), _) if rest.is_empty() || rest.starts_with('/') => format!("{home}{rest}"),
        (_, Some(url)) => {
            let path = url_path(url).ok_or_else(|| format!("{written} is no local file's URL"))?;
            // On Windows the drive comes after the URL's first slash.
            if cwd.starts_with('/') { path } else { path.trim_start_matches('/').into() }
        }
        _ => path.into(),
    };
    Ok(paths::resolve(cwd, &path))
}

/// A spelling of an absolute path that Pi's rewriting leaves alone.
pub fn literal(path: &str) -> String {
    if !path.contains(is_odd_space) {
        return path.into();
    }
    format!("file:///{}", utf8_percent_encode(path.trim_start_matches('/'), URL_ESCAPED))
}

fn is_odd_space(character: char) -> bool {
    matches!(character, '\u{a0}' | '\u{2000}'..='\u{200a}' | '\u{202f}' | '\u{205f}' | '\u{3000}')
}

fn url_path(after_scheme: &str) -> Option<String> {
    let located = after_scheme.split(['?', '#']).next()?;
    let (host, path) = located.split_once('/').unwrap_or((located, ""));
    let local = host.is_empty() || host.eq_ignore_ascii_case("localhost");
    if !local || path.to_ascii_lowercase().contains("%2f") {
        return None;
    }
    Some(format!("/{}", percent_decode_str(path).decode_utf8().ok()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn follows_pi_through_every_spelling() {
        for (written, expected) in [
            ("a\u{a0}b\u{200b}", Some("/work/a b\u{200b}")),
            ("@../x", Some("/x")),
            ("@@x", Some("/work/@x")),
            ("@~/x", Some("/home/user/x")),
            ("~", Some("/home/user")),
            ("~root/x", Some("/work/~root/x")),
            ("./~/x", Some("/work/~/x")),
            ("link/../x", Some("/work/x")),
            ("", Some("/work")),
            ("file://localhost/a%20b/%2e%2e/c?query#fragment", Some("/c")),
            ("FILE:///x", Some("/work/FILE:/x")),
            ("file:/x", Some("/work/file:/x")),
            ("file:///a%2Fb", None),
            ("file:///%ff", None),
            ("file://elsewhere/x", None),
        ] {
            let resolved = resolve(written, "/work", "/home/user").ok();
            assert_eq!(resolved.as_deref(), expected, "{written}");
        }
    }

    #[test]
    fn a_judged_path_survives_being_resolved_again() {
        for path in ["/work/plain #1?", "/work/a\u{202f}b 100%#?\\"] {
            assert_eq!(resolve(&literal(path), "/other", "/home/user").as_deref(), Ok(path));
        }
    }
}
