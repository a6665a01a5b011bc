//! `[limits]` of `config.toml`.

use std::num::{NonZeroU32, NonZeroU64};

use serde::{Deserialize, Deserializer};

const SILENT_SECONDS: NonZeroU64 = NonZeroU64::new(120).unwrap();
const REPEATED_CALLS: NonZeroU32 = NonZeroU32::new(8).unwrap();

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct Limits {
    /// A run is stuck after this long with no sign of life, or with only errors from its model.
    pub silent_seconds: NonZeroU64,
    /// It is stuck too once one tool call has failed this often.
    pub repeated_calls: NonZeroU32,
    /// Over all bridges, for the last 24 hours.
    #[serde(deserialize_with = "dollars")]
    pub daily_cost_usd: Option<f64>,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            silent_seconds: SILENT_SECONDS,
            repeated_calls: REPEATED_CALLS,
            daily_cost_usd: None,
        }
    }
}

/// As with a run's own budget, 0 is no cap.
fn dollars<'de, D: Deserializer<'de>>(value: D) -> Result<Option<f64>, D::Error> {
    match f64::deserialize(value) {
        Ok(cap) if cap >= 0.0 => Ok((cap > 0.0).then_some(cap)),
        _ => Err(serde::de::Error::custom("this value must be a number of dollars, such as 20")),
    }
}
