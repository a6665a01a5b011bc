//! `agent-context`: inspects a run's session, or compacts it.

use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use serde_json::Value;
use tokio::time::{Instant, timeout_at};

use super::wait::SAFE_WAIT_MS;
use super::{Reply, reach};
use crate::error::{Error, Result, refuse};
use crate::record::snapshot::Snapshot;
use crate::record::{self, Object, Record, Usage};
use crate::runs::handle::Precondition;
use crate::runs::life::Job;
use crate::runs::plan::validation::check_text;
use crate::runs::registry::peers::Call;
use crate::runs::registry::{Whereabouts, refuse_unreachable};
use crate::runs::requests::{Context, ContextAction};
use crate::runs::{Bridge, backends, maintenance, task};
use crate::text;

const MAX_BRANCH_POINTS: usize = 50;
const MAX_POINT_CHARS: usize = 120;

#[serde_with::skip_serializing_none]
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ContextReport {
    /// The adapter's own fields. They come first, so that none takes the place of one below.
    #[serde(flatten)]
    extra: Object,
    run_id: String,
    #[serialize_always]
    thread_id: Option<String>,
    backend: String,
    context: Object,
    usage: Usage,
    checkpoint: Option<Value>,
    message_count: Option<u32>,
    branch_points: Option<Vec<BranchPoint>>,
    run: Option<Snapshot>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct BranchPoint {
    turn_index: u32,
    target_id: String,
    text: String,
}

pub async fn context(bridge: &Arc<Bridge>, request: Context) -> Result<Reply<ContextReport>> {
    let found = bridge.registry.find(&request.run_id).await?;
    if request.action == Some(ContextAction::Compact) {
        reach::check_command(&bridge.settings, &found)?;
        let instructions = request.instructions.map(|text| check_text("instructions", Some(text)));
        return compact(bridge, &found.run_id, instructions.transpose()?).await.map(Reply::Own);
    }
    let call = Call::Context(Context { run_id: found.run_id.clone(), ..request });
    let (mut record, session) = match bridge.registry.locate(found, call).await? {
        Whereabouts::Answered(reply) => return Ok(Reply::Forwarded(reply)),
        Whereabouts::Unreachable(record) => return refuse_unreachable(&record),
        Whereabouts::Finished(record) => (*record, None),
        Whereabouts::Here(run) => {
            let session = run.borrow(Precondition::default()).await.unwrap_or_default().session;
            (run.current(), session)
        }
    };
    let inspection = match session {
        Some(session) => session.inspect().await?,
        None if record.is_terminal() => {
            let equipment = maintenance::equip(bridge, &record, Job::Adopt, "inspect").await?;
            maintenance::with_session(bridge, &equipment, Vec::new(), async |it| it.inspect().await)
                .await?
        }
        None => refuse!(
            SessionNotReady,
            "the run is {}; wait until it is running or over",
            text::word(&record.stage)
        ),
    };
    record.update_context(&inspection.context);
    let recent = inspection.branch_points.len().saturating_sub(MAX_BRANCH_POINTS);
    let points = inspection.branch_points.into_iter().skip(recent).map(|point| BranchPoint {
        turn_index: point.turn_index,
        target_id: point.target_id,
        text: text::clip(&point.text, MAX_POINT_CHARS),
    });
    Ok(Reply::Own(ContextReport {
        extra: record::bounded_object(record::parse(&inspection.extra)),
        checkpoint: record.optional.get("lastCheckpoint").cloned(),
        message_count: inspection.message_count,
        branch_points: Some(points.collect()),
        ..ContextReport::of(&record)
    }))
}

/// The run is live again while it compacts, so that it can be waited on and cancelled.
async fn compact(
    bridge: &Arc<Bridge>,
    run_id: &str,
    instructions: Option<String>,
) -> Result<ContextReport> {
    let deadline = Instant::now() + Duration::from_millis(SAFE_WAIT_MS);
    let record = bridge.registry.current(run_id).await?;
    let equipment =
        maintenance::equip(bridge, &record, Job::Compact(instructions), "compact").await?;
    if !backends::capabilities(bridge, &equipment.backend).await.compact {
        refuse!(UnsupportedCapability, "{} cannot compact a session", equipment.backend.name);
    }
    let lease = maintenance::lease(bridge, "compaction", equipment.claims()).await?;
    // It may have been closed while this waited.
    let (mut record, ownership) = (bridge.registry.current(run_id).await?, bridge.ownership()?);
    maintenance::check_finished(&record, "compact")?;
    let earlier_failure = record.control_failures.back().cloned();
    record.owner = ownership.owner.address.clone();
    record.begin_compacting();
    let run = task::spawn(bridge, ownership, equipment, record, Some(lease)).await;
    let mut record = timeout_at(deadline, run.ended()).await.unwrap_or_else(|_| run.current());

    let failure =
        record.control_failures.back().filter(|last| Some(*last) != earlier_failure.as_ref());
    if let Some(error) = failure.and_then(|failure| Error::from_text(failure["message"].as_str()?))
    {
        return Err(error);
    }
    let mut extra = Object::from_iter([("compacted".into(), false.into())]);
    extra.extend(
        record.take_compaction().and_then(|it| it.as_object().cloned()).unwrap_or_default(),
    );
    Ok(ContextReport { extra, run: Some(Snapshot::plain(&record)), ..ContextReport::of(&record) })
}

impl ContextReport {
    fn of(record: &Record) -> Self {
        Self {
            run_id: record.run_id.clone(),
            thread_id: record.thread_id.clone(),
            backend: record.settings.backend.clone(),
            context: record.context.clone(),
            usage: record.usage.clone(),
            ..Self::default()
        }
    }
}
