//! The time of day, as snapshots and databases keep it.

use std::time::{SystemTime, UNIX_EPOCH};

pub const DAY_MS: u64 = 24 * 3600 * 1000;

pub fn now_ms() -> u64 {
    epoch_ms(SystemTime::now())
}

pub fn epoch_ms(time: SystemTime) -> u64 {
    time.duration_since(UNIX_EPOCH).map_or(0, |since| since.as_millis() as u64)
}
