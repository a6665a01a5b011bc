//! Whether a rule of Claude Code's own singles a call out, so that it would have asked anyway.

use adapter_sdk::json::Lenient;
use adapter_sdk::{ToolLists, text};

use crate::frames::Ask;
use crate::tools::{self, Kind};

/// Words that can stand before a command's name.
const PREFIXES: [&str; 14] = [
    "!", "command", "do", "elif", "else", "env", "exec", "if", "nohup", "sudo", "then", "time",
    "until", "while",
];
/// The host knows the run's roots, and Claude Code does not.
const OUTSIDE: &str = "outside the allowed working directories";

/// The rule in words. `rules` are the `ask` rules that name more than a tool.
pub fn singling_out(ask: &Ask, rules: &[String]) -> Option<String> {
    // Of a command with several parts, Claude Code reports one reason, which may be another.
    let command = ask.input["command"].text();
    if let Some(rule) = rules.iter().find(|rule| ask.tool_name == "Bash" && covers(rule, command)) {
        return Some(rule.clone());
    }
    match ask.decision_reason_type.as_deref()? {
        "safetyCheck" => {
            let reason = ask.decision_reason.as_deref().unwrap_or("a safety check");
            (!reason.contains(OUTSIDE)).then(|| text::excerpt(reason))
        }
        // It does not say which rule. `Read` and `Edit` rules cover all tools of their kind.
        "rule" if ask.matched_ask_rule.is_some() => {
            let family = match tools::kind(&ask.tool_name) {
                Some(Kind::Search) => "Read",
                Some(Kind::Write) => "Edit",
                _ => &ask.tool_name,
            };
            let rules = rules.iter().map(String::as_str).filter(|rule| rule.starts_with(family));
            Some(text::excerpt(&format!("ask: [{}]", rules.collect::<Vec<_>>().join(", "))))
        }
        _ => None,
    }
}

/// Quotes are not followed, so in doubt a rule applies.
fn covers(rule: &str, command: &str) -> bool {
    let pattern = rule.strip_prefix("Bash(").and_then(|rest| rest.strip_suffix(')'));
    let Some(pattern) = pattern.filter(|pattern| *pattern != "*") else { return false };
    let stem = pattern.strip_suffix(":*").or_else(|| pattern.strip_suffix(" *"));
    let patterns = stem.map_or(vec![pattern.into()], |stem| vec![stem.into(), format!("{stem} *")]);
    command.split(|letter| ";&|(){}`\n".contains(letter)).any(|part| {
        let words = part.split_whitespace();
        let words = words.skip_while(|word| PREFIXES.contains(word) || word.contains('='));
        let part = words.collect::<Vec<_>>().join(" ");
        patterns.iter().any(|pattern: &String| ToolLists::matches(pattern, &part))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rule_covers_any_part_of_a_command() {
        for rule in ["Bash(git push*)", "Bash(git push:*)", "Bash(git push *)"] {
            for command in ["git push", "git add . && A=1 git  push -f | cat", "echo $(git push)"] {
                assert!(covers(rule, command), "{rule} {command}");
            }
            assert!(!covers(rule, "git commit -m 'git push'"), "{rule}");
        }
        assert!(!covers("Bash(rm *)", "git rm a; rmdir b") && !covers("Bash(*)", "ls"));
    }
}
