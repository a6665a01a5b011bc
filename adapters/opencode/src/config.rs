//! The bridge's settings, laid over the user's own `OPENCODE_CONFIG_CONTENT`.
//!
//! The text is edited in place, as the order of its keys decides which permission rule wins.

use adapter_sdk::{Failure, Result};
use jsonc_parser::ParseOptions;
use jsonc_parser::cst::{CstInputValue, CstObject, CstRootNode};

use crate::rules::{Action, MARK, Overlay};

pub const VARIABLE: &str = "OPENCODE_CONFIG_CONTENT";

pub fn content(users: &str, overlay: &Overlay) -> Result<String> {
    // The parser's own message may quote the text, which can hold keys.
    let invalid = |place: String| {
        Failure::unavailable(format!("{VARIABLE} is not a JSON object{place}; correct or unset it"))
    };
    let root = CstRootNode::parse(users.trim_start_matches('\u{feff}'), &ParseOptions::default())
        .map_err(|error| invalid(format!(" at line {}", error.line_display())))?;
    let config = root.object_value_or_create().ok_or_else(|| invalid(String::new()))?;

    // Snapshots run git at every step, in a repository that a confined shell could tamper with.
    set_last(&config, "snapshot", false.into());
    // One refusal rejects all of a session's open requests, which would otherwise end its turn.
    set_last(&config.object_value_or_set("experimental"), "continue_loop_on_deny", true.into());
    for (agent, rules) in overlay {
        let permission =
            permissions(&config.object_value_or_set("agent").object_value_or_set(agent));
        for (name, action) in rules {
            let action = if *action == Action::Deny { "deny" } else { "ask" };
            set_last(&permission, &format!("{name}{MARK}"), action.into());
        }
    }
    Ok(root.to_string())
}

/// An agent's permissions as an object. A single word stands for a rule about everything.
fn permissions(agent: &CstObject) -> CstObject {
    let value = agent.get("permission").and_then(|property| property.value());
    let word = value.and_then(|value| value.as_string_lit()?.decoded_value().ok());
    let permission = agent.object_value_or_set("permission");
    if let Some(word) = word {
        permission.append("*", word.into());
    }
    permission
}

fn set_last(object: &CstObject, name: &str, value: CstInputValue) {
    if let Some(earlier) = object.get(name) {
        earlier.remove();
    }
    object.append(name, value);
}
