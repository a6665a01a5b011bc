//! ZCode's values in the bounded forms that callers see.

use adapter_sdk::{Context, Value, json, text};

use crate::state::State;
use crate::wire::{Child, Job, Snapshot, Verdict};

const MAX_FIELD_CHARS: usize = 1200;

/// Those of these keys that have a plain value. `new=old` renames one.
pub fn pick(source: &Value, keys: &[&str]) -> Value {
    let field = |key: &&str| {
        let (name, original) = key.split_once('=').unwrap_or((key, key));
        match &source[original] {
            Value::String(whole) => {
                Some((name.to_owned(), text::clip(whole, MAX_FIELD_CHARS).into()))
            }
            plain @ (Value::Bool(_) | Value::Number(_)) => Some((name.to_owned(), plain.clone())),
            _ => None,
        }
    };
    Value::Object(keys.iter().filter_map(field).collect())
}

pub fn session_usage(usage: &Value) -> Value {
    let keys = [
        "totalTokens",
        "inputTokens",
        "outputTokens",
        "reasoningTokens",
        "cacheReadTokens",
        "cacheWriteTokens=cacheCreationTokens",
        "modelRequests=modelRequestCount",
        "modelErrors=modelErrorCount",
    ];
    pick(usage, &keys)
}

/// Nothing before the session's first model request.
pub fn context<M>(snapshot: &Snapshot<M>) -> Option<Context> {
    let usage = snapshot.runtime.context_usage.as_ref()?;
    let keys = [
        "cacheHitRate=hitRate",
        "latestCacheHitRate=latestHitRate",
        "cacheReadTokens=totalCacheReadTokens",
        "cacheWriteTokens=totalCacheWriteTokens",
    ];
    let extra = pick(&usage.cache, &keys).to_string();
    Some(Context { used: usage.used, window: usage.size, extra })
}

pub fn native<M>(snapshot: &Snapshot<M>) -> Value {
    let mut native = pick(&snapshot.runtime.rest, &["stateRevision", "eventSeq"]);
    native["status"] = text::excerpt(&snapshot.projection.status).into();
    native
}

pub fn checkpoint(payload: &Value) -> Value {
    pick(payload, &["checkpointId", "messageId", "targetMessageId", "fileCount", "scope"])
}

/// What was known of a job, with what an event or a snapshot adds.
pub fn job(mut known: Value, job: &Job) -> Value {
    let keys = [
        "toolCallId",
        "toolName",
        "kind=taskKind",
        "description=command",
        "description",
        "blockedReason",
        "cancellable",
        "startedAt",
        "completedAt",
        "outputBytes",
        "outputTruncated",
        "outputTail=stdoutTail",
        "outputTail",
        "stderrTail",
    ];
    for (key, value) in pick(&job.rest, &keys).as_object().into_iter().flatten() {
        known[key] = value.clone();
    }
    (known["taskId"], known["status"]) = (json!(job.task_id), json!(job.status));
    known
}

/// Null when there is none. Events spell its id `targetID`.
pub fn goal(state: &State) -> Value {
    let Some(target) = &state.goal else { return Value::Null };
    let keys = [
        "targetId=targetID",
        "targetId",
        "objective",
        "tokenBudget",
        "tokensUsed",
        "timeUsedSeconds",
        "createdAt",
        "updatedAt",
    ];
    let mut goal = pick(&target.rest, &keys);
    goal["status"] = text::excerpt(&target.status).into();
    if let Some(last) = state.verdict() {
        goal["verification"] = verdict(last);
    }
    goal
}

pub fn verdict(verdict: &Verdict) -> Value {
    let Verdict { passed, reason, next_action } = verdict;
    let fields = json!({"passed": passed, "reason": reason, "nextAction": next_action});
    pick(&fields, &["passed", "reason", "nextAction"])
}

pub fn subagent(child: &Child) -> Value {
    let keys =
        ["agentId", "type=agentType", "type=subagentType", "summary", "startedAt", "endedAt"];
    let mut subagent = pick(&child.rest, &keys);
    subagent["sessionId"] = json!(child.child_session_id);
    subagent
}
