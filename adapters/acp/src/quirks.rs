//! What particular agents need, beyond the protocol.

use adapter_sdk::{ModelFailure, json, text};
use serde::Deserialize;

use crate::wire::Agent;

/// Agents that start in a mode which seldom asks: part of their name, and their mode that does.
const ASKING_MODES: [(&str, &str); 3] =
    [("codex", "read-only"), ("claude", "default"), ("goose", "approve")];

/// What `codex-acp` says only in the `_meta` of a `session_info_update`.
pub enum Trouble {
    Retrying(ModelFailure),
    /// The turn has failed, and its last message is the error.
    Failed,
}

#[derive(Deserialize)]
struct InfoUpdate {
    _meta: Meta,
}

#[derive(Deserialize)]
struct Meta {
    codex: Codex,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Codex {
    thread_status: Option<Status>,
    error: Option<CodexError>,
}

#[derive(Deserialize)]
struct Status {
    r#type: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct CodexError {
    message: String,
    additional_details: Option<String>,
    will_retry: bool,
}

pub fn asking_mode(agent: &Agent) -> Option<&'static str> {
    let name = agent.agent_info.as_ref()?.name.as_ref()?.to_lowercase();
    ASKING_MODES.iter().find(|(part, _)| name.contains(part)).map(|(_, mode)| *mode)
}

pub fn trouble(info_update: &str) -> Option<Trouble> {
    let Codex { thread_status, error } = json::parse::<InfoUpdate>(info_update)?._meta.codex;
    if thread_status.is_some_and(|status| status.r#type == "systemError") {
        return Some(Trouble::Failed);
    }
    let error = error.filter(|error| error.will_retry)?;
    let message = error.additional_details.unwrap_or(error.message);
    let status = text::http_status(&message);
    Some(Trouble::Retrying(ModelFailure::new(message, status).retrying(None)))
}
