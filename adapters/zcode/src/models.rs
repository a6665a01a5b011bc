//! Choosing a session's model and reasoning level, and telling each generation of them.

use std::rc::Rc;

use adapter_sdk::json::Ignored;
use adapter_sdk::{Failure, Host, ListedModel, Model, Result, Value, json};

use crate::run::Run;
use crate::server::{Generation, Server};
use crate::wire::{Offer, Reference, Settings, Snapshot};
use crate::{config, sessions};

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
    fn reference(&self) -> Value {
        json!({"providerId": self.model.provider, "modelId": self.model.id})
    }
}

impl Run {
    /// `session/create` would put another in place of a model that it cannot use, so the choice is
    /// made here.
    pub async fn choose(&self, settings: &Settings) -> Result<Choice> {
        let current = settings.model.current.as_ref().map(Reference::model);
        let is_new_session = self.request.thread_id.is_none();
        let earlier = self.choice.borrow().as_ref().map(|choice| choice.model.clone());
        let mut wanted = self.request.model.clone().or(earlier);
        if wanted.is_none() && is_new_session {
            wanted = config::default_model(&self.host, self.server.generation()).await;
        }
        let wanted = wanted.or(current.clone());

        let offers = &settings.model.available;
        let offer = match &wanted {
            Some(wanted) => offers.iter().find(|offer| offer.reference.model() == *wanted),
            None => usable(offers).next().filter(|_| is_new_session),
        };
        let Some(offer) = offer.filter(|offer| hindrance(offer).is_none()) else {
            return Err(unusable(wanted.as_ref(), offer.and_then(hindrance), offers));
        };
        let model = offer.reference.model();
        let is_current = current.as_ref() == Some(&model);
        let current_level = settings.thought_level.current.clone().filter(|_| is_current);
        let level = level(offer, self.request.thought_level.as_deref(), &current_level)?;
        Ok(Choice { is_in_force: is_current && level == current_level, model, level })
    }

    pub async fn set_model(&self, choice: &Choice) -> Result<()> {
        // Without this flag the choice would become the user's own default for the directory.
        let mut params = json!({"model": choice.reference(), "persistAsWorkspaceLastUsed": false});
        let is_new = self.server.generation() == Generation::New;
        if let Some(level) = choice.level.as_ref().filter(|_| is_new) {
            params["model"]["options"] = json!({"reasoningLevel": level});
        }
        self.add_runtime_model(&mut params, choice).await;
        let _: Ignored = self.call("session/setModel", params).await?;
        if let Some(level) = choice.level.as_ref().filter(|_| !is_new) {
            let params = json!({"thoughtLevel": level, "persistAsWorkspaceLastUsed": false});
            let _: Ignored = self.call("session/setThoughtLevel", params).await?;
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

/// Only a new session lists every model. This one is never stored, and is in no project.
pub async fn list(host: &Host, server: &Rc<Server>) -> Result<Vec<ListedModel>> {
    let default = config::default_model(host, server.start().await?).await;
    let workspace = sessions::workspace(&host.environment().data_directory);
    let params = json!({"workspace": workspace, "mode": "build", "persistence": "deferred"});
    let Snapshot { session, settings, .. }: Snapshot =
        server.call("session/create", params).await?;
    server.tell("session/close", json!({"sessionId": session.session_id}));
    let default = default.or(settings.model.current.as_ref().map(Reference::model));
    let listed = |offer: &Offer| ListedModel {
        name: offer.label.clone(),
        is_default: default == Some(offer.reference.model()),
        context_window: offer.context_window,
        thought_levels: levels(offer).into_iter().map(Into::into).collect(),
        ..ListedModel::new(offer.reference.model())
    };
    Ok(usable(&settings.model.available).map(listed).collect())
}

fn name(model: &Model) -> String {
    format!("{}/{}", model.provider, model.id)
}

fn usable(offers: &[Offer]) -> impl Iterator<Item = &Offer> {
    offers.iter().filter(|offer| hindrance(offer).is_none())
}

fn hindrance(offer: &Offer) -> Option<&str> {
    let is_subscription = offer.reference.model().provider.starts_with("account:");
    is_subscription.then_some(config::NO_SUBSCRIPTIONS).or(offer.disabled_reason.as_deref())
}

fn unusable(wanted: Option<&Model>, cause: Option<&str>, offers: &[Offer]) -> Failure {
    let others = usable(offers).take(MAX_SUGGESTIONS).map(|offer| name(&offer.reference.model()));
    let others = others.collect::<Vec<_>>().join(", ");
    let problem = match (wanted.map(name), cause) {
        (Some(wanted), Some(cause)) => format!("ZCode cannot use {wanted}: {cause}"),
        (Some(wanted), None) => format!("ZCode has no model {wanted}"),
        (None, _) if others.is_empty() => "ZCode has no model with an API key".into(),
        (None, _) => "ZCode no longer has the thread's model".into(),
    };
    Failure::model_not_ready(match others.as_str() {
        "" => format!("{problem}; {}", config::ADVICE),
        _ => format!("{problem}; set `model` to one of {others}"),
    })
}

fn levels(offer: &Offer) -> Vec<&str> {
    let levels = offer.reasoning.iter().flat_map(|reasoning| &reasoning.levels);
    levels.map(|level| level.value.as_str()).collect()
}

/// Every caller may ask for `high` or `max`, and gets the nearest that the model has.
fn level(offer: &Offer, wanted: Option<&str>, current: &Option<String>) -> Result<Option<String>> {
    let levels = levels(offer);
    let default = offer.reasoning.as_ref().and_then(|it| it.default_level.as_deref());
    let preferred: &[&str] = match wanted {
        Some("high") => &["high", "xhigh", "max"],
        Some("max") => &["max", "xhigh", "high"],
        Some(other) if !levels.contains(&other) => {
            let problem = format!("the model has no thoughtLevel {other:?}: it has {levels:?}");
            return Err(Failure::invalid(problem));
        }
        _ => wanted.as_slice(),
    };
    let fallbacks = [current.as_deref(), default, levels.first().copied()];
    let mut candidates = preferred.iter().copied().chain(fallbacks.into_iter().flatten());
    Ok(candidates.find(|level| levels.contains(level)).map(Into::into))
}
