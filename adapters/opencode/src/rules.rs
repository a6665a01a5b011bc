//! OpenCode's permission rules, and the overlay that makes each agent ask before it acts.
//!
//! Subagents do not inherit a session's `ask` rules, so the overlay goes into each agent's
//! configuration, where it comes last and wins. It restates which tools the agent's own rules
//! hide. Their finer denials are applied by [`Agent::denies`] when a request arrives.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use wildmatch::WildMatch;

/// Ends each permission name in an overlay. OpenCode reads it as "with any arguments", so the name
/// matches as before, yet it is a new key, which a merge puts after the user's.
pub const MARK: &str = " *";

/// For each agent, permission names and what to do about them, in order.
pub type Overlay = BTreeMap<String, Vec<(String, Action)>>;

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

#[derive(Clone, Deserialize)]
pub struct Agent {
    pub name: String,
    pub mode: String,
    pub hidden: Option<bool>,
    pub native: Option<bool>,
    permission: Vec<Rule>,
}

/// The overlay for an OpenCode whose user has hidden no tool and defined no agent.
pub fn stock_overlay() -> Overlay {
    let agent = |name: &str, usual: Action, unusual: Action, exceptions: &[&str]| {
        let exceptions = exceptions.iter().map(|name| (name.to_string(), unusual));
        (name.to_owned(), [("*".to_owned(), usual)].into_iter().chain(exceptions).collect())
    };
    let searches =
        ["grep", "glob", "list", "bash", "webfetch", "websearch", "read", "external_directory"];
    let primary_only = ["question", "plan_enter", "plan_exit", "todowrite"];
    Overlay::from([
        agent("build", Action::Ask, Action::Deny, &["plan_exit"]),
        agent("plan", Action::Ask, Action::Deny, &["plan_enter"]),
        agent("general", Action::Ask, Action::Deny, &primary_only),
        agent("explore", Action::Deny, Action::Ask, &searches),
    ])
}

/// The overlay that these agents need, unless the one that they have will do.
pub fn corrected_overlay(agents: &[Agent]) -> Option<Overlay> {
    let usable = || agents.iter().filter(|agent| !agent.is_internal());
    let correct = || usable().map(|agent| (agent.name.clone(), agent.overlay())).collect();
    usable().any(|agent| !agent.always_asks()).then(correct)
}

impl Agent {
    /// Whether the overlay is in force: nothing is allowed unasked, and no hidden tool is shown.
    pub fn always_asks(&self) -> bool {
        let catch_all = format!("*{MARK}");
        let start = self.permission.iter().rposition(|rule| rule.permission == catch_all);
        // OpenCode ends every list by opening its saved tool output, which file tools ask for anyway.
        let asks =
            |rule: &Rule| rule.action != Action::Allow || rule.permission == "external_directory";
        let keeps_hiding = |rule: &Rule| {
            let name = rule.permission.trim_end_matches(MARK);
            hides(self.own_rules(), name) == hides(self.permission.iter(), name)
        };
        start.is_some_and(|start| self.permission[start..].iter().all(asks))
            && self.permission.iter().all(keeps_hiding)
    }

    /// Whether OpenCode would have refused this by itself, had there been no overlay.
    pub fn denies(&self, permission: &str, pattern: &str) -> bool {
        let applies =
            |rule: &&Rule| matches(&rule.permission, permission) && matches(&rule.pattern, pattern);
        self.own_rules().rfind(applies).is_some_and(|rule| rule.action == Action::Deny)
    }

    /// Titles and summaries are written by agents that are given no tools.
    fn is_internal(&self) -> bool {
        self.native == Some(true) && self.hidden == Some(true)
    }

    fn own_rules(&self) -> impl DoubleEndedIterator<Item = &Rule> {
        self.permission.iter().filter(|rule| !rule.permission.ends_with(MARK))
    }

    fn overlay(&self) -> Vec<(String, Action)> {
        let mut overlay = vec![("*".to_owned(), Action::Ask)];
        for rule in self.own_rules() {
            overlay.retain(|(name, _)| *name != rule.permission);
            let action = if rule.hides() { Action::Deny } else { Action::Ask };
            overlay.push((rule.permission.clone(), action));
        }
        overlay
    }
}

impl Rule {
    pub fn hiding(permission: &str) -> Self {
        Self { permission: permission.into(), pattern: "*".into(), action: Action::Deny }
    }

    fn hides(&self) -> bool {
        self.pattern == "*" && self.action == Action::Deny
    }
}

fn hides<'a>(mut rules: impl DoubleEndedIterator<Item = &'a Rule>, permission: &str) -> bool {
    rules.rfind(|rule| matches(&rule.permission, permission)).is_some_and(Rule::hides)
}

/// OpenCode's wildcards: `*`, `?`, either slash, and a final ` *` that may match nothing.
fn matches(pattern: &str, text: &str) -> bool {
    let (pattern, text) = (pattern.replace('\\', "/"), text.replace('\\', "/"));
    let fits = |pattern: &str| WildMatch::new(pattern).matches(&text);
    fits(&pattern) || pattern.strip_suffix(MARK).is_some_and(fits)
}
