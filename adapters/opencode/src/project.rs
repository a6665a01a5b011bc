//! What a project that is not trusted may and may not give to OpenCode.
//!
//! `OPENCODE_DISABLE_PROJECT_CONFIG` keeps out its settings, agents, tools and MCP servers. It does
//! too much, as it also drops `AGENTS.md`. On OpenCode 1 it does too little as well, as plugins are
//! imported all the same.

use adapter_sdk::futures::future::join_all;
use adapter_sdk::{Failure, Host, Result, paths};
use jsonc_parser::ast::{ObjectProp, Value};
use jsonc_parser::{CollectOptions, ParseOptions, parse_to_ast};

const MAX_FILE_BYTES: u64 = 1 << 20;
const PLUGIN_FOLDERS: [&str; 2] = [".opencode/plugin", ".opencode/plugins"];
const CONFIG_FILES: [&str; 4] =
    ["opencode.json", "opencode.jsonc", ".opencode/opencode.json", ".opencode/opencode.jsonc"];
/// The first name that exists anywhere is the one that counts.
const INSTRUCTION_FILES: [&str; 2] = ["AGENTS.md", "CLAUDE.md"];

pub struct Project {
    host: Host,
    /// From the run's directory up to the root of its repository.
    folders: Vec<String>,
}

impl Project {
    pub fn new(host: &Host, directory: &str, root: &str) -> Self {
        let root = paths::resolve(root, ".");
        let mut folders = Vec::new();
        let mut folder = paths::resolve(directory, ".");
        while !folders.contains(&root) && !folders.contains(&folder) {
            let parent = paths::resolve(&folder, "..");
            folders.push(std::mem::replace(&mut folder, parent));
        }
        Self { host: host.clone(), folders }
    }

    pub async fn refuse_plugins(&self) -> Result<()> {
        let home = &self.host.environment().home;
        let is_users_own = |folder: &str| {
            folder == home || self.host.path("config").is_ok_and(|own| own == folder)
        };
        let folders = self.folders.iter().filter(|folder| !is_users_own(folder));
        let found = join_all(folders.map(|folder| self.find_plugins(folder))).await;
        let Some(path) = found.into_iter().flatten().next() else { return Ok(()) };
        Err(Failure::invalid(format!(
            "OpenCode would run any plugins of {path}, and this project is not trusted; \
             add it to trusted_projects in the bridge's config.toml, or use another backend"
        )))
    }

    /// The project's notes for agents, as an addition to the system prompt.
    pub async fn instructions(&self) -> Option<String> {
        for name in INSTRUCTION_FILES {
            let read = async |folder: &String| {
                let path = paths::join(folder, name);
                Some(format!("Instructions from: {path}\n{}", self.read(&path).await?))
            };
            let found = join_all(self.folders.iter().rev().map(read)).await;
            let found: Vec<String> = found.into_iter().flatten().collect();
            if !found.is_empty() {
                return Some(found.join("\n\n"));
            }
        }
        None
    }

    async fn find_plugins(&self, folder: &str) -> Option<String> {
        for path in PLUGIN_FOLDERS.map(|name| paths::join(folder, name)) {
            let entries = self.host.list_directory(&path).await.unwrap_or_default();
            if entries
                .iter()
                .any(|entry| entry.name.ends_with(".js") || entry.name.ends_with(".ts"))
            {
                return Some(path);
            }
        }
        for path in CONFIG_FILES.map(|name| paths::join(folder, name)) {
            if self.read(&path).await.is_some_and(|text| may_name_plugins(&text)) {
                return Some(path);
            }
        }
        None
    }

    async fn read(&self, path: &str) -> Option<String> {
        self.host.read_file(path, 0, MAX_FILE_BYTES).await.ok()
    }
}

/// What cannot be read to its end could name some.
fn may_name_plugins(config: &str) -> bool {
    // A byte order mark is dropped after the cut.
    if config.len() + '\u{feff}'.len_utf8() >= MAX_FILE_BYTES as usize {
        return true;
    }
    // To OpenCode, each of these ends a comment.
    let config = config.replace(['\r', '\u{2028}', '\u{2029}'], "\n");
    let lists_plugins = |property: &ObjectProp| {
        matches!(property.name.as_str(), "plugin" | "plugins" | "__proto__")
            && property.value.as_array().is_none_or(|list| !list.elements.is_empty())
    };
    match parse_to_ast(&config, &CollectOptions::default(), &ParseOptions::default()) {
        Ok(parsed) => {
            matches!(parsed.value, Some(Value::Object(object)) if object.properties.iter().any(lists_plugins))
        }
        Err(_) => true,
    }
}

#[cfg(test)]
mod tests {
    use super::may_name_plugins;

    #[test]
    fn plugins_are_found_however_they_are_written() {
        let deep = "[".repeat(100_000);
        for config in [
            r#"{"plugin": ["a"]}"#,
            r#"{"plugin": [], "plug\u0069n": ["a"],}"#,
            "{// note\r\"plugins\": [{\"package\": \"a\"}]\n}",
            r#"{"model": "#,
            &deep,
        ] {
            assert!(may_name_plugins(config), "{config:.60}");
        }
        for config in
            ["", "{\r\n// \"plugin\": [\"a\"]\r\n}", r#"{"plugin": [], "mcp": {"plugin": 1}}"#]
        {
            assert!(!may_name_plugins(config), "{config}");
        }
    }
}
