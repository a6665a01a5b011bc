//! A loaded session: its events, its snapshot, and the work that a client started on it.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread;
use std::time::Duration;

use serde_json::{Value, json};

use crate::jobs::Job;
use crate::providers::{self, CONTEXT_WINDOW};
use crate::store::{Kind, Message, Record};
use crate::wire::{self, Abort, Fault};
use crate::{history, is_new, items, lock, mcp, new_id, now_ms, text};

/// How long a session stays busy after its turn's last event.
const WIND_DOWN: Duration = Duration::from_millis(30);

static LOADED: Mutex<BTreeMap<String, Arc<Session>>> = Mutex::new(BTreeMap::new());

pub struct Session {
    pub id: String,
    /// The parameters that loaded it. Its tool lists are there, and are never stored.
    pub params: Value,
    pub mcp_tools: Vec<mcp::Tool>,
    /// Held for the length of a turn.
    pub floor: Mutex<()>,
    state: Mutex<State>,
}

#[derive(Default)]
pub struct State {
    pub record: Record,
    /// Where the shell is, and so where relative paths start.
    pub directory: PathBuf,
    pub subscribed: bool,
    pub closed: bool,
    pub planning: bool,
    /// It was resumed, and takes no input until it is given its model again.
    pub needs_model: bool,
    /// The prompt, goal or compaction that the client started.
    pub work: Option<Abort>,
    pub turn: Option<(String, Abort)>,
    pub jobs: Vec<Job>,
    pub subagents: Vec<Value>,
    pub answers_itself: bool,
    seq: u64,
    revision: u64,
}

pub fn loaded() -> Vec<Arc<Session>> {
    lock(&LOADED).values().cloned().collect()
}

pub fn find(id: &Value) -> Result<Arc<Session>, Fault> {
    let session = lock(&LOADED).get(text(id)).cloned();
    session.ok_or_else(|| Fault::new(-32004, format!("Session not found: {}", text(id))))
}

impl Session {
    pub fn load(record: Record, params: &Value) -> Result<Arc<Self>, Fault> {
        let asked = json!({"sessionId": record.id, "scope": "runtime-materialization"});
        let wanted = wire::request("session/requestRuntimePreferences", &asked, &Abort::default())?;
        let answers_itself = is_new() && wanted["askUserQuestionAutoResolutionEnabled"] != false;
        let (id, directory) = (record.id.clone(), PathBuf::from(&record.cwd));
        let servers = items(&params["mcpServers"]).iter();
        let session = Arc::new(Self {
            id: id.clone(),
            params: params.clone(),
            mcp_tools: servers.flat_map(|server| mcp::connect(server, &directory)).collect(),
            floor: Mutex::default(),
            state: Mutex::new(State { record, directory, answers_itself, ..State::default() }),
        });
        lock(&LOADED).insert(id, session.clone());
        Ok(session)
    }

    /// Only the new generation ends the session's jobs and self-started turns with it.
    pub fn close(&self) {
        lock(&LOADED).remove(&self.id);
        self.state().subscribed = false;
        if is_new() {
            self.end_all_work();
        }
    }

    pub fn end_all_work(&self) {
        self.state().closed = true;
        loop {
            let state = self.state();
            let jobs = state.jobs.iter().filter(|job| job.is_running()).map(|job| &job.abort);
            let turn = state.turn.iter().map(|(_, abort)| abort);
            if jobs.chain(turn).chain(&state.work).map(Abort::raise).count() == 0 {
                return;
            }
            drop(state);
            thread::sleep(wire::TICK);
        }
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    pub fn change<R>(&self, change: impl FnOnce(&mut Record) -> R) -> R {
        let record = &mut self.state().record;
        let result = change(record);
        record.save();
        result
    }

    pub fn remember(&self, kind: Kind, text: &str) {
        self.change(|record| record.messages.push(Message::new(kind, text)));
    }

    pub fn emit(&self, kind: &str, payload: Value) {
        self.state().emit(kind, payload);
    }

    pub fn announce(&self, reason: &str) -> u64 {
        let mut state = self.state();
        state.revision += 1;
        let update = json!({
            "type": "state.updated", "scope": "session", "sessionId": self.id,
            "revision": state.revision, "reason": reason, "patch": {},
        });
        wire::notify("state.updated", update);
        state.revision
    }

    pub fn require_idle(&self) -> Result<(), Fault> {
        match self.state().work {
            Some(_) => Err(Fault::new(-32010, "A prompt is already running for this session")),
            None => Ok(()),
        }
    }

    /// Starts work that `session/stop` can abort. It returns the reason to announce at its end.
    pub fn begin(
        self: &Arc<Self>,
        work: impl FnOnce(&Arc<Self>, &Abort) -> &'static str + Send + 'static,
    ) -> Result<(), Fault> {
        self.require_idle()?;
        if self.state().needs_model {
            return Err(Fault::new(-32031, "历史任务使用的模型已不可用"));
        }
        let (session, abort) = (self.clone(), Abort::default());
        self.state().work = Some(abort.clone());
        thread::spawn(move || {
            let reason = work(&session, &abort);
            thread::sleep(WIND_DOWN);
            session.state().work = None;
            session.announce(reason);
        });
        Ok(())
    }

    /// A snapshot that lists only the model in use, with the last `limit` messages.
    pub fn snapshot(&self, limit: usize) -> Value {
        let state = self.state();
        let record = &state.record;
        let messages = history::shown(record);
        let mut snapshot = json!({
            "protocol": {"name": "ZCode Protocol", "version": 1},
            "session": record.info(),
            "settings": {
                "model": {"available": record.model.iter().map(|m| m.option()).collect::<Value>()},
                "thoughtLevel": {"enabled": record.level.is_some()},
                "mode": {"current": record.mode},
            },
            "projection": {
                "status": if state.turn.is_some() { "running" } else { "idle" },
                "currentTurnId": "turn_earlier",
                "backgroundJobs": state.jobs.iter().map(|job| job.info.clone()).collect::<Value>(),
            },
            "runtime": {"eventSeq": state.seq, "stateRevision": state.revision},
            "messages": messages[messages.len().saturating_sub(limit)..],
        });
        snapshot["session"]["target"] = json!(record.goal);
        if let Some(model) = &record.model {
            snapshot["settings"]["model"]["current"] = model.reference();
        }
        if let Some(level) = &record.level {
            snapshot["settings"]["thoughtLevel"]["current"] = json!(level);
        }
        if let Some((turn, _)) = &state.turn {
            snapshot["runtime"]["activeTurnId"] = json!(turn);
        }
        if record.requests > 0 {
            let cache = json!({"hitRate": 0.4, "latestHitRate": 0.4, "totalCacheReadTokens": 40});
            snapshot["runtime"]["contextUsage"] =
                json!({"size": CONTEXT_WINDOW, "used": 110, "cache": cache});
        }
        snapshot
    }

    /// What create, resume and fork return.
    pub fn full_snapshot(&self) -> Value {
        let mut snapshot = self.snapshot(usize::MAX);
        snapshot["settings"]["model"]["available"] =
            providers::all().iter().map(|model| model.option()).collect();
        snapshot
    }
}

impl State {
    pub fn emit(&mut self, kind: &str, payload: Value) {
        self.seq += 1;
        let mut event = json!({
            "eventId": new_id("event"), "sessionId": self.record.id, "seq": self.seq,
            "timestamp": now_ms(), "type": kind, "payload": payload,
        });
        if let Some((turn, _)) = &self.turn {
            event["turnId"] = json!(turn);
        }
        // Both bait a client that counts twice: telemetry repeats usage, and events can be replayed.
        let repeats = event["payload"]["usage"].is_object();
        if repeats {
            let usage = &event["payload"]["usage"];
            wire::notify(
                "v4/telemetry/event",
                json!({"sessionId": self.record.id, "usage": usage}),
            );
        }
        for _ in 0..usize::from(self.subscribed) * (1 + usize::from(repeats)) {
            wire::notify("session/event", event.clone());
        }
    }
}
