//! Cuts bytes into frames, so that noise, invalid UTF-8 or a huge line costs no other frame.

use crate::plugins::wit::Frame;

pub const MAX_FRAME_BYTES: usize = 32 << 20;
/// A frame whose JSON would take more than this as a tree is oversized too. Most adapters build
/// one, and would run out of memory.
const MAX_TREE_BYTES: usize = 384 << 20;
/// What serde_json takes at most, with the room that growing leaves behind.
const OBJECT_BYTES: usize = 512;
const ITEM_BYTES: usize = 96;
/// How much of an oversized frame is shown.
const HEAD_BYTES: usize = 1024;

/// Bytes that gather into one frame, of which only the head is kept once they pass the limit.
#[derive(Default)]
struct Partial {
    bytes: Vec<u8>,
    is_oversized: bool,
}

/// Frames that end in a line feed.
#[derive(Default)]
pub struct Lines(Partial);

/// Server-sent events. No crate for them bounds an event's size and then carries on.
#[derive(Default)]
pub struct Events {
    line: Partial,
    data: Partial,
}

impl Lines {
    pub fn feed(&mut self, chunk: &[u8]) -> Vec<Frame> {
        let mut frames = Vec::new();
        self.0.split(chunk, |line| frames.extend(line.into_frame()));
        frames
    }

    /// A last line that had no line feed.
    pub fn finish(self) -> Option<Frame> {
        self.0.into_frame()
    }
}

impl Events {
    pub fn feed(&mut self, chunk: &[u8]) -> Vec<Frame> {
        let mut frames = Vec::new();
        self.line.split(chunk, |line| {
            let text = line.bytes.strip_suffix(b"\r").unwrap_or(&line.bytes);
            if text.is_empty() {
                frames.extend(std::mem::take(&mut self.data).into_frame());
            } else if let Some(data) = text.strip_prefix(b"data:") {
                self.data.extend(data.strip_prefix(b" ").unwrap_or(data));
                self.data.extend(b"\n");
                self.data.is_oversized |= line.is_oversized;
            }
        });
        frames
    }
}

impl Partial {
    fn split(&mut self, chunk: &[u8], mut complete: impl FnMut(Self)) {
        let mut start = 0;
        for end in memchr::memchr_iter(b'\n', chunk) {
            self.extend(&chunk[start..end]);
            complete(std::mem::take(self));
            start = end + 1;
        }
        self.extend(&chunk[start..]);
    }

    fn extend(&mut self, more: &[u8]) {
        if self.is_oversized {
            return;
        }
        self.bytes.extend_from_slice(more);
        if self.bytes.len() > MAX_FRAME_BYTES {
            self.cut();
        }
    }

    fn cut(&mut self) {
        *self = Self { bytes: self.bytes[..HEAD_BYTES].into(), is_oversized: true };
    }

    fn into_frame(mut self) -> Option<Frame> {
        if self.bytes.len() > MAX_TREE_BYTES / OBJECT_BYTES
            && tree_bytes(&self.bytes) > MAX_TREE_BYTES
        {
            self.cut();
        }
        let mut text = String::from_utf8(self.bytes)
            .unwrap_or_else(|invalid| String::from_utf8_lossy(invalid.as_bytes()).into());
        text.truncate(text.trim_end_matches(['\r', '\n']).len());
        if text.starts_with('\u{feff}') {
            text.remove(0);
        }
        match self.is_oversized {
            true => Some(Frame::Oversized(text)),
            false => (!text.trim_start().is_empty()).then_some(Frame::Text(text)),
        }
    }
}

fn tree_bytes(json: &[u8]) -> usize {
    let (mut bytes, mut at) = (0, 0);
    while let Some(byte) = json.get(at) {
        at += 1;
        match byte {
            b'{' => bytes += OBJECT_BYTES,
            b'[' | b',' => bytes += ITEM_BYTES,
            b'"' => loop {
                let rest = json.get(at..).unwrap_or_default();
                let Some(next) = memchr::memchr2(b'"', b'\\', rest) else { return bytes };
                at += next + 1;
                match rest[next] {
                    b'"' => break,
                    _ => at += 1,
                }
            },
            _ => {}
        }
    }
    bytes
}

#[cfg(test)]
mod tests {
    use super::*;

    fn texts(texts: &[&str]) -> Vec<Frame> {
        texts.iter().map(|text| Frame::Text(text.to_string())).collect()
    }

    #[test]
    fn lines_are_the_same_however_the_bytes_are_cut() {
        let bytes = ["\u{feff}a\r\n\n字\u{2028}b\n".as_bytes(), b"\xff\nlast"].concat();
        for size in 1..bytes.len() {
            let mut lines = Lines::default();
            let mut frames: Vec<_> =
                bytes.chunks(size).flat_map(|chunk| lines.feed(chunk)).collect();
            frames.extend(lines.finish());
            assert_eq!(frames, texts(&["a", "字\u{2028}b", "\u{fffd}", "last"]), "{size}");
        }
    }

    #[test]
    fn events_keep_their_data_alone() {
        let bytes =
            b": hello\n\nevent: x\r\ndata: one\r\ndata:two\r\n\r\nid: 3\ndata: three\n\ndata: cut";
        for size in 1..bytes.len() {
            let mut events = Events::default();
            let frames: Vec<_> = bytes.chunks(size).flat_map(|chunk| events.feed(chunk)).collect();
            assert_eq!(frames, texts(&["one\ntwo", "three"]), "{size}");
        }
    }

    #[test]
    fn only_what_is_outside_strings_makes_a_tree() {
        assert_eq!(tree_bytes(br#"{"a,\"{":"\\","b":[1,"{{"]}"#), OBJECT_BYTES + 3 * ITEM_BYTES);
        assert_eq!(tree_bytes(br#"["cut,\"#), ITEM_BYTES);
    }

    #[test]
    fn an_oversized_frame_costs_no_other() {
        let bytes =
            [b"data: ".as_slice(), &vec![b'x'; MAX_FRAME_BYTES], b"\n\ndata: next\n\n"].concat();
        for (frames, next) in [
            (Lines::default().feed(&bytes), "data: next"),
            (Events::default().feed(&bytes), "next"),
        ] {
            assert!(matches!(&frames[0], Frame::Oversized(head) if head.len() <= HEAD_BYTES));
            assert_eq!(frames[1..], texts(&[next]));
        }
    }
}
