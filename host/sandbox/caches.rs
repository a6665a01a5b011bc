//! What ordinary work writes outside its project: temporary folders and package caches.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use serde::Deserialize;

use super::place::Place;
use crate::config::BackendConfig;
use crate::{paths, settings};

const TEMPORARY_FOLDERS: [&str; 2] = ["/tmp", "/var/tmp"];
const TEMPORARY_VARIABLES: [&str; 2] = ["TMPDIR", "XDG_RUNTIME_DIR"];

#[derive(Deserialize)]
struct List {
    caches: Vec<Cache>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Cache {
    folder: Option<String>,
    variable: Option<String>,
    parts: Option<Vec<String>>,
}

static LIST: LazyLock<List> = LazyLock::new(|| {
    toml::from_str(include_str!("caches.toml")).expect("the embedded list is valid")
});

pub fn places(config: &BackendConfig, home: &Path) -> Vec<Place> {
    let home = paths::real_or_same(config.env.get("HOME").map_or(home.into(), Into::into));
    let named_by = |variable: &str| {
        let value = config.env.get(variable).cloned().or_else(|| settings::variable(variable))?;
        // A list of folders, such as GOPATH, is written in its first.
        std::env::split_paths(&value).next().filter(|path| path.is_absolute())
    };
    let temporary = TEMPORARY_VARIABLES.into_iter().filter_map(named_by);
    let mut places: Vec<Place> = temporary.map(Place::existing).collect();
    for Cache { folder, variable, parts } in &LIST.caches {
        let usual = || Some(settings::expand_home(folder.as_ref()?, &home));
        let Some(folder) = variable.as_deref().and_then(named_by).or_else(usual) else { continue };
        match parts {
            None => places.push(Place::folder(folder)),
            Some(parts) => places.extend(parts.iter().map(|part| {
                let path = folder.join(part);
                if part.ends_with('/') { Place::folder(path) } else { Place::file(path) }
            })),
        }
    }
    // A careless variable must not open the whole home directory.
    places.retain(|place| !home.starts_with(&place.path));
    places.extend(TEMPORARY_FOLDERS.map(PathBuf::from).map(Place::existing));
    places
}
