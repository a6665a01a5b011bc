//! Where a run will work: its thread, its backend, its directory and its other roots.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::connection::Placement;
use crate::error::{Code, Result, refuse};
use crate::git::Worktree;
use crate::paths;
use crate::plugins::{Backend, Catalog};
use crate::record::{Record, Resource, ThreadSettings};
use crate::runs::life::Job;
use crate::runs::requests::Start;
use crate::runs::{Bridge, backends};
use crate::settings::expand_home;

#[derive(Default)]
pub struct Place {
    pub thread_id: Option<String>,
    /// As the thread had them, if it `is_known`.
    pub settings: ThreadSettings,
    pub is_known: bool,
    /// The run by which the thread was named.
    pub named_run: Option<Record>,
    /// The directory as the caller thinks of it, which is not in a worktree that is yet to be made.
    pub source: PathBuf,
}

pub async fn find(
    bridge: &Arc<Bridge>,
    catalog: &Catalog,
    request: &Start,
    job: &Job,
) -> Result<Place> {
    let mut place = Place::default();
    if let Some(name) = &request.thread_id {
        place.recall(bridge, name).await?;
    }
    let own_backend = place.is_known.then_some(place.settings.backend.as_str());
    let backend = backends::choose(bridge, catalog, request.backend.as_deref().or(own_backend))?;
    if *job != Job::Land {
        backend.program()?;
    }
    let home = &bridge.settings.home;
    let asked = request.cwd.as_deref().map(|cwd| place.asked_directory(cwd, home)).transpose()?;
    place.settings.cwd = match place.thread_id.clone() {
        None => asked.map_or_else(|| own_directory(home), Ok)?,
        Some(thread_id) => {
            let own = place.directory_of(bridge, &backend, thread_id, asked.as_deref()).await?;
            let is_elsewhere = asked.is_some_and(|asked| place.in_worktree(&asked) != own);
            let lacks_worktree =
                (request.worktree || request.land) && place.settings.worktree.is_none();
            if is_elsewhere || lacks_worktree {
                refuse!(
                    SessionWorktreeMismatch,
                    "the thread works in {}; leave cwd, worktree and land out, or start a new thread",
                    own.display()
                );
            }
            own
        }
    };
    place.settings.backend.clone_from(&backend.name);
    place.source.clone_from(&place.settings.cwd);
    Ok(place)
}

pub fn directory(path: &str, home: &Path) -> Result<PathBuf> {
    match dunce::canonicalize(expand_home(path, home)) {
        Ok(real) if real.is_dir() && real.to_str().is_some() => Ok(real),
        Ok(_) => {
            refuse!(
                InvalidParams,
                "cwd {path} is not a directory with a UTF-8 name; name one that is"
            )
        }
        Err(error) => {
            refuse!(
                InvalidParams,
                "cwd {path} is not an existing directory ({error}); create it first"
            )
        }
    }
}

/// Desktop clients start their servers in the home directory or the root, which nobody chose.
fn own_directory(home: &Path) -> Result<PathBuf> {
    let own = directory(".", home)?;
    if paths::real_or_same(home.into()).starts_with(&own) {
        refuse!(
            InvalidParams,
            "this bridge was started in {}, which holds all of the user's files; give a cwd",
            own.display()
        );
    }
    Ok(own)
}

impl Place {
    pub async fn plan_worktree(
        &mut self,
        bridge: &Bridge,
        base: Option<&str>,
        run_id: &str,
    ) -> Result<()> {
        let parent = paths::real_or_same(bridge.settings.state_directory.join("worktrees"));
        let planned = Worktree::plan(&self.settings.cwd, base, &parent, run_id).await;
        self.settings.worktree = Some(planned.map_err(|cause| Code::InvalidParams.error(cause))?);
        self.settings.cwd = self.in_worktree(&self.settings.cwd);
        Ok(())
    }

    pub fn set_resources(&mut self, resources: Vec<Resource>) -> Result<()> {
        let normalise = |Resource { key, mode }| {
            let key = key.trim();
            if !Path::new(key).is_absolute() {
                return Ok(Resource { key: key.into(), mode });
            }
            match paths::real(key.as_ref()).and_then(|real| paths::real(&self.in_worktree(&real))) {
                Ok(real) => Ok(Resource { key: paths::text(&real), mode }),
                Err(error) => {
                    refuse!(InvalidParams, "the resource {key} is no usable path: {error}")
                }
            }
        };
        self.settings.resources = resources.into_iter().map(normalise).collect::<Result<_>>()?;
        Ok(())
    }

    /// Takes up the thread with this id, or else that of the run with this name.
    async fn recall(&mut self, bridge: &Bridge, name: &str) -> Result<()> {
        if self.inherit(bridge, name).await? {
            return Ok(());
        }
        let Some(run) = bridge.registry.look_up(name).await? else { return Ok(()) };
        let Some(thread_id) = &run.thread_id else {
            refuse!(
                SessionNotReady,
                "the run {} has no session to continue; wait until it has one or, if it is over, \
                 start a new thread",
                run.run_id
            );
        };
        if !self.inherit(bridge, thread_id).await? {
            (self.settings, self.is_known) = (run.settings.clone(), true);
        }
        self.named_run = Some(run);
        Ok(())
    }

    async fn inherit(&mut self, bridge: &Bridge, thread_id: &str) -> Result<bool> {
        self.thread_id = Some(thread_id.into());
        let Some(settings) = bridge.threads.get(thread_id).await? else { return Ok(false) };
        (self.settings, self.is_known) = (settings, true);
        Ok(true)
    }

    /// The thread's own worktree may be named while it is removed.
    fn asked_directory(&self, cwd: &str, home: &Path) -> Result<PathBuf> {
        let is_own = self.settings.worktree.is_some() && Path::new(cwd) == self.settings.cwd;
        if is_own { Ok(cwd.into()) } else { directory(cwd, home) }
    }

    /// Where a thread's tools run. The backend may also correct the id's spelling.
    async fn directory_of(
        &mut self,
        bridge: &Arc<Bridge>,
        backend: &Arc<Backend>,
        thread_id: String,
        asked: Option<&Path>,
    ) -> Result<PathBuf> {
        // A worktree may be removed or half made until the run holds its lease.
        if self.settings.worktree.is_some() && self.settings.backend == backend.name {
            return Ok(self.settings.cwd.clone());
        }
        let home = &bridge.settings.home;
        let backend = bridge.plugins.ready(backend.clone()).await?;
        let link = bridge.pool.link(&backend, Placement::anywhere(&bridge.ownership()?.owner));
        let error = match link.find_session(&thread_id).await {
            Ok(session) => {
                // What a thread keeps is stored under the backend's own spelling of its id.
                if session.thread_id != thread_id {
                    self.inherit(bridge, &session.thread_id).await?;
                }
                return self.asked_directory(&session.cwd, home);
            }
            Err(error) => error,
        };
        let can_look = error.code != Code::UnsupportedCapability;
        // A backend may store nothing until the first turn of a new thread has begun.
        let is_running =
            bridge.journal.of_thread(&thread_id).await?.iter().any(|run| !run.is_terminal());
        match asked {
            _ if self.is_known && (!can_look || is_running) => {
                directory(&paths::text(&self.settings.cwd), home)
            }
            _ if can_look => Err(error),
            Some(asked) => Ok(asked.into()),
            None => refuse!(
                SessionNotFound,
                "no run here used the thread {thread_id}; give its cwd too"
            ),
        }
    }

    fn in_worktree(&self, path: &Path) -> PathBuf {
        self.settings.worktree.as_ref().map_or_else(|| path.into(), |worktree| worktree.map(path))
    }
}
