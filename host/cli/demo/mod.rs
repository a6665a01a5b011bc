//! `demo`: three prompts become three checked commits, in a scratch repository, with no model.

pub mod agent;

use std::path::Path;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Result, ensure};
use futures::future::try_join_all;

use self::agent::{TASKS, Task};
use super::report::EventCursor;
use super::terminal::{Stream, Tone};
use crate::git::Git;
use crate::mcp::Caller;
use crate::record::{Event, EventKind, Status};
use crate::runs::requests::Start;
use crate::runs::{Bridge, calls};
use crate::settings::Settings;
use crate::{paths, private, process};

const BACKEND: &str = "demo";
/// It refuses spaces at the end of a line, and needs nothing but git.
const CHECK: &str = "git diff --check HEAD";
const REPOSITORY_SETTINGS: [[&str; 2]; 5] = [
    ["user.name", "Demo"],
    ["user.email", "demo@example.com"],
    ["commit.gpgSign", "false"],
    ["core.hooksPath", "no-hooks"],
    ["core.whitespace", "blank-at-eol,cr-at-eol"],
];

pub async fn run(settings: &Settings) -> Result<ExitCode> {
    let scratch = tempfile::Builder::new().prefix("bridge-demo-").tempdir()?;
    let root = paths::real(scratch.path())?;
    let bridge = Bridge::new(settings.isolated_in(&root));
    let command = [paths::text(&process::installed_executable()?), agent::ARGUMENT.into()];
    let command = toml::Value::from(Vec::from(command));
    let config = format!("[backends.{BACKEND}]\nadapter = 'acp'\ncommand = {command}\n");
    private::replace(&bridge.settings.config_file(), config.as_bytes())?;
    let outcome = show(&bridge, &root.join("shop")).await;
    bridge.shut_down().await;
    outcome.map(|()| ExitCode::SUCCESS)
}

async fn show(bridge: &Arc<Bridge>, project: &Path) -> Result<()> {
    let git = make_repository(project).await?;
    say(&format!(
        "Three tasks start at once, each with `land` and the check `{CHECK}`.\n\
         The agent is a script in this program. The rest is real, in a scratch repository.\n\n"
    ))
    .await?;
    let mut run_ids = Vec::new();
    for Task { label, prompt, .. } in TASKS {
        let request = Start {
            prompt: Some(prompt.into()),
            commit_message: Some(prompt.into()),
            label: Some(label.into()),
            backend: Some(BACKEND.into()),
            cwd: Some(paths::text(project)),
            check: Some(CHECK.into()),
            land: true,
            // Confining would make cache folders in the person's home.
            sandbox: Some(false),
            ..Start::default()
        };
        run_ids.push(calls::start(bridge, &Caller::default(), request).await?.run_id().to_owned());
    }
    try_join_all(run_ids.iter().map(|run_id| narrate(bridge, run_id))).await?;
    let log =
        git.call("log", &["--no-show-signature", "--format=  %h %s", "main"]).output().await?;
    say(&format!(
        "\nmain is now:\n{}\nNext: `coder-mcp-bridge doctor` looks for real agents.",
        String::from_utf8_lossy(&log)
    ))
    .await
}

async fn make_repository(project: &Path) -> Result<Git> {
    crate::git::version().await?;
    std::fs::create_dir(project)?;
    for Task { file, .. } in TASKS {
        std::fs::write(project.join(file), "To buy:\n")?;
    }
    let git = Git::at(project);
    git.call("init", &["--initial-branch=main", "--template="]).output().await?;
    for setting in REPOSITORY_SETTINGS {
        git.call("config", &setting).output().await?;
    }
    git.call("add", &["--force", "."]).output().await?;
    git.call("commit", &["--message=Begin the lists"]).output().await?;
    Ok(git)
}

async fn narrate(bridge: &Bridge, run_id: &str) -> Result<()> {
    let (mut view, mut cursor) = (bridge.registry.view(run_id).await?, EventCursor::default());
    loop {
        let record = view.borrow_and_update().clone();
        let label = record.label.as_deref().unwrap_or_default();
        let news = cursor.advance(&record).1.into_iter().filter_map(news);
        let lines =
            news.map(|(tone, news)| vec![Tone::Strong.of(format!("  {label:<8}")), tone.of(news)]);
        Stream::Out.lines(Vec::from_iter(lines)).await?;
        if record.is_terminal() {
            let error = record.error.unwrap_or_default();
            ensure!(record.stage == Status::Completed, "the run {label} failed: {error}");
            return Ok(());
        }
        view.changed().await?;
    }
}

fn news(event: &Event) -> Option<(Tone, &'static str)> {
    let says = |key: &str, value: serde_json::Value| event.detail.get(key) == Some(&value);
    Some(match event.kind {
        EventKind::RunStarted => (Tone::Plain, "gets a worktree of its own"),
        EventKind::CheckEnded if says("passed", true.into()) => (Tone::Plain, "passes the check"),
        EventKind::FixRequested if says("for", "land-failed".into()) => {
            (Tone::Warning, "conflicts with what has landed, and goes back to the agent")
        }
        EventKind::FixRequested => (Tone::Warning, "fails the check, and goes back to the agent"),
        EventKind::Landed => (Tone::Good, "lands on main"),
        _ => return None,
    })
}

async fn say(text: &str) -> Result<()> {
    Ok(Stream::Out.lines(Tone::Plain.lines(text)).await?)
}
