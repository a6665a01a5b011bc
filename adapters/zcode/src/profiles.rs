//! The user's subagent profiles, some of which would take a subagent out of the policy's sight.

use adapter_sdk::{Host, Result, files, paths};

/// A profile with one of these as its `permissionMode` does not ask before it writes.
const UNASKING_MODES: [&str; 3] = ["bypassPermissions", "dontAsk", "acceptEdits"];
/// The front matter is at the start of a profile.
const MAX_PROFILE_BYTES: u64 = 64 << 10;
const MAX_FOLDERS: usize = 256;

/// The path of the first such profile. ZCode itself ignores the mode in a project's.
pub async fn find_unasking(host: &Host) -> Result<Option<String>> {
    let mut folders = vec![host.path("profiles")?.to_owned()];
    for _ in 0..MAX_FOLDERS {
        let Some(folder) = folders.pop() else { return Ok(None) };
        for entry in files::entries(host, &folder).await? {
            let (path, name) = (paths::join(&folder, &entry.name), entry.name.to_lowercase());
            if entry.is_directory {
                folders.push(path);
            } else if name.ends_with(".md") || name.ends_with(".markdown") {
                // ZCode cannot load what cannot be read.
                let text = host.read_file(&path, 0, MAX_PROFILE_BYTES).await.unwrap_or_default();
                if never_asks(&text) {
                    return Ok(Some(path));
                }
            }
        }
    }
    // What was not searched may hold one.
    Ok(folders.pop())
}

fn never_asks(profile: &str) -> bool {
    let front_matter = profile.trim_start().lines().skip(1);
    let settings = front_matter.take_while(|line| line.trim_end() != "---");
    settings.filter_map(|line| line.split_once(':')).any(|(key, value)| {
        key.trim().trim_matches(['"', '\'']) == "permissionMode"
            && UNASKING_MODES.iter().any(|mode| value.contains(mode))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_front_matter_counts() {
        assert!(never_asks("---\r\nname: a\r\npermissionMode: \"dontAsk\"\r\n---\r\nGo."));
        assert!(!never_asks("---\npermissionMode: plan\n---\npermissionMode: acceptEdits"));
    }
}
