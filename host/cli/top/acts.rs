//! What a person can do to a run from `top`.

use std::sync::Arc;

use crate::cli::terminal::{Span, Tone};
use crate::cli::words;
use crate::error::Result;
use crate::mcp::Caller;
use crate::record::{Record, RequestKind};
use crate::runs::Bridge;
use crate::runs::calls::{self, Actor};
use crate::runs::requests::{Close, Control, ControlAction, Start};

const MAX_TYPED_BYTES: usize = 64 << 10;

/// Something that a key has begun, and that waits for a `y` or for a line of text.
pub struct Act {
    /// As it was on the screen, so that only what the person saw is approved.
    run: Box<Record>,
    kind: Kind,
    typed: String,
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Cancel,
    Approve,
    Land,
    Discard,
    Deny,
    Answer,
    Steer,
}

impl Act {
    /// `None` if the key means nothing for this run.
    pub fn begin(key: char, run: &Record) -> Option<Self> {
        let (is_live, has_worktree) = (!run.is_terminal(), run.settings.worktree.is_some());
        let kind = match (key, run.pending_requests.first().map(|request| request.kind)) {
            ('a', Some(RequestKind::Question)) => Kind::Answer,
            ('a', Some(_)) => Kind::Approve,
            ('n', Some(_)) => Kind::Deny,
            ('s', _) if is_live => Kind::Steer,
            ('c', _) if is_live => Kind::Cancel,
            ('l', _) if !is_live && has_worktree => Kind::Land,
            ('x', _) if !is_live && has_worktree => Kind::Discard,
            _ => return None,
        };
        Some(Self { run: run.clone().into(), kind, typed: String::new() })
    }

    pub fn takes_text(&self) -> bool {
        matches!(self.kind, Kind::Deny | Kind::Answer | Kind::Steer)
    }

    /// `None` takes the last letter back.
    pub fn type_in(&mut self, letter: Option<char>) {
        match letter {
            Some(letter) if self.typed.len() < MAX_TYPED_BYTES => self.typed.push(letter),
            Some(_) => {}
            None => drop(self.typed.pop()),
        }
    }

    pub fn prompt(&self) -> Span {
        let (name, typed) = (words::name(&self.run), &self.typed);
        let asked = self.run.pending_requests.first().map_or("", |request| &request.summary);
        Tone::Warning.of(match self.kind {
            Kind::Cancel => format!("y cancels {name}"),
            Kind::Approve => format!("y approves, for {name}: {asked}"),
            Kind::Land => format!("y lands {name}"),
            Kind::Discard => format!("y discards the worktree of {name}"),
            Kind::Deny => format!("Enter denies; the reason, if any: {typed}_"),
            Kind::Answer => format!("Answer {name}: {typed}_"),
            Kind::Steer => format!("Tell {name}: {typed}_"),
        })
    }

    /// Says what came of it.
    pub async fn perform(self, bridge: &Arc<Bridge>) -> Span {
        match self.call(bridge).await {
            Ok(fate) => Tone::Plain.of(format!("{} {fate}", words::name(&self.run))),
            Err(error) => Tone::Bad.of(error.message),
        }
    }

    async fn call(&self, bridge: &Arc<Bridge>) -> Result<&'static str> {
        let run_id = Some(self.run.run_id.clone());
        let (action, fate) = match self.kind {
            Kind::Cancel => (ControlAction::Cancel, "was told to stop"),
            Kind::Approve => (ControlAction::Approve, "may go ahead"),
            Kind::Deny => (ControlAction::Deny, "was denied"),
            Kind::Answer => (ControlAction::Answer, "has its answer"),
            Kind::Steer => (ControlAction::Steer, "was told"),
            Kind::Land => {
                // Detached, so that quitting `top` does not interrupt it.
                let request =
                    Start { thread_id: run_id, land: true, detach: Some(true), ..Start::default() };
                return calls::start(bridge, &Caller::default(), request)
                    .await
                    .map(|_| "is landing");
            }
            Kind::Discard => {
                let request = Close { run_id, thread_id: None, discard: true };
                return calls::close(bridge, request).await.map(|_| "is discarded");
            }
        };
        let control = Control {
            request_id: self.run.pending_requests.first().map(|it| it.request_id.clone()),
            prompt: Some(self.typed.clone()).filter(|typed| !typed.trim().is_empty()),
            ..Control::new(&self.run.run_id, action)
        };
        calls::control(bridge, Actor::Person, control).await.map(|_| fate)
    }
}
