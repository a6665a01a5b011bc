//! Settles where and how a run will work.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use tokio::time::Instant;

use super::live::Budget;
use super::mcp_servers::Chosen;
use super::requests::{Approvals, RunMode, Start};
use super::validation::{check_capabilities, check_limits, take_prompt};
use super::{Bridge, confinement, new_id};
use crate::config::{Config, Deployment};
use crate::connection::Placement;
use crate::error::{Code, Result, refuse};
use crate::git::Worktree;
use crate::leases::{Claim, Mode};
use crate::plugins::{Backend, Catalog, wit};
use crate::policy::Policy;
use crate::process::lineage;
use crate::process::sandbox::Sandbox;
use crate::record::{Model, Resource, Terms};
use crate::settings::expand_home;
use crate::{deployments, paths, text};

const MAX_TITLE_CHARS: usize = 60;

pub struct Plan {
    pub run_id: String,
    pub label: Option<String>,
    pub backend: Arc<Backend>,
    pub config: Config,
    pub terms: Terms,
    /// `None` for a session that is only adopted.
    pub prompt: Option<String>,
    pub is_goal: bool,
    pub session: wit::SessionRequest,
    pub policy: Policy,
    pub budget: Budget,
    pub sandbox: Option<Sandbox>,
    pub mcp_servers: Chosen,
    pub deployment: Option<(String, Deployment)>,
    pub has_new_worktree: bool,
    pub timeout_seconds: u64,
    pub called_at: Instant,
}

impl Bridge {
    /// Everything that can refuse the request comes before the one step that changes anything,
    /// which is making a worktree.
    pub(super) async fn plan(
        self: &Arc<Self>,
        mut request: Start,
        is_adoption: bool,
    ) -> Result<Plan> {
        let (called_at, run_id) = (Instant::now(), new_id("run"));
        let (depth, max_depth) = (lineage::own().len(), self.settings.max_depth);
        if depth >= max_depth {
            refuse!(
                RecursionLimit,
                "this bridge was started by an agent that a bridge manages (depth {depth}), so it starts no \
                 runs; do the work yourself, or raise AGENT_MCP_MAX_DEPTH"
            );
        }
        let is_goal = request.goal.is_some();
        let prompt = if is_adoption { None } else { Some(take_prompt(&mut request)?) };
        check_limits(&mut request)?;
        let catalog = self.plugins.catalog().await?;
        let config = catalog.config.clone()?;
        let (as_given, mut respelled) = (request.thread_id.clone(), request.clone());
        let (mut backend, mut terms) = self.place(&mut request, &catalog).await?;
        // What a thread inherits is stored under the backend's own spelling of its id.
        if request.thread_id != as_given {
            respelled.thread_id = request.thread_id;
            request = respelled;
            (backend, terms) = self.place(&mut request, &catalog).await?;
        }
        let mode = request.mode.unwrap_or(RunMode::Build);
        let read_only = terms.access == Mode::Shared || mode == RunMode::Plan;
        if !is_adoption {
            check_capabilities(&request, is_goal, read_only && !terms.sandbox, &backend)?;
        }
        let sandbox = match terms.sandbox && !is_adoption {
            true => {
                Some(Sandbox::new().await.map_err(|cause| Code::SandboxUnavailable.error(cause))?)
            }
            false => None,
        };
        let mcp_servers = Chosen::new(&request.mcp_servers, &backend, &self.settings)?;
        let deployment = if is_adoption { None } else { self.deployment(&terms)? };
        let has_new_worktree = request.worktree && terms.worktree.is_none();
        if has_new_worktree {
            self.move_to_worktree(&mut terms, request.base_ref.as_deref(), &run_id).await?;
        }
        let policy = Policy {
            read_only,
            escalates: request.approvals == Some(Approvals::Ask),
            allowed_tools: request.tool_allowlist.clone(),
            denied_tools: request.tool_denylist.clone(),
            ..confinement::policy(&terms, &backend, &self.settings)
        };
        let first_line = prompt.as_deref().and_then(|prompt| prompt.trim().lines().next());
        let session = wit::SessionRequest {
            title: text::clip(
                request.label.as_deref().or(first_line).unwrap_or(&run_id),
                MAX_TITLE_CHARS,
            ),
            mode: text::word(&mode),
            read_only,
            shell: policy.allows_shell(),
            interactive: policy.escalates,
            maintenance: is_adoption,
            trusted: confinement::is_trusted(&terms, &config, is_adoption),
            model: request
                .model
                .map(|model| wit::Model { provider: model.provider_id, id: model.model_id }),
            thought_level: request.thought_level,
            allowed_tools: request.tool_allowlist,
            denied_tools: request.tool_denylist,
            ..maintenance_request(request.thread_id, &terms, &config)
        };
        Ok(Plan {
            budget: Budget { max_tokens: request.max_tokens, max_cost_usd: request.max_cost_usd },
            timeout_seconds: request.timeout.unwrap_or(self.settings.timeout_seconds),
            label: request.label,
            run_id,
            backend,
            config,
            terms,
            prompt,
            is_goal,
            session,
            policy,
            sandbox,
            mcp_servers,
            deployment,
            has_new_worktree,
            called_at,
        })
    }

    pub(super) fn deployment(&self, terms: &Terms) -> Result<Option<(String, Deployment)>> {
        let Some(Model { provider_id, model_id }) = &terms.model else { return Ok(None) };
        let key = format!("{provider_id}/{model_id}");
        let found = Deployment::find(&self.settings.deployments_file, &key);
        Ok(found
            .map_err(|cause| Code::ModelNotReady.error(cause))?
            .map(|deployment| (key, deployment)))
    }

    pub(super) fn directory(&self, path: &str) -> Result<PathBuf> {
        let real = dunce::canonicalize(expand_home(path, &self.settings.home));
        match real {
            Ok(real) if real.is_dir() && real.to_str().is_some() => Ok(real),
            Ok(_) => refuse!(
                InvalidParams,
                "cwd {path} is not a directory with a UTF-8 name; name one that is"
            ),
            Err(error) => refuse!(
                InvalidParams,
                "cwd {path} is not an existing directory ({error}); create it first"
            ),
        }
    }

    /// Chooses the backend and the terms, from the request and what its thread had.
    async fn place(
        self: &Arc<Self>,
        request: &mut Start,
        catalog: &Catalog,
    ) -> Result<(Arc<Backend>, Terms)> {
        let known = match &request.thread_id {
            Some(thread_id) => self.journal.terms(thread_id).await?,
            None => None,
        };
        let named =
            request.backend.as_deref().or(known.as_ref().map(|terms| terms.backend.as_str()));
        let backend = self.backend(catalog, named)?;
        backend.program()?;
        let mut terms = known.clone().unwrap_or_default();
        terms.backend.clone_from(&backend.name);
        restore_worktree(&terms).await?;
        let asked = request.cwd.as_deref().map(|cwd| self.directory(cwd)).transpose()?;
        terms.cwd = match &mut request.thread_id {
            None => asked.map_or_else(|| self.directory("."), Ok)?,
            Some(thread_id) => {
                let own = self
                    .directory_of(&backend, thread_id, known.as_ref(), asked.as_deref())
                    .await?;
                let is_elsewhere = asked.is_some_and(|asked| in_worktree(&terms, &asked) != own);
                if is_elsewhere || request.worktree && terms.worktree.is_none() {
                    refuse!(
                        SessionWorktreeMismatch,
                        "the thread works in {}; leave cwd and worktree out, or start a new thread",
                        own.display()
                    );
                }
                own
            }
        };
        terms.access = request.workspace_access.unwrap_or(terms.access);
        terms.sandbox = request.sandbox.unwrap_or(terms.sandbox || self.settings.sandbox);
        terms.model = request.model.clone().or(terms.model.take());
        if let Some(resources) = request.resources.take() {
            terms.resources = resources
                .into_iter()
                .map(|resource| normalise(resource, &terms))
                .collect::<Result<_>>()?;
        }
        Ok((backend, terms))
    }

    /// Where a thread's tools run. The backend may also correct the id's spelling.
    async fn directory_of(
        self: &Arc<Self>,
        backend: &Arc<Backend>,
        thread_id: &mut String,
        known: Option<&Terms>,
        asked: Option<&Path>,
    ) -> Result<PathBuf> {
        let link = self.pool.link(backend, Placement::anywhere(&self.presence()?.owner));
        let error = match link.find_session(thread_id).await {
            Ok(session) => {
                *thread_id = session.thread_id;
                return self.directory(&session.cwd);
            }
            Err(error) => error,
        };
        let can_look = error.code != Code::UnsupportedCapability;
        // A backend may store nothing until the first turn of a new thread has begun.
        let is_running =
            self.journal.of_thread(thread_id).await?.iter().any(|run| !run.is_terminal());
        match (known, asked) {
            (Some(known), _) if !can_look || is_running => self.directory(&paths::text(&known.cwd)),
            (None, Some(asked)) if !can_look => Ok(asked.into()),
            _ if can_look => Err(error),
            _ => refuse!(
                SessionNotFound,
                "no run here used the thread {thread_id}; give its cwd too"
            ),
        }
    }

    async fn move_to_worktree(
        &self,
        terms: &mut Terms,
        base_ref: Option<&str>,
        run_id: &str,
    ) -> Result<()> {
        let parent = paths::real_or_same(self.settings.state_directory.join("worktrees"));
        let created = Worktree::create(&terms.cwd, base_ref, &parent, run_id).await;
        terms.worktree = Some(created.map_err(|cause| Code::InvalidParams.error(cause))?);
        terms.cwd = in_worktree(terms, &terms.cwd);
        // The base commit may lack the subdirectory that the caller is in.
        let _ = std::fs::create_dir_all(&terms.cwd);
        let resources = std::mem::take(&mut terms.resources).into_iter();
        terms.resources =
            resources.map(|resource| normalise(resource, terms)).collect::<Result<_>>()?;
        Ok(())
    }
}

impl Plan {
    pub fn claims(&self) -> Vec<Claim> {
        let thread = self.session.thread_id.as_deref().map(thread_claim);
        let deployment =
            self.deployment.as_ref().map(|(key, _)| deployments::claim(key, Mode::Shared));
        resource_claims(&self.terms).into_iter().chain(thread).chain(deployment).collect()
    }
}

pub fn resource_claims(terms: &Terms) -> Vec<Claim> {
    terms
        .all_resources()
        .into_iter()
        .map(|resource| Claim::new(resource.key, resource.mode))
        .collect()
}

/// One run for each thread at a time.
pub fn thread_claim(thread_id: &str) -> Claim {
    Claim::new(format!("thread:{thread_id}"), Mode::Exclusive)
}

/// Opens a session that will not be prompted.
pub fn maintenance_request(
    thread_id: Option<String>,
    terms: &Terms,
    config: &Config,
) -> wit::SessionRequest {
    wit::SessionRequest {
        thread_id,
        cwd: paths::text(&terms.cwd),
        title: String::new(),
        mode: text::word(&RunMode::Build),
        read_only: true,
        shell: false,
        interactive: false,
        trusted: confinement::is_trusted(terms, config, true),
        maintenance: true,
        model: None,
        thought_level: None,
        allowed_tools: Vec::new(),
        denied_tools: Vec::new(),
        mcp_servers: Vec::new(),
        extra: String::new(),
    }
}

/// Closing a run may have removed the worktree that its thread lives in.
pub async fn restore_worktree(terms: &Terms) -> Result<()> {
    let Some(worktree) = &terms.worktree else { return Ok(()) };
    worktree.restore().await.map_err(|cause| Code::SessionWorktreeMismatch.error(cause))?;
    let _ = std::fs::create_dir_all(&terms.cwd);
    Ok(())
}

fn in_worktree(terms: &Terms, path: &Path) -> PathBuf {
    let worktree = terms.worktree.as_ref().filter(|worktree| !path.starts_with(&worktree.path));
    worktree.map_or_else(|| path.into(), |worktree| worktree.map(path))
}

fn normalise(Resource { key, mode }: Resource, terms: &Terms) -> Result<Resource> {
    let key = key.trim();
    if !Path::new(key).is_absolute() {
        return Ok(Resource { key: key.into(), mode });
    }
    match paths::real(key.as_ref()).and_then(|real| paths::real(&in_worktree(terms, &real))) {
        Ok(real) => Ok(Resource { key: paths::text(&real), mode }),
        Err(error) => refuse!(InvalidParams, "the resource {key} is no usable path: {error}"),
    }
}
