//! The command line and the settings that make Claude Code ask about everything.

use adapter_sdk::json::Lenient;
use adapter_sdk::{Result, SessionRequest, Value, json, paths, project};

use crate::{Claude, tools};

const PROTOCOL: [&str; 8] = [
    "--print",
    "--input-format=stream-json",
    "--output-format=stream-json",
    "--verbose",
    "--include-partial-messages",
    "--forward-subagent-text",
    "--permission-prompt-tool=stdio",
    "--permission-mode=manual",
];

const VARIABLES: [(&str, Option<&str>); 5] = [
    ("CLAUDE_CODE_EMIT_SESSION_STATE_EVENTS", Some("1")),
    // Otherwise a subagent or a command can begin a turn after the session has gone idle.
    ("CLAUDE_CODE_DISABLE_BACKGROUND_TASKS", Some("1")),
    ("CLAUDE_CODE_ADDITIONAL_DIRECTORIES_CLAUDE_MD", Some("1")),
    ("DISABLE_AUTOUPDATER", Some("1")),
    // It says that a process runs inside another session.
    ("CLAUDECODE", None),
];

pub const SHELL_VARIABLE: &str = "CLAUDE_CODE_SHELL";
const PROJECT_SETTINGS: [&str; 2] = [".claude/settings.json", ".claude/settings.local.json"];
const OWN_INSTRUCTIONS: [&str; 2] = ["CLAUDE.md", ".claude/CLAUDE.md"];
const MAX_SETTINGS_BYTES: u64 = 1 << 20;
const MAX_INSTRUCTION_BYTES: u64 = 64 << 10;

impl Claude {
    /// Gives what is to be added to the system prompt.
    pub(crate) async fn spawn(
        &self,
        request: &SessionRequest,
        mut arguments: Vec<String>,
    ) -> Result<Vec<String>> {
        let mut settings = self.settings();
        let mut instructions = Vec::new();
        // With `--print` there is no trust prompt, and a project's settings can run commands.
        if request.trusted {
            arguments.push("--setting-sources=user,project,local".into());
        } else {
            let folders = project::folders(&self.host, &request.cwd).await;
            arguments.push("--setting-sources=user".into());
            // That drops CLAUDE.md too. This brings it back, and nothing else of the folder's.
            arguments.extend(folders.iter().map(|folder| format!("--add-dir={folder}")));
            self.add_restrictions(&folders, &mut settings["permissions"]).await;
            instructions = self.other_instructions(&folders).await;
        }
        arguments.push(format!(
            "--tools={}",
            tools::offered(request, self.shell().is_some())?.join(",")
        ));
        self.start(&request.cwd, arguments, &settings)?;
        Ok(instructions)
    }

    pub(crate) fn spawn_without_session(&self) -> Result<()> {
        let arguments = ["--setting-sources=user", "--no-session-persistence", "--tools="];
        let directory = &self.host.environment().data_directory;
        self.start(directory, arguments.map(Into::into).into(), &self.settings())
    }

    /// The wrapper, under a name that Claude Code does not pass over.
    pub(crate) fn shell(&self) -> Option<String> {
        let wrapper = self.host.wrapper()?;
        let name = if wrapper.path.ends_with("/zsh") { "zsh" } else { "bash" };
        Some(paths::join(&wrapper.directory, name))
    }

    fn start(&self, cwd: &str, mut arguments: Vec<String>, settings: &Value) -> Result<()> {
        arguments.extend(PROTOCOL.map(Into::into));
        // One of the user's servers may be the bridge itself.
        arguments.extend(["--strict-mcp-config".into(), format!("--settings={settings}")]);
        self.is_started.set(true);
        self.host.spawn(cwd, arguments, &VARIABLES)
    }

    /// These beat the user's. So their `env` repeats the process's, which the user's would beat.
    fn settings(&self) -> Value {
        let mut variables: Value =
            VARIABLES.iter().filter_map(|(name, value)| Some((*name, (*value)?))).collect();
        let mut sandbox = json!({"autoAllowBashIfSandboxed": false});
        if let Some(shell) = self.shell() {
            variables[SHELL_VARIABLE] = shell.into();
            // Claude Code's own sandbox would start the wrapper where it cannot reach the bridge.
            sandbox["enabled"] = false.into();
        }
        let details = self.host.details(self.run.get());
        for (name, value) in details.confinement.iter().flat_map(|it| &it.variables) {
            variables[name] = value.as_str().into();
        }
        json!({
            // An `ask` rule beats every `allow` rule, and every subagent's own mode.
            "permissions": {"ask": ["*"], "deny": []},
            // A hook can rewrite a call that was approved, or approve one that is then denied.
            "disableAllHooks": true,
            "disableSkillShellExecution": true,
            // Memories lie outside the run's roots.
            "autoMemoryEnabled": false,
            "sandbox": sandbox,
            "env": variables,
        })
    }

    /// What a project forbids or wants asked runs no code, so it holds without trust.
    async fn add_restrictions(&self, folders: &[String], permissions: &mut Value) {
        let files = folders.iter().flat_map(|top| PROJECT_SETTINGS.map(|it| paths::join(top, it)));
        for file in files {
            let Ok(text) = self.host.read_file(&file, 0, MAX_SETTINGS_BYTES).await else {
                continue;
            };
            let Some(settings) = json::parse::<Value>(&text) else {
                let warning = format!("{file} is not JSON, so its permission rules do not apply");
                self.host.warn(self.run.get(), &warning);
                continue;
            };
            for kind in ["ask", "deny"] {
                let theirs = settings["permissions"][kind].items().iter();
                let rules = theirs.filter(|rule| rule.is_string()).chain(permissions[kind].items());
                permissions[kind] = rules.cloned().collect();
            }
        }
    }

    /// Claude Code reads AGENTS.md where there is no CLAUDE.md, but not from an added folder.
    async fn other_instructions(&self, folders: &[String]) -> Vec<String> {
        for folder in folders {
            for name in OWN_INSTRUCTIONS {
                if project::holds(&self.host, folder, name).await {
                    return Vec::new();
                }
            }
        }
        project::instructions(&self.host, folders, &["AGENTS.md"], MAX_INSTRUCTION_BYTES).await
    }
}
