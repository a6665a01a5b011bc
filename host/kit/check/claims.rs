//! What a manifest can get wrong and still load.

use anyhow::{Result, bail, ensure};

use crate::plugins::check_mounts;
use crate::plugins::manifest::{Capabilities, Manifest};

const USAGES: [&str; 3] = ["none", "partial", "exact"];
const SYSTEMS: [&str; 3] = ["linux", "macos", "windows"];

pub fn check(manifest: &Manifest) -> Result<()> {
    let (claims, grants, agent) = (&manifest.capabilities, &manifest.grants, &manifest.agent);
    check_mounts(manifest, [])?;
    ensure!(USAGES.contains(&claims.usage.as_str()), "usage must be one of {}", USAGES.join(", "));
    ensure!(
        claims.has_control("approve") == claims.has_control("deny"),
        "guidance must have both approve and deny, or neither"
    );
    // An unknown key is passed on to callers, so a misspelt one silently claims nothing.
    let plain = |key: &str| key.replace(['_', '-'], "").to_lowercase();
    let known = serde_json::json!(Capabilities::default());
    for key in claims.others.keys() {
        let mut known = known.as_object().into_iter().flatten().map(|(known, _)| known);
        if let Some(meant) = known.find(|known| plain(known) == plain(key)) {
            bail!("the capability {key} is spelt {meant}");
        }
    }
    for system in manifest.program.iter().filter_map(|entry| entry.os.as_deref()) {
        ensure!(SYSTEMS.contains(&system), "a program's os must be one of {}", SYSTEMS.join(", "));
    }
    let lists = [
        &grants.read,
        &grants.write,
        &agent.reference,
        &agent.scratch,
        &agent.writable,
        &agent.protected,
        &manifest.commands.writable,
    ];
    for path in lists.into_iter().flatten().chain(manifest.paths.values()) {
        for name in path.split("${paths.").skip(1).filter_map(|rest| rest.split(['}', ':']).next())
        {
            ensure!(manifest.paths.contains_key(name), "{path} needs {name} in [paths]");
        }
    }
    Ok(())
}
