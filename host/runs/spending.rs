//! The daily cap on cost, over all the bridges that share a journal.

use super::plan::Equipment;
use crate::clock;
use crate::error::Result;
use crate::journal::Journal;

/// Why the agent may spend no more, if that is so.
pub async fn over_cap(journal: &Journal, equipment: &Equipment) -> Result<Option<String>> {
    let Some(cap) = equipment.config.limits.daily_cost_usd else { return Ok(None) };
    let spent = journal.cost_since(clock::now_ms().saturating_sub(clock::DAY_MS)).await?;
    Ok((spent >= cap).then(|| {
        format!(
            "the runs of the last 24 hours cost ${spent:.4}, and daily_cost_usd in config.toml is \
             {cap}; wait, or have the person raise it"
        )
    }))
}
