//! Which model a run gets, and what is known about it.

use std::collections::BTreeMap;

use adapter_sdk::{Failure, Model, Result};
use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::api::Api;

/// The usual names of a model's variants, from the least thought to the most.
const LEVELS: [&str; 8] = ["off", "none", "minimal", "low", "medium", "high", "xhigh", "max"];
const MAX_SUGGESTIONS: usize = 12;

/// The list of providers, without their keys.
#[derive(Deserialize)]
pub struct Catalog {
    providers: Vec<Provider>,
}

#[derive(Deserialize)]
struct Provider {
    id: String,
    models: BTreeMap<String, Facts>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Facts {
    cost: Prices,
    limit: Limits,
    variants: BTreeMap<String, IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Prices {
    input: f64,
    output: f64,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Limits {
    context: f64,
}

impl Catalog {
    /// This also readies the instance's providers. An abort that interrupted that would break
    /// the directory for every later prompt.
    pub async fn load(api: &Api) -> Result<Self> {
        api.confidential().get("/config/providers").await
    }

    pub fn require_any(&self) -> Result<()> {
        let none =
            "OpenCode has no model; sign in with `opencode auth login`, or configure a provider";
        self.providers.first().map(drop).ok_or_else(|| Failure::model_not_ready(none))
    }

    pub fn facts(&self, model: &Model) -> Option<&Facts> {
        self.provider(model)?.models.get(&model.id)
    }

    pub fn require(&self, model: &Model) -> Result<&Facts> {
        self.facts(model).ok_or_else(|| {
            let (kind, known): (&str, Vec<&str>) = match self.provider(model) {
                Some(provider) => ("that provider's models", provider.models.keys().map(String::as_str).collect()),
                None => ("its providers", self.providers.iter().map(|one| one.id.as_str()).collect()),
            };
            let known = known[..known.len().min(MAX_SUGGESTIONS)].join(", ");
            Failure::model_not_ready(format!(
                "OpenCode has no model {}/{}; {kind} include [{known}], and `opencode models` lists all",
                model.provider, model.id
            ))
        })
    }

    fn provider(&self, model: &Model) -> Option<&Provider> {
        self.providers.iter().find(|provider| provider.id == model.provider)
    }
}

impl Facts {
    pub fn is_priced(&self) -> bool {
        self.cost.input > 0.0 || self.cost.output > 0.0
    }

    pub fn window(&self) -> Option<u64> {
        (self.limit.context >= 1.0).then_some(self.limit.context as u64)
    }

    /// The variant of that name or, for a usual level that the model lacks, the next one down.
    pub fn variant(&self, level: &str) -> Result<Option<String>> {
        if self.variants.contains_key(level) {
            return Ok(Some(level.into()));
        }
        let Some(rank) = LEVELS.iter().position(|usual| *usual == level) else {
            let known: Vec<&str> = self.variants.keys().map(String::as_str).collect();
            return Err(Failure::invalid(format!(
                "thoughtLevel {level:?} is unknown; this model's variants are [{}]",
                known.join(", ")
            )));
        };
        let lower = LEVELS[..rank].iter().rfind(|lower| self.variants.contains_key(**lower));
        Ok(lower.map(|lower| lower.to_string()))
    }
}
