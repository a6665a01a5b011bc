//! `doctor`: what works on this machine, what does not, and the fix.

use std::path::Path;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context, Result};
use serde::Serialize;
use serde_json::Value;

use super::terminal::{Line, Stream, Tone, unless_unread};
use super::words;
use crate::config::{Deployment, McpFile};
use crate::plugins::{Backend, Catalog};
use crate::process::sandbox::Sandbox;
use crate::runs::Bridge;
use crate::runs::requests::{ConfigAction, Configure};
use crate::{leases, text};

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

pub async fn run(bridge: &Arc<Bridge>, as_json: bool) -> Result<ExitCode> {
    let list = Configure { action: Some(ConfigAction::List), backend: None };
    let listing = Value::from(bridge.configure(list).await?);
    let catalog = bridge.plugins.catalog().await?;
    let sections = [
        ("backends", backends(bridge, &catalog, &listing["availableBackends"])),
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
    let (verdict, detail) = match bridge.backend(catalog, None) {
        Ok(backend) if is_available(&backend) => (Verdict::Ok, backend.name.clone()),
        Ok(backend) if catalog.backends.iter().any(|other| is_available(other)) => (
            Verdict::Problem,
            format!(
                "{} is unavailable; set AGENT_MCP_DEFAULT_BACKEND to one that is",
                backend.name
            ),
        ),
        Ok(_) => (Verdict::Problem, "no backend is available; install one of those above".into()),
        Err(error) => (Verdict::Problem, error.message),
    };
    catalog.backends.iter().map(check).chain([("default".into(), verdict, detail)]).collect()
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
        ("journal", settings.journal_file(), bridge.journal.latest(1).await.map(drop)),
        (
            "leases",
            settings.lease_database.clone(),
            leases::read(&settings.lease_database).map(drop),
        ),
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

/// Whether files can be made beside this one, without making its folder.
fn check_room(file: &Path) -> Result<()> {
    let folder = file.ancestors().skip(1).find(|folder| folder.exists()).unwrap_or(file);
    let made = tempfile::tempfile_in(folder).map(drop);
    made.with_context(|| format!("{} must be a folder that you can write in", folder.display()))
}

async fn system(bridge: &Bridge, catalog: &Catalog) -> Vec<Check> {
    let mut needs = std::collections::BTreeMap::from([("git", vec!["worktrees and diffs"])]);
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
    let (verdict, detail) = match Sandbox::new().await {
        Ok(_) => (Verdict::Ok, "bubblewrap works".into()),
        Err(cause) if bridge.settings.sandbox => {
            (Verdict::Problem, format!("AGENT_MCP_SANDBOX is on, but {cause:#}"))
        }
        Err(cause) => (Verdict::Absent, format!("{cause:#}")),
    };
    programs.chain([("sandbox".into(), verdict, detail)]).collect()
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
