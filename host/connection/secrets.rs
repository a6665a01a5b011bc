//! Masks keys in what leaves a connection: errors, log lines and recordings.

use std::collections::BTreeSet;

use serde_json::Value;

pub const MASK: &str = "[masked]";
/// Shorter values are too likely to occur in ordinary text.
const MIN_SECRET_BYTES: usize = 8;
const MAX_SECRETS: usize = 1024;
const SECRET_ENDINGS: [&str; 8] =
    ["key", "secret", "password", "token", "authorization", "credential", "credentials", "cookie"];
/// Names that end like a secret's, and hold none.
const HARMLESS_NAMES: [&str; 5] =
    ["workspacekey", "dedupekey", "cachekey", "statuskey", "widgetkey"];

/// The values known to be secret. It learns more from each name that gives one away.
#[derive(Clone, Default)]
pub struct Secrets(BTreeSet<String>);

impl Secrets {
    pub fn of_environment() -> Self {
        let mut secrets = Self::default();
        for (name, value) in std::env::vars_os() {
            secrets.learn_named(&name.to_string_lossy(), &value.to_string_lossy());
        }
        secrets
    }

    pub fn learn(&mut self, secret: &str) {
        if secret.len() >= MIN_SECRET_BYTES && self.0.len() < MAX_SECRETS && !secret.contains(MASK)
        {
            self.0.insert(secret.into());
        }
    }

    pub fn learn_named(&mut self, name: &str, value: &str) {
        if is_secret_name(name) {
            self.learn(value);
        }
    }

    /// Any header or variable of an MCP server may be a key, whatever it is called.
    pub fn learn_mcp_entry(&mut self, entry: &str) {
        let entry: Value = serde_json::from_str(entry).unwrap_or_default();
        let values = ["env", "headers"].iter().filter_map(|part| entry[part].as_object()).flatten();
        for value in values.filter_map(|(_, value)| value.as_str()) {
            self.learn(value);
            self.learn(value.strip_prefix("Bearer ").unwrap_or_default());
        }
    }

    pub fn mask(&self, text: &str) -> String {
        // Backwards, so that a secret is masked before any that it begins with.
        self.0.iter().rev().fold(text.into(), |text, secret| text.replace(secret, MASK))
    }

    /// Masks known values, and values under a secret's name, also in JSON inside strings.
    /// True if it changed anything.
    pub fn mask_value(&mut self, value: &mut Value) -> bool {
        match value {
            Value::String(text) => {
                let inner =
                    text.starts_with(['{', '[']).then(|| serde_json::from_str(text).ok()).flatten();
                let rewritten = inner.and_then(|mut inner: Value| {
                    self.mask_value(&mut inner).then(|| inner.to_string())
                });
                if rewritten.is_none() {
                    self.learn_quoted(text);
                }
                let masked = self.mask(rewritten.as_ref().unwrap_or(text));
                std::mem::replace(text, masked) != *text
            }
            Value::Array(items) => match items.as_mut_slice() {
                // Headers and variables are pairs.
                [Value::String(name), value] if is_secret_name(name) => {
                    self.mask_named(name, value)
                }
                items => {
                    items.iter_mut().fold(false, |changed, item| self.mask_value(item) | changed)
                }
            },
            Value::Object(fields) => fields
                .iter_mut()
                .fold(false, |changed, (name, value)| self.mask_named(name, value) | changed),
            Value::Null | Value::Bool(_) | Value::Number(_) => false,
        }
    }

    /// Finds `"name": "value"` in text that is not quite JSON, such as a file with comments.
    fn learn_quoted(&mut self, text: &str) {
        let pieces: Vec<_> = text.split('"').collect();
        for window in pieces.windows(3).filter(|window| window[1].trim() == ":") {
            self.learn_named(window[0], window[2]);
        }
    }

    fn mask_named(&mut self, name: &str, value: &mut Value) -> bool {
        let is_secret = is_secret_name(name);
        if let Some(headers) = value.as_object().filter(|_| name == "headers") {
            headers.values().filter_map(Value::as_str).for_each(|header| self.learn(header));
        }
        // A key can be wrapped, as in {"apiKey": {"source": "inline", "value": "..."}}.
        let wrapped =
            if is_secret && value.get("value").is_some() { &mut value["value"] } else { value };
        match wrapped {
            Value::String(secret) if is_secret && !secret.is_empty() => {
                self.learn(secret);
                std::mem::replace(secret, MASK.into()) != MASK
            }
            other => self.mask_value(other),
        }
    }
}

fn is_secret_name(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    SECRET_ENDINGS.iter().any(|ending| name.ends_with(ending))
        && !HARMLESS_NAMES.contains(&name.as_str())
        && !name.contains(' ')
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_key_is_masked_by_its_name_and_then_wherever_it_appears() {
        let mut secrets = Secrets::default();
        let frame = r#"{"options": {"apiKey": "sk-12345678"}, "inputTokens": 5}"#;
        let mut value =
            json!([frame, [["Authorization", "Basic abc"]], "said sk-12345678", r#"{"a": 1}"#]);
        assert!(secrets.mask_value(&mut value));
        let frame = r#"{"options":{"apiKey":"[masked]"},"inputTokens":5}"#;
        assert_eq!(
            value,
            json!([frame, [["Authorization", MASK]], "said [masked]", r#"{"a": 1}"#])
        );
        assert!(!secrets.mask_value(&mut value));
    }
}
