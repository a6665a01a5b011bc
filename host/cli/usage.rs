//! `usage`: runs, tokens and cost, from the journal.

use std::collections::BTreeSet;

use anyhow::Result;

use super::table::{self, Column};
use super::terminal::{Stream, Tone};
use super::words;
use crate::clock;
use crate::journal::{Grouping, Spending};
use crate::runs::Bridge;

#[derive(clap::Args)]
pub struct Options {
    /// What each row stands for
    #[arg(long, value_name = "WHAT", default_value = "day")]
    by: Grouping,
    /// How far to look back
    #[arg(long, value_name = "COUNT", default_value_t = 30)]
    days: u32,
    /// Print an array of rows
    #[arg(long)]
    json: bool,
}

pub async fn run(bridge: &Bridge, options: Options) -> Result<()> {
    let since_ms = |days: u32| clock::now_ms().saturating_sub(u64::from(days) * clock::DAY_MS);
    let mut rows = bridge.journal.spending(since_ms(options.days), options.by).await?;
    if options.json {
        return Stream::Out.json(&rows).await;
    }
    if rows.is_empty() {
        return Ok(Stream::Err.lines(Tone::Plain.lines("No runs.")).await?);
    }
    let mut notes = Vec::from_iter(unpriced(&rows));
    let config = bridge.plugins.catalog().await?.config;
    if let Some(cap) = config.ok().and_then(|config| config.limits.daily_cost_usd) {
        let spent = words::dollars(bridge.journal.cost_since(since_ms(1)).await?);
        notes.push(format!("Last 24 hours: {spent} of the cap of {}.", words::dollars(cap)));
    }
    rows.push(total(&rows));
    let title = match options.by {
        Grouping::Day => "DAY",
        Grouping::Project => "PROJECT",
        Grouping::Backend => "BACKEND",
    };
    let [runs, tokens, cost] = ["RUNS", "TOKENS", "COST"].map(Column::figure);
    let cells = rows.iter().map(|row| {
        let (tokens, cost) = (words::tokens(row.total_tokens), words::dollars(row.cost_usd));
        [words::path(&row.name), row.runs.to_string(), tokens, cost].map(|it| Tone::Plain.of(it))
    });
    let columns = [Column::text(title), runs, tokens, cost];
    let table = table::lay_out(columns, cells, Stream::Out.width());
    let notes = notes.into_iter().map(|note| vec![Tone::Faint.of(note)]);
    Ok(Stream::Out.lines(table.into_iter().chain(notes)).await?)
}

fn total(rows: &[Spending]) -> Spending {
    Spending {
        name: "total".into(),
        runs: rows.iter().map(|row| row.runs).sum(),
        total_tokens: rows.iter().map(|row| row.total_tokens).fold(0, u64::saturating_add),
        cost_usd: rows.iter().map(|row| row.cost_usd).sum(),
        ..Spending::default()
    }
}

fn unpriced(rows: &[Spending]) -> Option<String> {
    let count = rows.iter().map(|row| row.unpriced_runs).sum();
    let backends: BTreeSet<&str> =
        rows.iter().flat_map(|row| &row.unpriced_backends).map(String::as_str).collect();
    (count > 0).then(|| {
        let (runs, backends) = (words::counted(count, "run"), Vec::from_iter(backends).join(", "));
        format!("No cost is known for {runs} on {backends}, so the cost and the daily cap lack it.")
    })
}
