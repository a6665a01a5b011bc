//! The stand-in for an agent's shell: a folder of links to this program, one for each connection.
//!
//! Started through such a link, the program is a `wrapper`. It hands its arguments, environment and
//! streams to the `server` in the bridge, which starts the real shell as a command of the right run.

#[cfg(unix)]
mod server;
#[cfg(unix)]
pub mod wrapper;

use std::collections::HashMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use super::Commands;
use super::withheld::Withheld;
use crate::plugins::manifest::ConfinedBy;
use crate::plugins::{Backend, wit};
use crate::{paths, private, process, settings};

/// Of the folder. It is how the program knows its role, as agents insist on a shell's own name.
const EXTENSION: &str = "agent-shell";
const NAMES: [&str; 3] = ["bash", "zsh", "sh"];
const ORDERS_FILE: &str = "orders.json";
/// Subagents come and go, and a run's claims go when it does.
const MAX_SESSIONS: usize = 100_000;

pub struct Shell {
    folder: PathBuf,
    socket: Option<PathBuf>,
    runs: watch::Sender<Runs>,
    _server: Option<AbortOnDropHandle<()>>,
}

/// What a wrapper reads beside its link.
#[derive(Serialize, Deserialize)]
enum Orders {
    Connect(PathBuf),
    /// It is inside the run's sandbox already, or there is none on this system.
    RunHere(Withheld),
}

/// Whose commands arrive on a connection.
#[derive(Default)]
struct Runs {
    /// The run that has the connection to itself.
    sole: Option<Arc<Commands>>,
    by_session: HashMap<String, Claim>,
    /// Variables in which the adapter gave its agent a secret.
    secret_variables: Vec<String>,
}

struct Claim {
    commands: Arc<Commands>,
    /// The one that the user has set for that session.
    shell: Option<String>,
}

impl Shell {
    /// `None` for an adapter that takes no wrapper. `scratch` is the owner's, and `name` is unique.
    pub fn open(
        backend: &Backend,
        scratch: &Path,
        name: &str,
        sole: Option<Arc<Commands>>,
    ) -> io::Result<Option<Self>> {
        let rules = &backend.manifest().commands;
        if !cfg!(unix) || rules.confined_by != Some(ConfinedBy::Wrapper) {
            return Ok(None);
        }
        let folder = paths::real(scratch)?.join(name).with_extension(EXTENSION);
        private::create_directory(&folder)?;
        #[cfg(unix)]
        let is_served = cfg!(target_os = "linux")
            && sole.as_ref().is_none_or(|sole| sole.level != super::Level::Agent);
        let runs = watch::Sender::new(Runs { sole, ..Runs::default() });
        #[cfg_attr(windows, expect(unused_mut))]
        let (mut shell, mut program) =
            (Self { folder, socket: None, runs, _server: None }, process::installed_executable()?);
        #[cfg(unix)]
        if is_served {
            // This link outlasts an upgrade. Without its shell, an agent may silently take another.
            program = format!("/proc/{}/exe", std::process::id()).into();
            let socket = crate::owner::socket::path(&shell.folder, name)?;
            let listener = tokio::net::UnixListener::bind(&socket)?;
            let server =
                server::serve(listener, shell.runs.subscribe(), rules.session_variable.clone());
            (shell.socket, shell._server) =
                (Some(socket), Some(AbortOnDropHandle::new(tokio::spawn(server))));
        }
        NAMES.iter().try_for_each(|name| private::link(&program, &shell.folder.join(name)))?;
        shell.write_orders()?;
        Ok(Some(shell))
    }

    /// Whether the bridge starts its commands. If not, the wrapper becomes the real shell.
    pub fn is_served(&self) -> bool {
        self.socket.is_some()
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    pub fn for_adapter(&self) -> wit::Wrapper {
        let prefers_zsh = settings::variable("SHELL").is_some_and(|shell| shell.ends_with("/zsh"));
        let is_usable = |name: &&str| (*name != "zsh" || prefers_zsh) && which::which(name).is_ok();
        let usual = ["zsh", "bash"].into_iter().find(is_usable).unwrap_or("sh");
        let (path, directory) = (paths::text(&self.folder.join(usual)), paths::text(&self.folder));
        wit::Wrapper { path, directory, extra: String::new() }
    }

    /// False once its files are gone, when an agent might run a command with a plain shell.
    pub fn is_intact(&self) -> bool {
        NAMES.iter().all(|name| self.folder.join(name).exists())
    }

    /// Keeps these from commands too, whatever their names.
    pub fn withhold(&self, variables: Vec<String>) -> io::Result<()> {
        self.runs.send_modify(|runs| runs.secret_variables = variables);
        if self.socket.is_some() { Ok(()) } else { self.write_orders() }
    }

    /// The commands of that session of the agent's are this run's.
    pub fn claim(&self, session: &str, commands: &Arc<Commands>, shell: Option<String>) {
        self.runs.send_modify(|runs| {
            if runs.by_session.len() < MAX_SESSIONS {
                let shell = shell.or_else(|| runs.by_session.remove(session)?.shell);
                runs.by_session.insert(session.into(), Claim { commands: commands.clone(), shell });
            }
        });
    }

    /// From now on that run's commands are refused.
    pub fn dismiss(&self, commands: &Arc<Commands>) {
        self.runs.send_modify(|runs| {
            runs.sole.take_if(|sole| Arc::ptr_eq(sole, commands));
            runs.by_session.retain(|_, claim| !Arc::ptr_eq(&claim.commands, commands));
        });
    }

    fn write_orders(&self) -> io::Result<()> {
        let runs = self.runs.borrow();
        let withheld = runs.sole.as_ref().map(|sole| sole.withheld.clone()).unwrap_or_default();
        let here = || Orders::RunHere(withheld.and(&runs.secret_variables));
        let orders = self.socket.clone().map_or_else(here, Orders::Connect);
        private::replace(&self.folder.join(ORDERS_FILE), &serde_json::to_vec(&orders)?)
    }
}

impl Drop for Shell {
    fn drop(&mut self) {
        let _ = self.socket.as_ref().map(std::fs::remove_file);
        let _ = std::fs::remove_dir_all(&self.folder);
    }
}
