//! `mcp.json`: the MCP servers that a run may ask for by name.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Result, bail};

use super::json::{Document, Fields, Mistake};
use super::mcp_entry::{ENTRY_KEYS, McpEntry};
use super::{read_text, variables};

pub struct McpFile {
    document: Document,
    entries: BTreeMap<String, Result<McpEntry, Mistake>>,
}

impl McpFile {
    pub fn load(path: &Path) -> Result<McpFile> {
        let document = Document::parse(path, &read_text(path)?, "mcpServers")?;
        let mut entries = BTreeMap::new();
        // Tool names have no `-`, so names that differ only there would share their tools' names.
        let mut names_by_prefix = BTreeMap::new();
        for (name, written) in &document.entries {
            let entry = McpEntry::parse(name, written).and_then(|entry| {
                match *names_by_prefix.entry(name.replace('-', "_")).or_insert(name) {
                    first if first == name => Ok(entry),
                    first => Err(Mistake::in_entry(format!(
                        "rename it: only - and _ tell it from {first:?}"
                    ))),
                }
            });
            entries.insert(name.clone(), entry);
        }
        Ok(McpFile { document, entries })
    }

    /// The entries that are skipped, and those that load although they have a key that means nothing here.
    pub fn problems(&self) -> Vec<String> {
        let problem = |(name, entry): (&String, &Result<McpEntry, Mistake>)| match entry {
            Err(mistake) => Some(self.document.describe(name, mistake)),
            Ok(entry) => {
                let mistake = Fields::of(entry.written()).ok()?.unknown_key(ENTRY_KEYS)?;
                Some(format!("{} (the entry still loads)", self.document.describe(name, &mistake)))
            }
        };
        self.entries.iter().filter_map(problem).chain(self.document.misnamed_section()).collect()
    }

    /// The variables that its entries read.
    pub fn variables(&self) -> impl Iterator<Item = String> {
        self.entries.values().flatten().flat_map(|entry| variables::names(entry.written()))
    }

    pub fn get(&self, name: &str) -> Result<&McpEntry> {
        let cause = match self.entries.get(name) {
            Some(Ok(entry)) if entry.enabled => return Ok(entry),
            Some(Ok(_)) => {
                format!(
                    "is disabled: {}",
                    self.document.describe(name, &Mistake::must_be("enabled", "true"))
                )
            }
            Some(Err(mistake)) => {
                format!("is not valid: {}", self.document.describe(name, mistake))
            }
            None => match self.document.misnamed_section() {
                Some(problem) => format!("is unknown: {problem}"),
                None => format!("is unknown: add it to {}", self.document.path().display()),
            },
        };
        let usable = self
            .entries
            .iter()
            .filter(|(_, entry)| entry.as_ref().is_ok_and(|entry| entry.enabled));
        let names = usable.map(|(name, _)| name.as_str()).collect::<Vec<_>>().join(", ");
        bail!(
            "MCP server {name:?} {cause}. Available: {}",
            if names.is_empty() { "none" } else { &names }
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::file_with;

    const SERVERS: &str = r#"{"$schema": "x", "mcpServers": {
        "a-b": {"command": "one"},
        "a_b": {"command": "two"},
        "bad": {"command": "three",
                "env": "s3cret"},
        "extra": {"url": "https://example.com/mcp",
                  "header": {"Key": "s3cret"}},
        "off": {"command": "four", "enabled": false}
    }}"#;

    fn refusal(text: &str, name: &str) -> String {
        let path = file_with(text);
        let error = McpFile::load(&path).unwrap().get(name).err().unwrap();
        error.to_string().replace(path.to_str().unwrap(), "FILE")
    }

    #[test]
    fn problems_are_listed_and_hide_no_other_entry() {
        let file = McpFile::load(&file_with(SERVERS)).unwrap();
        let problems = file.problems();
        let expected = [
            "line 3: entry \"a_b\": rename it",
            "line 5: entry \"bad\": \"env\" must be",
            "line 7: entry \"extra\": unknown key \"header\"",
        ];
        assert_eq!(problems.len(), expected.len(), "{problems:?}");
        for (problem, expected) in problems.iter().zip(expected) {
            assert!(problem.contains(expected) && !problem.contains("s3cret"), "{problem}");
        }
        assert_eq!(file.get("a-b").unwrap().written(), &serde_json::json!({"command": "one"}));
        assert_eq!(file.get("extra").unwrap().written()["header"]["Key"], "s3cret");
    }

    #[test]
    fn a_refusal_says_why_and_lists_the_usable_names() {
        for (name, cause) in [
            ("nope", "is unknown: add it to FILE"),
            ("off", "is disabled: FILE, line 8: entry \"off\": \"enabled\" must be true"),
            (
                "bad",
                "is not valid: FILE, line 5: entry \"bad\": \"env\" must be an object whose values are strings",
            ),
        ] {
            assert_eq!(
                refusal(SERVERS, name),
                format!("MCP server {name:?} {cause}. Available: a-b, extra")
            );
        }
        assert_eq!(
            refusal("", "a"),
            "MCP server \"a\" is unknown: add it to FILE. Available: none"
        );
    }

    #[test]
    fn a_mistyped_section_is_pointed_out() {
        let refusal = refusal("{\n\"servers\": {\"a\": {}}}", "a");
        assert!(refusal.contains("FILE, line 2: unknown key \"servers\""), "{refusal}");
    }
}
