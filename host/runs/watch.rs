//! `agent-wait` and `agent-observe`: reading runs, which never changes them.

use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::{select_all, try_join_all};
use serde_json::json;
use tokio::sync::watch;

use super::Bridge;
use super::peers::Call;
use super::requests::{Observe, Until, Wait};
use super::views::Whereabouts;
use crate::error::{Result, refuse};
use crate::record::snapshot::{self, Object, Page};
use crate::record::{Record, Status};
use crate::text;

const DEFAULT_WAIT_MS: u64 = 25_000;
/// Several clients give a call one minute, so a wait of up to that ends a little sooner.
const CLIENT_LIMIT_MS: u64 = 60_000;
pub const SAFE_WAIT_MS: u64 = 55_000;
const MAX_WAIT_MS: u64 = 3_600_000;
const MAX_AWAITED_RUNS: usize = 1000;
const DEFAULT_RESULT_CHARS: usize = 2000;
const DEFAULT_DIFF_CHARS: usize = 6000;
const MAX_RESULT_CHARS: usize = 12_000;
const DEFAULT_EVENTS: usize = 12;
const MAX_EVENTS: usize = 30;
const REFRESH_LIMIT: Duration = Duration::from_secs(10);

impl Bridge {
    pub async fn wait(&self, request: Wait) -> Result<Object> {
        let limit_ms = match request.timeout_ms.unwrap_or(DEFAULT_WAIT_MS) {
            asked @ ..=CLIENT_LIMIT_MS => asked.min(SAFE_WAIT_MS),
            asked => asked.min(MAX_WAIT_MS),
        };
        let deadline = tokio::time::Instant::now() + Duration::from_millis(limit_ms);
        let (run_ids, default_until) = match (&request.run_id, &request.run_ids) {
            (Some(run_id), None) => (std::slice::from_ref(run_id), Until::Change),
            (None, Some(run_ids)) if (1..=MAX_AWAITED_RUNS).contains(&run_ids.len()) => {
                (&run_ids[..], Until::Done)
            }
            _ => refuse!(
                InvalidParams,
                "give either runId, or runIds with 1 to {MAX_AWAITED_RUNS} ids"
            ),
        };
        let mut views = try_join_all(run_ids.iter().map(|run_id| self.view(run_id))).await?;
        let awaited =
            sleep_until(request.until.unwrap_or(default_until), request.after_revision, &mut views);
        let _ = tokio::time::timeout_at(deadline, awaited).await;

        let page = Page::first(result_chars(request.result_chars));
        if request.run_ids.is_some() {
            let runs: Vec<_> =
                views.iter().map(|view| snapshot::short(&view.borrow(), page)).collect();
            return Ok(snapshot::object(json!({ "runs": runs })));
        }
        let record = views[0].borrow();
        let mut reply = snapshot::full(&record, &self.blockers(&record), page);
        reply.insert("changed".into(), (record.revision > request.after_revision).into());
        Ok(reply)
    }

    pub async fn observe(self: &Arc<Self>, request: Observe) -> Result<Object> {
        let (mut refresh_error, mut diff) = (None, None);
        let record = match self.locate(&request.run_id, || Call::Observe(request.clone())).await? {
            Whereabouts::Answered(reply) => return Ok(reply),
            Whereabouts::Finished(record) => *record,
            Whereabouts::Here(run) => {
                if let Some(session) =
                    run.working_session().filter(|_| request.refresh != Some(false))
                {
                    refresh_error =
                        match tokio::time::timeout(REFRESH_LIMIT, session.refresh()).await {
                            Ok(refreshed) => refreshed
                                .err()
                                .filter(|_| !run.is_stopping())
                                .map(|error| error.message),
                            Err(_) => Some(format!(
                                "the backend did not answer within {} s",
                                REFRESH_LIMIT.as_secs()
                            )),
                        };
                }
                if request.diff_offset.is_some() {
                    diff = self.measure_changes(&run).await;
                }
                run.record.borrow().clone()
            }
        };
        let page =
            Page { offset: request.result_offset, length: result_chars(request.result_chars) };
        let mut reply = snapshot::full(&record, &self.blockers(&record), page);
        let max_events = request.max_events.unwrap_or(DEFAULT_EVENTS).min(MAX_EVENTS);
        reply.append(&mut snapshot::events(&record, request.after_seq, max_events));
        reply.append(&mut snapshot::present(json!({ "nativeRefreshError": refresh_error })));
        if let Some(offset) = request.diff_offset {
            if diff.is_none() {
                diff = self.journal.diff(&record.run_id).await?;
            }
            let length =
                Some(page.length).filter(|length| request.result_chars.is_some() && *length > 0);
            if let Some(diff) = diff {
                let (diff, is_truncated) =
                    text::page(&diff, offset, length.unwrap_or(DEFAULT_DIFF_CHARS));
                reply.append(&mut snapshot::object(
                    json!({ "diff": diff, "diffTruncated": is_truncated }),
                ));
            }
        }
        Ok(reply)
    }
}

fn result_chars(asked: Option<usize>) -> usize {
    asked.unwrap_or(DEFAULT_RESULT_CHARS).min(MAX_RESULT_CHARS)
}

async fn sleep_until(until: Until, after_revision: u64, views: &mut [watch::Receiver<Record>]) {
    let is_asking = |record: &Record| record.status() == Status::NeedsInput;
    let wakes = move |record: &Record| match until {
        Until::Change => record.is_terminal() || record.revision > after_revision,
        Until::Done | Until::AllDone => record.is_terminal() || is_asking(record),
    };
    loop {
        let is_awaited = |view: &&mut watch::Receiver<Record>| {
            until != Until::AllDone || !view.borrow().is_terminal()
        };
        let waits = views.iter_mut().filter(is_awaited).map(|view| {
            // A view that has gone silent ends the wait too, with the last that was known.
            async move { view.wait_for(wakes).await.is_ok_and(|record| record.is_terminal()) }
                .boxed()
        });
        let waits: Vec<_> = waits.collect();
        if waits.is_empty() || !select_all(waits).await.0 || until != Until::AllDone {
            return;
        }
    }
}
