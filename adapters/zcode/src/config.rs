//! ZCode's configuration files. They hold keys, so none of their text goes into a message.

use adapter_sdk::json::Lenient;
use adapter_sdk::{Failure, FailureCode, Host, Model, Result, Value, json, paths, serde_json};
use serde::Deserialize;

use crate::report::pick;
use crate::server::Generation;
use crate::wire::Reference;

pub const ADVICE: &str =
    "add a provider with an API key in ZCode, then run `coder-mcp-bridge --ensure-config`";
pub const NO_SUBSCRIPTIONS: &str =
    "a subscription login works only in ZCode's own app, so use a provider with an API key";

/// A larger file is cut short, and so fails to parse.
const MAX_FILE_BYTES: u64 = 8 << 20;

/// A file of JSON, which may not exist.
pub struct File {
    pub path: String,
    pub text: Option<String>,
    /// An object, or null if there is no file.
    pub value: Value,
}

impl File {
    pub async fn read(host: &Host, path: String) -> Result<Self> {
        let text = match host.read_file(&path, 0, MAX_FILE_BYTES).await {
            Err(Failure { code: FailureCode::NotFound, .. }) => {
                return Ok(Self { path, text: None, value: Value::Null });
            }
            text => text?,
        };
        let broken = |what| Failure::invalid(format!("{path} {what}; mend or remove it"));
        let value: Value = serde_json::from_str(&text)
            .map_err(|error| broken(format!("is not valid JSON at line {}", error.line())))?;
        if !value.is_object() {
            return Err(broken("does not hold a JSON object".into()));
        }
        Ok(Self { path, text: Some(text), value })
    }
}

/// Where the old generation's app-server has its providers.
pub fn cli_file(host: &Host) -> Result<String> {
    Ok(paths::join(host.path("cli")?, "config.json"))
}

/// Where the old generation's desktop app has its providers.
pub fn desktop_file(host: &Host) -> Result<String> {
    Ok(paths::join(host.path("desktop")?, "config.json"))
}

/// Where the new generation has its providers.
pub fn providers_file(host: &Host) -> Result<String> {
    let usual = paths::join(host.path("desktop")?, "provider_config.json");
    Ok(host.path("providers").map_or(usual, Into::into))
}

/// The model that the user has chosen, whether or not ZCode can still use it.
pub async fn default_model(host: &Host, generation: Generation) -> Option<Model> {
    if generation == Generation::Old {
        let config = File::read(host, cli_file(host).ok()?).await.ok()?.value;
        let (provider, id) = config["model"]["main"].text().split_once('/')?;
        return Some(Model::new(provider, id));
    }
    let file = File::read(host, providers_file(host).ok()?).await.ok()?.value;
    Some(Reference::deserialize(&file["config"]["defaultModelSelection"]).ok()?.model())
}

/// The `provider` of a `runtimeModel`, if the old configuration has this model.
pub async fn runtime_provider(host: &Host, model: &Model) -> Option<Value> {
    let config = File::read(host, cli_file(host).ok()?).await.ok()?.value;
    let entry = &config["provider"][&model.provider];
    let (options, facts) = (&entry["options"], entry["models"].get(&model.id)?);

    let mut described = pick(&facts["limit"], &["contextWindow=context", "maxOutputTokens=output"]);
    described["modelId"] = json!(model.id);
    described["label"] = json!(facts["name"].some_text().unwrap_or(model.id.clone()));
    if let Some(reasoning) = facts.get("reasoning").filter(|reasoning| reasoning.is_object()) {
        let levels = reasoning["variants"].items().iter();
        let mut native = pick(reasoning, &["defaultLevel=defaultVariant"]);
        native["enabled"] = json!(reasoning["enabled"] != false);
        native["levels"] = levels.map(|level| json!({"value": level, "label": level})).collect();
        described["reasoning"] = native;
    }

    let mut provider = json!({
        "providerId": model.provider,
        "kind": entry["kind"].as_str().unwrap_or("openai-compatible"),
        "label": entry["name"].some_text().unwrap_or(model.provider.clone()),
        "source": "workspace",
        "models": [described],
    });
    for key in ["baseURL", "apiFormat", "apiKeyRequired", "headers"] {
        if !options[key].is_null() {
            provider[key] = options[key].clone();
        }
    }
    if let Some(key) = options["apiKey"].some_text() {
        provider["apiKey"] = json!({"source": "inline", "value": key});
    }
    Some(provider)
}
