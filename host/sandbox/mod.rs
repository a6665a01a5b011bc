//! Confines what a run starts: each command by default, or its whole agent.
//!
//! `layout` turns a run into a neutral `plan`, which `bubblewrap`, `landlock` or `seatbelt` renders.
//! `commands` starts things under it, and `shell` is how an agent's commands get there.

mod agent;
mod boundary;
mod bubblewrap;
mod caches;
mod commands;
pub mod confine;
mod guards;
mod landlock;
mod layout;
#[cfg(target_os = "linux")]
mod logins;
mod output;
mod own_command;
mod place;
mod plan;
mod probe;
mod seatbelt;
pub mod shell;
mod withheld;

use std::path::PathBuf;

pub use boundary::Boundary;
pub use commands::{Commands, Site};
pub use own_command::{Command, Output};

use crate::error::{Code, Result};
pub use crate::settings::SandboxLevel as Level;

/// What enforces a plan on this machine.
#[derive(Clone, Debug, PartialEq)]
pub enum Kernel {
    Bubblewrap(PathBuf),
    Landlock,
    /// For `sandbox: true` alone.
    Seatbelt,
    Nothing,
}

/// What must stay in place for as long as something runs under a plan.
pub type Held = Vec<Box<dyn Send + Sync>>;

/// Refuses, with the remedy, a level that cannot be had here. The default takes what there is.
pub async fn available(level: Level) -> Result<()> {
    Kernel::find(level).await.map(drop)
}

impl Kernel {
    pub async fn find(level: Level) -> Result<Self> {
        if level == Level::Off {
            return Ok(Self::Nothing);
        }
        if cfg!(target_os = "macos") && level == Level::Agent {
            let unavailable = |cause| Code::SandboxUnavailable.error(format_args!("{cause:#}"));
            return seatbelt::find().await.map(|()| Self::Seatbelt).map_err(unavailable);
        }
        match bubblewrap::find(level == Level::Agent).await {
            Ok(program) => Ok(Self::Bubblewrap(program)),
            Err(cause) if level == Level::Agent => Err(Code::SandboxUnavailable.error(cause)),
            Err(_) if landlock::is_available() => Ok(Self::Landlock),
            Err(_) => Ok(Self::Nothing),
        }
    }
}
