//! The role in which this program restricts itself, and then becomes another.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::{Command, ExitCode};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::landlock;
use super::withheld::Withheld;

/// The first argument. The second is the restrictions, and the rest is the command.
pub const ARGUMENT: &str = "__confine";

#[derive(Default, Serialize, Deserialize)]
pub struct Restrictions {
    /// All that Landlock is to leave writable.
    pub writable: Option<Vec<PathBuf>>,
    pub withheld: Withheld,
}

impl Restrictions {
    /// The words to put before a command. `bridge` is this program.
    pub fn prefix(&self, bridge: PathBuf) -> std::io::Result<Vec<OsString>> {
        Ok(vec![bridge.into(), ARGUMENT.into(), serde_json::to_string(self)?.into()])
    }

    pub fn exec(&self, mut command: Command) -> Result<ExitCode> {
        self.writable.as_deref().map_or(Ok(()), landlock::restrict)?;
        for (name, _) in std::env::vars_os().filter(|(name, _)| self.withheld.covers(name)) {
            command.env_remove(name);
        }
        become_command(&mut command)
            .with_context(|| format!("cannot run {}", command.get_program().display()))
    }
}

pub fn run(mut words: impl Iterator<Item = OsString>) -> Result<ExitCode> {
    let (restrictions, program) = words.next().zip(words.next()).context("no command")?;
    let restrictions: Restrictions = serde_json::from_slice(restrictions.as_encoded_bytes())?;
    let mut command = Command::new(program);
    command.args(words);
    restrictions.exec(command)
}

#[cfg(unix)]
fn become_command(command: &mut Command) -> std::io::Result<ExitCode> {
    Err(std::os::unix::process::CommandExt::exec(command))
}

#[cfg(windows)]
fn become_command(command: &mut Command) -> std::io::Result<ExitCode> {
    let code = command.status()?.code().and_then(|code| u8::try_from(code).ok());
    Ok(code.map_or(ExitCode::FAILURE, ExitCode::from))
}
