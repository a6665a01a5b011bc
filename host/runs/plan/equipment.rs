//! What a spec's names stand for in this process. Gathering it is the last thing that can refuse a run.

use std::sync::Arc;

use super::mcp_servers::Chosen;
use super::{Spec, absent_worktree_claim, resource_claims, thread_claim, validation};
use crate::config::{Config, Deployment};
use crate::error::{Code, Result};
use crate::leases::{Claim, Mode};
use crate::plugins::{Backend, Catalog, wit};
use crate::policy::{self, Policy, Root};
use crate::record::{Approvals, Model};
use crate::runs::life::{Course, Job, Patience};
use crate::runs::{Bridge, backends};
use crate::sandbox::{self, Level};
use crate::{deployments, paths, text};

const DEFAULT_MAX_FIXES: u32 = 2;
const MAX_TITLE_CHARS: usize = 60;

pub struct Equipment {
    pub spec: Spec,
    pub backend: Arc<Backend>,
    pub config: Config,
    pub policy: Policy,
    pub mcp_servers: Chosen,
    pub deployment: Option<Deployment>,
    pub warnings: Vec<String>,
}

impl Equipment {
    pub async fn gather(bridge: &Arc<Bridge>, catalog: Catalog, spec: Spec) -> Result<Self> {
        let mut backend = catalog.backend(&spec.settings.backend)?;
        if spec.job != Job::Land {
            backend = bridge.plugins.ready(backend).await?;
        }
        if !spec.is_maintenance() {
            // A probe may withdraw what the manifest claims.
            if validation::needs_more_than_a_prompt(&spec) {
                backends::probe(bridge, &backend).await?;
            }
            validation::check_capabilities(&spec, &backend)?;
            if spec.settings.sandbox == Level::Agent {
                sandbox::available(Level::Agent).await?;
                backend.check_mounts()?;
            }
        }
        Self::assemble(bridge, spec, backend, catalog.config?)
    }

    /// For a spec that another process has gathered for. It loads no adapter, as it may queue long.
    pub async fn gather_vetted(bridge: &Arc<Bridge>, spec: Spec) -> Result<Self> {
        let catalog = bridge.plugins.catalog().await?;
        let backend = catalog.backend(&spec.settings.backend)?;
        Self::assemble(bridge, spec, backend, catalog.config?)
    }

    fn assemble(
        bridge: &Bridge,
        spec: Spec,
        backend: Arc<Backend>,
        config: Config,
    ) -> Result<Self> {
        let mcp_servers = Chosen::new(&spec.mcp_servers, &backend, &bridge.settings)?;
        Ok(Self {
            warnings: mcp_servers.problems.clone(),
            mcp_servers,
            deployment: deployment(bridge, &spec)?,
            policy: policy_of(bridge, &spec, &backend),
            config,
            backend,
            spec,
        })
    }

    pub fn claims(&self) -> Vec<Claim> {
        let is_compaction = matches!(self.spec.job, Job::Compact(_));
        let mut resources =
            if is_compaction { Vec::new() } else { resource_claims(&self.spec.settings) };
        resources.extend(
            absent_worktree_claim(&self.spec.settings).filter(|_| self.spec.is_maintenance()),
        );
        let thread = self.spec.thread_id.as_deref().map(thread_claim);
        let deployment = self.deployment.iter().flat_map(deployments::claims);
        resources.into_iter().chain(thread).chain(deployment).collect()
    }

    pub fn course(&self) -> Course {
        let (spec, limits) = (&self.spec, &self.config.limits);
        Course {
            job: spec.job.clone(),
            has_dependencies: !spec.after.is_empty(),
            has_setup: spec.setup().is_some(),
            has_schema: spec.output_schema.is_some(),
            has_check: spec.check().is_some(),
            lands: spec.landing.is_some(),
            max_fixes: spec.settings.max_fixes.unwrap_or(DEFAULT_MAX_FIXES),
            timeout_seconds: spec.timeout_seconds,
            patience: Patience {
                silent_ms: limits.silent_seconds.get().saturating_mul(1000),
                repeated_calls: limits.repeated_calls.get(),
            },
        }
    }

    /// Without its MCP servers, which are resolved only when the session opens.
    pub fn session_request(&self) -> wit::SessionRequest {
        let (spec, settings) = (&self.spec, &self.spec.settings);
        let is_prompted = !spec.is_maintenance();
        let title = match (&spec.label, &spec.job) {
            (Some(label), _) => label.clone(),
            (None, Job::Prompt(task) | Job::Goal(task)) => super::subject(task),
            (None, _) => spec.run_id.clone(),
        };
        let model = settings.model.clone().filter(|_| is_prompted);
        // Maintenance is not sandboxed, so it must not load what a confined agent may have written.
        let may_be_trusted = is_prompted || settings.sandbox != Level::Agent;
        wit::SessionRequest {
            thread_id: spec.thread_id.clone(),
            cwd: paths::text(&settings.cwd),
            title: text::clip(&title, MAX_TITLE_CHARS),
            mode: text::word(&if is_prompted { settings.mode } else { Default::default() }),
            read_only: self.policy.read_only,
            shell: is_prompted && self.policy.allows_shell(),
            interactive: self.policy.escalates,
            trusted: may_be_trusted
                && policy::is_trusted(&settings.cwd, settings.worktree.as_ref(), &self.config),
            maintenance: !is_prompted,
            model: model
                .map(|model| wit::Model { provider: model.provider_id, id: model.model_id }),
            thought_level: settings.thought_level.clone().filter(|_| is_prompted),
            allowed_tools: self.policy.allowed_tools.clone(),
            denied_tools: self.policy.denied_tools.clone(),
            mcp_servers: Vec::new(),
            extra: String::new(),
        }
    }
}

fn deployment(bridge: &Bridge, spec: &Spec) -> Result<Option<Deployment>> {
    let model = spec.settings.model.as_ref().filter(|_| spec.job != Job::Adopt);
    let Some(Model { provider_id, model_id }) = model else { return Ok(None) };
    let key = format!("{provider_id}/{model_id}");
    let found = Deployment::find(&bridge.settings.deployments_file, &key);
    found.map_err(|cause| Code::ModelNotReady.error(cause))
}

fn policy_of(bridge: &Bridge, spec: &Spec, backend: &Backend) -> Policy {
    let settings = &spec.settings;
    if spec.is_maintenance() {
        // With no roots this allows next to nothing.
        return Policy { read_only: true, ..Policy::default() };
    }
    let roots = settings.roots().into_iter();
    let roots = roots.map(|it| Root { path: it.key.into(), exclusive: it.mode == Mode::Exclusive });
    let worktree = settings.worktree.as_ref().map(|worktree| worktree.path.clone());
    Policy {
        read_only: settings.is_read_only(),
        escalates: settings.approvals != Approvals::Auto,
        allowed_tools: settings.allowed_tools.clone(),
        denied_tools: settings.denied_tools.clone(),
        ..Policy::new(roots.collect(), worktree, settings.sandbox, backend, &bridge.settings)
    }
}
