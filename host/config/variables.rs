//! Other clients' ways to name a variable in `mcp.json`. Each works, or is refused.

use std::collections::BTreeSet;

use serde_json::Value;

use super::json::Mistake;

/// The keys whose values may hold variables.
const EXPANDED: [&str; 3] = ["env", "headers", "oauth"];

/// The entry with each variable as `${NAME}`, the one form that every backend reads.
pub fn standardize(entry: &Value) -> Result<Value, Mistake> {
    let mut entry = entry.clone();
    for key in EXPANDED {
        let values = entry.get_mut(key).and_then(Value::as_object_mut).into_iter().flatten();
        for (name, value) in values {
            if let Some(text) = value.as_str().filter(|text| !text.starts_with('!')) {
                let is_set = |name: &str| crate::settings::variable(name).is_some();
                let message = format!(
                    "{name:?} in {key:?} has a placeholder that only another client can fill; \
                     write ${{NAME}} for a variable, or !command"
                );
                *value =
                    rewrite(text, is_set).ok_or(Mistake { key: Some(key.into()), message })?.into();
            }
        }
    }
    refuse_unexpanded(&entry)?;
    Ok(entry)
}

/// The variables that an entry reads, once it is standardized.
pub fn names(entry: &Value) -> BTreeSet<String> {
    let values = EXPANDED.iter().filter_map(|key| entry[key].as_object()).flatten();
    let texts = values.filter_map(|(_, value)| value.as_str()).map(|text| text.replace("$$", ""));
    let names_in = |text: String| {
        let starts = text.split('$').skip(1).map(|rest| rest.strip_prefix('{').unwrap_or(rest));
        let names = starts.filter_map(|rest| rest.split(|it| !is_name_char(it)).next());
        Vec::from_iter(names.filter(|name| is_name(name)).map(str::to_owned))
    };
    texts.flat_map(names_in).collect()
}

/// Reads VS Code's and Cursor's `${env:NAME}`, OpenCode's `{env:NAME}` and Claude Code's
/// `${NAME:-default}`. `None` for a placeholder such as `${input:key}`.
fn rewrite(mut rest: &str, is_set: impl Fn(&str) -> bool) -> Option<String> {
    let mut text = String::new();
    while let Some((before, inner, after)) = next_placeholder(rest) {
        let inner = inner.strip_prefix("env:").unwrap_or(inner);
        let (name, default) = inner.split_once(":-").map_or((inner, None), |it| (it.0, Some(it.1)));
        if !is_name(name) || EDITORS_OWN.contains(&name) {
            return None;
        }
        text += before;
        text += &match default.filter(|_| !is_set(name)) {
            Some(default) => default.replace('$', "$$").replace('!', "$!"),
            None => format!("${{{name}}}"),
        };
        rest = after;
    }
    Some(text + rest)
}

const EDITORS_OWN: [&str; 4] =
    ["workspaceFolder", "workspaceFolderBasename", "userHome", "pathSeparator"];

/// The text before the first placeholder, what is in its braces, and the text after it.
fn next_placeholder(text: &str) -> Option<(&str, &str, &str)> {
    text.match_indices('{').find_map(|(at, _)| {
        let (before, (inner, after)) = (&text[..at], text[at + 1..].split_once('}')?);
        // `$$` is a plain dollar.
        match before.len() - before.trim_end_matches('$').len() {
            0 if inner.starts_with("env:") || inner.starts_with("file:") => {
                Some((before, inner, after))
            }
            dollars if dollars % 2 == 1 => Some((&before[..at - 1], inner, after)),
            _ => None,
        }
    })
}

/// Elsewhere a placeholder would reach the server as text, unless the program expands it itself.
fn refuse_unexpanded(entry: &Value) -> Result<(), Mistake> {
    let arguments = entry["args"].as_array().into_iter().flatten().filter_map(Value::as_str);
    let is_shell_flag = |word: &str| ["-c", "-lc", "-ic", "-e", "/c", "-Command"].contains(&word);
    let words = arguments.take_while(|word| !is_shell_flag(word)).map(|word| ("args", word));
    let others =
        ["command", "cwd", "url"].map(|key| (key, entry[key].as_str().unwrap_or_default()));
    for (key, mut rest) in words.chain(others) {
        let mut names = Vec::from_iter(bare_variable(rest));
        while let Some((_, inner, after)) = next_placeholder(rest) {
            names.push(inner);
            rest = after;
        }
        if names.iter().any(|name| key != "args" || entry["env"].get(name).is_none()) {
            let message = format!(
                "a placeholder in {key:?} is not expanded; write its value there, or pass it in \
                 \"env\" or \"headers\" as ${{NAME}}"
            );
            return Err(Mistake { key: Some(key.into()), message });
        }
    }
    Ok(())
}

/// The name in `$KEY`, `--key=$KEY` or `$HOME/notes`. Any other `$` may be part of a password.
fn bare_variable(word: &str) -> Option<&str> {
    let rest = word.strip_prefix('$').or_else(|| Some(word.split_once("=$")?.1))?;
    let name = rest.split(['/', '&']).next()?;
    (is_name(name) && !name.contains(char::is_lowercase)).then_some(name)
}

fn is_name(text: &str) -> bool {
    text.starts_with(|first: char| !first.is_ascii_digit()) && text.chars().all(is_name_char)
}

fn is_name_char(character: char) -> bool {
    character.is_ascii_alphanumeric() || character == '_'
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn each_clients_form_becomes_the_standard_one() {
        for (written, expected) in [
            ("Bearer ${env:A}", "Bearer ${A}"),
            ("{env:A}é${B}$C", "${A}é${B}$C"),
            ("${SET:-x} ${env:UNSET:-!a$b} ${UNSET:-}", "${SET} $!a$$b "),
            ("$${env:A} {\"a\": 1} ${", "$${env:A} {\"a\": 1} ${"),
        ] {
            assert_eq!(rewrite(written, |name| name == "SET").as_deref(), Some(expected));
        }
    }

    #[test]
    fn what_would_be_passed_on_as_text_is_refused_without_its_value() {
        for (entry, key) in [
            (json!({"env": {"A": "${input:s3cret}"}}), "env"),
            (json!({"env": {"A": "${workspaceFolder}/s3cret"}}), "env"),
            (json!({"headers": {"A": "{file:~/s3cret}"}}), "headers"),
            (json!({"args": ["--key=${env:s3cret}"]}), "args"),
            (json!({"args": ["${s3cret}"]}), "args"),
            (json!({"args": ["--key", "$KEY"]}), "args"),
            (json!({"command": "$HOME/bin/s3cret"}), "command"),
            (json!({"url": "https://example.com/?k=$KEY&s3cret"}), "url"),
            (json!({"url": "https://example.com/?k=${s3cret}"}), "url"),
        ] {
            let mistake = standardize(&entry).unwrap_err();
            assert_eq!(mistake.key.as_deref(), Some(key));
            assert!(!mistake.message.contains("s3cret"), "{}", mistake.message);
        }
    }

    #[test]
    fn what_a_shell_or_the_server_expands_is_left_to_it() {
        for entry in [
            json!({"command": "sh", "args": ["-c", "serve ${A:-1}"], "env": {"B": "!echo ${C:?}"}}),
            json!({"args": ["postgres://me:a$B@db/", "--password=$a1"]}),
            json!({"args": ["--header", "Key:${A}"], "env": {"A": "${B} $C $$D"}}),
        ] {
            assert_eq!(standardize(&entry).unwrap(), entry);
        }
        assert_eq!(Vec::from_iter(names(&json!({"env": {"A": "${B} $C $$D"}}))), ["B", "C"]);
    }
}
