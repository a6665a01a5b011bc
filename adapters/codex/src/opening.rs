//! Starts or resumes a run's thread, and checks that it is as the run asked.

use std::collections::BTreeMap;

use adapter_sdk::futures::future::try_join;
use adapter_sdk::json::{Ignored, Lenient};
use adapter_sdk::{
    Failure, McpServer, Model, Opened, Report, Result, SessionRequest, ToolLists, Value, files,
    json, paths, project, rpc,
};
use serde::Deserialize;

use crate::frames::StoredThread;
use crate::sandbox::{self, PROFILE};
use crate::tools::{self, Commands};
use crate::{Codex, config, history};

const INSTRUCTION_FILES: [&str; 2] = ["AGENTS.override.md", "AGENTS.md"];
const DEFAULT_INSTRUCTION_BYTES: u64 = 32 << 10;

/// What stays the same for a run.
pub struct Setup {
    pub thread_id: String,
    pub cwd: String,
    pub model: Model,
    pub effort: Option<String>,
    pub takes_images: bool,
    pub commands: Commands,
    /// What `thread/start`, `thread/resume` and `thread/fork` all take.
    pub parameters: Value,
    /// By the names that Codex has for them.
    servers: BTreeMap<String, McpServer>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Started {
    pub thread: StoredThread,
    model: String,
    model_provider: String,
    reasoning_effort: Option<String>,
    approval_policy: Value,
    approvals_reviewer: Value,
    active_permission_profile: Value,
}

impl Setup {
    /// The tool's name in tool lists, and whether the host found it to be read-only.
    pub fn mcp_tool(&self, server: &str, tool: &str) -> (String, bool) {
        let known = self.servers.get(server);
        let is_read_only = known.is_some_and(|it| it.read_only_tools.iter().any(|it| it == tool));
        (format!("mcp__{}__{tool}", known.map_or(server, |it| &it.name)), is_read_only)
    }
}

impl Codex {
    pub(crate) fn setup(&self) -> Result<&Setup> {
        self.setup.get().ok_or_else(|| Failure::not_ready("no thread is open"))
    }

    pub(crate) async fn open_thread(&self, request: SessionRequest) -> Result<Opened> {
        let commands = Commands::of(&request)?;
        let (survey, profile) = try_join(self.survey(), self.profile(commands)).await?;
        let mut parameters = self.parameters(&request, commands, profile, &survey.config)?;
        if let Some(Model { provider, id }) = &request.model {
            parameters["modelProvider"] = provider.as_str().into();
            parameters["model"] = id.as_str().into();
        }
        let started = match &request.thread_id {
            Some(thread_id) => self.resume(thread_id, &parameters).await?,
            None => self.create(&request, &parameters, &survey.config).await?,
        };
        check_policy(&started, &parameters)?;
        let Started { thread, model, model_provider, reasoning_effort, .. } = started;
        if !request.maintenance {
            survey.check_login(Some(&model_provider))?;
            self.report_unseen(&request).await;
        }
        let effort = request.thought_level.as_ref().map(|level| survey.effort(&model, level));
        let name = |server: &McpServer| config::server_name(server, &survey.config);
        let setup = Setup {
            thread_id: thread.id,
            cwd: request.cwd,
            takes_images: survey.takes_images(&model),
            model: Model::new(model_provider, model),
            effort: effort.transpose()?,
            commands,
            parameters,
            servers: request.mcp_servers.into_iter().map(|it| (name(&it), it)).collect(),
        };
        let setup = self.setup.get_or_init(|| setup);
        Ok(Opened {
            model: Some(setup.model.clone()),
            thought_level: setup.effort.clone().or(reasoning_effort),
            priced: Some(false),
            ..Opened::new(&setup.thread_id)
        })
    }

    fn parameters(
        &self,
        request: &SessionRequest,
        commands: Commands,
        profile: Option<Value>,
        user: &Value,
    ) -> Result<Value> {
        let details = self.host.details(self.run.get());
        let mut parameters = json!({
            "cwd": request.cwd,
            // Under any other policy, a command that stays in the sandbox is not asked for.
            "approvalPolicy": "untrusted",
            "approvalsReviewer": "user",
            "config": config::overrides(request, commands, details.confinement.as_ref(), user)?,
        });
        if let Some(mut profile) = profile {
            sandbox::keep_denials(&mut profile, user, &request.cwd);
            parameters["config"]["permissions"] = json!({PROFILE: profile});
            parameters["config"]["default_permissions"] = PROFILE.into();
            parameters["permissions"] = PROFILE.into();
            parameters["runtimeWorkspaceRoots"] = json!([]);
        } else {
            // A fork is stored with it, and its owner may resume that in Codex itself.
            parameters["sandbox"] =
                if request.maintenance { "read-only" } else { "danger-full-access" }.into();
        }
        Ok(parameters)
    }

    async fn create(
        &self,
        request: &SessionRequest,
        shared: &Value,
        user: &Value,
    ) -> Result<Started> {
        let mut instructions = Vec::from_iter(user["developer_instructions"].some_text());
        if !request.trusted {
            let others = user["project_doc_fallback_filenames"].items().iter().map(Value::text);
            let names: Vec<&str> = INSTRUCTION_FILES.into_iter().chain(others).collect();
            let limit = user["project_doc_max_bytes"].as_u64().unwrap_or(DEFAULT_INSTRUCTION_BYTES);
            let folders = project::folders(&self.host, &request.cwd).await;
            instructions.extend(project::instructions(&self.host, &folders, &names, limit).await);
        }
        instructions.extend(self.host.details(self.run.get()).notice.clone());
        let mut parameters = shared.clone();
        if !instructions.is_empty() {
            parameters["developerInstructions"] = instructions.join("\n\n").into();
        }
        let started: Started = self.peer.call("thread/start", parameters).await.map_err(refusal)?;
        let name = json!({"threadId": started.thread.id, "name": request.title});
        drop(self.peer.call::<Ignored>("thread/name/set", name));
        Ok(started)
    }

    /// Given any override, Codex may fall back on its default provider: another company's model.
    async fn resume(&self, thread_id: &str, shared: &Value) -> Result<Started> {
        let stored = history::read(&self.peer, thread_id).await?;
        let mut parameters = shared.clone();
        if parameters["model"].is_null() {
            parameters["modelProvider"] = stored.model_provider.into();
            parameters["model"] = stored.model.into();
        }
        parameters["threadId"] = stored.id.into();
        parameters["excludeTurns"] = true.into();
        self.peer.call("thread/resume", parameters).await.map_err(refusal)
    }

    async fn report_unseen(&self, request: &SessionRequest) {
        let rules = paths::join(self.host.path("home").unwrap_or_default(), "rules");
        let has_rules = !files::entries(&self.host, &rules).await.unwrap_or_default().is_empty();
        for (applies, calls) in [
            (has_rules || request.trusted, "commands that an `allow` rule of Codex's matches"),
            (request.trusted, "read-only tools of the project's own MCP servers"),
            (!request.mcp_servers.is_empty(), "reading the resources of MCP servers"),
            (ToolLists::of(request).admits(tools::SUBAGENT), "starting a subagent"),
        ] {
            if applies {
                self.host.report(self.run.get(), Report::Unseen(calls.into()));
            }
        }
    }
}

/// An administrator's requirements replace what they rule out.
fn check_policy(started: &Started, asked: &Value) -> Result<()> {
    let has_profile = asked["permissions"].is_null()
        || started.active_permission_profile["id"] == asked["permissions"];
    if has_profile
        && started.approval_policy == asked["approvalPolicy"]
        && started.approvals_reviewer == asked["approvalsReviewer"]
    {
        return Ok(());
    }
    Err(Failure::unavailable(
        "Codex did not take the run's approval policy or permission profile, so it gets no \
         prompt: update Codex, or look at its requirements.toml",
    ))
}

fn refusal(error: rpc::Error) -> Failure {
    let message = format!("Codex: {}", error.describe());
    if message.contains("Model provider") {
        Failure::model_not_ready(message)
    } else if message.contains("MCP servers failed") {
        Failure::unavailable(message)
    } else if message.contains("active writer") {
        Failure::not_ready(format!("{message}; close the thread where it is open"))
    } else {
        error.into()
    }
}
