//! What a command printed, cut to its start and its end.

use std::collections::VecDeque;

use crate::secrets::Secrets;

/// The first error is near the start, and the summary at the end.
const HEAD_BYTES: usize = 4 << 10;
const TAIL_BYTES: usize = 12 << 10;

#[derive(Default)]
pub struct Ends {
    head: Vec<u8>,
    tail: VecDeque<u8>,
    left_out: usize,
}

impl Ends {
    pub fn add(&mut self, bytes: &[u8]) {
        let (first, rest) = bytes.split_at(bytes.len().min(HEAD_BYTES - self.head.len()));
        self.head.extend(first);
        self.tail.extend(rest);
        let excess = self.tail.len().saturating_sub(TAIL_BYTES);
        self.tail.drain(..excess);
        self.left_out += excess;
    }

    pub fn text(mut self, secrets: &Secrets) -> String {
        let tail = self.tail.make_contiguous();
        if self.left_out == 0 {
            return secrets.mask(&plain(&[&self.head, &*tail].concat()));
        }
        // A word that was cut may be a part of a key, which masking would not know.
        let head_end = self.head.iter().rposition(u8::is_ascii_whitespace).unwrap_or(0);
        let tail_start = tail.iter().position(u8::is_ascii_whitespace).unwrap_or(tail.len());
        let left_out = self.left_out + self.head.len() - head_end + tail_start;
        let (head, tail) = (plain(&self.head[..head_end]), plain(&tail[tail_start..]));
        secrets.mask(&format!("{head}\n[… {left_out} bytes left out …]\n{}", tail.trim_start()))
    }
}

/// Removing escapes would take tabs and carriage returns too, and join what they keep apart.
fn plain(bytes: &[u8]) -> String {
    let text = String::from_utf8_lossy(bytes).replace("\r\n", "\n").replace('\r', "\n");
    text.split('\t').map(strip_ansi_escapes::strip_str).collect::<Vec<_>>().join("\t")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn text(output: &str) -> String {
        let (mut ends, mut secrets) = (Ends::default(), Secrets::default());
        secrets.learn("sk-12345678");
        output.as_bytes().chunks(1000).for_each(|chunk| ends.add(chunk));
        ends.text(&secrets)
    }

    #[test]
    fn short_output_loses_only_escapes_and_keys() {
        assert_eq!(text("\x1b[31mé\x1b[0m\tsk-1234\x1b[1m5678\r\n1%\r2%"), "é\t[masked]\n1%\n2%");
    }

    #[test]
    fn long_output_keeps_both_ends_and_no_part_of_a_key() {
        let text = text(&format!("first {}last", "sk-12345678 ".repeat(100_000)));
        assert!(text.starts_with("first [masked]") && text.ends_with("[masked] last"));
        let (head, tail) = text.split_once("bytes left out").unwrap();
        assert!(!head.contains("sk-") && !tail.contains('8'));
        assert!(text.len() < HEAD_BYTES + TAIL_BYTES);
    }
}
