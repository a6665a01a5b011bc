//! All that was asked of a run, as plain data that another process could carry out.

use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::git::Worktree;
use crate::landing::Target;
use crate::leases::{Claim, Mode};
use crate::record::ThreadSettings;
use crate::runs::life::Job;
use crate::{clock, sandbox};

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Spec {
    pub run_id: String,
    pub label: Option<String>,
    pub created_at_ms: u64,
    pub job: Job,
    /// The session to resume.
    pub thread_id: Option<String>,
    pub settings: ThreadSettings,
    pub timeout_seconds: u64,
    /// The ids of the runs that must complete first.
    pub after: Vec<String>,
    pub mcp_servers: Vec<String>,
    pub output_schema: Option<Value>,
    pub attachments: Vec<PathBuf>,
    pub landing: Option<LandingSpec>,
    pub is_detached: bool,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct LandingSpec {
    pub target: Target,
    pub message: String,
    /// Nobody gave a message, so the agent's own commit subjects go below it.
    pub lists_subjects: bool,
}

impl Spec {
    /// Its session is opened, but takes no turn.
    pub fn is_maintenance(&self) -> bool {
        matches!(self.job, Job::Adopt | Job::Compact(_))
    }

    /// The timeout counts from the call or, with `after`, from when those runs have completed.
    pub fn time_left(&self) -> Duration {
        let spent_ms = clock::now_ms().saturating_sub(self.created_at_ms);
        let spent = Duration::from_millis(if self.after.is_empty() { spent_ms } else { 0 });
        Duration::from_secs(self.timeout_seconds).saturating_sub(spent)
    }

    pub fn setup(&self) -> Option<&str> {
        self.settings.setup.as_deref().filter(|_| self.runs_commands())
    }

    pub fn check(&self) -> Option<&str> {
        self.settings.check.as_deref().filter(|_| self.runs_commands())
    }

    pub fn runs_commands(&self) -> bool {
        let has_shell =
            !self.settings.is_read_only() || self.settings.sandbox == sandbox::Level::Agent;
        has_shell && !self.is_maintenance()
    }
}

/// `cwd` first. A worktree is leased whole, and need not exist yet.
pub fn resource_claims(settings: &ThreadSettings) -> Vec<Claim> {
    let resources = settings.all_resources().into_iter();
    let mut claims: Vec<_> = resources.map(|it| Claim::new(it.key, it.mode)).collect();
    if let Some(worktree) = &settings.worktree {
        if worktree.path != settings.cwd {
            claims.push(Claim { mode: settings.access, ..worktree_claim(worktree) });
        }
        let is_inside =
            |claim: &&mut Claim| claim.path().is_some_and(|it| it.starts_with(&worktree.path));
        claims
            .iter_mut()
            .filter(is_inside)
            .for_each(|claim| claim.worktree = Some(worktree.path.clone()));
    }
    claims
}

/// For maintenance, which needs no lease on files unless it must make the worktree again.
pub fn absent_worktree_claim(settings: &ThreadSettings) -> Option<Claim> {
    settings.worktree.as_ref().filter(|worktree| !worktree.path.exists()).map(worktree_claim)
}

pub fn worktree_claim(worktree: &Worktree) -> Claim {
    Claim { worktree: Some(worktree.path.clone()), ..Claim::writing(&worktree.path) }
}

/// One run for each thread at a time.
pub fn thread_claim(thread_id: &str) -> Claim {
    Claim::new(format!("thread:{thread_id}"), Mode::Exclusive)
}
