//! What runs have used.

use serde::{Deserialize, Serialize};

use super::Journal;
use crate::error::Result;

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Grouping {
    Day,
    Project,
    Backend,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Spending {
    pub name: String,
    pub runs: u64,
    pub total_tokens: u64,
    pub cost_usd: f64,
    /// Runs whose agent did some work, and reported no cost.
    pub unpriced_runs: u64,
    pub unpriced_backends: Vec<String>,
}

impl Journal {
    /// A run's whole cost counts from when it was last at work.
    pub async fn cost_since(&self, since_ms: u64) -> Result<f64> {
        let query = "select total(cost_usd) from runs where active_ms >= ?1";
        Ok(self.plain(query, [since_ms.cast_signed()]).await?.pop().unwrap_or_default())
    }

    pub async fn spending(&self, since_ms: u64, grouping: Grouping) -> Result<Vec<Spending>> {
        let query = "select json_object('name', name, 'runs', count(*), 'totalTokens', sum(tokens),
                'costUsd', total(cost_usd), 'unpricedRuns', sum(is_unpriced),
                'unpricedBackends', json_group_array(distinct backend) filter (where is_unpriced))
            from (select cost_usd, record ->> '$.settings.backend' as backend,
                coalesce(record ->> '$.usage.totalTokens', 0) as tokens,
                cost_usd is null and (record ->> '$.result' != ''
                    or coalesce(record ->> '$.usage.totalTokens', 0) > 0
                    or record ->> '$.counts.toolCalls' > 0) as is_unpriced,
                case ?2 when 0 then date(active_ms / 1000, 'unixepoch', 'localtime')
                    when 1 then directory else record ->> '$.settings.backend' end as name
                from runs where active_ms >= ?1)
            group by name order by name";
        self.parsed(query, (since_ms.cast_signed(), grouping as u8)).await
    }
}
