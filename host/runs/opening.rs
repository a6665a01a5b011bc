//! From a run's leases to its open session: model server, sandbox, MCP servers and git baseline.

use std::sync::Arc;

use serde_json::json;

use super::live::LiveRun;
use super::mcp_servers::Site;
use super::plan::{Plan, restore_worktree, thread_claim};
use super::{Bridge, confinement};
use crate::config::Deployment;
use crate::connection::{Placement, Session};
use crate::deployments::Hold;
use crate::error::{Code, Result, refuse};
use crate::git::Baseline;
use crate::leases::{Lease, Mode};
use crate::plugins::wit;
use crate::record::{Status, Terms};
use crate::text;

const MAX_LEVEL_CHARS: usize = 64;

impl Bridge {
    pub(super) async fn begin(
        self: &Arc<Self>,
        run: &Arc<LiveRun>,
        plan: &Plan,
        lease: &Lease,
        hold: &mut Option<Hold>,
    ) -> Result<Arc<Session>> {
        // Closing an earlier run of the thread may have removed it while this one had no lease.
        restore_worktree(&plan.terms).await?;
        if let Some(deployment) = &plan.deployment {
            run.update(|record| record.enter(Status::Starting, "starting-model"));
            *hold = Some(self.deploy(run, deployment).await?);
            run.update(|record| record.enter(Status::Starting, "starting-runtime"));
        }
        // Reading the tree takes none of the run's time while the agent is starting anyway.
        let ((session, opened), ()) =
            tokio::try_join!(self.open(run, plan), self.take_baseline(run, plan))?;
        if plan.budget.max_cost_usd.is_some() && opened.priced == Some(false) {
            refuse!(
                UnsupportedCapability,
                "the model has no prices, so maxCostUsd cannot hold; use maxTokens"
            );
        }
        if plan.session.thread_id.as_ref() != Some(&opened.thread_id) {
            lease.extend(thread_claim(&opened.thread_id)).await?;
        }
        let warning = self.bind_thread(&opened.thread_id, &plan.terms).await?;
        run.update(|record| {
            warning.into_iter().for_each(|warning| record.warn(warning));
            record.model.model = opened.model.map(Into::into).or(record.model.model.take());
            record.model.thought_level =
                opened.thought_level.map(|level| text::clip(&level, MAX_LEVEL_CHARS));
            record.thread_id = Some(opened.thread_id);
            record.revision += 1;
        });
        self.journal_now(run).await;
        Ok(session)
    }

    /// Stores what a thread's later runs inherit. Failing that, a thread that is held back in any
    /// way must not be used, as it would resume with nothing to hold it. Any other gets a warning.
    pub(super) async fn bind_thread(
        &self,
        thread_id: &str,
        terms: &Terms,
    ) -> Result<Option<String>> {
        let is_held_back =
            terms.sandbox || terms.roots().iter().any(|root| root.mode == Mode::Shared);
        match self.journal.save_terms(thread_id, terms).await {
            Err(error) if is_held_back => Err(error),
            saved => Ok(saved.err().map(|error| error.message)),
        }
    }

    pub(super) async fn deploy(
        &self,
        run: &LiveRun,
        (key, deployment): &(String, Deployment),
    ) -> Result<Hold> {
        run.log("deployment.starting", json!({ "model": key }));
        let hold = self.deployments.hold(key, deployment).await;
        let hold = hold.map_err(|cause| {
            Code::ModelNotReady.error(format_args!("the deployment {key}: {cause:#}"))
        })?;
        run.log("deployment.ready", json!({ "model": key }));
        Ok(hold)
    }

    async fn open(
        self: &Arc<Self>,
        run: &Arc<LiveRun>,
        plan: &Plan,
    ) -> Result<(Arc<Session>, wit::Opened)> {
        let (presence, mut sandbox) = (self.presence()?, plan.sandbox.clone());
        if let Some(sandbox) = &mut sandbox {
            confinement::furnish(
                sandbox,
                &plan.policy,
                &plan.backend,
                &plan.config,
                &self.settings,
            );
        }
        let site = Site {
            backend: &plan.backend,
            settings: &self.settings,
            owner: &presence.owner,
            run_id: &run.id,
            cwd: &plan.terms.cwd,
            read_only: plan.policy.read_only,
            sandbox: sandbox.as_ref(),
        };
        let request = wit::SessionRequest {
            mcp_servers: plan.mcp_servers.prepare(&site).await?,
            ..plan.session.clone()
        };
        // What one run may load or reach must not be there for another.
        let alone = request.trusted || !plan.mcp_servers.is_empty();
        let placement = Placement { owner: &presence.owner, run_id: Some(&run.id), alone, sandbox };
        let session = Arc::new(Session::new(self.pool.link(&plan.backend, placement), run.clone()));
        *run.session.lock() = Some(session.clone());
        let opened = session.open(request).await?;
        Ok((session, opened))
    }

    async fn take_baseline(self: &Arc<Self>, run: &LiveRun, plan: &Plan) -> Result<()> {
        if !plan.session.maintenance {
            match Baseline::take(&plan.terms.cwd, &self.presence()?.owner.scratch_directory()).await
            {
                Ok(baseline) => *run.baseline.lock() = baseline.map(Arc::new),
                Err(cause) => {
                    run.update(|record| record.warn(format!("changes are unknown: {cause:#}")))
                }
            }
        }
        Ok(())
    }
}
