//! Local model servers that start when a run names them, and stop when idle.
//!
//! A model server is meant to outlive a bridge. So each address has a detached supervisor, and a
//! run uses the server there by keeping a connection to that supervisor open.

mod health;
mod log;
mod program;
mod server;
pub mod supervisor;

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use futures::future::join_all;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use tokio::io::AsyncReadExt;
use tokio::time::{sleep, timeout};

use crate::config::Deployment;
use crate::leases::{Claim, Mode};
use crate::owner::socket::{self, Channel};
use crate::process::{self, lineage};
use crate::settings::Settings;

/// A supervisor may be just starting or just leaving.
const CONNECT_TRIES: usize = 100;
const CONNECT_PAUSE: Duration = Duration::from_millis(50);
/// Between looks at a server whose process nobody can wait for, such as a container's.
const WATCH_INTERVAL: Duration = Duration::from_secs(2);
/// How long a supervisor has to say what it knows.
const REPLY_LIMIT: Duration = Duration::from_secs(2);

pub struct Deployments {
    settings: Arc<Settings>,
    /// Addresses.
    stop_on_exit: Mutex<BTreeSet<String>>,
}

/// The server stays up while any of these exists.
pub struct Hold {
    channel: tokio::sync::Mutex<Channel>,
    deployment: Deployment,
    log: Option<PathBuf>,
}

/// A server that a bridge started.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Status {
    pub model: String,
    pub address: String,
    pub state: State,
    pub runs: usize,
    pub started_at_ms: u64,
    /// Absent while it is in use.
    pub stops_in_ms: Option<u64>,
    pub log: PathBuf,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    Loading,
    Ready,
    Died,
    Stopping,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
enum Greeting {
    /// Answered with [`Notice`]s.
    Use(Box<Deployment>),
    /// A bridge is closing: stop now, unless it is in use.
    Leave,
    /// Answered with an `Option<Status>`.
    Describe,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
enum Notice {
    Waiting(String),
    /// With its log, if a bridge started it.
    Ready(Option<PathBuf>),
    /// It did not start, or has died.
    Failed(String),
}

/// A supervisor's files.
struct Site {
    name: String,
    lock: PathBuf,
    socket: PathBuf,
}

impl Deployments {
    pub fn new(settings: Arc<Settings>) -> Self {
        Self { settings, stop_on_exit: Mutex::default() }
    }

    /// Returns once the server is healthy, and until then tells `waiting` why it is not. The caller
    /// holds the leases of [`claims`].
    pub async fn hold(&self, deployment: &Deployment, waiting: impl Fn(String)) -> Result<Hold> {
        let address = &deployment.address;
        if deployment.stop_on_bridge_exit {
            self.stop_on_exit.lock().insert(address.clone());
        }
        let site = Site::of(address, &self.settings)?;
        for _ in 0..CONNECT_TRIES {
            match socket::connect(&site.socket).await {
                Ok(mut channel) => {
                    let _ = channel.send(&Greeting::Use(deployment.clone().into())).await;
                    while let Some(notice) = channel.receive().await {
                        match notice {
                            Notice::Waiting(cause) => waiting(cause),
                            Notice::Failed(cause) => bail!(cause),
                            Notice::Ready(log) => {
                                let (channel, deployment) = (channel.into(), deployment.clone());
                                return Ok(Hold { channel, deployment, log });
                            }
                        }
                    }
                }
                Err(_) if start_supervisor(address).await? => continue,
                Err(_) => {}
            }
            sleep(CONNECT_PAUSE).await;
        }
        bail!("its supervisor does not answer at {}", site.socket.display())
    }

    pub async fn leave(&self) {
        let addresses = std::mem::take(&mut *self.stop_on_exit.lock());
        for site in addresses.iter().filter_map(|it| Site::of(it, &self.settings).ok()) {
            if let Ok(mut channel) = socket::connect(&site.socket).await {
                let _ = channel.send(&Greeting::Leave).await;
            }
        }
    }
}

impl Hold {
    /// Resolves, with the cause, once the server is gone.
    pub async fn lost(&self) -> String {
        loop {
            if let Some(cause) = self.death_within(WATCH_INTERVAL).await {
                return cause;
            }
            if let Some(cause) = self.loss().await {
                return cause;
            }
        }
    }

    /// Why the server is gone, if it is by now.
    pub async fn loss(&self) -> Option<String> {
        if !health::is_closed(&self.deployment).await {
            return None;
        }
        let silence = format!("nothing listens at {} any more", self.deployment.address);
        let told = self.death_within(REPLY_LIMIT).await;
        Some(told.unwrap_or_else(|| log::explain(&silence, self.log.as_deref())))
    }

    async fn death_within(&self, limit: Duration) -> Option<String> {
        let told = async {
            let notice = self.channel.lock().await.receive().await;
            match notice {
                Some(Notice::Failed(cause)) => cause,
                _ => std::future::pending().await,
            }
        };
        timeout(limit, told).await.ok()
    }
}

/// What a run holds. Runs of different servers on one address take turns.
pub fn claims(deployment: &Deployment) -> [Claim; 2] {
    let group = Some(deployment.server_id());
    [
        Claim::new(format!("model-deployment:{}", deployment.model), Mode::Shared),
        Claim { group, ..address_claim(&deployment.address, Mode::Shared) },
    ]
}

/// The servers that any bridge has started and not yet stopped.
pub async fn running(settings: &Settings) -> Vec<Status> {
    let describe = async |lock: PathBuf| {
        let site = Site::named(lock.file_stem()?.to_str()?.into(), settings).ok()?;
        let mut channel = socket::connect(&site.socket).await.ok()?;
        channel.send(&Greeting::Describe).await.ok()?;
        timeout(REPLY_LIMIT, channel.receive::<Option<Status>>()).await.ok()??
    };
    let files = settings.servers_directory().read_dir().into_iter().flatten().flatten();
    let locks = files.map(|it| it.path()).filter(|it| it.extension() == Some("lock".as_ref()));
    let mut found = Vec::from_iter(join_all(locks.map(describe)).await.into_iter().flatten());
    found.sort_by_key(|status| status.started_at_ms);
    found
}

fn address_claim(address: &str, mode: Mode) -> Claim {
    Claim::new(format!("model-server:{address}"), mode)
}

/// True once it listens. False if another has the job.
async fn start_supervisor(address: &str) -> Result<bool> {
    let mut command = process::own_executable()?;
    command.args([supervisor::ARGUMENT, address]).env_remove(lineage::VARIABLE);
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null());
    process::detach(&mut command);
    let stdout = tokio::process::Command::from(command).spawn()?.stdout.take();
    Ok(stdout.ok_or_else(|| anyhow!("no pipe"))?.read_u8().await.is_ok())
}

impl Site {
    fn of(address: &str, settings: &Settings) -> Result<Self> {
        let directory = settings.servers_directory();
        let identity = Sha256::new().chain_update(directory.as_os_str().as_encoded_bytes());
        Self::named(hex::encode(&identity.chain_update(address).finalize()[..8]), settings)
    }

    fn named(name: String, settings: &Settings) -> Result<Self> {
        let directory = settings.servers_directory();
        let lock = directory.join(&name).with_extension("lock");
        Ok(Self { lock, socket: socket::path(&directory, &name)?, name })
    }
}
