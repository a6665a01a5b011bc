//! The end of what a process has printed, which can be read while it runs.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncReadExt};

const TAIL_BYTES: usize = 4096;

#[derive(Clone, Default)]
pub struct Tail(Arc<Mutex<VecDeque<u8>>>);

impl Tail {
    pub fn push(&self, bytes: &[u8]) {
        let mut kept = self.0.lock();
        kept.extend(bytes);
        let excess = kept.len().saturating_sub(TAIL_BYTES);
        kept.drain(..excess);
    }

    pub async fn follow(&self, mut stream: impl AsyncRead + Unpin) {
        // Most processes never print anything here, and get no buffer.
        let mut chunk = Vec::new();
        while let Ok(1..) = stream.read_buf(&mut chunk).await {
            self.push(&chunk);
            chunk.clear();
            chunk.reserve(TAIL_BYTES);
        }
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(self.0.lock().make_contiguous()).trim().into()
    }
}
