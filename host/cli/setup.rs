//! `setup`: prints a client's registration from `clients.toml`. It changes no file.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use clap::builder::{PossibleValue, PossibleValuesParser};
use serde::Deserialize;
use wildmatch::WildMatch;

use super::terminal::{Line, Stream, Tone};

/// The variables that agents and the bridge read, and that some clients hold back.
const FORWARDED: [&str; 11] = [
    "*_API_KEY",
    "*_AUTH_TOKEN",
    "*_OAUTH_TOKEN",
    "*_BASE_URL",
    "*_PROXY",
    "*_proxy",
    "AGENT_MCP_*",
    "OPENCODE_*",
    "PI_*",
    "XDG_*_HOME",
    "ZCODE_*",
];

#[derive(clap::Args)]
pub struct Options {
    /// The program that is to use the bridge
    #[arg(value_parser = names())]
    client: String,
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
pub async fn run(options: Options) -> Result<()> {
    let client = clients()?.into_iter().find(|client| client.name == options.client);
    let client = client.context("there is no such client")?;
    let binary = dunce::canonicalize(std::env::current_exe()?)?;
    let binary = binary.to_str().context("this program's path is not UTF-8; move it")?;
    let instruction = match &client.file {
        Some(file) => format!("For {}, add this to {file}:", client.title),
        None => format!("For {}, run this:", client.title),
    };
    Stream::Err.lines(Tone::Strong.lines(&instruction)).await?;
    Stream::Out.document(&client.registration(binary, &forwarded())?).await?;
    let notes = client.notes.iter().map(|note| vec![Tone::Plain.of(format!("- {note}"))]);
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

fn clients() -> Result<Vec<Client>> {
    #[derive(Deserialize)]
    struct File {
        client: Vec<Client>,
    }
    Ok(toml::from_str::<File>(include_str!("clients.toml"))?.client)
}

fn names() -> PossibleValuesParser {
    // Clap keeps only static strings, and this is called once or twice in a short-lived process.
    let name = |client: Client| PossibleValue::new(&*client.name.leak());
    PossibleValuesParser::new(clients().into_iter().flatten().map(name))
}

/// Their names only. No value is ever printed.
fn forwarded() -> BTreeSet<String> {
    let is_plain =
        |name: &String| name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
    let is_needed =
        |name: &String| FORWARDED.iter().any(|pattern| WildMatch::new(pattern).matches(name));
    let names = std::env::vars_os().filter_map(|(name, _)| name.into_string().ok());
    names.filter(is_plain).filter(is_needed).collect()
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
