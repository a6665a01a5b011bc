//! Puts a question to the person behind a client, in whichever way its protocol has.

use rmcp::model::{
    CallToolRequestParams, CancelledNotificationParam, ClientResult, ElicitRequest, ElicitResult,
    ElicitationAction, InputRequest, InputRequiredResult, InputResponses, ProtocolVersion,
    RequestId, ServerRequest,
};
use rmcp::service::{PeerRequestOptions, RequestContext};
use rmcp::task_manager::TaskContext;
use rmcp::{Peer, RoleServer};
use serde_json::json;
use tokio::sync::SetOnce;

/// Clients give up on a call that is sent back to them ten times.
const MAX_ROUNDS: u32 = 8;

pub struct Question {
    /// The same for the same question, and never for another.
    pub key: String,
    pub message: String,
    /// It asks for words, and not for a yes.
    pub is_open: bool,
}

#[derive(Debug, PartialEq)]
pub enum Answer {
    Yes,
    No,
    Words(String),
}

pub enum Route {
    /// Before 2026-07-28, a request of the server's own.
    Request(Peer<RoleServer>),
    /// Since then the call ends with the question, and the client repeats it with the answer.
    Repeat { answers: InputResponses, round: u32, asked: SetOnce<InputRequiredResult> },
    /// The task shows the question until the client updates it.
    Task(TaskContext),
}

pub fn is_declared(context: &RequestContext<RoleServer>) -> bool {
    let declared = context.client_capabilities().and_then(|declared| declared.elicitation);
    // One that names no mode is from before there were two.
    declared.is_some_and(|modes| modes.form.is_some() || modes.url.is_none())
}

impl Route {
    pub fn of_call(call: &mut CallToolRequestParams, context: &RequestContext<RoleServer>) -> Self {
        let is_stateless =
            |version: ProtocolVersion| version.as_str() >= ProtocolVersion::V_2026_07_28.as_str();
        if !context.protocol_version().is_some_and(is_stateless) {
            return Self::Request(context.peer.clone());
        }
        Self::Repeat {
            answers: call.input_responses.take().unwrap_or_default(),
            round: call.request_state.as_ref().and_then(|round| round.parse().ok()).unwrap_or(0),
            asked: SetOnce::new(),
        }
    }

    pub async fn ask(&self, question: &Question) -> Option<Answer> {
        let (key, request) = (question.key.clone(), question.request()?);
        let reply = match self {
            Self::Request(peer) => return question.read(send(peer, request).await?),
            Self::Task(task) => {
                task.request_input(key, InputRequest::Elicitation(request)).await.ok()?
            }
            Self::Repeat { answers, .. } if answers.contains_key(&key) => answers[&key].clone(),
            Self::Repeat { round: MAX_ROUNDS.., .. } => return None,
            Self::Repeat { round, asked, .. } => {
                let requests = [(key, InputRequest::Elicitation(request))].into();
                let _ = asked
                    .set(InputRequiredResult::new(Some(requests), Some((round + 1).to_string())));
                std::future::pending().await
            }
        };
        question.read(serde_json::from_value(reply).ok()?)
    }

    /// Resolves when the call has to end with a question.
    pub async fn interruption(&self) -> InputRequiredResult {
        match self {
            Self::Repeat { asked, .. } => asked.wait().await.clone(),
            Self::Request(_) | Self::Task(_) => std::future::pending().await,
        }
    }
}

impl Question {
    fn request(&self) -> Option<ElicitRequest> {
        // A form with no field is one that clients accept for the person.
        let (name, field) = match self.is_open {
            true => ("answer", json!({ "type": "string", "title": "Answer" })),
            false => ("approve", json!({ "type": "boolean", "title": "Approve" })),
        };
        let schema = json!({ "type": "object", "properties": { name: field }, "required": [name] });
        let form = json!({ "mode": "form", "message": self.message, "requestedSchema": schema });
        serde_json::from_value(form).ok().map(ElicitRequest::new)
    }

    fn read(&self, reply: ElicitResult) -> Option<Answer> {
        let content = reply.content.unwrap_or_default();
        match reply.action {
            ElicitationAction::Accept if self.is_open => content["answer"]
                .as_str()
                .filter(|words| !words.trim().is_empty())
                .map(|words| Answer::Words(words.into())),
            ElicitationAction::Accept => {
                content["approve"].as_bool().map(|yes| if yes { Answer::Yes } else { Answer::No })
            }
            ElicitationAction::Decline => Some(Answer::No),
            _ => None,
        }
    }
}

async fn send(peer: &Peer<RoleServer>, request: ElicitRequest) -> Option<ElicitResult> {
    let (request, options) =
        (ServerRequest::ElicitRequest(request), PeerRequestOptions::no_options());
    let sent = peer.send_cancellable_request(request, options).await.ok()?;
    let mut open = OpenRequest { peer: peer.clone(), id: Some(sent.id.clone()) };
    let reply = sent.await_response().await;
    open.id = None;
    match reply.ok()? {
        ClientResult::ElicitResult(reply) => Some(reply),
        _ => None,
    }
}

/// Dropping it takes the question off the person's screen.
struct OpenRequest {
    peer: Peer<RoleServer>,
    id: Option<RequestId>,
}

impl Drop for OpenRequest {
    fn drop(&mut self) {
        if let (Some(id), Ok(runtime)) = (self.id.take(), tokio::runtime::Handle::try_current()) {
            let (peer, withdrawal) =
                (self.peer.clone(), CancelledNotificationParam::new(Some(id), None));
            runtime.spawn(async move { peer.notify_cancelled(withdrawal).await });
        }
    }
}
