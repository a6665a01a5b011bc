//! The stages from a run's leases to its open session: sandbox, worktree, baseline and agent.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::permissions::Gatekeeper;
use super::stages::Performer;
use crate::connection::{Link, Session};
use crate::error::{Code, Result, refuse};
use crate::git::{Baseline, Worktree};
use crate::leases::{Claim, Mode, Request};
use crate::paths;
use crate::plugins::wit;
use crate::record::{Fact, ThreadSettings};
use crate::runs::handle::Precondition;
use crate::runs::life::{Done, Event, Job};
use crate::runs::maintenance;
use crate::runs::plan::{Equipment, attachments, mcp_servers, thread_claim};
use crate::runs::registry::orphans;
use crate::sandbox::{Commands, Site};

/// Keepers hold the deadline for a bridge that is stopped. One that is not must be first.
const KEEPERS_GRACE: Duration = Duration::from_secs(1);

impl Performer {
    pub(super) async fn prepare(&mut self, deadline: Option<Instant>) -> Result<Done> {
        let (bridge, equipment) = (self.bridge.clone(), self.equipment.clone());
        let Equipment { spec, backend, config, policy, .. } = &*equipment;
        if spec.is_maintenance() {
            return Ok(Done::Prepared { needs_setup: false });
        }
        let owner = &self.ownership.owner;
        orphans::settle_all(&bridge.journal, &bridge.settings, &owner.address.id).await;
        // An earlier run of the thread may have moved its worktree while this one was queued.
        let stored = self.stored_settings().await?.and_then(|settings| settings.worktree);
        let worktree = stored.or(spec.settings.worktree.clone());
        let commands = Commands::prepare(Site {
            run_id: &spec.run_id,
            owner,
            cwd: &spec.settings.cwd,
            policy,
            level: spec.settings.sandbox,
            worktree: worktree.as_ref(),
            backend,
            config,
            settings: &bridge.settings,
            deadline: deadline.map(|deadline| deadline + KEEPERS_GRACE),
        })
        .await?;
        self.workspace.hold_commands(commands.clone());
        self.guard = self.guard.clone().confining(commands.prefix()?);
        if let Some(worktree) = worktree {
            self.make_worktree(worktree).await?;
        }
        self.note(Fact::Boundary(commands.describe()));
        // In place, it is the baseline that remembers what the set-up makes.
        if spec.setup().is_some() && self.worktree.is_none() {
            self.baseline = self.take_baseline().await;
        }
        Ok(Done::Prepared { needs_setup: self.worktree.as_ref().is_none_or(Worktree::needs_setup) })
    }

    pub(super) async fn open(&mut self) -> Result<Done> {
        let equipment = self.equipment.clone();
        let spec = &equipment.spec;
        self.await_model_server().await?;
        self.attachments = attachments::read(&spec.attachments).await?;
        if spec.is_maintenance() {
            self.has_borrowed_worktree = maintenance::restore_worktree(&self.bridge, spec).await?;
        }
        let (link, request) = self.connect().await?;
        let (run, leases) = (self.run.clone(), self.ownership.leases.clone());
        let session = Arc::new(Session::new(
            link,
            Arc::new(Gatekeeper { run, equipment: equipment.clone(), leases }),
        ));
        self.workspace.hold_session(session.clone());
        // Reading the tree takes none of the run's time while the agent is starting anyway.
        let baseline = async {
            let is_wanted =
                self.baseline.is_none() && matches!(spec.job, Job::Prompt(_) | Job::Goal(_));
            Ok(if is_wanted { self.take_baseline().await } else { self.baseline.clone() })
        };
        let (opened, baseline) =
            tokio::try_join!(session.open_with(request, self.details()), baseline)?;
        self.baseline = baseline;
        self.check_default_model(opened.model.as_ref())?;
        if spec.settings.budget.max_cost_usd.is_some()
            && opened.priced == Some(false)
            && !spec.is_maintenance()
        {
            refuse!(
                UnsupportedCapability,
                "the model has no prices, so maxCostUsd cannot hold; use maxTokens"
            );
        }
        if self.thread_id.as_ref() != Some(&opened.thread_id) {
            self.workspace.lease()?.extend(thread_claim(&opened.thread_id)).await?;
            let worktree = self.worktree.clone().or(spec.settings.worktree.clone());
            let settings = ThreadSettings { worktree, ..spec.settings.clone() };
            self.warn(self.bridge.threads.save(&opened.thread_id, &settings).await?);
            self.thread_id = Some(opened.thread_id.clone());
        }
        // The thread's id is in the journal before any prompt.
        self.run.ask(Precondition::default(), Event::Fact(Fact::Opened(opened))).await?;
        Ok(Done::Fine)
    }

    /// Tells the record and the thread what the worktree is now.
    pub(super) async fn remember_worktree(&self) -> Result<()> {
        let Some(worktree) = &self.worktree else { return Ok(()) };
        self.note(Fact::Worktree(worktree.clone()));
        if let Some(thread_id) = &self.thread_id {
            let worktree = self.worktree.clone();
            let change =
                |stored: Option<ThreadSettings>| Some(ThreadSettings { worktree, ..stored? });
            self.warn(self.bridge.threads.update(thread_id, change).await?);
        }
        Ok(())
    }

    async fn stored_settings(&self) -> Result<Option<ThreadSettings>> {
        match &self.thread_id {
            Some(thread_id) => self.bridge.threads.get(thread_id).await,
            None => Ok(None),
        }
    }

    async fn make_worktree(&mut self, worktree: Worktree) -> Result<()> {
        let spec = &self.equipment.spec;
        // Readers share the worktree's lease, but only one may make it.
        let mut turn = None;
        if spec.settings.access == Mode::Shared {
            let claim =
                Claim::new(format!("making:{}", paths::text(&worktree.path)), Mode::Exclusive);
            let request = Request::new(format!("{}/worktree", spec.run_id), vec![claim]);
            turn.insert(self.ownership.leases.request(request).await?).granted().await?;
        }
        let unmade = |cause| Code::SessionWorktreeMismatch.error(cause);
        let resumed = match spec.thread_id {
            Some(_) => maintenance::thread(&self.bridge, &spec.run_id, &worktree, &self.guard)
                .resumed()
                .await
                .map_err(unmade)?,
            None => worktree,
        };
        let made = self.worktree.insert(resumed).make(&spec.settings.cwd, &self.guard).await;
        self.warn(made.map_err(unmade)?.warnings);
        drop(turn);
        self.remember_worktree().await
    }

    async fn take_baseline(&self) -> Option<Arc<Baseline>> {
        let spec = &self.equipment.spec;
        let folder = self.bridge.settings.baseline_directory(&spec.run_id);
        let taken =
            Baseline::create(&spec.settings.cwd, &folder, self.worktree.as_ref(), &self.guard)
                .await;
        let unknown =
            |cause: &_| self.note(Fact::Warning(format!("changes are unknown: {cause:#}")));
        taken.inspect_err(unknown).ok()?.map(Arc::new)
    }

    async fn connect(&self) -> Result<(Link, wit::SessionRequest)> {
        let Equipment { spec, backend, policy, .. } = &*self.equipment;
        let (bridge, mut request) = (&self.bridge, self.equipment.session_request());
        if spec.is_maintenance() {
            return Ok((maintenance::link(bridge, backend, &request)?, request));
        }
        let (owner, commands) = (&self.ownership.owner, self.workspace.commands()?);
        let backend = &bridge.plugins.ready(backend.clone()).await?;
        let site = mcp_servers::Site {
            backend,
            settings: &bridge.settings,
            owner,
            run_id: &spec.run_id,
            cwd: &spec.settings.cwd,
            read_only: policy.read_only,
            commands,
        };
        request.mcp_servers = self.equipment.mcp_servers.prepare(&site).await?;
        // What one run may load or reach must not be there for another.
        let alone = request.trusted || !request.mcp_servers.is_empty();
        Ok((bridge.pool.link_run(backend, owner, commands, alone), request))
    }

    fn details(&self) -> wit::SessionDetails {
        let policy = &self.equipment.policy;
        let root = |root: &crate::policy::Root| wit::Root {
            path: paths::text(&root.path),
            writable: root.exclusive && !policy.read_only,
        };
        let roots = policy.roots.iter().map(root).collect();
        wit::SessionDetails { roots, confinement: None, notice: None, extra: String::new() }
    }
}
