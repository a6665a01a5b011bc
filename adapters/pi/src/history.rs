//! Describes, branches and compacts the session that Pi has open.

use adapter_sdk::text::excerpt;
use adapter_sdk::{
    Branch, BranchPoint, BranchTarget, Compaction, Failure, Inspection, Result, json,
};
use serde::Deserialize;

use crate::rpc::Rpc;
use crate::wire::{Compacted, SessionState, Statistics};

/// How Pi says that there is nothing to shorten.
const NOTHING_TO_COMPACT: [&str; 2] = ["Nothing to compact", "Already compacted"];

#[derive(Deserialize)]
struct Forked {
    #[serde(default)]
    cancelled: bool,
}

#[derive(Deserialize)]
struct ForkMessages {
    messages: Vec<ForkMessage>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ForkMessage {
    entry_id: String,
    text: String,
}

pub async fn inspect(rpc: &Rpc) -> Result<Inspection> {
    let (state, statistics) = (rpc.get("get_state"), rpc.get("get_session_stats"));
    let branch_points = branch_points(rpc).await?;
    let (state, statistics): (SessionState, Statistics) = (state.await?, statistics.await?);
    let tokens = &statistics.tokens;
    let session_usage = json!({
        "totalTokens": tokens.get("total"),
        "inputTokens": tokens.get("input"),
        "outputTokens": tokens.get("output"),
        "cacheReadTokens": tokens.get("cacheRead"),
        "cacheWriteTokens": tokens.get("cacheWrite"),
        "costUsd": statistics.cost,
    });
    Ok(Inspection {
        context: statistics.context(),
        message_count: state.message_count,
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
    if rpc.call::<Forked>(command).await?.cancelled {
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
    let (result, extra) = match rpc.call::<Compacted>(command).await {
        Ok(result) => (Some(result), json!({})),
        Err(refusal) if NOTHING_TO_COMPACT.iter().any(|text| refusal.message.contains(text)) => {
            (None, json!({"response": refusal.message}))
        }
        Err(failure) => return Err(failure),
    };
    let (compacted, result) = (result.is_some(), result.unwrap_or_default());
    Ok(Compaction {
        compacted,
        summary: result.summary,
        tokens_before: result.tokens_before,
        estimated_tokens_after: result.estimated_tokens_after,
        extra: extra.to_string(),
    })
}

pub fn session_file(state: &SessionState) -> Result<String> {
    state.session_file.clone().ok_or_else(|| Failure::malformed("Pi names no session file"))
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
    let listed: ForkMessages = rpc.get("get_fork_messages").await?;
    let point = |(message, turn_index): (ForkMessage, u32)| BranchPoint {
        turn_index,
        target_id: message.entry_id,
        text: excerpt(&message.text),
    };
    Ok(listed.messages.into_iter().zip(0..).map(point).collect())
}
