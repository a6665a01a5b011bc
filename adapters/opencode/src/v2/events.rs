//! OpenCode 2's events, read into updates.

use adapter_sdk::Result;
use adapter_sdk::json::{self, RawValue};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::messages::{Retry, ToolState, call_id, failed, part_id};
use super::sessions::Session;
use crate::api::Error;
use crate::sessions::ModelRef;
use crate::updates::{
    Choice, Fault, Fields, Notice, Part, Question, Questions, Request, Status, Step, Update, ending,
};

#[derive(Deserialize)]
struct Event {
    #[serde(rename = "type")]
    kind: String,
    #[serde(default)]
    created: u64,
    data: Box<RawValue>,
}

/// The ids that an event can have.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Ids {
    #[serde(rename = "sessionID")]
    session: Option<String>,
    #[serde(rename = "assistantMessageID")]
    step: String,
    /// Of a call, a prompt, a request or a form.
    #[serde(alias = "inboxID", alias = "requestID")]
    id: String,
    ordinal: usize,
}

#[derive(Deserialize)]
struct Began {
    agent: String,
    model: ModelRef,
    started: u64,
}

#[derive(Deserialize)]
struct Ended {
    finish: Option<String>,
    error: Option<Error>,
}

#[derive(Deserialize)]
struct Text {
    #[serde(alias = "name")]
    text: String,
}

#[derive(Deserialize)]
struct Interruption {
    reason: String,
}

#[derive(Deserialize)]
pub struct Permission {
    id: String,
    #[serde(rename = "sessionID")]
    pub session: String,
    action: String,
    resources: Vec<String>,
    metadata: Option<Fields>,
    source: Option<Source>,
}

#[derive(Deserialize)]
struct Source {
    #[serde(rename = "messageID")]
    step: String,
    id: String,
}

#[derive(Deserialize)]
struct NewForm {
    form: Form,
}

#[derive(Deserialize)]
pub struct Form {
    id: String,
    #[serde(rename = "sessionID")]
    pub session: String,
    metadata: Option<Fields>,
    fields: Vec<Field>,
}

#[derive(Deserialize)]
struct Field {
    key: String,
    #[serde(rename = "type")]
    kind: String,
    #[serde(default)]
    description: String,
    #[serde(default)]
    options: Vec<Choice>,
}

pub fn read_event(text: &str) -> Option<Notice> {
    let event: Event = json::parse(text)?;
    let data = event.data.get();
    Some(match event.kind.as_str() {
        "server.connected" => Notice::Connected,
        "session.created" => {
            let child: Session = json::parse(data)?;
            Notice::Session(child.parent.clone()?, Ok(vec![Update::Child(child.into())]))
        }
        "form.created" => {
            let NewForm { form } = json::parse(data)?;
            Notice::Session(form.session.clone(), Ok(vec![form.into()]))
        }
        _ => {
            let mut ids: Ids = json::parse(data)?;
            Notice::Session(ids.session.take()?, event.updates(ids))
        }
    })
}

impl Event {
    fn read<T: DeserializeOwned>(&self) -> Result<T> {
        json::read(&format!("OpenCode's event {}", self.kind), self.data.get())
    }

    fn updates(&self, Ids { step, id, ordinal, .. }: Ids) -> Result<Vec<Update>> {
        let part = |id: String, part: Part| Update::Part { step: step.clone(), id, part };
        let counted = |kind: &str, what: Part| part(part_id(&step, kind, ordinal), what);
        let of_call = |what: Part| part(call_id(&step, &id), what);
        let idle = Update::Status(Status::Idle);
        let update = match self.kind.strip_prefix("session.").unwrap_or(&self.kind) {
            "execution.started" => Update::Status(Status::Busy),
            "execution.succeeded" => idle,
            "execution.failed" => {
                let error = self.read::<Ended>()?.error.unwrap_or_default();
                return Ok(vec![failed(error, self.created), idle]);
            }
            "execution.interrupted" => {
                let Interruption { reason } = self.read()?;
                let error = Error::saying(format!("OpenCode interrupted the turn: {reason}"));
                let fault =
                    Fault { error, is_abort: reason == "user", ended_at_ms: Some(self.created) };
                return Ok(vec![Update::Fault(fault), idle]);
            }
            "retry.scheduled" => self.read::<Retry>()?.into(),
            "inbox.delivered" => Update::Prompt { id: id.clone(), at_ms: self.created },
            "step.started" => {
                let Began { agent, model, started } = self.read()?;
                let (id, model) = (step.clone(), model.model());
                Update::StepBegan(Step {
                    id,
                    parent: None,
                    began_at_ms: started,
                    model,
                    agent,
                    is_summary: false,
                })
            }
            "step.ended" | "step.failed" => {
                let Ended { finish, error } = self.read()?;
                let spent = if error.is_some() { self.read().ok() } else { Some(self.read()?) };
                let spent = spent.map(|spent| part(step.clone(), Part::Spent(spent)));
                let ending = ending(finish.as_deref(), error.as_ref());
                return Ok(spent
                    .into_iter()
                    .chain([Update::StepEnded { step: step.clone(), ending }])
                    .collect());
            }
            "text.ended" => counted("text", Part::Text(self.read::<Text>()?.text)),
            "reasoning.started" => counted("reasoning", Part::Reasoning(None)),
            "reasoning.ended" => {
                counted("reasoning", Part::Reasoning(Some(self.read::<Text>()?.text)))
            }
            "tool.input.started" => of_call(Part::ToolNamed(self.read::<Text>()?.text)),
            "tool.called" => {
                let arguments =
                    self.read::<ToolState>()?.input.map_or("{}".into(), |input| input.get().into());
                of_call(Part::ToolCalled { call: id.clone(), tool: None, arguments })
            }
            "tool.success" | "tool.failed" => of_call(self.read::<ToolState>()?.ended(id.clone())),
            "text.delta" | "reasoning.delta" | "tool.input.delta" | "tool.progress"
            | "compaction.delta" => Update::Alive,
            kind @ ("compaction.ended" | "compaction.failed") => {
                let compacted = (kind == "compaction.ended").then_some(Update::Compacted);
                return Ok(self
                    .read()
                    .map(Update::Summarized)
                    .into_iter()
                    .chain(compacted)
                    .collect());
            }
            "permission.asked" => self.read::<Permission>()?.into(),
            "permission.replied" | "form.replied" | "form.cancelled" => Update::Settled(id.clone()),
            _ => return Ok(Vec::new()),
        };
        Ok(vec![update])
    }
}

impl From<Permission> for Update {
    fn from(request: Permission) -> Self {
        Self::Request(Request {
            id: request.id,
            permission: request.action,
            patterns: request.resources,
            always: Vec::new(),
            metadata: request.metadata.unwrap_or_default(),
            call: request.source.map(|source| (source.step, source.id)),
        })
    }
}

impl From<Form> for Update {
    fn from(form: Form) -> Self {
        let kind = form.metadata.and_then(|metadata| metadata.text("kind"));
        let fields = form.fields.into_iter().filter(|_| kind.as_deref() == Some("question"));
        let question = |field: Field| {
            Question::new(field.key, field.description, &field.options, field.kind == "multiselect")
        };
        Self::Questions(Questions { id: form.id, questions: fields.map(question).collect() })
    }
}
