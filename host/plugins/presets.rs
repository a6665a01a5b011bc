//! Backends that need no entry in `config.toml`, as their commands are well known.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use crate::config::BackendConfig;

static PRESETS: LazyLock<BTreeMap<String, BackendConfig>> =
    LazyLock::new(|| toml::from_str(include_str!("presets.toml")).unwrap_or_default());

/// The names of those whose program is on `PATH`.
pub fn installed<'a>() -> impl Iterator<Item = &'a String> {
    let is_installed =
        |preset: &BackendConfig| preset.command.first().is_some_and(|it| which::which(it).is_ok());
    PRESETS.iter().filter(move |(_, preset)| is_installed(preset)).map(|(name, _)| name)
}

pub fn programs() -> Vec<&'static str> {
    PRESETS.values().filter_map(|preset| Some(preset.command.first()?.as_str())).collect()
}

/// A user's entry that names an `adapter` stands alone. Any other changes the preset of its name.
pub fn complete(name: &str, entry: BackendConfig) -> BackendConfig {
    let Some(preset) = PRESETS.get(name).filter(|_| entry.adapter.is_none()).cloned() else {
        return entry;
    };
    BackendConfig {
        adapter: preset.adapter,
        command: if entry.command.is_empty() { preset.command } else { entry.command },
        env: preset.env.into_iter().chain(entry.env).collect(),
        reference: [preset.reference, entry.reference].concat(),
        scratch: [preset.scratch, entry.scratch].concat(),
        writable: [preset.writable, entry.writable].concat(),
        protected: [preset.protected, entry.protected].concat(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plugins::manifest::check_name;

    #[test]
    fn every_preset_is_whole_and_documented() {
        let page = std::fs::read_to_string("docs/backends/presets.md").unwrap();
        assert!(!PRESETS.is_empty(), "presets.toml does not parse");
        for (name, preset) in PRESETS.iter() {
            check_name(name).unwrap();
            assert!(preset.adapter.is_some(), "{name}");
            let row = format!("| `{name}` | `{}` |", preset.command.join(" "));
            assert!(page.contains(&row), "the page lacks {row}");
        }
    }
}
