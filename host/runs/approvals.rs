//! A run's side of its connection: events go to the record, and requests to the policy or a person.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use serde_json::json;
use tokio::sync::oneshot;

use super::live::{LiveRun, Stop};
use super::new_id;
use super::requests::ControlAction;
use crate::connection::Listener;
use crate::error::{Result, refuse};
use crate::leases::Claim;
use crate::plugins::wit::{self, Access, Decision, Event, PermissionRequest};
use crate::policy::{Need, Verdict};
use crate::record::PendingRequest;
use crate::{paths, text};

const APPROVAL_LIMIT: Duration = Duration::from_secs(600);
const MAX_PENDING_REQUESTS: usize = 64;
const MAX_PATHS: usize = 4096;
/// Whoever approves a command must be able to read all of it.
const MAX_SUMMARY_CHARS: usize = 8000;
const MAX_LOGGED_SUMMARY_CHARS: usize = 200;
const QUESTION: &str = "question";

impl Listener for LiveRun {
    fn event(&self, event: Event) {
        let is_compacting = self.record.borrow().resting.is_some();
        // A compaction's summary and usage are not the finished run's.
        if is_compacting && !matches!(event, Event::Context(_) | Event::State(_) | Event::Other(_))
        {
            return;
        }
        self.update(|record| record.apply(event));
        let exceeded = self.budget.exceeded_by(&self.record.borrow());
        if let Some(cause) = exceeded {
            self.stop(Stop::OverBudget(cause));
        }
    }

    fn ask(self: Arc<Self>, request: PermissionRequest) -> BoxFuture<'static, Decision> {
        async move {
            let decision = self.decide(&request).await.unwrap_or_else(Decision::Deny);
            let (kind, reason) = match (&request.access, &decision) {
                (Access::Question(_), Decision::Deny(reason)) => {
                    ("user-input-declined", Some(reason))
                }
                (Access::Question(_), _) => ("user-input-answered", None),
                (_, Decision::Deny(reason)) => ("permission-denied", Some(reason)),
                _ => ("permission-approved", None),
            };
            let summary = text::clip(&request.summary, MAX_LOGGED_SUMMARY_CHARS);
            let detail = json!({ "toolName": request.tool, "summary": summary, "reason": reason });
            self.log(&format!("interaction.{kind}"), detail);
            decision
        }
        .boxed()
    }
}

impl LiveRun {
    /// Settles a pending request, for `approve`, `deny` or `answer`.
    pub fn settle(
        &self,
        request_id: &str,
        action: ControlAction,
        text: Option<String>,
    ) -> Result<()> {
        let record = self.record.borrow();
        let Some(pending) =
            record.pending_requests.iter().find(|pending| pending.request_id == request_id)
        else {
            refuse!(
                StaleControl,
                "{request_id} is not pending: it is settled, expired or unknown; see pendingRequests"
            );
        };
        let decision = match (action, pending.kind == QUESTION, text) {
            (ControlAction::Deny, _, reason) => {
                Decision::Deny(reason.unwrap_or("the user denied it".into()))
            }
            (ControlAction::Approve, false, _) => Decision::Allow(Vec::new()),
            (ControlAction::Answer, true, Some(answer)) => Decision::Answer(answer),
            (_, true, _) => refuse!(
                InvalidParams,
                "{request_id} is a question; use answer with a prompt, or deny"
            ),
            (_, false, _) => {
                refuse!(InvalidParams, "{request_id} asks for permission; use approve or deny")
            }
        };
        drop(record);
        self.withdraw(request_id).map(|asker| asker.send(decision));
        Ok(())
    }

    pub fn deny_pending(&self, reason: &str) {
        let pending: Vec<_> = self.askers.lock().keys().cloned().collect();
        for asker in pending.iter().filter_map(|request_id| self.withdraw(request_id)) {
            let _ = asker.send(Decision::Deny(reason.into()));
        }
    }

    /// The error is the reason for a denial.
    async fn decide(&self, request: &PermissionRequest) -> std::result::Result<Decision, String> {
        let (need, kind) = match &request.access {
            Access::Read(paths) => (Need::Read(self.resolve(paths)?), "read"),
            Access::Write(paths) => (Need::Write(self.resolve(paths)?), "write"),
            Access::Execute(_) => (Need::Shell, "execute"),
            Access::Tool(read_only) => (Need::Tool { read_only: *read_only }, "other"),
            Access::Other(_) => (Need::Tool { read_only: false }, "other"),
            Access::Question(_) => (Need::Question, QUESTION),
        };
        let names: Vec<&str> =
            [&request.tool].into_iter().chain(&request.aliases).map(String::as_str).collect();
        match self.policy.judge(&names, &need) {
            Verdict::Deny(reason) => return Err(reason),
            Verdict::Allow => {}
            Verdict::Ask => {
                self.check_unclaimed(&need).await?;
                match self.escalate(request, kind, &need).await? {
                    Decision::Allow(_) => {}
                    answer => return Ok(answer),
                }
            }
        }
        self.check_unclaimed(&need).await?;
        self.check_going()?;
        let (Need::Read(judged) | Need::Write(judged)) = need else {
            return Ok(Decision::Allow(Vec::new()));
        };
        let describe =
            |path: PathBuf| wit::RealPath { exists: path.exists(), path: paths::text(&path) };
        Ok(Decision::Allow(judged.into_iter().map(describe).collect()))
    }

    fn resolve(&self, requested: &[String]) -> std::result::Result<Vec<PathBuf>, String> {
        if requested.len() > MAX_PATHS {
            return Err(format!("one request may name {MAX_PATHS} paths at most"));
        }
        let cwd = &self.record.borrow().terms.cwd;
        let real = |path| {
            paths::real(&cwd.join(path))
                .map_err(|error| format!("{path} cannot be judged: {error}"))
        };
        requested.iter().map(real).collect()
    }

    /// A write that the run's own leases do not cover must not meet another run.
    async fn check_unclaimed(&self, need: &Need) -> std::result::Result<(), String> {
        let Need::Write(paths) = need else { return Ok(()) };
        let own: Vec<_> = self.policy.roots.iter().map(|root| Claim::writing(&root.path)).collect();
        let claims = paths.iter().map(|path| Claim::writing(path));
        for claim in claims.filter(|claim| !own.iter().any(|own| own.covers(claim))) {
            let holder =
                self.leases.other_holder(&self.id, claim).await.map_err(|error| error.message)?;
            if let Some(holder) = holder {
                return Err(format!("{} is held by another run, {}", holder.key, holder.run_id));
            }
        }
        Ok(())
    }

    fn check_going(&self) -> std::result::Result<(), String> {
        if self.is_stopping() { Err("the run is stopping".into()) } else { Ok(()) }
    }

    async fn escalate(
        &self,
        request: &PermissionRequest,
        kind: &str,
        need: &Need,
    ) -> std::result::Result<Decision, String> {
        self.check_going()?;
        if self.askers.lock().len() >= MAX_PENDING_REQUESTS {
            return Err("too many requests are waiting for an answer".into());
        }
        let summary = match need {
            // A link must not disguise where the access goes.
            Need::Read(paths) | Need::Write(paths) => {
                paths.iter().map(|path| paths::text(path)).collect::<Vec<_>>().join(", ")
            }
            _ => request.summary.clone(),
        };
        if kind != QUESTION && summary.chars().count() > MAX_SUMMARY_CHARS {
            return Err(format!(
                "over {MAX_SUMMARY_CHARS} characters cannot be shown for approval; split it"
            ));
        }
        let pending = PendingRequest {
            request_id: new_id("req"),
            kind: kind.into(),
            tool: text::clip(&request.tool, MAX_LOGGED_SUMMARY_CHARS),
            summary: text::clip(&summary, MAX_SUMMARY_CHARS),
        };
        let (asker, answer) = oneshot::channel();
        let _offer = Offer { run: self, request_id: pending.request_id.clone() };
        self.askers.lock().insert(pending.request_id.clone(), asker);
        self.update(|record| {
            record.log(
                "interaction.requested",
                json!({ "requestId": pending.request_id, "toolName": pending.tool }),
            );
            record.pending_requests.push(pending);
        });
        let answer =
            tokio::time::timeout(APPROVAL_LIMIT, answer).await.ok().and_then(|answer| answer.ok());
        answer.ok_or_else(|| {
            format!("nobody answered within {} minutes", APPROVAL_LIMIT.as_secs() / 60)
        })
    }

    fn withdraw(&self, request_id: &str) -> Option<oneshot::Sender<Decision>> {
        let asker = self.askers.lock().remove(request_id)?;
        self.update(|record| {
            record.pending_requests.retain(|pending| pending.request_id != request_id);
            record.revision += 1;
        });
        Some(asker)
    }
}

/// Takes a request off the list when it expires, or when its adapter withdraws it.
struct Offer<'a> {
    run: &'a LiveRun,
    request_id: String,
}

impl Drop for Offer<'_> {
    fn drop(&mut self) {
        self.run.withdraw(&self.request_id);
    }
}
