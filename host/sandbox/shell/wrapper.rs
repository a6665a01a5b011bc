//! The role in which this program stands in for an agent's shell.

use std::ffi::{OsStr, OsString};
use std::io::{self, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use anyhow::{Context, Result, anyhow};
use serde::{Deserialize, Serialize};

use super::{EXTENSION, ORDERS_FILE, Orders};
use crate::process::{self, descriptors};
use crate::sandbox::confine::Restrictions;

/// The first argument of a wrapper that has handed its command over, and waits for the end of it.
pub const WAIT_ARGUMENT: &str = "__wait";
/// Where an adapter may name the real shell.
pub(super) const SHELL_VARIABLE: &str = "AGENT_MCP_SHELL";
/// A shell's code for a command that it could not run.
const REFUSED: u8 = 126;

/// One line, after the three streams. A further byte says that the wrapper is ready.
#[derive(Serialize, Deserialize)]
pub(super) struct Request {
    /// The real shell, and its arguments.
    pub words: Vec<OsString>,
    pub cwd: OsString,
    pub environment: Vec<(OsString, OsString)>,
}

/// The command's exit code, or why it did not run.
pub(super) type Reply = std::result::Result<u8, String>;

/// Whether the program was started under a shell's name, given its own first word.
pub fn is_link(first_word: &OsStr) -> bool {
    Path::new(first_word).parent().and_then(Path::extension).is_some_and(|it| it == EXTENSION)
}

pub fn run(link: &Path, arguments: impl Iterator<Item = OsString>) -> ExitCode {
    hand_over(link, arguments.collect()).unwrap_or_else(refuse)
}

pub fn wait() -> ExitCode {
    let reply = || {
        let mut bridge = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
        bridge.write_all(&[0])?;
        let reply: Reply = serde_json::from_reader(bridge).context("the command's run is over")?;
        reply.map(ExitCode::from).map_err(|reason| anyhow!(reason))
    };
    reply().unwrap_or_else(refuse)
}

fn hand_over(link: &Path, mut arguments: Vec<OsString>) -> Result<ExitCode> {
    // An agent that takes it for a prefix passes the script alone.
    if let [script] = &arguments[..]
        && !script.as_encoded_bytes().starts_with(b"-")
        && !Path::new(script).is_file()
    {
        arguments.insert(0, "-c".into());
    }
    let shell = real_shell(link)?;
    let orders = std::fs::read(link.with_file_name(ORDERS_FILE)).context("its run is over")?;
    let socket = match serde_json::from_slice(&orders)? {
        Orders::Connect(socket) => socket,
        Orders::RunHere(withheld) => {
            let mut command = Command::new(shell);
            command.args(arguments);
            return Restrictions { writable: None, withheld }.exec(command);
        }
    };
    let mut bridge = UnixStream::connect(socket).context("its bridge cannot be reached")?;
    descriptors::send(
        &bridge,
        0,
        &[io::stdin().as_fd(), io::stdout().as_fd(), io::stderr().as_fd()],
    )?;
    let request = Request {
        words: [shell.into()].into_iter().chain(arguments).collect(),
        cwd: std::env::current_dir()?.into(),
        environment: std::env::vars_os().collect(),
    };
    bridge.write_all((serde_json::to_string(&request)? + "\n").as_bytes())?;
    // It sheds the command's text, by which `pkill -f` and `pgrep -f` in that command would find it.
    Err(process::own_executable()?.arg(WAIT_ARGUMENT).stdin(OwnedFd::from(bridge)).exec().into())
}

fn real_shell(link: &Path) -> Result<PathBuf> {
    let named =
        std::env::var_os(SHELL_VARIABLE).filter(|shell| !shell.is_empty() && !is_link(shell));
    let name = named.as_deref().or(link.file_name()).unwrap_or_default();
    let mut found = which::which_all(name).into_iter().flatten();
    found
        .find(|shell| !is_link(shell.as_ref()))
        .or_else(|| Some(Path::new("/bin").join(name)).filter(|shell| shell.exists()))
        .with_context(|| format!("there is no shell {}", name.display()))
}

fn refuse(cause: anyhow::Error) -> ExitCode {
    eprintln!("coder-mcp-bridge did not run this command to its end: {cause:#}");
    ExitCode::from(REFUSED)
}
