//! Stored sessions, as both major versions know them.

use adapter_sdk::{Failure, FailureCode, Host, Model, Result, Session, json};
use serde::Deserialize;

use crate::api::{Api, first_line};
use crate::rules::Rule;
use crate::updates::Spent;

const MAX_ID_BYTES: usize = 128;

#[derive(Default)]
pub struct SessionInfo {
    pub id: String,
    /// Where its tools run.
    pub directory: String,
    /// Whether OpenCode 1 would take that for another directory.
    pub is_misread: bool,
    pub title: Option<String>,
    pub parent: Option<String>,
    pub agent: String,
    pub model: Option<ModelRef>,
    pub time: Times,
    pub spent: Option<Spent>,
    pub rules: Vec<Rule>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Times {
    pub created: u64,
    pub updated: Option<u64>,
    pub archived: Option<u64>,
}

/// A model, in each of the ways in which OpenCode spells one.
#[derive(Clone, Deserialize)]
pub struct ModelRef {
    #[serde(rename = "providerID")]
    provider: String,
    #[serde(alias = "modelID", alias = "model")]
    id: String,
    pub variant: Option<String>,
}

impl ModelRef {
    pub fn model(&self) -> Model {
        Model::new(&self.provider, &self.id)
    }
}

impl From<SessionInfo> for Session {
    fn from(info: SessionInfo) -> Self {
        let mut extra = json!({"archived": info.time.archived.is_some_and(|at_ms| at_ms > 0)});
        if let Some(parent) = info.parent {
            extra["parentThreadId"] = parent.into();
        }
        Self {
            thread_id: info.id,
            cwd: info.directory,
            title: info.title.filter(|title| !title.is_empty()),
            updated_at_ms: info.time.updated,
            extra: extra.to_string(),
        }
    }
}

/// The server answers an id of another shape with an internal error.
pub fn check_id(id: &str) -> Result<()> {
    if id.starts_with("ses") && id.len() <= MAX_ID_BYTES { Ok(()) } else { Err(unknown(id)) }
}

pub async fn get(api: &Api, id: &str) -> Result<SessionInfo> {
    check_id(id)?;
    match per_major!(api.major, sessions::get(api, id).await) {
        Err(Failure { code: FailureCode::NotFound, .. }) => Err(unknown(id)),
        result => result,
    }
}

/// An id that sorts among OpenCode's own, which begin with the time.
pub fn new_message_id(host: &Host) -> String {
    format!("msg_{:012x}{}", (host.now_ms() << 12) & 0xffff_ffff_ffff, host.unique_id())
}

fn unknown(id: &str) -> Failure {
    let id = first_line(id);
    Failure::not_found(format!("OpenCode has no session {id}; agent-recover lists those it has"))
}
