//! A run's whole conversation, as it is stored and as it is read.

use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Entry {
    pub at_ms: u64,
    pub kind: Kind,
    /// The tool or the command, and how it ended.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub title: String,
    pub text: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    Prompt,
    Reasoning,
    Message,
    ToolCall,
    ToolOutput,
    Setup,
    Check,
    /// The transcript's own remark, that it is cut.
    Notice,
}

/// It only grows at its end, so that an offset stays good.
pub fn render(entries: &[Entry]) -> String {
    entries.iter().map(Entry::to_string).collect()
}

impl fmt::Display for Entry {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let heading = format!("## {} {}", crate::text::word(&self.kind), self.title);
        write!(out, "{}\n{}\n\n", heading.trim_end(), self.text.trim_end())
    }
}
