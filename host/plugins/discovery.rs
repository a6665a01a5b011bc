//! Finds a backend's executable, as its manifest or `config.toml` says.

use std::collections::BTreeMap;
use std::path::{Component, Path, PathBuf};

use super::manifest::{Manifest, ProgramEntry};
use super::template::Scope;
use super::wit::Program;
use crate::{paths, settings};

/// `Ok(None)` for an adapter that starts nothing. The error says where it looked, and the fix.
pub fn find(
    manifest: &Manifest,
    command: &[String],
    scope: &Scope,
) -> Result<Option<Program>, String> {
    if let Some(word) = command.first() {
        let path = scope.expand(word).and_then(|path| executable(&path).ok());
        let path = path.ok_or_else(|| {
            format!("its command {word:?} was not found; install it, or correct config.toml")
        })?;
        return Ok(Some(Program {
            path: paths::text(&path),
            label: "configured".into(),
            files: Vec::new(),
        }));
    }
    if manifest.configured_only {
        return Err(format!("the {} adapter needs a `command` in config.toml", manifest.name));
    }
    if manifest.program.is_empty() {
        return Ok(None);
    }
    let variables: Vec<_> =
        manifest.program.iter().filter_map(|entry| entry.when.as_deref()).collect();
    let chosen = variables.iter().copied().find(|name| settings::variable(name).is_some());
    let applies = |entry: &&ProgramEntry| {
        entry.when.as_deref() == chosen
            && entry.os.as_ref().is_none_or(|os| os == std::env::consts::OS)
    };
    let mut misses = Vec::new();
    for entry in manifest.program.iter().filter(applies) {
        match try_entry(entry, scope) {
            Ok(program) => return Ok(Some(program)),
            Err(Some(miss)) if !misses.contains(&miss) => misses.push(miss),
            Err(_) => {}
        }
    }
    let install =
        manifest.install.as_ref().map_or("Install it".into(), |how| format!("Install it ({how})"));
    let fix = match (chosen, variables.first()) {
        (Some(name), _) => format!("Correct or unset {name}"),
        (None, Some(name)) => format!("{install}, or set {name}"),
        (None, None) => install,
    };
    Err(format!("it was not found (looked for {}). {fix}", misses.join(", ")))
}

/// The error names what is missing, unless the entry needs a variable that is not set.
fn try_entry(entry: &ProgramEntry, scope: &Scope) -> Result<Program, Option<String>> {
    let path = executable(&scope.expand(&entry.path).ok_or(None)?)?;
    let mut scope = scope.clone();
    if let Some(folder) = paths::real_or_same(path.clone()).parent() {
        scope.define("program_dir".into(), paths::text(folder));
    }
    let existing = |template: &String| {
        let file = without_dots(&scope.absolute(template).ok_or_else(|| template.clone())?);
        if file.exists() { Ok(paths::text(&file)) } else { Err(paths::text(&file)) }
    };
    let mut files = BTreeMap::new();
    for (name, template) in &entry.files {
        files.insert(name.clone(), existing(template)?);
    }
    for (name, template) in &entry.optional_files {
        files.extend(existing(template).map(|file| (name.clone(), file)));
    }
    Ok(Program {
        path: paths::text(&path),
        label: entry.label.clone(),
        files: files.into_iter().collect(),
    })
}

/// By text, so that `FILE/..` can name a file's folder, which the kernel would refuse.
fn without_dots(path: &Path) -> PathBuf {
    path.components().fold(PathBuf::new(), |mut plain, component| {
        match component {
            Component::ParentDir => drop(plain.pop()),
            name => plain.push(name),
        }
        plain
    })
}

fn executable(path: &Path) -> Result<PathBuf, String> {
    let found = which::which(path).ok().and_then(|found| std::path::absolute(found).ok());
    found.ok_or_else(|| match path.components().count() {
        1 => format!("{} on PATH", path.display()),
        _ => format!("an executable at {}", path.display()),
    })
}
