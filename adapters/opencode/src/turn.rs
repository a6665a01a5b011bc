//! Decides from a session's updates when its turn is over, and how it ended.
//!
//! Idle proves nothing by itself. It also comes before a failed answer is complete, before a
//! prompt has been taken up, and between the answers to a prompt and to its steering.

use std::collections::BTreeMap;

use adapter_sdk::{Ending, Outcome};

use crate::api::is_cut;
use crate::updates::Step;

pub struct Turn {
    pub outcome: Option<Outcome>,
    /// An abort is under way, whose reply ends the turn.
    pub aborting: bool,
    pub began_at_ms: u64,
    /// The ids of the prompt and its steering. The last one is owed an answer.
    prompts: Vec<String>,
    /// The latest of those that waits in OpenCode 2's inbox, or has passed through it.
    queued: Option<String>,
    /// When each user message was stored. Compaction adds some of its own.
    stored_at_ms: BTreeMap<String, u64>,
    answer: Option<Answer>,
    error: Option<String>,
}

/// The newest step.
struct Answer {
    id: String,
    parent: Option<String>,
    began_at_ms: u64,
    is_summary: bool,
    has_tools: bool,
    /// Present once it is complete.
    ending: Option<Ending>,
    /// What the steps said that this one was asked to finish.
    beginning: String,
    /// By part id, which sorts by time.
    texts: BTreeMap<String, String>,
    has_new_text: bool,
}

impl Turn {
    pub fn new(prompt: &str, now_ms: u64) -> Self {
        Self {
            outcome: None,
            aborting: false,
            began_at_ms: now_ms,
            prompts: vec![prompt.into()],
            queued: None,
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

    pub fn queue(&mut self, prompt: &str) {
        self.queued = Some(prompt.into());
    }

    /// Whether the server has the latest prompt.
    pub fn is_received(&self) -> bool {
        self.latest_stored_at_ms().is_some() || self.queued.as_ref() == self.prompts.last()
    }

    /// Whether nothing that was sent could still set the session to work.
    pub fn is_answered(&self) -> bool {
        self.answer().is_some_and(|answer| answer.ending.is_some())
    }

    pub fn store(&mut self, prompt: String, at_ms: u64) {
        self.stored_at_ms.entry(prompt).or_insert(at_ms);
    }

    pub fn step_began(&mut self, step: &Step) {
        let is_newer =
            |known: &Answer| (step.began_at_ms, &step.id) > (known.began_at_ms, &known.id);
        // A final answer that fills the context is followed by a summary, and remains the answer.
        let is_final = |known: &Answer| known.ending == Some(Ending::Succeeded) && !known.has_tools;
        if !self.answer.as_ref().is_none_or(is_newer)
            || (step.is_summary && self.answer().is_some_and(is_final))
        {
            return;
        }
        // OpenCode 2 has the model go on with an answer that was cut off.
        let was_cut = |known: &&Answer| {
            step.parent.is_none() && known.id != step.id && !known.has_tools && !is_final(known)
        };
        let beginning = self.answer().filter(was_cut).and_then(Answer::text).unwrap_or_default();
        // The session has got past it, as when it compacts after an overflow.
        self.error = None;
        self.answer = Some(Answer {
            id: step.id.clone(),
            parent: step.parent.clone(),
            began_at_ms: step.began_at_ms,
            is_summary: step.is_summary,
            has_tools: false,
            ending: None,
            beginning,
            texts: BTreeMap::new(),
            has_new_text: false,
        });
    }

    pub fn step_ended(&mut self, step: &str, ending: Ending) {
        if let Some(answer) = self.step(step) {
            answer.ending = Some(ending);
        }
    }

    pub fn tool_called(&mut self, step: &str) {
        if let Some(answer) = self.step(step) {
            answer.has_tools = true;
        }
    }

    pub fn text(&mut self, step: &str, id: String, text: String) {
        let Some(answer) = self.step(step).filter(|answer| !answer.is_summary) else { return };
        let known = answer.texts.get(&id);
        if !text.is_empty() && known.is_none_or(|known| *known != text && !is_cut(&text)) {
            answer.texts.insert(id, text);
            answer.has_new_text = true;
        }
    }

    /// The newest step's text, unless it is as it was when last taken.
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
            Some(answer) => answer.outcome(),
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

    fn step(&mut self, id: &str) -> Option<&mut Answer> {
        self.answer.as_mut().filter(|answer| answer.id == id)
    }

    fn latest_stored_at_ms(&self) -> Option<u64> {
        self.stored_at_ms.get(self.prompts.last()?).copied()
    }

    /// The newest step, if it answers the latest prompt or something after that.
    fn answer(&self) -> Option<&Answer> {
        let answer = self.answer.as_ref()?;
        let asked_at_ms = match &answer.parent {
            Some(parent) if Some(parent) == self.prompts.last() => return Some(answer),
            Some(parent) if self.prompts.contains(parent) => return None,
            Some(parent) => *self.stored_at_ms.get(parent)?,
            None => answer.began_at_ms,
        };
        (asked_at_ms >= self.latest_stored_at_ms()?).then_some(answer)
    }
}

impl Answer {
    fn text(&self) -> Option<String> {
        let texts: Vec<&str> = self.texts.values().map(String::as_str).collect();
        Some(format!("{}{}", self.beginning, texts.join("\n"))).filter(|text| !text.is_empty())
    }

    fn outcome(&self) -> Option<Outcome> {
        let reason = match self.ending.clone()? {
            Ending::Succeeded if self.is_summary => {
                "OpenCode compacted the session and then gave no answer"
            }
            Ending::Succeeded if self.texts.values().any(|text| is_cut(text)) => {
                "the answer is too large to be read; it is in OpenCode's session"
            }
            ending => return Some(Outcome::new(ending, self.text())),
        };
        Some(Outcome::new(Ending::Failed(reason.into()), self.text()))
    }
}
