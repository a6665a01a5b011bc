//! Decides from a session's events when its turn is over, and how it ended.
//!
//! Idle proves nothing by itself. It also comes before a failed answer is complete, before a
//! prompt has been taken up, and between the answers to a prompt and to its steering.

use std::collections::BTreeMap;

use adapter_sdk::json::Lenient;
use adapter_sdk::{Ending, Outcome, Value};

use crate::api::describe_error;

pub struct Turn {
    pub outcome: Option<Outcome>,
    /// An abort is under way, whose reply ends the turn.
    pub aborting: bool,
    /// The ids of the prompt and its steering. The last one is owed an answer.
    prompts: Vec<String>,
    /// When each user message was stored. Compaction adds some of its own.
    stored_at_ms: BTreeMap<String, u64>,
    answer: Option<Answer>,
    error: Option<String>,
}

/// The newest assistant message.
struct Answer {
    id: String,
    parent: String,
    created_at_ms: u64,
    /// Present once it is complete.
    ending: Option<Ending>,
    /// By part id, which sorts by time. A summary of the session has none.
    texts: Option<BTreeMap<String, String>>,
    has_new_text: bool,
}

impl Turn {
    pub fn new(prompt: &str) -> Self {
        Self {
            outcome: None,
            aborting: false,
            prompts: vec![prompt.into()],
            stored_at_ms: BTreeMap::new(),
            answer: None,
            error: None,
        }
    }

    pub fn is_open(&self) -> bool {
        self.outcome.is_none()
    }

    pub fn steer(&mut self, prompt: &str) {
        self.prompts.push(prompt.into());
    }

    /// Takes back steering that the server did not accept.
    pub fn withdraw(&mut self, prompt: &str) {
        self.prompts.retain(|id| id != prompt);
    }

    /// Whether the server has stored the latest prompt.
    pub fn is_received(&self) -> bool {
        self.latest_stored_at_ms().is_some()
    }

    /// Whether nothing that was sent could still set the session to work.
    pub fn is_answered(&self) -> bool {
        self.answer().is_some_and(|answer| answer.ending.is_some())
    }

    pub fn user_message(&mut self, info: &Value) {
        self.stored_at_ms.insert(info["id"].text().into(), info["time"]["created"].count());
    }

    pub fn assistant_message(&mut self, info: &Value) {
        let (id, created_at_ms) = (info["id"].text(), info["time"]["created"].count());
        let is_newer = |known: &Answer| (created_at_ms, id) > (known.created_at_ms, &known.id);
        if self.answer.as_ref().is_none_or(is_newer) {
            // The session has got past it, as when it compacts after an overflow.
            self.error = None;
            self.answer = Some(Answer {
                id: id.into(),
                parent: info["parentID"].text().into(),
                created_at_ms,
                ending: None,
                texts: (info["summary"] != true).then(BTreeMap::new),
                has_new_text: false,
            });
        }
        if let Some(answer) = self.answer.as_mut().filter(|answer| answer.id == id)
            && !info["time"]["completed"].is_null()
        {
            answer.ending = Some(ending(info));
        }
    }

    pub fn text_part(&mut self, part: &Value) {
        let text = part["text"].text();
        if let Some(answer) =
            self.answer.as_mut().filter(|answer| answer.id == part["messageID"].text())
            && let Some(texts) = &mut answer.texts
            && !text.is_empty()
            && part["ignored"] != true
        {
            let earlier = texts.insert(part["id"].text().into(), text.into());
            answer.has_new_text |= earlier.as_deref() != Some(text);
        }
    }

    /// The newest message's text, unless it is as it was when last taken.
    pub fn take_new_text(&mut self) -> Option<String> {
        let answer = self.answer.as_mut()?;
        std::mem::take(&mut answer.has_new_text).then(|| answer.text()).flatten()
    }

    pub fn error(&mut self, reason: String, busy: bool) {
        let reason = self.error.get_or_insert(reason).clone();
        if !busy {
            self.end(Outcome::failed(reason));
        }
    }

    pub fn idle(&mut self) {
        let outcome = match self.answer() {
            Some(answer) => answer.ending.clone().map(|ending| Outcome::new(ending, answer.text())),
            None => self.error.clone().map(Outcome::failed),
        };
        if let Some(outcome) = outcome {
            self.end(outcome);
        }
    }

    /// The session stays idle, and owes an answer.
    pub fn lost(&mut self) {
        let unexplained = "OpenCode dropped the turn without an answer; its log may say why";
        self.end(Outcome::failed(self.error.as_deref().unwrap_or(unexplained)));
    }

    /// The abort is confirmed.
    pub fn stopped(&mut self) {
        self.outcome.get_or_insert_with(Outcome::stopped);
    }

    fn end(&mut self, outcome: Outcome) {
        if !self.aborting {
            self.outcome.get_or_insert(outcome);
        }
    }

    fn latest_stored_at_ms(&self) -> Option<u64> {
        self.stored_at_ms.get(self.prompts.last()?).copied()
    }

    /// The newest message, if it answers the latest prompt or something after that.
    fn answer(&self) -> Option<&Answer> {
        let answer = self.answer.as_ref()?;
        let follows = Some(&answer.parent) == self.prompts.last()
            || (!self.prompts.contains(&answer.parent)
                && *self.stored_at_ms.get(&answer.parent)? >= self.latest_stored_at_ms()?);
        follows.then_some(answer)
    }
}

impl Answer {
    fn text(&self) -> Option<String> {
        let texts: Vec<&str> =
            self.texts.iter().flat_map(BTreeMap::values).map(String::as_str).collect();
        (!texts.is_empty()).then(|| texts.join("\n"))
    }
}

fn ending(info: &Value) -> Ending {
    if !info["error"].is_null() {
        return Ending::Failed(describe_error(&info["error"]));
    }
    let reason = match info["finish"].text() {
        _ if info["summary"] == true => "OpenCode compacted the session and then gave no answer",
        "" | "tool-calls" | "error" => "OpenCode ended the turn before its answer",
        "length" => "the answer was cut at the model's output limit",
        _ => return Ending::Succeeded,
    };
    Ending::Failed(reason.into())
}
