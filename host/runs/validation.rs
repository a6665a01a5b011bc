//! Refuses arguments that are wrong, over a limit, or beyond what the backend can do.

use super::requests::{Approvals, RunMode, Start};
use super::turns::MAX_PROMPT_BYTES;
use crate::error::{Code, Result, refuse};
use crate::plugins::Backend;
use crate::settings::MAX_TIMEOUT_SECONDS;

const MAX_RESOURCES: usize = 64;
const MAX_TOOL_NAMES: usize = 256;
const MAX_LABEL_CHARS: usize = 120;
/// For keys, ids and names.
const MAX_WORD_BYTES: usize = 4096;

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

pub fn take_prompt(request: &mut Start) -> Result<String> {
    match (request.prompt.take(), request.goal.take()) {
        (Some(_), Some(_)) | (None, None) => {
            refuse!(InvalidParams, "give exactly one of prompt and goal")
        }
        (None, Some(_)) if request.mode == Some(RunMode::Plan) => {
            refuse!(InvalidParams, "a goal cannot run in mode plan; use a prompt")
        }
        (None, goal) => check_text("goal", goal),
        (prompt, None) => check_text("prompt", prompt),
    }
}

pub fn check_limits(request: &mut Start) -> Result<()> {
    // Models fill optional arguments with empty strings.
    let Start { cwd, thread_id, backend, label, thought_level, base_ref, .. } = request;
    for optional in [cwd, thread_id, backend, label, thought_level, base_ref] {
        optional.take_if(|word| word.is_empty());
    }
    let resources = request.resources.as_deref().unwrap_or_default();
    let tools = || request.tool_allowlist.iter().chain(&request.tool_denylist);
    let model = request.model.iter().flat_map(|model| [&model.provider_id, &model.model_id]);
    let is_word = |word: &String| {
        !word.trim().is_empty() && word.len() <= MAX_WORD_BYTES && !word.contains('\0')
    };
    let named_words: [(&str, Vec<&String>); 6] = [
        ("a key of resources", resources.iter().map(|resource| &resource.key).collect()),
        ("a name in toolAllowlist or toolDenylist", tools().collect()),
        ("an id in model", model.collect()),
        ("threadId", request.thread_id.iter().collect()),
        ("thoughtLevel", request.thought_level.iter().collect()),
        ("baseRef", request.base_ref.iter().collect()),
    ];
    if let Some((name, _)) =
        named_words.iter().find(|(_, words)| !words.iter().copied().all(is_word))
    {
        refuse!(
            InvalidParams,
            "{name} must be 1 to {MAX_WORD_BYTES} bytes, not blank, with no NUL"
        );
    }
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
            request.label.as_ref().is_some_and(|label| label.chars().count() > MAX_LABEL_CHARS),
            format!("label may have {MAX_LABEL_CHARS} characters at most"),
        ),
        (
            request.timeout.is_some_and(|seconds| !(1..=MAX_TIMEOUT_SECONDS).contains(&seconds)),
            format!("timeout must be from 1 to {MAX_TIMEOUT_SECONDS} seconds"),
        ),
        (request.max_tokens == Some(0), "maxTokens must be above 0".into()),
        (request.max_cost_usd.is_some_and(|cap| cap <= 0.0), "maxCostUsd must be above 0".into()),
        (
            request.base_ref.is_some() && (!request.worktree || request.thread_id.is_some()),
            "baseRef is for a new worktree; set worktree, and leave threadId out".into(),
        ),
    ];
    let mistake = mistakes.into_iter().find(|(is_made, _)| *is_made);
    mistake.map_or(Ok(()), |(_, mistake)| Err(Code::InvalidParams.error(mistake)))
}

pub fn check_capabilities(
    request: &Start,
    is_goal: bool,
    needs_read_only: bool,
    backend: &Backend,
) -> Result<()> {
    let offered = backend.capabilities();
    let has_tool_lists = !(request.tool_allowlist.is_empty() && request.tool_denylist.is_empty());
    let needs = [
        (!is_goal, offered.prompt, "takes no prompts"),
        (is_goal, offered.durable_goal, "has no durable goals; use prompt"),
        (
            needs_read_only,
            offered.read_only,
            "cannot promise a read-only run by itself; set sandbox",
        ),
        (
            has_tool_lists,
            offered.tool_policy != "none",
            "cannot enforce tool lists; leave them out",
        ),
        (
            request.approvals == Some(Approvals::Ask),
            offered.has_control("approve"),
            "never asks for approval",
        ),
        (
            request.max_tokens.is_some(),
            offered.usage == "exact",
            "reports no exact usage, so maxTokens cannot hold",
        ),
        (
            request.max_cost_usd.is_some(),
            offered.cost,
            "reports no cost as it goes, so maxCostUsd cannot hold",
        ),
    ];
    match needs.into_iter().find(|(is_needed, is_offered, _)| *is_needed && !is_offered) {
        Some((_, _, lack)) => refuse!(UnsupportedCapability, "{} {lack}", backend.name),
        None => Ok(()),
    }
}
