//! Makes a request into a spec, or refuses it. Planning changes nothing.

pub mod attachments;
mod equipment;
pub mod mcp_servers;
pub mod output;
mod place;
mod spec;
pub mod validation;

use std::sync::Arc;

pub use equipment::Equipment;
pub use place::directory;
pub use spec::{
    LandingSpec, Spec, absent_worktree_claim, resource_claims, thread_claim, worktree_claim,
};

use super::life::Job;
use super::requests::Start;
use super::{Bridge, new_id};
use crate::config::Config;
use crate::error::{Code, Result, refuse};
use crate::landing::Target;
use crate::plugins::Catalog;
use crate::record::{RunMode, ThreadSettings};
use crate::sandbox::{self, Level};
use crate::settings::Settings;
use crate::{clock, process, text};

const MAX_SUBJECT_CHARS: usize = 72;

pub async fn equip(bridge: &Arc<Bridge>, request: Start, job: Job) -> Result<Equipment> {
    validation::check_limits(&request)?;
    // The sandbox's first trial is then over by the time that the run needs it.
    let likely = request.sandbox.map_or(bridge.settings.sandbox, |_| Level::of(request.sandbox));
    tokio::spawn(sandbox::available(likely));
    let catalog = bridge.plugins.catalog().await?;
    let spec = plan(bridge, &catalog, request, job).await?;
    Equipment::gather(bridge, catalog, spec).await
}

async fn plan(
    bridge: &Arc<Bridge>,
    catalog: &Catalog,
    mut request: Start,
    job: Job,
) -> Result<Spec> {
    let (run_id, created_at_ms) = (new_id("run"), clock::now_ms());
    let is_detached = detaches(request.detach, &job, &bridge.settings)?;
    let config = catalog.config.clone()?;
    let mut place = place::find(bridge, catalog, &request, &job).await?;
    let is_new = place.thread_id.is_none();
    if is_new && (request.worktree || request.land) {
        place.plan_worktree(bridge, request.base_ref.as_deref(), &run_id).await?;
    }
    if let Some(resources) = request.resources.take() {
        place.set_resources(resources)?;
    }
    let (mut settings, named_run) = (place.settings, place.named_run);
    let has_commands = request.setup.is_some() || request.check.is_some();
    apply_arguments(&mut settings, &request, &bridge.settings, place.is_known);
    apply_project(&mut settings, &config);

    let mut after = Vec::new();
    for name in &request.after {
        after.push(bridge.registry.find(name).await?.run_id);
    }
    let (label, mcp_servers) =
        named_run.map(|run| (run.label, run.mcp_servers)).unwrap_or_default();
    let attachments =
        attachments::locate(&request.attachments, &place.source, &bridge.settings.home);
    let mut spec = Spec {
        run_id,
        label: request.label.or(label),
        created_at_ms,
        job,
        thread_id: place.thread_id,
        settings,
        timeout_seconds: request.timeout.unwrap_or(bridge.settings.timeout_seconds),
        after,
        mcp_servers: request.mcp_servers.unwrap_or(mcp_servers),
        output_schema: request.output_schema.map(output::read_schema).transpose()?,
        attachments: attachments.await?,
        landing: None,
        is_detached,
    };
    if matches!(spec.job, Job::Goal(_)) && spec.settings.mode == RunMode::Plan {
        refuse!(InvalidParams, "a goal cannot run in mode plan; use a prompt");
    }
    if has_commands && !spec.runs_commands() {
        refuse!(InvalidParams, "a read-only run takes setup and check only with sandbox: true");
    }
    if request.land {
        spec.landing = Some(plan_landing(bridge, &spec, request.commit_message).await?);
    }
    Ok(spec)
}

/// A worker inherits the default with the environment, but nothing of its may outlive its lease.
fn detaches(asked: Option<bool>, job: &Job, own: &Settings) -> Result<bool> {
    let is_managed = !process::lineage::own().is_empty();
    if is_managed && asked == Some(true) {
        refuse!(
            RecursionLimit,
            "this bridge was started by an agent that a bridge manages, so its runs end with that \
             agent's; leave detach out"
        );
    }
    Ok(asked.unwrap_or(own.detaches && !is_managed && *job != Job::Adopt))
}

/// A thread keeps each setting until an argument changes it.
fn apply_arguments(thread: &mut ThreadSettings, request: &Start, own: &Settings, is_known: bool) {
    fn set<T: Clone>(setting: &mut T, argument: &Option<T>) {
        argument.iter().for_each(|value| setting.clone_from(value));
    }
    fn set_some<T: Clone>(setting: &mut Option<T>, argument: &Option<T>) {
        *setting = argument.clone().or(setting.take());
    }
    set(&mut thread.access, &request.workspace_access);
    set(&mut thread.mode, &request.mode);
    set(&mut thread.approvals, &request.approvals);
    set(&mut thread.allowed_tools, &request.tool_allowlist);
    set(&mut thread.denied_tools, &request.tool_denylist);
    set(&mut thread.budget.max_tokens, &request.max_tokens.map(|cap| (cap > 0).then_some(cap)));
    set(
        &mut thread.budget.max_cost_usd,
        &request.max_cost_usd.map(|cap| (cap > 0.0).then_some(cap)),
    );
    set_some(&mut thread.model, &request.model);
    set_some(&mut thread.thought_level, &request.thought_level);
    set_some(&mut thread.setup, &request.setup);
    set_some(&mut thread.check, &request.check);
    set_some(&mut thread.max_fixes, &request.max_fixes);
    set_some(&mut thread.target_branch, &request.target_branch);
    thread.sandbox = match (request.sandbox, own.sandbox) {
        (Some(_), _) => Level::of(request.sandbox),
        (None, own) if !is_known || own == Level::Agent => own,
        (None, _) => thread.sandbox,
    };
}

fn apply_project(thread: &mut ThreadSettings, config: &Config) {
    if let Some(worktree) = &thread.worktree {
        let project = config.project(&worktree.repository);
        thread.setup = thread.setup.take().or(project.setup);
        thread.check = thread.check.take().or(project.check);
    }
}

async fn plan_landing(
    bridge: &Bridge,
    spec: &Spec,
    message: Option<String>,
) -> Result<LandingSpec> {
    let settings = &spec.settings;
    let Some(worktree) = settings.worktree.as_ref().filter(|_| !settings.is_read_only()) else {
        refuse!(InvalidParams, "a read-only run cannot land; set workspaceAccess or mode");
    };
    let branch = settings.target_branch.as_deref().or(worktree.default_target());
    let target = Target::choose(&worktree.repository, branch).await;
    let target = target.map_err(|cause| Code::InvalidParams.error(cause))?;
    let lists_subjects = message.is_none();
    let message = match (message.or(spec.label.clone()), &spec.job, &spec.thread_id) {
        (Some(message), ..) => message,
        (None, Job::Prompt(task) | Job::Goal(task), _) => subject(task),
        (None, _, thread_id) => {
            let first =
                bridge.journal.first_prompt(thread_id.as_deref().unwrap_or_default()).await?;
            subject(first.as_ref().unwrap_or(&worktree.branch))
        }
    };
    Ok(LandingSpec { target, message, lists_subjects })
}

/// A task's first line, as a title.
pub fn subject(task: &str) -> String {
    text::clip(task.trim().lines().next().unwrap_or_default(), MAX_SUBJECT_CHARS)
}
