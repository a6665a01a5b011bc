//! What is known of a tool call. Each update of the agent tells only what has changed.

use adapter_sdk::json::RawValue;
use adapter_sdk::text::{clip, ends, excerpt};
use adapter_sdk::{Access, json};
use serde::Deserialize;

use crate::wire::CallUpdate;

const NAME_CHARACTERS: usize = 80;
/// How much of a call's output is kept until it ends.
const MAX_OUTPUT_BYTES: usize = 60 << 10;

#[derive(Default)]
pub struct Call {
    pub name: String,
    pub title: String,
    pub output: String,
    /// The arguments, until they have been reported.
    pub unreported_input: Option<Box<RawValue>>,
    pub was_reported: bool,
    pub was_asked: bool,
    kind: String,
    paths: Vec<String>,
    command: Option<String>,
    /// Where the arguments say that it reads.
    searched: Vec<String>,
}

/// The arguments that say what a call touches, under the names that agents give them.
#[derive(Default, Deserialize)]
struct Subject {
    command: Option<Box<RawValue>>,
    path: Option<Box<RawValue>>,
    file_path: Option<Box<RawValue>>,
    dir_path: Option<Box<RawValue>>,
    pattern: Option<Box<RawValue>>,
}

impl Call {
    pub fn new(update: &CallUpdate) -> Self {
        // Without a `name`, a first title of one word is the tool's name. A longer one describes
        // this call alone.
        let title = update.title.as_ref().filter(|title| !title.contains([' ', '/']));
        let names = [update.name.as_ref(), title, update.kind.as_ref()];
        let name = names.into_iter().flatten().find(|name| !name.is_empty());
        Self { name: clip(name.map_or("tool", |name| name), NAME_CHARACTERS), ..Self::default() }
    }

    pub fn add(&mut self, update: CallUpdate) {
        if let Some(title) = update.title.filter(|title| !title.is_empty()) {
            self.title = title;
        }
        // A request to leave the project comes as `other`, whatever the call does there.
        if let Some(kind) = update.kind.filter(|kind| kind != "other") {
            self.kind = kind;
        }
        let parts = || update.locations.iter().chain(&update.content).flatten();
        let mut paths: Vec<String> = parts().filter_map(|part| part.path.clone()).collect();
        paths.retain(|path| !path.is_empty());
        paths.sort();
        paths.dedup();
        if !paths.is_empty() {
            self.paths = paths;
        }
        let texts: Vec<&str> =
            parts().filter_map(|it| it.content.as_ref()?.text.as_deref()).collect();
        match update.raw_output {
            _ if !texts.is_empty() => self.output = ends(&texts.join("\n"), MAX_OUTPUT_BYTES),
            Some(raw) if self.output.is_empty() => self.output = ends(raw.get(), MAX_OUTPUT_BYTES),
            _ => {}
        }
        if let Some(input) = update.raw_input.filter(|input| input.get() != "{}") {
            self.take_subject(json::parse(input.get()).unwrap_or_default());
            self.unreported_input = Some(input).filter(|_| !self.was_reported);
        }
    }

    pub fn summary(&self) -> Option<String> {
        let summary = self.command.as_ref().or(self.paths.first()).unwrap_or(&self.title);
        (*summary != self.name).then(|| excerpt(summary))
    }

    /// Whether the agent itself says that this changes files or runs a command.
    pub fn is_change(&self) -> bool {
        matches!(self.kind.as_str(), "edit" | "delete" | "move" | "execute")
    }

    pub fn access(&self, home: &str, read_only_tools: &[String]) -> Access {
        let expand = |path: &String| match path.strip_prefix('~') {
            Some(rest) if rest.is_empty() || rest.starts_with('/') => format!("{home}{rest}"),
            _ => path.clone(),
        };
        let reads = matches!(self.kind.as_str(), "read" | "search");
        let named = if reads && self.paths.is_empty() { &self.searched } else { &self.paths };
        let paths: Vec<String> = named.iter().map(expand).collect();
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

    fn take_subject(&mut self, subject: Subject) {
        let string = |raw: Option<Box<RawValue>>| json::parse::<String>(raw?.get());
        // It is a line, or a list of words.
        if let Some(command) = subject.command {
            self.command = Some(json::parse(command.get()).unwrap_or_else(|| command.get().into()));
        }
        // A pattern such as `/etc/*` names a folder, and `/api/.*` does not.
        let is_glob = |pattern: &String| pattern.starts_with('/') && pattern[1..].contains("/*");
        let places = [subject.path, subject.file_path, subject.dir_path].map(string);
        self.searched = places.into_iter().flatten().filter(|path| !path.is_empty()).collect();
        self.searched.extend(string(subject.pattern).filter(is_glob));
    }
}
