//! The permission policy: what an agent may do without asking, and what it may never do.

#[cfg(all(test, unix))]
mod tests;

use std::path::{Path, PathBuf};

use wildmatch::WildMatch;

/// One run's rules. Every path in them has its links resolved.
#[derive(Clone, Debug, Default)]
pub struct Policy {
    pub roots: Vec<Root>,
    pub read_only: bool,
    /// The kernel confines the agent's writes.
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

impl Policy {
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
        !in_worktree && self.protected.iter().any(|protected| path.starts_with(protected))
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
        if self.innermost_root(path).is_some() || is_reference() {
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

    fn innermost_root(&self, path: &Path) -> Option<&Root> {
        let around = self.roots.iter().filter(|root| path.starts_with(&root.path));
        around.max_by_key(|root| root.path.as_os_str().len())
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
