//! Cutting text by characters, and naming enum cases as callers see them.

use serde::Serialize;

/// At most `limit` characters, and an ellipsis if there were more.
pub fn clip(text: &str, limit: usize) -> String {
    match page(text, 0, limit) {
        (head, true) => format!("{head}…"),
        (whole, false) => whole.into(),
    }
}

/// `length` characters from `offset`, and whether more follow.
pub fn page(text: &str, offset: usize, length: usize) -> (&str, bool) {
    let boundary = |text: &str, count| text.char_indices().nth(count).map_or(text.len(), |at| at.0);
    let rest = &text[boundary(text, offset)..];
    let end = boundary(rest, length);
    (&rest[..end], end < rest.len())
}

/// The serialised name of an enum's case.
pub fn word(case: &impl Serialize) -> String {
    match serde_json::to_value(case) {
        Ok(serde_json::Value::String(word)) => word,
        _ => String::new(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pages_count_characters() {
        assert_eq!(page("é字🙂ab", 1, 2), ("字🙂", true));
        assert_eq!(page("é字🙂ab", 3, 2), ("ab", false));
        assert_eq!(page("é字🙂ab", 9, 2), ("", false));
        assert_eq!(clip("é字🙂", 2), "é字…");
    }
}
