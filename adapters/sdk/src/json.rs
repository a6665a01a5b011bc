//! Reading a backend's JSON.
//!
//! Read a frame into a struct that names only what is needed. The rest is then skipped without
//! being stored, whereas a [`Value`] takes up to sixteen times the size of its text. So do serde's
//! tagged enums and flattened fields: keep a part that may be large as a [`RawValue`].

use serde::de::DeserializeOwned;
pub use serde::de::IgnoredAny as Ignored;
pub use serde_json::value::RawValue;

use crate::{Failure, Result, Value, text};

/// Parses a frame. Half a surrogate pair, which JavaScript writes when it cuts a string, becomes
/// U+FFFD. `None` for anything else that is not JSON of that shape.
pub fn parse<T: DeserializeOwned>(text: &str) -> Option<T> {
    mended(text).ok()
}

/// As [`parse`], for JSON that must have this shape. The failure names `what`, and the field.
pub fn read<T: DeserializeOwned>(what: &str, text: &str) -> Result<T> {
    mended(text).map_err(|error| {
        let cause = text::excerpt(&error.to_string());
        Failure::malformed(format!("{what} is not as this adapter knows it: {cause}"))
    })
}

fn mended<T: DeserializeOwned>(text: &str) -> serde_json::Result<T> {
    serde_json::from_str(text)
        .or_else(|error| serde_json::from_str(&mend_surrogates(text).ok_or(error)?))
}

/// Reads a value of any shape without failing: what is missing or of another type is empty.
pub trait Lenient {
    /// The string, or `""`.
    fn text(&self) -> &str;
    /// The string, unless it is empty.
    fn some_text(&self) -> Option<String>;
    /// The whole number, or 0.
    fn count(&self) -> u64;
    /// The array's items, or none.
    fn items(&self) -> &[Value];
}

impl Lenient for Value {
    fn text(&self) -> &str {
        self.as_str().unwrap_or_default()
    }

    fn some_text(&self) -> Option<String> {
        self.as_str().filter(|text| !text.is_empty()).map(Into::into)
    }

    fn count(&self) -> u64 {
        self.as_u64().unwrap_or_default()
    }

    fn items(&self) -> &[Value] {
        self.as_array().map_or(&[], Vec::as_slice)
    }
}

/// The length of `\uXXXX`.
const ESCAPE_BYTES: usize = 6;

/// `None` if there was nothing to mend.
fn mend_surrogates(text: &str) -> Option<String> {
    let unit_at = |at: usize| {
        let digits = text.get(at..at + ESCAPE_BYTES)?.strip_prefix("\\u")?;
        u16::from_str_radix(digits, 16).ok()
    };
    let (mut mended, mut at) = (None, 0);
    while let Some(offset) = text.as_bytes().iter().skip(at).position(|byte| *byte == b'\\') {
        at += offset;
        at += match (unit_at(at), unit_at(at + ESCAPE_BYTES)) {
            (Some(0xD800..=0xDBFF), Some(0xDC00..=0xDFFF)) => 2 * ESCAPE_BYTES,
            (Some(0xD800..=0xDFFF), _) => {
                let mended = mended.get_or_insert_with(|| text.to_owned());
                mended.replace_range(at..at + ESCAPE_BYTES, "\\ufffd");
                ESCAPE_BYTES
            }
            _ => 2,
        };
    }
    mended
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn half_a_surrogate_pair_costs_one_character() {
        let parsed = parse::<String>(r#""a\ud83d \ud83d\ude42 \\ud83d \ude42""#);
        assert_eq!(parsed.as_deref(), Some("a\u{fffd} 🙂 \\ud83d \u{fffd}"));
    }

    #[test]
    fn junk_is_nothing() {
        for junk in ["", "{", "\\", "\\é", "\"\\ud83", "npm warn"] {
            assert_eq!(parse::<Value>(junk), None, "{junk}");
        }
    }
}
