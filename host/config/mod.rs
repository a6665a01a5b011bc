//! The user's files: `config.toml`, `mcp.json` and the model deployments.
//!
//! A missing file is an empty one. An error gives the file, the line and the fix. It may name a key, but
//! never a value, as these files hold secrets.

mod config_toml;
mod deployments;
mod json;
mod limits;
mod mcp;
mod mcp_entry;
mod mcp_value;
mod projects;
mod variables;

use std::fs::File;
use std::io::{ErrorKind, Read};
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};

pub use config_toml::{BackendConfig, Config};
pub use deployments::Deployment;
pub use mcp::McpFile;
pub use mcp_entry::{McpEntry, ResolvedServer};
pub use projects::Project;

use crate::settings::expand_home;

/// Far above any file that is written by hand.
const MAX_FILE_BYTES: u64 = 1 << 20;

/// The file's text, without a byte order mark or carriage returns at the ends of lines.
fn read_text(path: &Path) -> Result<String> {
    let mut bytes = Vec::new();
    match File::open(path).and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(String::new()),
        read => read.with_context(|| format!("cannot read {}", path.display()))?,
    };
    ensure!(
        bytes.len() as u64 <= MAX_FILE_BYTES,
        "{} is over the limit of {} MiB; shorten it",
        path.display(),
        MAX_FILE_BYTES >> 20
    );
    let text = str::from_utf8(&bytes).map_err(|error| {
        let line = line_at(&bytes, error.valid_up_to());
        anyhow!(located(path, line, "the text is not UTF-8; save the file as UTF-8"))
    })?;
    Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n"))
}

fn line_at(text: &[u8], offset: usize) -> usize {
    1 + text.iter().take(offset).filter(|byte| **byte == b'\n').count()
}

fn located(path: &Path, line: usize, message: &str) -> String {
    format!("{}, line {line}: {message}", path.display())
}

#[cfg(test)]
fn file_with(content: impl AsRef<[u8]>) -> tempfile::TempPath {
    let path = tempfile::NamedTempFile::new().unwrap().into_temp_path();
    std::fs::write(&path, content).unwrap();
    path
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bom_and_crlf_read_like_a_clean_file() {
        assert_eq!(read_text(&file_with("\u{feff}a\r\nb\r\n")).unwrap(), "a\nb\n");
    }

    #[test]
    fn a_missing_file_is_empty() {
        assert_eq!(read_text(&tempfile::tempdir().unwrap().path().join("missing")).unwrap(), "");
    }

    #[test]
    fn a_file_may_reach_the_limit_but_not_pass_it() {
        let spaces = " ".repeat(MAX_FILE_BYTES as usize);
        assert_eq!(read_text(&file_with(&spaces)).unwrap(), spaces);
        let error = read_text(&file_with(spaces + " ")).unwrap_err().to_string();
        assert!(error.contains("limit of 1 MiB"), "{error}");
    }

    #[test]
    fn another_encoding_is_refused_with_its_line() {
        let error = read_text(&file_with(b"a\ncaf\xe9\n")).unwrap_err().to_string();
        assert!(error.contains("line 2: the text is not UTF-8"), "{error}");
    }

    #[test]
    fn only_a_leading_tilde_on_its_own_is_the_home() {
        let expanded =
            ["~", "~/a", "~//a", "~other/a", "a/~"].map(|text| expand_home(text, Path::new("/h")));
        assert_eq!(
            expanded,
            ["/h", "/h/a", "/h/a", "~other/a", "a/~"].map(std::path::PathBuf::from)
        );
    }
}
