//! `agent-wait`: sleeps until runs need their caller.

use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use serde::Serialize;
use tokio::sync::watch;

use super::person;
use crate::error::{Result, refuse};
use crate::mcp::Caller;
use crate::record::snapshot::{Page, Snapshot, Summary};
use crate::record::{MAX_PAGE_CHARS, Record, Status};
use crate::runs::Bridge;
use crate::runs::requests::{Until, Wait};
use crate::text;

const DEFAULT_WAIT_MS: u64 = 25_000;
/// Several clients give a call one minute, so a wait of up to that ends a little sooner.
const CLIENT_LIMIT_MS: u64 = 60_000;
pub const SAFE_WAIT_MS: u64 = 55_000;
const MAX_WAIT_MS: u64 = 3_600_000;
const MAX_AWAITED_RUNS: usize = 1000;
const DEFAULT_RESULT_CHARS: usize = 2000;
const MAX_PROGRESS_CHARS: usize = 200;

#[derive(Serialize)]
#[serde(untagged)]
pub enum Waited {
    One {
        #[serde(flatten)]
        run: Box<Snapshot>,
        changed: bool,
    },
    Many {
        runs: Vec<Summary>,
    },
}

pub async fn wait(bridge: &Arc<Bridge>, caller: &Caller, request: Wait) -> Result<Waited> {
    let limit_ms = match request.timeout_ms.unwrap_or(DEFAULT_WAIT_MS) {
        asked @ ..=CLIENT_LIMIT_MS => asked.min(SAFE_WAIT_MS),
        asked => asked.min(MAX_WAIT_MS),
    };
    let deadline = tokio::time::Instant::now() + Duration::from_millis(limit_ms);
    let names = match (&request.run_id, request.run_ids.len()) {
        (Some(name), 0) => std::slice::from_ref(name),
        (None, 1..=MAX_AWAITED_RUNS) => &request.run_ids,
        _ => {
            refuse!(InvalidParams, "give either runId, or runIds with 1 to {MAX_AWAITED_RUNS} ids")
        }
    };
    let views = bridge.registry.views(names).await?;
    loop {
        let awaited = sleep_until(bridge, request.until(), request.after_revision, &views, caller);
        tokio::select! {
            biased;
            () = awaited => {}
            () = tokio::time::sleep_until(deadline), if !caller.is_task => break,
        }
        // A question stays open past the deadline, as the person may be reading it.
        if limit_ms == 0 || !person::settle_one(bridge, caller, &views).await {
            break;
        }
    }

    views.iter().for_each(|view| bridge.told.note(&view.borrow()));
    let page = Page::first(result_chars(request.result_chars));
    if request.run_id.is_none() {
        return Ok(Waited::Many {
            runs: views.iter().map(|view| Summary::of(&view.borrow(), page)).collect(),
        });
    }
    let record = views[0].borrow().clone();
    let run = Snapshot::of(&record, bridge.registry.blockers(&record).await, page).into();
    Ok(Waited::One { run, changed: record.revision > request.after_revision })
}

pub fn result_chars(asked: Option<usize>) -> usize {
    asked.unwrap_or(DEFAULT_RESULT_CHARS).min(MAX_PAGE_CHARS)
}

pub async fn sleep_until(
    bridge: &Bridge,
    until: Until,
    after_revision: u64,
    views: &[watch::Receiver<Record>],
    caller: &Caller,
) {
    let wakes = |record: &Record| {
        let name = record.label.as_ref().unwrap_or(&record.run_id);
        if !record.is_terminal() {
            caller.set_progress(text::clip(
                &format!("{name}: {}", record.activity()),
                MAX_PROGRESS_CHARS,
            ));
        }
        let is_new = record.revision > after_revision;
        let is_asking = record.status() == Status::NeedsInput
            && (caller.can_ask() || !bridge.told.knows_requests(record));
        record.is_terminal()
            || match until {
                Until::Change => is_new,
                Until::Done | Until::AllDone => is_asking,
                Until::Attention => is_asking || is_new && bridge.told.is_newly_stuck(record),
            }
    };
    // A view that has gone silent ends the wait too, with the last that was known.
    let has_ended = async |mut view: watch::Receiver<Record>| {
        view.wait_for(wakes).await.is_ok_and(|record| record.is_terminal())
    };
    let mut waits: FuturesUnordered<_> = views.iter().cloned().map(has_ended).collect();
    while waits.next().await == Some(true) && until == Until::AllDone {}
}
