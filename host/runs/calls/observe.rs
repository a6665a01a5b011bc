//! `agent-observe`: a run's events, and pages of its result, diff and transcript.

use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;

use super::wait::result_chars;
use super::{Reply, thread_changes};
use crate::error::{Code, Result};
use crate::git::Changes;
use crate::journal::transcript;
use crate::record::Record;
use crate::record::snapshot::{EventPage, Page, Snapshot};
use crate::runs::Bridge;
use crate::runs::handle::{self, Handle, Loan};
use crate::runs::life::Event;
use crate::runs::registry::peers::Call;
use crate::runs::registry::{Whereabouts, refuse_unreachable};
use crate::runs::requests::{DiffScope, Observe};

/// For the diff and the transcript.
const DEFAULT_PAGE_CHARS: usize = 6000;
const DEFAULT_EVENTS: usize = 12;
const MAX_EVENTS: usize = 30;
const REFRESH_LIMIT: Duration = Duration::from_secs(10);

#[serde_with::skip_serializing_none]
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Observed {
    #[serde(flatten)]
    run: Snapshot,
    #[serde(flatten)]
    events: EventPage,
    native_refresh_error: Option<String>,
    diff: Option<String>,
    diff_truncated: Option<bool>,
    transcript: Option<String>,
    transcript_truncated: Option<bool>,
}

pub async fn observe(bridge: &Arc<Bridge>, request: Observe) -> Result<Reply<Observed>> {
    let found = bridge.registry.find(&request.run_id).await?;
    let call = Call::Observe(Observe { run_id: found.run_id.clone(), ..request.clone() });
    let (mut record, loan, native_refresh_error) = match bridge.registry.locate(found, call).await?
    {
        Whereabouts::Answered(reply) => return Ok(Reply::Forwarded(reply)),
        Whereabouts::Finished(record) => (*record, Loan::default(), None),
        Whereabouts::Unreachable(record) => {
            let error = refuse_unreachable::<()>(&record).err().map(|error| error.message);
            (*record, Loan::default(), error)
        }
        Whereabouts::Here(run) => {
            let loan = run.borrow(handle::Precondition::default()).await.unwrap_or_default();
            let error =
                if request.refresh == Some(false) { None } else { refresh(&run, &loan).await };
            (run.current(), loan, error)
        }
    };
    let page = Page { offset: request.result_offset, length: result_chars(request.result_chars) };
    if page.offset > 0 {
        bridge.registry.complete_result(&mut record).await?;
    }
    let length = Some(page.length).filter(|length| request.result_chars.is_some() && *length > 0);
    let page_at = |offset| Page { offset, length: length.unwrap_or(DEFAULT_PAGE_CHARS) };
    let (mut diff, mut transcript) = (None, None);
    if request.diff_offset.is_some() || request.diff_scope.is_some() {
        let whole = match fresh_changes(bridge, &record, &loan, request.diff_scope).await? {
            Some(changes) => Some(std::mem::take(&mut record.changes.insert(changes).diff)),
            None => bridge.journal.diff(&record.run_id).await?,
        };
        diff = whole.map(|whole| page_at(request.diff_offset.unwrap_or_default()).of(&whole));
    }
    if let Some(offset) = request.transcript_offset {
        let entries = bridge.journal.transcript(&record.run_id).await?;
        let paged = tokio::task::spawn_blocking({
            let page = page_at(offset);
            move || page.of(&transcript::render(&entries))
        });
        transcript = Some(paged.await.map_err(|cause| Code::Internal.error(cause))?);
    }
    let ((diff, diff_truncated), (transcript, transcript_truncated)) =
        (diff.unzip(), transcript.unzip());
    let max_events = request.max_events.unwrap_or(DEFAULT_EVENTS).min(MAX_EVENTS);
    Ok(Reply::Own(Observed {
        run: Snapshot::of(&record, bridge.registry.blockers(&record).await, page),
        events: EventPage::of(&record, request.after_seq, max_events),
        native_refresh_error,
        diff,
        diff_truncated,
        transcript,
        transcript_truncated,
    }))
}

/// Says why it could not be done.
async fn refresh(run: &Handle, loan: &Loan) -> Option<String> {
    let error = match tokio::time::timeout(REFRESH_LIMIT, loan.session.as_ref()?.refresh()).await {
        Ok(refreshed) => refreshed.err().map(|error| error.message),
        Err(_) => Some(format!("the backend did not answer within {} s", REFRESH_LIMIT.as_secs())),
    };
    // By the time that this is answered, callers see all that the backend said.
    let _ = run.ask(handle::Precondition::default(), Event::Tick).await;
    let record = run.record.borrow();
    error.filter(|_| record.decided.is_none() && !record.is_terminal())
}

/// `None` where the journal has what was asked for.
async fn fresh_changes(
    bridge: &Bridge,
    record: &Record,
    loan: &Loan,
    scope: Option<DiffScope>,
) -> Result<Option<Changes>> {
    let measured = match (scope, &loan.baseline) {
        (Some(DiffScope::Thread), _) => return thread_changes(bridge, record).await.map(Some),
        (_, Some(baseline)) if record.changes.is_none() => baseline.changes().await,
        _ => return Ok(None),
    };
    measured
        .map(Some)
        .map_err(|cause| Code::Internal.error(format_args!("changes are unknown: {cause:#}")))
}
