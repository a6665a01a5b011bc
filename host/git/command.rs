//! Runs `git`, bounded in time and output, and never asking anything.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::Command;

/// Enough to check out a very large repository on a slow disk.
pub const TIMEOUT: Duration = Duration::from_secs(300);
/// A listing of about a million paths.
const MAX_OUTPUT_BYTES: usize = 128 << 20;
const MAX_STDERR_BYTES: u64 = 2 << 10;
/// Git for Windows understands this name too.
pub const NOWHERE: &str = "/dev/null";
/// The beginnings of the `GIT_` variables that describe the user's set-up. Others could redirect a command.
const KEPT_VARIABLES: &[&str] =
    &["GIT_CONFIG_", "GIT_EXEC_PATH", "GIT_LFS_", "GIT_SSH", "GIT_SSL_"];
const FIXED_VARIABLES: &[(&str, &str)] = &[
    ("GIT_OPTIONAL_LOCKS", "0"),
    ("GIT_TERMINAL_PROMPT", "0"),
    ("GIT_ASKPASS", ""),
    ("GCM_INTERACTIVE", "never"),
    ("SSH_ASKPASS", "false"),
    ("SSH_ASKPASS_REQUIRE", "force"),
];

/// A directory to run `git` in, with the options and variables that every command there gets.
#[derive(Clone, Debug)]
pub struct Git {
    options: Vec<OsString>,
    variables: Vec<(&'static str, OsString)>,
}

pub struct Call {
    command: Command,
    name: &'static str,
    input: Vec<u8>,
}

struct Finished {
    stdout: Vec<u8>,
    stderr: Vec<u8>,
    /// `None` if it was stopped for passing the limit on output.
    status: Option<ExitStatus>,
}

impl Git {
    pub fn at(directory: &Path) -> Git {
        Git { options: vec!["-C".into(), directory.into()], variables: Vec::new() }
            .setting("core.hooksPath", NOWHERE)
            .setting("core.fsmonitor", "")
    }

    pub fn setting(mut self, key: &str, value: &str) -> Git {
        self.options.extend(["-c".into(), format!("{key}={value}").into()]);
        self
    }

    pub fn variable(mut self, name: &'static str, value: impl AsRef<OsStr>) -> Git {
        self.variables.push((name, value.as_ref().to_owned()));
        self
    }

    /// A partial clone fetches what it lacks, with a program that its configuration names.
    pub fn offline(self) -> Git {
        self.variable("GIT_ALLOW_PROTOCOL", "none")
    }

    /// Undoes the repository's own filter settings. The user's stay, so that large-file storage works.
    pub async fn without_repository_filters(mut self) -> Result<Git> {
        let pattern = r"^(filter|lfs\.extension|lfs\.customtransfer)\.";
        let call = self.call("config", &["-z", "--show-scope", "--get-regexp", pattern]);
        let listing = String::from_utf8(call.answer().await?.unwrap_or_default())
            .context("a filter in the git configuration is not UTF-8; remove it")?;
        let fields: Vec<&str> = listing.split('\0').collect();
        let mut trusted = BTreeMap::new();
        for [scope, entry] in fields.as_chunks().0 {
            let (key, value) = entry.split_once('\n').unwrap_or((entry, "true"));
            if matches!(*scope, "local" | "worktree") {
                ensure!(!key.contains('='), "cannot turn off the git setting {key:?}; remove it");
                self = self.setting(key, trusted.get(key).copied().unwrap_or_default());
            } else {
                trusted.insert(key, value);
            }
        }
        Ok(self)
    }

    pub fn call(&self, name: &'static str, arguments: &[&str]) -> Call {
        let mut command = Command::new("git");
        for (variable, _) in std::env::vars_os() {
            let text = variable.to_string_lossy();
            if text.starts_with("GIT_") && !KEPT_VARIABLES.iter().any(|kept| text.starts_with(kept))
            {
                command.env_remove(&variable);
            }
        }
        command.envs(FIXED_VARIABLES.iter().copied()).envs(self.variables.iter().cloned());
        command.args(&self.options).arg(name).args(arguments).kill_on_drop(true);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        Call { command, name, input: Vec::new() }
    }
}

impl Call {
    pub fn args(mut self, arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Call {
        self.command.args(arguments);
        self
    }

    pub fn input(self, input: Vec<u8>) -> Call {
        Call { input, ..self }
    }

    pub async fn output(self) -> Result<Vec<u8>> {
        let name = self.name;
        self.finish(MAX_OUTPUT_BYTES).await?.complete_output(name)
    }

    /// The output as text, without its last line break.
    pub async fn text(self) -> Result<String> {
        Ok(String::from_utf8_lossy(&self.output().await?).trim_end().to_owned())
    }

    /// The output of a command that says "no" or "not found" with exit status 1.
    pub async fn answer(self) -> Result<Option<Vec<u8>>> {
        let name = self.name;
        let finished = self.finish(MAX_OUTPUT_BYTES).await?;
        let declined = finished.status.is_some_and(|status| status.code() == Some(1));
        (!declined).then(|| finished.complete_output(name)).transpose()
    }

    /// The whole output, or its first `limit + 1` bytes.
    pub async fn beginning(self, limit: usize) -> Result<Vec<u8>> {
        let name = self.name;
        let finished = self.finish(limit).await?;
        if finished.status.is_none() { Ok(finished.stdout) } else { finished.complete_output(name) }
    }

    async fn finish(mut self, limit: usize) -> Result<Finished> {
        let mut child =
            self.command.spawn().context("cannot run git; install it and put it on the PATH")?;
        let pipes = child.stdin.take().zip(child.stdout.take()).zip(child.stderr.take());
        let ((mut stdin, stdout), mut stderr) = pipes.context("git has no pipes")?;
        let write = async move {
            // If git stops reading, its exit status says why.
            stdin.write_all(&self.input).await.ok();
            Ok(())
        };
        let read = async {
            let mut bytes = Vec::new();
            stdout.take(limit as u64 + 1).read_to_end(&mut bytes).await?;
            if bytes.len() > limit {
                child.kill().await?;
                return Ok((bytes, None));
            }
            Ok((bytes, Some(child.wait().await?)))
        };
        let read_errors = async {
            let mut bytes = Vec::new();
            (&mut stderr).take(MAX_STDERR_BYTES).read_to_end(&mut bytes).await?;
            tokio::io::copy(&mut stderr, &mut tokio::io::sink()).await.map(|_| bytes)
        };
        let all = async { tokio::try_join!(write, read, read_errors) };
        let ((), (stdout, status), stderr) = tokio::time::timeout(TIMEOUT, all)
            .await
            .with_context(|| format!("git {} took over {TIMEOUT:?}", self.name))??;
        Ok(Finished { stdout, stderr, status })
    }
}

impl Finished {
    fn complete_output(self, name: &str) -> Result<Vec<u8>> {
        let status = self
            .status
            .with_context(|| format!("git {name} printed over {} MiB", MAX_OUTPUT_BYTES >> 20))?;
        ensure!(
            status.success(),
            "git {name} failed ({status}): {}",
            String::from_utf8_lossy(&self.stderr).trim()
        );
        Ok(self.stdout)
    }
}

/// The records of an output made with `-z`.
pub fn records(output: &[u8]) -> impl Iterator<Item = &[u8]> {
    output.split(|byte| *byte == 0).filter(|record| !record.is_empty())
}

/// Splits a record of `ls-files --stage` into what describes the entry, and its path.
pub fn split_entry(record: &[u8]) -> Option<(&[u8], &[u8])> {
    let tab = record.iter().position(|byte| *byte == b'\t')?;
    Some((&record[..tab], &record[tab + 1..]))
}

#[cfg(unix)]
pub fn path_from(bytes: &[u8]) -> PathBuf {
    <OsStr as std::os::unix::ffi::OsStrExt>::from_bytes(bytes).into()
}

#[cfg(not(unix))]
pub fn path_from(bytes: &[u8]) -> PathBuf {
    String::from_utf8_lossy(bytes).into_owned().into()
}
