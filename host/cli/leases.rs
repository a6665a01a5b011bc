//! `leases`: who holds what, and who waits for whom.

use std::collections::HashMap;

use anyhow::{Result, bail, ensure};
use serde_json::{Value, json};

use super::table::{self, Column};
use super::terminal::{Stream, Tone};
use super::words;
use crate::owner::Liveness;
use crate::record::MAX_LISTED;
use crate::runs::Bridge;
use crate::{leases, text};

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true)]
pub struct Options {
    /// Print an array of requests, in their order of arrival
    #[arg(long)]
    json: bool,
    #[command(subcommand)]
    action: Option<Action>,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Free all the leases of a bridge that cannot be seen, once you know that it has ended
    Release {
        /// Any of that bridge's runs: its id, the start of it, or its label
        #[arg(value_parser = clap::builder::NonEmptyStringValueParser::new())]
        run: String,
    },
}

pub async fn run(bridge: &Bridge, options: Options) -> Result<()> {
    match options.action {
        Some(Action::Release { run }) => release(bridge, &run).await,
        None => list(bridge, options.json).await,
    }
}

async fn release(bridge: &Bridge, name: &str) -> Result<()> {
    let queue = leases::stored_with_the_dead(&bridge.settings).await?;
    let labels = labels(bridge).await;
    let is_named = |run_id: &String| {
        run_id.starts_with(name)
            || run_id.strip_prefix(words::RUN_PREFIX).is_some_and(|id| id.starts_with(name))
            || labels.get(run_id).is_some_and(|label| label == name)
    };
    let named = Vec::from_iter(queue.entries.iter().filter(|entry| is_named(&entry.run_id)));
    let Some(first) = named.first() else {
        bail!("no run with a lease has the label {name:?}, or an id that starts so; see `leases`");
    };
    ensure!(
        named.iter().all(|entry| entry.run_id == first.run_id),
        "{name:?} fits several runs; give one's id, as `leases` shows it"
    );
    for owner in named.iter().filter_map(|entry| queue.owners.get(&entry.owner_id)) {
        leases::release_owner(&bridge.settings, owner.clone()).await?;
        let freed = queue.entries.iter().filter(|entry| entry.owner_id == owner.id);
        let freed = Vec::from_iter(freed.map(|entry| words::short_id(&entry.run_id))).join(", ");
        Stream::Err.lines(Tone::Plain.lines(&format!("Released the leases of {freed}."))).await?;
    }
    Ok(())
}

/// Runs of another state directory have none.
async fn labels(bridge: &Bridge) -> HashMap<String, String> {
    let runs = bridge.journal.overview(0).await.unwrap_or_default().into_iter();
    runs.filter_map(|run| Some((run.run_id, run.label?))).collect()
}

async fn list(bridge: &Bridge, as_json: bool) -> Result<()> {
    let (queue, labels) = (leases::stored(&bridge.settings).await?, labels(bridge).await);
    let unseen = queue.owners.values().filter(|owner| owner.liveness() == Liveness::Unknown);
    let unseen: HashMap<_, _> = unseen.map(|owner| (&owner.id, owner.pid)).collect();
    let mut notes = Vec::new();
    let (mut requests, mut rows) = (Vec::<Value>::new(), Vec::new());
    for entry in &queue.entries {
        let label = labels.get(&entry.run_id);
        let blockers =
            if entry.held { Vec::new() } else { queue.blockers(&entry.run_id, MAX_LISTED) };
        requests.push(json!({
            "runId": entry.run_id,
            "label": label,
            "ownerId": entry.owner_id,
            "ownerSeen": !unseen.contains_key(&entry.owner_id),
            "acquired": entry.held,
            "resources": entry.claims,
            "blockers": blockers,
        }));
        if let Some(pid) = unseen.get(&entry.owner_id) {
            let run = words::short_id(&entry.run_id);
            notes.extend(Tone::Warning.lines(&format!(
                "The bridge of {run} (pid {pid}) cannot be seen from here. If you know that it has \
                 ended: coder-mcp-bridge leases release {run}"
            )));
        }
        let ahead: Vec<_> =
            blockers.iter().map(|blocker| words::short_id(&blocker.run_id)).collect();
        let state = match (entry.held, ahead.is_empty()) {
            (true, _) => Tone::Good.of("holds"),
            (false, true) => Tone::Warning.of("waits"),
            (false, false) => Tone::Warning.of(format!("waits for {}", ahead.join(", "))),
        };
        rows.extend(entry.claims.iter().map(|claim| {
            [
                Tone::Plain.of(words::short_id(&entry.run_id)),
                Tone::Strong.of(label.map_or("-", String::as_str)),
                state.clone(),
                Tone::Plain.of(text::word(&claim.mode)),
                Tone::Plain.of(words::path(&claim.key)),
            ]
        }));
    }
    if as_json {
        return Stream::Out.json(&requests).await;
    }
    if rows.is_empty() {
        return Ok(Stream::Err.lines(Tone::Plain.lines("No leases are held.")).await?);
    }
    let columns = ["RUN", "LABEL", "STATE", "MODE", "KEY"].map(Column::text);
    Stream::Out.lines(table::lay_out(columns, rows, None)).await?;
    Ok(Stream::Err.lines(notes).await?)
}
