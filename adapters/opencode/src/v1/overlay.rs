//! The overlay that makes each of OpenCode 1's agents ask before it acts.
//!
//! Subagents do not inherit a session's `ask` rules, so the plugin puts the overlay into each
//! agent's configuration, where it comes last and wins. It restates which tools the agent's own
//! rules hide.

use std::collections::BTreeMap;

use serde::Deserialize;

use crate::api::Api;
use crate::rules::{ANY_ARGUMENTS, Action, Agent, Rule, hides};
use crate::sessions::ModelRef;

/// Ends each permission name in an overlay. The name matches as before, yet it is a new key, which
/// comes after the user's.
const MARK: &str = ANY_ARGUMENTS;

/// For each agent, marked permission names and what to do about them, in order.
pub type Overlay = BTreeMap<String, Vec<(String, Action)>>;

#[derive(Deserialize)]
pub struct ListedAgent {
    name: String,
    mode: String,
    hidden: Option<bool>,
    native: Option<bool>,
    model: Option<ModelRef>,
    permission: Vec<Rule>,
}

/// The overlay for an OpenCode whose user has hidden no tool and defined no agent.
pub fn stock() -> Overlay {
    let agent = |name: &str, usual: Action, unusual: Action, exceptions: &[&str]| {
        let exceptions = exceptions.iter().map(|name| (marked(name), unusual));
        (name.to_owned(), [(marked("*"), usual)].into_iter().chain(exceptions).collect())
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

/// The overlay that the server's agents need, unless the one that they have will do.
pub async fn corrected(api: &Api) -> Option<Overlay> {
    // A broken configuration is reported by the first run that needs it.
    let agents: Vec<ListedAgent> = api.get("/agent").await.ok()?;
    let usable = || agents.iter().filter(|agent| !agent.is_internal());
    let correct = || usable().map(|agent| (agent.name.clone(), agent.overlay())).collect();
    usable().any(|agent| !agent.always_asks()).then(correct)
}

impl From<ListedAgent> for Agent {
    fn from(listed: ListedAgent) -> Self {
        Self {
            is_primary: listed.mode != "subagent" && listed.hidden != Some(true),
            model: listed.model.as_ref().map(ModelRef::model),
            rules: listed.own_rules(),
            always_asks: listed.always_asks(),
            name: listed.name,
        }
    }
}

impl ListedAgent {
    /// Whether the overlay is in force: nothing is allowed unasked, and no hidden tool is shown.
    fn always_asks(&self) -> bool {
        let (all, own) = (&self.permission, self.own_rules());
        let start = all.iter().rposition(|rule| rule.permission == marked("*"));
        // OpenCode ends every list by opening its saved tool output, which file tools ask for anyway.
        let asks =
            |rule: &Rule| rule.action != Action::Allow || rule.permission == "external_directory";
        let keeps_hiding = |rule: &Rule| {
            let name = rule.permission.trim_end_matches(MARK);
            hides(&own, name) == hides(all, name)
        };
        start.is_some_and(|start| all[start..].iter().all(asks)) && all.iter().all(keeps_hiding)
    }

    /// Titles and summaries are written by agents that are given no tools.
    fn is_internal(&self) -> bool {
        self.native == Some(true) && self.hidden == Some(true)
    }

    fn own_rules(&self) -> Vec<Rule> {
        self.permission.iter().filter(|rule| !rule.permission.ends_with(MARK)).cloned().collect()
    }

    fn overlay(&self) -> Vec<(String, Action)> {
        let mut overlay = vec![(marked("*"), Action::Ask)];
        for rule in self.own_rules() {
            let name = marked(&rule.permission);
            overlay.retain(|(earlier, _)| *earlier != name);
            overlay.push((name, if rule.hides() { Action::Deny } else { Action::Ask }));
        }
        overlay
    }
}

fn marked(permission: &str) -> String {
    format!("{permission}{MARK}")
}
