//! Says in the host's terms what one of OpenCode's permission requests would do.

use adapter_sdk::json::Lenient;
use adapter_sdk::{Access, PermissionRequest, Value, paths};

use crate::api::first_line;
use crate::progress::Call;
use crate::run::Run;
use crate::tools::EDITORS;

impl Run {
    /// `None` for a request that only comes before the tool's own, which is the one to judge.
    pub fn describe(&self, request: &Value, call: Option<&Call>) -> Option<PermissionRequest> {
        let (permission, metadata) = (request["permission"].text(), &request["metadata"]);
        let input = call.map_or(&Value::Null, |call| &call.input);
        let tool = call.map_or(permission, |call| &call.tool);
        let patterns = || request["patterns"].items().iter().map(Lenient::text);
        // What a relative pattern names. It starts at the repository's root.
        let pattern_paths =
            || patterns().map(|pattern| paths::resolve(&self.worktree, pattern)).collect();
        let mut aliases = Vec::new();
        let access = match permission {
            "external_directory" | "doom_loop" => return None,
            "bash" => Access::Execute(match metadata["command"].some_text() {
                Some(command) => command,
                None => patterns().collect::<Vec<_>>().join("; "),
            }),
            "edit" => {
                aliases.extend(EDITORS.map(String::from));
                let files = metadata["files"].items().iter();
                let patched: Vec<&Value> =
                    files.flat_map(|file| [&file["filePath"], &file["movePath"]]).collect();
                let named = if patched.is_empty() { vec![&metadata["filepath"]] } else { patched };
                let named: Vec<String> =
                    named.into_iter().filter_map(|path| self.path(path)).collect();
                Access::Write(if named.is_empty() { pattern_paths() } else { named })
            }
            // A file's pattern could begin the same way, but its `always` is `*`.
            "read" if request["always"][0].text().starts_with("mcp:") => {
                aliases.push("read".into());
                Access::Tool(true)
            }
            "read" => Access::Read(
                self.path(&input["filePath"]).map_or_else(pattern_paths, |path| vec![path]),
            ),
            "glob" | "grep" | "lsp" => {
                let path =
                    self.path(&metadata["path"]).or_else(|| self.path(&metadata["filePath"]));
                Access::Read(vec![path.unwrap_or_else(|| self.api.directory.clone())])
            }
            _ => {
                aliases = self.tools.aliases(permission);
                Access::Tool(self.tools.is_read_only(permission))
            }
        };
        let is_plain_tool = matches!(access, Access::Tool(_));
        let mut described =
            PermissionRequest { aliases, ..PermissionRequest::new(self.id, tool, access) };
        if let Some(subject) = patterns().find(|pattern| is_plain_tool && *pattern != "*") {
            described.summary = format!("{tool} {}", first_line(subject));
        } else if let Some(workdir) = input["workdir"].as_str().filter(|_| permission == "bash") {
            described.summary += &format!(" (in {})", first_line(workdir));
        }
        Some(described)
    }

    /// The paths that `@name` in a subagent's prompt makes OpenCode read, which it does unasked.
    pub fn mentioned_paths(&self, prompt: &str) -> Vec<String> {
        let is_word =
            |letter: char| letter.is_ascii_alphanumeric() || letter == '_' || letter == '`';
        let starts = prompt.match_indices('@').filter(|(at, _)| !prompt[..*at].ends_with(is_word));
        let names =
            starts.map(|(at, _)| mention(&prompt[at + 1..])).filter(|name| !name.is_empty());
        let path = |name: &str| match name.strip_prefix("~/") {
            Some(rest) => paths::resolve(&self.api.host.environment().home, &format!("./{rest}")),
            None => paths::resolve(&self.worktree, name),
        };
        names.map(path).collect()
    }

    /// OpenCode tidies a relative path, and hands an absolute one to the system as it is.
    fn path(&self, value: &Value) -> Option<String> {
        let path = value.some_text()?;
        Some(if paths::is_absolute(&path) {
            path
        } else {
            paths::resolve(&self.api.directory, &path)
        })
    }
}

/// A name ends at white space, a comma or a backtick, and at a later dot that nothing follows.
fn mention(text: &str) -> &str {
    // JavaScript's idea of white space.
    let ends = |letter: char| {
        (letter.is_whitespace() && letter != '\u{85}') || matches!(letter, '\u{feff}' | ',' | '`')
    };
    let word = text.split(ends).next().unwrap_or_default();
    let is_last = |at: usize| at > 0 && matches!(word.as_bytes().get(at + 1), None | Some(b'.'));
    word.match_indices('.').find(|(at, _)| is_last(*at)).map_or(word, |(at, _)| &word[..at])
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_mention_ends_where_opencode_ends_it() {
        for (text, name) in [
            ("a/b.rs. Then", "a/b.rs"),
            ("../x y", "../x"),
            ("../../x", "../"),
            (".env, too", ".env"),
            ("é`", "é"),
            (" x", ""),
        ] {
            assert_eq!(super::mention(text), name);
        }
    }
}
