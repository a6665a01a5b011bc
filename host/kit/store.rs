//! The plugin directory: `list`, `inspect`, `install` and `remove`.

use std::path::Path;

use anyhow::{Context, Result, bail};
use serde_json::{Value, json};

use super::component::Component;
use super::{say, tabulate};
use crate::cli::terminal::{Stream, Tone};
use crate::plugins::Adapter;
use crate::plugins::manifest::{self, Manifest, McpEntries};
use crate::runs::Bridge;
use crate::{private, text};

/// So that a description cannot push the grants off the screen.
const MAX_DESCRIPTION_CHARS: usize = 200;

pub async fn list(bridge: &Bridge, as_json: bool) -> Result<()> {
    // Some defects show only when a file is loaded, and the next catalog reports them.
    for adapter in bridge.plugins.catalog().await?.adapters {
        if adapter.file.is_some() {
            let _ = adapter.compiled(&bridge.settings.cache_directory()).await;
        }
    }
    let (catalog, directory) = (bridge.plugins.catalog().await?, &bridge.settings.plugin_directory);
    let backends = |adapter: &Adapter| -> Vec<&str> {
        let backends = catalog.backends.iter();
        let served = backends.filter(|backend| backend.manifest().name == adapter.manifest.name);
        served.map(|backend| backend.name.as_str()).collect()
    };
    if as_json {
        let adapters = catalog.adapters.iter().map(|adapter| {
            let Manifest { name, version, description, .. } = &adapter.manifest;
            let (source, backends) = (adapter.source(), backends(adapter));
            json!({ "name": name, "version": version, "description": description, "source": source, "backends": backends })
        });
        let adapters: Value = adapters.collect();
        let listing = json!({ "pluginDirectory": directory, "adapters": adapters, "adapterErrors": catalog.errors });
        return Stream::Out.json(&listing).await;
    }
    let rows = catalog.adapters.iter().map(|adapter| {
        let Manifest { name, version, .. } = &adapter.manifest;
        [name.clone(), version.clone(), backends(adapter).join(", "), adapter.source()]
            .map(|cell| Tone::Plain.of(cell))
    });
    tabulate(["NAME", "VERSION", "BACKENDS", "SOURCE"], rows).await?;
    say("")?;
    for error in &catalog.errors {
        say(format!("Not in use: {}: {}", error.file.display(), error.reason))?;
    }
    say(format!("The plugin directory is {}.", directory.display()))
}

pub async fn inspect(bridge: &Bridge, name_or_file: &str, as_json: bool) -> Result<()> {
    let component = Component::find(bridge, name_or_file).await?;
    if as_json {
        let (source, sha256) = (component.adapter.source(), component.sha256());
        let (bytes, manifest) = (component.bytes.len(), component.manifest());
        let description =
            json!({ "source": source, "sha256": sha256, "bytes": bytes, "manifest": manifest });
        return Stream::Out.json(&description).await;
    }
    describe(&component)?;
    say("")?;
    say("It claims:")?;
    for (name, claim) in json!(component.manifest().capabilities).as_object().into_iter().flatten()
    {
        if *claim != false && claim != "none" {
            say(format!("  {name} = {claim}"))?;
        }
    }
    Ok(())
}

pub async fn install(bridge: &Bridge, file: &Path) -> Result<()> {
    let component = Component::read(file)?;
    component.load(&bridge.settings).await?;
    describe(&component)?;
    let name = &component.manifest().name;
    let place = bridge.settings.plugin_directory.join(format!("{name}.wasm"));
    let before = bridge.plugins.catalog().await?.adapters;
    private::replace(&place, &component.bytes)
        .with_context(|| format!("cannot write {}", place.display()))?;
    say("")?;
    say(format!("Installed {}. Running bridges use it from their next run.", place.display()))?;
    let Some(rival) = before.iter().find(|rival| rival.manifest.name == *name) else {
        return Ok(());
    };
    let version = &rival.manifest.version;
    say(match &rival.file {
        None => format!("It overrides the bundled {name} {version}, until you remove it."),
        Some(file) if *file == place => format!("It replaces version {version}."),
        Some(file) => format!("It takes the place of {}, which you can delete.", file.display()),
    })
}

pub async fn remove(bridge: &Bridge, name: &str) -> Result<()> {
    manifest::check_name(name)?;
    let in_use = async || {
        let mut adapters = bridge.plugins.catalog().await?.adapters.into_iter();
        anyhow::Ok(adapters.find(|adapter| adapter.manifest.name == name))
    };
    // A broken file has no name inside, and is known by its own.
    let by_name = bridge.settings.plugin_directory.join(format!("{name}.wasm"));
    let adapter = in_use().await?;
    let file = match adapter.as_ref().and_then(|adapter| adapter.file.clone()) {
        Some(file) => file,
        None if by_name.symlink_metadata().is_ok() => by_name,
        None if adapter.is_some() => {
            bail!("{name} is part of the binary, and has no file to remove")
        }
        None => bail!("no adapter {name} is installed; see `adapter list`"),
    };
    std::fs::remove_file(&file).with_context(|| format!("cannot remove {}", file.display()))?;
    say(format!("Removed {}.", file.display()))?;
    in_use().await?.map_or(Ok(()), |next| say(format!("{name} is now: {}.", next.source())))
}

fn describe(component: &Component) -> Result<()> {
    let manifest = component.manifest();
    let Manifest { name, version, api, description, .. } = manifest;
    say(format!(
        "{name} {version} (API {api}): {}",
        text::clip(description, MAX_DESCRIPTION_CHARS)
    ))?;
    say(format!("  source  {}", component.adapter.source()))?;
    say(format!("  sha256  {}", component.sha256()))?;
    say("")?;
    say("It may:")?;
    grants(manifest).iter().try_for_each(|grant| say(format!("  {grant}")))
}

/// Everything in a manifest that gives the adapter, or its agent, some power.
fn grants(manifest: &Manifest) -> Vec<String> {
    let mut programs: Vec<_> = manifest.program.iter().map(|entry| entry.path.clone()).collect();
    programs.dedup();
    if manifest.configured_only {
        programs = vec!["the command that config.toml gives".into()];
    }
    let (grants, agent) = (&manifest.grants, &manifest.agent);
    let lists = [
        ("start, as you and with any arguments", &programs),
        ("read the variables", &grants.variables),
        ("read", &grants.read),
        ("read and write", &grants.write),
        ("let its agent read, outside a run's roots", &agent.reference),
        ("let its agent write, in the kernel sandbox", &agent.writable),
    ];
    let lists = lists.into_iter().filter(|(_, items)| !items.is_empty());
    let mut lines: Vec<_> =
        lists.map(|(verb, items)| format!("{verb}: {}", items.join(", "))).collect();
    lines
        .extend(grants.http.then(|| "send HTTP to one loopback port, which the host picks".into()));
    let takes_servers = manifest.mcp != McpEntries::None;
    lines.extend(
        takes_servers.then(|| "see the mcp.json entries that a run names, keys too".into()),
    );
    lines.push("keep files in a folder of its own".into());
    let paths = manifest.paths.iter().map(|(name, path)| format!("(${{paths.{name}}} is {path})"));
    lines.extend(paths);
    lines
}
