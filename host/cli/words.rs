//! The short forms in which people read a run's figures and state.

use std::path::Path;

use jiff::Timestamp;
use jiff::tz::TimeZone;

use super::terminal::{Span, Tone};
use crate::record::{Record, Status};
use crate::{clock, paths, text};

pub const RUN_PREFIX: &str = "run_";
const SHORT_ID_CHARS: usize = 8;

pub fn short_id(run_id: &str) -> &str {
    text::page(run_id.strip_prefix(RUN_PREFIX).unwrap_or(run_id), 0, SHORT_ID_CHARS).0
}

/// Its short id, and its label if it has one.
pub fn name(record: &Record) -> String {
    let id = short_id(&record.run_id);
    record.label.as_ref().map_or_else(|| id.into(), |label| format!("{id} ({label})"))
}

pub fn status(record: &Record) -> Span {
    let status = record.status();
    let tone = match status {
        _ if record.stuck.is_some() => Tone::Warning,
        Status::Completed => Tone::Good,
        Status::Failed | Status::TimedOut => Tone::Bad,
        Status::NeedsInput | Status::Paused => Tone::Warning,
        Status::Queued | Status::Cancelled | Status::Closed => Tone::Faint,
        _ => Tone::Busy,
    };
    tone.of(text::word(&status))
}

/// Time, tools, tokens and cost, as far as the backend reports them.
pub fn spending(record: &Record) -> String {
    let (calls, used) = (record.counts.tool_calls, record.usage.total_tokens);
    let parts = [
        Some(elapsed(record)),
        (calls > 0).then(|| counted(calls, "tool call")),
        (used > 0).then(|| format!("{} tokens", tokens(used))),
        record.usage.cost_usd.map(dollars),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join(", ")
}

pub fn elapsed(record: &Record) -> String {
    let end_ms = record.finished_at_ms.unwrap_or_else(clock::now_ms);
    duration(end_ms.saturating_sub(record.created_at_ms))
}

pub fn duration(milliseconds: u64) -> String {
    match milliseconds / 1000 {
        seconds @ ..60 => format!("{seconds}s"),
        seconds @ ..3600 => format!("{}m{:02}s", seconds / 60, seconds % 60),
        seconds @ ..86_400 => format!("{}h{:02}m", seconds / 3600, seconds / 60 % 60),
        seconds => format!("{}d{:02}h", seconds / 86_400, seconds / 3600 % 24),
    }
}

pub fn tokens(count: u64) -> String {
    match count {
        ..1000 => count.to_string(),
        1000..999_950 => format!("{:.1}k", count as f64 / 1e3),
        _ => format!("{:.2}M", count as f64 / 1e6),
    }
}

pub fn dollars(cost: f64) -> String {
    let digits = if cost > 0.0 && cost < 0.01 { 4 } else { 2 };
    format!("${cost:.digits$}")
}

pub fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// In the local time zone, by a `strftime` pattern.
pub fn time(epoch_ms: u64, pattern: &str) -> String {
    let instant = Timestamp::from_millisecond(epoch_ms.cast_signed()).unwrap_or_default();
    instant.to_zoned_datetime(TimeZone::system()).strftime(pattern).to_string()
}

/// With `~` for the home directory.
pub fn path(path: impl AsRef<Path>) -> String {
    let path = path.as_ref();
    let inside = std::env::home_dir().and_then(|home| path.strip_prefix(home).ok());
    paths::text(&inside.map_or_else(|| path.into(), |rest| Path::new("~").join(rest)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn figures_change_their_unit_at_the_boundary() {
        let times = [59_999, 60_000, 3_599_000, 3_600_000, 90_000_000];
        assert_eq!(times.map(duration), ["59s", "1m00s", "59m59s", "1h00m", "1d01h"]);
        assert_eq!([999, 1000, 999_949, 999_950].map(tokens), ["999", "1.0k", "999.9k", "1.00M"]);
        assert_eq!([0.0, 0.0003, 1.5].map(dollars), ["$0.00", "$0.0003", "$1.50"]);
    }
}
