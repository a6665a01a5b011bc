//! OpenAI's Responses API, streamed, as Codex uses it.
//!
//! A call is named `NAMESPACE.TOOL`. One whose arguments are a string goes to a free-form tool.

use std::io::{self, Write};

use serde_json::{Value, json};

use super::{Format, Message, text_of};
use crate::{Step, ToolCall};

pub const FORMAT: Format = Format { path: "/responses", conversation, answer };

/// A step has either text or one call here.
fn conversation(body: &Value) -> Vec<Message> {
    let items = body["input"].as_array().into_iter().flatten();
    items
        .filter_map(|item| match (item["type"].as_str()?, item["role"].as_str()) {
            ("message", Some("user")) => Some(Message::User(text_of(&item["content"]))),
            ("message", Some("assistant")) | ("function_call" | "custom_tool_call", _) => {
                Some(Message::Answer)
            }
            _ => None,
        })
        .collect()
}

fn answer(step: &Step, serial: usize, output: &mut dyn Write) -> io::Result<()> {
    let item = match step.calls.first() {
        Some(call) => call_item(call, &format!("call_{serial}")),
        None => json!({
            "type": "message",
            "role": "assistant",
            "id": format!("message_{serial}"),
            "content": [{"type": "output_text", "text": step.deltas().collect::<String>()}],
        }),
    };
    let usage = json!({"input_tokens": 100, "output_tokens": 10, "total_tokens": Step::TOKENS});
    let id = format!("answer_{serial}");
    let events = [
        json!({"type": "response.created", "response": {"id": id}}),
        json!({"type": "response.output_item.done", "item": item}),
        json!({"type": "response.completed", "response": {"id": id, "usage": usage}}),
    ];
    events.iter().try_for_each(|event| output.write_all(format!("data: {event}\n\n").as_bytes()))
}

fn call_item(ToolCall { name, arguments }: &ToolCall, id: &str) -> Value {
    if arguments.is_string() {
        return json!({"type": "custom_tool_call", "call_id": id, "name": name, "input": arguments});
    }
    let (namespace, name) = name.split_once('.').expect("a call names its namespace");
    json!({
        "type": "function_call",
        "call_id": id,
        "namespace": namespace,
        "name": name,
        "arguments": arguments.to_string(),
    })
}
