//! `doctor`: what works on this machine, what does not, and the fix.

use std::path::Path;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use serde::Serialize;
use serde_json::Value;

use super::terminal::{Line, Stream, Tone, unless_unread};
use super::words;
use crate::config::{Deployment, McpFile};
use crate::error::Code;
use crate::plugins::{Backend, Catalog};
use crate::runs::requests::{ConfigAction, Configure};
use crate::runs::{Bridge, backends, calls};
use crate::sandbox::{Kernel, Level};
use crate::{git, leases, paths, sqlite, text};

const MODELS_LIMIT: Duration = Duration::from_secs(60);

#[derive(Serialize)]
struct Finding {
    section: &'static str,
    name: String,
    verdict: Verdict,
    detail: String,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Verdict {
    Ok,
    /// It is not there, and need not be.
    Absent,
    Warning,
    Problem,
}

/// A finding's name, verdict and detail.
type Check = (String, Verdict, String);

pub async fn list_backends(bridge: &Arc<Bridge>) -> Result<Value> {
    let list = Configure { action: Some(ConfigAction::List), ..Configure::default() };
    Ok(serde_json::to_value(calls::configure(bridge, list).await?)?)
}

pub async fn run(bridge: &Arc<Bridge>, as_json: bool) -> Result<ExitCode> {
    let listing = list_backends(bridge).await?;
    let catalog = bridge.plugins.catalog().await?;
    let sections = [
        ("backends", backends(bridge, &catalog, &listing["availableBackends"])),
        ("models", models(bridge, &catalog, &listing["availableBackends"]).await),
        ("adapters", adapters(bridge, &catalog)),
        ("settings", settings(bridge, &catalog)),
        ("state", state(bridge).await),
        ("system", system(bridge, &catalog).await),
    ];
    let mut findings = Vec::new();
    for (section, checks) in sections {
        let finding = |(name, verdict, detail)| Finding { section, name, verdict, detail };
        findings.extend(checks.into_iter().map(finding));
    }
    let problems = findings.iter().filter(|finding| finding.verdict == Verdict::Problem).count();
    unless_unread(match as_json {
        true => Stream::Out.json(&findings).await,
        false => Stream::Out.lines(report(&findings, problems)).await.map_err(Into::into),
    })?;
    Ok(if problems == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn backends(bridge: &Bridge, catalog: &Catalog, listing: &Value) -> Vec<Check> {
    let is_available = |backend: &Backend| listing[&backend.name]["available"] == true;
    let check = |backend: &Arc<Backend>| {
        let said = |field: &str| listing[&backend.name][field].as_str();
        let facts = [
            said("version").map(Into::into),
            said("binary").map(words::path),
            said("reason").map(Into::into),
        ];
        let is_wanted = backend.program().is_ok() || !backend.config.command.is_empty();
        let verdict = match (is_available(backend), is_wanted) {
            (true, _) => Verdict::Ok,
            (false, true) => Verdict::Problem,
            (false, false) => Verdict::Absent,
        };
        (backend.name.clone(), verdict, facts.into_iter().flatten().collect::<Vec<_>>().join("\n"))
    };
    let (verdict, detail) = match backends::choose(bridge, catalog, None) {
        Ok(backend) if is_available(&backend) => (Verdict::Ok, backend.name.clone()),
        Ok(backend) if catalog.backends.iter().any(|other| is_available(other)) => (
            Verdict::Problem,
            format!(
                "{} is unavailable; set AGENT_MCP_DEFAULT_BACKEND to one that is",
                backend.name
            ),
        ),
        Ok(_) => {
            let choices = catalog.first_installed().err().map(|error| error.message);
            let fix = choices.unwrap_or("mend one of those above".into());
            (Verdict::Problem, format!("no backend is available; {fix}"))
        }
        Err(error) => (Verdict::Problem, error.message),
    };
    catalog.backends.iter().map(check).chain([("default".into(), verdict, detail)]).collect()
}

/// An agent that nobody has signed in to is installed, and can do nothing.
async fn models(bridge: &Arc<Bridge>, catalog: &Catalog, listing: &Value) -> Vec<Check> {
    let default = backends::choose(bridge, catalog, None).map(|backend| backend.name.clone()).ok();
    let check = async |backend: &Arc<Backend>| {
        let name = backend.name.clone();
        let ask = async {
            let home = paths::text(&bridge.settings.home);
            backends::link(bridge, backend).await?.list_models(home).await
        };
        let bad = if default.as_ref() == Some(&name) { Verdict::Problem } else { Verdict::Warning };
        let (verdict, detail) = match tokio::time::timeout(MODELS_LIMIT, ask).await {
            Ok(Ok(models)) if models.is_empty() => {
                let program = backend.program().ok().flatten().map(|it| words::path(&it.path));
                let program = program.unwrap_or(name.clone());
                (bad, format!("it has no model; run {program} and sign in, or set an API key"))
            }
            Ok(Ok(models)) => (Verdict::Ok, words::counted(models.len() as u64, "model")),
            Ok(Err(error)) if error.code == Code::ModelNotReady => (bad, error.message),
            Ok(Err(error)) => (Verdict::Warning, error.message),
            Err(_) => (Verdict::Warning, format!("it listed no models in {MODELS_LIMIT:?}")),
        };
        (name, verdict, detail)
    };
    let can_tell = |backend: &&Arc<Backend>| {
        listing[&backend.name]["available"] == true && backend.capabilities().models
    };
    let checks = Vec::from_iter(catalog.backends.iter().filter(can_tell).map(check));
    let mut checks = futures::future::join_all(checks).await;
    checks.iter_mut().for_each(|(name, ..)| name.push_str(" models"));
    checks
}

fn adapters(bridge: &Bridge, catalog: &Catalog) -> Vec<Check> {
    let loaded = catalog.adapters.iter().map(|adapter| {
        let detail = format!("{}, {}", adapter.manifest.version, words::path(adapter.source()));
        (adapter.manifest.name.clone(), Verdict::Ok, detail)
    });
    let errors = catalog.errors.iter().filter(|error| error.file != bridge.settings.config_file());
    let refused = errors.map(|error| {
        (
            file_name(&error.file),
            Verdict::Problem,
            format!("{}: {}", words::path(&error.file), error.reason),
        )
    });
    loaded.chain(refused).collect()
}

fn settings(bridge: &Bridge, catalog: &Catalog) -> Vec<Check> {
    let settings = &bridge.settings;
    let (config, mcp) = (settings.config_file(), settings.mcp_file());
    let in_config = catalog.errors.iter().filter(|error| error.file == config);
    let in_mcp =
        McpFile::load(&mcp).map_or_else(|error| vec![format!("{error:#}")], |file| file.problems());
    let files = [
        (&config, in_config.map(|error| error.reason.clone()).collect()),
        (&mcp, in_mcp),
        (&settings.deployments_file, Deployment::problems(&settings.deployments_file)),
    ];
    let check = |(file, problems): (&std::path::PathBuf, Vec<String>)| match (
        problems.is_empty(),
        file.exists(),
    ) {
        (false, _) => (file_name(file), Verdict::Problem, problems.join("\n")),
        (true, true) => (file_name(file), Verdict::Ok, words::path(file)),
        (true, false) => (file_name(file), Verdict::Absent, words::path(file)),
    };
    files.map(check).into()
}

async fn state(bridge: &Bridge) -> Vec<Check> {
    let settings = &bridge.settings;
    let databases = [
        ("journal", settings.journal_file(), bridge.journal.latest(None, 1).await.map(drop)),
        ("leases", settings.lease_database.clone(), leases::stored(settings).await.map(drop)),
    ];
    let check = |(name, file, read): (&str, std::path::PathBuf, crate::error::Result<()>)| {
        let usable =
            read.map_err(|error| anyhow::anyhow!(error.message)).and_then(|()| check_room(&file));
        match usable {
            Ok(()) => (name.into(), Verdict::Ok, words::path(&file)),
            Err(error) => (name.into(), Verdict::Problem, format!("{error:#}")),
        }
    };
    databases.map(check).into()
}

/// Whether a database can be made there, without making its folder.
fn check_room(file: &Path) -> Result<()> {
    sqlite::check_local(&paths::real_or_same(file.into())).with_context(|| words::path(file))?;
    let folder = file.ancestors().skip(1).find(|folder| folder.exists()).unwrap_or(file);
    let made = tempfile::tempfile_in(folder).map(drop);
    made.with_context(|| format!("{} must be a folder that you can write in", folder.display()))
}

async fn system(bridge: &Bridge, catalog: &Catalog) -> Vec<Check> {
    let mut needs = std::collections::BTreeMap::<&str, Vec<&str>>::new();
    for backend in catalog.backends.iter().filter(|backend| backend.program().is_ok()) {
        for program in &backend.manifest().needs {
            needs.entry(program).or_default().push(&backend.name);
        }
    }
    let programs = needs.into_iter().map(|(program, users)| match which::which(program) {
        Ok(path) => (program.into(), Verdict::Ok, words::path(path)),
        Err(_) => (
            program.into(),
            Verdict::Warning,
            format!("not on PATH; install it for {}", users.join(", ")),
        ),
    });
    let way_forward =
        "config.toml's `[sandbox] writable` and `pass_variables` let commands do more";
    let (verdict, detail) =
        match (Kernel::find(Level::Agent).await, Kernel::find(Level::Commands).await) {
            (Ok(Kernel::Seatbelt), _) => {
                (Verdict::Ok, "Seatbelt works; only `sandbox: true` confines commands".into())
            }
            (Ok(_), _) => (Verdict::Ok, format!("bubblewrap works; {way_forward}")),
            (Err(cause), _) if bridge.settings.sandbox == Level::Agent => {
                (Verdict::Problem, format!("AGENT_MCP_SANDBOX is on, but {}", cause.message))
            }
            (Err(cause), Ok(Kernel::Nothing) | Err(_)) => {
                (Verdict::Warning, format!("commands are not confined: {}", cause.message))
            }
            (Err(cause), Ok(kernel)) => {
                let name = if kernel == Kernel::Landlock { "Landlock" } else { "bubblewrap" };
                let limit = format!("`sandbox: true` is refused: {}", cause.message);
                (Verdict::Ok, format!("{name} confines commands; {way_forward}. {limit}"))
            }
        };
    [git_version().await]
        .into_iter()
        .chain(programs)
        .chain([("sandbox".into(), verdict, detail)])
        .collect()
}

async fn git_version() -> Check {
    let (verdict, detail) = match (which::which("git"), git::version().await) {
        (Ok(path), Ok(version)) => (Verdict::Ok, format!("{version}, {}", words::path(path))),
        (Ok(_), Err(cause)) => (Verdict::Warning, format!("{cause:#}, for worktrees and diffs")),
        (Err(_), _) => (Verdict::Warning, "not on PATH; install it for worktrees and diffs".into()),
    };
    ("git".into(), verdict, detail)
}

fn report(findings: &[Finding], problems: usize) -> Vec<Line> {
    let mut lines = Vec::new();
    for section in findings.chunk_by(|one, next| one.section == next.section) {
        lines.push(vec![Tone::Strong.of(section[0].section)]);
        let width = section.iter().map(|finding| finding.name.len()).max().unwrap_or(0);
        for Finding { name, verdict, detail, .. } in section {
            let tone = match verdict {
                Verdict::Ok => Tone::Good,
                Verdict::Absent => Tone::Faint,
                Verdict::Warning => Tone::Warning,
                Verdict::Problem => Tone::Bad,
            };
            let mut first = Some((text::word(verdict), name.as_str()));
            lines.extend(detail.split('\n').map(|detail| {
                let (verdict, name) = first.take().unwrap_or_default();
                vec![
                    tone.of(format!("  {verdict:<8}")),
                    Tone::Plain.of(format!(" {name:<width$}  {detail}")),
                ]
            }));
        }
    }
    let conclusion = match problems {
        0 => Tone::Good.of("No problems. Next: `coder-mcp-bridge setup CLIENT`."),
        count => Tone::Bad.of(format!("{}.", words::counted(count as u64, "problem"))),
    };
    lines.extend([Line::new(), vec![conclusion]]);
    lines
}

fn file_name(file: &Path) -> String {
    file.file_name().unwrap_or_default().to_string_lossy().into()
}
