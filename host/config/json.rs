//! JSON files whose entries are checked one by one, so that a bad entry hides no other.

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, ensure};
use serde::de::{self, DeserializeOwned, DeserializeSeed, IgnoredAny, MapAccess, Visitor};
use serde_json::{Map, Value};

use super::located;

/// A file of the shape `{section: {name: entry}}`.
#[derive(Debug)]
pub struct Document {
    path: PathBuf,
    text: String,
    section: &'static str,
    pub entries: Map<String, Value>,
    /// The keys beside the section.
    pub other_keys: Vec<String>,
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
        let json = if text.trim().is_empty() { "{}" } else { text };
        // A syntax error gives a position and quotes nothing.
        let root: Value = serde_json::from_str(json).map_err(|error| {
            let message = error.to_string();
            let cause = message.split(" at line ").next().unwrap_or_default();
            let advice = format!("{cause} at column {}; correct the JSON", error.column());
            anyhow!(located(path, error.line(), &advice))
        })?;
        let shape =
            format!("the file must have the shape {{\"{section}\": {{\"name\": {{...}}}}}}");
        ensure!(
            root.is_object() && root.get(section).is_none_or(Value::is_object),
            located(path, line_of(text, &[section]).unwrap_or(1), &shape)
        );
        let keys = root.as_object().into_iter().flat_map(Map::keys);
        Ok(Document {
            path: path.to_owned(),
            text: text.to_owned(),
            section,
            entries: root[section].as_object().cloned().unwrap_or_default(),
            other_keys: keys.filter(|key| *key != section).cloned().collect(),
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
    pub fn misnamed_section(&self, known_keys: &[&str]) -> Option<String> {
        let key = self.other_keys.iter().find(|key| !known_keys.contains(&key.as_str()))?;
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
        let is_comment = |key: &str| key.starts_with(['_', '$', '/', '#']) || key == "comment";
        let key = self.0.keys().find(|key| !known.contains(&key.as_str()) && !is_comment(key))?;
        let message = format!("unknown key {key:?}; use one of {}", known.join(", "));
        Some(Mistake { key: Some(key.clone()), message })
    }
}

/// The line of a nested key. The parser tells positions only in errors, so it is made to fail at that key.
fn line_of(text: &str, keys: &[&str]) -> Option<usize> {
    FailAt(keys)
        .deserialize(&mut serde_json::Deserializer::from_str(text))
        .err()
        .map(|error| error.line())
}

struct FailAt<'a>(&'a [&'a str]);

impl<'de> DeserializeSeed<'de> for FailAt<'_> {
    type Value = ();

    fn deserialize<D: de::Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_map(self)
    }
}

impl<'de> Visitor<'de> for FailAt<'_> {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        while let Some(key) = map.next_key::<String>()? {
            match self.0 {
                [last] if *last == key => return Err(de::Error::custom("found")),
                [first, rest @ ..] if *first == key => map.next_value_seed(FailAt(rest))?,
                _ => drop(map.next_value::<IgnoredAny>()?),
            }
        }
        Ok(())
    }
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
    fn a_broken_file_is_given_with_its_line_and_without_its_values() {
        let deep = "[".repeat(100_000);
        for (text, expected) in [
            ("{\n\"all\": s3cret}", "f.json, line 2: expected value at column 8; correct the JSON"),
            ("{\n\n\"all\": \"s3cret\"}", "f.json, line 3: the file must have the shape"),
            ("\"s3cret\"", "f.json, line 1: the file must have the shape"),
            (&deep, "f.json, line 1: recursion limit exceeded"),
        ] {
            let error =
                format!("{:#}", Document::parse(Path::new("f.json"), text, "all").unwrap_err());
            assert!(error.starts_with(expected) && !error.contains("s3cret"), "{error}");
        }
    }
}
