//! Seeded damage to what the agent said. The host's own commands stay as they were.

use fastrand::Rng;
use serde_json::{Value, json};

use super::script::{Act, Cue};
use crate::plugins::wit::{FailureCode, Frame, Product};
use crate::text;

const MAX_CHANGES: usize = 4;

#[derive(Clone, Copy)]
pub enum Damage {
    Truncated,
    Reordered,
    Duplicated,
    Mutated,
}

impl Damage {
    pub const ALL: [(&str, Self); 4] = [
        ("truncated", Self::Truncated),
        ("reordered", Self::Reordered),
        ("duplicated", Self::Duplicated),
        ("mutated", Self::Mutated),
    ];

    pub fn applied_to(self, cues: &[Cue], random: &mut Rng) -> Vec<Cue> {
        let mut cues = cues.to_vec();
        for _ in 0..random.usize(1..=MAX_CHANGES) {
            let of_agent = |at: &usize| matches!(cues[*at].act, Act::Frame(..) | Act::Complete(..));
            let places: Vec<_> = (0..cues.len()).filter(of_agent).collect();
            let Some(&at) = random.choice(&places) else { break };
            match self {
                Self::Truncated => match random.u8(..4) {
                    0 => cues.truncate(at),
                    1 => drop(cues.remove(at)),
                    _ => text_of(&mut cues[at].act).into_iter().for_each(|text| cut(text, random)),
                },
                Self::Reordered => {
                    let cue = cues.remove(at);
                    cues.insert(near(at, cues.len(), random), cue);
                }
                Self::Duplicated => cues.insert(near(at, cues.len(), random), cues[at].clone()),
                Self::Mutated => mutate(&mut cues[at].act, random),
            }
        }
        cues
    }
}

/// Mostly a neighbouring place, as in a race.
fn near(at: usize, last: usize, random: &mut Rng) -> usize {
    let reach = if random.bool() { 3 } else { last };
    random.usize(at.saturating_sub(reach)..=last.min(at + reach))
}

fn text_of(act: &mut Act) -> Option<&mut String> {
    match act {
        Act::Frame(_, Frame::Text(text)) | Act::Complete(_, Ok(Product::Text(text))) => Some(text),
        Act::Complete(_, Ok(Product::Response(response))) => Some(&mut response.body),
        _ => None,
    }
}

fn cut(text: &mut String, random: &mut Rng) {
    *text = text::page(text, 0, random.usize(..=text.chars().count())).0.into();
}

fn mutate(act: &mut Act, random: &mut Rng) {
    match (act, random.u8(..8)) {
        (Act::Frame(_, frame), 0) => {
            if let Frame::Text(text) = frame {
                cut(text, random);
                *frame = Frame::Oversized(std::mem::take(text));
            }
        }
        (Act::Complete(_, Ok(Product::Response(response))), 0) => {
            response.status = random.choice([204, 404, 500]).unwrap_or_default();
        }
        (Act::Complete(_, result), 1) if *result != Ok(Product::Done) => {
            *result = Err(FailureCode::Unavailable.failure("it broke"));
        }
        (act, _) => {
            let Some(text) = text_of(act) else { return };
            let mut value = serde_json::from_str(text).unwrap_or_default();
            replace_a_part(&mut value, random);
            *text = value.to_string();
        }
    }
}

fn replace_a_part(value: &mut Value, random: &mut Rng) {
    let goes_deeper = random.u8(..8) > 0;
    let part = match value {
        Value::Object(fields) if !fields.is_empty() && goes_deeper => {
            let name = random.choice(fields.keys()).cloned().unwrap_or_default();
            if random.u8(..6) == 0 {
                return drop(fields.remove(&name));
            }
            fields.get_mut(&name)
        }
        Value::Array(items) if goes_deeper => random.choice(items),
        _ => None,
    };
    if let Some(part) = part {
        return replace_a_part(part, random);
    }
    let awkward = [
        json!(null),
        json!(true),
        json!(0),
        json!(-1),
        json!(u64::MAX),
        json!(1e308),
        json!(""),
        json!("../.."),
        json!("é🙂\u{0}\n\u{1b}[0m".repeat(40)),
        json!([]),
        json!([null, [], {}]),
        json!({}),
    ];
    *value = random.choice(awkward).unwrap_or_default();
}
