//! Performs each stage of a run. This file has its beginning, its turns and its end.

use std::sync::Arc;

use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use tokio::time::Instant;

use super::workspace::Workspace;
use crate::error::{Code, Error, Result};
use crate::git::{Baseline, Changes, Guard, Worktree};
use crate::landing::Landing;
use crate::leases::{Lease, Request, Slot};
use crate::plugins::wit::{self, StopScope};
use crate::record::{Ending, Fact, Phase, Record, Status};
use crate::runs::handle::{Handle, Loan};
use crate::runs::life::{Answer, Done, Event, Job, Origin, Prompt, Stage};
use crate::runs::plan::{Equipment, output};
use crate::runs::{Bridge, Ownership, spending};
use crate::text;

pub struct Performer {
    pub(super) bridge: Arc<Bridge>,
    pub(super) ownership: Arc<Ownership>,
    pub(super) equipment: Arc<Equipment>,
    pub(super) run: Handle,
    pub(super) workspace: Workspace,
    pub(super) thread_id: Option<String>,
    /// As it is under the run's lease, which may differ from the spec's.
    pub(super) worktree: Option<Worktree>,
    pub(super) guard: Guard,
    pub(super) attachments: Vec<wit::Attachment>,
    /// A compaction made the worktree again, only for its session to open.
    pub(super) has_borrowed_worktree: bool,
    pub(super) baseline: Option<Arc<Baseline>>,
    pub(super) landing: Option<Landing>,
    pub(super) has_tried_base: bool,
    /// What the check last passed on, where that may not stay so.
    pub(super) checked_changes: Option<Changes>,
}

pub fn lease_request(bridge: &Bridge, equipment: &Equipment, expires: Option<Instant>) -> Request {
    let limit = bridge.settings.max_concurrency;
    let slot = if equipment.spec.is_detached { Slot::everywhere } else { Slot::here };
    let slot = (limit > 0).then(|| slot(equipment.backend.name.clone(), limit));
    Request { slot, expires, ..Request::new(&equipment.spec.run_id, equipment.claims()) }
}

impl Performer {
    pub fn new(
        bridge: Arc<Bridge>,
        ownership: Arc<Ownership>,
        equipment: Equipment,
        run: Handle,
        lease: Option<Lease>,
    ) -> Self {
        Self {
            guard: Guard::new(&bridge.settings),
            bridge,
            ownership,
            run,
            workspace: Workspace::new(lease),
            thread_id: equipment.spec.thread_id.clone(),
            worktree: None,
            attachments: Vec::new(),
            has_borrowed_worktree: false,
            baseline: None,
            landing: None,
            has_tried_base: false,
            checked_changes: None,
            equipment: Arc::new(equipment),
        }
    }

    pub fn loan(&self) -> Loan {
        Loan { session: self.workspace.session().ok().cloned(), baseline: self.baseline.clone() }
    }

    /// The future may be dropped at any moment, unless the stage says otherwise.
    pub async fn perform(&mut self, stage: Stage, deadline: Option<Instant>) -> Done {
        use Phase::{
            CheckFailed, DependencyFailed, LandFailed, LaunchFailed, SetupFailed, Terminal,
        };
        let (outcome, phase_of_failure) = match stage {
            Stage::AwaitDependencies => (self.await_dependencies().boxed().await, DependencyFailed),
            Stage::Queue => (self.queue(deadline).boxed().await, LaunchFailed),
            Stage::Prepare => (self.prepare(deadline).boxed().await, LaunchFailed),
            Stage::SetUp => (self.set_up().boxed().await, SetupFailed),
            Stage::Open => (self.open().boxed().await, LaunchFailed),
            Stage::Inspect => (self.inspect().boxed().await, Terminal),
            Stage::Compact => (self.on_model(self.compact()).boxed().await, Terminal),
            Stage::Prompt(prompt) => {
                let attachments = std::mem::take(&mut self.attachments);
                (self.on_model(self.prompt(prompt, attachments)).boxed().await, Terminal)
            }
            Stage::Settle => (self.on_model(self.settle()).boxed().await, Terminal),
            Stage::StopTurn => (self.stop_turn().boxed().await, Terminal),
            Stage::Validate(answer) => (self.validate(answer).boxed().await, Phase::OutputInvalid),
            Stage::Quiet => (self.quiet().boxed().await, Terminal),
            Stage::Check => (self.check().boxed().await, CheckFailed),
            Stage::Combine => (self.combine().boxed().await, LandFailed),
            Stage::StepAside => (self.step_aside().boxed().await, LandFailed),
            Stage::Commit => (self.commit().boxed().await, LandFailed),
            Stage::Advance(intent) => (self.advance(intent).boxed().await, LandFailed),
            Stage::EndProcesses => return self.end_processes().boxed().await,
            Stage::Measure => return self.measure().boxed().await,
            Stage::Release => return self.release().boxed().await,
            Stage::Ended => return std::future::pending().await,
        };
        outcome.unwrap_or_else(|error| Done::Failed(self.failure(phase_of_failure, &error)))
    }

    pub(super) fn note(&self, fact: Fact) {
        self.run.tell(Event::Fact(fact));
    }

    pub(super) fn warn(&self, warnings: impl IntoIterator<Item = String>) {
        warnings.into_iter().for_each(|warning| self.note(Fact::Warning(warning)));
    }

    async fn await_dependencies(&self) -> Result<Done> {
        let views = self.bridge.registry.endings(&self.equipment.spec.after).await?;
        let outcome = async |mut view: tokio::sync::watch::Receiver<Record>| {
            let _ = view.wait_for(|run| run.outcome().is_some()).await;
            let run = view.borrow();
            (run.run_id.clone(), run.outcome().unwrap_or(run.stage))
        };
        let mut outcomes: FuturesUnordered<_> = views.into_iter().map(outcome).collect();
        while let Some((run_id, status)) = outcomes.next().await {
            if status != Status::Completed {
                let status = text::word(&status);
                let error = format!("the run {run_id}, which was to complete first, is {status}");
                return Ok(Done::Failed(Ending::failed(Phase::DependencyFailed, error)));
            }
        }
        Ok(Done::Fine)
    }

    async fn queue(&mut self, deadline: Option<Instant>) -> Result<Done> {
        let leases = &self.ownership.leases;
        if self.workspace.lease.is_none() {
            let lease =
                leases.request(lease_request(&self.bridge, &self.equipment, deadline)).await?;
            if !lease.is_held() {
                self.note(Fact::Waiting(leases.blockers(&self.equipment.spec.run_id)));
            }
            self.workspace.lease = Some(lease);
        }
        if let Some(lease) = &mut self.workspace.lease {
            lease.granted().await?;
        }
        Ok(Done::Fine)
    }

    async fn prompt(
        &self,
        Prompt { mut text, origin }: Prompt,
        attachments: Vec<wit::Attachment>,
    ) -> Result<Done> {
        if let Ok(Some(cause)) = spending::over_cap(&self.bridge.journal, &self.equipment).await {
            return Ok(Done::Failed(Ending::failed(Phase::BudgetExceeded, cause)));
        }
        let (spec, session) = (&self.equipment.spec, self.workspace.session()?);
        text.extend(spec.output_schema.as_ref().map(output::instruction));
        let is_task = origin == Origin::Task;
        let goal = is_task && matches!(spec.job, Job::Goal(_));
        let turn = wit::Turn { text, goal, extra: String::new() };
        match session.prompt(turn, wit::TurnDetails { attachments, extra: String::new() }).await {
            Err(error) if session.disconnection().is_none() => Ok(Done::Refused(error)),
            outcome => Ok(self.answered(outcome?)),
        }
    }

    async fn settle(&self) -> Result<Done> {
        let later = self.workspace.session()?.settle().await?;
        Ok(later.map_or(Done::Fine, |outcome| self.answered(outcome)))
    }

    async fn stop_turn(&self) -> Result<Done> {
        self.workspace.session()?.stop(StopScope::Turn).await.map(|()| Done::Fine)
    }

    async fn inspect(&self) -> Result<Done> {
        if let Ok(inspection) = self.workspace.session()?.inspect().await {
            self.note(Fact::Context(inspection.context));
        }
        Ok(Done::Fine)
    }

    async fn compact(&self) -> Result<Done> {
        let Job::Compact(instructions) = self.equipment.spec.job.clone() else {
            return Ok(Done::Fine);
        };
        self.note(Fact::Compacted(self.workspace.session()?.compact(instructions).await?));
        Ok(Done::Fine)
    }

    fn answered(&self, wit::Outcome { ending, text, background, extra }: wit::Outcome) -> Done {
        self.note(Fact::Extra(extra));
        let failure = match ending {
            wit::Ending::Succeeded => None,
            wit::Ending::Failed(reason) => Some(reason),
            wit::Ending::Stopped => Some("the backend stopped the turn by itself".into()),
            wit::Ending::Other(other) => Some(other.name),
        };
        Done::Answered(Answer { text, failure, has_background: background })
    }

    async fn end_processes(&mut self) -> Done {
        if let Some(silence) = self.workspace.session().ok().and_then(|it| it.silence()) {
            self.note(Fact::Unanswered(silence));
        }
        let ended = self.workspace.end_processes().await;
        if let Some(worktree) = &self.worktree {
            worktree.settled().await;
        }
        ended.map_or_else(|error| Done::Unproven(error.message), |()| Done::Fine)
    }

    async fn release(&mut self) -> Done {
        self.landing = None;
        let released = self.workspace.release().await;
        self.warn(released.err().map(|error| error.message));
        Done::Fine
    }

    /// Tells a backend that died, or was ended for another run's sake, from one that refused.
    fn failure(&self, phase: Phase, error: &Error) -> Ending {
        let session = self.workspace.session().ok();
        let is_agents = matches!(phase, Phase::Terminal | Phase::LaunchFailed);
        match session.and_then(|session| session.disconnection()).filter(|_| is_agents) {
            Some(disconnection) if disconnection.deliberate => {
                self.run.current().interruption(&disconnection.error.message)
            }
            Some(disconnection)
                if phase == Phase::Terminal && disconnection.error.code != Code::AdapterFault =>
            {
                self.note(Fact::TransportLost(disconnection.error.message));
                Ending::failed(Phase::TransportLost, error)
            }
            _ => Ending::failed(phase, error),
        }
    }
}
