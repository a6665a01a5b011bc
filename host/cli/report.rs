//! The parts of one run's description, which `run`, `show`, `logs` and `top` share.

use serde_json::Value;

use super::terminal::{Line, Span, Tone};
use super::words;
use crate::leases::Blocker;
use crate::record::{Event, Record};
use crate::text;

/// Ids that only a program has use for, and what the line says in another way.
const UNSHOWN_DETAILS: [&str; 4] = ["toolCallId", "requestId", "chars", "isError"];

pub fn headline(record: &Record) -> Line {
    let name = Tone::Strong.of(words::name(record));
    let rest = format!(" on {}: {}", record.terms.backend, words::spending(record));
    vec![name, Tone::Plain.of(" "), words::status(record), Tone::Plain.of(rest)]
}

pub fn field(name: &str, value: Span) -> Line {
    vec![Tone::Faint.of(format!("{name:<9} ")), value]
}

pub fn directory(record: &Record) -> Line {
    let access = if record.read_only { "read-only" } else { "writable" };
    let sandbox = if record.terms.sandbox { ", in the sandbox" } else { "" };
    let directory = words::path(&record.terms.cwd);
    field("directory", Tone::Plain.of(format!("{directory} ({access}{sandbox})")))
}

pub fn branch(record: &Record) -> Option<Line> {
    Some(field("branch", Tone::Plain.of(&record.terms.worktree.as_ref()?.branch)))
}

pub fn thread(record: &Record) -> Option<Line> {
    Some(field("thread", Tone::Plain.of(record.thread_id.as_ref()?)))
}

/// What holds the run up, and what went wrong.
pub fn troubles(record: &Record, blockers: &[Blocker]) -> Vec<Line> {
    let waits = blockers.iter().map(|blocker| {
        let (id, key) = (words::short_id(&blocker.run_id), words::path(&blocker.key));
        let verb = if blocker.waiting { "asked first for" } else { "holds" };
        ("waits for", Tone::Plain, format!("{id}, which {verb} {key}"))
    });
    let asks = record.pending_requests.iter();
    let asks =
        asks.map(|asked| ("asks", Tone::Warning, format!("{}: {}", asked.tool, asked.summary)));
    let warnings = record.warnings.iter().map(|text| ("warning", Tone::Warning, text.clone()));
    let error = record.error.iter().map(|text| ("error", Tone::Bad, text.clone()));
    let mut lines = Vec::new();
    for (mut name, tone, text) in waits.chain(asks).chain(warnings).chain(error) {
        lines.extend(text.lines().map(|line| field(std::mem::take(&mut name), tone.of(line))));
    }
    lines
}

pub fn changes(record: &Record) -> Vec<Line> {
    let Some(changes) = &record.changes else { return Vec::new() };
    let lines = changes.files.iter().map(|file| {
        let from = file.previous_path.as_ref().map(|path| format!("{path} -> "));
        let path = format!("{}{} ", from.unwrap_or_default(), file.path);
        let mut line = field(&text::word(&file.status), Tone::Plain.of(path));
        line.push(Tone::Good.of(format!("+{}", file.additions)));
        line.push(Tone::Bad.of(format!(" -{}", file.deletions)));
        line
    });
    let unlisted = changes.total.saturating_sub(changes.files.len());
    let more = (unlisted > 0).then(|| field("", Tone::Faint.of(format!("and {unlisted} more"))));
    lines.chain(more).collect()
}

pub fn event(event: &Event) -> Line {
    const BAD_ENDINGS: [&str; 6] = ["error", "failed", "denied", "declined", "timeout", "lost"];
    let is_bad =
        is_failed_tool(event) || BAD_ENDINGS.iter().any(|ending| event.kind.ends_with(ending));
    let details = event.detail.iter().filter(|(key, _)| !UNSHOWN_DETAILS.contains(&key.as_str()));
    let details = details.map(|(key, value)| match value {
        Value::String(text) => text.clone(),
        Value::Array(blockers) if key == "blockers" => {
            let ids = blockers.iter().filter_map(|blocker| blocker["runId"].as_str());
            ids.map(|id| format!("for {}", words::short_id(id))).collect::<Vec<_>>().join(", ")
        }
        other => format!("{key}={other}"),
    });
    let failed = is_failed_tool(event).then(|| "failed".into());
    let details = details.chain(failed).fold(String::new(), |all, detail| all + "  " + &detail);
    vec![
        Tone::Faint.of(words::time(event.at_ms, "%H:%M:%S  ")),
        if is_bad { Tone::Bad } else { Tone::Busy }.of(&event.kind),
        Tone::Plain.of(details),
    ]
}

/// Whether someone who is only keeping an eye on the run would want to see it.
pub fn is_notable(event: &Event) -> bool {
    const ROUTINE: [&str; 10] = [
        "run.queued",
        "model.started",
        "reasoning.started",
        "reasoning.ended",
        "message.completed",
        "tool.ended",
        "interaction.requested",
        "interaction.permission-approved",
        // The headline and the error say these.
        "run.failed",
        "settled",
    ];
    is_failed_tool(event) || !ROUTINE.contains(&event.kind.as_str())
}

fn is_failed_tool(event: &Event) -> bool {
    event.detail.get("isError") == Some(&Value::Bool(true))
}

/// Gives each of a run's events once, as its record changes.
#[derive(Default)]
pub struct EventCursor {
    last_seq: u64,
}

impl EventCursor {
    /// How many events the record has already dropped, and the new ones that it has.
    pub fn advance<'a>(&mut self, record: &'a Record) -> (u64, Vec<&'a Event>) {
        let new: Vec<_> = record.events.iter().filter(|event| event.seq > self.last_seq).collect();
        let missed = new.first().map_or(0, |event| event.seq - self.last_seq - 1);
        self.last_seq = self.last_seq.max(record.last_seq);
        (missed, new)
    }
}
