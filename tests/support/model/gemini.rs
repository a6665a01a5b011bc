//! Google's `streamGenerateContent`.

use std::io::{self, Write};

use serde_json::{Value, json};

use super::{Format, Message, text_of};
use crate::Step;

pub const FORMAT: Format = Format { path: ":streamGenerateContent", conversation, answer };

fn conversation(body: &Value) -> Vec<Message> {
    let contents = body["contents"].as_array().into_iter().flatten();
    contents
        .map(|content| match content["role"] == "model" {
            true => Message::Answer,
            false => Message::User(text_of(&content["parts"])),
        })
        .collect()
}

fn answer(step: &Step, _serial: usize, output: &mut dyn Write) -> io::Result<()> {
    let thoughts = step.reasoning.iter().map(|text| json!({"text": text, "thought": true}));
    let texts = step.deltas().map(|text| json!({"text": text}));
    let calls = step.calls.iter();
    let calls =
        calls.map(|call| json!({"functionCall": {"name": call.name, "args": call.arguments}}));
    let parts: Vec<Value> = thoughts.chain(texts).chain(calls).collect();
    let chunk = json!({
        "candidates": [{"content": {"role": "model", "parts": parts}, "finishReason": "STOP"}],
        "usageMetadata": {
            "promptTokenCount": 100,
            "cachedContentTokenCount": 40,
            "candidatesTokenCount": 10,
            "totalTokenCount": Step::TOKENS,
        },
    });
    output.write_all(format!("data: {chunk}\n\n").as_bytes())
}
