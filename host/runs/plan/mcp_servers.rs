//! The MCP servers that one run gets from the user's `mcp.json`.

use std::path::Path;

use anyhow::Context;

use crate::config::{McpEntry, McpFile, ResolvedServer};
use crate::error::{Code, Result, refuse};
use crate::mcp::annotations;
use crate::owner::Owner;
use crate::plugins::manifest::McpEntries;
use crate::plugins::{Backend, wit};
use crate::process::lineage::Mark;
use crate::process::{self, Launch};
use crate::sandbox::Commands;
use crate::settings::Settings;

const MAX_SERVERS: usize = 32;

#[derive(Default)]
pub struct Chosen {
    entries: Vec<(String, McpEntry)>,
    /// About the file's other entries, which are skipped.
    pub problems: Vec<String>,
}

/// Where the servers will run.
pub struct Site<'a> {
    pub backend: &'a Backend,
    pub settings: &'a Settings,
    pub owner: &'a Owner,
    pub run_id: &'a str,
    pub cwd: &'a Path,
    pub read_only: bool,
    pub commands: &'a Commands,
}

impl Chosen {
    pub fn new(names: &[String], backend: &Backend, settings: &Settings) -> Result<Self> {
        let (backend_name, form) = (&backend.name, backend.manifest().mcp);
        match (names.len(), form) {
            (0, _) => return Ok(Self::default()),
            (_, McpEntries::None) => refuse!(
                UnsupportedCapability,
                "{backend_name} cannot take mcpServers; leave it out"
            ),
            (count, _) if count > MAX_SERVERS => {
                refuse!(InvalidParams, "mcpServers may name {MAX_SERVERS} at most")
            }
            _ => {}
        }
        let invalid = |cause| Code::InvalidParams.error(cause);
        let file = McpFile::load(&settings.mcp_file()).map_err(invalid)?;
        let mut entries: Vec<(String, McpEntry)> = Vec::new();
        for name in names {
            let entry = file.get(name).map_err(invalid)?;
            if let Some(reason) = entry.unportable().filter(|_| form == McpEntries::Resolved) {
                refuse!(
                    UnsupportedCapability,
                    "{backend_name} cannot honour the MCP server {name}: {reason}"
                );
            }
            if !entries.iter().any(|(chosen, _)| chosen == name) {
                entries.push((name.clone(), entry.clone()));
            }
        }
        Ok(Self { entries, problems: file.problems() })
    }

    pub async fn prepare(&self, site: &Site<'_>) -> Result<Vec<wit::McpServer>> {
        let prepare = async |(name, entry): &(String, McpEntry)| {
            let mut server = wit::McpServer {
                name: name.clone(),
                entry: entry.written().to_string(),
                read_only_tools: Vec::new(),
            };
            if site.backend.manifest().mcp == McpEntries::Resolved {
                let named = || format!("the MCP server {name}");
                let resolved =
                    entry.resolve(&site.settings.home, site.cwd).await.with_context(named)?;
                server.entry = serde_json::to_string(&resolved)?;
                if site.read_only {
                    server.read_only_tools =
                        read_only_tools(resolved, site).await.with_context(named)?;
                }
            }
            anyhow::Ok(server)
        };
        let mut servers = Vec::new();
        for entry in &self.entries {
            servers.push(prepare(entry).await.map_err(|cause| Code::InvalidParams.error(cause))?);
        }
        Ok(servers)
    }
}

/// Such backends do not pass annotations on, so the bridge asks the server itself.
async fn read_only_tools(server: ResolvedServer, site: &Site<'_>) -> anyhow::Result<Vec<String>> {
    let Some(command) = server.command else {
        return annotations::over_http(&server.url.unwrap_or_default(), &server.headers).await;
    };
    let mut launch = Launch {
        program: command.into(),
        arguments: server.args.into_iter().map(Into::into).collect(),
        cwd: site.cwd.join(server.cwd.unwrap_or_default()),
        variables: server.env.into_iter().map(|(name, value)| (name, Some(value))).collect(),
        mark: Mark::new(&site.owner.address.id, site.run_id),
        owner_lock: site.owner.lock.clone(),
    };
    site.commands.confine_helper(&mut launch)?;
    let process::Started { stdin, stdout, tree, .. } = process::start(launch)?;
    let server = site.commands.adopt(tree, Vec::new());
    let listed = annotations::over_stdio(stdin, stdout).await;
    // Its stderr is left out, as it could quote the keys in its environment.
    let exit = server.end().await;
    anyhow::Context::with_context(listed, || format!("it {}", exit.cause))
}
