//! Describes, branches and compacts the session that Pi has open.

use adapter_sdk::json::Lenient;
use adapter_sdk::{
    Branch, BranchPoint, BranchTarget, Compaction, Context, Failure, Inspection, Result, Value,
    json,
};

use crate::excerpt;
use crate::rpc::Rpc;

/// How Pi says that there is nothing to shorten.
const NOTHING_TO_COMPACT: [&str; 2] = ["Nothing to compact", "Already compacted"];

pub async fn inspect(rpc: &Rpc) -> Result<Inspection> {
    let (state, statistics) = (rpc.get("get_state"), rpc.get("get_session_stats"));
    let branch_points = branch_points(rpc).await?;
    let (state, statistics) = (state.await?, statistics.await?);
    let tokens = &statistics["tokens"];
    let session_usage = json!({
        "totalTokens": tokens["total"],
        "inputTokens": tokens["input"],
        "outputTokens": tokens["output"],
        "cacheReadTokens": tokens["cacheRead"],
        "cacheWriteTokens": tokens["cacheWrite"],
        "costUsd": statistics["cost"],
    });
    Ok(Inspection {
        context: context(&statistics),
        message_count: state["messageCount"].as_u64().and_then(|count| count.try_into().ok()),
        branch_points,
        extra: json!({"sessionUsage": session_usage}).to_string(),
    })
}

/// Pi moves to the new session, so the connection is of no further use for the old one.
pub async fn branch(rpc: &Rpc, target: BranchTarget) -> Result<Branch> {
    let left_out = first_left_out(rpc, target).await?;
    let (command, extra) = match left_out {
        Some(id) => (json!({"type": "fork", "entryId": id}), json!({"targetMessageId": id})),
        None => (json!({"type": "clone"}), json!({})),
    };
    if rpc.call(command).await?["cancelled"] == true {
        return Err(Failure::backend("one of Pi's extensions refused the branch"));
    }
    let thread_id = session_file(&rpc.get("get_state").await?)?;
    Ok(Branch { thread_id, extra: extra.to_string() })
}

pub async fn compact(rpc: &Rpc, instructions: Option<String>) -> Result<Compaction> {
    let mut command = json!({"type": "compact"});
    if let Some(instructions) = instructions {
        command["customInstructions"] = instructions.into();
    }
    let (result, extra) = match rpc.call(command).await {
        Ok(result) => (Some(result), json!({})),
        Err(refusal) if NOTHING_TO_COMPACT.iter().any(|text| refusal.message.contains(text)) => {
            (None, json!({"response": refusal.message}))
        }
        Err(failure) => return Err(failure),
    };
    let (compacted, result) = (result.is_some(), result.unwrap_or_default());
    Ok(Compaction {
        compacted,
        summary: result["summary"].some_text(),
        tokens_before: result["tokensBefore"].as_u64(),
        estimated_tokens_after: result["estimatedTokensAfter"].as_u64(),
        extra: extra.to_string(),
    })
}

/// From the response to `get_session_stats`.
pub fn context(statistics: &Value) -> Context {
    let usage = &statistics["contextUsage"];
    Context::new(usage["tokens"].as_u64(), usage["contextWindow"].as_u64())
}

/// From the response to `get_state`.
pub fn session_file(state: &Value) -> Result<String> {
    state["sessionFile"].some_text().ok_or_else(|| Failure::malformed("Pi names no session file"))
}

pub fn empty_branch() -> Failure {
    Failure::invalid(
        "a Pi branch ends before its target message, so this one would be empty: \
         use targetKind \"turn\" to keep the first turn, or start a new thread",
    )
}

/// The user message before which the branch ends. `None` keeps the whole session.
async fn first_left_out(rpc: &Rpc, target: BranchTarget) -> Result<Option<String>> {
    let index = match target {
        BranchTarget::Latest => return Ok(None),
        BranchTarget::Turn(index) => index as usize,
        BranchTarget::Checkpoint(id) | BranchTarget::Message(id) => {
            return match branch_points(rpc).await?.iter().position(|point| point.target_id == id) {
                Some(0) => Err(empty_branch()),
                Some(_) => Ok(Some(id)),
                None => Err(Failure::invalid(format!(
                    "the session has no user message {id}: agent-context lists its branchPoints"
                ))),
            };
        }
        BranchTarget::Other(other) => {
            return Err(Failure::unsupported(format!("Pi cannot branch at a {}", other.name)));
        }
    };
    let points = branch_points(rpc).await?;
    if index >= points.len() {
        let turns = points.len();
        return Err(Failure::invalid(format!(
            "there is no turn {index}: the session has {turns}, counted from 0"
        )));
    }
    Ok(points.get(index + 1).map(|point| point.target_id.clone()))
}

async fn branch_points(rpc: &Rpc) -> Result<Vec<BranchPoint>> {
    let listed = rpc.get("get_fork_messages").await?;
    let point = |(message, turn_index): (&Value, u32)| BranchPoint {
        turn_index,
        target_id: message["entryId"].text().into(),
        text: excerpt(message["text"].text()),
    };
    Ok(listed["messages"].items().iter().zip(0..).map(point).collect())
}
