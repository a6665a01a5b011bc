//! Local model servers that start when a run names them, and stop when idle.
//!
//! A deployment is the one thing meant to outlive a bridge. So it belongs to a detached
//! supervisor, and a run uses it by keeping a connection to that supervisor open.

mod server;
pub mod supervisor;

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use tokio::io::AsyncReadExt;

use crate::config::Deployment;
use crate::leases::{Claim, Mode};
use crate::owner::socket::{self, Channel};
use crate::process::{self, lineage};
use crate::settings::Settings;

/// A supervisor may be just starting or just leaving.
const CONNECT_TRIES: usize = 100;
const CONNECT_PAUSE: Duration = Duration::from_millis(50);

pub struct Deployments {
    settings: Arc<Settings>,
    stop_on_exit: Mutex<BTreeSet<String>>,
}

/// The deployment stays up while any of these exists.
pub struct Hold {
    _channel: Channel,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
enum Greeting {
    /// Answered, once the server is healthy or has failed, with a `Result<(), String>`.
    Use(Deployment),
    /// A bridge is closing: stop now, unless it is in use.
    Leave,
}

/// A supervisor's files.
struct Site {
    lock: PathBuf,
    log: PathBuf,
    socket: PathBuf,
}

impl Deployments {
    pub fn new(settings: Arc<Settings>) -> Self {
        Self { settings, stop_on_exit: Mutex::default() }
    }

    /// Returns once the server is healthy. The caller holds the shared lease of [`claim`].
    pub async fn hold(&self, key: &str, deployment: &Deployment) -> Result<Hold> {
        if deployment.stop_on_bridge_exit {
            self.stop_on_exit.lock().insert(key.into());
        }
        let (site, greeting) = (Site::of(key, &self.settings)?, Greeting::Use(deployment.clone()));
        for _ in 0..CONNECT_TRIES {
            match socket::connect(&site.socket).await {
                Ok(mut channel) => {
                    let _ = channel.send(&greeting).await;
                    if let Some(outcome) = channel.receive::<Result<(), String>>().await {
                        return outcome
                            .map(|()| Hold { _channel: channel })
                            .map_err(|cause| anyhow!(cause));
                    }
                }
                Err(_) if start_supervisor(key).await? => continue,
                Err(_) => {}
            }
            tokio::time::sleep(CONNECT_PAUSE).await;
        }
        bail!("its supervisor does not answer at {}", site.socket.display())
    }

    pub async fn leave(&self) {
        let keys = std::mem::take(&mut *self.stop_on_exit.lock());
        for site in keys.iter().filter_map(|key| Site::of(key, &self.settings).ok()) {
            if let Ok(mut channel) = socket::connect(&site.socket).await {
                let _ = channel.send(&Greeting::Leave).await;
            }
        }
    }
}

/// Runs hold it shared, and stopping needs it exclusively.
pub fn claim(key: &str, mode: Mode) -> Claim {
    Claim::new(format!("model-deployment:{key}"), mode)
}

/// True once it listens. False if another has the job.
async fn start_supervisor(key: &str) -> Result<bool> {
    let mut command = process::own_executable()?;
    command.args([supervisor::ARGUMENT, key]).env_remove(lineage::VARIABLE);
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null());
    process::detach(&mut command);
    let stdout = tokio::process::Command::from(command).spawn()?.stdout.take();
    Ok(stdout.ok_or_else(|| anyhow!("no pipe"))?.read_u8().await.is_ok())
}

impl Site {
    fn of(key: &str, settings: &Settings) -> Result<Self> {
        let directory = settings.state_directory.join("deployments");
        let identity =
            Sha256::new().chain_update(directory.as_os_str().as_encoded_bytes()).chain_update(key);
        let name = hex::encode(&identity.finalize()[..8]);
        let file = |ending| directory.join(&name).with_extension(ending);
        Ok(Self { lock: file("lock"), log: file("log"), socket: socket::path(&directory, &name)? })
    }
}
