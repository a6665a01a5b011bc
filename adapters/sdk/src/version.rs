//! Which release of its program a backend has.

use crate::{Failure, Host, Result, text};

/// Runs the program with `--version`, where no project's settings can load, and gives the first
/// word that it prints which looks like a version. Another process may be spawned straight after.
pub async fn probe(host: &Host) -> Result<String> {
    let (lines, exit) = host.output(&host.environment().data_directory, ["--version"], &[]).await?;
    lines.iter().find_map(|line| find(line)).map(Into::into).ok_or_else(|| {
        let printed = text::excerpt(&lines.join(" "));
        Failure::unavailable(format!(
            "`--version` printed {printed:?}, which names no version: {}",
            exit.description
        ))
    })
}

/// The first word such as `1.2.3` or `v1.2`, without its `v`. In `codex/0.1.2`, the part after `/`.
pub fn find(text: &str) -> Option<&str> {
    let words = text.split(|letter: char| letter.is_whitespace() || "/(),".contains(letter));
    words.map(|word| word.trim_start_matches('v')).find(|word| numbers(word).is_some())
}

/// The major and the minor number.
pub fn numbers(version: &str) -> Option<(u64, u64)> {
    let mut parts = version.split(['.', '-', '+']).map(str::parse);
    Some((parts.next()?.ok()?, parts.next()?.ok()?))
}

/// The major number, if the adapter knows it. Otherwise the failure names both.
pub fn known_major(agent: &str, version: &str, known: &[u64]) -> Result<u64> {
    let major = find(version).and_then(numbers).map(|(major, _)| major);
    major.filter(|major| known.contains(major)).ok_or_else(|| {
        let known: Vec<String> = known.iter().map(|major| format!("{major}.x")).collect();
        Failure::unavailable(format!(
            "{agent} {} is a major version that this adapter does not know; install {agent} {}, \
             or update the adapter",
            text::excerpt(version),
            known.join(" or ")
        ))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_version_is_found_among_other_words() {
        assert_eq!(find("2.1.358 (Claude Code)"), Some("2.1.358"));
        assert_eq!(find("opencode v2.2.5"), Some("2.2.5"));
        assert_eq!(find("x/0.177.3-beta (Debian 13.0)"), Some("0.177.3-beta"));
        assert_eq!(find("npm warn 3 packages"), None);
    }

    #[test]
    fn an_unknown_major_is_named() {
        assert_eq!(known_major("Agent", "2.0.1", &[1, 2]), Ok(2));
        let message = known_major("Agent", "3.0.0", &[1, 2]).expect_err("unknown").message;
        assert!(message.contains("Agent 3.0.0 is a major") && message.contains("1.x or 2.x"));
    }
}
