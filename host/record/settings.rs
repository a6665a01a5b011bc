//! What a thread keeps from run to run, until an argument changes it.

use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Usage;
use crate::git::Worktree;
use crate::leases::Mode;
use crate::{paths, sandbox};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ThreadSettings {
    pub backend: String,
    pub cwd: PathBuf,
    pub access: Mode,
    /// Besides `cwd`.
    pub resources: Vec<Resource>,
    pub worktree: Option<Worktree>,
    pub sandbox: sandbox::Level,
    pub mode: RunMode,
    pub approvals: Approvals,
    pub allowed_tools: Vec<String>,
    pub denied_tools: Vec<String>,
    pub budget: Budget,
    /// The model that was last named.
    pub model: Option<Model>,
    pub thought_level: Option<String>,
    pub setup: Option<String>,
    pub check: Option<String>,
    pub max_fixes: Option<u32>,
    pub target_branch: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Resource {
    pub key: String,
    #[serde(default)]
    pub mode: Mode,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Model {
    pub provider_id: String,
    pub model_id: String,
}

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema, clap::ValueEnum,
)]
#[serde(rename_all = "lowercase")]
pub enum RunMode {
    #[default]
    Build,
    Edit,
    Plan,
    Yolo,
    Auto,
}

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema, clap::ValueEnum,
)]
#[serde(rename_all = "lowercase")]
pub enum Approvals {
    #[default]
    Auto,
    Ask,
    Person,
}

/// It applies afresh to each run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Budget {
    pub max_tokens: Option<u64>,
    pub max_cost_usd: Option<f64>,
}

impl ThreadSettings {
    pub fn is_read_only(&self) -> bool {
        self.access == Mode::Shared || self.mode == RunMode::Plan
    }

    pub fn has_tool_lists(&self) -> bool {
        !(self.allowed_tools.is_empty() && self.denied_tools.is_empty())
    }

    /// Whether a thread that forgot these settings could do more than it may.
    pub fn is_restricted(&self) -> bool {
        self.is_read_only()
            || self.has_tool_lists()
            || self.sandbox > sandbox::Level::default()
            || self.approvals != Approvals::Auto
            || self.budget != Budget::default()
            || self.roots().iter().any(|root| root.mode == Mode::Shared)
    }

    /// `cwd`, then the other resources, each key once with the stronger of its modes.
    pub fn all_resources(&self) -> Vec<Resource> {
        let mut all = vec![Resource { key: paths::text(&self.cwd), mode: self.access }];
        for resource in &self.resources {
            match all.iter_mut().find(|known| known.key == resource.key) {
                Some(known) => known.mode = known.mode.max(resource.mode),
                None => all.push(resource.clone()),
            }
        }
        all
    }

    /// The resources that are paths.
    pub fn roots(&self) -> Vec<Resource> {
        let is_path = |resource: &Resource| Path::new(&resource.key).is_absolute();
        self.all_resources().into_iter().filter(is_path).collect()
    }
}

impl Budget {
    pub fn exceeded_by(&self, usage: &Usage) -> Option<String> {
        let (tokens, cost) = (usage.total_tokens, usage.cost_usd.unwrap_or_default());
        let over_tokens = self.max_tokens.filter(|cap| tokens > *cap);
        let over_cost = self.max_cost_usd.filter(|cap| cost > *cap);
        let over_tokens =
            over_tokens.map(|cap| format!("{tokens} tokens, over its maxTokens of {cap}"));
        let over =
            over_tokens.or(over_cost.map(|cap| format!("${cost}, over its maxCostUsd of {cap}")));
        over.map(|over| format!("the run used {over}; start a run with this threadId to go on"))
    }
}
