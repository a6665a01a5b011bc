//! The bridge's plugin, and the settings that load it.

use std::hash::{DefaultHasher, Hash, Hasher};

use adapter_sdk::{Failure, Host, Result, Value, json, paths};
use jsonc_parser::ParseOptions;
use jsonc_parser::cst::{CstInputValue, CstRootNode};

use crate::api::Major;

pub const VARIABLE: &str = "OPENCODE_CONFIG_CONTENT";
const FILES: [(&str, &str); 3] = [
    ("commands.mjs", include_str!("commands.mjs")),
    ("v1/index.js", include_str!("v1/plugin.mjs")),
    ("v2/index.js", include_str!("v2/plugin.mjs")),
];

/// Puts the plugins in place, and gives their folder.
///
/// OpenCode 2 reloads a plugin whose file changes. So each version has a folder of its own, and
/// a file that is there already is left alone.
pub async fn install_plugin(host: &Host) -> Result<String> {
    let mut hasher = DefaultHasher::new();
    FILES.hash(&mut hasher);
    let name = format!("plugin-{:016x}", hasher.finish());
    let folder = paths::join(&host.environment().data_directory, &name);
    for (name, text) in FILES {
        let path = paths::join(&folder, name);
        if !host.read_file(&path, 0, text.len() as u64 + 1).await.is_ok_and(|old| old == text) {
            host.write_file(&path, text).await?;
        }
    }
    Ok(folder)
}

/// The user's own [`VARIABLE`], with the plugin as its last.
///
/// The text is edited in place, as the order of its keys decides which permission rule wins.
pub fn content(users: &str, major: Major, plugin: &str, options: &Value) -> Result<String> {
    // The parser's own message may quote the text, which can hold keys.
    let invalid = |place: String| {
        Failure::unavailable(format!("{VARIABLE} is not a JSON object{place}; correct or unset it"))
    };
    let root = CstRootNode::parse(users.trim_start_matches('\u{feff}'), &ParseOptions::default())
        .map_err(|error| invalid(format!(" at line {}", error.line_display())))?;
    let config = root.object_value_or_create().ok_or_else(|| invalid(String::new()))?;

    let (snapshots, plugins, entry) = match major {
        Major::One => ("snapshot", "plugin", json!([paths::join(plugin, "v1/index.js"), options])),
        Major::Two => (
            "snapshots",
            "plugins",
            json!({"package": paths::join(plugin, "v2"), "options": options}),
        ),
    };
    // Snapshots run git at every step, in a repository that a confined shell could tamper with.
    config.get(snapshots).into_iter().for_each(|earlier| earlier.remove());
    config.append(snapshots, false.into());
    config.array_value_or_set(plugins).append(input(&entry));
    Ok(root.to_string())
}

fn input(value: &Value) -> CstInputValue {
    match value {
        Value::Null => CstInputValue::Null,
        Value::Bool(flag) => (*flag).into(),
        Value::Number(number) => CstInputValue::Number(number.to_string()),
        Value::String(text) => text.clone().into(),
        Value::Array(items) => CstInputValue::Array(items.iter().map(input).collect()),
        Value::Object(fields) => CstInputValue::Object(
            fields.iter().map(|(name, field)| (name.clone(), input(field))).collect(),
        ),
    }
}
