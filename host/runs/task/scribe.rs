//! Makes the entries of a run's transcript from what passes through its life.

use std::collections::HashMap;

use crate::journal::transcript::{Entry, Kind};
use crate::plugins::wit;
use crate::record::{Fact, ThreadSettings};
use crate::runs::life::{Done, Event};
use crate::secrets::Secrets;
use crate::text;

const MAX_TRANSCRIPT_BYTES: usize = 16 << 20;
/// What an entry costs besides its text.
const ENTRY_BYTES: usize = 64;
const MAX_OPEN_CALLS: usize = 1024;
const MAX_TITLE_CHARS: usize = 200;

#[derive(Default)]
pub struct Scribe {
    secrets: Option<Secrets>,
    bytes: usize,
    /// Each call's name and, until its arguments are written, its summary.
    calls: HashMap<String, (String, Option<String>)>,
    last_message: String,
}

impl Scribe {
    pub fn learn(&mut self, secrets: Secrets) {
        self.secrets = Some(secrets);
    }

    pub fn entry_for(
        &mut self,
        at_ms: u64,
        event: &Event,
        settings: &ThreadSettings,
    ) -> Option<Entry> {
        let ran = |command: &Option<String>, code: &Option<i32>| {
            let code = code.map_or("a signal".into(), |code| format!("exit code {code}"));
            format!("({code}) {}", command.as_deref().unwrap_or_default())
        };
        match event {
            Event::Agent(wit::Event::Message(text)) => self.message(at_ms, text),
            Event::Done(Done::Answered(answer)) => {
                let text = answer.text.as_ref().filter(|text| **text != self.last_message)?;
                self.message(at_ms, text)
            }
            Event::Agent(wit::Event::ToolStarted(call)) if self.calls.len() < MAX_OPEN_CALLS => {
                let summary = Some(call.summary.clone().unwrap_or_default());
                self.calls.entry(call.id.clone()).or_insert((call.name.clone(), summary));
                None
            }
            // An adapter that reports no arguments still shows that the tool was called.
            Event::Agent(wit::Event::ToolEnded(result)) => {
                let (name, summary) = self.calls.get_mut(&result.id)?;
                let (name, summary) = (name.clone(), summary.take()?);
                self.calls.remove(&result.id);
                self.entry(at_ms, Kind::ToolCall, &name, &summary)
            }
            Event::Report(wit::Report::ToolInput(input)) => {
                self.calls.entry(input.id.clone()).and_modify(|(_, summary)| *summary = None);
                self.entry(at_ms, Kind::ToolCall, &input.name, &input.arguments)
            }
            Event::Report(wit::Report::ToolOutput(output)) => {
                let (name, _) = self.calls.remove(&output.id).unwrap_or_default();
                let title = if output.failed { format!("(failed) {name}") } else { name };
                self.entry(at_ms, Kind::ToolOutput, &title, &output.text)
            }
            Event::Report(wit::Report::Reasoning(text)) => {
                self.entry(at_ms, Kind::Reasoning, "", text)
            }
            Event::Steered(text) => self.entry(at_ms, Kind::Prompt, "(steer)", text),
            Event::Fact(Fact::SetUp { exit_code, output }) => {
                self.entry(at_ms, Kind::Setup, &ran(&settings.setup, exit_code), output)
            }
            Event::Fact(Fact::Checked { exit_code, output, .. }) => {
                self.entry(at_ms, Kind::Check, &ran(&settings.check, exit_code), output)
            }
            _ => None,
        }
    }

    pub fn prompt(&mut self, at_ms: u64, text: &str) -> Option<Entry> {
        self.last_message.clear();
        self.entry(at_ms, Kind::Prompt, "", text)
    }

    fn message(&mut self, at_ms: u64, text: &str) -> Option<Entry> {
        text.clone_into(&mut self.last_message);
        self.entry(at_ms, Kind::Message, "", text)
    }

    fn entry(&mut self, at_ms: u64, kind: Kind, title: &str, text: &str) -> Option<Entry> {
        if self.bytes > MAX_TRANSCRIPT_BYTES {
            return None;
        }
        self.bytes += ENTRY_BYTES + text.len();
        if self.bytes > MAX_TRANSCRIPT_BYTES {
            let text = format!(
                "The transcript ends here, at its limit of {} MiB.",
                MAX_TRANSCRIPT_BYTES >> 20
            );
            return Some(Entry { at_ms, kind: Kind::Notice, title: String::new(), text });
        }
        let secrets = self.secrets.get_or_insert_with(Secrets::of_environment);
        let title = text::clip(&secrets.mask(title), MAX_TITLE_CHARS);
        Some(Entry { at_ms, kind, title, text: secrets.mask(text) })
    }
}
