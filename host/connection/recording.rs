//! Writes a connection's conversation to a file, so that it can be replayed with no agent.
//!
//! The file is lines of JSON: a [`Header`], then a [`Step`] for each call of the adapter.

use std::collections::HashSet;
use std::fs::File;
use std::io::Write;
use std::path::Path;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::plugins::manifest::Manifest;
use crate::plugins::wasm::PlacedNote;
use crate::plugins::wit::{
    Detail, Effect, Environment, Input, Operation, Product, Request, Wrapper,
};
use crate::secrets::{MASK, Secrets};
use crate::{clock, private};

pub const FORMAT: u32 = 1;
pub const MAX_RECORDING_BYTES: usize = 512 << 20;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Header {
    pub format: u32,
    pub adapter: String,
    pub adapter_version: String,
    pub environment: Environment,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub wrapper: Option<Wrapper>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Step {
    pub now_ms: u64,
    pub input: Input,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub detail: Option<Detail>,
    /// `None` if the adapter faulted.
    pub effects: Option<Vec<Effect>>,
    pub notes: Option<Vec<PlacedNote>>,
}

pub(super) struct Recorder {
    file: File,
    written_bytes: usize,
    /// Requests whose responses hold keys.
    confidential: HashSet<u64>,
}

impl Recorder {
    pub fn create(
        directory: &Path,
        manifest: &Manifest,
        environment: &Environment,
        wrapper: Option<Wrapper>,
        secrets: &mut Secrets,
    ) -> Result<Self> {
        let name =
            format!("{}-{}-{}.jsonl", environment.backend, clock::now_ms(), environment.nonce);
        let file = private::append(&directory.join(name))?;
        let mut recorder = Self { file, written_bytes: 0, confidential: HashSet::new() };
        let (adapter, adapter_version) = (manifest.name.clone(), manifest.version.clone());
        let environment = environment.clone();
        let header = Header { format: FORMAT, adapter, adapter_version, environment, wrapper };
        recorder.write(&header, secrets)?;
        Ok(recorder)
    }

    pub fn record(&mut self, mut step: Step, secrets: &mut Secrets) -> Result<()> {
        if let Input::Completed((id, outcome)) = &mut step.input
            && self.confidential.remove(id)
            && let Ok(Product::Response(response)) = outcome
        {
            let mut body = serde_json::from_str(&response.body).unwrap_or_default();
            secrets.mask_value(&mut body);
            blank(&mut body);
            response.body = body.to_string();
        }
        for effect in step.effects.iter().flatten() {
            if let Effect::Request(Request { id, operation: Operation::Http(request) }) = effect
                && request.confidential
            {
                self.confidential.insert(*id);
            }
        }
        self.write(&step, secrets)
    }

    fn write(&mut self, line: &impl Serialize, secrets: &mut Secrets) -> Result<()> {
        let line = format!("{}\n", masked(line, secrets)?);
        self.written_bytes += line.len();
        ensure!(
            self.written_bytes <= MAX_RECORDING_BYTES,
            "it is over {} MiB",
            MAX_RECORDING_BYTES >> 20
        );
        Ok(self.file.write_all(line.as_bytes())?)
    }
}

/// A line, or a part of one, as a recording holds it.
pub fn masked(part: &impl Serialize, secrets: &mut Secrets) -> Result<Value> {
    let mut part = serde_json::to_value(part)?;
    // Twice, as a key can appear before the name that gives it away.
    if secrets.mask_value(&mut part) {
        secrets.mask_value(&mut part);
    }
    Ok(part)
}

/// Leaves the shape, the numbers and the ids.
fn blank(value: &mut Value) {
    match value {
        Value::String(text) => *text = MASK.into(),
        Value::Array(items) => items.iter_mut().for_each(blank),
        Value::Object(fields) => {
            let others =
                fields.iter_mut().filter(|(name, value)| !(*name == "id" && value.is_string()));
            others.for_each(|(_, value)| blank(value));
        }
        Value::Null | Value::Bool(_) | Value::Number(_) => {}
    }
}
