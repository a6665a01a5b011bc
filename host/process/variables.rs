//! The bridge's environment, as what it starts may have it.

use std::collections::BTreeMap;
use std::process::Command;
use std::sync::LazyLock;

use serde::Deserialize;
use wildmatch::WildMatch;

#[derive(Deserialize)]
struct Rules {
    dropped: Vec<String>,
    fixed: BTreeMap<String, String>,
}

static RULES: LazyLock<Rules> = LazyLock::new(|| {
    toml::from_str(include_str!("variables.toml")).expect("the embedded rules are valid")
});

/// Drops the starter's session and git variables, and makes programs that would wait for a person
/// give up. Call it before setting any variable.
pub fn clean(command: &mut Command) {
    drop_starters(command);
    command.envs(&RULES.fixed);
}

/// Only the first half of [`clean`], for a program that has a person.
pub fn drop_starters(command: &mut Command) {
    for (name, _) in std::env::vars_os().filter(|(name, _)| is_dropped(&name.to_string_lossy())) {
        command.env_remove(name);
    }
}

pub fn is_dropped(name: &str) -> bool {
    static PATTERNS: LazyLock<Vec<WildMatch>> =
        LazyLock::new(|| RULES.dropped.iter().map(|pattern| WildMatch::new(pattern)).collect());
    PATTERNS.iter().any(|pattern| pattern.matches(name))
}
