//! A record as callers see it.

use serde_json::{Map, Value, json};

use super::{MAX_LISTED, Record, Status};
use crate::leases::Blocker;
use crate::{clock, text};

pub type Object = Map<String, Value>;

/// Which characters of the result to give.
#[derive(Clone, Copy, Default)]
pub struct Page {
    pub offset: usize,
    pub length: usize,
}

impl Page {
    pub fn first(length: usize) -> Self {
        Self { offset: 0, length }
    }
}

pub fn full(record: &Record, blockers: &[Blocker], page: Page) -> Object {
    let roots = record.terms.roots();
    let root_modes: Object =
        roots.iter().map(|root| (root.key.clone(), json!(root.mode))).collect();
    let end_ms = record.finished_at_ms.unwrap_or_else(clock::now_ms);
    let mut snapshot = short(record, page);
    snapshot.append(&mut object(json!({
        "elapsedMs": end_ms.saturating_sub(record.created_at_ms),
        "createdAtMs": record.created_at_ms,
        "startedAtMs": record.started_at_ms,
        "finishedAtMs": record.finished_at_ms,
        "backend": record.terms.backend,
        "resources": record.terms.all_resources(),
        "resourceLease": { "scope": "cross-process", "acquired": record.holds_lease, "blockers": blockers },
        "model": record.model,
        "counts": record.counts,
        "activeTools": listed(&record.active_tools),
        "usage": record.usage,
        "subagents": {
            "running": listed(&record.subagents.running),
            "ended": record.subagents.ended,
            "endedTotal": record.subagents.ended_total,
        },
        "context": record.context,
        "lastSeq": record.last_seq,
        "permissionPolicy": {
            "headless": true,
            "workspaceAccess": record.terms.access,
            "allowedRoots": root_modes.keys().collect::<Vec<_>>(),
            "rootModes": root_modes,
            "shellBoundary": if record.terms.sandbox { "kernel" } else { "advisory" },
        },
        "next": advice(record),
    })));
    snapshot.append(&mut present(json!({
        "lastActivityAtMs": record.last_activity_at_ms,
        "controlFailures": (!record.control_failures.is_empty()).then_some(&record.control_failures),
        "worktree": record.terms.worktree.as_ref().map(|tree| json!({ "path": tree.path, "branch": tree.branch })),
        "changes": record.changes.as_ref().map(|changes| json!({ "files": changes.files, "total": changes.total })),
    })));
    snapshot.extend(record.optional.clone());
    snapshot
}

/// For lists of runs.
pub fn short(record: &Record, page: Page) -> Object {
    let mut snapshot = object(json!({
        "runId": record.run_id,
        "status": record.status(),
        "phase": record.phase,
        "revision": record.revision,
        "threadId": record.thread_id,
    }));
    snapshot.append(&mut present(json!({
        "label": record.label,
        "error": record.error,
        "warnings": (!record.warnings.is_empty()).then_some(&record.warnings),
        "pendingRequests": (!record.pending_requests.is_empty()).then(|| listed(&record.pending_requests)),
    })));
    if !record.result.is_empty() {
        snapshot.insert("resultLength".into(), record.result.chars().count().into());
        if page.length > 0 {
            let (result, is_truncated) = text::page(&record.result, page.offset, page.length);
            snapshot
                .append(&mut object(json!({ "result": result, "resultTruncated": is_truncated })));
        }
    }
    snapshot
}

pub fn events(record: &Record, after_seq: u64, limit: usize) -> Object {
    let oldest = record.events.front().map_or(record.last_seq + 1, |event| event.seq);
    let mut later = record.events.iter().filter(|event| event.seq > after_seq);
    let events: Vec<_> = later.by_ref().take(limit).collect();
    object(json!({
        "nextSeq": events.last().map_or(after_seq, |event| event.seq),
        "hasMoreEvents": later.next().is_some(),
        "eventsDropped": (oldest - 1).saturating_sub(after_seq),
        "events": events,
    }))
}

pub fn object(value: Value) -> Object {
    match value {
        Value::Object(fields) => fields,
        _ => Object::new(),
    }
}

/// Without the fields that are null.
pub fn present(value: Value) -> Object {
    let mut fields = object(value);
    fields.retain(|_, value| !value.is_null());
    fields
}

fn listed<T>(items: &[T]) -> &[T] {
    &items[..items.len().min(MAX_LISTED)]
}

fn advice(record: &Record) -> &'static str {
    match record.status() {
        Status::NeedsInput => "agent-control: approve, deny or answer the pending request",
        Status::Paused => "agent-control: resume-goal or cancel",
        Status::Closed => "start with threadId to continue",
        status if status.is_terminal() => {
            "start with threadId to continue, or observe, branch, compact or close"
        }
        _ => "agent-wait with until=done",
    }
}
