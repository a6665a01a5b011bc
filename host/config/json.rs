//! JSON files whose entries are checked one by one, so that a bad entry hides no other.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, ensure};
use jsonc_parser::common::Ranged;
use jsonc_parser::{CollectOptions, ParseOptions};
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use super::{line_at, located};

/// JSON as editors write their settings: with comments and trailing commas, and nothing looser.
const SYNTAX: ParseOptions = ParseOptions {
    allow_comments: true,
    allow_trailing_commas: true,
    allow_loose_object_property_names: false,
    allow_missing_commas: false,
    allow_single_quoted_strings: false,
    allow_hexadecimal_numbers: false,
    allow_unary_plus_numbers: false,
    allow_bare_decimal_point_numbers: false,
    allow_non_finite_numbers: false,
    allow_extended_string_escapes: false,
};

/// A file of the shape `{section: {name: entry}}`.
#[derive(Debug)]
pub struct Document {
    path: PathBuf,
    text: String,
    section: &'static str,
    pub entries: Map<String, Value>,
    /// A key beside the section that seems to hold entries.
    other_section: Option<String>,
}

/// What is wrong with an entry.
#[derive(Debug)]
pub struct Mistake {
    pub key: Option<String>,
    pub message: String,
}

/// The keys of one entry.
#[derive(Clone, Copy)]
pub struct Fields<'a>(&'a Map<String, Value>);

impl Document {
    pub fn parse(path: &Path, text: &str, section: &'static str) -> Result<Document> {
        // A syntax error gives a position and quotes nothing.
        let root: Option<Value> =
            jsonc_parser::parse_to_serde_value(text, &SYNTAX).map_err(|error| {
                let advice = format!(
                    "{} at column {}; correct the JSON",
                    error.kind(),
                    error.column_display()
                );
                anyhow!(located(path, error.line_display(), &advice))
            })?;
        let root = root.unwrap_or_else(|| Map::new().into());
        let shape =
            format!("the file must have the shape {{\"{section}\": {{\"name\": {{...}}}}}}");
        ensure!(
            root.is_object() && root.get(section).is_none_or(Value::is_object),
            located(path, line_of(text, &[section]).unwrap_or(1), &shape)
        );
        let mut others = root.as_object().into_iter().flatten().filter(|(key, _)| *key != section);
        let other = others.find(|(key, value)| value.is_object() && !is_comment(key));
        Ok(Document {
            path: path.to_owned(),
            text: text.to_owned(),
            section,
            entries: root[section].as_object().cloned().unwrap_or_default(),
            other_section: other.map(|(key, _)| key.clone()),
        })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn describe(&self, name: &str, mistake: &Mistake) -> String {
        let key_line =
            mistake.key.as_ref().and_then(|key| line_of(&self.text, &[self.section, name, key]));
        let line = key_line.or_else(|| line_of(&self.text, &[self.section, name])).unwrap_or(1);
        located(&self.path, line, &format!("entry {name:?}: {}", mistake.message))
    }

    /// Says so if the section is empty and seems to be there under another name.
    pub fn misnamed_section(&self) -> Option<String> {
        let key = self.other_section.as_ref()?;
        self.entries.is_empty().then(|| {
            let advice = format!("unknown key {key:?}; entries belong under {:?}", self.section);
            located(&self.path, line_of(&self.text, &[key]).unwrap_or(1), &advice)
        })
    }
}

impl Mistake {
    pub fn in_entry(message: impl Into<String>) -> Mistake {
        Mistake { key: None, message: message.into() }
    }

    pub fn must_be(key: &str, expected: &str) -> Mistake {
        Mistake { key: Some(key.to_owned()), message: format!("{key:?} must be {expected}") }
    }
}

impl<'a> Fields<'a> {
    pub fn of(entry: &'a Value) -> Result<Fields<'a>, Mistake> {
        entry.as_object().map(Fields).ok_or_else(|| Mistake::in_entry("it must be an object"))
    }

    pub fn optional<T: DeserializeOwned>(
        self,
        key: &str,
        expected: &str,
    ) -> Result<Option<T>, Mistake> {
        self.checked(key, expected, Some)
    }

    /// The key's value if it is there, once `check` has accepted and converted it.
    pub fn checked<T: DeserializeOwned, U>(
        self,
        key: &str,
        expected: &str,
        check: impl FnOnce(T) -> Option<U>,
    ) -> Result<Option<U>, Mistake> {
        let read = |value| T::deserialize(value).ok().and_then(check);
        self.0
            .get(key)
            .map(|value| read(value).ok_or_else(|| Mistake::must_be(key, expected)))
            .transpose()
    }

    pub fn required<T: DeserializeOwned, U>(
        self,
        key: &str,
        expected: &str,
        check: impl FnOnce(T) -> Option<U>,
    ) -> Result<U, Mistake> {
        self.checked(key, expected, check)?
            .ok_or_else(|| Mistake::in_entry(format!("add {key:?}, {expected}")))
    }

    pub fn strings_by_name(self, key: &str) -> Result<BTreeMap<String, String>, Mistake> {
        Ok(self.optional(key, "an object whose values are strings")?.unwrap_or_default())
    }

    pub fn http_url(self, key: &str) -> Result<String, Mistake> {
        self.required(key, "an http or https URL", |text: String| {
            matches!(reqwest::Url::parse(&text).ok()?.scheme(), "http" | "https").then_some(text)
        })
    }

    /// The first key that is neither known nor meant as a comment.
    pub fn unknown_key(self, known: &[&str]) -> Option<Mistake> {
        let key = self.0.keys().find(|key| !known.contains(&key.as_str()) && !is_comment(key))?;
        let message = format!("unknown key {key:?}; use one of {}", known.join(", "));
        Some(Mistake { key: Some(key.clone()), message })
    }
}

fn is_comment(key: &str) -> bool {
    key.starts_with(['_', '$', '/', '#']) || key == "comment"
}

/// The line of a nested key. Of two with one name, the last is the one in force.
fn line_of(text: &str, keys: &[&str]) -> Option<usize> {
    let root = jsonc_parser::parse_to_ast(text, &CollectOptions::default(), &SYNTAX).ok()?.value?;
    let (mut value, mut offset) = (&root, 0);
    for key in keys {
        let found = value.as_object()?.properties.iter().rfind(|it| it.name.as_str() == *key)?;
        (value, offset) = (&found.value, found.start());
    }
    Some(line_at(text.as_bytes(), offset))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_is_found_at_its_own_depth() {
        let text = "{\"x\": {\"b\": \"a\"},\n\"a\": {\n\"c\": {\"b\": 1},\n\"\\u0062\":\n2}}";
        assert_eq!(line_of(text, &["a"]), Some(2));
        assert_eq!(line_of(text, &["a", "b"]), Some(4));
        assert_eq!(line_of(text, &["a", "d"]), None);
    }

    #[test]
    fn comments_and_trailing_commas_load() {
        let text = "// a\n{\"all\": { /* b */ \"a\": [\"http://x\",],},}";
        let document = Document::parse(Path::new("f.json"), text, "all").unwrap();
        assert_eq!(Value::from(document.entries), serde_json::json!({"a": ["http://x"]}));
        assert!(Document::parse(Path::new("f.json"), "// none", "all").unwrap().entries.is_empty());
    }

    #[test]
    fn a_broken_file_is_given_with_its_line_and_without_its_values() {
        let deep = "[".repeat(100_000);
        for (text, expected) in [
            (
                "{\n\"all\": s3cret}",
                "f.json, line 2: Unexpected word at column 8; correct the JSON",
            ),
            ("{\n\n\"all\": \"s3cret\"}", "f.json, line 3: the file must have the shape"),
            ("\"s3cret\"", "f.json, line 1: the file must have the shape"),
            ("{\"all\": {\n'a': 's3cret'}}", "f.json, line 2: Single-quoted strings"),
            (&deep, "f.json, line 1: Maximum nesting depth exceeded"),
        ] {
            let error =
                format!("{:#}", Document::parse(Path::new("f.json"), text, "all").unwrap_err());
            assert!(error.starts_with(expected) && !error.contains("s3cret"), "{error}");
        }
    }
}
