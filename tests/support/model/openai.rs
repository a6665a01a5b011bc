//! OpenAI's chat completions, streamed.

use std::io::{self, Write};

use serde_json::{Value, json};

use super::{Format, Message, text_of};
use crate::{Step, merged};

pub const FORMAT: Format = Format { path: "/chat/completions", conversation, answer };

pub fn conversation(body: &Value) -> Vec<Message> {
    let messages = body["messages"].as_array().into_iter().flatten();
    messages
        .filter_map(|message| match message["role"].as_str()? {
            "user" => Some(Message::User(text_of(&message["content"]))),
            "assistant" => Some(Message::Answer),
            _ => None,
        })
        .collect()
}

fn answer(step: &Step, serial: usize, output: &mut dyn Write) -> io::Result<()> {
    let mut send = |chunk: Value| {
        let id = format!("answer_{serial}");
        let common = json!({"id": id, "object": "chat.completion.chunk", "model": "scripted"});
        output.write_all(format!("data: {}\n\n", merged(common, chunk)).as_bytes())
    };
    let delta = |delta: Value| json!({"choices": [{"index": 0, "delta": delta}]});

    send(delta(json!({"role": "assistant"})))?;
    if let Some(reasoning) = &step.reasoning {
        send(delta(json!({"reasoning_content": reasoning})))?;
    }
    for text in step.deltas() {
        send(delta(json!({"content": text})))?;
    }
    for (index, call) in step.calls.iter().enumerate() {
        send(delta(json!({"tool_calls": [{
            "index": index,
            "id": format!("call_{serial}_{index}"),
            "type": "function",
            "function": {"name": call.name, "arguments": call.arguments.to_string()},
        }]})))?;
    }
    let reason = if step.calls.is_empty() { "stop" } else { "tool_calls" };
    let prompt_tokens = step.prompt_tokens.unwrap_or(100);
    send(json!({
        "choices": [{"index": 0, "delta": {}, "finish_reason": reason}],
        "usage": {
            "prompt_tokens": prompt_tokens,
            "prompt_tokens_details": {"cached_tokens": 40},
            "completion_tokens": 10,
            "total_tokens": prompt_tokens + 10,
        },
    }))?;
    output.write_all(b"data: [DONE]\n\n")
}
