//! A run and its session: loading it, reading it, and starting work on it.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use adapter_sdk::json::Ignored;
use adapter_sdk::{
    Event, Failure, Host, Once, Opened, Report, Result, RunId, SessionRequest, Value, Watched, json,
};
use serde::de::DeserializeOwned;

use crate::events::Progress;
use crate::models::Choice;
use crate::server::{BUSY, Generation, NO_MODEL, Refusal, Reply, Server};
use crate::state::{Rest, State};
use crate::wire::{Child, Children, Snapshot};
use crate::{profiles, report, sessions, tools};

/// The waits between attempts while ZCode is busy: about 10 s in all.
pub const BUSY_BACKOFF_MS: [u64; 8] = [50, 100, 200, 400, 800, 1600, 3200, 3650];

pub struct Run {
    pub host: Host,
    pub server: Rc<Server>,
    pub id: RunId,
    pub request: SessionRequest,
    pub state: Watched<State>,
    /// Kept apart from `state`, so that a token wakes nobody.
    pub progress: RefCell<Progress>,
    pub choice: RefCell<Option<Choice>>,
    /// The host's notice, until a prompt has taken it.
    pub notice: Cell<Option<String>>,
    /// Empty until ZCode has created the session.
    session_id: RefCell<String>,
}

impl Run {
    pub fn new(host: Host, server: Rc<Server>, id: RunId, request: SessionRequest) -> Self {
        let session_id = RefCell::new(request.thread_id.clone().unwrap_or_default());
        let (state, progress, choice) = Default::default();
        let notice = Cell::new(host.details(id).notice.clone());
        Self { host, server, id, request, state, progress, choice, notice, session_id }
    }

    pub fn session_id(&self) -> String {
        self.session_id.borrow().clone()
    }

    pub fn is_on(&self, session_id: &str) -> bool {
        !session_id.is_empty() && *self.session_id.borrow() == session_id
    }

    pub fn emit(&self, event: Event) {
        if !self.state.read(|state| state.released) {
            self.host.emit(self.id, event);
        }
    }

    /// Updates the state, as a change that waiters must look at.
    pub fn change<R>(&self, change: impl FnOnce(&mut State) -> R) -> R {
        self.state.update(|state| {
            (state.changes, state.changed_at_ms) = (state.changes + 1, self.host.now_ms());
            change(state)
        })
    }

    pub async fn until(&self, condition: impl Fn(&State) -> bool) {
        self.state.until(|state| condition(state).then_some(())).await;
    }

    /// Calls a method of this session.
    pub async fn call<T: DeserializeOwned>(&self, method: &str, params: Value) -> Reply<T> {
        self.server.call(method, self.addressed(params)).await
    }

    pub fn tell(&self, method: &str, params: Value) {
        self.server.tell(method, self.addressed(params));
    }

    pub async fn open(self: &Rc<Self>) -> Result<Opened> {
        let snapshot = match self.request.thread_id {
            Some(_) => self.resume().await?,
            // If the run is released meanwhile, the reply still names a session to be closed.
            None => Once::default().get(&self.host, self.clone().create()).await?,
        };
        let choice = self.attach(&snapshot).await?;
        for calls in tools::unseen(&self.request) {
            self.host.report(self.id, Report::Unseen(calls.into()));
        }
        let (model, thought_level) = choice.map(|choice| (choice.model, choice.level)).unzip();
        Ok(Opened {
            model,
            thought_level: thought_level.flatten(),
            ..Opened::new(self.session_id())
        })
    }

    /// The app-server has ended, and all that it was doing with it.
    pub fn lose(&self, cause: &str) {
        self.end_jobs("lost");
        self.forget_live_work();
        self.change(|state| {
            (state.busy, state.in_turn) = (false, false);
            (state.unannounced_turn, state.checking_goal) = (false, false);
            (state.lost, state.losses) = (Some(cause.into()), state.losses + 1);
            state.asking.clear();
        });
    }

    /// Loads the session again if the app-server was replaced.
    pub async fn reconnect(&self) -> Result<()> {
        if self.state.read(|state| state.lost.is_some()) {
            self.attach(&self.resume().await?).await?;
            self.change(|state| state.lost = None);
            self.emit(Event::named("transport.recovered", &json!({})));
        }
        Ok(())
    }

    /// Unloads the session. Requests run in order, so the reply need not be awaited.
    pub fn close(&self) {
        if !self.session_id().is_empty() {
            self.tell("session/close", json!({}));
        }
    }

    /// Starts a prompt, a goal or a compaction, which is open while the state is `busy`.
    pub async fn begin<T: DeserializeOwned>(&self, method: &str, mut params: Value) -> Result<T> {
        let (mut backoff, mut rebound) = (BUSY_BACKOFF_MS.into_iter(), false);
        loop {
            self.until(|state| !state.halting).await;
            self.change(|state| state.busy = true);
            let Refusal { code, failure } = match self.call(method, params.clone()).await {
                Ok(result) => return Ok(result),
                Err(refusal) => refusal,
            };
            self.change(|state| state.busy = false);
            match code {
                Some(BUSY) => self.host.sleep(backoff.next().ok_or(failure)?).await,
                Some(NO_MODEL) if !std::mem::replace(&mut rebound, true) => {
                    let choice = self.choice.borrow().clone().ok_or(failure)?;
                    self.set_model(&choice).await?;
                    if method != "session/goal" {
                        self.add_runtime_model(&mut params, &choice).await;
                    }
                }
                _ => return Err(failure),
            }
        }
    }

    /// Brings the state up to date, and gives its count of changes.
    pub async fn read(&self) -> Result<u64> {
        loop {
            let before = self.state.read(|state| state.changes);
            let snapshot: Snapshot = self.call("session/read", json!({"messageLimit": 1})).await?;
            // An event that overtook the reply can be newer than the snapshot.
            if self.state.read(|state| state.changes == before) {
                self.take_snapshot(&snapshot);
                return Ok(self.state.read(|state| state.changes));
            }
        }
    }

    /// Waits until there is reason to read again. False at once if the session is at rest.
    pub async fn await_news(&self, changes: u64) -> bool {
        let changed = self.until(|state| state.changes != changes);
        match self.state.read(|state| state.rest(self.host.now_ms())) {
            Rest::Working => changed.await,
            Rest::Unsure(milliseconds) => drop(self.host.within(milliseconds, changed).await),
            Rest::Resting => return false,
        }
        true
    }

    pub async fn refresh(&self) -> Result<()> {
        self.read().await?;
        // ZCode refuses this until the session has had an input.
        if let Ok(listed) = self.call::<Children>("session/subagents", json!({})).await {
            listed.running.iter().for_each(|child| self.take_subagent(child));
            let is_ours = |child: &&Child| self.progress.borrow().knows_subagent(child);
            listed.ended.items.iter().filter(is_ours).for_each(|child| self.take_subagent(child));
        }
        self.report_session_usage().await;
        Ok(())
    }

    /// The whole session's usage. No outcome depends on it, so a failure is let pass.
    pub async fn report_session_usage(&self) -> Value {
        let usage = self.call("session/usage", json!({})).await;
        let usage = usage.map(|usage| report::session_usage(&usage)).unwrap_or_default();
        if !usage.is_null() {
            self.report("sessionUsage", usage.clone());
        }
        usage
    }

    fn addressed(&self, mut params: Value) -> Value {
        params["sessionId"] = json!(self.session_id());
        params
    }

    async fn create(self: Rc<Self>) -> Result<Snapshot> {
        let mut params = self.session_params().await?;
        params["workspace"] = sessions::workspace(&self.request.cwd);
        // Any other mode lets some writes through without asking.
        params["mode"] = json!("build");
        params["persistence"] = json!("immediate");
        params["titleGenerationEnabled"] = json!(false);
        let snapshot: Snapshot = self.server.call("session/create", params).await?;
        if snapshot.session.session_id.is_empty() {
            return Err(Failure::malformed("ZCode's new session has no id"));
        }
        self.session_id.replace(snapshot.session.session_id.clone());
        if self.state.read(|state| state.released) {
            self.close();
        }
        Ok(snapshot)
    }

    async fn resume(&self) -> Result<Snapshot> {
        let snapshot: Snapshot = self.call("session/resume", self.session_params().await?).await?;
        let mode = snapshot.settings.mode.current.as_deref().unwrap_or("unknown");
        // ZCode saves a change of mode for the whole project, so none is made without need.
        if mode != "build" && !self.request.maintenance {
            let _: Ignored = self.call("session/setMode", json!({"mode": "build"})).await?;
            self.host.warn(
                self.id,
                &format!(
                    "the session was in ZCode's {mode} mode, and is now in build so that the \
                     policy sees its calls; ZCode also keeps build as this project's mode"
                ),
            );
        }
        Ok(snapshot)
    }

    async fn session_params(&self) -> Result<Value> {
        let profile = match self.request.maintenance {
            true => None,
            false => profiles::find_unasking(&self.host).await?,
        };
        if let Some(path) = &profile {
            self.host.warn(
                self.id,
                &format!(
                    "this run has no subagents, as {path} lets one act without asking; remove its \
                     permissionMode to have them"
                ),
            );
        }
        tools::session_params(&self.request, profile.is_none())
    }

    /// Gives a loaded session its model, and listens to it.
    async fn attach(&self, snapshot: &Snapshot) -> Result<Option<Choice>> {
        let choice = match self.choose(&snapshot.settings).await {
            Err(failure) if !self.request.maintenance => return Err(failure),
            choice => choice.ok(),
        };
        if let Some(choice) = choice.as_ref().filter(|_| !self.request.maintenance) {
            // The old generation forgets a stored session's key.
            let is_stored = self.request.thread_id.is_some() || self.state.read(|s| s.losses > 0);
            if !choice.is_in_force || is_stored && self.server.generation() == Generation::Old {
                self.set_model(choice).await?;
            }
        }
        self.choice.replace(choice.clone());
        self.take_snapshot(snapshot);
        let delivery = json!({"deliveryKind": "web-remote-replayable"});
        let _: Ignored = self.call("session/subscribe", delivery).await?;
        Ok(choice)
    }
}
