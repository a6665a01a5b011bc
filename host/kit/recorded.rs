//! Reads a recording.

use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;

use crate::connection::recording::{FORMAT, Header, MAX_RECORDING_BYTES, Step};

pub struct Recorded {
    pub header: Header,
    /// Each with its line in the file.
    pub steps: Vec<(usize, Step)>,
}

impl Recorded {
    pub fn read(file: &Path) -> Result<Self> {
        Self::parse(file).with_context(|| format!("cannot use the recording {}", file.display()))
    }

    fn parse(file: &Path) -> Result<Self> {
        let file = File::open(file)?;
        let (size, limit) = (file.metadata()?.len(), MAX_RECORDING_BYTES as u64);
        ensure!(size <= limit, "it is over the limit of {} MiB", limit >> 20);
        let mut lines = (1..).zip(BufReader::new(file.take(limit)).lines());
        let Some((_, first)) = lines.next() else { bail!("it is empty") };
        let header = first
            .ok()
            .and_then(|line| serde_json::from_str(line.trim_start_matches('\u{feff}')).ok());
        let header: Value = header.unwrap_or_default();
        let Some(format) = header["format"].as_u64() else {
            bail!("line 1 is no recording's header; to make one, set AGENT_MCP_RECORD to a folder");
        };
        ensure!(
            format == u64::from(FORMAT),
            "it has format {format}, and this bridge reads {FORMAT}; upgrade it, or record again"
        );
        let (header, mut steps) = (serde_json::from_value(header).context("line 1")?, Vec::new());
        for (number, line) in lines {
            let damaged = || format!("line {number} is damaged; the lines before it can be used");
            let line = line.with_context(damaged)?;
            if !line.trim().is_empty() {
                steps.push((number, serde_json::from_str(&line).with_context(damaged)?));
            }
        }
        Ok(Self { header, steps })
    }
}
