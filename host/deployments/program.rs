//! A deployment's `start` or `stop`, while it runs.

use std::path::{Path, PathBuf};
use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use futures::FutureExt;
use futures::future::{BoxFuture, Shared};
use tokio::io::AsyncWriteExt;
use tokio_util::sync::CancellationToken;

use crate::config::Deployment;
use crate::owner::Owner;
use crate::private;
use crate::process::lineage::Mark;
use crate::process::{self, Keeping, Launch, Started};

/// Dropping it ends the program.
pub struct Program {
    stop: CancellationToken,
    ending: Shared<BoxFuture<'static, Ending>>,
}

#[derive(Clone, Default)]
pub struct Ending {
    pub is_success: bool,
    /// In words, with the program's name.
    pub cause: String,
}

impl Program {
    /// For a deployment that has a `stop`. What the program leaves behind when it returns is left
    /// alone, as it may be more than the server: the first `tmux new` starts all of tmux.
    pub fn loose(words: &[String], deployment: &Deployment, log: &Path) -> Result<Self> {
        let (name, arguments) = words.split_first().context("the command is empty")?;
        let (mut command, log) = (std::process::Command::new(name), private::append(log)?);
        command.args(arguments).current_dir(directory(deployment)?);
        command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log);
        process::detach(&mut command);
        process::variables::clean(&mut command);
        let child = tokio::process::Command::from(command).spawn();
        let (mut child, name) =
            (child.with_context(|| format!("cannot run {name}"))?, name.clone());
        Ok(Self::watched(|stop| async move {
            if stop.run_until_cancelled(child.wait()).await.is_none() {
                process::kill_detached(&mut child);
            }
            let status = child.wait().await.ok();
            let how = status.map_or("its status is unknown".into(), |status| status.to_string());
            let is_success = status.is_some_and(|status| status.success());
            Ending { is_success, cause: format!("{name} ended ({how})") }
        }))
    }

    /// For one that has none. The program is the server, and nothing that it starts outlives it or
    /// its supervisor.
    pub fn kept(deployment: &Deployment, log: &Path, owner: &Owner) -> Result<Self> {
        let (name, arguments) = deployment.start.split_first().context("the command is empty")?;
        let launch = Launch {
            program: name.into(),
            arguments: arguments.iter().map(Into::into).collect(),
            cwd: directory(deployment)?,
            variables: Vec::new(),
            mark: Mark::new(&owner.address.id, "model-server"),
            owner_lock: owner.lock.clone(),
        };
        let (mut log, name) = (tokio::fs::File::from_std(private::append(log)?), name.clone());
        let started = process::start_with(launch, Keeping { deadlines: None, merges_output: true });
        let Started { stdin, mut stdout, tree, .. } =
            started.with_context(|| format!("cannot run {name}"))?;
        Ok(Self::watched(|stop| async move {
            // Some servers take the end of their input for an order to stop.
            let _open = stdin;
            let copying = async {
                let _ = tokio::io::copy(&mut stdout, &mut log).await;
                // A full disk must not block the server.
                let _ = tokio::io::copy(&mut stdout, &mut tokio::io::sink()).await;
            };
            let keeping = async {
                stop.run_until_cancelled(tree.exit()).await;
                tree.kill();
                tree.exit().await
            };
            let ((), exit) = tokio::join!(copying, keeping);
            let _ = log.write_all(exit.stderr_tail.as_bytes()).await;
            let _ = log.flush().await;
            Ending { is_success: exit.code == Some(0), cause: format!("{name} {}", exit.cause) }
        }))
    }

    pub fn ending(&self) -> Shared<BoxFuture<'static, Ending>> {
        self.ending.clone()
    }

    /// Ends it, if it still runs.
    pub async fn end(&self) {
        self.stop.cancel();
        self.ending().await;
    }

    fn watched<F>(watch: impl FnOnce(CancellationToken) -> F) -> Self
    where
        F: Future<Output = Ending> + Send + 'static,
    {
        let stop = CancellationToken::new();
        let ending = tokio::spawn(watch(stop.clone())).map(Result::unwrap_or_default);
        Self { stop, ending: ending.boxed().shared() }
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        self.stop.cancel();
    }
}

fn directory(deployment: &Deployment) -> Result<PathBuf> {
    let Some(cwd) = &deployment.cwd else { return Ok(".".into()) };
    ensure!(cwd.is_dir(), "its cwd {} is not a directory", cwd.display());
    Ok(cwd.clone())
}
