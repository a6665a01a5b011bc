//! Turns each input into a call of an [`Adapter`], and runs what that wakes.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use futures::executor::LocalPool;
use futures::future::{AbortHandle, Abortable};

use crate::{
    Action, Adapter, Answer, Command, Detail, Effect, Environment, Failure, Frame, Host, Input,
    LIST_MODELS, ModelQuery, Note, Result, RunId, Wrapper, json,
};

/// An adapter as the host sees it: an input goes in, and effects come out.
pub struct Connection<A> {
    adapter: Rc<A>,
    host: Host,
    pool: LocalPool,
    detail: Option<Detail>,
    /// The unanswered commands of runs, by command id.
    unanswered: Rc<RefCell<BTreeMap<u64, (RunId, AbortHandle)>>>,
}

impl<A: Adapter> Connection<A> {
    pub fn new(environment: Environment) -> Self {
        let pool = LocalPool::new();
        let host = Host::new(environment, pool.spawner());
        let adapter = Rc::new(A::new(host.clone()));
        Self { adapter, host, pool, detail: None, unanswered: Rc::default() }
    }

    pub fn set_wrapper(&mut self, wrapper: Option<Wrapper>) {
        self.host.set_wrapper(wrapper);
    }

    /// Gives the next command its detail.
    pub fn set_detail(&mut self, detail: Option<Detail>) {
        self.detail = detail;
    }

    /// The notes of the last input, each with the number of effects that come before it.
    pub fn take_notes(&mut self) -> Vec<(u32, Note)> {
        self.host.take_notes()
    }

    pub fn handle(&mut self, now_ms: u64, input: Input) -> Vec<Effect> {
        self.host.set_time(now_ms);
        match input {
            Input::Command(command) => self.begin(command),
            Input::Frames(batch) => {
                for frame in batch.frames {
                    match frame {
                        Frame::Text(text) if self.host.captures(&batch.source, &text) => {}
                        Frame::Text(text) => self.adapter.frame(&batch.source, &text),
                        Frame::Oversized(head) => self.adapter.oversized(&batch.source, &head),
                        Frame::Other(_) => {}
                    }
                    self.pool.run_until_stalled();
                }
            }
            Input::Completed((id, result)) => self.host.complete(id, result),
            Input::Exited(exit) => {
                if !self.host.is_capturing() {
                    self.adapter.exited(&exit);
                }
                self.host.set_exit(exit);
            }
            Input::Other(_) => {}
        }
        self.pool.run_until_stalled();
        self.host.take_effects()
    }

    fn begin(&mut self, command: Command) {
        let (id, run) = (command.id, command.run);
        let mut query = None;
        match (self.detail.take(), run) {
            (Some(Detail::Session(details)), Some(run)) => self.host.set_details(run, details),
            (Some(Detail::Turn(details)), Some(run)) => {
                self.host.set_attachments(run, details.attachments)
            }
            (Some(Detail::Models(detail)), _) => query = Some(detail),
            _ => {}
        }
        let (abort, registration) = AbortHandle::new_pair();
        if let Some(run) = run {
            self.unanswered.borrow_mut().insert(id, (run, abort));
        }
        let releases = matches!(command.action, Action::Release);
        let work = perform(self.adapter.clone(), self.host.clone(), command, query);
        let work = Abortable::new(work, registration);
        let (host, unanswered) = (self.host.clone(), self.unanswered.clone());
        self.host.detach(async move {
            let result = work.await.unwrap_or_else(|_| Err(Failure::not_ready("the run is over")));
            unanswered.borrow_mut().remove(&id);
            host.push(Effect::Reply((id, result)));
            if releases {
                run.into_iter().for_each(|run| host.forget(run));
                let unanswered = unanswered.borrow();
                let of_this_run = unanswered.values().filter(|(owner, _)| Some(*owner) == run);
                of_this_run.for_each(|(_, abort)| abort.abort());
            }
        });
    }
}

async fn perform<A: Adapter>(
    adapter: Rc<A>,
    host: Host,
    command: Command,
    query: Option<ModelQuery>,
) -> Result<Answer> {
    let Command { id, run: of_run, action } = command;
    let run = || of_run.ok_or_else(|| Failure::invalid("this command needs a run"));
    let done = |()| Answer::Done;
    match action {
        Action::Probe => adapter.probe().await.map(Answer::Probed),
        Action::SetUp => adapter.set_up().await.map(Answer::Text),
        Action::ListSessions(query) => adapter.list_sessions(query).await.map(Answer::Sessions),
        Action::FindSession(id) => adapter.find_session(id).await.map(Answer::Session),
        Action::Open(request) => adapter.open(run()?, request).await.map(Answer::Opened),
        Action::Prompt(turn) => adapter.prompt(run()?, turn).await.map(Answer::Outcome),
        Action::Steer(text) => adapter.steer(run()?, text).await.map(done),
        Action::Stop(scope) => adapter.stop(run()?, scope).await.map(done),
        Action::Settle => Ok(adapter.settle(run()?).await?.map_or(Answer::Done, Answer::Outcome)),
        Action::Refresh => adapter.refresh(run()?).await.map(done),
        Action::Inspect => adapter.inspect(run()?).await.map(Answer::Inspection),
        Action::Branch(target) => adapter.branch(run()?, target).await.map(Answer::Branch),
        Action::Compact(text) => adapter.compact(run()?, text).await.map(Answer::Compaction),
        Action::Control(control) => {
            let arguments = json::parse(&control.data).unwrap_or_default();
            let result = adapter.control(run()?, control.name, arguments).await?;
            Ok(Answer::Json(result.to_string()))
        }
        Action::Release => adapter.release(run()?).await.map(done),
        Action::Other(other) if other.name == LIST_MODELS => {
            let cwd = host.environment().data_directory.clone();
            let query = query.unwrap_or(ModelQuery { cwd, extra: String::new() });
            host.tell(Note::Models((id, adapter.list_models(query).await?)));
            Ok(Answer::Done)
        }
        Action::Other(other) => {
            let data = json::parse(&other.data).unwrap_or_default();
            Ok(Answer::Json(adapter.other(of_run, other.name, data).await?.to_string()))
        }
    }
}
