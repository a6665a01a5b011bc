//! What can come at any moment of a run: the agent's news and requests, guidance, and a stop.

use serde_json::{Value, json};

use super::{Done, Effect, Event, Job, Life, Reply, Stage, Stop, Urgency};
use crate::error::{Result, refuse};
use crate::plugins::wit;
use crate::record::{Ending, EventKind, PendingRequest, Phase, RequestKind, Status};
use crate::text;

const MAX_PENDING_REQUESTS: usize = 64;
const MAX_TOOL_CHARS: usize = 200;

impl Life {
    /// Whether the agent has a turn that it can be asked about, or steered in.
    pub fn is_at_work(&self) -> bool {
        self.stage.is_turn()
    }

    /// When it next needs [`Event::Tick`].
    pub fn wake_at_ms(&self) -> Option<u64> {
        self.is_watched().then(|| self.lookout.next_look_ms(self.now_ms)).flatten()
    }

    pub(super) fn take_in(&mut self, event: Event) -> Result<()> {
        match event {
            Event::Close(removal) if self.stage == Stage::Ended => {
                self.record.close(self.now_ms, removal);
            }
            Event::Close(_) => refuse!(RunActive, "the run is live again; close it once more"),
            Event::Guide(text, urgency) => self.guide(text, urgency)?,
            Event::Asked(request) => self.put_to_caller(request)?,
            Event::Settle { request_id, reply } => self.settle(request_id, reply)?,
            Event::Allowing { may_write } => {
                self.check_agents_stage()?;
                self.so_far.may_have_written |= may_write;
            }
            _ if self.stage == Stage::Ended => {}
            Event::Done(done) => self.finish_stage(done),
            Event::Fact(fact) => self.record.note(self.now_ms, fact),
            Event::Agent(event) => self.hear(event),
            Event::Report(report) => self.hear_report(report),
            Event::Withdrawn(request_id) => self.withdraw(&request_id),
            Event::Judged(kind, detail) => self.log(kind, detail),
            Event::Steered(_) => self.log(EventKind::GuidanceSent, json!({ "steer": true })),
            Event::Stop(stop) => self.stop(stop),
            Event::Tick => {}
        }
        Ok(())
    }

    fn hear(&mut self, event: wit::Event) {
        use wit::Event::*;
        // A compaction's summary and usage are not the finished run's.
        let is_compacting = matches!(self.course.job, Job::Compact(_));
        if is_compacting && !matches!(event, Context(_) | State(_) | Other(_)) {
            return;
        }
        match &event {
            Message(_) => self.turn.has_spoken = true,
            ToolStarted(_) => self.turn.has_spoken = false,
            _ => {}
        }
        self.lookout.hear(self.now_ms, &event);
        self.record.apply(self.now_ms, event, &mut self.counted);
        let exceeded = self.record.settings.budget.exceeded_by(&self.record.usage);
        if let Some(cause) = exceeded.filter(|_| !is_compacting) {
            self.stop(Stop::OverBudget(cause));
        }
    }

    fn hear_report(&mut self, report: wit::Report) {
        if let wit::Report::Unasked(call) = &report {
            self.so_far.may_have_written |= !matches!(call.access, wit::Access::Read(_));
            if self.record.read_only && matches!(call.access, wit::Access::Write(_)) {
                let tool = text::clip(&call.tool, MAX_TOOL_CHARS);
                self.stop(Stop::BoundaryBroken(format!(
                    "the run is read-only, but its agent wrote with {tool} and did not ask; look \
                     at its changes, and set sandbox for this backend"
                )));
            }
        }
        self.lookout.hear_report(self.now_ms, &report);
        self.record.apply_report(report);
    }

    fn guide(&mut self, text: String, urgency: Urgency) -> Result<()> {
        if self.record.decided.is_some()
            || matches!(self.stage, Stage::Advance(_) | Stage::Ended)
            || matches!(self.course.job, Job::Adopt | Job::Compact(_))
        {
            refuse!(RunTerminal, "the run takes no more turns; start a new one with its threadId");
        }
        let is_added = urgency != Urgency::AfterTurn && self.unsaid.add_to_task(&text)?;
        if urgency == Urgency::Interrupt {
            self.drop_guidance();
        }
        if !is_added {
            self.unsaid.guide(text)?;
        }
        let detail = match urgency {
            Urgency::Interrupt => json!({ "interrupt": true }),
            Urgency::Steer if is_added => json!({ "steer": true }),
            _ => Value::Null,
        };
        self.log(EventKind::GuidanceQueued, detail);
        if urgency == Urgency::Interrupt && self.stage.is_turn() {
            self.deny_pending("the turn was interrupted");
            self.enter(Stage::StopTurn);
        } else if self.stage == Stage::Settle {
            self.end_turn();
        }
        Ok(())
    }

    pub(super) fn drop_guidance(&mut self) {
        let count = self.unsaid.drop_guidance();
        if count > 0 {
            self.log(EventKind::GuidanceDropped, json!({ "count": count }));
        }
    }

    /// The first reason counts.
    fn stop(&mut self, stop: Stop) {
        match (&self.stage, stop) {
            (Stage::EndProcesses, Stop::Bug) => {
                self.finish_stage(Done::Unproven("the bridge hit a bug".into()));
            }
            (Stage::Measure | Stage::Release, Stop::Bug) => self.finish_stage(Done::Fine),
            (_, Stop::BoundaryBroken(cause)) if self.record.decided == Some(Ending::COMPLETED) => {
                self.record.decided = Some(Ending::failed(Phase::BoundaryBroken, cause));
            }
            _ if self.record.decided.is_some() => {}
            (Stage::Advance(_), stop) if stop != Stop::Bug => {
                self.deferred.get_or_insert(stop);
            }
            (_, stop) => self.end_early(stop),
        }
    }

    pub(super) fn end_early(&mut self, stop: Stop) {
        let (phase, ending) = match stop {
            Stop::Cancel => (Phase::Cancelling, Ending::CANCELLED),
            Stop::Timeout => {
                let last = self.record.model.last_error.as_ref();
                let cause = last.map(|last| format!("; the model's last error was: {last}"));
                let cause = self.record.awaited_server().map(|why| format!("; {why}")).or(cause);
                let (seconds, cause) = (self.course.timeout_seconds, cause.unwrap_or_default());
                let error = format!("the run passed its timeout of {seconds} s{cause}");
                let failed = Ending::failed(Phase::Terminal, error);
                (Phase::TimingOut, Ending { status: Status::TimedOut, ..failed })
            }
            Stop::OverBudget(cause) => {
                (Phase::BudgetExceeded, Ending::failed(Phase::BudgetExceeded, cause))
            }
            Stop::BoundaryBroken(cause) => {
                (Phase::BoundaryBroken, Ending::failed(Phase::BoundaryBroken, cause))
            }
            Stop::BridgeClosing => (
                Phase::Interrupted,
                self.record.interruption("its bridge closed before the run ended"),
            ),
            Stop::Bug => {
                let cause = "the bridge hit a bug, and its stderr has the details";
                (Phase::Interrupted, self.record.interruption(cause))
            }
        };
        self.record.enter(Status::Stopping, phase);
        self.end(ending);
    }

    fn check_agents_stage(&self) -> Result<()> {
        match self.record.decided {
            _ if self.stage.is_agents() => Ok(()),
            None if self.stage != Stage::Ended => refuse!(RunTerminal, "the turn is over"),
            _ => refuse!(RunTerminal, "the run is stopping"),
        }
    }

    fn put_to_caller(&mut self, request: PendingRequest) -> Result<()> {
        self.check_agents_stage()?;
        if self.record.pending_requests.len() >= MAX_PENDING_REQUESTS {
            refuse!(ResourceBusy, "too many requests are waiting for an answer");
        }
        let detail = json!({ "requestId": request.request_id, "toolName": request.tool });
        self.log(EventKind::InteractionRequested, detail);
        self.record.pending_requests.push(request);
        Ok(())
    }

    fn settle(&mut self, request_id: String, reply: Reply) -> Result<()> {
        let mut pending = self.record.pending_requests.iter();
        let Some(request) = pending.find(|pending| pending.request_id == request_id) else {
            refuse!(
                StaleControl,
                "{request_id} is not pending: it is settled, expired or unknown; see pendingRequests"
            );
        };
        match (&reply, request.kind == RequestKind::Question) {
            (Reply::Approve, true) => refuse!(
                InvalidParams,
                "{request_id} is a question; use answer with a prompt, or deny"
            ),
            (Reply::Answer(_), false) => {
                refuse!(InvalidParams, "{request_id} asks for permission; use approve or deny")
            }
            _ => {}
        }
        self.withdraw(&request_id);
        self.effects.push(Effect::Decide { request_id, reply });
        Ok(())
    }

    pub(super) fn deny_pending(&mut self, reason: &str) {
        for PendingRequest { request_id, .. } in self.record.pending_requests.clone() {
            self.withdraw(&request_id);
            self.effects.push(Effect::Decide { request_id, reply: Reply::Deny(reason.into()) });
        }
    }

    fn withdraw(&mut self, request_id: &str) {
        let pending = &mut self.record.pending_requests;
        if let Some(place) = pending.iter().position(|request| request.request_id == request_id) {
            pending.remove(place);
            self.record.revision += 1;
            self.lookout.excuse_silence(self.now_ms);
        }
    }

    /// A run that waits for a person, or for its background jobs, is rightly quiet.
    fn is_watched(&self) -> bool {
        matches!(self.stage, Stage::Prompt(_)) && self.record.status() == Status::Running
    }

    pub(super) fn look_out(&mut self) {
        let stuck = self.is_watched().then(|| self.lookout.judge(self.now_ms, &self.record));
        let stuck = stuck.flatten();
        let reason = |stuck: &Option<crate::record::Stuck>| stuck.as_ref().map(|it| it.reason);
        if reason(&stuck) != reason(&self.record.stuck) {
            match &stuck {
                Some(stuck) => self.log(EventKind::RunStuck, json!(stuck)),
                None => self.record.revision += 1,
            }
        }
        self.record.stuck = stuck;
    }
}
