//! The life of a run: a plain state machine. An event and the time go in, and effects come out.
//!
//! This file has the stages in their order. `inputs` has what can come at any moment.

mod guidance;
mod inputs;
mod stuck;
#[cfg(test)]
mod tests;
mod vocabulary;

pub use guidance::{MAX_PROMPT_BYTES, Origin, Prompt};
use serde_json::{Value, json};
pub use vocabulary::*;

use self::guidance::Unsaid;
use self::stuck::Lookout;
use crate::error::Result;
use crate::record::{Counted, Ending, EventKind, Phase, Record, Status};
use crate::text;

const MAX_ERROR_CHARS: usize = 2000;
const ASK_FOR_ANSWER: &str =
    "Your last reply was empty. Finish the task if it is not finished, then give your answer.";
const TELL_OF_LEFTOVERS: &str = "The commands that you left running were ended with your turn. \
    If you were waiting for one, run it again in the foreground and finish. Otherwise repeat your answer.";

pub struct Life {
    pub record: Record,
    course: Course,
    stage: Stage,
    unsaid: Unsaid,
    due: Due,
    turn: Turn,
    fixes_left: u32,
    is_open: bool,
    /// It has the branch's turn, and its files are the work on the branch's tip.
    is_combined: bool,
    /// What was found while it had that turn, until it is known to be the run's own fault.
    doubted: Option<Rejection>,
    /// A stop that came while the branch was moving.
    deferred: Option<Stop>,
    /// When it began to give up its leases, so that no run seems to start before its rival ended.
    released_at_ms: Option<u64>,
    so_far: SoFar,
    lookout: Lookout,
    counted: Counted,
    now_ms: u64,
    effects: Vec<Effect>,
}

/// What must happen before the run can land or complete.
#[derive(Default)]
struct Due {
    setup: bool,
    validation: bool,
    quiet: bool,
    check: bool,
}

/// The latest turn.
#[derive(Default)]
struct Turn {
    /// Model requests and tool calls before it, to tell whether the agent did anything.
    work_before: (u64, u64),
    /// A message has come, and no tool call since.
    has_spoken: bool,
    has_succeeded: bool,
    /// Why it failed, while its background work is still awaited.
    failure: Option<String>,
}

#[derive(Default)]
struct SoFar {
    was_prompted: bool,
    was_rejected: bool,
    was_asked_for_answer: bool,
    was_told_of_leftovers: bool,
    may_have_written: bool,
}

impl Life {
    /// Gives the first effects too. `record.holds_lease` says whether there is a queue to wait in.
    pub fn begin(now_ms: u64, record: Record, course: Course) -> (Self, Vec<Effect>) {
        let task = match &course.job {
            Job::Prompt(text) | Job::Goal(text) => Some(text.clone()),
            Job::Land | Job::Adopt | Job::Compact(_) => None,
        };
        let mut life = Self {
            record,
            stage: Stage::Queue,
            unsaid: Unsaid::new(task),
            due: Due { check: course.has_check, ..Due::default() },
            turn: Turn::default(),
            fixes_left: course.max_fixes,
            is_open: false,
            is_combined: false,
            doubted: None,
            deferred: None,
            released_at_ms: None,
            so_far: SoFar::default(),
            lookout: Lookout::new(course.patience),
            counted: Counted::default(),
            now_ms,
            effects: Vec::new(),
            course,
        };
        if life.course.has_dependencies {
            life.enter(Stage::AwaitDependencies);
        } else {
            life.effects.push(Effect::StartClock);
            life.enter(match life.course.job {
                Job::Compact(_) => Stage::Open,
                _ if life.record.holds_lease => Stage::Prepare,
                _ => Stage::Queue,
            });
        }
        let effects = std::mem::take(&mut life.effects);
        (life, effects)
    }

    /// An error refuses the event, which has then changed nothing.
    pub fn handle(&mut self, now_ms: u64, event: Event) -> Result<Vec<Effect>> {
        self.now_ms = now_ms;
        self.take_in(event)?;
        self.look_out();
        Ok(std::mem::take(&mut self.effects))
    }

    fn finish_stage(&mut self, done: Done) {
        match (self.stage.clone(), done) {
            (Stage::AwaitDependencies, Done::Fine) => {
                self.effects.push(Effect::StartClock);
                self.enter(Stage::Queue);
            }
            (Stage::Queue, Done::Fine) => self.enter(Stage::Prepare),
            (Stage::Prepare, Done::Prepared { needs_setup }) => {
                self.due.setup = needs_setup && self.course.has_setup;
                self.go_on();
            }
            (Stage::SetUp, Done::Fine) => {
                self.due.setup = false;
                self.go_on();
            }
            (Stage::SetUp, Done::Rejected(rejection)) if self.is_before_any_work() => {
                self.end(rejection.ending);
            }
            (Stage::Open, Done::Fine) => {
                self.is_open = true;
                self.go_on();
            }
            (Stage::Inspect, Done::Fine) => self.end(Ending::RECOVERED),
            (Stage::Compact, Done::Fine) => self.end(Ending::COMPLETED),

            (Stage::Prompt(_) | Stage::Settle, Done::Answered(answer)) => self.take_answer(answer),
            (Stage::Settle, Done::Fine) => self.end_turn(),
            // Guidance that is refused does not spoil the turn that succeeded before it.
            (Stage::Prompt(_), Done::Refused(error))
                if self.turn.has_succeeded && self.work_done() == self.turn.work_before =>
            {
                self.record.control_failed(self.now_ms, "guide", &error.message);
                self.log(EventKind::GuidanceFailed, json!({ "message": error.message }));
                self.go_on();
            }
            (Stage::Prompt(_), Done::Refused(error)) => {
                self.end(Ending::failed(Phase::Terminal, error));
            }
            (Stage::StopTurn, Done::Fine) => {
                self.record.active_tools.clear();
                self.turn = Turn::default();
                self.go_on();
            }

            (Stage::Validate(_), Done::Fine) => {
                self.due.validation = false;
                self.go_on();
            }
            (Stage::Quiet, done @ (Done::Fine | Done::HadLeftovers)) => {
                self.due.quiet = false;
                let may_be_waiting = matches!(done, Done::HadLeftovers) && self.course.lands;
                if may_be_waiting
                    && !std::mem::replace(&mut self.so_far.was_told_of_leftovers, true)
                {
                    self.unsaid.send_back(TELL_OF_LEFTOVERS.into());
                }
                self.go_on();
            }
            (Stage::Check, Done::Fine) => {
                self.due.check = false;
                self.go_on();
            }
            (Stage::SetUp | Stage::Check, Done::Rejected(rejection)) if self.is_combined => {
                self.doubted = Some(rejection);
                self.enter(Stage::StepAside);
            }
            (
                Stage::SetUp | Stage::Validate(_) | Stage::Check | Stage::Combine,
                Done::Rejected(rejection),
            ) => self.reject(rejection),

            (Stage::Combine, Done::Combined { files_changed, target_moved }) => {
                self.is_combined = true;
                self.due.setup |= target_moved && self.course.has_setup;
                self.due.check |= (files_changed || self.due.setup) && self.course.has_check;
                self.go_on();
            }
            (Stage::StepAside, done @ (Done::Fine | Done::Stale)) => {
                self.is_combined = false;
                match (self.doubted.take(), done) {
                    (Some(rejection), Done::Fine) => self.reject(rejection),
                    _ => self.combine_again(),
                }
            }
            (Stage::Combine | Stage::Commit, Done::NothingToLand) if self.unsaid.is_empty() => {
                self.end(Ending::COMPLETED);
            }
            (Stage::Combine | Stage::Commit, Done::NothingToLand) => self.enter(Stage::StepAside),
            (Stage::Commit, Done::Committed(intent)) if self.unsaid.is_empty() => {
                self.record.landing = Some(intent.clone());
                self.enter(Stage::Advance(intent));
            }
            (Stage::Commit, Done::Committed(_)) => self.enter(Stage::StepAside),
            (Stage::Commit | Stage::Advance(_), Done::Stale) => {
                (self.record.landing, self.is_combined) = (None, false);
                match self.deferred.take() {
                    Some(stop) => self.end_early(stop),
                    None => self.combine_again(),
                }
            }
            (Stage::Advance(_), Done::Landed(landed)) => {
                self.log(EventKind::Landed, json!(landed));
                (self.record.landing, self.record.landed) = (None, Some(landed));
                self.end(Ending::COMPLETED);
            }

            // The order is the promise: no process, then the changes, then no lease, then the status.
            (Stage::EndProcesses, Done::Unproven(cause)) => self.end_holding_leases(&cause),
            (Stage::EndProcesses, _) => self.enter(Stage::Measure),
            (Stage::Measure, done) => {
                self.reconsider(done);
                self.enter(Stage::Release);
            }
            (Stage::Release, _) => {
                self.record.holds_lease = false;
                self.enter(Stage::Ended);
            }
            (Stage::Ended, _) => {}

            (_, Done::Failed(ending)) => self.end(ending),
            (_, _) => self.end_early(Stop::Bug),
        }
    }

    /// Begins the first thing that is still to do.
    fn go_on(&mut self) {
        let is_landing_only = self.course.job == Job::Land && !self.so_far.was_prompted;
        let has_words = !self.unsaid.is_empty();
        let next = match self.course.job {
            Job::Adopt | Job::Compact(_) if !self.is_open => Stage::Open,
            Job::Adopt => Stage::Inspect,
            Job::Compact(_) => Stage::Compact,
            _ if has_words && self.is_combined => Stage::StepAside,
            _ if has_words && self.due.setup && self.is_before_any_work() => Stage::SetUp,
            _ if has_words && !self.is_open => Stage::Open,
            _ if let Some(prompt) = self.unsaid.take() => Stage::Prompt(prompt),
            _ if self.due.validation => Stage::Validate(self.record.known_result().clone()),
            _ if self.due.quiet => Stage::Quiet,
            // Work that was done earlier is checked once, on the tip.
            _ if is_landing_only && !self.is_combined => Stage::Combine,
            _ if self.due.setup => Stage::SetUp,
            _ if self.due.check => Stage::Check,
            _ if self.is_combined => Stage::Commit,
            _ if self.course.lands => Stage::Combine,
            _ => return self.end(Ending::COMPLETED),
        };
        self.enter(next);
    }

    fn combine_again(&mut self) {
        if self.unsaid.is_empty() { self.enter(Stage::Combine) } else { self.go_on() }
    }

    fn take_answer(&mut self, Answer { text, failure, has_background }: Answer) {
        self.turn.has_succeeded = failure.is_none();
        match (text, &failure) {
            (Some(text), None) => self.record.set_result(&text),
            // A turn that failed in silence leaves what the run had said before.
            (Some(text), Some(_)) if !text.is_empty() => self.record.set_result(&text),
            (None, None) if !self.turn.has_spoken && self.stage != Stage::Settle => {
                self.record.set_result("");
            }
            _ => {}
        }
        self.turn.failure = failure.map(|reason| {
            let status = self.record.model.last_error.as_ref().and_then(|it| it.http_status);
            let unsaid = status.filter(|status| !reason.contains(&status.to_string()));
            let status = unsaid.map(|status| format!(" (HTTP {status})")).unwrap_or_default();
            text::clip(&reason, MAX_ERROR_CHARS) + &status
        });
        if has_background && self.unsaid.is_empty() {
            self.enter(Stage::Settle);
        } else {
            self.end_turn();
        }
    }

    fn end_turn(&mut self) {
        if let Some(failure) = self.turn.failure.take() {
            return self.end(Ending::failed(Phase::Terminal, failure));
        }
        if self.lacks_answer()
            && self.unsaid.is_empty()
            && !std::mem::replace(&mut self.so_far.was_asked_for_answer, true)
        {
            self.unsaid.send_back(ASK_FOR_ANSWER.into());
        }
        self.go_on();
    }

    fn reject(&mut self, Rejection { prompt, ending, target_moved }: Rejection) {
        self.due.setup |= target_moved && self.course.has_setup;
        self.so_far.was_rejected = true;
        if self.fixes_left > 0 {
            self.fixes_left -= 1;
            self.log(EventKind::FixRequested, json!({ "for": ending.phase }));
            self.unsaid.send_back(prompt);
        }
        if self.unsaid.is_empty() { self.end(ending) } else { self.go_on() }
    }

    /// From here on nothing is allowed, and no turn begins.
    fn end(&mut self, ending: Ending) {
        self.drop_guidance();
        self.record.decided = Some(ending);
        self.enter(Stage::EndProcesses);
    }

    /// What the changes show can still take a success away.
    fn reconsider(&mut self, measured: Done) {
        if self.record.decided != Some(Ending::COMPLETED) || self.record.landed.is_some() {
            return;
        }
        let changes = self.record.changes.as_ref();
        let has_changed = changes.map_or(self.so_far.may_have_written, |changes| changes.total > 0);
        if let Done::Failed(ending) = measured {
            self.record.decided = Some(ending);
        } else if self.lacks_answer() && !has_changed {
            let error = "the agent gave no answer, though it was asked again, and changed nothing; \
                         check the model, or try another";
            self.record.decided = Some(Ending::failed(Phase::Terminal, error));
        }
    }

    fn end_holding_leases(&mut self, cause: &str) {
        let error = format!(
            "a process of this run may still be alive ({cause}), so its leases are kept until \
             both it and this bridge (pid {}) have ended",
            self.record.owner.pid
        );
        self.record.decided = Some(Ending::failed(Phase::Interrupted, error));
        self.enter(Stage::Ended);
    }

    /// The one place where the stage changes, with what callers see of it.
    fn enter(&mut self, stage: Stage) {
        if !stage.is_turn() {
            let is_ending = self.record.decided.is_some();
            self.deny_pending(if is_ending { "the run is stopping" } else { "the turn is over" });
        }
        let or_landing = |status| if self.is_combined { Status::Landing } else { status };
        let shown = match &stage {
            Stage::AwaitDependencies => Some((Status::Queued, Phase::WaitingForDependency)),
            Stage::Queue => Some((Status::Queued, Phase::WaitingForResource)),
            Stage::Open if matches!(self.course.job, Job::Compact(_)) => None,
            Stage::Prepare | Stage::Open => Some((Status::Starting, Phase::StartingRuntime)),
            Stage::SetUp if self.is_before_any_work() => Some((Status::Starting, Phase::Setup)),
            Stage::SetUp => Some((or_landing(Status::Checking), Phase::Setup)),
            Stage::Prompt(_) => Some((Status::Running, Phase::Agent)),
            Stage::Settle => Some((Status::Background, Phase::Background)),
            Stage::Check => Some((or_landing(Status::Checking), Phase::Check)),
            Stage::Combine => Some((Status::Landing, Phase::Combining)),
            Stage::Commit => Some((Status::Landing, Phase::Committing)),
            _ => None,
        };
        if let Some((status, phase)) = shown {
            self.record.enter(status, phase);
        }
        match &stage {
            Stage::Prepare => {
                (self.record.holds_lease, self.record.started_at_ms) = (true, Some(self.now_ms));
                self.log(EventKind::RunStarted, Value::Null);
            }
            Stage::SetUp => {
                self.log(EventKind::SetupStarted, json!({ "command": self.record.settings.setup }));
            }
            Stage::Prompt(prompt) => self.begin_turn(prompt.origin),
            Stage::Check => {
                let report = self.record.check.get_or_insert_default();
                (report.passed, report.exit_code, report.output) = (false, None, None);
                report.attempts += 1;
                let attempt = report.attempts;
                let detail = json!({ "command": self.record.settings.check, "attempt": attempt });
                self.log(EventKind::CheckStarted, detail);
            }
            Stage::Combine => {
                self.record.has_combined = true;
                self.log(EventKind::LandingStarted, Value::Null);
            }
            Stage::Release => self.released_at_ms = Some(self.now_ms),
            Stage::Ended => {
                let ending = self.record.decided.take().unwrap_or(Ending::CANCELLED);
                self.record.finish(ending, self.released_at_ms.unwrap_or(self.now_ms));
            }
            _ => {}
        }
        self.stage = stage.clone();
        self.effects.push(Effect::Begin(stage));
    }

    fn begin_turn(&mut self, origin: Origin) {
        let Course { has_schema, has_check, lands, .. } = self.course;
        (self.due.validation, self.due.check) = (has_schema, has_check);
        self.due.quiet = has_check || lands;
        (self.turn.work_before, self.turn.has_spoken) = (self.work_done(), false);
        (self.record.unsent_prompt, self.record.output) = (None, None);
        self.record.check.iter_mut().for_each(|report| report.passed = false);
        self.so_far.was_prompted = true;
        self.lookout.begin_turn(self.now_ms);
        if origin == Origin::Guidance {
            self.log(EventKind::GuidanceSent, Value::Null);
        }
    }

    fn is_before_any_work(&self) -> bool {
        !(self.so_far.was_prompted || self.so_far.was_rejected || self.is_combined)
    }

    /// A goal's end is told by the goal, and needs no words.
    fn lacks_answer(&self) -> bool {
        matches!(self.course.job, Job::Prompt(_)) && self.record.result.trim().is_empty()
    }

    fn work_done(&self) -> (u64, u64) {
        (self.record.usage.model_requests, self.record.counts.tool_calls)
    }

    fn log(&mut self, kind: EventKind, detail: Value) {
        self.record.log(self.now_ms, kind, detail);
    }
}
