//! Anthropic's Messages API, streamed, as Claude Code uses it.

use std::io::{self, Write};

use serde_json::{Value, json};

use super::{Format, Message, text_of};
use crate::Step;

pub const FORMAT: Format = Format { path: "/messages", conversation, answer };

/// How Claude Code begins its request for a summary, which offers the usual tools.
const COMPACTION: &str = "Respond with TEXT ONLY";

/// What is said in mid-turn comes as a `system` message.
fn conversation(body: &Value) -> Vec<Message> {
    let messages = body["messages"].as_array().into_iter().flatten();
    messages
        .map(|message| match text_of(&message["content"]) {
            _ if message["role"] == "assistant" => Message::Answer,
            text if text.contains(COMPACTION) => Message::Summarize,
            text => Message::User(text),
        })
        .collect()
}

fn answer(step: &Step, serial: usize, output: &mut dyn Write) -> io::Result<()> {
    let mut send = |event: Value| {
        let name = event["type"].as_str().unwrap_or_default();
        output.write_all(format!("event: {name}\ndata: {event}\n\n").as_bytes())
    };
    send(json!({"type": "message_start", "message": {
        "id": format!("msg_{serial}"),
        "type": "message",
        "role": "assistant",
        "model": "scripted",
        "content": [],
        "usage": {"input_tokens": 60, "cache_read_input_tokens": 40, "output_tokens": 0},
    }}))?;
    for (index, (block, deltas)) in blocks(step, serial).into_iter().enumerate() {
        send(json!({"type": "content_block_start", "index": index, "content_block": block}))?;
        for delta in deltas {
            send(json!({"type": "content_block_delta", "index": index, "delta": delta}))?;
        }
        send(json!({"type": "content_block_stop", "index": index}))?;
    }
    let delta = json!({"stop_reason": if step.calls.is_empty() { "end_turn" } else { "tool_use" }});
    send(json!({"type": "message_delta", "delta": delta, "usage": {"output_tokens": 10}}))?;
    send(json!({"type": "message_stop"}))
}

/// Each block as it starts, with its deltas.
fn blocks(step: &Step, serial: usize) -> Vec<(Value, Vec<Value>)> {
    let thinking = step.reasoning.iter().map(|reasoning| {
        let deltas = vec![
            json!({"type": "thinking_delta", "thinking": reasoning}),
            json!({"type": "signature_delta", "signature": "signed"}),
        ];
        (json!({"type": "thinking", "thinking": ""}), deltas)
    });
    let text = step.text.iter().map(|_| {
        let deltas = step.deltas().map(|text| json!({"type": "text_delta", "text": text}));
        (json!({"type": "text", "text": ""}), deltas.collect())
    });
    let calls = step.calls.iter().enumerate().map(|(index, call)| {
        let id = format!("toolu_{serial}_{index}");
        let delta = json!({"type": "input_json_delta", "partial_json": call.arguments.to_string()});
        (json!({"type": "tool_use", "id": id, "name": call.name, "input": {}}), vec![delta])
    });
    thinking.chain(text).chain(calls).collect()
}
