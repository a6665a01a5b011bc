//! Turns each input into a call of an [`Adapter`], and runs what that wakes.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use futures::executor::LocalPool;
use futures::future::{AbortHandle, Abortable};

use crate::{
    Action, Adapter, Answer, Command, Effect, Environment, Failure, Frame, Host, Input, Result,
    RunId, json,
};

/// An adapter as the host sees it: an input goes in, and effects come out.
pub struct Connection<A> {
    adapter: Rc<A>,
    host: Host,
    pool: LocalPool,
    /// The unanswered commands of runs, by command id.
    unanswered: Rc<RefCell<BTreeMap<u64, (RunId, AbortHandle)>>>,
}

impl<A: Adapter> Connection<A> {
    pub fn new(environment: Environment) -> Self {
        let pool = LocalPool::new();
        let host = Host::new(environment, pool.spawner());
        let adapter = Rc::new(A::new(host.clone()));
        Self { adapter, host, pool, unanswered: Rc::default() }
    }

    pub fn handle(&mut self, now_ms: u64, input: Input) -> Vec<Effect> {
        self.host.set_time(now_ms);
        match input {
            Input::Command(command) => self.begin(command),
            Input::Frames(batch) => {
                for frame in batch.frames {
                    match frame {
                        Frame::Text(text) => self.adapter.frame(&batch.source, &text),
                        Frame::Oversized(head) => self.adapter.oversized(&batch.source, &head),
                        Frame::Other(_) => {}
                    }
                    self.pool.run_until_stalled();
                }
            }
            Input::Completed((id, result)) => self.host.complete(id, result),
            Input::Exited(exit) => {
                self.adapter.exited(&exit);
                self.host.set_exit(exit);
            }
            Input::Other(_) => {}
        }
        self.pool.run_until_stalled();
        self.host.take_effects()
    }

    fn begin(&self, Command { id, run, action }: Command) {
        let (abort, registration) = AbortHandle::new_pair();
        if let Some(run) = run {
            self.unanswered.borrow_mut().insert(id, (run, abort));
        }
        let releases = matches!(action, Action::Release);
        let work = Abortable::new(perform(self.adapter.clone(), run, action), registration);
        let (host, unanswered) = (self.host.clone(), self.unanswered.clone());
        self.host.detach(async move {
            let result = work.await.unwrap_or_else(|_| Err(Failure::not_ready("the run is over")));
            unanswered.borrow_mut().remove(&id);
            host.push(Effect::Reply((id, result)));
            if releases {
                let unanswered = unanswered.borrow();
                let of_this_run = unanswered.values().filter(|(owner, _)| Some(*owner) == run);
                of_this_run.for_each(|(_, abort)| abort.abort());
            }
        });
    }
}

async fn perform<A: Adapter>(adapter: Rc<A>, run: Option<RunId>, action: Action) -> Result<Answer> {
    let run = || run.ok_or_else(|| Failure::invalid("this command needs a run"));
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
        Action::Other(other) => Err(Failure::cannot(&format!("do {}", other.name))),
    }
}
