//! OpenCode 1's events and messages, read into updates.

use adapter_sdk::json::{self, RawValue};
use adapter_sdk::{Model, Result, Value};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::PLACEHOLDER;
use super::sessions::Session;
use crate::api::{Error, first_line};
use crate::updates::{
    Choice, Fault, Fields, Notice, Part, Question, Questions, Request, Spent, Status, Step, Stored,
    StoredKind, Update, ending,
};

#[derive(Deserialize)]
struct Frame {
    payload: Payload,
}

#[derive(Deserialize)]
struct Payload {
    #[serde(rename = "type")]
    kind: String,
    properties: Option<Box<RawValue>>,
}

/// What the events that matter have in them.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Properties {
    #[serde(rename = "sessionID")]
    session: Option<String>,
    #[serde(rename = "requestID")]
    request: String,
    directory: String,
    #[serde(alias = "part", alias = "status", alias = "error")]
    info: Option<Box<RawValue>>,
}

/// What the plugin prints.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Refusal {
    refused_session: String,
    status: u16,
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "lowercase")]
pub enum SessionStatus {
    Idle,
    Retry {
        message: String,
        next: f64,
    },
    #[serde(other)]
    Busy,
}

#[derive(Deserialize)]
pub struct StoredMessage {
    info: Message,
    parts: Vec<Box<RawValue>>,
}

#[derive(Deserialize)]
struct Message {
    id: String,
    role: String,
    time: MessageTimes,
    #[serde(rename = "parentID")]
    parent: Option<String>,
    #[serde(default, rename = "providerID")]
    provider: String,
    #[serde(default, rename = "modelID")]
    model: String,
    #[serde(default)]
    agent: String,
    /// `true` on a compaction's answer. A user's message has an object here.
    #[serde(default)]
    summary: Value,
    finish: Option<String>,
    error: Option<Error>,
    #[serde(flatten)]
    spent: Option<Spent>,
}

#[derive(Deserialize)]
struct MessageTimes {
    created: u64,
    completed: Option<u64>,
}

#[derive(Deserialize)]
struct AnyPart {
    id: String,
    #[serde(rename = "messageID")]
    step: String,
    #[serde(rename = "type")]
    kind: String,
}

#[derive(Deserialize)]
struct TextPart {
    text: String,
    ignored: Option<bool>,
    synthetic: Option<bool>,
    time: Option<PartTimes>,
}

#[derive(Deserialize)]
struct PartTimes {
    end: Option<f64>,
}

#[derive(Deserialize)]
struct ToolPart {
    #[serde(rename = "callID")]
    call: String,
    tool: String,
    state: ToolState,
}

#[derive(Deserialize)]
struct ToolState {
    status: String,
    input: Option<Box<RawValue>>,
    output: Option<String>,
    error: Option<String>,
    metadata: Option<Fields>,
}

#[derive(Deserialize)]
pub struct Permission {
    id: String,
    #[serde(rename = "sessionID")]
    pub session: String,
    permission: String,
    patterns: Vec<String>,
    #[serde(default)]
    always: Vec<String>,
    metadata: Option<Fields>,
    tool: Option<Source>,
}

#[derive(Deserialize)]
struct Source {
    #[serde(rename = "messageID")]
    step: String,
    #[serde(rename = "callID")]
    call: String,
}

#[derive(Deserialize)]
pub struct Asked {
    id: String,
    #[serde(rename = "sessionID")]
    pub session: String,
    questions: Vec<AskedQuestion>,
}

#[derive(Deserialize)]
struct AskedQuestion {
    question: String,
    #[serde(default)]
    options: Vec<Choice>,
}

pub fn read_line(line: &str) -> Option<Notice> {
    let Refusal { refused_session, status } = json::parse(line)?;
    Some(Notice::Session(refused_session, Ok(vec![Update::HttpStatus(status)])))
}

pub fn read_event(text: &str) -> Option<Notice> {
    let Payload { kind, properties } = json::parse::<Frame>(text)?.payload;
    if kind == "server.connected" {
        return Some(Notice::Connected);
    }
    let whole = properties?;
    let Properties { session, request, directory, info } = json::parse(whole.get())?;
    let info = info.as_deref().unwrap_or(RawValue::NULL);
    let one = |update: Update| vec![update];
    let updates = match kind.as_str() {
        "server.instance.disposed" => return Some(Notice::Disposed(directory)),
        "session.created" => {
            let child: Session = json::parse(info.get())?;
            return Some(Notice::Session(
                child.parent.clone()?,
                Ok(one(Update::Child(child.into()))),
            ));
        }
        "session.status" => {
            read::<SessionStatus>(info).map(|status| one(Update::Status(status.into())))
        }
        "session.error" => {
            let error: Error = json::parse(info.get()).unwrap_or_default();
            let is_abort = error.name == "MessageAbortedError";
            Ok(one(Update::Fault(Fault { error, is_abort, ended_at_ms: None })))
        }
        "session.compacted" => Ok(one(Update::Compacted)),
        "message.updated" => read::<Message>(info).map(|message| message.updates()),
        "message.part.updated" => part(info),
        "message.part.delta" => Ok(one(Update::Alive)),
        "permission.asked" => read::<Permission>(&whole).map(|request| one(request.into())),
        "question.asked" => read::<Asked>(&whole).map(|asked| one(asked.into())),
        "permission.replied" | "question.replied" | "question.rejected" => {
            Ok(one(Update::Settled(request)))
        }
        _ => return None,
    };
    Some(Notice::Session(session?, updates))
}

fn read<T: DeserializeOwned>(raw: &RawValue) -> Result<T> {
    json::read("an event of OpenCode's", raw.get())
}

fn part(raw: &RawValue) -> Result<Vec<Update>> {
    let AnyPart { id, step, kind } = read(raw)?;
    let parts = match kind.as_str() {
        "text" => {
            let text: TextPart = read(raw)?;
            Vec::from_iter((text.ignored != Some(true)).then_some(Part::Text(text.text)))
        }
        "reasoning" => {
            let TextPart { text, time, .. } = read(raw)?;
            vec![Part::Reasoning(time.and_then(|time| time.end).map(|_| text))]
        }
        "tool" => read::<ToolPart>(raw)?.parts(),
        "step-finish" => vec![Part::Spent(read(raw)?)],
        _ => Vec::new(),
    };
    // The part's id is the one that is unique: some providers number their calls anew each step.
    let update = |part| Update::Part { step: step.clone(), id: id.clone(), part };
    Ok(parts.into_iter().map(update).collect())
}

impl ToolPart {
    fn parts(self) -> Vec<Part> {
        let Self { call, tool, state } = self;
        let exit = state.metadata.and_then(|metadata| metadata.get::<i64>("exit"));
        let failed = state.status != "completed" || tool == PLACEHOLDER || exit.unwrap_or(0) != 0;
        let arguments = state.input.map_or("{}".into(), |input| input.get().into());
        let called = Part::ToolCalled { call: call.clone(), tool: Some(tool), arguments };
        let output = state.output.or(state.error).unwrap_or_default();
        match state.status.as_str() {
            "pending" => Vec::new(),
            "running" => vec![called],
            _ => vec![called, Part::ToolEnded { call, failed, output }],
        }
    }
}

impl Message {
    fn updates(&self) -> Vec<Update> {
        let (id, at_ms) = (self.id.clone(), self.time.created);
        if self.role != "assistant" {
            return vec![Update::Prompt { id, at_ms }];
        }
        let mut updates = vec![Update::StepBegan(Step {
            id: id.clone(),
            parent: Some(self.parent.clone().unwrap_or_default()),
            began_at_ms: at_ms,
            model: Model::new(&self.provider, &self.model),
            agent: self.agent.clone(),
            is_summary: self.summary == true,
        })];
        if self.time.completed.is_some() {
            let ending = ending(self.finish.as_deref(), self.error.as_ref());
            updates.push(Update::StepEnded { step: id, ending });
        }
        updates
    }
}

impl StoredMessage {
    pub fn read(self) -> Result<Stored> {
        let Self { info, parts } = self;
        let (mut updates, mut texts) = (info.updates(), Vec::new());
        for raw in &parts {
            updates.extend(part(raw)?);
            if read::<AnyPart>(raw)?.kind == "text" {
                let text: TextPart = read(raw)?;
                texts.extend((text.synthetic != Some(true)).then_some(text.text));
            }
        }
        let is_finished = info.finish.is_some() && info.error.is_none();
        let usage = info.spent.filter(|_| is_finished).map(|spent| spent.usage());
        let kind = if info.role != "assistant" {
            StoredKind::Prompt(texts.join("\n"))
        } else if info.summary == true {
            let summary = usage.map(|usage| (texts.join("\n"), usage));
            StoredKind::Summary(summary.ok_or(info.error.unwrap_or_default()))
        } else {
            StoredKind::Answer(usage.map(|usage| (Model::new(info.provider, info.model), usage)))
        };
        Ok(Stored { id: info.id, created_at_ms: info.time.created, kind, updates })
    }
}

impl From<SessionStatus> for Status {
    fn from(status: SessionStatus) -> Self {
        match status {
            SessionStatus::Idle => Self::Idle,
            SessionStatus::Busy => Self::Busy,
            SessionStatus::Retry { message, next } => Self::Retrying {
                reason: first_line(&message),
                http_status: None,
                at_ms: next as u64,
            },
        }
    }
}

impl From<Permission> for Update {
    fn from(request: Permission) -> Self {
        let Permission { id, permission, patterns, always, metadata, tool, .. } = request;
        let (metadata, call) =
            (metadata.unwrap_or_default(), tool.map(|tool| (tool.step, tool.call)));
        Self::Request(Request { id, permission, patterns, always, metadata, call })
    }
}

impl From<Asked> for Update {
    fn from(asked: Asked) -> Self {
        let question =
            |one: AskedQuestion| Question::new(String::new(), one.question, &one.options, false);
        Self::Questions(Questions {
            id: asked.id,
            questions: asked.questions.into_iter().map(question).collect(),
        })
    }
}
