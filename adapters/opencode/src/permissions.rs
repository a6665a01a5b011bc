//! Brings permission requests and questions to the host, and its decisions back.

use std::collections::{BTreeMap, BTreeSet};
use std::pin::pin;
use std::rc::Rc;

use adapter_sdk::futures::future::select;
use adapter_sdk::{Access, Decision, FailureCode, PermissionRequest, Result};

use crate::api::{Major, first_line};
use crate::progress::Call;
use crate::rules::{Action, Agent, Rule};
use crate::run::Run;
use crate::sessions;
use crate::updates::{Fields, Questions, Request};

/// A request can come before the event that has its tool's arguments.
const CALL_LIMIT_MS: u64 = 10_000;
const MAX_REPLY_ATTEMPTS: u32 = 3;
const REPLY_RETRY_MS: u64 = 500;

/// Why the agent may not go ahead.
pub type Verdict<T = ()> = std::result::Result<T, String>;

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
        "OpenCode's agent {agent:?} could act without the bridge's permission. Either the bridge's \
         plugin did not load, as under OPENCODE_PURE, or the agent's rules cannot be overridden"
    )
}

impl Run {
    pub fn take_request(self: &Rc<Self>, session: String, request: Request) {
        let this = self.clone();
        self.serve(session.clone(), request.id.clone(), false, async move {
            let verdict = this.judge(&session, &request).await;
            this.settle(&session, &request.id, verdict).await;
        });
    }

    pub fn take_questions(self: &Rc<Self>, session: String, questions: Questions) {
        let this = self.clone();
        self.serve(session.clone(), questions.id.clone(), true, async move {
            this.answer(&session, &questions).await;
        });
    }

    /// A request that is too large to read, for the sake of its diff, must not be waited on.
    pub fn refuse_oversized(self: &Rc<Self>, session: String, id: String) {
        let this = self.clone();
        let reason = "This change is too large to be checked. Make it in smaller steps.";
        self.serve(session.clone(), id.clone(), false, async move {
            this.settle(&session, &id, Err(reason.into())).await;
        });
    }

    /// Runs `work` until the request is settled by anyone, or its turn is stopped or over.
    fn serve(
        self: &Rc<Self>,
        session: String,
        id: String,
        is_question: bool,
        work: impl Future<Output = ()> + 'static,
    ) {
        let open = Open { session, refusal: None, is_question };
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

    async fn judge(&self, session: &str, request: &Request) -> Verdict {
        let permission = request.permission.as_str();
        let singled_out = self.apply_own_rules(session, request)?;
        let call = self.call(request).await;
        let access = match permission {
            // These only come before the tool's own request, which is the one to judge.
            "external_directory" | "doom_loop" | "question" if singled_out.is_none() => {
                return Ok(());
            }
            "external_directory" | "doom_loop" | "question" => Some(Access::Tool(true)),
            _ => per_major!(self.api.major, access(self, request, call.as_ref()))?,
        };
        let access = access.unwrap_or_else(|| Access::Tool(self.tools.is_read_only(permission)));
        self.ask(self.describe(request, call.as_ref(), access), singled_out).await?;
        match permission {
            "task" | "subagent" => self.admit_subagent(session, arguments(call.as_ref())?).await,
            _ => Ok(()),
        }
    }

    /// Refuses what the agent's rules deny, and gives the one that singles this out for asking.
    pub fn apply_own_rules(&self, session: &str, request: &Request) -> Verdict<Option<String>> {
        let permission = request.permission.as_str();
        let name =
            self.progress.read(|progress| Some(progress.sessions.get(session)?.agent.clone()));
        let singles_out = |rule: &Rule| {
            let is_one_mcp_tool =
                rule.permission == permission && self.tools.may_be_mcp_tool(permission);
            rule.pattern.contains(|letter| letter != '*') || is_one_mcp_tool
        };
        let mut singled_out = None;
        for agent in self.agents_named(name.as_deref().unwrap_or_default()) {
            for pattern in &request.patterns {
                match agent.rule(permission, pattern) {
                    Some(Rule { action: Action::Deny, .. }) => {
                        let pattern = first_line(pattern);
                        return Err(format!(
                            "OpenCode's configuration denies {permission} for {pattern}."
                        ));
                    }
                    Some(rule @ Rule { action: Action::Ask, .. }) if singles_out(rule) => {
                        singled_out = Some(format!("{permission} {}", first_line(&rule.pattern)));
                    }
                    _ => {}
                }
            }
        }
        Ok(singled_out)
    }

    async fn call(&self, request: &Request) -> Option<Call> {
        let key = request.call.as_ref()?;
        let call = self.progress.until(|progress| progress.calls.get(key).cloned());
        self.api.host.within(CALL_LIMIT_MS, call).await
    }

    fn describe(
        &self,
        request: &Request,
        call: Option<&Call>,
        access: Access,
    ) -> PermissionRequest {
        let permission = &request.permission;
        let tool =
            call.map(|call| &call.tool).filter(|tool| !tool.is_empty()).unwrap_or(permission);
        let subject = request.patterns.iter().find(|pattern| *pattern != "*");
        let workdir = call.and_then(|call| call.arguments.text("workdir"));
        let mut described = PermissionRequest::new(self.id, tool, access);
        described.aliases = self.tools.aliases(tool);
        match (&described.access, subject, workdir) {
            (Access::Tool(_), Some(subject), _) => {
                described.summary = format!("{tool} {}", first_line(subject));
            }
            (Access::Execute(_), _, Some(workdir)) => {
                described.summary += &format!(" (in {})", first_line(&workdir));
            }
            _ => {}
        }
        described
    }

    pub async fn ask(&self, request: PermissionRequest, singled_out: Option<String>) -> Verdict {
        match self.api.host.ask_singled_out(request, singled_out).await {
            Decision::Allow(_) => Ok(()),
            Decision::Deny(reason) => Err(reason),
            Decision::Answer(_) | Decision::Other(_) => {
                Err("The bridge did not allow this.".into())
            }
        }
    }

    async fn admit_subagent(&self, parent: &str, arguments: &Fields) -> Verdict {
        let (name_key, session_key) = per_major!(self.api.major, SUBAGENT_KEYS);
        let name = arguments.text(name_key).unwrap_or_default();
        let mut agents = self.agents_named(&name).peekable();
        if agents.peek().is_none() {
            return Err(format!("There is no agent {:?}.", first_line(&name)));
        }
        if !agents.all(|agent| agent.always_asks) {
            return Err(would_not_ask(&name));
        }
        match self.api.major {
            Major::One => {
                self.admit_mentions(parent, &arguments.text("prompt").unwrap_or_default()).await?
            }
            Major::Two => self.admit_model(arguments.text("model"))?,
        }

        // A subagent can be continued, with the rules that it had and no event to say so.
        let Some(id) = arguments.text(session_key).filter(|id| !self.follows(id)) else {
            return Ok(());
        };
        let child = match sessions::get(&self.api, &id).await {
            Err(failure) if matches!(failure.code, FailureCode::NotFound) => return Ok(()),
            result => result.map_err(|failure| failure.message)?,
        };
        if child.parent.as_deref() != Some(parent) {
            return Err(format!(
                "That {session_key} is not one of this session's subagents. Leave it out."
            ));
        }
        per_major!(self.api.major, sessions::set_rules(&self.api, &id, &self.prepared.rules).await)
            .map_err(|failure| failure.message)?;
        self.progress.update(|progress| progress.adopt(child));
        Ok(())
    }

    fn agents_named<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a Agent> {
        self.survey.agents.iter().filter(move |agent| agent.name == name)
    }

    /// Never for good, which would cover other sessions.
    async fn settle(&self, session: &str, id: &str, verdict: Verdict) {
        let mut refusal = None;
        if let Err(reason) = verdict {
            // A refusal takes the session's other open requests with it, so it waits for their answers.
            self.requests.update(|requests| {
                requests
                    .open
                    .get_mut(id)
                    .into_iter()
                    .for_each(|open| open.refusal = Some(reason.clone()));
            });
            let reasons = self.requests.until(|requests| requests.refusals(session)).await;
            refusal = Some(reasons.into_iter().collect::<Vec<_>>().join("\n"));
        }
        let (api, refusal) = (&self.api, refusal.as_deref());
        self.deliver(async || per_major!(api.major, reply(api, session, id, refusal).await)).await;
    }

    /// A declined question is answered with the reason, for the model to read.
    async fn answer(&self, session: &str, questions: &Questions) {
        let mut answers = Vec::new();
        for question in &questions.questions {
            let access = Access::Question(question.text.clone());
            let asked = PermissionRequest::new(self.id, "question", access);
            answers.push(match self.api.host.ask(asked).await {
                Decision::Answer(text) | Decision::Deny(text) => text,
                Decision::Allow(_) | Decision::Other(_) => "Go ahead as you think best.".into(),
            });
        }
        let api = &self.api;
        self.deliver(async || {
            per_major!(api.major, answer(api, session, questions, &answers).await)
        })
        .await;
    }

    /// The turn would wait for ever on a reply that does not arrive.
    async fn deliver(&self, send: impl AsyncFn() -> Result<()>) {
        for attempt in 1..=MAX_REPLY_ATTEMPTS {
            match send().await {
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

/// For a request that leaves out what matters, which only the call has.
pub fn arguments(call: Option<&Call>) -> Verdict<&Fields> {
    let unknown = || "OpenCode did not report this call's arguments. Try it again.".into();
    call.map(|call| &call.arguments).ok_or_else(unknown)
}
