//! Adds to the new generation's file of providers.
//!
//! ZCode rewrites that file unless every key is in its own order, and where it cannot, as in the
//! sandbox, it goes on with no provider. So the fields below are in that order, and what the file
//! already holds is kept as text.

use adapter_sdk::serde_json::value::to_raw_value;
use adapter_sdk::{Failure, Result, serde_json};
use serde::{Deserialize, Serialize};

use crate::config::File;
use crate::wire::Raw;

const EMPTY_FILE: &str = r#"{"schemaVersion": 1, "config": {}}"#;
const NO_MODEL_RULES: &str = r#"{"providerModelRules": [], "manualProviderModelRules": []}"#;

#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct Document {
    schema_version: u64,
    config: Config,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct Config {
    #[serde(skip_serializing_if = "Option::is_none")]
    provider_order: Option<Raw>,
    provider_config_rules: Rules,
    model_config_rules: Option<Raw>,
    default_model_selection: Option<Raw>,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct Rules {
    provider_rules: Vec<Raw>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Rule {
    pub provider_id: String,
    pub provider_name: String,
    pub config: Settings,
}

#[derive(PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Settings {
    group: &'static str,
    access: Key,
    api: Api,
    personal_model_ids: Vec<String>,
}

#[derive(PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
struct Key {
    r#type: &'static str,
    api_key: String,
}

#[derive(PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
struct Api {
    r#type: &'static str,
    base_url: String,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Selection {
    pub provider_id: String,
    pub model_id: String,
}

impl Settings {
    pub fn new(api_key: String, api: &'static str, base_url: String, models: Vec<String>) -> Self {
        Self {
            group: "standard-personal",
            access: Key { r#type: "api-key", api_key },
            api: Api { r#type: api, base_url },
            personal_model_ids: models,
        }
    }
}

/// The file's new text. The desktop app shares the file, so its user's default model stays.
pub fn with_providers(file: &File, rules: &[Rule], default: &Selection) -> Result<String> {
    let write = || {
        let mut document: Document =
            serde_json::from_str(file.text.as_deref().unwrap_or(EMPTY_FILE))?;
        let config = &mut document.config;
        for rule in rules {
            config.provider_config_rules.provider_rules.push(to_raw_value(rule)?);
        }
        config.model_config_rules.get_or_insert(serde_json::from_str(NO_MODEL_RULES)?);
        config.default_model_selection.get_or_insert(to_raw_value(default)?);
        serde_json::to_string_pretty(&document)
    };
    write().map_err(|error| {
        Failure::invalid(format!(
            "{} is not as this adapter knows it, at line {}; add the provider in ZCode",
            file.path,
            error.line()
        ))
    })
}
