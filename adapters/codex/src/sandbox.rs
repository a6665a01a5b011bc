//! The run's plan as a permission profile of Codex's own, which its sandbox enforces.

use adapter_sdk::json::Lenient;
use adapter_sdk::{Failure, Plan, Report, Result, Root, Value, json, paths, text};

use crate::Codex;
use crate::tools::Commands;

pub const PROFILE: &str = "coder-mcp-bridge";
/// Unless these are named, Codex makes them in a writable root for the time of each command.
const PLACEHOLDERS: [&str; 4] = [".git", ".codex", ".agents", ".aws"];
const PROJECT: &str = ":workspace_roots";

impl Codex {
    /// `None` when Codex is to confine nothing.
    pub(crate) async fn profile(&self, commands: Commands) -> Result<Option<Value>> {
        let (run, details) = (self.run.get(), self.host.details(self.run.get()));
        let confinement = details.confinement.as_ref().filter(|it| !it.outer_sandbox);
        let plan = match (commands, confinement.and_then(|it| it.plan.as_ref())) {
            (Commands::Any, None) | (Commands::None, _) => return Ok(None),
            (Commands::Any, plan) => plan,
            (Commands::Reads | Commands::PlainReads, _) => None,
        };
        if let Err(cause) = self.try_sandbox().await {
            let cause =
                format!("Codex's own sandbox does not work here ({})", text::excerpt(&cause));
            if plan.is_none() {
                return Err(Failure::unsupported(format!(
                    "{cause}, and Codex reads only through commands, so this run could not be \
                     kept from writing; install bubblewrap, or use another backend"
                )));
            }
            self.host.report(run, Report::Unconfined(cause));
            return Ok(None);
        }
        let seal = paths::join(&self.host.environment().data_directory, "seal");
        if self.host.read_file(&seal, 0, 1).await.is_err() {
            self.host.write_file(&seal, "").await?;
        }
        Ok(Some(render(plan, &details.roots, &seal)))
    }

    async fn try_sandbox(&self) -> std::result::Result<(), String> {
        let cwd = &self.host.environment().data_directory;
        let trial = json!({"command": ["true"], "permissionProfile": ":read-only", "cwd": cwd});
        match self.peer.call::<Value>("command/exec", trial).await {
            Ok(result) if result["exitCode"] == 0 => Ok(()),
            Ok(result) => Err(result["stderr"].text().trim().into()),
            Err(error) => Err(error.describe()),
        }
    }
}

/// Adds what the user's own profile keeps from being read.
pub fn keep_denials(profile: &mut Value, user: &Value, cwd: &str) {
    let rules = &user["permissions"][user["default_permissions"].text()]["filesystem"];
    for (base, rules) in [(None, rules), (Some(cwd), &rules[PROJECT])] {
        let denials = rules.as_object().into_iter().flatten();
        for (path, _) in denials.filter(|(_, access)| matches!(access.text(), "deny" | "none")) {
            let path = base.map_or_else(|| path.clone(), |base| paths::join(base, path));
            profile["filesystem"][path] = "deny".into();
        }
    }
}

/// With no plan, nothing is writable and there is no network.
fn render(plan: Option<&Plan>, roots: &[Root], seal: &str) -> Value {
    let mut rules = json!({"/": "read"});
    if let Some(plan) = plan {
        let folders =
            roots.iter().filter(|root| root.writable && plan.writable.contains(&root.path));
        let inside =
            folders.flat_map(|root| PLACEHOLDERS.map(|name| paths::join(&root.path, name)));
        inside.chain(plan.writable.clone()).for_each(|path| rules[path] = "write".into());
        plan.read_only.iter().for_each(|path| rules[path] = "read".into());
    }
    // Codex runs a command outside its sandbox if an `allow` rule matches it, or if it was approved
    // and then failed inside. It does neither where that would lift a denial.
    rules[seal] = "deny".into();
    // It still makes all but the denials writable for an approved command that says
    // `require_escalated`, which the request for approval does not show. It does not while a
    // denial has no meaning, as this one has none in a thread with no workspace roots.
    rules[PROJECT] = json!({".seal": "deny"});
    json!({"filesystem": rules, "network": {"enabled": plan.is_some()}})
}
