//! A server's output: a file for each start, so that the next start hides no crash.

use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use crate::secrets::Secrets;
use crate::{clock, private};

/// Of each address.
const KEPT_LOGS: usize = 5;
/// With the rest of an error, this must fit into a snapshot.
const TAIL_BYTES: u64 = 1200;

/// Makes a new log for the supervisor of this name, and removes its oldest.
pub fn begin(directory: &Path, name: &str) -> io::Result<PathBuf> {
    let log = directory.join(format!("{name}-{}.log", clock::now_ms()));
    private::append(&log)?;
    let is_own = |entry: &std::fs::DirEntry| entry.file_name().to_string_lossy().starts_with(name);
    let mut logs =
        Vec::from_iter(directory.read_dir()?.flatten().filter(is_own).map(|it| it.path()));
    logs.sort();
    for old in logs.iter().rev().filter(|it| **it != log).skip(KEPT_LOGS - 1) {
        let _ = std::fs::remove_file(old);
    }
    Ok(log)
}

/// The cause, with the log's place and its end.
pub fn explain(cause: &str, log: Option<&Path>) -> String {
    let Some(log) = log else { return cause.into() };
    let message = match tail(log).unwrap_or_default().trim() {
        "" => format!("{cause}. Its log, {}, is empty", log.display()),
        tail => format!("{cause}. Its log, {}, ends:\n{tail}", log.display()),
    };
    Secrets::of_environment().mask(&message)
}

fn tail(log: &Path) -> io::Result<String> {
    let (mut log, mut tail) = (std::fs::File::open(log)?, Vec::new());
    let start = log.seek(SeekFrom::Start(log.metadata()?.len().saturating_sub(TAIL_BYTES)))?;
    log.take(TAIL_BYTES).read_to_end(&mut tail)?;
    let text = strip_ansi_escapes::strip_str(String::from_utf8_lossy(&tail));
    // The rest of a secret that was cut in two could not be masked.
    let whole_lines = text.split_once('\n').filter(|_| start > 0).map(|(_, rest)| rest);
    Ok(whole_lines.unwrap_or(&text).into())
}
