//! One run's commands: how each is confined, and the proof that all are gone.

use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures::FutureExt;
use futures::future::{BoxFuture, Shared};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::confine::Restrictions;
use super::layout::{Draft, Layout, Shape};
use super::place::Place;
use super::withheld::Withheld;
use super::{Held, Kernel, Level, bubblewrap, seatbelt};
use crate::config::Config;
use crate::error::{Code, Result};
use crate::git::Worktree;
use crate::git::sandbox::{self as git, Redirection};
use crate::owner::Owner;
use crate::plugins::Backend;
use crate::policy::Policy;
use crate::process::lineage::Mark;
use crate::process::{self, Deadlines, Exit, Launch, Tree};
use crate::settings::Settings;
use crate::{paths, private};

/// A process that outlasts SIGKILL for this long is stuck in the kernel, or is another user's.
const END_LIMIT: Duration = Duration::from_secs(30);

/// The run whose commands they are.
pub struct Site<'a> {
    pub run_id: &'a str,
    pub owner: &'a Owner,
    pub cwd: &'a Path,
    pub policy: &'a Policy,
    pub level: Level,
    pub worktree: Option<&'a Worktree>,
    pub backend: &'a Arc<Backend>,
    pub config: &'a Config,
    pub settings: &'a Settings,
    pub deadline: Option<Instant>,
}

pub struct Commands {
    pub(super) level: Level,
    pub(super) kernel: Kernel,
    pub(super) layout: Layout,
    pub(super) withheld: Withheld,
    pub(super) scratch: PathBuf,
    pub(super) has_escaped: AtomicBool,
    mark: Mark,
    owner_lock: Arc<File>,
    deadline: Option<Instant>,
    running: Mutex<Vec<Running>>,
    redirection: Mutex<Weak<Redirection>>,
}

#[derive(Clone)]
pub struct Running {
    pub stop: CancellationToken,
    /// Resolves once its processes are gone, and what they needed in place is put away.
    pub gone: Shared<BoxFuture<'static, Exit>>,
}

impl Running {
    pub async fn end(self) -> Exit {
        self.stop.cancel();
        self.gone.await
    }
}

impl Commands {
    /// Call it under the run's lease. The worktree need not exist yet.
    pub async fn prepare(site: Site<'_>) -> Result<Arc<Self>> {
        site.worktree.map_or(Ok(()), git::restore).map_err(unprepared)?;
        // A state directory under another name may be one that the person shares on purpose.
        let state = Some(site.settings.state_directory.as_path());
        let state = state.filter(|state| state.ends_with(env!("CARGO_PKG_NAME")));
        for folder in state.into_iter().chain(site.worktree.and_then(|it| it.path.parent())) {
            let _ = private::claim_directory(folder);
        }
        let passed = site.config.pass_variables.clone();
        Ok(Arc::new(Self {
            level: site.level,
            kernel: Kernel::find(site.level).await?,
            layout: Layout {
                cwd: site.cwd.into(),
                policy: site.policy.clone(),
                worktree: site.worktree.cloned(),
                configured: site.config.sandbox.writable.clone(),
                backend: site.backend.clone(),
                settings: site.settings.clone(),
            },
            withheld: match site.level {
                Level::Off => Withheld::Nothing,
                Level::Commands | Level::Agent => Withheld::Secrets { passed, also: Vec::new() },
            },
            scratch: site.owner.scratch_directory(),
            mark: Mark::new(&site.owner.address.id, site.run_id),
            owner_lock: site.owner.lock.clone(),
            deadline: site.deadline,
            has_escaped: AtomicBool::default(),
            running: Mutex::default(),
            redirection: Mutex::default(),
        }))
    }

    /// The same terms with another checkout in the place of the run's own. Its commands are apart
    /// from the run's, and end with the futures that run them.
    pub fn moved_to(&self, top: &Path) -> Arc<Self> {
        let mut layout = self.layout.clone();
        let old = layout.worktree.as_ref().map_or(&layout.cwd, |worktree| &worktree.path).clone();
        let roots = layout.policy.roots.iter_mut().map(|root| &mut root.path);
        let worktree = layout.worktree.as_mut().map(|worktree| &mut worktree.path);
        for path in roots.chain(worktree).chain([&mut layout.cwd]) {
            if let Ok(inner) = path.strip_prefix(&old) {
                *path = top.components().chain(inner.components()).collect();
            }
        }
        layout.policy.worktree = Some(top.into());
        Arc::new(Self {
            level: self.level,
            kernel: self.kernel.clone(),
            layout,
            withheld: self.withheld.clone(),
            scratch: self.scratch.clone(),
            mark: self.mark.clone(),
            owner_lock: self.owner_lock.clone(),
            deadline: self.deadline,
            has_escaped: AtomicBool::default(),
            running: Mutex::default(),
            redirection: Mutex::default(),
        })
    }

    pub fn level(&self) -> Level {
        self.level
    }

    pub fn run_id(&self) -> &str {
        &self.mark.connection
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.deadline
    }

    /// The adapter has found that the agent's commands escape the plan.
    pub fn note_escape(&self) {
        self.has_escaped.store(true, Ordering::Relaxed);
    }

    /// Words that run the command after them under the run's plan, without its withheld variables.
    /// They can be stored, and need no live bridge.
    pub fn prefix(&self) -> Result<Vec<String>> {
        if self.level == Level::Off {
            return Ok(Vec::new());
        }
        let mut restrictions = Restrictions { writable: None, withheld: self.withheld.clone() };
        let (mut draft, mut rest) = (self.layout.draft(self.command_shape()), Vec::new());
        draft.to_make.iter().for_each(Place::make);
        match &self.kernel {
            Kernel::Bubblewrap(program) => {
                rest = bubblewrap_words(program, &mut draft).map_err(unprepared)?
            }
            Kernel::Landlock => restrictions.writable = Some(draft.plan.writable()),
            Kernel::Seatbelt => {
                let temporary = paths::real_or_same(self.scratch.join("tmp"));
                private::create_directory(&temporary).map_err(unprepared)?;
                rest = seatbelt::words(&draft.plan, &temporary);
            }
            Kernel::Nothing => {}
        }
        let first = process::installed_executable().and_then(|bridge| restrictions.prefix(bridge));
        let words = first.map_err(unprepared)?.into_iter().chain(rest);
        Ok(words.map(|word| word.to_string_lossy().into()).collect())
    }

    /// Ends every command of the run, and says whether any was still at work. After an error one
    /// may be, so the lease must stay.
    pub async fn end_all(&self) -> Result<bool> {
        let running = self.running.lock().clone();
        running.iter().for_each(|running| running.stop.cancel());
        let exits = futures::future::join_all(running.into_iter().map(|running| running.gone));
        let exits = tokio::time::timeout(END_LIMIT, exits).await.map_err(|_| {
            Code::Internal.error("a command of this run cannot be ended; end it by hand")
        })?;
        self.forget_the_gone();
        Ok(exits.iter().any(|exit| exit.was_cut_short))
    }

    pub(super) fn deadlines(&self) -> Deadlines {
        watch::channel(Vec::from_iter(self.deadline)).1
    }

    pub(super) fn launch(
        &self,
        program: PathBuf,
        arguments: Vec<OsString>,
        cwd: PathBuf,
    ) -> Launch {
        let (mark, owner_lock) = (self.mark.clone(), self.owner_lock.clone());
        Launch { program, arguments, cwd, variables: Vec::new(), mark, owner_lock }
    }

    /// Counts a tree as the run's, and keeps it until it ends or is told to.
    pub fn adopt(&self, tree: Tree, held: Held) -> Running {
        let stop = CancellationToken::new();
        let told = stop.clone();
        let keeping = tokio::spawn(async move {
            told.run_until_cancelled(tree.exit()).await;
            tree.kill();
            let exit = tree.exit().await;
            drop(held);
            exit
        });
        let running = Running {
            stop,
            gone: keeping.map(std::result::Result::unwrap_or_default).boxed().shared(),
        };
        self.forget_the_gone();
        self.running.lock().push(running.clone());
        running
    }

    pub(super) fn confine_command(&self, launch: &mut Launch) -> io::Result<Held> {
        match &self.kernel {
            Kernel::Nothing => Ok(Held::new()),
            Kernel::Bubblewrap(program) => {
                under_bubblewrap(program, self.draft(self.command_shape()), launch)
            }
            Kernel::Seatbelt => self.under_seatbelt(&self.draft(self.command_shape()), launch),
            Kernel::Landlock => {
                let draft = self.draft(Shape::Ordinary);
                let restrictions = Restrictions {
                    writable: Some(draft.plan.writable()),
                    withheld: Withheld::Nothing,
                };
                launch
                    .prefix(restrictions.prefix(process::own_executable()?.get_program().into())?);
                self.redirect_git(&draft)
            }
        }
    }

    pub(super) fn under_seatbelt(&self, draft: &Draft, launch: &mut Launch) -> io::Result<Held> {
        let mut held = draft.post_guards()?;
        private::create_directory(&self.scratch)?;
        let temporary = tempfile::tempdir_in(paths::real(&self.scratch)?)?;
        launch.prefix(seatbelt::words(&draft.plan, temporary.path()));
        held.push(Box::new(temporary));
        Ok(held)
    }

    /// A plan, with the folders made that it names.
    pub(super) fn draft(&self, shape: Shape) -> Draft {
        let draft = self.layout.draft(shape);
        draft.make_places();
        draft
    }

    pub(super) fn command_shape(&self) -> Shape {
        if self.level == Level::Agent { Shape::StrictCommand } else { Shape::Ordinary }
    }

    /// Where nothing can be mounted, the worktree gets its own stash by a change on disk.
    pub(super) fn redirect_git(&self, draft: &Draft) -> io::Result<Held> {
        let Some(linked) = &draft.linked else { return Ok(Held::new()) };
        linked.furnish_private_folder(false)?;
        let mut current = self.redirection.lock();
        let redirection = match current.upgrade() {
            Some(redirection) => redirection,
            None => Arc::new(Redirection::new(&linked.git_dir)?),
        };
        *current = Arc::downgrade(&redirection);
        Ok(vec![Box::new(redirection)])
    }

    fn forget_the_gone(&self) {
        self.running.lock().retain(|running| running.gone.clone().now_or_never().is_none());
    }
}

impl Drop for Commands {
    fn drop(&mut self) {
        self.running.lock().iter().for_each(|running| running.stop.cancel());
    }
}

pub(super) fn under_bubblewrap(
    program: &Path,
    mut draft: Draft,
    launch: &mut Launch,
) -> io::Result<Held> {
    let held = draft.post_guards()?;
    let mut words = bubblewrap_words(program, &mut draft)?;
    // Without it, a folder that the sandbox hides would silently become the home directory.
    words.splice(1..1, ["--chdir".into(), launch.cwd.clone().into()]);
    launch.prefix(words);
    Ok(held)
}

fn bubblewrap_words(program: &Path, draft: &mut Draft) -> io::Result<Vec<OsString>> {
    draft.mount_private_git()?;
    Ok([program.into()].into_iter().chain(bubblewrap::arguments(&draft.plan)).collect())
}

pub(super) fn unprepared(error: io::Error) -> crate::error::Error {
    Code::SandboxUnavailable.error(format_args!("the sandbox cannot be prepared: {error}"))
}
