//! The parts of one run's description, which `run`, `show`, `logs` and `top` share.

use serde_json::Value;

use super::terminal::{Line, Span, Tone};
use super::words;
use crate::leases::Blocker;
use crate::record::{Event, EventKind, Record};
use crate::sandbox::Level;
use crate::text;

/// Ids that only a program has use for, and what the line says in another way.
const UNSHOWN_DETAILS: [&str; 4] = ["toolCallId", "requestId", "chars", "isError"];

pub fn headline(record: &Record) -> Line {
    let name = Tone::Strong.of(words::name(record));
    let rest = format!(" on {}: {}", record.settings.backend, words::spending(record));
    vec![name, Tone::Plain.of(" "), words::status(record), Tone::Plain.of(rest)]
}

pub fn field(name: &str, value: Span) -> Line {
    vec![Tone::Faint.of(format!("{name:<9} ")), value]
}

pub fn directory(record: &Record) -> Line {
    let access = if record.read_only { "read-only" } else { "writable" };
    let sandbox = if record.settings.sandbox == Level::Agent { ", in the sandbox" } else { "" };
    let directory = words::path(&record.settings.cwd);
    field("directory", Tone::Plain.of(format!("{directory} ({access}{sandbox})")))
}

pub fn branch(record: &Record) -> Option<Line> {
    let is_there = record.removal.as_ref().is_none_or(|removal| !removal.removed);
    let worktree = record.settings.worktree.as_ref().filter(|_| is_there)?;
    Some(field("branch", Tone::Plain.of(worktree.reported_branch())))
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

/// How the check went, and where the work is.
pub fn delivery(record: &Record) -> Vec<Line> {
    let mut lines = Vec::new();
    if let Some(check) =
        record.check.as_ref().filter(|check| check.passed || check.output.is_some())
    {
        let (tone, verb) =
            if check.passed { (Tone::Good, "passed") } else { (Tone::Bad, "failed") };
        let base =
            if check.fails_on_base { "; it fails without the run's changes too" } else { "" };
        lines.push(field("check", tone.of(format!("{verb} at attempt {}{base}", check.attempts))));
        lines.extend(
            check.output.iter().flat_map(|it| it.lines()).map(|it| field("", Tone::Plain.of(it))),
        );
    }
    if let Some(landed) = &record.landed {
        lines.push(field(
            "landed",
            Tone::Good.of(format!("{} on {}", landed.commit, landed.branch)),
        ));
    }
    if let Some(removal) = &record.removal {
        lines.extend(removal.kept.iter().map(|why| field("kept", Tone::Warning.of(why))));
        let saved =
            removal.saved.iter().cloned().chain(removal.saved_files.iter().map(words::path));
        lines.extend(saved.map(|saved| field("saved", Tone::Plain.of(saved))));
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

pub fn diff(diff: &str) -> impl Iterator<Item = Line> {
    let tone = |line: &str| match line.as_bytes() {
        [b'd', b'i', b'f', b'f', ..] => Tone::Strong,
        [b'@', ..] => Tone::Busy,
        [b'+', ..] => Tone::Good,
        [b'-', ..] => Tone::Bad,
        _ => Tone::Plain,
    };
    diff.lines().map(move |line| vec![tone(line).of(line)])
}

pub fn event(event: &Event) -> Line {
    const BAD_ENDINGS: [&str; 6] = ["error", "failed", "denied", "declined", "timeout", "lost"];
    let kind = text::word(&event.kind);
    let is_bad = is_failed_tool(event) || BAD_ENDINGS.iter().any(|ending| kind.ends_with(ending));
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
        if is_bad { Tone::Bad } else { Tone::Busy }.of(kind),
        Tone::Plain.of(details),
    ]
}

/// Whether someone who is only keeping an eye on the run would want to see it.
pub fn is_notable(event: &Event) -> bool {
    use EventKind::*;
    let is_routine = matches!(
        event.kind,
        RunQueued
            | ModelStarted
            | ReasoningStarted
            | ReasoningEnded
            | MessageCompleted
            | ToolEnded
            | InteractionRequested
            | PermissionApproved
    );
    // The headline and the error say these.
    let is_said = matches!(event.kind, RunFailed | Settled);
    is_failed_tool(event) || !(is_routine || is_said)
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
        let new: Vec<_> = record
            .events
            .iter()
            .map(|event| &**event)
            .filter(|event| event.seq > self.last_seq)
            .collect();
        let missed = new.first().map_or(0, |event| event.seq - self.last_seq - 1);
        self.last_seq = self.last_seq.max(record.last_seq);
        (missed, new)
    }
}
