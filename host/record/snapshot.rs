//! A record as callers see it.

use std::path::PathBuf;
use std::sync::Arc;

use serde::Serialize;
use serde_json::{Value, json};

use super::{
    ActiveTool, CheckReport, Counts, Event, MAX_LISTED, ModelState, Object, PendingRequest, Phase,
    Record, Removal, Resource, Status, Stuck, Subagents, Usage,
};
use crate::git::FileChange;
use crate::landing::Landed;
use crate::leases::{Blocker, Mode};
use crate::plugins::Identity;
use crate::{clock, sandbox, text};

/// Which characters of a long text to give.
#[derive(Clone, Copy, Default)]
pub struct Page {
    pub offset: usize,
    pub length: usize,
}

/// The form for lists of runs.
#[serde_with::skip_serializing_none]
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Summary {
    pub run_id: String,
    status: Status,
    phase: Phase,
    revision: u64,
    #[serialize_always]
    thread_id: Option<String>,
    label: Option<String>,
    ended_as: Option<Status>,
    error: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    warnings: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pending_requests: Vec<PendingRequest>,
    stuck: Option<Stuck>,
    check: Option<CheckReport>,
    landed: Option<Landed>,
    output: Option<Arc<Value>>,
    result_length: Option<usize>,
    result: Option<String>,
    result_truncated: Option<bool>,
    prompt: Option<String>,
    prompt_truncated: Option<bool>,
}

#[serde_with::skip_serializing_none]
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Snapshot {
    #[serde(flatten)]
    pub summary: Summary,
    elapsed_ms: u64,
    created_at_ms: u64,
    #[serialize_always]
    started_at_ms: Option<u64>,
    #[serialize_always]
    finished_at_ms: Option<u64>,
    backend: String,
    detached: Option<bool>,
    resources: Vec<Resource>,
    resource_lease: ResourceLease,
    #[serde(flatten)]
    pub agent: Option<AgentState>,
    last_seq: u64,
    next: &'static str,
    last_activity_at_ms: Option<u64>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    control_failures: Vec<Value>,
    worktree: Option<WorktreeState>,
    changes: Option<ChangedFiles>,
    #[serde(flatten)]
    optional: Object,
}

#[serde_with::skip_serializing_none]
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct AgentState {
    adapter: Option<Identity>,
    model: ModelState,
    counts: Counts,
    active_tools: Vec<ActiveTool>,
    usage: Usage,
    subagents: Subagents,
    context: Object,
    permission_policy: PermissionPolicy,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct EventPage {
    next_seq: u64,
    has_more_events: bool,
    events_dropped: u64,
    events: Vec<Arc<Event>>,
}

#[derive(Serialize)]
struct ResourceLease {
    scope: &'static str,
    acquired: bool,
    blockers: Vec<Blocker>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct PermissionPolicy {
    headless: bool,
    workspace_access: Mode,
    allowed_roots: Vec<String>,
    root_modes: Object,
    #[serde(flatten)]
    boundary: sandbox::Boundary,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    unseen: Vec<String>,
}

#[derive(Serialize)]
struct WorktreeState {
    path: PathBuf,
    branch: String,
    #[serde(flatten)]
    removal: Option<Removal>,
}

#[derive(Serialize)]
struct ChangedFiles {
    files: Vec<FileChange>,
    total: usize,
}

impl Page {
    pub const WHOLE: Self = Self::first(usize::MAX);

    pub const fn first(length: usize) -> Self {
        Self { offset: 0, length }
    }

    /// Those characters, and whether more follow.
    pub fn of(self, text: &str) -> (String, bool) {
        let (page, is_truncated) = text::page(text, self.offset, self.length);
        (page.into(), is_truncated)
    }
}

impl Summary {
    /// A page past the result's beginning needs a record that holds the whole of it.
    pub fn of(record: &Record, page: Page) -> Self {
        let length = record.result.chars().count() + record.result_rest;
        let result = (length > 0 && page.length > 0).then(|| page.of(record.known_result()).0);
        let prompt = record.unsent_prompt.as_ref();
        let prompt = prompt.filter(|_| record.phase == Phase::Interrupted && page.length > 0);
        let (prompt, prompt_truncated) = prompt.map(|prompt| page.of(prompt)).unzip();
        Self {
            run_id: record.run_id.clone(),
            status: record.status(),
            phase: record.phase,
            revision: record.revision,
            thread_id: record.thread_id.clone(),
            label: record.label.clone(),
            ended_as: record.outcome().filter(|_| record.stage == Status::Closed),
            error: record.error.clone(),
            warnings: record.warnings.clone(),
            pending_requests: listed(&record.pending_requests),
            stuck: record.stuck.clone(),
            check: record.check.clone(),
            landed: record.landed.clone(),
            output: record.output.clone().filter(|_| record.is_terminal()),
            result_length: Some(length).filter(|length| *length > 0),
            result_truncated: result
                .as_ref()
                .map(|result| page.offset.saturating_add(result.chars().count()) < length),
            result,
            prompt,
            prompt_truncated,
        }
    }
}

impl Snapshot {
    pub fn of(record: &Record, blockers: Vec<Blocker>, page: Page) -> Self {
        let settings = &record.settings;
        let end_ms = record.finished_at_ms.unwrap_or_else(clock::now_ms);
        Self {
            summary: Summary::of(record, page),
            elapsed_ms: end_ms.saturating_sub(record.created_at_ms),
            created_at_ms: record.created_at_ms,
            started_at_ms: record.started_at_ms,
            finished_at_ms: record.finished_at_ms,
            backend: settings.backend.clone(),
            detached: record.is_detached.then_some(true),
            resources: settings.all_resources(),
            resource_lease: ResourceLease {
                scope: "cross-process",
                acquired: record.holds_lease,
                blockers,
            },
            agent: Some(AgentState::of(record)),
            last_seq: record.last_seq,
            next: advice(record),
            last_activity_at_ms: record.last_activity_at_ms,
            control_failures: record.control_failures.iter().cloned().collect(),
            worktree: settings.worktree.as_ref().map(|worktree| WorktreeState {
                path: worktree.path.clone(),
                branch: worktree.reported_branch().into(),
                removal: record.removal.clone(),
            }),
            changes: record
                .changes
                .as_ref()
                .map(|changes| ChangedFiles { files: changes.files.clone(), total: changes.total }),
            optional: record.optional.clone(),
        }
    }

    /// With no result, and nothing in its way.
    pub fn plain(record: &Record) -> Self {
        Self::of(record, Vec::new(), Page::default())
    }
}

impl AgentState {
    fn of(record: &Record) -> Self {
        let roots = record.settings.roots();
        Self {
            adapter: record.adapter.clone(),
            model: record.model.clone(),
            counts: record.counts.clone(),
            active_tools: listed(&record.active_tools),
            usage: record.usage.clone(),
            subagents: Subagents {
                running: listed(&record.subagents.running),
                ended: record.subagents.ended.clone(),
                ended_total: record.subagents.ended_total,
            },
            context: record.context.clone(),
            permission_policy: PermissionPolicy {
                headless: true,
                workspace_access: record.settings.access,
                allowed_roots: roots.iter().map(|root| root.key.clone()).collect(),
                root_modes: roots.into_iter().map(|root| (root.key, json!(root.mode))).collect(),
                boundary: (record.boundary.clone())
                    .unwrap_or_else(|| sandbox::Boundary::promised(record.settings.sandbox)),
                unseen: record.unseen.clone(),
            },
        }
    }
}

impl EventPage {
    pub fn of(record: &Record, after_seq: u64, limit: usize) -> Self {
        let oldest = record.events.front().map_or(record.last_seq + 1, |event| event.seq);
        let mut later = record.events.iter().filter(|event| event.seq > after_seq);
        let events: Vec<_> = later.by_ref().take(limit).cloned().collect();
        Self {
            next_seq: events.last().map_or(after_seq, |event| event.seq),
            has_more_events: later.next().is_some(),
            events_dropped: (oldest - 1).saturating_sub(after_seq),
            events,
        }
    }
}

/// One line on what the caller can do next.
pub fn advice(record: &Record) -> &'static str {
    let holds_work = record.settings.worktree.is_some()
        && record.removal.as_ref().is_none_or(|removal| !removal.removed)
        && record.changes.as_ref().is_some_and(|changes| changes.total > 0);
    match record.status() {
        Status::NeedsInput if record.settings.approvals == super::Approvals::Person => {
            "agent-wait: only the person can settle the pending request"
        }
        Status::NeedsInput => "agent-control: approve, deny or answer the pending request",
        Status::Paused => "agent-control: resume-goal or cancel",
        status if !status.is_terminal() && record.stuck.is_some() => {
            "agent-control: steer, interrupt or cancel; or wait on"
        }
        status if !status.is_terminal() => "agent-wait with until=done",
        _ if record.thread_id.is_none() => "start a new run",
        _ if holds_work => "start with threadId to continue or to land, or close with discard",
        Status::Closed => "start with threadId to continue",
        _ => "start with threadId to continue, or observe, branch, compact or close",
    }
}

fn listed<T: Clone>(items: &[T]) -> Vec<T> {
    items.iter().take(MAX_LISTED).cloned().collect()
}
