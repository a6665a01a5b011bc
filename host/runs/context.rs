//! `agent-context`: inspects a run's session, or compacts it.

use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use serde_json::{Value, json};

use super::errands::check_finished;
use super::live::LiveRun;
use super::peers::Call;
use super::plan::thread_claim;
use super::requests::{self, ContextAction};
use super::validation::check_text;
use super::views::Whereabouts;
use super::watch::SAFE_WAIT_MS;
use super::{Bridge, new_id};
use crate::error::{Error, Result, refuse};
use crate::leases::Mode;
use crate::plugins::wit;
use crate::record::snapshot::{self, Object, Page};
use crate::record::{self, Ending, Record, Status};
use crate::{deployments, text};

const MAX_BRANCH_POINTS: usize = 50;
const MAX_POINT_CHARS: usize = 120;
const MAX_SUMMARY_CHARS: usize = 4000;
const COMPACTION: &str = "compaction";

impl Bridge {
    pub async fn context(self: &Arc<Self>, request: requests::Context) -> Result<Object> {
        let compacts = request.action == Some(ContextAction::Compact);
        let (mut record, session) =
            match self.locate(&request.run_id, || Call::Context(request.clone())).await? {
                Whereabouts::Answered(reply) => return Ok(reply),
                Whereabouts::Here(run) => (run.record.borrow().clone(), run.working_session()),
                Whereabouts::Finished(record) => (*record, None),
            };
        if compacts {
            let instructions = request.instructions.filter(|text| !text.trim().is_empty());
            return self
                .compact(
                    record,
                    instructions.map(|text| check_text("instructions", Some(text))).transpose()?,
                )
                .await;
        }
        let inspection = match session {
            Some(session) => session.inspect().await,
            None if record.is_terminal() => {
                check_finished(&record, "inspect")?;
                let thread = self.thread_of(&record).await?;
                self.with_session(&thread, Vec::new(), async |session| session.inspect().await)
                    .await
            }
            None => refuse!(
                SessionNotReady,
                "the run is {}; wait until it is running or over",
                text::word(&record.stage)
            ),
        }?;
        record.update_context(&inspection.context);
        let recent = inspection.branch_points.len().saturating_sub(MAX_BRANCH_POINTS);
        let points = inspection.branch_points[recent..].iter().map(|point| {
            json!({ "turnIndex": point.turn_index, "targetId": point.target_id, "text": text::clip(&point.text, MAX_POINT_CHARS) })
        });
        let mut reply = record::bounded_object(record::parse(&inspection.extra));
        reply.append(&mut context_of(&record));
        reply.append(&mut snapshot::present(json!({
            "checkpoint": record.optional.get("lastCheckpoint"),
            "messageCount": inspection.message_count,
            "branchPoints": points.collect::<Vec<_>>(),
        })));
        Ok(reply)
    }

    /// The run is live again while it compacts, so that it can be waited on and cancelled.
    async fn compact(
        self: &Arc<Self>,
        mut record: Record,
        instructions: Option<String>,
    ) -> Result<Object> {
        let called_at = tokio::time::Instant::now();
        check_finished(&record, "compact")?;
        let thread = self.thread_of(&record).await?;
        if !self.capabilities(&thread.backend).await.compact {
            refuse!(UnsupportedCapability, "{} cannot compact a session", thread.backend.name);
        }
        let (presence, deployment) = (self.presence()?, self.deployment(&record.terms)?);
        let claims = deployment.iter().map(|(key, _)| deployments::claim(key, Mode::Shared));
        let lease = self
            .lease_briefly(new_id(COMPACTION), claims.chain([thread_claim(&thread.id)]).collect())
            .await?;
        // It may have been closed while this waited.
        record = self.view(&record.run_id).await?.borrow().clone();
        check_finished(&record, "compact")?;
        (record.owner, record.holds_lease) = (presence.owner.address.clone(), true);
        record.resting = Some((record.stage, record.phase.clone()));
        record.optional.remove(COMPACTION);
        record.enter(Status::Compacting, "compacting");
        let run =
            self.admit(LiveRun::new(record, thread.backend.clone(), presence.leases.clone(), None));
        self.journal_now(&run).await;

        let (bridge, driven) = (self.clone(), run.clone());
        let task = self.tasks.spawn(async move {
            let (run, mut failure, mut hold) = (driven, None, None);
            let work = async {
                if let Some(deployment) = &deployment {
                    hold = Some(bridge.deploy(&run, deployment).await?);
                }
                let session = bridge.session_for(&thread, run.clone())?;
                *run.session.lock() = Some(session.clone());
                session.open(thread.request).await?;
                let compaction = session.compact(instructions).await?;
                run.update(|record| note_compaction(record, compaction));
                Ok(Ending::COMPLETED)
            };
            let work = work.map(|done| {
                done.unwrap_or_else(|error: Error| {
                    Ending::failed("terminal", failure.insert(error))
                })
            });
            let seconds = bridge.settings.timeout_seconds;
            let ending = bridge
                .supervise(&run, called_at + Duration::from_secs(seconds), seconds, Box::pin(work))
                .await;
            bridge.wind_down(&run, ending, lease).await;
            failure
        });
        if let Ok(Ok(Some(failure))) =
            tokio::time::timeout_at(called_at + Duration::from_millis(SAFE_WAIT_MS), task).await
        {
            return Err(failure);
        }
        let mut reply = snapshot::object(json!({ "compacted": false }));
        reply.append(&mut snapshot::object(
            run.record.borrow().optional.get(COMPACTION).cloned().unwrap_or_default(),
        ));
        reply.append(&mut context_of(&run.record.borrow()));
        let mut snapshot = run.snapshot(Page::default());
        snapshot.remove(COMPACTION);
        reply.insert("run".into(), snapshot.into());
        Ok(reply)
    }
}

fn context_of(record: &Record) -> Object {
    snapshot::object(json!({
        "runId": record.run_id,
        "threadId": record.thread_id,
        "backend": record.terms.backend,
        "context": record.context,
        "usage": record.usage,
    }))
}

fn note_compaction(record: &mut Record, compaction: wit::Compaction) {
    let wit::Compaction { compacted, summary, tokens_before, estimated_tokens_after, extra } =
        compaction;
    let figures =
        json!({ "tokensBefore": tokens_before, "estimatedTokensAfter": estimated_tokens_after });
    record.context.append(&mut snapshot::present(figures.clone()));
    let mut noted = record::bounded_object(record::parse(&extra));
    let summary = summary.map(|summary| text::clip(&summary, MAX_SUMMARY_CHARS));
    noted.append(&mut snapshot::present(json!({ "compacted": compacted, "summary": summary })));
    record.optional.insert(COMPACTION.into(), Value::Object(noted));
    if compacted && record.events.back().is_none_or(|last| last.kind != "context.compacted") {
        record.log("context.compacted", figures);
    }
}
