//! Choosing a session's model and reasoning level, and telling each generation of them.

use adapter_sdk::json::Lenient;
use adapter_sdk::{Failure, Model, Result, SessionRequest, Value, json};
use serde::de::IgnoredAny;

use crate::config;
use crate::run::Run;
use crate::server::Generation;

/// How many models an error names.
const MAX_SUGGESTIONS: usize = 12;

#[derive(Clone)]
pub struct Choice {
    pub model: Model,
    pub level: Option<String>,
    /// The session has both already.
    pub is_in_force: bool,
}

impl Choice {
    /// `session/create` would skip what it cannot use in silence, so the choice is made here.
    pub fn make(settings: &Value, request: &SessionRequest) -> Result<Self> {
        let options = settings["model"]["available"].items();
        let offered = || options.iter().filter_map(|option| Some((model(&option["ref"])?, option)));
        let usable = || offered().filter(|(model, option)| hindrance(model, option).is_none());
        let current = model(&settings["model"]["current"]);
        let is = |model: &Model, other: &Option<Model>| {
            other.iter().any(|other| (&other.provider, &other.id) == (&model.provider, &model.id))
        };

        let wanted = request.model.clone().or(current.clone());
        let found = usable().find(|(model, _)| is(model, &wanted));
        let Some((model, option)) = found.or(usable().next().filter(|_| request.model.is_none()))
        else {
            let cause = offered().find(|(model, _)| is(model, &wanted));
            let cause = cause.and_then(|(model, option)| hindrance(&model, option));
            let others: Vec<String> =
                usable().take(MAX_SUGGESTIONS).map(|(m, _)| name(&m)).collect();
            return Err(unusable(wanted.as_ref(), cause, &others));
        };

        let is_current = is(&model, &current);
        let current_level = settings["thoughtLevel"]["current"].some_text().filter(|_| is_current);
        let level = level(&option["reasoning"], request.thought_level.as_deref(), &current_level)?;
        Ok(Self { is_in_force: is_current && level == current_level, model, level })
    }

    fn reference(&self) -> Value {
        json!({"providerId": self.model.provider, "modelId": self.model.id})
    }
}

impl Run {
    pub async fn set_model(&self, choice: &Choice) -> Result<()> {
        // Without this flag the choice would become the user's own default for the directory.
        let mut params = json!({"model": choice.reference(), "persistAsWorkspaceLastUsed": false});
        let is_new = self.server.generation() == Generation::New;
        if let Some(level) = choice.level.as_ref().filter(|_| is_new) {
            params["model"]["options"] = json!({"reasoningLevel": level});
        }
        self.add_runtime_model(&mut params, choice).await;
        let _: IgnoredAny = self.call("session/setModel", params).await?;
        if let Some(level) = choice.level.as_ref().filter(|_| !is_new) {
            let params = json!({"thoughtLevel": level, "persistAsWorkspaceLastUsed": false});
            let _: IgnoredAny = self.call("session/setThoughtLevel", params).await?;
        }
        Ok(())
    }

    /// The old generation needs the provider, key and all, to use a stored session's model.
    pub async fn add_runtime_model(&self, params: &mut Value, choice: &Choice) {
        if self.server.generation() == Generation::Old
            && let Some(provider) = config::runtime_provider(&self.host, &choice.model).await
        {
            params["runtimeModel"] = json!({
                "revision": self.host.unique_id(),
                "generatedAt": self.host.now_ms(),
                "model": choice.reference(),
                "provider": provider,
            });
            if let Some(level) = &choice.level {
                params["runtimeModel"]["thoughtLevel"] = json!(level);
            }
        }
    }
}

pub fn model(reference: &Value) -> Option<Model> {
    Some(Model::new(reference["providerId"].some_text()?, reference["modelId"].some_text()?))
}

fn name(model: &Model) -> String {
    format!("{}/{}", model.provider, model.id)
}

fn hindrance(model: &Model, option: &Value) -> Option<String> {
    let is_subscription = model.provider.starts_with("account:");
    is_subscription
        .then(|| config::NO_SUBSCRIPTIONS.into())
        .or(option["disabledReason"].some_text())
}

fn unusable(wanted: Option<&Model>, cause: Option<String>, others: &[String]) -> Failure {
    let problem = match (wanted.map(name), cause) {
        (Some(wanted), Some(cause)) => format!("ZCode cannot use {wanted}: {cause}"),
        (Some(wanted), None) => format!("ZCode has no model {wanted}"),
        (None, _) => "ZCode has no model with an API key".into(),
    };
    Failure::model_not_ready(match others {
        [] => format!("{problem}; {}", config::ADVICE),
        _ => format!("{problem}; choose from {}", others.join(", ")),
    })
}

/// Every caller may ask for `high` or `max`, and gets the nearest that the model has.
fn level(
    reasoning: &Value,
    wanted: Option<&str>,
    current: &Option<String>,
) -> Result<Option<String>> {
    let levels: Vec<&str> = reasoning["levels"].items().iter().map(|l| l["value"].text()).collect();
    let preferred: &[&str] = match wanted {
        Some("high") => &["high", "xhigh", "max"],
        Some("max") => &["max", "xhigh", "high"],
        Some(other) if !levels.contains(&other) => {
            let problem = format!("the model has no thoughtLevel {other:?}: it has {levels:?}");
            return Err(Failure::invalid(problem));
        }
        _ => wanted.as_slice(),
    };
    let fallbacks =
        [current.as_deref(), reasoning["defaultLevel"].as_str(), levels.first().copied()];
    let mut candidates = preferred.iter().copied().chain(fallbacks.into_iter().flatten());
    Ok(candidates.find(|level| levels.contains(level)).map(Into::into))
}
