//! What a run's sandbox really holds, as its caller and its agent are told.

use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering;

use serde::{Deserialize, Serialize};

use super::commands::Commands;
use super::layout::Shape;
use super::plan::Plan;
use super::{Kernel, Level};
use crate::plugins::manifest::ConfinedBy;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Boundary {
    pub shell_boundary: ShellBoundary,
    /// What commands can write. `/` where only the read-only kinds are held.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub writable: Vec<PathBuf>,
    /// What should be read-only inside those, and which this kernel cannot keep so.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub unprotected: Vec<PathBuf>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ShellBoundary {
    #[default]
    Advisory,
    Kernel,
}

impl Boundary {
    /// Before a run has its sandbox. Only the strict one is refused where it cannot hold.
    pub fn promised(level: Level) -> Self {
        match level {
            Level::Agent => Self { shell_boundary: ShellBoundary::Kernel, ..Self::default() },
            Level::Commands | Level::Off => Self::default(),
        }
    }
}

impl Commands {
    pub fn describe(&self) -> Boundary {
        let Some(plan) = self.enforced_plan() else { return Boundary::default() };
        let is_loose = self.agent_shape() == Some(Shape::Loose);
        Boundary {
            shell_boundary: if is_loose { ShellBoundary::Advisory } else { ShellBoundary::Kernel },
            writable: if self.layout.policy.allows_shell() { plan.writable() } else { Vec::new() },
            unprotected: if self.only_grants() { plan.exceptions() } else { Vec::new() },
        }
    }

    /// Whether a change to that path can have been the work of the run's commands.
    pub fn could_write(&self, path: &Path) -> bool {
        self.layout.policy.allows_shell()
            && self.enforced_plan().is_none_or(|plan| {
                if self.only_grants() { plan.is_granted(path) } else { plan.is_writable(path) }
            })
    }

    /// What the agent is told once, so that it knows a limit from a fault.
    pub fn notice(&self) -> Option<String> {
        let policy = &self.layout.policy;
        if !policy.allows_shell() {
            return None;
        }
        let list = |paths: Vec<&PathBuf>| {
            Vec::from_iter(paths.iter().map(|path| path.to_string_lossy())).join(", ")
        };
        let mut sentences = Vec::new();
        if self.describe().shell_boundary == ShellBoundary::Kernel {
            let roots = policy.roots.iter().filter(|root| root.exclusive && !policy.read_only);
            let writable =
                list(roots.map(|root| &root.path).chain(&self.layout.configured).collect());
            let others = match self.level {
                Level::Agent if self.kernel == Kernel::Seatbelt => "$TMPDIR",
                Level::Agent => "a private /tmp",
                Level::Commands | Level::Off => "temporary folders, package caches",
            };
            sentences.push(match writable.as_str() {
                "" => format!("Shell commands can write only in: {others}."),
                _ => format!(
                    "Shell commands can write only in: {writable}, {others}, and what git needs."
                ),
            });
            let shared = policy.roots.iter().filter(|root| !root.exclusive).map(|root| &root.path);
            let source = self.layout.worktree.as_ref().map(|worktree| &worktree.repository);
            let read_only = list(shared.chain(source).collect());
            sentences.extend(
                (!read_only.is_empty()).then(|| format!("These are read-only: {read_only}.")),
            );
            sentences.push(
                "If the task needs more, say so: the user can add a folder to `[sandbox] writable` \
                 in the bridge's config.toml."
                    .into(),
            );
        }
        let withheld = Vec::from_iter(self.withheld.names(&self.layout.backend.config));
        if !withheld.is_empty() && self.confined_by().is_some() {
            sentences.push(format!(
                "Commands do not get these variables, unless the user lists them in \
                 `pass_variables` of the bridge's config.toml: {}.",
                withheld.join(", ")
            ));
        }
        (!sentences.is_empty()).then(|| sentences.join(" "))
    }

    /// The plan that the agent's commands are under, if any.
    fn enforced_plan(&self) -> Option<Plan> {
        let is_enforced = match self.confined_by() {
            Some(ConfinedBy::Wrapper) => self.kernel != Kernel::Nothing,
            Some(ConfinedBy::Agent) => self.level != Level::Off && cfg!(target_os = "linux"),
            None => false,
        };
        let shape =
            self.agent_shape().or((is_enforced && !self.has_escaped.load(Ordering::Relaxed))
                .then_some(Shape::Ordinary))?;
        Some(self.layout.draft(shape).plan)
    }

    fn only_grants(&self) -> bool {
        self.kernel == Kernel::Landlock
    }
}
