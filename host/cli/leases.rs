//! `leases`: who holds what, and who waits for whom.

use std::collections::HashMap;

use anyhow::Result;
use serde_json::{Value, json};

use super::table::{self, Column};
use super::terminal::{Stream, Tone};
use super::words;
use crate::record::MAX_LISTED;
use crate::runs::Bridge;
use crate::{leases, text};

pub async fn run(bridge: &Bridge, as_json: bool) -> Result<()> {
    let queue = leases::read(&bridge.settings.lease_database)?;
    // The journal only adds labels, and an older bridge's runs are not in it.
    let runs = bridge.journal.overview(0).await.unwrap_or_default().into_iter();
    let labels: HashMap<_, _> = runs.filter_map(|run| Some((run.run_id, run.label?))).collect();
    let (mut requests, mut rows) = (Vec::<Value>::new(), Vec::new());
    for entry in &queue.entries {
        let label = labels.get(&entry.run_id);
        let blockers =
            if entry.held { Vec::new() } else { queue.blockers(&entry.run_id, MAX_LISTED) };
        requests.push(json!({
            "runId": entry.run_id,
            "label": label,
            "ownerId": entry.owner_id,
            "acquired": entry.held,
            "resources": entry.claims,
            "blockers": blockers,
        }));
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
    Ok(Stream::Out.lines(table::lay_out(columns, rows, None)).await?)
}
