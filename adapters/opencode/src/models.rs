//! Which model a run gets, and what is known about it.

use adapter_sdk::{Failure, Host, ListedModel, Model, Result, json, paths};
use serde::Deserialize;

use crate::api::Api;
use crate::sessions::ModelRef;

/// The usual names of a model's variants, from the least thought to the most.
const LEVELS: [&str; 8] = ["off", "none", "minimal", "low", "medium", "high", "xhigh", "max"];
const MAX_SUGGESTIONS: usize = 12;
const MAX_STATE_BYTES: u64 = 1 << 20;

/// The models that can be used now.
pub struct Catalog(pub Vec<Facts>);

pub struct Facts {
    pub model: Model,
    pub name: Option<String>,
    pub prices: Vec<Prices>,
    pub limit: Limits,
    pub variants: Vec<String>,
    pub takes_images: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Prices {
    input: f64,
    output: f64,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Limits {
    context: f64,
}

#[derive(Deserialize)]
struct Picks {
    recent: Vec<ModelRef>,
}

pub async fn list(api: &Api) -> Result<Vec<ListedModel>> {
    let survey = per_major!(api.major, survey(api).await)?;
    let configured = per_major!(api.major, configured_model(api).await)?;
    let default = configured.or(last_picked(&api.host).await).or(survey.fallback);
    let listed = |facts: Facts| ListedModel {
        is_default: default.as_ref() == Some(&facts.model),
        context_window: facts.window(),
        takes_images: Some(facts.takes_images),
        thought_levels: facts.variants,
        name: facts.name,
        ..ListedModel::new(facts.model)
    };
    Ok(survey.catalog.0.into_iter().map(listed).collect())
}

/// The model that the user last picked in OpenCode, unless the settings name one. If it is gone,
/// OpenCode would go on to another, perhaps of another company.
pub async fn picked(api: &Api) -> Result<Option<Model>> {
    let Some(picked) = last_picked(&api.host).await else { return Ok(None) };
    Ok(per_major!(api.major, configured_model(api).await)?.is_none().then_some(picked))
}

async fn last_picked(host: &Host) -> Option<Model> {
    let path = paths::join(host.path("state").ok()?, "model.json");
    let picks: Picks = json::parse(&host.read_file(&path, 0, MAX_STATE_BYTES).await.ok()?)?;
    picks.recent.first().map(ModelRef::model)
}

pub fn none_at_all() -> Failure {
    Failure::model_not_ready(
        "OpenCode has no model; sign in with `opencode auth login`, or configure a provider",
    )
}

impl Catalog {
    pub fn facts(&self, model: &Model) -> Option<&Facts> {
        self.0.iter().find(|facts| facts.model == *model)
    }

    pub fn require(&self, model: &Model) -> Result<&Facts> {
        self.facts(model).ok_or_else(|| {
            let all = || self.0.iter().map(|facts| &facts.model);
            let siblings = all().filter(|other| other.provider == model.provider);
            let mut known: Vec<&str> = siblings.map(|other| other.id.as_str()).collect();
            let kind = if known.is_empty() { "its providers" } else { "that provider's models" };
            if known.is_empty() {
                known.extend(all().map(|other| other.provider.as_str()));
            }
            known.sort_unstable();
            known.dedup();
            let known = known[..known.len().min(MAX_SUGGESTIONS)].join(", ");
            Failure::model_not_ready(format!(
                "OpenCode has no model {}/{}; {kind} include [{known}], and `opencode models` lists all",
                model.provider, model.id
            ))
        })
    }
}

impl Facts {
    pub fn is_priced(&self) -> bool {
        self.prices.iter().any(|prices| prices.input > 0.0 || prices.output > 0.0)
    }

    pub fn window(&self) -> Option<u64> {
        (self.limit.context >= 1.0).then_some(self.limit.context as u64)
    }

    /// The variant of that name or, for a usual level that the model lacks, the next one down.
    pub fn variant(&self, level: Option<&str>) -> Result<Option<String>> {
        let has = |name: &str| self.variants.iter().any(|variant| variant == name);
        let Some(level) = level.filter(|level| !has(level)) else {
            return Ok(level.map(Into::into));
        };
        let Some(rank) = LEVELS.iter().position(|usual| *usual == level) else {
            return Err(Failure::invalid(format!(
                "thoughtLevel {level:?} is unknown; this model's variants are [{}]",
                self.variants.join(", ")
            )));
        };
        Ok(LEVELS[..rank].iter().rfind(|lower| has(lower)).map(|lower| lower.to_string()))
    }
}
