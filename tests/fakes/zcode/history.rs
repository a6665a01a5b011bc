//! A session's messages: how they are shown, forked and compacted.

use std::fs;
use std::sync::Arc;

use serde_json::{Value, json};

use crate::session::Session;
use crate::store::{Kind, Message, Record};
use crate::turn::{Agent, Ending};
use crate::wire::{Fault, Reply};
use crate::{new_id, text};

/// The `messages` of a snapshot.
pub fn shown(record: &Record) -> Vec<Value> {
    let mut shown = Vec::new();
    for message in record.messages.iter().filter(|message| message.kind != Kind::ToolResult) {
        let role = if message.kind == Kind::Assistant { "assistant" } else { "user" };
        let mut info = json!({"messageId": message.id, "role": role});
        let mut parts = vec![json!({"type": "text", "text": message.text})];
        if message.kind == Kind::Synthetic {
            (info["synthetic"], info["visibility"]) = (json!(true), json!("model-only"));
        }
        if message.kind == Kind::Notice {
            (info["synthetic"], info["semantics"]) =
                (json!(true), json!({"kind": "timeline_event"}));
        }
        if message.kind == Kind::Summary {
            // Nothing else tells it from a prompt.
            info["semantics"] = json!({"kind": "compact_summary"});
            parts.push(json!({
                "type": "timeline", "timelineType": "context_compaction", "status": "completed",
                "summaryMessageId": message.id,
                "preCompactTokenCount": 110, "postCompactTokenCount": 10,
            }));
        }
        shown.push(json!({"info": info, "parts": parts}));
    }
    shown
}

/// Undoes the later edits in the parent's directory, without asking.
pub fn fork(session: &Session, target: &Value) -> Reply {
    session.require_idle()?;
    let mut child = session.state().record.clone();
    let mut result = json!({"parentSessionId": session.id, "response": "Forked"});
    let kept = match text(&target["kind"]) {
        "turn" => {
            let messages = child.messages.iter().enumerate();
            let starts = messages.filter(|(_, it)| matches!(it.kind, Kind::User | Kind::Notice));
            let mut bounds = starts.map(|(index, _)| index).chain([child.messages.len()]);
            let end = bounds.nth(target["turnIndex"].as_u64().unwrap_or(0) as usize + 1);
            end.ok_or_else(|| Fault::new(-32004, "Cannot resolve assistant message"))?
        }
        "message" => {
            let index = child.messages.iter().position(|m| target["messageId"] == *m.id);
            index.ok_or_else(|| Fault::new(-32603, "Message not found"))? + 1
        }
        _ => {
            let id = &target["checkpointId"];
            let found = child.checkpoints.iter().rfind(|found| id.is_null() || *id == *found.id);
            let found = found
                .ok_or_else(|| Fault::new(-32603, "No workspace checkpoint is available yet."))?;
            result["targetCheckpointId"] = json!(found.id);
            found.message
        }
    };
    while let Some(edit) = child.checkpoints.pop_if(|checkpoint| checkpoint.message >= kept) {
        let _ = match edit.before {
            Some(content) => fs::write(edit.path, content),
            None => fs::remove_file(edit.path),
        };
    }
    child.messages.truncate(kept);
    child.messages.push(Message::new(Kind::Notice, "Forked from another session"));
    (child.id, child.parent) = (new_id("sess"), Some(session.id.clone()));
    child.save();
    result["forkedSessionId"] = json!(child.id);
    result["targetMessageId"] = json!(child.messages[kept - 1].id);
    // The child stays loaded, without the parent's tool lists.
    result["snapshot"] = Session::load(child, &json!({}))?.full_snapshot();
    Ok(result)
}

pub fn compact(session: &Arc<Session>, instructions: &str) -> Reply {
    let request = format!("Summarize this. {instructions}");
    session.begin(move |session, abort| {
        match Agent::new(session, abort, None).ask_model("compact", &[], Some(&request)) {
            Ok(step) => {
                session.remember(Kind::Summary, &step.text.unwrap_or_default());
                "session_compacted"
            }
            Err(Ending::Cancelled) => "session_compact_cancelled",
            Err(_) => "session_compact_failed",
        }
    })?;
    session.announce("compact_started");
    let snapshot = session.snapshot(usize::MAX);
    Ok(json!({"response": "", "snapshot": snapshot, "compact": {"state": "accepted"}}))
}
