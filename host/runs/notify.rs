//! Tells the person's own program, `notify` in `config.toml`, that a run needs them or has ended.

use std::io::{Seek, Write};
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use crate::process;
use crate::record::Record;
use crate::record::snapshot::{Page, Summary};

const TIME_LIMIT: Duration = Duration::from_secs(30);
const RESULT_CHARS: usize = 2000;

/// Starts the program at once. The future gives a warning if it fails, and dropping the future
/// leaves the program to finish.
pub fn send(command: &[String], record: &Record) -> impl Future<Output = Option<String>> + use<> {
    let started = command.split_first().map(|(program, words)| start(program, words, record));
    async {
        let failure = finish(started?).await.err()?;
        Some(format!("notify, in config.toml, failed: {failure:#}"))
    }
}

fn start(program: &str, words: &[String], record: &Record) -> Result<tokio::process::Child> {
    // A file, so that a program which reads nothing holds up nothing.
    let mut notice = tempfile::tempfile()?;
    let summary = serde_json::to_string(&Summary::of(record, Page::first(RESULT_CHARS)))?;
    writeln!(notice, "{summary}")?;
    notice.rewind()?;
    let mut command = std::process::Command::new(program);
    process::variables::clean(&mut command);
    process::detach(&mut command);
    command.args(words).stdin(notice).stdout(Stdio::null()).stderr(Stdio::null());
    tokio::process::Command::from(command).spawn().with_context(|| format!("cannot run {program}"))
}

async fn finish(started: Result<tokio::process::Child>) -> Result<()> {
    let mut child = started?;
    let ended = tokio::time::timeout(TIME_LIMIT, child.wait()).await;
    let status = ended
        .inspect_err(|_| process::kill_detached(&mut child))
        .with_context(|| format!("it was ended after {} s", TIME_LIMIT.as_secs()))??;
    ensure!(status.success(), "it ended with {status}");
    Ok(())
}
