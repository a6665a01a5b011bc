//! Chooses the session's mode, model and thought level from what the agent offers.

use adapter_sdk::json::Ignored;
use adapter_sdk::{Failure, ListedModel, Model, ModelChoice, Result, SessionRequest, json};

use crate::wire::{Agent, ConfigOption, Offered, OldOption};
use crate::{Acp, quirks};

/// How many values an error offers in place of a wrong one.
const SUGGESTIONS: usize = 30;
const MODE: &str = "ACP_MODE";

impl Acp {
    pub(crate) async fn apply_options(
        &self,
        agent: &Agent,
        session_id: &str,
        offered: &mut Offered,
        request: &SessionRequest,
    ) -> Result<()> {
        let is_offered =
            |mode: &&str| offered.values("mode").iter().any(|(value, _)| value == mode);
        let usual = quirks::asking_mode(agent).filter(is_offered).map(Into::into);
        if let Some(mode) = self.host.variable(MODE).await.or(usual) {
            let value = offered.pick("mode", &[mode], Failure::invalid)?;
            self.set_option(session_id, offered, "mode", value).await?;
        }
        // The model comes before the level, as the levels depend on it.
        if let Some(Model { provider, id }) = &request.model {
            let names = [format!("{provider}/{id}"), id.clone()];
            let value = offered.pick("model", &names, Failure::model_not_ready)?;
            self.set_option(session_id, offered, "model", value).await?;
        }
        if let Some(level) = request.thought_level.clone() {
            let value = offered.pick("thought_level", &[level], Failure::invalid)?;
            self.set_option(session_id, offered, "thought_level", value).await?;
        }
        Ok(())
    }

    async fn set_option(
        &self,
        session_id: &str,
        offered: &mut Offered,
        category: &str,
        value: String,
    ) -> Result<()> {
        if let Some(option) = offered.option(category) {
            let change = json!({"sessionId": session_id, "configId": option.id, "value": value});
            let changed: Offered = self.rpc.call("session/set_config_option", change).await?;
            offered.config_options = changed.config_options;
            return Ok(());
        }
        let change = json!({"sessionId": session_id, format!("{category}Id"): value});
        self.rpc.call::<Ignored>(&format!("session/set_{category}"), change).await?;
        if let Some(models) = offered.models.as_mut().filter(|_| category == "model") {
            models.current = Some(value);
        }
        Ok(())
    }
}

impl Offered {
    pub fn choice(&self, backend: &str) -> ModelChoice {
        let model = self.current("model").map(|name| model(name, backend));
        ModelChoice::new(model, self.current("thought_level").map(Into::into))
    }

    pub fn listed_models(&self, backend: &str) -> Vec<ListedModel> {
        let listed = |(value, name): (&str, Option<&str>)| ListedModel {
            name: name.map(Into::into),
            is_default: self.current("model") == Some(value),
            ..ListedModel::new(model(value, backend))
        };
        self.values("model").into_iter().map(listed).collect()
    }

    fn option(&self, category: &str) -> Option<&ConfigOption> {
        self.config_options.iter().flatten().find(|it| it.category.as_deref() == Some(category))
    }

    fn old_option(&self, category: &str) -> Option<&OldOption> {
        match category {
            "model" => self.models.as_ref(),
            "mode" => self.modes.as_ref(),
            _ => None,
        }
    }

    fn current(&self, category: &str) -> Option<&str> {
        match self.option(category) {
            Some(option) => option.current_value.as_str(),
            None => self.old_option(category)?.current.as_deref(),
        }
    }

    /// Each with its name for people.
    fn values(&self, category: &str) -> Vec<(&str, Option<&str>)> {
        let Some(ConfigOption { options, .. }) = self.option(category) else {
            let available = self.old_option(category).into_iter().flat_map(|old| &old.available);
            return available.map(|it| (&*it.id, it.name.as_deref())).collect();
        };
        let choices = options.iter().chain(options.iter().flat_map(|group| &group.options));
        choices.filter_map(|it| Some((it.value.as_deref()?, it.name.as_deref()))).collect()
    }

    /// The first of the names that the agent offers.
    fn pick(
        &self,
        category: &str,
        names: &[String],
        wrong: fn(String) -> Failure,
    ) -> Result<String> {
        let values: Vec<&str> = self.values(category).into_iter().map(|(value, _)| value).collect();
        let what = category.replace('_', " ");
        if values.is_empty() {
            return Err(Failure::unsupported(format!("this agent offers no choice of {what}")));
        }
        let offered = |name: &String| values.iter().find(|value| value.eq_ignore_ascii_case(name));
        names.iter().find_map(offered).map(|value| value.to_string()).ok_or_else(|| {
            let (name, choices) = (&names[0], values[..values.len().min(SUGGESTIONS)].join(", "));
            wrong(format!("the agent has no {what} {name}: choose from {choices}"))
        })
    }
}

/// A model that is named without its provider is said to be the backend's.
fn model(name: &str, backend: &str) -> Model {
    let (provider, id) = name.split_once('/').unwrap_or((backend, name));
    Model::new(provider, id)
}
