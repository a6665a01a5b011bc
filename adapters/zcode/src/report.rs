//! ZCode's values in the bounded forms that callers see.

use adapter_sdk::json::Lenient;
use adapter_sdk::{Context, Usage, Value, json};

use crate::run::Snapshot;

pub const MAX_LABEL_CHARS: usize = 300;
const MAX_FIELD_CHARS: usize = 1200;

pub fn clip(text: &str, max_chars: usize) -> String {
    text.chars().take(max_chars).collect()
}

/// Those of these keys that have a plain value. `new=old` renames one.
pub fn pick(source: &Value, keys: &[&str]) -> Value {
    let field = |key: &&str| {
        let (name, original) = key.split_once('=').unwrap_or((key, key));
        match &source[original] {
            Value::String(text) => Some((name.to_owned(), clip(text, MAX_FIELD_CHARS).into())),
            plain @ (Value::Bool(_) | Value::Number(_)) => Some((name.to_owned(), plain.clone())),
            _ => None,
        }
    };
    Value::Object(keys.iter().filter_map(field).collect())
}

/// ZCode counts cached tokens as input. The bridge does not, on any backend.
pub fn usage(usage: &Value) -> Usage {
    let count = |key| usage[key].count();
    let cached = count("cacheReadTokens").saturating_add(count("cacheWriteTokens"));
    Usage {
        total_tokens: count("totalTokens"),
        input_tokens: count("inputTokens").saturating_sub(cached),
        output_tokens: count("outputTokens"),
        reasoning_tokens: count("reasoningTokens"),
        cache_read_tokens: count("cacheReadTokens"),
        cache_write_tokens: count("cacheWriteTokens"),
        model_requests: count("modelRequestCount"),
        ..Usage::NONE
    }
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
    let usage = snapshot.runtime.get("contextUsage")?;
    let keys = [
        "cacheHitRate=hitRate",
        "latestCacheHitRate=latestHitRate",
        "cacheReadTokens=totalCacheReadTokens",
        "cacheWriteTokens=totalCacheWriteTokens",
    ];
    let extra = pick(&usage["cache"], &keys).to_string();
    Some(Context { used: usage["used"].as_u64(), window: usage["size"].as_u64(), extra })
}

pub fn native<M>(snapshot: &Snapshot<M>) -> Value {
    let mut native = pick(&snapshot.runtime, &["stateRevision", "eventSeq"]);
    native["status"] = json!(clip(snapshot.projection["status"].text(), MAX_LABEL_CHARS));
    native
}

pub fn checkpoint(payload: &Value) -> Value {
    pick(payload, &["checkpointId", "messageId", "targetMessageId", "fileCount", "scope"])
}

/// What was known of a job, with what an event or a snapshot adds.
pub fn job(mut known: Value, job: &Value) -> Value {
    let keys = [
        "taskId",
        "toolCallId",
        "toolName",
        "kind=taskKind",
        "status",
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
    for (key, value) in pick(job, &keys).as_object().into_iter().flatten() {
        known[key] = value.clone();
    }
    known
}

/// Null when there is none. Events spell its id `targetID`.
pub fn goal(target: &Value, verification: &Value) -> Value {
    if !target.is_object() {
        return Value::Null;
    }
    let keys = [
        "targetId=targetID",
        "targetId",
        "objective",
        "status",
        "tokenBudget",
        "tokensUsed",
        "timeUsedSeconds",
        "createdAt",
        "updatedAt",
    ];
    let mut goal = pick(target, &keys);
    if !verification.is_null() {
        goal["verification"] = verification.clone();
    }
    goal
}

pub fn subagent(child: &Value) -> Value {
    let keys = [
        "agentId",
        "sessionId=childSessionId",
        "type=agentType",
        "type=subagentType",
        "summary",
        "startedAt",
        "endedAt",
    ];
    pick(child, &keys)
}
