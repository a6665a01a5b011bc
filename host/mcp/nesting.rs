//! Empties what is nested too deep in a request. The JSON parser would take the whole line for
//! noise and never answer, whereas now the tool refuses the argument by name.

/// Under the parser's own limit, and far over any valid argument.
const MAX_DEPTH: usize = 100;

#[derive(Default)]
pub struct Flattener {
    depth: usize,
    in_string: bool,
    is_escaped: bool,
}

impl Flattener {
    /// Takes the input's next byte, and says whether to pass it on.
    pub fn keeps(&mut self, byte: u8) -> bool {
        let depth_before = self.depth;
        match byte {
            b'\n' => *self = Self::default(),
            _ if self.is_escaped => self.is_escaped = false,
            b'"' => self.in_string = !self.in_string,
            _ if self.in_string => self.is_escaped = byte == b'\\',
            b'[' | b'{' => self.depth += 1,
            b']' | b'}' => self.depth = self.depth.saturating_sub(1),
            _ => {}
        }
        depth_before.min(self.depth) < MAX_DEPTH
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_is_too_deep_goes() {
        let nested = |depth, inner| format!("{}{inner}{}", "[".repeat(depth), "]".repeat(depth));
        let brackets_in_text = format!(r#"{{"a":"\\","b":"\"{}"}}"#, "[".repeat(500));
        let input = [nested(500, r#""]",1"#), "[".repeat(500), brackets_in_text.clone()].join("\n");
        let mut flattener = Flattener::default();
        let output: Vec<_> = input.bytes().filter(|byte| flattener.keeps(*byte)).collect();
        let expected = [nested(MAX_DEPTH, ""), "[".repeat(MAX_DEPTH), brackets_in_text].join("\n");
        assert_eq!(String::from_utf8(output).unwrap(), expected);
    }
}
