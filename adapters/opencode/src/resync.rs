//! Catching up with the server, which never sends an event twice.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use adapter_sdk::futures::future::try_join;
use adapter_sdk::json::Lenient;
use adapter_sdk::{Result, Value, json};

use crate::api::session_path;
use crate::history::Pages;
use crate::progress::Progress;
use crate::run::Run;

/// After this many failures to catch up, the turn is given up.
const MAX_ATTEMPTS: u32 = 5;
const RETRY_DELAY_MS: u64 = 1000;
const MAX_HELD_EVENTS: usize = 1000;

/// The events that arrive while a run catches up. Taken at once, they could end a message whose
/// text is still to be read.
#[derive(Default)]
pub struct Held(RefCell<Option<Vec<(String, Value)>>>);

impl Held {
    /// Whether the event is kept for later.
    pub fn keeps(&self, kind: &str, properties: &Value) -> bool {
        let mut held = self.0.borrow_mut();
        let Some(events) = held.as_mut().filter(|_| kind != "message.part.delta") else {
            return false;
        };
        if events.len() < MAX_HELD_EVENTS {
            events.push((kind.into(), properties.clone()));
        }
        true
    }
}

impl Run {
    /// After a gap in the stream. A missed request, or a missed end, would be waited on for ever.
    pub async fn recover(self: Rc<Self>) {
        let mut cause = String::new();
        for _ in 0..MAX_ATTEMPTS {
            self.held.0.replace(Some(Vec::new()));
            let result = self.resync().await;
            let events = self.held.0.take().unwrap_or_default();
            match result {
                Ok(()) if events.len() < MAX_HELD_EVENTS => {
                    return events.iter().for_each(|(kind, event)| self.take_event(kind, event));
                }
                Ok(()) => cause = "they come too fast".into(),
                Err(failure) => cause = failure.message,
            }
            self.held.0.replace(Some(Vec::new()));
            self.api.host.sleep(RETRY_DELAY_MS).await;
        }
        self.held.0.take();
        self.update_turn(|turn| turn.error(format!("OpenCode's events were lost: {cause}"), false));
    }

    pub async fn resync(self: &Rc<Self>) -> Result<()> {
        if !self.progress.read(Progress::is_working) {
            return Ok(());
        }
        let status_events = self.progress.read(|progress| progress.status_events);
        let before = self.statuses().await?;
        let mut read = Vec::new();
        while let Some(session) = self
            .progress
            .read(|progress| progress.sessions.keys().find(|id| !read.contains(*id)).cloned())
        {
            self.read_session(&session).await?;
            read.push(session);
        }
        let (permissions, questions): (Vec<Value>, Vec<Value>) =
            try_join(self.api.get("/permission"), self.api.get("/question")).await?;
        let is_ours = |request: &&Value| self.follows(request["sessionID"].text());
        permissions.iter().filter(is_ours).for_each(|request| self.take_permission(request));
        questions.iter().filter(is_ours).for_each(|request| self.take_question(request));

        // Only a session that was idle throughout is sure to have had all its messages read.
        let after = self.statuses().await?;
        self.update(|progress| {
            // A subagent's end goes before its parent's.
            for id in read.iter().rev() {
                let overtaken = progress
                    .sessions
                    .get(id)
                    .is_some_and(|session| session.status_event > status_events);
                match after.get(id) {
                    _ if overtaken => {}
                    Some(status) => progress.status(id, status),
                    None if before.contains_key(id) => {}
                    None => progress.status(id, &json!({"type": "idle"})),
                }
            }
        });
        Ok(())
    }

    /// The sessions of this directory that are not idle.
    pub async fn statuses(&self) -> Result<BTreeMap<String, Value>> {
        let mut statuses: BTreeMap<String, Value> = self.api.get("/session/status").await?;
        statuses.retain(|_, status| status["type"] != "idle");
        Ok(statuses)
    }

    async fn read_session(&self, session: &str) -> Result<()> {
        let is_new = |info: &Value| info["time"]["created"].count() >= self.opened_at_ms;
        let mut pages = Pages::new(&self.api, session);
        let mut newest_first = Vec::new();
        while let Some(page) = pages.next().await? {
            let reaches_back = !page.iter().all(|message| is_new(&message["info"]));
            let fresh = page.into_iter().rev().filter(|message| is_new(&message["info"]));
            newest_first.extend(fresh.map(without_output));
            if reaches_back {
                break;
            }
        }
        let children: Vec<Value> = self.api.get(&session_path(session, "/children")).await?;
        self.update(|progress| {
            for message in newest_first.iter().rev() {
                progress.message(&message["info"]);
                message["parts"].items().iter().for_each(|part| progress.part(part, &self.catalog));
            }
            children.iter().filter(|child| is_new(child)).for_each(|child| progress.adopt(child));
        });
        Ok(())
    }
}

/// Tool output is most of a message, and of no use here.
fn without_output(mut message: Value) -> Value {
    for part in message.get_mut("parts").and_then(Value::as_array_mut).into_iter().flatten() {
        if let Some(state) = part.get_mut("state").and_then(Value::as_object_mut) {
            state.retain(|name, _| name == "status" || name == "input");
        }
    }
    message
}
