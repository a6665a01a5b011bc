//! When two spellings may name one file.
//!
//! `real` respells what exists, so this matters for what does not exist yet. A volume can be
//! stricter than its system's usual one, so these answers may only restrict, and never grant.

use std::ffi::OsStr;
use std::path::{Component, Path, Prefix};

use unicode_normalization::UnicodeNormalization;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[cfg_attr(not(test), allow(dead_code))]
pub enum Names {
    #[cfg_attr(not(any(target_os = "macos", windows)), default)]
    Exact,
    /// Letter case and Unicode form do not count.
    #[cfg_attr(target_os = "macos", default)]
    Apple,
    /// Nor do dots and spaces at the end, or the name of a stream after a colon.
    #[cfg_attr(windows, default)]
    Windows,
}

impl Names {
    /// Whether `path` may be `outer`, or lie inside it.
    pub fn may_lie_in(self, path: &Path, outer: &Path) -> bool {
        if self == Self::Exact {
            return path.starts_with(outer);
        }
        let mut parts = path.components();
        outer.components().all(|wanted| parts.next().is_some_and(|part| self.same(part, wanted)))
    }

    fn same(self, one: Component, other: Component) -> bool {
        match (one, other) {
            _ if one == other => true,
            (Component::Normal(one), Component::Normal(other)) => self.same_name(one, other),
            // A long path keeps its `\\?\`.
            (Component::Prefix(one), Component::Prefix(other)) => {
                match (plain(one.kind()), plain(other.kind())) {
                    (Prefix::UNC(server, share), Prefix::UNC(other_server, other_share)) => {
                        self.same_name(server, other_server) && self.same_name(share, other_share)
                    }
                    (one, other) => one == other,
                }
            }
            _ => false,
        }
    }

    fn same_name(self, one: &OsStr, other: &OsStr) -> bool {
        let (one, other) = (one.to_string_lossy(), other.to_string_lossy());
        let (one, other) = (self.significant(&one), self.significant(&other));
        if one.is_ascii() && other.is_ascii() {
            return one.eq_ignore_ascii_case(other);
        }
        folded(one).eq(folded(other))
    }

    fn significant(self, name: &str) -> &str {
        match self {
            Self::Windows => name.split(':').next().unwrap_or(name).trim_end_matches(['.', ' ']),
            Self::Exact | Self::Apple => name,
        }
    }
}

fn plain(prefix: Prefix) -> Prefix {
    match prefix {
        Prefix::VerbatimDisk(letter) => Prefix::Disk(letter),
        Prefix::VerbatimUNC(server, share) => Prefix::UNC(server, share),
        other => other,
    }
}

/// Down and then up, so that `ẞ`, `ß` and `ss` meet, as do `σ` and `ς`.
fn folded(name: &str) -> impl Iterator<Item = char> {
    name.nfd().flat_map(char::to_lowercase).flat_map(char::to_uppercase).nfd()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_system_ignores_its_own_differences() {
        for (path, outer, expected) in [
            ("/a/b/c", "/a/b", [true, true, true]),
            ("/A/Specs/c", "/a/specs", [false, true, true]),
            ("/caf\u{e9}/c", "/CAFE\u{301}", [false, true, true]),
            ("/STRASSE", "/stra\u{df}e", [false, true, true]),
            ("/\u{212a}ey", "/key", [false, true, true]),
            ("/specs. /c", "/specs", [false, false, true]),
            ("/notes:hidden", "/notes", [false, false, true]),
            ("/cafe", "/caf\u{e9}", [false, false, false]),
            ("/AB", "/a", [false, false, false]),
            ("/a", "/A/b", [false, false, false]),
        ] {
            let found = [Names::Exact, Names::Apple, Names::Windows]
                .map(|names| names.may_lie_in(path.as_ref(), outer.as_ref()));
            assert_eq!(found, expected, "{path} in {outer}");
        }
    }
}
