//! The permission policy: what an agent may do without asking, and what it may never do.

#[cfg(all(test, unix))]
mod tests;

use std::path::{Path, PathBuf};

use wildmatch::WildMatch;

use crate::config::Config;
use crate::git::Worktree;
use crate::paths::{self, Names};
use crate::plugins::Backend;
use crate::settings::{SandboxLevel, Settings};

/// One run's rules. Every path in them has its links resolved.
#[derive(Clone, Debug, Default)]
pub struct Policy {
    pub roots: Vec<Root>,
    pub read_only: bool,
    /// The kernel confines the whole agent, its file tools included.
    pub sandboxed: bool,
    /// Someone can be asked about what is neither allowed nor forbidden outright.
    pub escalates: bool,
    /// Readable outside the roots. `*` matches within a name.
    pub references: Vec<PathBuf>,
    /// The bridge's own files.
    pub protected: Vec<PathBuf>,
    /// The run's worktree, which lies among the bridge's files.
    pub worktree: Option<PathBuf>,
    pub allowed_tools: Vec<String>,
    pub denied_tools: Vec<String>,
    /// What restricts holds for every spelling of a path. What grants holds for its own.
    pub names: Names,
}

#[derive(Clone, Debug)]
pub struct Root {
    pub path: PathBuf,
    pub exclusive: bool,
}

/// What a tool call needs. Paths have their links resolved.
#[derive(Clone, Debug)]
pub enum Need {
    Read(Vec<PathBuf>),
    Write(Vec<PathBuf>),
    Shell,
    Tool { read_only: bool },
    Question,
}

/// In rising order of strictness.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verdict {
    Allow,
    Ask,
    /// With the reason, for the model.
    Deny(String),
}

/// Whether the directory's own agent configuration may load. A worktree counts as its checkout.
pub fn is_trusted(cwd: &Path, worktree: Option<&Worktree>, config: &Config) -> bool {
    let in_repository = worktree.and_then(|worktree| {
        Some(worktree.repository.join(cwd.strip_prefix(&worktree.path).ok()?))
    });
    let directory = in_repository.as_deref().unwrap_or(cwd);
    let mut trusted = config.trusted_projects.iter().cloned().map(paths::real_or_same);
    trusted.any(|project| directory.starts_with(project))
}

impl Policy {
    /// The rules that follow from where a run works. Its arguments add the rest.
    pub fn new(
        roots: Vec<Root>,
        worktree: Option<PathBuf>,
        level: SandboxLevel,
        backend: &Backend,
        settings: &Settings,
    ) -> Self {
        let references = backend.manifest().agent.reference.iter().chain(&backend.config.reference);
        let own = settings.own_directories().into_iter().chain(settings.own_files());
        Self {
            roots,
            sandboxed: level == SandboxLevel::Agent,
            references: backend.locate_all(references),
            protected: own.map(paths::real_or_same).collect(),
            worktree,
            ..Self::default()
        }
    }

    /// Tightens a verdict on a call that a rule of the agent's own singles out for a person.
    pub fn heed(&self, verdict: Verdict, rule: Option<&str>) -> Verdict {
        let Some(rule) = rule else { return verdict };
        if matches!(verdict, Verdict::Deny(_)) {
            return verdict;
        }
        self.ask_or(&format!(
            "the agent's own rule ({rule}) leaves this to a person, and none can be asked here"
        ))
    }

    /// `names` are all that the tool goes by.
    pub fn judge(&self, names: &[&str], need: &Need) -> Verdict {
        if !self.admits(names) {
            return deny("this run's tool lists rule that tool out");
        }
        match need {
            Need::Read(paths) => strictest(paths, |path| self.judge_read(path)),
            Need::Write(paths) => strictest(paths, |path| self.judge_write(path)),
            Need::Shell if !self.allows_shell() => {
                deny("this run is read-only, so it has no shell")
            }
            Need::Shell if self.escalates => Verdict::Ask,
            Need::Tool { read_only: false } if self.read_only => {
                deny("this run is read-only, and that tool is not known to be")
            }
            Need::Shell | Need::Tool { .. } => Verdict::Allow,
            Need::Question => {
                self.ask_or("nobody can answer questions here; use your own judgement")
            }
        }
    }

    pub fn allows_shell(&self) -> bool {
        !self.read_only || self.sandboxed
    }

    pub fn is_protected(&self, path: &Path) -> bool {
        let in_worktree = self.worktree.as_ref().is_some_and(|own| path.starts_with(own));
        !in_worktree
            && self.protected.iter().any(|protected| self.names.may_lie_in(path, protected))
    }

    fn admits(&self, names: &[&str]) -> bool {
        let listed = |list: &[String]| {
            let mut patterns = list.iter().map(|pattern| WildMatch::new_case_insensitive(pattern));
            patterns.any(|pattern| names.iter().any(|name| pattern.matches(name)))
        };
        !listed(&self.denied_tools)
            && (self.allowed_tools.is_empty() || listed(&self.allowed_tools))
    }

    fn judge_read(&self, path: &Path) -> Verdict {
        let is_reference = || self.references.iter().any(|pattern| lies_in(path, pattern));
        if self.roots.iter().any(|root| path.starts_with(&root.path)) || is_reference() {
            return Verdict::Allow;
        }
        self.ask_or(&self.outside(path))
    }

    fn judge_write(&self, path: &Path) -> Verdict {
        if self.read_only {
            return deny("this run is read-only");
        }
        if self.is_protected(path) {
            return deny(format!("{} belongs to the bridge", path.display()));
        }
        match self.innermost_root(path) {
            Some(root) if root.exclusive => Verdict::Allow,
            Some(root) => deny(format!("{} is read-only in this run", root.path.display())),
            // No approval would get it past the kernel.
            None if self.sandboxed => deny(self.outside(path)),
            None => self.ask_or(&self.outside(path)),
        }
    }

    pub fn innermost_root(&self, path: &Path) -> Option<&Root> {
        let names = |root: &Root| if root.exclusive { Names::Exact } else { self.names };
        let around = self.roots.iter().filter(|root| names(root).may_lie_in(path, &root.path));
        around.max_by_key(|root| (root.path.components().count(), !root.exclusive))
    }

    fn outside(&self, path: &Path) -> String {
        let roots: Vec<_> = self.roots.iter().map(|root| root.path.to_string_lossy()).collect();
        format!("{} is outside this run's roots ({})", path.display(), roots.join(", "))
    }

    fn ask_or(&self, reason: &str) -> Verdict {
        if self.escalates { Verdict::Ask } else { deny(reason) }
    }
}

fn deny(reason: impl Into<String>) -> Verdict {
    Verdict::Deny(reason.into())
}

fn strictest(paths: &[PathBuf], judge: impl Fn(&Path) -> Verdict) -> Verdict {
    let verdicts = paths.iter().map(|path| judge(path));
    verdicts.max().unwrap_or_else(|| deny("the request names no path"))
}

fn lies_in(path: &Path, pattern: &Path) -> bool {
    let mut names = path.iter();
    pattern.iter().all(|wanted| {
        let wanted = WildMatch::new(&wanted.to_string_lossy());
        names.next().is_some_and(|name| wanted.matches(&name.to_string_lossy()))
    })
}
