//! A deployment's own commands, and its health check.

use std::cell::RefCell;
use std::io::{Read, Seek, SeekFrom};
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use tokio::process::{Child, Command};
use tokio::time::{Instant, timeout};

use crate::config::Deployment;
use crate::connection::http_client;
use crate::connection::secrets::Secrets;
use crate::private;
use crate::process::{self, STDERR_TAIL_BYTES};

const HEALTH_INTERVAL: Duration = Duration::from_millis(250);
const HEALTH_LIMIT: Duration = Duration::from_secs(2);

pub struct Server {
    /// The commands' output, since the last start. A pipe would break when its reader left.
    log: PathBuf,
    /// A `start` that is the server itself, or has not returned yet.
    foreground: RefCell<Option<Running>>,
}

/// Dropped before it has returned, a command is ended with its process group. Otherwise a start
/// script's half-loaded server would live on where `stop` cannot find it.
struct Running(Child);

impl Drop for Running {
    fn drop(&mut self) {
        if matches!(self.0.try_wait(), Ok(None)) {
            process::kill_detached(&mut self.0);
        }
    }
}

impl Server {
    pub fn new(log: PathBuf) -> Self {
        Self { log, foreground: RefCell::default() }
    }

    /// A start that fails runs `stop`.
    pub async fn ensure_healthy(
        &self,
        deployment: Deployment,
        is_in_use: bool,
    ) -> Result<(), String> {
        // One that other runs keep busy may be slow to answer, and starting it again would end them.
        if check_health(&deployment).await.unwrap_or_else(|error| is_in_use && error.is_timeout()) {
            return Ok(());
        }
        let Err(cause) = self.start(&deployment).await else { return Ok(()) };
        let message = match self.log_tail().unwrap_or_default().trim() {
            "" => format!("{cause:#}"),
            tail => format!("{cause:#}. Its output ends:\n{tail}"),
        };
        let _ = self.stop(&deployment).await;
        Err(Secrets::of_environment().mask(&message))
    }

    pub async fn stop(&self, deployment: &Deployment) -> Result<()> {
        let _killed_afterwards = self.foreground.take();
        let mut stop = self.spawn(&deployment.stop, deployment)?;
        let status = timeout(deployment.command_timeout, stop.0.wait())
            .await
            .context("`stop` took too long")??;
        ensure!(status.success(), "`stop` failed ({status})");
        Ok(())
    }

    async fn start(&self, deployment: &Deployment) -> Result<()> {
        private::replace(&self.log, b"")?;
        self.foreground.replace(Some(self.spawn(&deployment.start, deployment)?));
        let began = Instant::now();
        while !check_health(deployment).await.unwrap_or(false) {
            let status = self
                .foreground
                .borrow_mut()
                .as_mut()
                .map(|start| start.0.try_wait())
                .transpose()?
                .flatten();
            match status {
                Some(status) if !status.success() => bail!("`start` failed ({status})"),
                None if began.elapsed() > deployment.command_timeout => {
                    bail!(
                        "`start` had not returned after commandTimeoutSeconds, and the server is not healthy"
                    )
                }
                _ if began.elapsed() > deployment.startup_timeout => {
                    bail!("its healthUrl did not answer 2xx within startupTimeoutSeconds")
                }
                _ => tokio::time::sleep(HEALTH_INTERVAL).await,
            }
        }
        Ok(())
    }

    fn spawn(&self, words: &[String], deployment: &Deployment) -> Result<Running> {
        let (program, arguments) = words.split_first().context("the command is empty")?;
        let (mut command, log) = (std::process::Command::new(program), private::append(&self.log)?);
        command.args(arguments).stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log);
        process::detach(&mut command);
        if let Some(cwd) = &deployment.cwd {
            ensure!(cwd.is_dir(), "its cwd {} is not a directory", cwd.display());
            command.current_dir(cwd);
        }
        Command::from(command).spawn().map(Running).with_context(|| format!("cannot run {program}"))
    }

    fn log_tail(&self) -> Result<String> {
        let (mut log, mut tail) = (std::fs::File::open(&self.log)?, Vec::new());
        log.seek(SeekFrom::Start(log.metadata()?.len().saturating_sub(STDERR_TAIL_BYTES as u64)))?;
        log.take(STDERR_TAIL_BYTES as u64).read_to_end(&mut tail)?;
        Ok(String::from_utf8_lossy(&tail).into())
    }
}

async fn check_health(deployment: &Deployment) -> reqwest::Result<bool> {
    let client = http_client(&deployment.health_url).no_proxy().timeout(HEALTH_LIMIT).build()?;
    Ok(client.get(&deployment.health_url).send().await?.status().is_success())
}
