//! OpenCode's agents and their permission rules.
//!
//! The bridge makes every call ask. That outranks an agent's own rules, so those are applied here
//! when a request arrives.

use adapter_sdk::Model;
use serde::{Deserialize, Serialize};
use wildmatch::WildMatch;

/// OpenCode reads this at the end of a pattern as "with any arguments, or none".
pub const ANY_ARGUMENTS: &str = " *";

#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Action {
    Allow,
    Ask,
    Deny,
}

/// The last rule that matches wins.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct Rule {
    pub permission: String,
    pub pattern: String,
    pub action: Action,
}

pub struct Agent {
    pub name: String,
    /// Whether a run can have it as its own.
    pub is_primary: bool,
    pub model: Option<Model>,
    /// As they are without the bridge.
    pub rules: Vec<Rule>,
    /// Whether each of its calls comes to the bridge.
    pub always_asks: bool,
}

impl Agent {
    /// The rule by which OpenCode alone would have decided.
    pub fn rule(&self, permission: &str, pattern: &str) -> Option<&Rule> {
        let applies =
            |rule: &&Rule| matches(&rule.permission, permission) && matches(&rule.pattern, pattern);
        self.rules.iter().rfind(applies)
    }

    pub fn hides(&self, permission: &str) -> bool {
        hides(&self.rules, permission)
    }
}

impl Rule {
    /// A rule about every use of a permission.
    pub fn blanket(permission: &str, action: Action) -> Self {
        Self { permission: permission.into(), pattern: "*".into(), action }
    }

    pub fn hides(&self) -> bool {
        self.pattern == "*" && self.action == Action::Deny
    }
}

/// Whether the model is not even shown the tools that need this permission.
pub fn hides(rules: &[Rule], permission: &str) -> bool {
    rules.iter().rfind(|rule| matches(&rule.permission, permission)).is_some_and(Rule::hides)
}

/// OpenCode's wildcards: `*`, `?`, either slash, and [`ANY_ARGUMENTS`].
fn matches(pattern: &str, text: &str) -> bool {
    let (pattern, text) = (pattern.replace('\\', "/"), text.replace('\\', "/"));
    let fits = |pattern: &str| WildMatch::new(pattern).matches(&text);
    fits(&pattern) || pattern.strip_suffix(ANY_ARGUMENTS).is_some_and(fits)
}
