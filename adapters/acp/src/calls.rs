//! What is known of a tool call. Each update of the agent tells only what has changed.

use adapter_sdk::json::Lenient;
use adapter_sdk::{Access, Value};

const NAME_CHARACTERS: usize = 80;
const SUMMARY_CHARACTERS: usize = 300;

#[derive(Clone, Default)]
pub struct Call {
    pub name: String,
    pub title: String,
    kind: String,
    paths: Vec<String>,
    command: Option<String>,
}

impl Call {
    pub fn new(update: &Value) -> Self {
        // Without a `name`, a first title of one word is the tool's name. A longer one describes
        // this call alone.
        let title = update["title"].some_text().filter(|title| !title.contains([' ', '/']));
        let name = update["name"].some_text().or(title).or(update["kind"].some_text());
        let name = name.as_deref().unwrap_or("tool").chars().take(NAME_CHARACTERS).collect();
        let mut call = Self { name, ..Self::default() };
        call.add(update);
        call
    }

    pub fn add(&mut self, update: &Value) {
        if let Some(title) = update["title"].some_text() {
            self.title = title;
        }
        // A request to leave the project comes as `other`, whatever the call does there.
        if let Some(kind) = update["kind"].some_text().filter(|kind| kind != "other") {
            self.kind = kind;
        }
        let located = update["locations"].items().iter().chain(update["content"].items());
        let mut paths: Vec<String> = located.filter_map(|item| item["path"].some_text()).collect();
        paths.sort();
        paths.dedup();
        if !paths.is_empty() {
            self.paths = paths;
        }
        match &update["rawInput"]["command"] {
            Value::String(command) => self.command = Some(command.clone()),
            words @ Value::Array(_) => self.command = Some(words.to_string()),
            _ => {}
        }
    }

    pub fn summary(&self) -> Option<String> {
        let summary = self.command.as_ref().or(self.paths.first()).unwrap_or(&self.title);
        (*summary != self.name).then(|| summary.chars().take(SUMMARY_CHARACTERS).collect())
    }

    pub fn access(&self, home: &str, read_only_tools: &[String]) -> Access {
        let expand = |path: &String| match path.strip_prefix('~') {
            Some(rest) if rest.is_empty() || rest.starts_with('/') => format!("{home}{rest}"),
            _ => path.clone(),
        };
        let paths: Vec<String> = self.paths.iter().map(expand).collect();
        let command = || self.command.clone().unwrap_or_else(|| self.title.clone());
        match (self.kind.as_str(), paths.is_empty()) {
            ("execute", _) => Access::Execute(command()),
            ("read" | "search", false) => Access::Read(paths),
            // Whatever else names a file may change it.
            (_, false) => Access::Write(paths),
            // A change to no stated place is as unconfined as a command.
            ("edit" | "delete" | "move", true) => Access::Execute(command()),
            ("read" | "search" | "think", true) => Access::Tool(true),
            (_, true) => Access::Tool(
                [&self.name, &self.title].iter().any(|name| read_only_tools.contains(name)),
            ),
        }
    }
}
