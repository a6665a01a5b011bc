//! Keeps what a backend or an adapter supplies from swelling a reply.

use serde_json::{Map, Value};

use super::MAX_LISTED;
use crate::text;

const MAX_STRING_CHARS: usize = 1200;
const MAX_KEY_CHARS: usize = 64;
const MAX_DEPTH: usize = 8;
/// About the size of one value's JSON. What comes after it is left out.
const MAX_BYTES: usize = 8192;

pub type Object = Map<String, Value>;

/// The JSON in one of the WIT's text fields, or null.
pub fn parse(json: &str) -> Value {
    serde_json::from_str(json).unwrap_or_default()
}

pub fn bounded(value: Value) -> Value {
    cut(value, MAX_DEPTH, &mut { MAX_BYTES })
}

/// An object's fields, without those that are null. Anything else gives none.
pub fn bounded_object(value: Value) -> Object {
    let Value::Object(mut fields) = bounded(value) else { return Map::new() };
    fields.retain(|_, value| !value.is_null());
    fields
}

fn cut(value: Value, depth: usize, room: &mut usize) -> Value {
    const BYTES_OF_A_SCALAR: usize = 16;
    let spend = |room: &mut usize, bytes: usize| *room = room.saturating_sub(bytes);
    spend(room, BYTES_OF_A_SCALAR);
    match value {
        Value::Array(_) | Value::Object(_) if depth == 0 => Value::Null,
        Value::String(long) => {
            let short = text::clip(&long, MAX_STRING_CHARS);
            spend(room, short.len());
            short.into()
        }
        Value::Array(items) => {
            let items = items.into_iter().take(MAX_LISTED);
            items.map_while(|item| (*room > 0).then(|| cut(item, depth - 1, room))).collect()
        }
        Value::Object(fields) => {
            let cut_field = |(key, value): (String, Value)| {
                let key = text::clip(&key, MAX_KEY_CHARS);
                spend(room, key.len());
                (*room > 0).then(|| (key, cut(value, depth - 1, room)))
            };
            Value::Object(fields.into_iter().map_while(cut_field).collect())
        }
        scalar => scalar,
    }
}
