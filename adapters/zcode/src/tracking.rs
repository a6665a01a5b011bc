//! Keeps track of what outlasts a turn: jobs and the goal. Events and snapshots both tell of them.

use adapter_sdk::json::Lenient;
use adapter_sdk::{Event, Value, json};

use crate::report::{self, MAX_LABEL_CHARS, clip};
use crate::run::{Run, Snapshot};

/// How many jobs a run's snapshot lists, running ones first.
const MAX_LISTED_JOBS: usize = 16;
/// With this many jobs, those that have ended are forgotten.
const MAX_KEPT_JOBS: usize = 256;

impl Run {
    pub fn take_snapshot<M>(&self, snapshot: &Snapshot<M>) {
        for job in snapshot.projection["backgroundJobs"].items() {
            let is_ours = self.state.read(|state| state.jobs.contains_key(job["taskId"].text()));
            if is_ours || job["status"] == "running" {
                self.take_job(job);
            }
        }
        self.take_goal(&snapshot.session["target"]);
        let has_turn = snapshot.runtime["activeTurnId"].is_string();
        if !has_turn && self.state.read(|state| state.in_turn) {
            self.change(|state| state.in_turn = false);
        }
        self.state.update(|state| state.unannounced_turn = has_turn && !state.in_turn);
        if let Some(context) = report::context(snapshot) {
            self.emit(Event::Context(context));
        }
        self.report("native", report::native(snapshot));
    }

    pub fn take_job(&self, job: &Value) {
        let (Some(id), Some(status)) = (job["taskId"].some_text(), job["status"].as_str()) else {
            return;
        };
        let known = self.state.read(|state| state.jobs.get(&id).cloned()).unwrap_or_default();
        if known["status"] != status {
            let name = if status == "running" { "background.started" } else { "background.ended" };
            self.emit(Event::named(name, &json!({"taskId": id, "status": status})));
            self.change(|_| {});
        }
        let listed = self.state.update(|state| {
            if state.jobs.len() >= MAX_KEPT_JOBS {
                state.jobs.retain(|_, job| job["status"] == "running");
            }
            state.jobs.insert(id, report::job(known, job));
            let mut jobs: Vec<&Value> = state.jobs.values().collect();
            jobs.sort_by_key(|job| job["status"] != "running");
            jobs.into_iter().take(MAX_LISTED_JOBS).cloned().collect()
        });
        self.report("backgroundTasks", listed);
    }

    pub fn take_goal(&self, target: &Value) {
        let goal = self.state.read(|state| report::goal(target, &state.verification));
        if self.state.read(|state| state.goal["status"] != goal["status"]) {
            self.emit(Event::named("goal.changed", &json!({"status": goal["status"]})));
            self.change(|state| state.checking_goal = false);
        }
        self.state.update(|state| state.goal = goal.clone());
        self.report("goal", goal);
    }

    /// Gives every running job this status, when no event will.
    pub fn end_jobs(&self, status: &str) {
        for id in self.state.read(|state| state.running_jobs().cloned().collect::<Vec<_>>()) {
            self.take_job(&json!({"taskId": id, "status": status}));
        }
    }

    /// ZCode counts a check that itself fails as passed, so the caller is shown its reason.
    pub fn take_check(&self, payload: &Value) {
        let status = clip(payload["status"].text(), MAX_LABEL_CHARS);
        let verdict = report::pick(&payload["verification"], &["passed", "reason", "nextAction"]);
        self.emit(Event::named(&format!("goal.verification-{status}"), &verdict));
        let goal = self.change(|state| {
            state.checking_goal = status == "started";
            if payload["verification"].is_object() {
                state.verification = verdict;
            }
            state.goal.clone()
        });
        self.take_goal(&goal);
    }
}
