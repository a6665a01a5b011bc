//! Refuses arguments that are wrong, over a limit, or beyond what the backend can do.

use super::Spec;
use crate::error::{Code, Result, refuse};
use crate::plugins::Backend;
use crate::plugins::manifest::Capabilities;
use crate::record::Approvals;
use crate::runs::life::{Job, MAX_PROMPT_BYTES};
use crate::runs::requests::Start;
use crate::sandbox::Level;
use crate::settings::MAX_TIMEOUT_SECONDS;

const MAX_RESOURCES: usize = 64;
const MAX_TOOL_NAMES: usize = 256;
const MAX_DEPENDENCIES: usize = 64;
const MAX_LABEL_CHARS: usize = 120;
const MAX_FIXES: u32 = 20;
/// For keys, ids and names.
const MAX_WORD_BYTES: usize = 4096;
/// For command lines and commit messages.
const MAX_TEXT_BYTES: usize = 32 << 10;

/// Text for the agent: present, not blank, and within the limit.
pub fn check_text(name: &str, text: Option<String>) -> Result<String> {
    match text {
        Some(text) if text.len() > MAX_PROMPT_BYTES => {
            refuse!(
                InvalidParams,
                "{name} is over its limit of {} MiB; put the material in a file",
                MAX_PROMPT_BYTES >> 20
            )
        }
        Some(text) if !text.trim().is_empty() => Ok(text),
        _ => refuse!(InvalidParams, "{name} is required, and must not be blank"),
    }
}

pub fn take_job(request: &mut Start) -> Result<Job> {
    match (request.prompt.take(), request.goal.take()) {
        (None, None) if request.land && request.thread_id.is_some() => Ok(Job::Land),
        (Some(_), Some(_)) | (None, None) => {
            refuse!(InvalidParams, "give exactly one of prompt and goal, and not a blank one")
        }
        (None, goal) => check_text("goal", goal).map(Job::Goal),
        (prompt, None) => check_text("prompt", prompt).map(Job::Prompt),
    }
}

pub fn check_limits(request: &Start) -> Result<()> {
    let resources = request.resources.as_deref().unwrap_or_default();
    let tools = || request.tool_allowlist.iter().chain(&request.tool_denylist).flatten();
    let model = request.model.iter().flat_map(|model| [&model.provider_id, &model.model_id]);
    let texts: [(&str, usize, Vec<&String>); 10] = [
        ("a key of resources", MAX_WORD_BYTES, resources.iter().map(|it| &it.key).collect()),
        ("a name in toolAllowlist or toolDenylist", MAX_WORD_BYTES, tools().collect()),
        ("an id in model", MAX_WORD_BYTES, model.collect()),
        ("threadId", MAX_WORD_BYTES, request.thread_id.iter().collect()),
        ("thoughtLevel", MAX_WORD_BYTES, request.thought_level.iter().collect()),
        ("baseRef", MAX_WORD_BYTES, request.base_ref.iter().collect()),
        ("targetBranch", MAX_WORD_BYTES, request.target_branch.iter().collect()),
        ("setup", MAX_TEXT_BYTES, request.setup.iter().collect()),
        ("check", MAX_TEXT_BYTES, request.check.iter().collect()),
        ("commitMessage", MAX_TEXT_BYTES, request.commit_message.iter().collect()),
    ];
    for (name, limit, texts) in texts {
        if texts
            .iter()
            .any(|text| text.trim().is_empty() || text.len() > limit || text.contains('\0'))
        {
            refuse!(InvalidParams, "{name} must be 1 to {limit} bytes, not blank, with no NUL");
        }
    }
    let has_worktree = request.worktree || request.land;
    let mistakes = [
        (
            resources.len() > MAX_RESOURCES,
            format!("resources may have {MAX_RESOURCES} entries at most"),
        ),
        (
            tools().count() > MAX_TOOL_NAMES,
            format!("toolAllowlist and toolDenylist may have {MAX_TOOL_NAMES} names at most"),
        ),
        (
            request.after.len() > MAX_DEPENDENCIES,
            format!("after may name {MAX_DEPENDENCIES} runs at most"),
        ),
        (
            request.label.as_ref().is_some_and(|label| label.chars().count() > MAX_LABEL_CHARS),
            format!("label may have {MAX_LABEL_CHARS} characters at most"),
        ),
        (
            request.timeout.is_some_and(|seconds| !(1..=MAX_TIMEOUT_SECONDS).contains(&seconds)),
            format!("timeout must be from 1 to {MAX_TIMEOUT_SECONDS} seconds"),
        ),
        (
            request.max_fixes.is_some_and(|fixes| fixes > MAX_FIXES),
            format!("maxFixes must be from 0 to {MAX_FIXES}"),
        ),
        (
            request.max_cost_usd.is_some_and(|cap| cap < 0.0),
            "maxCostUsd must be above 0, or 0 for no cap".into(),
        ),
        (
            request.base_ref.is_some() && (!has_worktree || request.thread_id.is_some()),
            "baseRef is for a new worktree; set worktree, and leave threadId out".into(),
        ),
        (
            request.target_branch.is_some() && !has_worktree && request.thread_id.is_none(),
            "targetBranch is where a worktree's work lands; set land".into(),
        ),
        (
            request.commit_message.is_some() && !request.land,
            "commitMessage is for the commit that lands; set land".into(),
        ),
    ];
    let mistake = mistakes.into_iter().find(|(is_made, _)| *is_made);
    mistake.map_or(Ok(()), |(_, mistake)| Err(Code::InvalidParams.error(mistake)))
}

pub fn needs_more_than_a_prompt(spec: &Spec) -> bool {
    spec.job != Job::Land && needs(spec).iter().skip(1).any(|(is_needed, ..)| *is_needed)
}

pub fn check_capabilities(spec: &Spec, backend: &Backend) -> Result<()> {
    let offered = backend.capabilities();
    match needs(spec).into_iter().find(|(is_needed, offers, _)| *is_needed && !offers(&offered)) {
        Some((.., lack)) => refuse!(UnsupportedCapability, "{} {lack}", backend.name),
        None => Ok(()),
    }
}

/// Whether the run needs it, whether a backend has it, and what to say of one that has not.
type Need = (bool, fn(&Capabilities) -> bool, &'static str);

fn needs(spec: &Spec) -> [Need; 8] {
    let settings = &spec.settings;
    [
        (matches!(spec.job, Job::Prompt(_)), |it| it.prompt, "takes no prompts"),
        (
            matches!(spec.job, Job::Goal(_)),
            |it| it.durable_goal,
            "has no durable goals; use prompt",
        ),
        (
            settings.is_read_only() && settings.sandbox != Level::Agent,
            |it| it.read_only,
            "cannot promise a read-only run by itself; set sandbox",
        ),
        (
            settings.has_tool_lists(),
            |it| it.tool_policy != "none",
            "cannot enforce tool lists; leave them out",
        ),
        (
            settings.approvals != Approvals::Auto,
            |it| it.has_control("approve"),
            "never asks for approval",
        ),
        (
            settings.budget.max_tokens.is_some(),
            |it| it.usage == "exact",
            "reports no exact usage, so maxTokens cannot hold",
        ),
        (
            settings.budget.max_cost_usd.is_some(),
            |it| it.cost,
            "reports no cost as it goes, so maxCostUsd cannot hold",
        ),
        (
            !spec.attachments.is_empty(),
            |it| it.attachments,
            "takes no attachments; leave them out, or name the files in the prompt",
        ),
    ]
}
