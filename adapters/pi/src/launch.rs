//! Starts Pi for a run, and checks that it is what the run asked for.

use std::hash::{DefaultHasher, Hasher};
use std::pin::pin;

use adapter_sdk::futures::future::{Either, select};
use adapter_sdk::json::Lenient;
use adapter_sdk::{Event, Failure, Model, Opened, Result, SessionRequest, Value, json, paths};

use crate::{Pi, history, sessions};

const GATE: &str = include_str!("gate.mjs");
const THINKING_LEVELS: [&str; 7] = ["off", "minimal", "low", "medium", "high", "xhigh", "max"];
/// How many names an error offers in place of a wrong one.
const SUGGESTIONS: usize = 30;

impl Pi {
    pub(crate) async fn launch(&self, request: &SessionRequest) -> Result<Opened> {
        let mut arguments = choices(request)?;
        if let Some(thread_id) = &request.thread_id {
            // Given a file that is missing, Pi would begin an empty session.
            let session = sessions::find(&self.host, thread_id).await?;
            arguments.extend(["--session".into(), session.thread_id]);
        }
        let (gate, directory) = (self.write_gate().await?, sessions::directory(&self.host)?);
        arguments.extend(["--extension".into(), gate, "--session-dir".into(), directory]);
        let settings = gate_settings(request).to_string();
        self.host.spawn(&request.cwd, arguments, &[("BRIDGE_GATE_SETTINGS", Some(&settings))])?;

        match select(pin!(self.greet(request)), pin!(self.host.exit())).await {
            Either::Left((opened, _)) => opened,
            Either::Right((exit, _)) if exit.description.contains("Unknown provider") => {
                Err(Failure::model_not_ready(format!("Pi {}", exit.description)))
            }
            // The host reports any other exit.
            Either::Right(_) => std::future::pending().await,
        }
    }

    /// Named by its content, as bridges of different versions share the directory.
    async fn write_gate(&self) -> Result<String> {
        let mut hasher = DefaultHasher::new();
        hasher.write(GATE.as_bytes());
        let name = format!("gate-{:016x}.mjs", hasher.finish());
        let path = paths::join(&self.host.environment().data_directory, &name);
        self.host.write_file(&path, GATE).await?;
        Ok(path)
    }

    async fn greet(&self, request: &SessionRequest) -> Result<Opened> {
        // All are sent before any is awaited, so that they cost one round trip.
        let (state, statistics) = (self.rpc.get("get_state"), self.rpc.get("get_session_stats"));
        let wanted = request.model.as_ref().filter(|_| !request.maintenance);
        let available = wanted.map(|wanted| (wanted, self.rpc.get("get_available_models")));
        if request.thread_id.is_none() {
            drop(self.rpc.call(json!({"type": "set_session_name", "name": request.title})));
        }

        let state = state.await?;
        check_gate(self.state.read(|state| state.gate.clone()))?;
        let model = model_of(&state["model"]).filter(|model| model.id != "unknown");
        if let Some((wanted, available)) = available {
            check_model(wanted, model.as_ref(), available.await?["models"].items())?;
        }
        if model.is_none() && !request.maintenance {
            return Err(Failure::model_not_ready(
                "Pi has no model that it can use: run `pi` and /login, or add one to models.json",
            ));
        }
        let thread_id = history::session_file(&state)?;
        let prices = &state["model"]["cost"];
        let priced = ["input", "output"].iter().any(|kind| prices[kind].as_f64() > Some(0.0));
        self.state.update(|own| {
            own.read_only = request.read_only;
            own.model.clone_from(&model);
            own.priced = priced;
            own.context_window = state["model"]["contextWindow"].as_u64();
        });
        self.emit(Event::Context(history::context(&statistics.await?)));
        let thought_level = state["thinkingLevel"].some_text();
        Ok(Opened { model, thought_level, priced: Some(priced), ..Opened::new(thread_id) })
    }
}

/// The flags for trust, model and thinking.
fn choices(request: &SessionRequest) -> Result<Vec<String>> {
    // Without either flag, a decision that the user once saved in Pi would count.
    let trust = if request.trusted { "--approve" } else { "--no-approve" };
    let mut arguments = vec!["--mode".into(), "rpc".into(), trust.into()];
    if request.maintenance {
        arguments.push("--no-mcp".into());
        return Ok(arguments);
    }
    if let Some(Model { provider, id }) = &request.model {
        if provider.starts_with('-') || id.starts_with('-') {
            return Err(Failure::invalid("a providerId or modelId cannot begin with `-`"));
        }
        arguments.extend(["--provider".into(), provider.clone(), "--model".into(), id.clone()]);
    }
    if let Some(level) = &request.thought_level {
        let known = THINKING_LEVELS.iter().find(|known| known.eq_ignore_ascii_case(level));
        let levels = THINKING_LEVELS.join(", ");
        let unknown = || Failure::invalid(format!("Pi has no thoughtLevel {level}: use {levels}"));
        arguments.extend(["--thinking".into(), known.ok_or_else(unknown)?.to_string()]);
    }
    Ok(arguments)
}

/// The gate applies the tool lists. Pi's own flags mind letter case and drop unknown names.
fn gate_settings(request: &SessionRequest) -> Value {
    let mut servers = json!({});
    for server in &request.mcp_servers {
        servers[&server.name] = json::parse(&server.entry).unwrap_or_default();
    }
    let (mut added, mut useless) = (Vec::new(), Vec::new());
    if request.read_only {
        added.extend(["grep", "find", "ls"]);
        useless.extend(["write", "edit"]);
    }
    if !request.shell {
        useless.extend(["bash", "powershell"]);
    }
    json!({
        "servers": servers,
        "allowed": request.allowed_tools,
        "denied": request.denied_tools,
        "added": added,
        "useless": useless,
        "maintenance": request.maintenance,
    })
}

fn check_gate(report: Option<Value>) -> Result<()> {
    let report = report.ok_or_else(|| {
        Failure::unavailable(
            "Pi did not load the bridge's permission extension, so it gets no prompt: \
             install Pi 1.10 or later",
        )
    })?;
    let names = |key: &str| list(report[key].items().iter().map(|name| name.text().into()));
    if report["unknown"].items().is_empty() {
        return Ok(());
    }
    Err(Failure::invalid(format!(
        "Pi has no tool named {}: use {}, or mcp__SERVER__TOOL",
        names("unknown"),
        names("tools")
    )))
}

/// Pi takes part of a name for the nearest model, and an unknown one with another's prices.
fn check_model(wanted: &Model, chosen: Option<&Model>, available: &[Value]) -> Result<()> {
    let same_provider = |model: &Model| model.provider.eq_ignore_ascii_case(&wanted.provider);
    let same = |model: &Model| same_provider(model) && model.id.eq_ignore_ascii_case(&wanted.id);
    let mut available: Vec<Model> = available.iter().filter_map(model_of).collect();
    if chosen.is_some_and(same) && available.iter().any(same) {
        return Ok(());
    }
    available.sort_by_key(|model| !same_provider(model));
    let name = |model: &Model| format!("{}/{}", model.provider, model.id);
    Err(Failure::model_not_ready(format!(
        "Pi has no usable model named exactly {}: sign in to its provider, add it to \
         models.json, or choose from [{}]",
        name(wanted),
        list(available.iter().map(name))
    )))
}

fn model_of(model: &Value) -> Option<Model> {
    Some(Model::new(model["provider"].as_str()?, model["id"].as_str()?))
}

fn list(names: impl Iterator<Item = String>) -> String {
    names.take(SUGGESTIONS).collect::<Vec<_>>().join(", ")
}
