//! The models that each generation's configuration file offers.

use std::path::{Path, PathBuf};
use std::{env, fs};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{home, is_new, items, new_id, text};

pub const CONTEXT_WINDOW: u64 = 128_000;
pub const DEFAULT_LEVEL: &str = "low";

#[derive(Clone, Deserialize, PartialEq, Serialize)]
pub struct Model {
    pub provider: String,
    pub id: String,
    pub url: String,
}

impl Model {
    /// Levels differ from model to model, and one named `plain` has none.
    pub fn levels(&self) -> &'static [&'static str] {
        match self.id.as_str() {
            "plain" => &[],
            "other" => &["low", "high"],
            _ => &["low", "medium", "high", "max"],
        }
    }

    pub fn reference(&self) -> Value {
        json!({"providerId": self.provider, "modelId": self.id})
    }

    /// Its entry in `settings.model.available`.
    pub fn option(&self) -> Value {
        let mut option = json!({"ref": self.reference(), "label": self.id});
        let level = |level| json!({"value": level, "label": level});
        if !self.levels().is_empty() {
            let levels: Value = self.levels().iter().map(level).collect();
            option["reasoning"] = json!({"levels": levels, "defaultLevel": DEFAULT_LEVEL});
        }
        option
    }

    /// `host:port`
    pub fn address(&self) -> &str {
        self.url.trim_start_matches("http://").split('/').next().unwrap_or_default()
    }
}

pub fn all() -> Vec<Model> {
    configured().0
}

pub fn find(reference: &Value) -> Option<Model> {
    let named = |model: &Model| {
        reference["providerId"] == *model.provider && reference["modelId"] == *model.id
    };
    all().into_iter().find(named)
}

pub fn default() -> Option<Model> {
    find(&configured().1)
}

/// The models, and a reference to the default.
fn configured() -> (Vec<Model>, Value) {
    let model = |provider: &str, id: &str, url: &Value| Model {
        provider: provider.into(),
        id: id.into(),
        url: text(url).into(),
    };
    let mut models = Vec::new();
    if is_new() {
        let config = &read_in_order(&personal_file())["config"];
        for rule in items(&config["providerConfigRules"]["providerRules"]) {
            let (provider, api) = (text(&rule["providerId"]), &rule["config"]["api"]);
            let ids = items(&rule["config"]["personalModelIds"]).iter();
            let ids = ids.filter(|_| api["type"] == "openai-chat-completions");
            models.extend(ids.map(|id| model(provider, text(id), &api["baseUrl"])));
        }
        return (models, config["defaultModelSelection"].clone());
    }
    let config = read(&home().join(".zcode/cli/config.json"));
    let is_plain = |c: char| matches!(c, 'a'..='z' | '0'..='9' | '.' | '_' | '-');
    for (provider, entry) in config["provider"].as_object().into_iter().flatten() {
        let ids = entry["models"].as_object().into_iter().flat_map(|models| models.keys());
        let ids = ids.filter(|_| provider.chars().all(is_plain));
        models.extend(ids.map(|id| model(provider, id, &entry["options"]["baseURL"])));
    }
    let (provider, id) = text(&config["model"]["main"]).split_once('/').unwrap_or_default();
    (models, json!({"providerId": provider, "modelId": id}))
}

fn personal_file() -> PathBuf {
    let base = env::var_os("ZCODE_DATA_BASE_DIR").map_or_else(home, Into::into);
    let named = env::var_os("ZCODE_PERSONAL_PROVIDER_CONFIG_FILE");
    named.map_or_else(|| base.join(".zcode/v2/provider_config.json"), Into::into)
}

/// ZCode replaces a file whose keys are not in its own order. If it cannot, it has no provider.
fn read_in_order(path: &Path) -> Value {
    let (found, draft) = (read(path), path.with_extension(new_id("draft")));
    let mut ordered = found.clone();
    put_in_order(&mut ordered);
    let [found, text] = [&found, &ordered].map(Value::to_string);
    let replace = || fs::write(&draft, &text).and_then(|()| fs::rename(&draft, path));
    if found == text || replace().is_ok() { ordered } else { Value::Null }
}

fn put_in_order(value: &mut Value) {
    const ORDER: &str = "schemaVersion providerId modelId providerName enabled config \
        providerOrder providerConfigRules modelConfigRules defaultModelSelection \
        providerModelRules manualProviderModelRules group access api personalModelIds type \
        apiKey baseUrl";
    match value {
        Value::Array(items) => items.iter_mut().for_each(put_in_order),
        Value::Object(fields) => {
            let mut sorted = Vec::from_iter(std::mem::take(fields));
            sorted.sort_by_key(|(key, _)| ORDER.split(' ').position(|known| known == key));
            fields.extend(sorted);
            fields.values_mut().for_each(put_in_order);
        }
        _ => {}
    }
}

fn read(path: &Path) -> Value {
    serde_json::from_slice(&fs::read(path).unwrap_or_default()).unwrap_or_default()
}
