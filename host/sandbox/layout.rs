//! From a run's roots, worktree and settings to its plan.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::guards::Guard;
use super::place::Place;
use super::plan::{Access, Plan};
use super::{Held, caches};
use crate::git::sandbox::{self as git, Linked};
use crate::git::{Checkout, Worktree};
use crate::paths;
use crate::plugins::Backend;
use crate::policy::{Policy, Root};
use crate::settings::Settings;

/// In a git directory. They are not worth a mount, each of which slows every command.
const UNUSED_BY_GIT: [&str; 2] = ["branches", "description"];

/// What a run's plans are made from. They are made anew for each command, as folders come and go.
#[derive(Clone)]
pub struct Layout {
    pub cwd: PathBuf,
    pub policy: Policy,
    pub worktree: Option<Worktree>,
    /// `[sandbox] writable`.
    pub configured: Vec<PathBuf>,
    pub backend: Arc<Backend>,
    pub settings: Settings,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Shape {
    /// One command, by default.
    Ordinary,
    /// A whole agent whose commands cannot be told from it: all is writable but the read-only kinds.
    Loose,
    /// One command of a run with `sandbox: true`.
    StrictCommand,
    StrictAgent,
}

/// A plan, and what it needs in place before anything runs under it.
pub struct Draft {
    pub plan: Plan,
    pub to_make: Vec<Place>,
    /// Absent roots. One may be meant as a file, so it is made only when a command needs it.
    roots_to_make: Vec<Place>,
    /// Read-only, though each may be absent or a link.
    to_guard: Vec<Place>,
    pub guards: Vec<Guard>,
    /// The run's worktree, if it may write there.
    pub linked: Option<Linked>,
}

impl Layout {
    pub fn draft(&self, shape: Shape) -> Draft {
        let plan = Plan::new(matches!(shape, Shape::StrictCommand | Shape::StrictAgent));
        let mut draft = Draft {
            plan,
            to_make: Vec::new(),
            roots_to_make: Vec::new(),
            to_guard: Vec::new(),
            guards: Vec::new(),
            linked: None,
        };
        let (manifest, config) = (self.backend.manifest(), &self.backend.config);
        let mut places: Vec<Place> = match shape {
            Shape::Ordinary => caches::places(config, &self.settings.home),
            Shape::Loose => vec![Place::existing("/".into())],
            Shape::StrictCommand => Vec::new(),
            Shape::StrictAgent => self.agents_own_files(&mut draft),
        };
        if !draft.plan.is_strict {
            places.extend(Place::all(&self.backend, [&manifest.commands.writable]));
            places.retain(|place| shape == Shape::Loose || !self.is_in_read_only_root(&place.path));
        }
        places.extend(self.configured.iter().cloned().map(Place::folder));
        for place in places.into_iter().filter(|place| !self.policy.is_protected(&place.path)) {
            draft.plan.set(&place.path, Access::Writable);
            draft.to_make.push(place);
        }
        self.reveal_programs(&mut draft.plan);
        if let Some(worktree) = &self.worktree {
            draft.plan.set(&worktree.repository, Access::ReadOnly);
            // Filters run while it is being made, and those of large files keep their store there.
            let source = Checkout::at(&worktree.repository).filter(|_| !worktree.path.exists());
            if let Some(source) = source {
                draft.plan.set(&source.common_dir.join("lfs"), Access::Writable);
            }
        }
        self.add_roots(&mut draft);
        if shape == Shape::Loose {
            // Its sessions may lie in a read-only root, such as the home directory.
            for place in Place::all(&self.backend, [&manifest.agent.writable, &config.writable]) {
                draft.plan.set(&place.path, Access::Writable);
            }
        }

        // What does not exist cannot be made read-only, so an agent could be the one to create it.
        let folders = self.settings.own_directories().into_iter().map(Place::folder);
        draft.to_make.extend(folders.filter(|folder| draft.plan.is_writable(&folder.path)));
        self.policy.protected.iter().for_each(|path| draft.plan.protect(path));
        for place in std::mem::take(&mut draft.to_guard) {
            let is_open = draft.plan.is_writable(&place.path);
            draft.guards.push(Guard::new(&place, &mut draft.plan));
            draft.to_make.extend(is_open.then_some(place));
        }
        if draft.plan.is_strict {
            // The sockets there could cancel other runs, and start their commands.
            for folder in [self.settings.owners_directory(), self.settings.servers_directory()] {
                draft.plan.set(&paths::real_or_same(folder.clone()), Access::Empty);
                draft.to_make.push(Place::folder(folder));
            }
        }
        draft
    }

    /// Gives what the agent itself may write.
    fn agents_own_files(&self, draft: &mut Draft) -> Vec<Place> {
        let (manifest, config) = (self.backend.manifest(), &self.backend.config);
        for folder in self.backend.locate_all(manifest.agent.scratch.iter().chain(&config.scratch))
        {
            draft.plan.scratch(&folder);
            draft.to_make.push(Place::folder(folder));
        }
        draft.to_guard = Place::all(&self.backend, [&manifest.agent.protected, &config.protected]);
        Place::all(
            &self.backend,
            [&manifest.agent.writable, &config.writable, &manifest.commands.writable],
        )
    }

    fn add_roots(&self, draft: &mut Draft) {
        let mut roots: Vec<_> = self.policy.roots.iter().collect();
        roots.sort_by_key(|root| &root.path);
        for root in roots {
            let (path, is_writable) = (&root.path, self.may_write(root));
            // Git makes a worktree, and only where there is nothing.
            let awaits_git =
                |worktree: &Worktree| path.starts_with(&worktree.path) && !worktree.path.exists();
            if is_writable != draft.plan.is_writable(path)
                && !self.worktree.as_ref().is_some_and(awaits_git)
            {
                draft.roots_to_make.push(Place::folder(path.clone()));
            }
            draft.plan.set(path, if is_writable { Access::Writable } else { Access::ReadOnly });
            self.add_git(draft, path, is_writable);
        }
    }

    fn add_git(&self, draft: &mut Draft, root: &Path, is_writable: bool) {
        let Draft { plan, to_guard, .. } = draft;
        let own = self.worktree.as_ref().filter(|worktree| root.starts_with(&worktree.path));
        if own.is_none() && !plan.is_strict {
            // A run in place has the repository as the person does. Another root may merely lie in one.
            let found =
                Checkout::containing(root).filter(|found| root == self.cwd || root == found.top);
            for folder in found.into_iter().flat_map(|found| [found.common_dir, found.git_dir]) {
                if is_writable && !self.is_in_read_only_root(&folder) {
                    plan.set(&folder, Access::Writable);
                }
            }
            return;
        }
        if is_writable && plan.is_strict {
            to_guard.extend(git::code_paths(root).into_iter().map(Place::of_git));
        }
        let Some(linked) = own.map_or_else(|| Linked::containing(root), Linked::recorded) else {
            return;
        };
        plan.reveal(&linked.common_dir);
        if !is_writable {
            return;
        }
        if own.is_some() {
            plan.protect(&linked.common_dir);
        }
        let folders =
            if plan.is_strict { linked.for_commits() } else { linked.for_ordinary_work() };
        folders.iter().for_each(|folder| plan.set(folder, Access::Writable));
        if plan.is_strict {
            to_guard.extend(linked.code_paths().into_iter().map(Place::of_git));
        }
        if own.is_some() {
            draft.linked = Some(linked);
        }
    }

    fn may_write(&self, root: &Root) -> bool {
        root.exclusive && !self.policy.read_only && !self.policy.is_protected(&root.path)
    }

    fn is_in_read_only_root(&self, path: &Path) -> bool {
        self.policy.innermost_root(path).is_some_and(|root| !self.may_write(root))
    }

    fn reveal_programs(&self, plan: &mut Plan) {
        if !plan.is_strict {
            return;
        }
        let search_path = std::env::var_os("PATH").unwrap_or_default();
        let program = self.backend.program().ok().flatten();
        let files = program
            .iter()
            .flat_map(|program| program.files.iter().map(|(_, file)| file).chain([&program.path]));
        let words = files.chain(&self.backend.config.command).map(PathBuf::from);
        let homes = [self.settings.home.clone(), self.settings.state_directory.clone()];
        let own = crate::process::installed_executable().ok();
        let paths = std::env::split_paths(&search_path).chain(words).chain(homes).chain(own);
        for path in paths.filter(|path| path.is_absolute()) {
            plan.reveal(&path);
            plan.reveal(&paths::real_or_same(path));
        }
    }
}

impl Draft {
    pub fn make_places(&self) {
        self.to_make.iter().chain(&self.roots_to_make).for_each(Place::make);
    }

    pub fn post_guards(&self) -> io::Result<Held> {
        let posted = self.guards.iter().map(Guard::post).collect::<io::Result<Vec<_>>>()?;
        Ok(posted.into_iter().flatten().collect())
    }

    /// Gives the worktree its own stash and configuration, by a mount that only the sandbox sees.
    pub fn mount_private_git(&mut self) -> io::Result<()> {
        let (plan, Some(linked)) = (&mut self.plan, &self.linked) else { return Ok(()) };
        let private = linked.furnish_private_folder(plan.is_strict)?;
        if plan.is_strict {
            plan.protect(&private);
            for name in ["refs", "logs/refs"] {
                plan.set(&private.join(name), Access::Writable);
            }
        } else {
            // Each commit locks `packed-refs`, and prints an error if it cannot make a file beside it.
            let entries = linked.common_dir.read_dir()?.flatten().map(|entry| entry.path());
            let entries = entries.filter(|entry| !entry.is_symlink() && !is_fleeting(entry));
            let entries =
                entries.filter(|entry| !UNUSED_BY_GIT.iter().any(|it| entry.ends_with(it)));
            let entries = Vec::from_iter(entries.filter(|entry| !plan.is_writable(entry)));
            plan.set(&linked.common_dir, Access::Writable);
            entries.iter().chain(&linked.persons_branch()).for_each(|path| plan.protect(path));
        }
        let (commondir, by) = linked.private_pointer();
        plan.set(&commondir, Access::Replaced { by, is_writable: false });
        Ok(())
    }
}

/// Bubblewrap would make such a file anew, and leave it, if it went just before being mounted.
fn is_fleeting(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    name.ends_with(".lock") || name.starts_with("index.") || name.starts_with(".tmp")
}
