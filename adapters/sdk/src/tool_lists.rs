//! A run's allow and deny lists, matched as the host matches them.

use wildmatch::WildMatch;

use crate::SessionRequest;

/// The host judges every request by these lists. An adapter needs them to hide tools from the
/// model, and to refuse a name that its backend would pass over in silence.
#[derive(Clone, Default)]
pub struct ToolLists {
    pub allowed: Vec<String>,
    pub denied: Vec<String>,
}

impl ToolLists {
    pub fn of(request: &SessionRequest) -> Self {
        Self { allowed: request.allowed_tools.clone(), denied: request.denied_tools.clone() }
    }

    /// Whether a pattern means this name: in any letter case, with `*` for anything.
    pub fn matches(pattern: &str, name: &str) -> bool {
        WildMatch::new_case_insensitive(pattern).matches(name)
    }

    /// Whether the run may use the tool that goes by these names.
    pub fn admits(&self, names: &[&str]) -> bool {
        (self.allowed.is_empty() || self.allows(names)) && !self.denies(names)
    }

    /// Whether the allow list means one of these names.
    pub fn allows(&self, names: &[&str]) -> bool {
        lists(&self.allowed, names)
    }

    /// Whether the deny list means one of these names.
    pub fn denies(&self, names: &[&str]) -> bool {
        lists(&self.denied, names)
    }

    /// The entries of both lists that have no `*`, and are none of the `known` names.
    pub fn unknown<'a>(&'a self, known: &'a [&str]) -> impl Iterator<Item = &'a str> {
        let entries = self.allowed.iter().chain(&self.denied).map(String::as_str);
        entries.filter(|entry| {
            !entry.contains('*') && !known.iter().any(|name| Self::matches(entry, name))
        })
    }
}

fn lists(list: &[String], names: &[&str]) -> bool {
    list.iter().any(|pattern| names.iter().any(|name| ToolLists::matches(pattern, name)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_denial_of_any_name_wins() {
        let allowed = ["READ", "mcp__*", "reed"].map(Into::into).into();
        let lists = ToolLists { allowed, denied: vec!["*_delete".into()] };
        assert!(lists.admits(&["read"]) && lists.admits(&["notes_add", "mcp__notes__add"]));
        assert!(!lists.admits(&["bash"]) && !lists.admits(&["notes_delete", "mcp__notes__x"]));
        assert_eq!(lists.unknown(&["read", "bash"]).collect::<Vec<_>>(), ["reed"]);
        assert!(ToolLists::default().admits(&["bash"]));
    }
}
