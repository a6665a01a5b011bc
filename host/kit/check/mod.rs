//! `check`: a conformance run, offline and, if asked, with the real agent.

mod bench;
mod claims;
mod live;
mod mutation;
mod offline;
mod script;
mod subject;
#[cfg(test)]
mod tests;
mod traces;

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use offline::Stage;
use script::Script;
use serde::Serialize;
use serde_json::json;

use super::component::Component;
use super::recorded::Recorded;
use super::{say, tabulate};
use crate::plugins::manifest::Manifest;
use crate::plugins::{Backend, wit};
use crate::runs::Bridge;
use crate::terminal::{Span, Stream, Tone, unless_unread};

#[derive(clap::Args)]
pub struct Arguments {
    /// An adapter's or a backend's name, or a component's file
    #[arg(value_name = "NAME|FILE")]
    adapter: String,
    /// Also disturb these conversations, recorded with AGENT_MCP_RECORD
    #[arg(long, value_name = "FILE", num_args = 1..)]
    recording: Vec<PathBuf>,
    /// Decides how the recordings are damaged
    #[arg(long, default_value_t = 1, requires = "recording")]
    seed: u64,
    /// How often each recording is damaged in each of four ways
    #[arg(long, default_value_t = 50, requires = "recording")]
    rounds: u32,
    /// A conversation with more steps gets an exit and a cancel at only this many, evenly spread
    #[arg(long, default_value = "500", requires = "recording")]
    points: NonZeroUsize,
    /// Then drive the real agent through each capability. This spends tokens
    #[arg(long)]
    live: bool,
    /// The model for --live [default: the agent's own]
    #[arg(long, value_name = "PROVIDER/ID", requires = "live")]
    model: Option<String>,
    /// A TOML file that rewords the tasks of --live
    #[arg(long, value_name = "FILE", requires = "live")]
    tasks: Option<PathBuf>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Row {
    check: &'static str,
    #[serde(flatten)]
    verdict: Verdict,
}

#[derive(Serialize)]
#[serde(tag = "result", content = "detail", rename_all = "lowercase")]
enum Verdict {
    Passed(String),
    Failed(String),
    /// The occasion did not arise, so nothing is known.
    Untried(String),
}

impl Row {
    fn new(check: &'static str, outcome: Result<Verdict>) -> Self {
        Self {
            check,
            verdict: outcome.unwrap_or_else(|cause| Verdict::Failed(format!("{cause:#}"))),
        }
    }

    fn cells(&self) -> [Span; 3] {
        let (result, detail) = match &self.verdict {
            Verdict::Passed(detail) => (Tone::Good.of("passed"), detail),
            Verdict::Failed(detail) => (Tone::Bad.of("FAILED"), detail),
            Verdict::Untried(detail) => (Tone::Warning.of("untried"), detail),
        };
        [Tone::Plain.of(self.check), result, Tone::Plain.of(detail)]
    }

    fn has_failed(&self) -> bool {
        matches!(self.verdict, Verdict::Failed(_))
    }
}

pub async fn run(arguments: Arguments, bridge: &Bridge) -> Result<ExitCode> {
    let component = Component::find(bridge, &arguments.adapter).await?;
    let options = subject::Options::new(arguments.model.as_deref(), arguments.tasks.as_deref())?;
    let mut rows = offline_rows(&arguments, &component, bridge).await?;
    // Tokens are not spent on an adapter that is known to be faulty.
    if arguments.live && !rows.iter().any(Row::has_failed) {
        eprintln!(
            "Now driving the real agent in a scratch folder. This spends tokens; Ctrl-C stops it."
        );
        rows.extend(live::rows(&arguments.adapter, &component, options, &bridge.settings).await?);
    }
    let failures = rows.iter().filter(|row| row.has_failed()).count();
    let Manifest { name, version, .. } = component.manifest();
    if arguments.json {
        let report =
            json!({ "adapter": name, "version": version, "passed": failures == 0, "checks": rows });
        unless_unread(Stream::Out.json(&report).await)?;
    } else {
        tabulate(["CHECK", "RESULT", "DETAIL"], rows.iter().map(Row::cells)).await?;
        say("")?;
        say(match failures {
            0 => format!("{name} {version} passed."),
            _ => format!("{name} {version} failed {failures} of the checks."),
        })?;
    }
    Ok(if failures == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

async fn offline_rows(
    arguments: &Arguments,
    component: &Component,
    bridge: &Bridge,
) -> Result<Vec<Row>> {
    let (compiled, manifest) = (component.load(&bridge.settings).await?, component.manifest());
    let mut scripts = Script::silent(&imagined_environment(component));
    for file in &arguments.recording {
        let recording = Recorded::read(file)?;
        let (file, recorded) = (file.display().to_string(), &recording.header.adapter);
        ensure!(
            *recorded == manifest.name,
            "{file} is a recording of {recorded}, not of {}",
            manifest.name
        );
        scripts.push(Script::recorded(file, recording));
    }
    let stages =
        scripts.into_iter().map(|script| Stage::new(&component.adapter, &compiled, script));
    let stages: Vec<_> = stages.collect();
    let sound = claims::check(manifest).map(|()| Verdict::Passed(format!("API {}", manifest.api)));
    let mut rows = vec![Row::new("manifest", sound)];
    let damage = (!arguments.recording.is_empty()).then_some((arguments.seed, arguments.rounds));
    rows.extend(offline::rows(&stages, arguments.points.get(), damage).await);
    for stage in &stages {
        if stage.reaches_a_turn().await {
            return Ok(rows);
        }
    }
    let reason = "no conversation got as far as a prompt; give one with --recording";
    rows.push(Row::new("the same in mid-turn", Ok(Verdict::Untried(reason.into()))));
    Ok(rows)
}

/// A machine on which the agent is installed, whether or not it is on this one.
fn imagined_environment(component: &Component) -> wit::Environment {
    let (manifest, home) = (component.manifest(), "/home/user");
    let entry = manifest.program.first();
    let files = entry.into_iter().flat_map(|entry| entry.files.keys());
    let program = (entry.is_some() || manifest.configured_only).then(|| wit::Program {
        path: "/opt/agent/agent".into(),
        label: entry.map_or("configured".into(), |entry| entry.label.clone()),
        files: files.map(|name| (name.clone(), format!("/opt/agent/{name}"))).collect(),
    });
    let backend =
        Backend::new(&manifest.name, component.adapter.clone(), Default::default(), home.as_ref());
    wit::Environment {
        backend: backend.name,
        program,
        os: std::env::consts::OS.into(),
        home: home.into(),
        data_directory: format!("{home}/data"),
        paths: backend.paths,
        port: if manifest.grants.http { 4000 } else { 0 },
        secret: "secret".into(),
        nonce: "nonce".into(),
        extra: String::new(),
    }
}
