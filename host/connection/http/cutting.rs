//! Cuts the long strings of a JSON text as it streams by. An agent's history holds its attachments.

/// Ends a string that was cut, so that the adapter can tell.
const CUT_MARK: &[u8] = br"\u0000";

pub struct Cutter {
    max_string_bytes: usize,
    /// How much of the current string has been kept. Absent between strings.
    kept: Option<usize>,
    is_cut: bool,
    after_backslash: bool,
    /// The digits that a `\u` still needs.
    digits_due: u8,
}

impl Cutter {
    pub fn new(max_string_bytes: usize) -> Self {
        Self { max_string_bytes, kept: None, is_cut: false, after_backslash: false, digits_due: 0 }
    }

    pub fn feed(&mut self, chunk: &[u8], output: &mut Vec<u8>) {
        for &byte in chunk {
            let Some(kept) = self.kept else {
                self.kept = (byte == b'"').then_some(0);
                output.push(byte);
                continue;
            };
            let after_backslash = std::mem::take(&mut self.after_backslash);
            if byte == b'"' && !after_backslash {
                (self.kept, self.is_cut) = (None, false);
                output.push(byte);
                continue;
            }
            let is_inside_character = after_backslash || self.digits_due > 0 || byte & 0xc0 == 0x80;
            self.after_backslash = byte == b'\\' && !after_backslash;
            self.digits_due =
                if after_backslash && byte == b'u' { 4 } else { self.digits_due.saturating_sub(1) };
            if !self.is_cut && kept >= self.max_string_bytes && !is_inside_character {
                self.is_cut = true;
                output.extend(CUT_MARK);
            }
            if !self.is_cut {
                self.kept = Some(kept + 1);
                output.push(byte);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_character_is_split_wherever_the_limit_and_the_chunks_fall() {
        let text = r#"["a\"é\\\u00e9字\n", 12345678, ""]"#;
        let whole = "a\"é\\é字\n";
        for limit in 0..20 {
            for size in [1, 2, 5, text.len()] {
                let (mut cutter, mut output) = (Cutter::new(limit), Vec::new());
                text.as_bytes().chunks(size).for_each(|chunk| cutter.feed(chunk, &mut output));
                let (first, number, last): (String, u32, String) =
                    serde_json::from_slice(&output).unwrap();
                assert_eq!((number, last.as_str()), (12_345_678, ""));
                match first.strip_suffix('\0') {
                    Some(start) => assert!(limit < 17 && whole.starts_with(start), "{first:?}"),
                    None => assert!(limit >= 17 && first == whole, "{first:?}"),
                }
            }
        }
    }
}
