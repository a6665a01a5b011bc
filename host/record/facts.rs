//! What the host finds out while it works on a run, and what each finding does to the record.

use std::sync::Arc;

use serde_json::{Value, json};

use super::{EventKind, Phase, Record, Removal, Status, bounded_object, parse};
use crate::git::{Changes, Worktree};
use crate::leases::Blocker;
use crate::plugins::wit;
use crate::{sandbox, text};

const MAX_SUMMARY_CHARS: usize = 4000;
const COMPACTION: &str = "compaction";

/// None of them decides what a run does next.
#[derive(Debug)]
pub enum Fact {
    Warning(String),
    Waiting(Vec<Blocker>),
    TransportLost(String),
    /// What the backend was doing instead, if the run has timed out.
    Unanswered(String),
    Worktree(Worktree),
    Boundary(sandbox::Boundary),
    ModelServerStarting(String),
    /// Why it is not ready yet.
    ModelServerWaiting(String),
    ModelServerReady(String),
    Opened(wit::Opened),
    Context(wit::Context),
    Compacted(wit::Compaction),
    /// Fields that an adapter gave with a turn's end, for the caller.
    Extra(String),
    SetUp {
        exit_code: Option<i32>,
        output: String,
    },
    Checked {
        passed: bool,
        exit_code: Option<i32>,
        output: String,
        fails_on_base: bool,
    },
    Output(Value),
    Changes(Changes),
    Removal(Removal),
}

impl Record {
    pub fn note(&mut self, at_ms: u64, fact: Fact) {
        match fact {
            Fact::Warning(warning) => self.warn(warning),
            Fact::Waiting(blockers) => {
                self.log(at_ms, EventKind::ResourceWaiting, json!({ "blockers": blockers }));
            }
            Fact::TransportLost(message) => {
                self.log(at_ms, EventKind::TransportLost, json!({ "message": message }));
            }
            Fact::Unanswered(cause) => {
                let timeout = self.decided.as_mut().filter(|it| it.status == Status::TimedOut);
                if let Some(error) = timeout.and_then(|ending| ending.error.as_mut()) {
                    *error += &format!("; {cause}");
                }
            }
            Fact::Worktree(worktree) => self.settings.worktree = Some(worktree),
            Fact::Boundary(boundary) => self.boundary = Some(boundary),
            Fact::ModelServerStarting(model) => {
                self.start_with(Phase::StartingModel);
                self.log(at_ms, EventKind::DeploymentStarting, json!({ "model": model }));
            }
            Fact::ModelServerWaiting(message) => {
                self.log(at_ms, EventKind::DeploymentWaiting, json!({ "message": message }));
            }
            Fact::ModelServerReady(model) => {
                self.log(at_ms, EventKind::DeploymentReady, json!({ "model": model }));
                self.start_with(Phase::StartingRuntime);
            }
            // A compaction opens the session too, and leaves the run's own story as it is.
            Fact::Opened(_) if self.ended_as.is_some() => {}
            Fact::Opened(opened) => {
                self.choose_model(opened.model, opened.thought_level);
                self.thread_id = Some(opened.thread_id);
                self.revision += 1;
            }
            Fact::Context(context) => self.update_context(&context),
            Fact::Compacted(compaction) => self.compacted(at_ms, compaction),
            Fact::Extra(json) => {
                let extra = bounded_object(parse(&json));
                if !extra.is_empty() {
                    self.optional.insert("extra".into(), extra.into());
                }
            }
            Fact::SetUp { exit_code, .. } => {
                self.log(at_ms, EventKind::SetupEnded, json!({ "exitCode": exit_code }));
            }
            Fact::Checked { passed, exit_code, output, fails_on_base } => {
                let report = self.check.get_or_insert_default();
                (report.passed, report.exit_code) = (passed, exit_code);
                report.output = (!passed).then_some(output);
                report.fails_on_base |= fails_on_base;
                let detail = json!({ "passed": passed, "exitCode": exit_code });
                self.log(at_ms, EventKind::CheckEnded, detail);
            }
            Fact::Output(output) => self.output = Some(Arc::new(output)),
            Fact::Changes(changes) => self.changes = Some(changes),
            // A second close finds nothing to save, and must not hide what the first did.
            Fact::Removal(_) if self.removal.as_ref().is_some_and(Removal::has_saved) => {}
            Fact::Removal(removal) => {
                self.revision += u64::from(self.removal.as_ref() != Some(&removal));
                self.removal = Some(removal);
            }
        }
    }

    /// Makes a finished run live again.
    pub fn begin_compacting(&mut self) {
        (self.ended_as, self.holds_lease) = (Some((self.stage, self.phase)), true);
        self.optional.remove(COMPACTION);
        self.enter(Status::Compacting, Phase::Compacting);
    }

    /// Why its model server is not ready, while it waits for one.
    pub fn awaited_server(&self) -> Option<&str> {
        let mut events = self.events.iter().filter(|_| self.phase == Phase::StartingModel);
        events.rfind(|it| it.kind == EventKind::DeploymentWaiting)?.detail.get("message")?.as_str()
    }

    pub fn take_compaction(&mut self) -> Option<Value> {
        self.optional.remove(COMPACTION)
    }

    fn start_with(&mut self, phase: Phase) {
        if self.stage == Status::Starting {
            self.enter(Status::Starting, phase);
        }
    }

    fn compacted(&mut self, at_ms: u64, compaction: wit::Compaction) {
        let wit::Compaction { compacted, summary, tokens_before, estimated_tokens_after, extra } =
            compaction;
        let figures = bounded_object(
            json!({ "tokensBefore": tokens_before, "estimatedTokensAfter": estimated_tokens_after }),
        );
        self.context.extend(figures.clone());
        let mut noted = bounded_object(parse(&extra));
        noted.insert("compacted".into(), compacted.into());
        let summary = summary.map(|summary| text::clip(&summary, MAX_SUMMARY_CHARS));
        noted.extend(summary.map(|summary| ("summary".into(), summary.into())));
        self.optional.insert(COMPACTION.into(), noted.into());
        let is_listed = self.events.back().is_some_and(|it| it.kind == EventKind::ContextCompacted);
        if compacted && !is_listed {
            self.log(at_ms, EventKind::ContextCompacted, figures.into());
        }
    }
}

impl Removal {
    fn has_saved(&self) -> bool {
        self.removed && (self.saved.is_some() || !self.saved_files.is_empty())
    }
}
