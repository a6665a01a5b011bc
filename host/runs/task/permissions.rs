//! A run's side of its connection: news goes to its life, and requests to the policy or the caller.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use serde_json::json;
use tokio::sync::oneshot;

use crate::connection::Listener;
use crate::leases::{Claim, Leases};
use crate::plugins::wit::{self, Access, Decision, PermissionRequest};
use crate::policy::{Need, Verdict};
use crate::record::{EventKind, PendingRequest, RequestKind};
use crate::runs::handle::{Handle, Message};
use crate::runs::life::{Event, Reply};
use crate::runs::new_id;
use crate::runs::plan::Equipment;
use crate::secrets::{Secrets, mask_url_passwords};
use crate::{paths, text};

const APPROVAL_LIMIT: Duration = Duration::from_secs(600);
const MAX_PATHS: usize = 4096;
/// Whoever approves a command must be able to read all of it.
const MAX_SUMMARY_CHARS: usize = 8000;
const MAX_LOGGED_SUMMARY_CHARS: usize = 200;

/// The error is the reason for a denial.
type Judged<T> = Result<T, String>;

pub struct Gatekeeper {
    pub run: Handle,
    pub equipment: Arc<Equipment>,
    pub leases: Leases,
}

impl Listener for Gatekeeper {
    fn event(&self, event: wit::Event) {
        self.run.tell(Event::Agent(event));
    }

    fn report(&self, report: wit::Report) {
        self.run.tell(Event::Report(report));
    }

    fn learn(&self, secrets: &Secrets) {
        self.run.send(Message::Secrets(secrets.clone()));
    }

    fn ask(self: Arc<Self>, request: PermissionRequest) -> BoxFuture<'static, Decision> {
        async move { self.answer(request, None).await }.boxed()
    }

    fn ask_singled_out(
        self: Arc<Self>,
        request: PermissionRequest,
        rule: String,
    ) -> BoxFuture<'static, Decision> {
        async move { self.answer(request, Some(&rule)).await }.boxed()
    }
}

impl Gatekeeper {
    async fn answer(&self, request: PermissionRequest, rule: Option<&str>) -> Decision {
        let decision = self.decide(&request, rule).await.unwrap_or_else(Decision::Deny);
        let (kind, reason) = match (&request.access, &decision) {
            (Access::Question(_), Decision::Deny(why)) => (EventKind::UserInputDeclined, Some(why)),
            (Access::Question(_), _) => (EventKind::UserInputAnswered, None),
            (_, Decision::Deny(why)) => (EventKind::PermissionDenied, Some(why)),
            _ => (EventKind::PermissionApproved, None),
        };
        let summary = text::clip(&mask_url_passwords(&request.summary), MAX_LOGGED_SUMMARY_CHARS);
        let detail = json!({ "toolName": request.tool, "summary": summary, "reason": reason });
        self.run.tell(Event::Judged(kind, detail));
        decision
    }

    async fn decide(&self, request: &PermissionRequest, rule: Option<&str>) -> Judged<Decision> {
        let (need, kind) = match &request.access {
            Access::Read(paths) => (Need::Read(self.resolve(paths)?), RequestKind::Read),
            Access::Write(paths) => (Need::Write(self.resolve(paths)?), RequestKind::Write),
            Access::Execute(_) => (Need::Shell, RequestKind::Execute),
            Access::Tool(read_only) => (Need::Tool { read_only: *read_only }, RequestKind::Other),
            Access::Other(_) => (Need::Tool { read_only: false }, RequestKind::Other),
            Access::Question(_) => (Need::Question, RequestKind::Question),
        };
        let names: Vec<&str> =
            [&request.tool].into_iter().chain(&request.aliases).map(String::as_str).collect();
        let policy = &self.equipment.policy;
        match policy.heed(policy.judge(&names, &need), rule) {
            Verdict::Deny(reason) => return Err(reason),
            Verdict::Allow => {}
            Verdict::Ask => {
                self.check_unclaimed(&need).await?;
                match self.escalate(request, kind, &need).await? {
                    Reply::Approve => {}
                    Reply::Deny(reason) => return Err(reason),
                    Reply::Answer(answer) => return Ok(Decision::Answer(answer)),
                }
            }
        }
        self.check_unclaimed(&need).await?;
        let may_write =
            matches!(need, Need::Write(_) | Need::Shell | Need::Tool { read_only: false });
        self.run.permit(may_write).await.map_err(|error| error.message)?;
        let (Need::Read(judged) | Need::Write(judged)) = need else {
            return Ok(Decision::Allow(Vec::new()));
        };
        let describe =
            |path: PathBuf| wit::RealPath { exists: path.exists(), path: paths::text(&path) };
        Ok(Decision::Allow(judged.into_iter().map(describe).collect()))
    }

    fn resolve(&self, requested: &[String]) -> Judged<Vec<PathBuf>> {
        if requested.len() > MAX_PATHS {
            return Err(format!("one request may name {MAX_PATHS} paths at most"));
        }
        let real = |path| {
            paths::real(&self.equipment.spec.settings.cwd.join(path))
                .map_err(|error| format!("{path} cannot be judged: {error}"))
        };
        requested.iter().map(real).collect()
    }

    /// A write that the run's own leases do not cover must not meet another run.
    async fn check_unclaimed(&self, need: &Need) -> Judged<()> {
        let Need::Write(paths) = need else { return Ok(()) };
        let Equipment { policy, spec, .. } = &*self.equipment;
        let own: Vec<_> = policy.roots.iter().map(|root| Claim::writing(&root.path)).collect();
        let claims = paths.iter().map(|path| Claim::writing(path));
        for claim in claims.filter(|claim| !own.iter().any(|own| own.covers(claim))) {
            let holder = self.leases.other_holder(&spec.run_id, claim).await;
            if let Some(holder) = holder.map_err(|error| error.message)? {
                return Err(format!("{} is held by another run, {}", holder.key, holder.run_id));
            }
        }
        Ok(())
    }

    async fn escalate(
        &self,
        request: &PermissionRequest,
        kind: RequestKind,
        need: &Need,
    ) -> Judged<Reply> {
        let summary = match need {
            // A link must not disguise where the access goes.
            Need::Read(paths) | Need::Write(paths) => {
                paths.iter().map(|path| paths::text(path)).collect::<Vec<_>>().join(", ")
            }
            _ => request.summary.clone(),
        };
        if kind != RequestKind::Question && summary.chars().count() > MAX_SUMMARY_CHARS {
            return Err(format!(
                "over {MAX_SUMMARY_CHARS} characters cannot be shown for approval; split it"
            ));
        }
        let pending = PendingRequest {
            request_id: new_id("req"),
            kind,
            tool: text::clip(&request.tool, MAX_LOGGED_SUMMARY_CHARS),
            summary: text::clip(&summary, MAX_SUMMARY_CHARS),
        };
        let _offer = Offer { run: &self.run, request_id: pending.request_id.clone() };
        let (asker, reply) = oneshot::channel();
        self.run.send(Message::Escalate(pending, asker));
        // Nobody may be there for hours, so only a detached run's own timeout ends its wait.
        let limit = if self.equipment.spec.is_detached { Duration::MAX } else { APPROVAL_LIMIT };
        match tokio::time::timeout(limit, reply).await {
            Ok(reply) => reply.map_err(|_| "the run is over".into()),
            Err(_) => {
                Err(format!("nobody answered within {} minutes", APPROVAL_LIMIT.as_secs() / 60))
            }
        }
    }
}

/// Takes a request off the list when it expires, or when its adapter withdraws it.
struct Offer<'a> {
    run: &'a Handle,
    request_id: String,
}

impl Drop for Offer<'_> {
    fn drop(&mut self) {
        self.run.tell(Event::Withdrawn(std::mem::take(&mut self.request_id)));
    }
}
