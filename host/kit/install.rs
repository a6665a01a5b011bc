//! `install`: shows what a component may do, and asks before it takes more than was given.

use std::io::{IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use reqwest::Url;

use super::component::Component;
use super::directory::{describe, forget_code};
use super::{download, powers, say};
use crate::plugins::manifest::Manifest;
use crate::plugins::{Adapter, Catalog, wasm};
use crate::private;
use crate::runs::Bridge;

#[derive(clap::Args)]
pub struct Arguments {
    /// The component: a file, or an https URL
    #[arg(value_name = "FILE|URL")]
    source: PathBuf,
    /// The hash that the component must have. A URL requires it
    #[arg(long, value_name = "HEX", value_parser = parse_sha256)]
    sha256: Option<String>,
    /// Agree to wider grants, a downgrade, or the replacing of a bundled adapter
    #[arg(long, short)]
    yes: bool,
}

pub async fn run(arguments: Arguments, bridge: &Bridge) -> Result<()> {
    let component = obtain(&arguments).await?;
    component.load(&bridge.settings).await?;
    let (manifest, catalog) = (component.manifest(), bridge.plugins.catalog().await?);
    let place = bridge.settings.plugin_directory.join(format!("{}.wasm", manifest.name));
    let rival = catalog.adapter(&manifest.name);
    describe(&component)?;
    rival.map_or(Ok(()), |rival| compare(rival, manifest))?;
    let concerns = concerns(&catalog, manifest, &place);
    if !concerns.is_empty() && !arguments.yes {
        confirm(&concerns.join(", and "))?;
    }
    private::replace(&place, &component.bytes)
        .with_context(|| format!("cannot write {}", place.display()))?;
    say("")?;
    say(format!("Installed {}. Running bridges use it from their next run.", place.display()))?;
    let Some(rival) = rival else { return Ok(()) };
    let Manifest { name, version, .. } = &rival.manifest;
    match &rival.file {
        None => say(format!("It overrides the bundled {name} {version}, until you remove it.")),
        Some(file) if *file != place => {
            say(format!("It takes the place of {}, which you can delete.", file.display()))
        }
        Some(_) => {
            if rival.sha256() != component.adapter.sha256() {
                forget_code(rival.sha256(), &bridge.settings)?;
            }
            say(format!("It replaces version {version}."))
        }
    }
}

fn parse_sha256(text: &str) -> Result<String> {
    let is_hash = text.len() == 64 && text.chars().all(|digit| digit.is_ascii_hexdigit());
    ensure!(is_hash, "a SHA-256 is 64 hexadecimal digits, as `sha256sum` prints it");
    Ok(text.to_lowercase())
}

/// The hash is compared before any of the bytes is parsed.
async fn obtain(Arguments { source, sha256, .. }: &Arguments) -> Result<Component> {
    let (name, bytes) = match source.to_str().filter(|text| text.contains("://")) {
        None => (source.clone(), Adapter::read(source).map_err(Into::into)),
        Some(url) => {
            let url = Url::parse(url).context("the URL is not valid")?;
            ensure!(url.scheme() == "https", "only an https URL is fetched; else give a file");
            ensure!(sha256.is_some(), "a URL needs --sha256, with the hash that its author gives");
            (download::shown(&url).into(), download::fetch(url).await)
        }
    };
    let verified = bytes.and_then(|bytes| {
        let actual = wasm::sha256(&bytes);
        if let Some(expected) = sha256.as_ref().filter(|expected| **expected != actual) {
            bail!("its SHA-256 is {actual}, not {expected}; nothing was installed");
        }
        Component::of(bytes, &name)
    });
    verified.with_context(|| format!("cannot use {}", name.display()))
}

fn compare(rival: &Adapter, new: &Manifest) -> Result<()> {
    let old = &rival.manifest;
    say("")?;
    say(format!("{} {} ({}), which is in use now, may:", old.name, old.version, rival.source()))?;
    powers::lines(&powers::of(old)).iter().try_for_each(|line| say(format!("  {line}")))?;
    say("")?;
    let gained = powers::gained(old, new);
    say(if gained.is_empty() { "It asks for nothing more." } else { "It asks for more:" })?;
    gained.iter().try_for_each(|line| say(format!("  {line}")))
}

/// What needs a yes, in words that follow "it".
fn concerns(catalog: &Catalog, new: &Manifest, place: &Path) -> Vec<String> {
    let (name, mut concerns) = (&new.name, Vec::new());
    if let Some(rival) = catalog.adapter(name) {
        let old = &rival.manifest;
        if rival.file.is_none() {
            concerns.push(format!("replaces the bundled {name}"));
        }
        if powers::version_order(&new.version) < powers::version_order(&old.version) {
            concerns.push(format!("is a downgrade from {} to {}", old.version, new.version));
        }
        if !powers::gained(old, new).is_empty() {
            concerns.push("widens the grants".into());
        }
    } else if let Ok(backend) = catalog.backend(name) {
        let served_by = &backend.manifest().name;
        concerns.push(format!("has the name of a backend that the {served_by} adapter serves"));
    }
    let is_in_the_way = |other: &&Arc<Adapter>| {
        other.file.as_deref() == Some(place) && other.manifest.name != *name
    };
    if let Some(other) = catalog.adapters.iter().find(is_in_the_way) {
        concerns.push(format!("overwrites the file of the adapter {}", other.manifest.name));
    }
    concerns
}

fn confirm(concerns: &str) -> Result<()> {
    let stdin = std::io::stdin();
    ensure!(stdin.is_terminal(), "nothing was installed, as it {concerns}; to agree, add --yes");
    let concerns = crate::terminal::Tone::Plain.of(concerns);
    write!(std::io::stderr(), "\nIt {}. Install it? [y/N] ", concerns.text())?;
    let mut answer = String::new();
    stdin.read_line(&mut answer)?;
    ensure!(matches!(answer.trim().to_lowercase().as_str(), "y" | "yes"), "nothing was installed");
    Ok(())
}
