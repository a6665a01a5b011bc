//! Catching up with the server, which never sends an event twice.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;

use adapter_sdk::Result;

use crate::history::Pages;
use crate::progress::Progress;
use crate::run::Run;
use crate::updates::{Status, Update};

/// After this many failures to catch up, the turn is given up.
const MAX_ATTEMPTS: u32 = 5;
const RETRY_DELAY_MS: u64 = 1000;
const MAX_HELD_UPDATES: usize = 1000;
/// Messages hold their attachments. An answer that is read back and is longer than this fails.
const MAX_STRING_BYTES: usize = 1 << 20;

/// The updates that arrive while a run catches up. Taken at once, they could end a step whose
/// text is still to be read.
#[derive(Default)]
pub struct Held {
    updates: RefCell<Option<Vec<(String, Update)>>>,
    /// Something was missed after the latest reading began.
    has_gap: Cell<bool>,
}

impl Held {
    /// Gives the update back, unless it is kept for later.
    pub fn pass(&self, session: &str, update: Update) -> Option<Update> {
        match self.updates.borrow_mut().as_mut() {
            None => return Some(update),
            // Until it is adopted, a subagent's events are nobody's.
            Some(_) if matches!(update, Update::Alive | Update::Child(_)) => return Some(update),
            Some(held) if held.len() < MAX_HELD_UPDATES => held.push((session.into(), update)),
            Some(_) => self.has_gap.set(true),
        }
        None
    }
}

impl Run {
    /// After a gap in the stream. A missed request, or a missed end, would be waited on for ever.
    pub fn recover(self: &Rc<Self>) {
        self.held.has_gap.set(true);
        if self.held.updates.borrow().is_none() {
            self.held.updates.replace(Some(Vec::new()));
            self.api.host.detach(self.clone().close_gaps());
        }
    }

    async fn close_gaps(self: Rc<Self>) {
        let mut cause = String::new();
        for _ in 0..MAX_ATTEMPTS {
            self.held.updates.replace(Some(Vec::new()));
            self.held.has_gap.set(false);
            match self.resync().await {
                Ok(()) if self.held.has_gap.get() => cause = "they come too fast".into(),
                Ok(()) => {
                    let held = self.held.updates.take().into_iter().flatten();
                    return held.for_each(|(session, update)| self.take_live(&session, update));
                }
                Err(failure) => cause = failure.message,
            }
            self.api.host.sleep(RETRY_DELAY_MS).await;
        }
        self.held.updates.take();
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
        let api = self.api.cutting(MAX_STRING_BYTES);
        for (session, request) in per_major!(api.major, waiting(&api).await)? {
            if self.follows(&session) {
                self.take(&session, request);
            }
        }

        // Only a session that was idle throughout is sure to have had all its messages read.
        let mut after = self.statuses().await?;
        self.progress.update(|progress| {
            // A subagent's end goes before its parent's.
            for id in read.iter().rev() {
                let overtaken = progress
                    .sessions
                    .get(id)
                    .is_some_and(|session| session.status_event > status_events);
                match after.remove(id) {
                    _ if overtaken => {}
                    Some(status) => progress.status(id, status),
                    None if before.contains_key(id) => {}
                    None => progress.status(id, Status::Idle),
                }
            }
        });
        Ok(())
    }

    /// The sessions that are not idle.
    pub async fn statuses(&self) -> Result<BTreeMap<String, Status>> {
        per_major!(self.api.major, statuses(&self.api).await)
    }

    async fn read_session(self: &Rc<Self>, session: &str) -> Result<()> {
        let mut pages = Pages::new(&self.api, session, MAX_STRING_BYTES);
        let mut newest_first = Vec::new();
        while let Some(page) = pages.next().await? {
            let reaches_back = page.iter().any(|message| message.created_at_ms < self.opened_at_ms);
            newest_first.extend(
                page.into_iter().filter(|message| message.created_at_ms >= self.opened_at_ms),
            );
            if reaches_back {
                break;
            }
        }
        let children = per_major!(self.api.major, sessions::children(&self.api, session).await)?;
        let children = children.into_iter().filter(|child| child.time.created >= self.opened_at_ms);
        let updates = newest_first.into_iter().rev().flat_map(|message| message.updates);
        updates.chain(children.map(Update::Child)).for_each(|update| self.take(session, update));
        Ok(())
    }
}
