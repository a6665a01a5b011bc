//! What `run` reads from its standard input: the task, or material to go with it.

use std::io::{BufRead, IsTerminal, Read};
use std::sync::mpsc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use crate::runs::MAX_PROMPT_BYTES;

/// Many programs start their children on a pipe that they neither write to nor close.
const FIRST_BYTE_LIMIT: Duration = Duration::from_secs(3);

/// The task, followed by whatever is piped in. `is_awaited` waits for that however long it takes.
pub fn append_to(task: String, is_awaited: bool) -> Result<String> {
    if !is_awaited && !is_coming() {
        return Ok(task);
    }
    let material = read()?;
    Ok(if material.trim().is_empty() { task } else { format!("{task}\n\n{material}") })
}

pub fn read() -> Result<String> {
    let mut bytes = Vec::new();
    std::io::stdin().take(MAX_PROMPT_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    ensure!(
        bytes.len() <= MAX_PROMPT_BYTES,
        "the input is over its limit of {} MiB; put the material in a file, and name it in the task",
        MAX_PROMPT_BYTES >> 20
    );
    let text = String::from_utf8(bytes).context("the input is not UTF-8; convert it to UTF-8")?;
    Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n"))
}

fn is_coming() -> bool {
    if std::io::stdin().is_terminal() {
        return false;
    }
    let (sender, has_bytes) = mpsc::channel();
    // What this reads stays in the buffer of standard input.
    std::thread::spawn(move || {
        sender.send(std::io::stdin().lock().fill_buf().is_ok_and(|bytes| !bytes.is_empty()))
    });
    has_bytes.recv_timeout(FIRST_BYTE_LIMIT).unwrap_or_else(|_| {
        eprintln!(
            "coder-mcp-bridge: no input came in {FIRST_BYTE_LIMIT:?}, so the task goes without it; \
             add --stdin to wait for it, or </dev/null not to"
        );
        false
    })
}
