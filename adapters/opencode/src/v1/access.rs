//! Says in the host's terms what one of OpenCode 1's permission requests would do.

use std::collections::BTreeSet;

use adapter_sdk::{Access, PermissionRequest, paths};
use serde::Deserialize;

use crate::permissions::{Verdict, arguments};
use crate::progress::Call;
use crate::run::Run;
use crate::updates::{Fields, Request};

/// Each is looked up, to see whether it names a file.
const MAX_MENTIONS: usize = 500;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct PatchedFile {
    file_path: String,
    move_path: Option<String>,
}

/// `None` for a tool that takes neither files nor commands.
pub fn access(run: &Run, request: &Request, call: Option<&Call>) -> Verdict<Option<Access>> {
    let Request { permission, patterns, metadata, .. } = request;
    // OpenCode tidies a relative path, and hands an absolute one to the system as it is.
    let path = |path: String| match paths::is_absolute(&path) {
        true => path,
        false => paths::resolve(&run.api.directory, &path),
    };
    // A relative pattern starts at the repository's root.
    let or_patterns = |named: Vec<String>| match named.is_empty() {
        true => patterns.iter().map(|pattern| paths::resolve(&run.survey.root, pattern)).collect(),
        false => named.into_iter().map(path).collect(),
    };
    Ok(Some(match permission.as_str() {
        "bash" => Access::Execute(metadata.text("command").unwrap_or_else(|| patterns.join("; "))),
        "edit" => Access::Write(or_patterns(match metadata.get::<Vec<PatchedFile>>("files") {
            Some(files) => files
                .into_iter()
                .flat_map(|file| [Some(file.file_path), file.move_path])
                .flatten()
                .collect(),
            None => metadata.text("filepath").into_iter().collect(),
        })),
        // A file's pattern could begin the same way, but its `always` is `*`.
        "read" if request.always.first().is_some_and(|always| always.starts_with("mcp:")) => {
            Access::Tool(true)
        }
        "read" => {
            Access::Read(or_patterns(arguments(call)?.text("filePath").into_iter().collect()))
        }
        "glob" | "grep" | "lsp" => {
            let named = metadata.text("path").or_else(|| metadata.text("filePath"));
            Access::Read(vec![named.map_or_else(|| run.api.directory.clone(), path)])
        }
        _ => return Ok(None),
    }))
}

impl Run {
    /// Judges the files that `@name` in a subagent's prompt makes OpenCode read unasked.
    pub async fn admit_mentions(&self, session: &str, prompt: &str) -> Verdict {
        let mentions = self.mentioned_paths(prompt);
        if mentions.len() > MAX_MENTIONS {
            return Err(format!("A subagent's prompt may have {MAX_MENTIONS} @ mentions at most."));
        }
        let (host, mut attached) = (&self.api.host, Vec::new());
        for path in mentions {
            if host.read_file(&path, 0, 0).await.is_ok() || host.list_directory(&path).await.is_ok()
            {
                attached.push(path);
            }
        }
        if attached.is_empty() {
            return Ok(());
        }
        // What OpenCode's `read` would have asked.
        let root = format!("{}/", self.survey.root.trim_end_matches('/'));
        let pattern = |path: &String| path.strip_prefix(&root).unwrap_or(path).to_owned();
        let request = Request {
            id: String::new(),
            permission: "read".into(),
            patterns: attached.iter().map(pattern).collect(),
            always: Vec::new(),
            metadata: Fields::default(),
            call: None,
        };
        let singled_out = self.apply_own_rules(session, &request)?;
        self.ask(PermissionRequest::new(self.id, "read", Access::Read(attached)), singled_out).await
    }

    fn mentioned_paths(&self, prompt: &str) -> BTreeSet<String> {
        let is_word =
            |letter: char| letter.is_ascii_alphanumeric() || letter == '_' || letter == '`';
        let starts = prompt.match_indices('@').filter(|(at, _)| !prompt[..*at].ends_with(is_word));
        let names =
            starts.map(|(at, _)| mention(&prompt[at + 1..])).filter(|name| !name.is_empty());
        let path = |name: &str| match name.strip_prefix("~/") {
            Some(rest) => paths::resolve(&self.api.host.environment().home, &format!("./{rest}")),
            None => paths::resolve(&self.survey.root, name),
        };
        names.map(path).collect()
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
