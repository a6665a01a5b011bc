//! The trait that an adapter implements.

use std::rc::Rc;

use crate::{
    Branch, BranchTarget, Compaction, Failure, Host, Inspection, ListedModel, ModelQuery, Opened,
    Outcome, Probed, ProcessExit, Result, RunId, Session, SessionQuery, SessionRequest, Source,
    StopScope, Turn, Value,
};

/// One connection to a backend. The WIT package's `action` says what each command must do.
///
/// Methods run side by side on one thread, so keep state in [`Watched`](crate::Watched) or a
/// `RefCell`, and hold no borrow across an `await`. What is left out is refused as unsupported.
#[allow(async_fn_in_trait, unused_variables)]
pub trait Adapter: Sized + 'static {
    fn new(host: Host) -> Self;

    /// Takes a line of the process's output, or an event's data. It may be any junk.
    /// Whatever it wakes runs before the next frame.
    fn frame(self: &Rc<Self>, source: &Source, text: &str) {}

    /// Takes the first bytes of a frame that was too large to deliver.
    fn oversized(self: &Rc<Self>, source: &Source, head: &str) {}

    /// The process has ended. Unless another is spawned at once, the host fails what is open.
    fn exited(self: &Rc<Self>, exit: &ProcessExit) {}

    async fn probe(self: Rc<Self>) -> Result<Probed>;

    /// [`Host::details`] has the rest of the request.
    async fn open(self: Rc<Self>, run: RunId, request: SessionRequest) -> Result<Opened>;

    /// [`Host::take_attachments`] has the images that go with the text.
    async fn prompt(self: Rc<Self>, run: RunId, turn: Turn) -> Result<Outcome>;

    async fn stop(self: Rc<Self>, run: RunId, scope: StopScope) -> Result<()>;

    /// When this returns, the run's other methods that are still waiting are dropped.
    async fn release(self: Rc<Self>, run: RunId) -> Result<()> {
        Ok(())
    }

    async fn steer(self: Rc<Self>, run: RunId, text: String) -> Result<()> {
        Err(Failure::cannot("be steered"))
    }

    async fn settle(self: Rc<Self>, run: RunId) -> Result<Option<Outcome>> {
        Ok(None)
    }

    async fn refresh(self: Rc<Self>, run: RunId) -> Result<()> {
        Ok(())
    }

    async fn list_sessions(self: Rc<Self>, query: SessionQuery) -> Result<Vec<Session>> {
        Err(Failure::cannot("list its sessions"))
    }

    async fn find_session(self: Rc<Self>, thread_id: String) -> Result<Session> {
        Err(Failure::cannot("look a session up"))
    }

    async fn inspect(self: Rc<Self>, run: RunId) -> Result<Inspection> {
        Err(Failure::cannot("describe a session"))
    }

    async fn branch(self: Rc<Self>, run: RunId, target: BranchTarget) -> Result<Branch> {
        Err(Failure::cannot("branch a session"))
    }

    async fn compact(
        self: Rc<Self>,
        run: RunId,
        instructions: Option<String>,
    ) -> Result<Compaction> {
        Err(Failure::cannot("compact a session"))
    }

    /// Takes an action that the manifest's `guidance` lists, with the caller's arguments.
    async fn control(self: Rc<Self>, run: RunId, name: String, arguments: Value) -> Result<Value> {
        Err(Failure::cannot(&format!("do {name}")))
    }

    async fn list_models(self: Rc<Self>, query: ModelQuery) -> Result<Vec<ListedModel>> {
        Err(Failure::cannot("list its models"))
    }

    /// Takes a command that this version of the interface has no type for.
    async fn other(self: Rc<Self>, run: Option<RunId>, name: String, data: Value) -> Result<Value> {
        Err(Failure::cannot(&format!("do {name}")))
    }

    async fn set_up(self: Rc<Self>) -> Result<String> {
        Err(Failure::cannot("be set up by the bridge"))
    }
}
