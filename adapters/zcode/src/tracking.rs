//! Keeps track of what outlasts a turn: jobs and the goal. Events and snapshots both tell of them.

use adapter_sdk::{Event, json, text};

use crate::report;
use crate::run::Run;
use crate::state::KnownJob;
use crate::wire::{Check, Goal, Job, Snapshot};

/// How many jobs a run's snapshot lists, running ones first.
const MAX_LISTED_JOBS: usize = 16;
/// With this many jobs, those that have ended are forgotten.
const MAX_KEPT_JOBS: usize = 256;

impl Run {
    pub fn take_snapshot<M>(&self, snapshot: &Snapshot<M>) {
        for job in &snapshot.projection.background_jobs {
            let is_ours = self.state.read(|state| state.jobs.contains_key(&job.task_id));
            if is_ours || job.status.as_deref() == Some("running") {
                self.take_job(job);
            }
        }
        self.take_goal(snapshot.session.target.clone());
        let has_turn = snapshot.runtime.active_turn_id.is_some();
        if !has_turn && self.state.read(|state| state.in_turn) {
            self.change(|state| state.in_turn = false);
        }
        self.state.update(|state| state.unannounced_turn = has_turn && !state.in_turn);
        if let Some(context) = report::context(snapshot) {
            self.emit(Event::Context(context));
        }
        self.report("native", report::native(snapshot));
    }

    pub fn take_job(&self, job: &Job) {
        let (id, Some(status)) = (&job.task_id, job.status.clone()) else { return };
        let known = self.state.read(|state| state.jobs.get(id).cloned()).unwrap_or_default();
        if known.status != status {
            let name = if status == "running" { "background.started" } else { "background.ended" };
            self.emit(Event::named(name, &json!({"taskId": id, "status": status})));
            self.change(|_| {});
        }
        let listed = self.state.update(|state| {
            if state.jobs.len() >= MAX_KEPT_JOBS {
                state.jobs.retain(|_, job| job.is_running());
            }
            state
                .jobs
                .insert(id.clone(), KnownJob { status, shown: report::job(known.shown, job) });
            let mut jobs: Vec<&KnownJob> = state.jobs.values().collect();
            jobs.sort_by_key(|job| !job.is_running());
            jobs.into_iter().take(MAX_LISTED_JOBS).map(|job| job.shown.clone()).collect()
        });
        self.report("backgroundTasks", listed);
    }

    pub fn take_goal(&self, goal: Option<Goal>) {
        let status = goal.as_ref().map(|goal| goal.status.as_str());
        if self.state.read(|state| state.goal_status() != status) {
            self.emit(Event::named("goal.changed", &json!({"status": status})));
            self.change(|state| state.checking_goal = false);
        }
        self.state.update(|state| state.goal = goal);
        self.report("goal", self.state.read(report::goal));
    }

    /// Gives every running job this status, when no event will.
    pub fn end_jobs(&self, status: &str) {
        for task_id in self.state.read(|state| state.running_jobs().cloned().collect::<Vec<_>>()) {
            self.take_job(&Job { task_id, status: Some(status.into()), ..Job::default() });
        }
    }

    pub fn take_check(&self, check: Check) {
        let name = format!("goal.verification-{}", text::excerpt(&check.status));
        let verdict = check.verification.as_ref().map_or(json!({}), report::verdict);
        self.emit(Event::named(&name, &verdict));
        self.change(|state| {
            state.checking_goal = check.status == "started";
            if check.verification.is_some() || check.status == "failed_closed" {
                state.last_check = Some(check);
            }
        });
        self.report("goal", self.state.read(report::goal));
    }
}
