//! What a session can do, in the terms that both major versions are read into.
//!
//! Events and stored messages give the same updates, so each must be safe to take twice.

use std::collections::BTreeMap;

use adapter_sdk::json::{self, RawValue};
use adapter_sdk::{Ending, Model, Result, Usage};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::api::Error;
use crate::sessions::SessionInfo;

/// What one frame says.
pub enum Notice {
    Connected,
    /// The instance of this directory is gone.
    Disposed(String),
    /// About the session with this id. An event that has lost a field is a failure.
    Session(String, Result<Vec<Update>>),
}

pub enum Update {
    /// The model or a tool has produced something.
    Alive,
    /// A subagent has begun.
    Child(SessionInfo),
    Status(Status),
    Fault(Fault),
    /// A model request got this error status, which OpenCode 1's own events leave out.
    HttpStatus(u16),
    /// A user's message has entered the history.
    Prompt {
        id: String,
        at_ms: u64,
    },
    StepBegan(Step),
    StepEnded {
        step: String,
        ending: Ending,
    },
    /// Its id is unique in the run.
    Part {
        step: String,
        id: String,
        part: Part,
    },
    /// What a compaction cost that is no step.
    Summarized(Spent),
    Compacted,
    Request(Request),
    Questions(Questions),
    /// The request or the questions with this id wait no longer.
    Settled(String),
}

pub enum Status {
    Busy,
    /// A model request failed, and is sent again at that time.
    Retrying {
        reason: String,
        http_status: Option<u16>,
        at_ms: u64,
    },
    Idle,
}

pub struct Fault {
    pub error: Error,
    pub is_abort: bool,
    /// When it ended the session's work. Absent: the session may yet get past it.
    pub ended_at_ms: Option<u64>,
}

/// One model request, with the tool calls in its answer.
pub struct Step {
    pub id: String,
    /// The user's message that it answers. Absent: all those before it.
    pub parent: Option<String>,
    /// A later time for the same id means that it has begun anew.
    pub began_at_ms: u64,
    pub model: Model,
    pub agent: String,
    pub is_summary: bool,
}

pub enum Part {
    Text(String),
    /// With its text, once that is whole.
    Reasoning(Option<String>),
    /// A call whose arguments are still to come.
    ToolNamed(String),
    /// `call` is the id by which a request names it.
    ToolCalled {
        call: String,
        tool: Option<String>,
        arguments: String,
    },
    ToolEnded {
        call: String,
        failed: bool,
        output: String,
    },
    Spent(Spent),
}

/// No field but `total` is optional, as a budget would not notice one that had been renamed.
#[derive(Clone, Deserialize)]
pub struct Spent {
    tokens: Tokens,
    pub cost: f64,
}

#[derive(Clone, Deserialize)]
struct Tokens {
    total: Option<f64>,
    input: f64,
    output: f64,
    reasoning: f64,
    cache: CacheTokens,
}

#[derive(Clone, Deserialize)]
struct CacheTokens {
    read: f64,
    write: f64,
}

/// A tool call that waits for permission.
pub struct Request {
    pub id: String,
    pub permission: String,
    pub patterns: Vec<String>,
    /// What the user could approve for good.
    pub always: Vec<String>,
    pub metadata: Fields,
    /// The ids of its step and its call.
    pub call: Option<(String, String)>,
}

/// With no question, it is a form of some other kind.
pub struct Questions {
    pub id: String,
    pub questions: Vec<Question>,
}

pub struct Question {
    pub key: String,
    pub text: String,
    pub takes_many: bool,
}

#[derive(Deserialize)]
pub struct Choice {
    label: String,
    #[serde(default)]
    description: String,
}

/// An object that a model or a tool has shaped. One odd field must not hide the others.
#[derive(Clone, Default, Deserialize)]
pub struct Fields(BTreeMap<String, Box<RawValue>>);

/// A message of a session's history.
pub struct Stored {
    pub id: String,
    pub created_at_ms: u64,
    pub kind: StoredKind,
    pub updates: Vec<Update>,
}

pub enum StoredKind {
    /// With the user's own text, which is empty where OpenCode wrote the message.
    Prompt(String),
    /// With its model and what it spent, if it was finished.
    Answer(Option<(Model, Usage)>),
    /// With its text and what it spent, or the error.
    Summary(std::result::Result<(String, Usage), Error>),
    /// A note that is no part of the conversation.
    Other,
}

impl Spent {
    /// Without the cost, which only means something for a model with prices.
    pub fn usage(&self) -> Usage {
        let Tokens { total, input, output, reasoning, cache } = &self.tokens;
        let sum = input + output + reasoning + cache.read + cache.write;
        Usage {
            total_tokens: sum.max(total.unwrap_or_default()) as u64,
            input_tokens: *input as u64,
            output_tokens: *output as u64,
            reasoning_tokens: *reasoning as u64,
            cache_read_tokens: cache.read as u64,
            cache_write_tokens: cache.write as u64,
            ..Usage::NONE
        }
    }
}

impl Question {
    pub fn new(key: String, mut text: String, choices: &[Choice], takes_many: bool) -> Self {
        for Choice { label, description } in choices {
            text += &format!("\n- {label}: {description}");
        }
        Self { key, text, takes_many }
    }
}

impl Fields {
    pub fn get<T: DeserializeOwned>(&self, name: &str) -> Option<T> {
        json::parse(self.0.get(name)?.get())
    }

    /// The string, unless it is empty.
    pub fn text(&self, name: &str) -> Option<String> {
        self.get(name).filter(|text: &String| !text.is_empty())
    }
}

/// How a turn ends if this step is its last.
pub fn ending(finish: Option<&str>, error: Option<&Error>) -> Ending {
    let reason = match (error, finish.unwrap_or_default()) {
        (Some(error), _) => return Ending::Failed(error.describe()),
        (_, "" | "tool-calls" | "error") => "OpenCode ended the turn before its answer",
        (_, "length") => "the answer was cut at the model's output limit",
        _ => return Ending::Succeeded,
    };
    Ending::Failed(reason.into())
}
