//! `demo`: the real host, with the `echo` adapter in place of an agent, in a scratch folder.

use std::io::Write;
use std::path::Path;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context, Result};
use serde_json::{Value, json};

use crate::mcp::Tools;
use crate::record::snapshot;
use crate::runs::Bridge;
use crate::settings::Settings;
use crate::{paths, private};

const ECHO: &[u8] = include_bytes!("../../dist/echo.wasm");

pub async fn run(settings: &Settings) -> Result<ExitCode> {
    let scratch = tempfile::Builder::new().prefix("bridge-demo-").tempdir()?;
    let root = paths::real(scratch.path())?;
    let bridge = Bridge::new(settings.isolated_in(&root));
    private::replace(&bridge.settings.plugin_directory.join("echo.wasm"), ECHO)?;
    std::fs::create_dir_all(root.join("project/specs"))?;
    let outcome = show(&bridge, &root.join("project")).await;
    bridge.shut_down().await;
    outcome.map(|()| ExitCode::SUCCESS)
}

async fn show(bridge: &Arc<Bridge>, project: &Path) -> Result<()> {
    let call = async |tool, arguments| {
        anyhow::Ok(Value::from(bridge.call(tool, snapshot::object(arguments)).await?))
    };
    let word = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let mut out = std::io::stdout();
    writeln!(
        out,
        "No model is involved: `echo` is a WASM adapter that repeats its prompt. The host is the real one."
    )?;
    writeln!(
        out,
        "\nThree runs want to write in {}, whose specs/ is read-only to them.",
        project.display()
    )?;
    let (mut started, resources) =
        (Vec::<Value>::new(), json!([{ "key": project.join("specs"), "mode": "shared" }]));
    for (label, path) in
        [("first", "notes.txt"), ("second", "specs/api.md"), ("third", "../elsewhere.txt")]
    {
        let prompt = format!("sleep 400\nwrite {path}");
        let start = json!({ "backend": "echo", "label": label, "cwd": project, "resources": resources, "prompt": prompt });
        let run = call("agent-start", start).await?;
        let holder = started
            .iter()
            .find(|earlier| earlier["runId"] == run["resourceLease"]["blockers"][0]["runId"]);
        match holder {
            Some(holder) => {
                writeln!(out, "  {label:<6}  queued behind {}", word(&holder["label"]))?
            }
            None => writeln!(out, "  {label:<6}  gets the lease")?,
        }
        started.push(run);
    }
    writeln!(out, "\nThey take turns, and the host judges each write.")?;
    let zero_ms = started[0]["createdAtMs"].as_u64().context("a run has no time")?;
    for run in started {
        let run = call("agent-wait", json!({ "runId": run["runId"], "until": "done" })).await?;
        anyhow::ensure!(
            run["status"] == "completed",
            "a run is {}: {}",
            run["status"],
            run["error"]
        );
        let [from, to] = ["startedAtMs", "finishedAtMs"]
            .map(|at| run[at].as_u64().unwrap_or_default().saturating_sub(zero_ms));
        let (label, result) = (word(&run["label"]), word(&run["result"]));
        writeln!(
            out,
            "  {label:<6}  {from:>4} to {to:>4} ms  {}",
            result.lines().last().unwrap_or_default()
        )?;
    }
    Ok(writeln!(out, "\nNext: `coder-mcp-bridge doctor` looks for real agents.")?)
}
