//! The plugin directory: `list`, `inspect` and `remove`.

use anyhow::{Context, Result, bail};
use serde_json::{Value, json};

use super::component::Component;
use super::{powers, say, tabulate};
use crate::plugins::manifest::{self, Manifest};
use crate::plugins::{Adapter, wasm};
use crate::runs::Bridge;
use crate::settings::Settings;
use crate::terminal::{Stream, Tone};
use crate::text;

/// So that a description cannot push the grants off the screen.
const MAX_DESCRIPTION_CHARS: usize = 200;

pub async fn list(bridge: &Bridge, as_json: bool) -> Result<()> {
    let catalog = bridge.plugins.wholly_vetted_catalog().await?;
    let directory = &bridge.settings.plugin_directory;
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
        let (source, sha256) = (component.adapter.source(), component.adapter.sha256());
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

pub async fn remove(bridge: &Bridge, name: &str) -> Result<()> {
    manifest::check_name(name)?;
    let in_use = async || anyhow::Ok(bridge.plugins.vetted_catalog().await?.adapter(name).cloned());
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
    let sha256 = Adapter::read(&file).map(|bytes| wasm::sha256(&bytes));
    std::fs::remove_file(&file).with_context(|| format!("cannot remove {}", file.display()))?;
    sha256.map_or(Ok(()), |sha256| forget_code(&sha256, &bridge.settings))?;
    say(format!("Removed {}.", file.display()))?;
    in_use().await?.map_or(Ok(()), |next| say(format!("{name} is now: {}.", next.source())))
}

pub fn describe(component: &Component) -> Result<()> {
    let manifest = component.manifest();
    let Manifest { name, version, api, description, .. } = manifest;
    say(format!(
        "{name} {version} (API {api}): {}",
        text::clip(description, MAX_DESCRIPTION_CHARS)
    ))?;
    say(format!("  source  {}", component.adapter.source()))?;
    say(format!("  sha256  {}", component.adapter.sha256()))?;
    say("")?;
    say("It may:")?;
    powers::lines(&powers::of(manifest)).iter().try_for_each(|grant| say(format!("  {grant}")))
}

pub fn forget_code(sha256: &str, settings: &Settings) -> Result<()> {
    wasm::forget(&settings.cache_directory(), sha256).context("cannot clear its machine code")
}
