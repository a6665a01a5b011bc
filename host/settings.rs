//! What the environment says: limits, and where the bridge keeps its files.

use std::path::{Path, PathBuf};
use std::str::FromStr;

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::{Deserialize, Serialize};

pub const MAX_TIMEOUT_SECONDS: u64 = 86_400;
const DEFAULT_TIMEOUT_SECONDS: u64 = 900;

/// Default locations depend on the home directory alone: some clients strip `XDG_*`, and the
/// bridges of two clients must agree.
#[derive(Clone, Debug)]
pub struct Settings {
    pub home: PathBuf,
    pub default_backend: Option<String>,
    pub timeout_seconds: u64,
    /// Runs at once on each backend. 0: no limit.
    pub max_concurrency: usize,
    pub max_depth: usize,
    pub sandbox: SandboxLevel,
    pub detaches: bool,
    pub log_file: Option<PathBuf>,
    pub record_directory: Option<PathBuf>,
    pub lease_database: PathBuf,
    pub deployments_file: PathBuf,
    pub config_directory: PathBuf,
    pub plugin_directory: PathBuf,
    pub state_directory: PathBuf,
}

/// What the kernel holds, in rising order of strictness.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum SandboxLevel {
    Off,
    #[default]
    Commands,
    Agent,
}

impl SandboxLevel {
    /// From a `sandbox` argument or setting, which may be left out.
    pub fn of(switch: Option<bool>) -> Self {
        switch.map_or(Self::Commands, |is_on| if is_on { Self::Agent } else { Self::Off })
    }
}

impl Settings {
    pub fn from_environment() -> Result<Self> {
        let home = std::env::home_dir().context("there is no home directory; set HOME")?;
        let path = |names: &[&str]| {
            let (_, value) = first_set(names)?;
            std::path::absolute(expand_home(&value, &home)).ok()
        };
        let config_directory = home.join(".config/coder-mcp-bridge");
        let timeout_seconds =
            number(&["AGENT_MCP_TIMEOUT", "ZCODE_MCP_TIMEOUT"], DEFAULT_TIMEOUT_SECONDS)?;
        ensure!(
            (1..=MAX_TIMEOUT_SECONDS).contains(&timeout_seconds),
            "AGENT_MCP_TIMEOUT must be from 1 to {MAX_TIMEOUT_SECONDS} seconds"
        );
        Ok(Self {
            default_backend: first_set(&["AGENT_MCP_DEFAULT_BACKEND"]).map(|(_, name)| name),
            timeout_seconds,
            max_concurrency: number(
                &["AGENT_MCP_MAX_CONCURRENCY", "ZCODE_MCP_MAX_CONCURRENCY"],
                0,
            )?,
            max_depth: number(&["AGENT_MCP_MAX_DEPTH"], 1)?,
            sandbox: SandboxLevel::of(switch("AGENT_MCP_SANDBOX")?),
            detaches: switch("AGENT_MCP_DETACH")?.unwrap_or_default(),
            log_file: path(&["AGENT_MCP_LOG", "ZCODE_MCP_LOG"]),
            record_directory: path(&["AGENT_MCP_RECORD"]),
            lease_database: path(&["AGENT_MCP_LEASE_DB", "ZCODE_MCP_LEASE_DB"])
                .unwrap_or_else(|| home.join(".zcode/cli/zcode-mcp-resource-leases.sqlite")),
            deployments_file: path(&["PI_MODEL_DEPLOYMENTS_FILE"])
                .unwrap_or_else(|| config_directory.join("model-deployments.json")),
            plugin_directory: path(&["AGENT_MCP_PLUGIN_DIR"])
                .unwrap_or_else(|| config_directory.join("adapters")),
            state_directory: path(&["AGENT_MCP_STATE_DIR"])
                .unwrap_or_else(|| home.join(".local/state/coder-mcp-bridge")),
            config_directory,
            home,
        })
    }

    /// Settings that touch none of the user's own files, leases or runs.
    pub fn isolated_in(&self, scratch: &Path) -> Self {
        Self {
            default_backend: None,
            max_concurrency: 0,
            max_depth: usize::MAX,
            sandbox: SandboxLevel::default(),
            detaches: false,
            lease_database: scratch.join("leases.sqlite"),
            deployments_file: scratch.join("model-deployments.json"),
            config_directory: scratch.join("config"),
            plugin_directory: scratch.join("adapters"),
            state_directory: scratch.join("state"),
            ..self.clone()
        }
    }

    pub fn config_file(&self) -> PathBuf {
        self.config_directory.join("config.toml")
    }

    pub fn mcp_file(&self) -> PathBuf {
        self.config_directory.join("mcp.json")
    }

    pub fn journal_file(&self) -> PathBuf {
        self.state_directory.join("journal.sqlite")
    }

    /// Beside the lease database, as bridges with different state directories share that.
    pub fn threads_directory(&self) -> PathBuf {
        self.lease_database.with_added_extension("threads")
    }

    /// The same for the supervisors of model servers, as a port is the whole machine's.
    pub fn servers_directory(&self) -> PathBuf {
        self.lease_database.with_added_extension("servers")
    }

    pub fn baseline_directory(&self, run_id: &str) -> PathBuf {
        self.state_directory.join("baselines").join(run_id)
    }

    pub fn cache_directory(&self) -> PathBuf {
        self.state_directory.join("cache")
    }

    pub fn owners_directory(&self) -> PathBuf {
        self.state_directory.join("owners")
    }

    /// The bridge's own folders, which no agent may write.
    pub fn own_directories(&self) -> Vec<PathBuf> {
        let folders = [&self.config_directory, &self.plugin_directory, &self.state_directory];
        folders
            .into_iter()
            .cloned()
            .chain([self.cache_directory(), self.threads_directory(), self.servers_directory()])
            .collect()
    }

    /// Its own files that can lie outside those folders, or be links to elsewhere.
    pub fn own_files(&self) -> Vec<PathBuf> {
        let database = ["", "-wal", "-shm", "-journal"].map(|suffix| {
            let mut name = self.lease_database.clone().into_os_string();
            name.push(suffix);
            PathBuf::from(name)
        });
        let others = [self.deployments_file.clone(), self.config_file(), self.mcp_file()];
        database.into_iter().chain(others).collect()
    }
}

pub fn expand_home(path: &str, home: &Path) -> PathBuf {
    Path::new(path).strip_prefix("~").map_or_else(|_| path.into(), |rest| home.join(rest))
}

/// A variable's value, unless it is unset or blank.
pub fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.trim().is_empty())
}

fn first_set<'a>(names: &[&'a str]) -> Option<(&'a str, String)> {
    names.iter().find_map(|name| Some((*name, variable(name)?.trim().to_owned())))
}

fn number<T: FromStr>(names: &[&str], default: T) -> Result<T> {
    let Some((name, value)) = first_set(names) else { return Ok(default) };
    value.parse().map_err(|_| anyhow!("{name} is {value:?}; set it to a whole number"))
}

fn switch(name: &str) -> Result<Option<bool>> {
    let Some((_, value)) = first_set(&[name]) else { return Ok(None) };
    match value.to_lowercase().as_str() {
        "1" | "true" | "yes" | "on" => Ok(Some(true)),
        "0" | "false" | "no" | "off" => Ok(Some(false)),
        _ => bail!("{name} is {value:?}; set it to 1 or 0"),
    }
}
