//! Brings permission requests and questions to the host, and its decisions back.

use std::collections::{BTreeMap, BTreeSet};
use std::pin::pin;
use std::rc::Rc;

use adapter_sdk::futures::future::select;
use adapter_sdk::json::Lenient;
use adapter_sdk::{Access, Decision, FailureCode, PermissionRequest, Value, json};

use crate::api::{escape, first_line};
use crate::progress::Call;
use crate::rules::Agent;
use crate::run::Run;
use crate::sessions;

/// A request can come before the event that has its tool's arguments.
const CALL_LIMIT_MS: u64 = 10_000;
const MAX_REPLY_ATTEMPTS: u32 = 3;
const REPLY_RETRY_MS: u64 = 500;
/// Each is looked up, to see whether it names a file.
const MAX_MENTIONS: usize = 500;

/// Why the agent may not go ahead.
type Verdict = Result<(), String>;

#[derive(Default)]
pub struct Requests {
    /// An aborted request stays in the server's list, so no id is taken twice.
    seen: BTreeSet<String>,
    open: BTreeMap<String, Open>,
}

struct Open {
    session: String,
    /// The reason, once it is to be refused.
    refusal: Option<String>,
    is_question: bool,
}

impl Requests {
    pub fn close(&mut self, id: &str) {
        self.open.remove(id);
    }

    /// The reasons to refuse a session's requests, once none is undecided.
    fn refusals(&self, session: &str) -> Option<BTreeSet<String>> {
        let open = self.open.values().filter(|open| open.session == session && !open.is_question);
        open.map(|open| open.refusal.clone()).collect()
    }
}

pub fn would_not_ask(agent: &str) -> String {
    format!(
        "OpenCode's agent {agent:?} could act without the bridge's permission. Its rules are managed, \
         internal, or newer than the server; restart the bridge if they were just changed"
    )
}

impl Run {
    pub fn take_permission(self: &Rc<Self>, request: &Value) {
        let (this, owned) = (self.clone(), request.clone());
        self.serve(request, false, async move {
            let verdict = this.judge(&owned).await;
            this.settle(&owned, verdict).await;
        });
    }

    pub fn take_question(self: &Rc<Self>, request: &Value) {
        let (this, owned) = (self.clone(), request.clone());
        self.serve(request, true, async move { this.answer(&owned).await });
    }

    /// A request that is too large to read, for the sake of its diff, must not be waited on.
    pub fn refuse_oversized(self: &Rc<Self>, head: &str) {
        let Some((_, rest)) = head.split_once(r#""type":"permission.asked""#) else { return };
        let field = |name: &str| rest.split_once(&format!(r#""{name}":""#))?.1.split('"').next();
        let request = json!({"id": field("id"), "sessionID": field("sessionID")});
        if self.follows(request["sessionID"].text()) {
            let (this, owned) = (self.clone(), request.clone());
            let reason = "This change is too large to be checked. Make it in smaller steps.";
            self.serve(
                &request,
                false,
                async move { this.settle(&owned, Err(reason.into())).await },
            );
        }
    }

    /// Runs `work` until the request is settled by anyone, or its turn is stopped or over.
    fn serve(
        self: &Rc<Self>,
        request: &Value,
        is_question: bool,
        work: impl Future<Output = ()> + 'static,
    ) {
        let id = request["id"].text().to_owned();
        let open = Open { session: request["sessionID"].text().into(), refusal: None, is_question };
        let is_new = self.requests.update(|requests| {
            requests.seen.insert(id.clone()) && requests.open.insert(id.clone(), open).is_none()
        });
        if !is_new {
            return;
        }
        let this = self.clone();
        self.api.host.detach(async move {
            let over = this.until(|progress| !progress.is_working());
            let closed =
                this.requests.until(|requests| (!requests.open.contains_key(&id)).then_some(()));
            select(select(pin!(over), pin!(closed)), pin!(work)).await;
            this.requests.update(|requests| requests.close(&id));
        });
    }

    async fn judge(&self, request: &Value) -> Verdict {
        let (session, permission) = (request["sessionID"].text(), request["permission"].text());
        let name =
            self.progress.read(|progress| Some(progress.sessions.get(session)?.agent.clone()));
        let agents = || self.agents_named(name.as_deref().unwrap_or_default());
        for pattern in request["patterns"].items().iter().map(Lenient::text) {
            if agents().any(|agent| agent.denies(permission, pattern)) {
                let pattern = first_line(pattern);
                return Err(format!("OpenCode's configuration denies {permission} for {pattern}."));
            }
        }
        let call = self.call(request).await;
        let Some(described) = self.describe(request, call.as_ref()) else { return Ok(()) };
        // These two requests leave out what matters, and only the call has it.
        if call.is_none() && matches!(permission, "read" | "task") {
            return Err("OpenCode did not report this call's arguments. Try it again.".into());
        }
        self.ask(described).await?;
        match call {
            Some(call) if permission == "task" => self.admit_subagent(session, &call.input).await,
            _ => Ok(()),
        }
    }

    async fn call(&self, request: &Value) -> Option<Call> {
        let key = (request["sessionID"].text().to_owned(), request["tool"]["callID"].some_text()?);
        let call = self.progress.until(|progress| progress.calls.get(&key).cloned());
        self.api.host.within(CALL_LIMIT_MS, call).await
    }

    async fn ask(&self, request: PermissionRequest) -> Verdict {
        match self.api.host.ask(request).await {
            Decision::Allow(_) => Ok(()),
            Decision::Deny(reason) => Err(reason),
            Decision::Answer(_) | Decision::Other(_) => {
                Err("The bridge did not allow this.".into())
            }
        }
    }

    async fn admit_subagent(&self, parent: &str, input: &Value) -> Verdict {
        let name = input["subagent_type"].text();
        let mut agents = self.agents_named(name).peekable();
        if agents.peek().is_none() {
            return Err(format!("There is no agent {:?}.", first_line(name)));
        }
        if !agents.all(Agent::always_asks) {
            return Err(would_not_ask(name));
        }

        let mentions: BTreeSet<String> =
            self.mentioned_paths(input["prompt"].text()).into_iter().collect();
        if mentions.len() > MAX_MENTIONS {
            return Err(format!("A subagent's prompt may have {MAX_MENTIONS} @ mentions at most."));
        }
        let mut attached = Vec::new();
        for path in mentions {
            let host = &self.api.host;
            if host.read_file(&path, 0, 0).await.is_ok() || host.list_directory(&path).await.is_ok()
            {
                attached.push(path);
            }
        }
        if !attached.is_empty() {
            self.ask(PermissionRequest::new(self.id, "read", Access::Read(attached))).await?;
        }

        // `task_id` continues any stored session, with that session's rules and no event to say so.
        let Some(id) = input["task_id"].as_str().filter(|id| !self.follows(id)) else {
            return Ok(());
        };
        let child = match sessions::get(&self.api, id).await {
            Err(failure) if matches!(failure.code, FailureCode::NotFound) => return Ok(()),
            result => result.map_err(|failure| failure.message)?,
        };
        if child["parentID"] != parent {
            return Err("That task_id is not one of this session's subagents. Leave it out.".into());
        }
        sessions::add_rules(&self.api, id, &self.tools.rules)
            .await
            .map_err(|failure| failure.message)?;
        self.update(|progress| progress.adopt(&child));
        Ok(())
    }

    fn agents_named<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a Agent> {
        self.agents.iter().filter(move |agent| agent.name == name)
    }

    /// Never `always`, which would cover every other session in the directory.
    async fn settle(&self, request: &Value, verdict: Verdict) {
        let (id, session) = (request["id"].text(), request["sessionID"].text());
        let path = format!("/permission/{}/reply", escape(id));
        let Err(reason) = verdict else {
            return self.reply(&path, &json!({"reply": "once"})).await;
        };
        // A refusal takes the session's other open requests with it, so it waits for their answers.
        self.requests.update(|requests| {
            requests
                .open
                .get_mut(id)
                .into_iter()
                .for_each(|open| open.refusal = Some(reason.clone()));
        });
        let reasons = self.requests.until(|requests| requests.refusals(session)).await;
        let message = reasons.into_iter().collect::<Vec<_>>().join("\n");
        self.reply(&path, &json!({"reply": "reject", "message": message})).await;
    }

    /// A declined question is answered with the reason, for the model to read.
    async fn answer(&self, request: &Value) {
        let mut answers = Vec::new();
        for question in request["questions"].items() {
            let mut text = question["question"].text().to_owned();
            for option in question["options"].items() {
                text +=
                    &format!("\n- {}: {}", option["label"].text(), option["description"].text());
            }
            let asked = PermissionRequest::new(self.id, "question", Access::Question(text));
            answers.push([match self.api.host.ask(asked).await {
                Decision::Answer(text) | Decision::Deny(text) => text,
                Decision::Allow(_) | Decision::Other(_) => "Go ahead as you think best.".into(),
            }]);
        }
        let path = format!("/question/{}/reply", escape(request["id"].text()));
        self.reply(&path, &json!({"answers": answers})).await;
    }

    /// The turn would wait for ever on a reply that does not arrive.
    async fn reply(&self, path: &str, body: &Value) {
        for attempt in 1..=MAX_REPLY_ATTEMPTS {
            match self.api.post(path, body).await {
                Err(failure) if !matches!(failure.code, FailureCode::NotFound) => {
                    if attempt == MAX_REPLY_ATTEMPTS {
                        self.update_turn(|turn| turn.error(failure.message, false));
                    }
                    self.api.host.sleep(REPLY_RETRY_MS).await;
                }
                _ => return,
            }
        }
    }
}
