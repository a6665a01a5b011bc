//! `update`: brings the WIT and the SDK in an author's folder to this bridge's.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use ignore::WalkBuilder;

use super::{powers, project, say};
use crate::clock;

const WIT_FILE: &str = "wit/adapter.wit";
/// An adapter in another language has only the first.
const PARTS: [&str; 2] = ["wit", "kit/sdk"];

pub fn run(folder: &Path) -> Result<()> {
    let old = wit_version(folder).with_context(|| {
        format!("{} has no {WIT_FILE}; give the folder that `adapter new` wrote", folder.display())
    })?;
    let fresh = tempfile::Builder::new().prefix(".update-").tempdir_in(folder)?;
    project::unpack_kit(fresh.path())?;
    let new = wit_version(fresh.path())?;
    ensure!(
        powers::version_order(&old) <= powers::version_order(&new),
        "its WIT is {old}, and this bridge has only {new}; upgrade the bridge"
    );
    let is_stale = |part: &&str| {
        folder.join(part).exists() && differs(&fresh.path().join(part), &folder.join(part))
    };
    let stale: Vec<_> = PARTS.into_iter().filter(is_stale).collect();
    if stale.is_empty() {
        return say(format!("It has the current SDK and WIT ({new}) already."));
    }
    // Their author may have edited them.
    let aside = folder.join(format!("kit/replaced-{}", clock::now_ms() / 1000));
    fs::create_dir_all(&aside)?;
    for part in &stale {
        let (place, kept) = (folder.join(part), aside.join(part.trim_start_matches("kit/")));
        fs::rename(&place, kept)
            .and_then(|()| fs::rename(fresh.path().join(part), &place))
            .with_context(|| format!("cannot replace {}", place.display()))?;
    }
    say(format!("Updated {}: the WIT was {old}, and is {new}.", stale.join(" and ")))?;
    say(format!("The old files are in {}, which you can delete. Now build again.", aside.display()))
}

fn wit_version(folder: &Path) -> Result<String> {
    let text = fs::read_to_string(folder.join(WIT_FILE))?;
    let package =
        text.lines().find_map(|line| line.trim_start_matches('\u{feff}').strip_prefix("package "));
    let (_, version) =
        package.and_then(|name| name.split_once('@')).context("it names no version")?;
    Ok(version.trim().trim_end_matches(';').into())
}

fn differs(fresh: &Path, present: &Path) -> bool {
    WalkBuilder::new(fresh).standard_filters(false).build().flatten().any(|file| {
        let twin = present.join(file.path().strip_prefix(fresh).unwrap_or(file.path()));
        file.path().is_file() && fs::read(file.path()).ok() != fs::read(twin).ok()
    })
}
