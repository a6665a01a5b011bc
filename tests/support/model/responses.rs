//! OpenAI's Responses API, streamed, as Codex uses it.
//!
//! A call is named `TOOL` or `NAMESPACE.TOOL`. One whose arguments are a string goes to a
//! free-form tool.

use std::io::{self, Write};

use serde_json::{Value, json};

use super::{Format, Message, text_of};
use crate::{Step, ToolCall, merged};

pub const FORMAT: Format = Format { path: "/responses", conversation, answer };

/// One answer is several items in a row.
fn conversation(body: &Value) -> Vec<Message> {
    let is_answer = |item: &Value| {
        let kind = item["type"].as_str().unwrap_or_default();
        item["role"] == "assistant" || kind == "reasoning" || kind.ends_with("_call")
    };
    let items = body["input"].as_array().map_or(&[][..], Vec::as_slice);
    items
        .chunk_by(|one, next| is_answer(one) && is_answer(next))
        .filter_map(|items| match &items[0] {
            item if is_answer(item) => Some(Message::Answer),
            item if item["role"] == "user" => Some(Message::User(text_of(&item["content"]))),
            _ => None,
        })
        .collect()
}

fn answer(step: &Step, serial: usize, output: &mut dyn Write) -> io::Result<()> {
    let mut send = |event: Value| output.write_all(format!("data: {event}\n\n").as_bytes());
    let id = format!("answer_{serial}");
    send(json!({"type": "response.created", "response": {"id": id}}))?;
    if let Some(reasoning) = &step.reasoning {
        let item = json!({"type": "reasoning", "id": format!("reasoning_{serial}"), "summary": []});
        send(json!({"type": "response.output_item.added", "item": item}))?;
        let summary = json!({"summary": [{"type": "summary_text", "text": reasoning}]});
        send(json!({"type": "response.output_item.done", "item": merged(item, summary)}))?;
    }
    if step.text.is_some() {
        let id = format!("message_{serial}");
        let item = json!({"type": "message", "role": "assistant", "id": id, "content": []});
        send(json!({"type": "response.output_item.added", "item": item}))?;
        for delta in step.deltas() {
            send(json!({"type": "response.output_text.delta", "delta": delta}))?;
        }
        let text: String = step.deltas().collect();
        let content = json!({"content": [{"type": "output_text", "text": text}]});
        send(json!({"type": "response.output_item.done", "item": merged(item, content)}))?;
    }
    for (index, call) in step.calls.iter().enumerate() {
        let item = call_item(call, &format!("call_{serial}_{index}"));
        send(json!({"type": "response.output_item.done", "item": item}))?;
    }
    let usage = json!({
        "input_tokens": 100,
        "input_tokens_details": {"cached_tokens": 40},
        "output_tokens": 10,
        "total_tokens": Step::TOKENS,
    });
    send(json!({"type": "response.completed", "response": {"id": id, "usage": usage}}))
}

fn call_item(ToolCall { name, arguments }: &ToolCall, id: &str) -> Value {
    if arguments.is_string() {
        return json!({"type": "custom_tool_call", "call_id": id, "name": name, "input": arguments});
    }
    let parts = name.split_once('.');
    json!({
        "type": "function_call",
        "call_id": id,
        "namespace": parts.map(|(namespace, _)| namespace),
        "name": parts.map_or(name.as_str(), |(_, name)| name),
        "arguments": arguments.to_string(),
    })
}
