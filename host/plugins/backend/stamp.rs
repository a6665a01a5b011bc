//! Tells whether an agent's settings have changed since its shared server read them.

use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};

use ignore::WalkBuilder;

/// This is done at every look at the catalog.
const MAX_ENTRIES_PER_FOLDER: usize = 1000;
const MAX_READ_BYTES: u64 = 256 << 10;

/// Equal for as long as these files, and what these folders hold, stay as they are.
pub fn of(paths: &[PathBuf]) -> u64 {
    let mut hasher = DefaultHasher::new();
    for path in paths {
        let Ok(metadata) = fs::metadata(path) else { continue };
        path.hash(&mut hasher);
        if metadata.is_file() && metadata.len() <= MAX_READ_BYTES {
            without_schema(&String::from_utf8_lossy(&fs::read(path).unwrap_or_default()))
                .hash(&mut hasher);
        } else {
            add_times(path, &mut hasher);
        }
    }
    hasher.finish()
}

fn add_times(path: &Path, hasher: &mut DefaultHasher) {
    let walk = WalkBuilder::new(path)
        .standard_filters(false)
        .hidden(true)
        .follow_links(true)
        .filter_entry(|entry| entry.file_name() != "node_modules")
        .sort_by_file_name(Ord::cmp)
        .build();
    for entry in walk.flatten().take(MAX_ENTRIES_PER_FOLDER) {
        if let Some(metadata) = entry.metadata().ok().filter(fs::Metadata::is_file) {
            (entry.path(), metadata.len(), metadata.modified().ok()).hash(hasher);
        }
    }
}

/// An agent may put a `$schema` at the top of a JSON file as it reads it, which changes nothing.
fn without_schema(text: &str) -> &str {
    let Some(fields) = text.trim_start().strip_prefix('{').map(str::trim_start) else {
        return text;
    };
    let rest = fields.strip_prefix(r#""$schema""#).and_then(|rest| rest.split_once(','));
    rest.map_or(fields, |(_, rest)| rest.trim_start())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_change_shows_but_an_added_schema() {
        let folder = tempfile::tempdir().unwrap();
        let paths = ["settings.json", "agents"].map(|name| folder.path().join(name));
        let write = |name: &str, text: &str| {
            let path = folder.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
            of(&paths)
        };
        let stamps = [
            of(&paths),
            write("settings.json", r#"{"model": "a"}"#),
            write("settings.json", r#"{"model": "b"}"#),
            write("agents/team/one.md", "one"),
            write("agents/team/one.md", "other"),
        ];
        assert!(stamps.windows(2).all(|pair| pair[0] != pair[1]), "{stamps:?}");
        assert_eq!(write("settings.json", "{\n  \"$schema\": \"x\",\"model\": \"b\"}"), stamps[4]);
        assert_eq!(write("agents/node_modules/a.js", ""), stamps[4]);
    }
}
