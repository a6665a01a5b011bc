//! `setup`: prints a client's registration from `clients.toml`. It changes no client's file.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use clap::builder::{PossibleValue, PossibleValuesParser};
use serde::Deserialize;
use wildmatch::WildMatch;

use super::terminal::{Line, Stream, Tone};
use super::{location, words};
use crate::config::McpFile;
use crate::process::{lineage, variables};
use crate::runs::Bridge;

const DETACHING: &str = "Runs end with their client. AGENT_MCP_DETACH=1 in the server's \
    environment makes detaching the default, so that they go on without it.";

#[derive(clap::Args)]
pub struct Options {
    /// The program that is to use the bridge
    #[arg(value_parser = names())]
    client: String,
}

#[derive(Deserialize)]
struct File {
    forwarded: Vec<String>,
    client: Vec<Client>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Client {
    name: String,
    title: String,
    file: Option<String>,
    #[serde(default)]
    forward: String,
    registration: String,
    notes: Vec<String>,
}

/// The registration alone goes to standard output, so that it can be piped.
pub async fn run(bridge: &Bridge, options: Options) -> Result<()> {
    let client = clients()?.into_iter().find(|client| client.name == options.client);
    let client = client.context("there is no such client")?;
    let location = location::find(&bridge.settings)?;
    let binary = location.path.to_str().context("this program's path is not UTF-8; move it")?;
    let instruction = match &client.file {
        Some(file) => format!("For {}, add this to {file}:", client.title),
        None => format!("For {}, run this:", client.title),
    };
    Stream::Err.lines(Tone::Strong.lines(&instruction)).await?;
    Stream::Out.document(&client.registration(binary, &forwarded(bridge).await?)?).await?;
    let copied = location.is_copy.then(|| {
        format!(
            "This program ran from a cache that may be cleaned, so it was copied to {}. Run `setup` \
             again to upgrade that copy.",
            words::path(binary)
        )
    });
    let notes = copied.into_iter().chain(client.notes).chain([DETACHING.into()]);
    let notes = notes.map(|note| vec![Tone::Plain.of(format!("- {note}"))]);
    Ok(Stream::Err.lines([Line::new()].into_iter().chain(notes)).await?)
}

impl Client {
    fn registration(&self, binary: &str, variables: &BTreeSet<String>) -> Result<String> {
        // TOML reads JSON's strings too.
        let command = match self.file {
            Some(_) => serde_json::to_string(binary)?,
            None => shlex::try_quote(binary)?.into(),
        };
        let variables: Vec<_> =
            variables.iter().map(|name| self.forward.replace("{name}", name)).collect();
        Ok(self
            .registration
            .replace("{variables}", &variables.join(", "))
            .replace("{command}", &command))
    }
}

fn file() -> Result<File> {
    Ok(toml::from_str(include_str!("clients.toml"))?)
}

fn clients() -> Result<Vec<Client>> {
    Ok(file()?.client)
}

fn names() -> PossibleValuesParser {
    // Clap keeps only static strings, and this is called once or twice in a short-lived process.
    let name = |client: Client| PossibleValue::new(&*client.name.leak());
    PossibleValuesParser::new(clients().into_iter().flatten().map(name))
}

/// Those of this shell that the agents, the bridge or its settings read. No value is ever printed.
async fn forwarded(bridge: &Bridge) -> Result<BTreeSet<String>> {
    let (mut patterns, catalog) = (file()?.forwarded, bridge.plugins.catalog().await?);
    for manifest in catalog.adapters.iter().map(|adapter| &adapter.manifest) {
        patterns.extend(manifest.program.iter().filter_map(|entry| entry.when.clone()));
        patterns.extend(manifest.grants.variables.iter().cloned());
    }
    patterns.extend(catalog.config.into_iter().flat_map(|config| config.pass_variables));
    patterns.extend(McpFile::load(&bridge.settings.mcp_file()).iter().flat_map(McpFile::variables));
    let is_plain =
        |name: &String| name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
    let is_needed = |name: &String| {
        patterns.iter().any(|pattern| WildMatch::new(pattern).matches(name))
            && !variables::is_dropped(name)
            && name != lineage::VARIABLE
    };
    let names = std::env::vars_os().filter_map(|(name, _)| name.into_string().ok());
    Ok(names.filter(is_plain).filter(is_needed).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_registration_parses_and_keeps_an_awkward_path() {
        let binary = r#"/opt/my "bin"/it's $(x) {variables}\桥"#;
        for variables in [&[][..], &["A_API_KEY", "PI_BINARY"]] {
            let variables = variables.iter().map(|name| name.to_string()).collect();
            for client in clients().unwrap() {
                let text = client.registration(binary, &variables).unwrap();
                let parsed: serde_json::Value = match client.file.as_deref() {
                    Some(file) if file.ends_with(".toml") => toml::from_str(&text).unwrap(),
                    Some(_) => serde_json::from_str(&text).unwrap(),
                    None => shlex::split(&text).unwrap().into(),
                };
                let expected = serde_json::to_string(binary).unwrap();
                assert!(parsed.to_string().contains(&expected), "{text}");
            }
        }
    }
}
