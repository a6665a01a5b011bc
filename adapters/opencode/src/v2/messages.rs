//! OpenCode 2's stored messages, read into the updates that their events were.

use adapter_sdk::Result;
use adapter_sdk::json::{self, RawValue};
use serde::Deserialize;

use crate::api::Error;
use crate::sessions::ModelRef;
use crate::updates::{
    Fault, Fields, Part, Spent, Status, Step, Stored, StoredKind, Update, ending,
};

const WHAT: &str = "a message of OpenCode's";

#[derive(Deserialize)]
struct Message {
    id: String,
    #[serde(rename = "type")]
    kind: String,
    time: Times,
    #[serde(default, alias = "summary")]
    text: String,
    status: Option<String>,
    error: Option<Error>,
}

#[derive(Deserialize)]
struct Times {
    created: u64,
    completed: Option<u64>,
}

#[derive(Deserialize)]
struct Answer {
    agent: String,
    model: ModelRef,
    content: Vec<Content>,
    finish: Option<String>,
    retry: Option<Retry>,
}

#[derive(Deserialize)]
struct Content {
    #[serde(rename = "type")]
    kind: String,
    #[serde(default)]
    text: String,
    time: Option<Times>,
    #[serde(default)]
    id: String,
    name: Option<String>,
    state: Option<ToolState>,
}

/// Also what the events of a tool call have.
#[derive(Deserialize)]
pub struct ToolState {
    status: Option<String>,
    pub input: Option<Box<RawValue>>,
    #[serde(default)]
    content: Vec<Output>,
    error: Option<Error>,
    metadata: Option<Fields>,
}

#[derive(Deserialize)]
struct Output {
    text: Option<String>,
}

#[derive(Deserialize)]
pub struct Retry {
    at: u64,
    error: Error,
}

/// The id of a step's part. Texts and pieces of reasoning are each counted from 0.
pub fn part_id(step: &str, kind: &str, ordinal: usize) -> String {
    format!("{step}/{kind}{ordinal:06}")
}

pub fn call_id(step: &str, call: &str) -> String {
    format!("{step}/{call}")
}

pub fn read(raw: &RawValue) -> Result<Stored> {
    let message: Message = json::read(WHAT, raw.get())?;
    let spent: Option<Spent> = json::parse(raw.get());
    let (id, at_ms) = (message.id.clone(), message.time.created);
    let usage = spent.as_ref().map(Spent::usage);
    let (kind, updates) = match message.kind.as_str() {
        "user" => {
            (StoredKind::Prompt(message.text), vec![Update::Prompt { id: id.clone(), at_ms }])
        }
        "assistant" => {
            let answer: Answer = json::read(WHAT, raw.get())?;
            let usage = usage.filter(|_| message.error.is_none());
            let kind = StoredKind::Answer(usage.map(|usage| (answer.model.model(), usage)));
            (kind, answer.updates(&message, spent))
        }
        "compaction" if message.status.as_deref() == Some("completed") => {
            (StoredKind::Summary(Ok((message.text, usage.unwrap_or_default()))), Vec::new())
        }
        "compaction" => (StoredKind::Summary(Err(message.error.unwrap_or_default())), Vec::new()),
        "idle" => {
            (StoredKind::Other, Vec::from_iter(message.error.map(|error| failed(error, at_ms))))
        }
        _ => (StoredKind::Other, Vec::new()),
    };
    Ok(Stored { id, created_at_ms: at_ms, kind, updates })
}

pub fn failed(error: Error, at_ms: u64) -> Update {
    Update::Fault(Fault { error, is_abort: false, ended_at_ms: Some(at_ms) })
}

impl Answer {
    fn updates(self, message: &Message, spent: Option<Spent>) -> Vec<Update> {
        let step = &message.id;
        let (mut parts, mut texts, mut thoughts) = (Vec::new(), 0.., 0..);
        for content in self.content {
            let id = |counter: &mut std::ops::RangeFrom<usize>| {
                part_id(step, &content.kind, counter.next().unwrap_or_default())
            };
            match (content.kind.as_str(), content.state) {
                ("text", _) => parts.push((id(&mut texts), Part::Text(content.text))),
                ("reasoning", _) => {
                    let whole = content.time.and_then(|time| time.completed).map(|_| content.text);
                    parts.push((id(&mut thoughts), Part::Reasoning(whole)));
                }
                (_, Some(state)) => {
                    let id = call_id(step, &content.id);
                    let stored = state.parts(content.id, content.name.unwrap_or_default());
                    parts.extend(stored.into_iter().map(|part| (id.clone(), part)));
                }
                _ => {}
            }
        }
        parts.extend(spent.map(|spent| (step.clone(), Part::Spent(spent))));

        let mut updates = vec![Update::StepBegan(Step {
            id: step.clone(),
            parent: None,
            began_at_ms: message.time.created,
            model: self.model.model(),
            agent: self.agent,
            is_summary: false,
        })];
        updates.extend(parts.into_iter().map(|(id, part)| Update::Part {
            step: step.clone(),
            id,
            part,
        }));
        if message.time.completed.is_some() {
            let ending = ending(self.finish.as_deref(), message.error.as_ref());
            updates.push(Update::StepEnded { step: step.clone(), ending });
        } else {
            updates.extend(self.retry.map(Into::into));
        }
        updates
    }
}

impl ToolState {
    fn parts(self, call: String, tool: String) -> Vec<Part> {
        let arguments = self.input.as_ref().map_or("{}", |input| input.get()).into();
        let called = Part::ToolCalled { call: call.clone(), tool: Some(tool.clone()), arguments };
        match self.status.as_deref() {
            Some("streaming") => vec![Part::ToolNamed(tool)],
            Some("running") => vec![called],
            _ => vec![called, self.ended(call)],
        }
    }

    pub fn ended(self, call: String) -> Part {
        let exit = self.metadata.and_then(|metadata| metadata.get::<i64>("exit"));
        let failed = self.error.is_some() || exit.unwrap_or(0) != 0;
        let texts = self.content.into_iter().filter_map(|output| output.text);
        let texts: Vec<String> = texts.chain(self.error.map(|error| error.describe())).collect();
        Part::ToolEnded { call, failed, output: texts.join("\n") }
    }
}

impl From<Retry> for Update {
    fn from(Retry { at, error }: Retry) -> Self {
        let (reason, http_status) = (error.describe(), error.http_status());
        Self::Status(Status::Retrying { reason, http_status, at_ms: at })
    }
}
