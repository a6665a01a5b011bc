//! Drives lives through every order of events, with a world that answers each stage at random.

use std::collections::{BTreeSet, HashSet};

use fastrand::Rng;

use super::*;
use crate::error::Code;
use crate::landing::{Intent, Landed};
use crate::plugins::wit;
use crate::record::{Budget, PendingRequest, RequestKind, StuckReason};

const SEEDS: u64 = 2000;
const MAX_STEPS: usize = 2000;
const SILENT_MS: u64 = 1000;

/// What the task and the machine around it know, in other terms than the life's.
struct World {
    life: Life,
    stage: Stage,
    now_ms: u64,
    may_have_processes: bool,
    has_released: bool,
    /// Raised by all that can change the files.
    files: u32,
    checked_files: Option<u32>,
    unsettled: HashSet<String>,
    /// Accepted, and neither sent nor dropped by an interrupt.
    guidance: Vec<String>,
    answer: Option<String>,
    prompts: Vec<String>,
}

impl World {
    fn new(course: Course) -> Self {
        let mut record = Record::default();
        record.settings.budget = Budget { max_tokens: Some(100), max_cost_usd: None };
        if matches!(course.job, Job::Compact(_)) {
            record.finish(Ending::COMPLETED, 0);
            record.begin_compacting();
        }
        let patience = Patience { silent_ms: SILENT_MS, repeated_calls: 3 };
        let (life, effects) = Life::begin(0, record, Course { patience, ..course });
        let mut world = Self {
            life,
            stage: Stage::Queue,
            now_ms: 0,
            may_have_processes: false,
            has_released: false,
            files: 0,
            checked_files: None,
            unsettled: HashSet::new(),
            guidance: Vec::new(),
            answer: None,
            prompts: Vec::new(),
        };
        world.perform(effects);
        world
    }

    /// One whose agent has its task.
    fn at_work(course: Course) -> Self {
        let mut world = Self::new(Course { job: Job::Prompt("task".into()), ..course });
        world.finish([Done::Fine, Done::Prepared { needs_setup: false }, Done::Fine]);
        world
    }

    fn finish(&mut self, stages: impl IntoIterator<Item = Done>) {
        stages.into_iter().for_each(|done| assert!(self.feed(Event::Done(done))));
    }

    /// Whether it was taken.
    fn feed(&mut self, event: Event) -> bool {
        let before = self.life.record.clone();
        let outcome = self.life.handle(self.now_ms, event);
        let after = &self.life.record;
        let gist = |it: &Record| {
            (it.revision, it.stage, it.phase, it.usage.total_tokens, it.result.clone())
        };
        let is_same = gist(&before) == gist(after);
        assert!(after.revision >= before.revision);
        assert!(after.revision > before.revision || after.status() == before.status());
        assert!(is_same || !before.is_terminal(), "something came after the end");
        assert!(is_same || outcome.is_ok(), "a refused event changed the run");
        outcome.map(|effects| self.perform(effects)).is_ok()
    }

    fn perform(&mut self, effects: Vec<Effect>) {
        for effect in effects {
            match effect {
                Effect::StartClock => {}
                Effect::Decide { request_id, .. } => assert!(self.unsettled.remove(&request_id)),
                Effect::Begin(stage) => self.begin(stage),
            }
        }
        assert_eq!(self.life.record.is_terminal(), self.stage == Stage::Ended);
    }

    fn begin(&mut self, stage: Stage) {
        let is_checked = !self.life.course.has_check || self.checked_files == Some(self.files);
        match &stage {
            Stage::Prepare | Stage::Open | Stage::SetUp | Stage::Check => {
                self.may_have_processes = true
            }
            Stage::Prompt(prompt) => {
                assert!(
                    self.life.record.decided.is_none(),
                    "a turn began after the end was settled"
                );
                self.guidance.retain(|text| !prompt.text.contains(text));
                self.prompts.push(prompt.text.clone());
                (self.files, self.answer) = (self.files + 1, None);
            }
            Stage::Advance(_) => {
                assert!(is_checked, "it lands unchecked");
                assert!(self.guidance.is_empty() && self.life.record.landing.is_some());
            }
            Stage::Measure => assert!(!self.may_have_processes),
            Stage::Release => {
                assert!(!self.may_have_processes, "a lease is freed while a process may live");
                self.has_released = true;
            }
            _ => {}
        }
        self.stage = stage;
    }

    fn end_stage(&mut self, random: &mut Rng) {
        let rejection = |phase, target_moved| {
            Done::Rejected(Rejection {
                prompt: "mend it".into(),
                ending: Ending::failed(phase, "no"),
                target_moved,
            })
        };
        let done = match (self.stage.clone(), random.u8(..12)) {
            (Stage::EndProcesses, 0) => Done::Unproven("stuck".into()),
            (Stage::EndProcesses, _) => {
                self.may_have_processes = false;
                Done::Fine
            }
            (_, 0) => Done::Failed(Ending::failed(Phase::TransportLost, "a crash")),
            (Stage::Prepare, _) => Done::Prepared { needs_setup: random.bool() },
            (Stage::SetUp, 1..3) => rejection(Phase::SetupFailed, false),
            (Stage::Prompt(_), 1) => Done::Refused(Code::Protocol.error("refused")),
            (Stage::Settle, 1..5) => Done::Fine,
            (Stage::Prompt(_) | Stage::Settle, roll) => {
                let text =
                    if roll == 5 { String::new() } else { format!("answer {}", self.now_ms) };
                self.answer = Some(text.clone()).filter(|text| !text.is_empty());
                let failure = (roll == 6).then(|| "it failed".into());
                Done::Answered(Answer {
                    text: Some(text),
                    failure,
                    has_background: random.u8(..4) == 0,
                })
            }
            (Stage::Validate(_), 1..4) => rejection(Phase::OutputInvalid, false),
            (Stage::Quiet, 1..4) => Done::HadLeftovers,
            (Stage::Check, 1..5) => rejection(Phase::CheckFailed, false),
            (Stage::Check, _) => {
                self.checked_files = Some(self.files);
                Done::Fine
            }
            (Stage::Combine | Stage::Commit, 1) => Done::NothingToLand,
            (Stage::Combine, 2..4) => rejection(Phase::LandFailed, true),
            (Stage::Combine, _) => {
                let files_changed = random.bool();
                self.files += u32::from(files_changed);
                Done::Combined { files_changed, target_moved: files_changed && random.bool() }
            }
            (Stage::StepAside | Stage::Commit | Stage::Advance(_), 2..5) => Done::Stale,
            (Stage::Commit, _) => Done::Committed(Intent::default()),
            (Stage::Advance(_), _) => {
                Done::Landed(Landed { branch: "main".into(), commit: "c".into() })
            }
            _ => Done::Fine,
        };
        self.finish([done]);
        if let Some(answer) = &self.answer {
            assert_eq!(&*self.life.record.result, answer, "an answer is not in the record at once");
        }
    }

    fn disturb(&mut self, random: &mut Rng) {
        let (stage, name) = (self.stage.clone(), format!("<{}>", self.now_ms));
        let pending = self.life.record.pending_requests.first().map(|it| it.request_id.clone());
        match (random.u8(..24), pending) {
            (0, _) => {
                let stops = [Stop::Cancel, Stop::Timeout, Stop::BridgeClosing];
                self.feed(Event::Stop(stops[random.usize(..stops.len())].clone()));
            }
            (1, _) => drop(self.feed(Event::Agent(usage(random.u64(..140))))),
            (2, _) if random.u8(..4) == 0 => {
                self.feed(Event::Stop(Stop::Bug));
                return;
            }
            (3..8, _) => {
                let urgency =
                    [Urgency::AfterTurn, Urgency::Steer, Urgency::Interrupt][random.usize(..3)];
                self.guidance.push(name.clone());
                let is_taken = self.feed(Event::Guide(name.clone(), urgency));
                let is_interrupt = is_taken && urgency == Urgency::Interrupt;
                self.guidance.retain(|text| if *text == name { is_taken } else { !is_interrupt });
            }
            (8..14, _) => {
                if self.feed(Event::Asked(request(&name))) {
                    self.unsettled.insert(name);
                }
            }
            (14..17, Some(request_id)) => {
                assert!(self.feed(Event::Settle { request_id, reply: Reply::Approve }))
            }
            (17, Some(request_id)) => {
                self.unsettled.remove(&request_id);
                self.feed(Event::Withdrawn(request_id));
            }
            (18..21, _) => {
                let is_allowed = self.feed(Event::Allowing { may_write: true });
                assert!(
                    !is_allowed || self.life.record.decided.is_none() && self.stage != Stage::Check
                );
            }
            _ => drop(self.feed(Event::Tick)),
        }
        let must_finish = matches!(
            stage,
            Stage::Advance(_) | Stage::EndProcesses | Stage::Measure | Stage::Release
        );
        assert!(!must_finish || self.stage == stage, "{stage:?} was cut short");
    }

    fn stuck(&mut self, at_ms: u64, event: Event) -> Option<StuckReason> {
        self.now_ms = at_ms;
        self.feed(event);
        self.life.record.stuck.as_ref().map(|stuck| stuck.reason)
    }

    fn call(&mut self, arguments: &str, failed: bool) -> Option<StuckReason> {
        let (id, extra) = (String::from("id"), String::new());
        let input = wit::ToolInput {
            id: id.clone(),
            name: "bash".into(),
            arguments: arguments.into(),
            extra,
        };
        self.feed(Event::Report(wit::Report::ToolInput(input)));
        let output = wit::ToolOutput { id, failed, text: String::new(), extra: String::new() };
        self.stuck(0, Event::Report(wit::Report::ToolOutput(output)))
    }
}

fn usage(total_tokens: u64) -> wit::Event {
    wit::Event::Usage(wit::Usage {
        total_tokens,
        input_tokens: total_tokens,
        output_tokens: 0,
        reasoning_tokens: 0,
        cache_read_tokens: 0,
        cache_write_tokens: 0,
        model_requests: total_tokens,
        model_errors: 0,
        cost_usd: None,
        extra: String::new(),
    })
}

fn request(request_id: &str) -> PendingRequest {
    let (tool, summary) = ("bash".into(), "ls".into());
    PendingRequest { request_id: request_id.into(), kind: RequestKind::Execute, tool, summary }
}

fn answer(text: &str) -> Done {
    Done::Answered(Answer { text: Some(text.into()), ..Answer::default() })
}

fn any_course(random: &mut Rng) -> Course {
    let job = match random.u8(..10) {
        0 => Job::Adopt,
        1 => Job::Compact(None),
        2 => Job::Goal("task".into()),
        3..5 => Job::Land,
        _ => Job::Prompt("task".into()),
    };
    let works = !matches!(job, Job::Adopt | Job::Compact(_));
    let lands = job == Job::Land || works && random.bool();
    let [has_dependencies, has_setup, has_schema, has_check] =
        [(); 4].map(|()| works && random.bool());
    let max_fixes = random.u32(..3);
    Course {
        job,
        has_dependencies,
        has_setup,
        has_schema,
        has_check,
        lands,
        max_fixes,
        ..Course::default()
    }
}

#[test]
fn the_promises_hold_in_every_order_of_events() {
    let mut phases = BTreeSet::new();
    for seed in 0..SEEDS {
        let mut random = Rng::with_seed(seed);
        let (mut world, calm) = (World::new(any_course(&mut random)), random.u8(1..8));
        for _ in 0..MAX_STEPS {
            world.now_ms += 1;
            if random.u8(..=calm) == 0 {
                world.disturb(&mut random)
            } else {
                world.end_stage(&mut random)
            }
            if world.stage == Stage::Ended {
                break;
            }
        }
        assert_eq!(world.stage, Stage::Ended, "seed {seed} never ends");
        (0..4).for_each(|_| world.disturb(&mut random));

        let (record, course) = (&world.life.record, &world.life.course);
        assert!(world.unsettled.is_empty() && record.pending_requests.is_empty(), "seed {seed}");
        assert!(
            world.has_released || record.error.is_some() || matches!(course.job, Job::Compact(_))
        );
        let fixes = record.events.iter().filter(|event| event.kind == EventKind::FixRequested);
        assert!(fixes.count() <= course.max_fixes as usize, "seed {seed}");
        if record.stage == Status::Completed {
            assert_eq!(world.guidance, [""; 0], "seed {seed} lost guidance");
            let is_checked = world.checked_files == Some(world.files);
            assert!(!course.has_check || course.lands || is_checked, "seed {seed} is unchecked");
        }
        assert!(
            record.landed.is_none() || record.stage == Status::Completed || !world.has_released
        );
        phases.insert(text::word(&record.phase));
    }
    let reached = "budget-exceeded check-failed interrupted land-failed output-invalid recovered-idle \
                   setup-failed terminal transport-lost";
    assert_eq!(Vec::from_iter(phases).join(" "), reached);
}

#[test]
fn an_interrupt_drops_guidance_but_not_a_task_that_is_still_unsent() {
    let mut world = World::new(Course { job: Job::Prompt("task".into()), ..Course::default() });
    world.feed(Event::Guide("dropped".into(), Urgency::AfterTurn));
    world.feed(Event::Guide("early".into(), Urgency::Interrupt));
    world.finish([Done::Fine, Done::Prepared { needs_setup: false }, Done::Fine]);
    world.feed(Event::Guide("late".into(), Urgency::Interrupt));
    assert_eq!(world.stage, Stage::StopTurn);
    world.finish([Done::Fine, answer("done")]);
    assert_eq!(world.prompts, ["task\n\nearly", "late"]);
    assert!(!world.feed(Event::Guide("too late".into(), Urgency::AfterTurn)));
}

#[test]
fn an_empty_answer_is_asked_for_once_more_and_then_fails_a_run_that_changed_nothing() {
    for (may_write, status) in [(false, Status::Failed), (true, Status::Completed)] {
        let mut world = World::at_work(Course::default());
        world.feed(Event::Allowing { may_write });
        world.finish([answer(" "), answer("")]);
        world.may_have_processes = false;
        world.finish([Done::Fine, Done::Fine, Done::Fine]);
        assert_eq!((world.prompts.len(), world.life.record.stage), (2, status));
    }
}

#[test]
fn a_run_that_is_killed_while_it_winds_down_keeps_its_ending() {
    let mut world = World::at_work(Course::default());
    world.finish([answer("done")]);
    world.life.record.interrupt();
    assert_eq!((world.life.record.stage, &*world.life.record.result), (Status::Completed, "done"));
}

#[test]
fn silence_and_errors_make_a_run_stuck_until_it_moves_on_but_waiting_for_a_person_does_not() {
    let mut world = World::at_work(Course::default());
    assert_eq!(world.life.wake_at_ms(), Some(SILENT_MS));
    assert_eq!(world.stuck(999, Event::Agent(usage(1))), None);
    assert_eq!(world.stuck(1000, Event::Tick), Some(StuckReason::Silent));
    assert_eq!(world.stuck(1001, Event::Agent(wit::Event::ModelRetrying("429".into()))), None);
    assert_eq!(world.stuck(1900, Event::Agent(wit::Event::ModelRetrying("429".into()))), None);
    assert_eq!(world.stuck(2001, Event::Tick), Some(StuckReason::Retrying));
    assert_eq!(world.stuck(2002, Event::Agent(wit::Event::ReasoningStarted)), None);
    world.feed(Event::Asked(request("r")));
    assert_eq!(world.stuck(9000, Event::Tick), None);
    assert_eq!(world.stuck(9001, Event::Withdrawn("r".into())), None);
}

#[test]
fn a_call_that_keeps_failing_makes_a_run_stuck_whatever_comes_between() {
    let mut world = World::at_work(Course::default());
    let calls = [("test", true), ("test", false), ("test", true), ("edit", false), ("test", true)];
    assert_eq!(calls.map(|(arguments, failed)| world.call(arguments, failed)), [None; 5]);
    assert_eq!(world.call("test", true), Some(StuckReason::Repeating));
    assert_eq!(world.call("edit", false), Some(StuckReason::Repeating));
    assert_eq!(world.call("test", false), None);
}
