//! Chooses the session's model and thought level from what the agent offers.

use adapter_sdk::json::Lenient;
use adapter_sdk::{Failure, Model, Result, SessionRequest, Value, json};

use crate::rpc::Rpc;

/// How many values an error offers in place of a wrong one.
const SUGGESTIONS: usize = 30;

/// The response that opened the session, kept up to date. Agents that predate `configOptions`
/// have `models` in it.
pub struct Options(Value);

pub async fn apply(
    rpc: &Rpc,
    session_id: &str,
    offered: Value,
    request: &SessionRequest,
) -> Result<Options> {
    let mut options = Options(offered);
    // The model comes first, as the levels depend on it.
    if let Some(Model { provider, id }) = request.model.as_ref().filter(|_| !request.maintenance) {
        let names = [format!("{provider}/{id}"), id.clone()];
        let value = options.pick("model", &names, Failure::model_not_ready)?;
        options.set(rpc, session_id, "model", &value).await?;
    }
    if let Some(level) = request.thought_level.clone().filter(|_| !request.maintenance) {
        let value = options.pick("thought_level", &[level], Failure::invalid)?;
        options.set(rpc, session_id, "thought_level", &value).await?;
    }
    Ok(options)
}

impl Options {
    /// A model that is named without its provider is said to be the backend's.
    pub fn model(&self, backend: &str) -> Option<Model> {
        let current = self.option("model").map(|option| &option["currentValue"]);
        let name = current.unwrap_or(&self.0["models"]["currentModelId"]).as_str()?;
        let (provider, id) = name.split_once('/').unwrap_or((backend, name));
        Some(Model::new(provider, id))
    }

    pub fn thought_level(&self) -> Option<String> {
        self.option("thought_level")?["currentValue"].some_text()
    }

    fn option(&self, category: &str) -> Option<&Value> {
        self.0["configOptions"].items().iter().find(|option| option["category"] == category)
    }

    fn values(&self, category: &str) -> Vec<&str> {
        match self.option(category) {
            Some(option) => {
                let choices = option["options"].items();
                let grouped = choices.iter().flat_map(|group| group["options"].items());
                choices
                    .iter()
                    .chain(grouped)
                    .filter_map(|choice| choice["value"].as_str())
                    .collect()
            }
            None if category == "model" => {
                let models = self.0["models"]["availableModels"].items();
                models.iter().filter_map(|model| model["modelId"].as_str()).collect()
            }
            None => Vec::new(),
        }
    }

    /// The first of the names that the agent offers.
    fn pick(
        &self,
        category: &str,
        names: &[String],
        wrong: fn(String) -> Failure,
    ) -> Result<String> {
        let (values, what) = (self.values(category), category.replace('_', " "));
        if values.is_empty() {
            return Err(Failure::unsupported(format!("this agent offers no choice of {what}")));
        }
        let offered = |name: &String| values.iter().find(|value| value.eq_ignore_ascii_case(name));
        names.iter().find_map(offered).map(|value| value.to_string()).ok_or_else(|| {
            let (name, choices) = (&names[0], values[..values.len().min(SUGGESTIONS)].join(", "));
            wrong(format!("the agent has no {what} {name}: choose from {choices}"))
        })
    }

    async fn set(
        &mut self,
        rpc: &Rpc,
        session_id: &str,
        category: &str,
        value: &str,
    ) -> Result<()> {
        let Some(option) = self.option(category) else {
            rpc.call("session/set_model", json!({"sessionId": session_id, "modelId": value}))
                .await?;
            self.0["models"]["currentModelId"] = value.into();
            return Ok(());
        };
        let parameters = json!({"sessionId": session_id, "configId": option["id"], "value": value});
        let changed = rpc.call("session/set_config_option", parameters).await?;
        self.0["configOptions"] = changed["configOptions"].clone();
        Ok(())
    }
}
