//! What survives a restart: one file for each session that has had an input.

use std::fs::{self, File};
use std::io::Write;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::providers::Model;
use crate::{home, new_id, now_ms};

#[derive(Clone, Default, Deserialize, Serialize)]
pub struct Record {
    pub id: String,
    pub parent: Option<String>,
    pub cwd: String,
    pub mode: String,
    pub model: Option<Model>,
    pub level: Option<String>,
    pub messages: Vec<Message>,
    pub checkpoints: Vec<Checkpoint>,
    pub goal: Option<Value>,
    pub requests: u64,
    pub updated_at: u64,
}

#[derive(Clone, Deserialize, Serialize)]
pub struct Message {
    pub id: String,
    pub kind: Kind,
    pub text: String,
}

#[derive(Clone, Copy, Deserialize, PartialEq, Serialize)]
pub enum Kind {
    User,
    /// What ZCode tells the model in the user's name.
    Synthetic,
    /// What a fork shows of its origin. ZCode counts it as a turn.
    Notice,
    /// It replaces all the messages before it.
    Summary,
    Assistant,
    ToolResult,
}

/// A file as it was before an edit.
#[derive(Clone, Deserialize, Serialize)]
pub struct Checkpoint {
    pub id: String,
    /// The index of the message that made the edit.
    pub message: usize,
    pub path: PathBuf,
    pub before: Option<String>,
}

impl Message {
    pub fn new(kind: Kind, text: &str) -> Self {
        Self { id: new_id("msg"), kind, text: text.into() }
    }
}

impl Record {
    pub fn save(&mut self) {
        if self.messages.is_empty() && self.goal.is_none() {
            return;
        }
        self.updated_at = now_ms();
        let (path, draft) = (folder("db").join(&self.id), folder("db").join(new_id(".draft")));
        fs::write(&draft, json!(self).to_string()).expect("the database is writable");
        fs::rename(draft, path).expect("the database is writable");
    }

    /// Its entry in `session/list`, whose `status` and `mode` are placeholders.
    pub fn info(&self) -> Value {
        let title = self.messages.first().map_or("", |message| &message.text);
        let mut info = json!({
            "sessionId": self.id,
            "workspace": {"workspacePath": self.cwd, "workspaceKey": self.cwd},
            "sessionKind": if self.parent.is_some() { "fork" } else { "interactive" },
            "title": format!("{title:.60}"),
            "mode": "build",
            "status": "idle",
            "createdAt": 1,
            "updatedAt": self.updated_at,
        });
        if let Some(parent) = &self.parent {
            info["parentSessionId"] = json!(parent);
        }
        info
    }
}

/// Newest first.
pub fn all() -> Vec<Record> {
    let entries = fs::read_dir(folder("db")).expect("the database is readable").flatten();
    let files = entries.filter(|entry| entry.file_name().as_encoded_bytes().starts_with(b"sess"));
    let read = |entry: fs::DirEntry| serde_json::from_slice(&fs::read(entry.path()).ok()?).ok();
    let mut records: Vec<Record> = files.filter_map(read).collect();
    records.sort_by_key(|record| std::cmp::Reverse(record.updated_at));
    records
}

pub fn log(name: &str, line: &str) {
    let file = File::options().create(true).append(true).open(folder("log").join(name));
    let written = file.and_then(|mut file| file.write_all(format!("{line}\n").as_bytes()));
    written.expect("the log is writable");
}

fn folder(name: &str) -> PathBuf {
    let path = home().join(".zcode/cli").join(name);
    fs::create_dir_all(&path).expect("ZCode's folder is writable");
    path
}
