//! When to let a backend's output gather, so that a stream of tokens costs one wake-up and one
//! call of the adapter for hundreds of them. A lone frame is never delayed.

use std::time::Duration;

/// What a pipe holds, by default, on Linux.
pub const READ_BYTES: usize = 64 << 10;
/// A pause aims for this much. A full pipe would hold the backend up.
const AIMED_BYTES: usize = READ_BYTES / 4 * 3;
/// Reads that follow each other this closely are a stream, once there have been enough.
const STREAM_GAP: Duration = Duration::from_millis(5);
const READS_OF_A_STREAM: u32 = 32;
/// A timer can do no less.
const MIN_PAUSE: Duration = Duration::from_millis(1);
const MAX_PAUSE: Duration = Duration::from_millis(20);

#[derive(Default)]
pub struct Pace {
    quick_reads: u32,
    pause: Option<Duration>,
}

impl Pace {
    /// Takes a read that had to wait `gap` for its bytes, and gives the pause before the next.
    pub fn after(&mut self, gap: Duration, bytes: usize) -> Option<Duration> {
        self.quick_reads = if gap < STREAM_GAP { self.quick_reads.saturating_add(1) } else { 0 };
        let gathered_in = self.pause.unwrap_or(MIN_PAUSE);
        let growth = (AIMED_BYTES as f64 / bytes as f64).min(2.0);
        self.pause = Some(gathered_in.mul_f64(growth).min(MAX_PAUSE))
            .filter(|pause| *pause >= MIN_PAUSE && self.quick_reads >= READS_OF_A_STREAM);
        self.pause
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Reads a steady stream for a while, and gives the last pause in milliseconds.
    fn settled_pause(pace: &mut Pace, bytes_per_ms: usize) -> Option<u128> {
        let next = |pause: Option<u128>, _| {
            let bytes = bytes_per_ms * pause.unwrap_or(1) as usize;
            pace.after(Duration::ZERO, bytes.min(READ_BYTES)).map(|pause| pause.as_millis())
        };
        (0..100).fold(None, next)
    }

    #[test]
    fn the_pause_follows_the_stream_and_never_holds_up_a_flood_or_a_lone_frame() {
        let mut pace = Pace::default();
        assert_eq!(pace.after(Duration::ZERO, 100), None);
        assert_eq!(settled_pause(&mut pace, 100), Some(20));
        assert_eq!(settled_pause(&mut pace, AIMED_BYTES / 8), Some(8));
        assert_eq!(settled_pause(&mut pace, READ_BYTES), None);
        assert_eq!(settled_pause(&mut pace, 100), Some(20));
        assert_eq!(pace.after(STREAM_GAP, 100), None);
    }
}
