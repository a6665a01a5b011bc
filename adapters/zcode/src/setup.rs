//! `--ensure-config`: gives the app-server a provider that ZCode already has elsewhere.
//!
//! It only ever adds to a file, and copies that file first.

use adapter_sdk::json::Lenient;
use adapter_sdk::{Failure, Host, Result, Value, json, paths};

use crate::config::{self, File};
use crate::providers::{Rule, Selection, Settings, with_providers};
use crate::server::Generation;

/// A provider of an old-format file that is switched on and has a model.
struct Provider<'a> {
    /// The file's own id can be one that the app-server cannot parse.
    id: String,
    entry: &'a Value,
    /// The file's main model, if that is one of this provider's, else its first.
    model: &'a str,
    is_main: bool,
}

/// With no program to ask, the files tell the generation.
pub async fn ensure_config(host: &Host, generation: Option<Generation>) -> Result<String> {
    if generation == Some(Generation::Old) {
        return ensure_old(host).await;
    }
    let providers = File::read(host, config::providers_file(host)?).await?;
    if generation.is_none() && providers.text.is_none() {
        let done = ensure_old(host).await?;
        return Ok(format!("{done} ZCode was not found: run this again once it is installed."));
    }
    ensure_new(host, providers).await
}

async fn ensure_old(host: &Host) -> Result<String> {
    let mut cli = File::read(host, config::cli_file(host)?).await?;
    if providers(&cli).iter().any(|provider| provider.is_main) {
        return Ok(unchanged(&cli));
    }
    if let Some(own) =
        providers(&cli).first().filter(|own| cli.value["provider"][&own.id] == *own.entry)
    {
        let model = format!("{}/{}", own.id, own.model);
        *slot(&mut cli, &["model", "main"])? = json!(model);
        return save(host, &cli, &format!("{:#}", cli.value), &model).await;
    }
    let desktop = File::read(host, config::desktop_file(host)?).await?;
    let found = providers(&desktop);
    let provider = found.first().ok_or_else(|| nothing_in(&[&desktop]))?;
    let id = unused(&provider.id, |id| cli.value["provider"].get(id).is_some());
    let mut entry = json!({"name": provider.name(), "kind": provider.kind()});
    for key in ["options", "models"].into_iter().filter(|key| provider.entry[key].is_object()) {
        entry[key] = provider.entry[key].clone();
    }
    let model = format!("{id}/{}", provider.model);
    *slot(&mut cli, &["provider", &id])? = entry;
    *slot(&mut cli, &["model", "main"])? = json!(model);
    save(host, &cli, &format!("{:#}", cli.value), &model).await
}

async fn ensure_new(host: &Host, target: File) -> Result<String> {
    let rules = target.value["config"]["providerConfigRules"]["providerRules"].items();
    let has_key = |rule: &Value| {
        rule["enabled"] != false && !rule["config"]["access"]["apiKey"].text().is_empty()
    };
    if rules.iter().any(has_key) {
        return Ok(unchanged(&target));
    }
    let cli = File::read(host, config::cli_file(host)?).await?;
    let desktop = File::read(host, config::desktop_file(host)?).await?;
    // All are taken, as ZCode itself imports nothing once the file exists.
    let (mut added, mut default) = (Vec::<Rule>::new(), None);
    for provider in providers(&cli).into_iter().chain(providers(&desktop)) {
        let Some(config) = provider.converted() else { continue };
        let is_there = rules.iter().any(|rule| rule["config"] == json!(config));
        if !is_there && added.iter().all(|rule| rule.config != config) {
            let provider_id = unused(&provider.id, |id| {
                rules.iter().any(|rule| rule["providerId"] == id)
                    || added.iter().any(|rule| rule.provider_id == id)
            });
            let model_id = provider.model.into();
            default.get_or_insert(Selection { provider_id: provider_id.clone(), model_id });
            added.push(Rule { provider_id, provider_name: provider.name(), config });
        }
    }
    let default = default.ok_or_else(|| nothing_in(&[&target, &cli, &desktop]))?;
    let text = with_providers(&target, &added, &default)?;
    save(host, &target, &text, &format!("{}/{}", default.provider_id, default.model_id)).await
}

impl Provider<'_> {
    fn key(&self) -> Option<String> {
        self.entry["options"]["apiKey"].some_text()
    }

    fn kind(&self) -> &str {
        self.entry["kind"].as_str().unwrap_or("openai-compatible")
    }

    fn name(&self) -> String {
        self.entry["name"].some_text().unwrap_or(self.id.clone())
    }

    /// Its `config` in the new format, which needs a key and an address.
    fn converted(&self) -> Option<Settings> {
        let api = match self.kind() {
            "anthropic" => "anthropic-messages",
            "openai" => "openai-responses",
            "openai-compatible" => "openai-chat-completions",
            _ => return None,
        };
        let models = self.entry["models"].as_object()?.keys().cloned().collect();
        Some(Settings::new(self.key()?, api, self.entry["options"]["baseURL"].some_text()?, models))
    }
}

/// Best first: with a key, then the file's main one.
fn providers(file: &File) -> Vec<Provider<'_>> {
    let main = file.value["model"]["main"].text().split_once('/').unwrap_or_default();
    let mut found = Vec::new();
    for (id, entry) in file.value["provider"].as_object().into_iter().flatten() {
        let is_off =
            entry["enabled"] == false || entry["systemDisabledReason"].some_text().is_some();
        let first = entry["models"].as_object().and_then(|models| models.keys().next());
        let Some(first) = first.filter(|_| !is_off) else { continue };
        let is_main = main.0 == id && entry["models"].get(main.1).is_some();
        let names = [Some(id.as_str()).filter(|id| slug(id) == *id), entry["name"].as_str()];
        let id = names.into_iter().flatten().map(slug).find(|slug| !slug.is_empty());
        let model = if is_main { main.1 } else { first };
        found.push(Provider { id: id.unwrap_or("provider".into()), entry, model, is_main });
    }
    found.sort_by_key(|provider| (provider.key().is_none(), !provider.is_main));
    found
}

fn slug(name: &str) -> String {
    let name = name.to_lowercase();
    let words = name.split(|c: char| !(c.is_ascii_alphanumeric() || ".-_".contains(c)));
    words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join("-")
}

fn unused(id: &str, is_taken: impl Fn(&str) -> bool) -> String {
    let mut ids =
        std::iter::once(id.to_owned()).chain((2..).map(|number| format!("{id}-{number}")));
    ids.find(|id| !is_taken(id)).unwrap_or_default()
}

/// The value at these keys, made if it is missing. Nothing on the way to it is replaced.
fn slot<'a>(file: &'a mut File, keys: &[&str]) -> Result<&'a mut Value> {
    let mut value = &mut file.value;
    for key in keys {
        if !value.is_object() && !value.is_null() {
            let (path, keys) = (&file.path, keys.join("."));
            return Err(Failure::invalid(format!(
                "{path} has no place for {keys}; set it by hand"
            )));
        }
        value = &mut value[*key];
    }
    Ok(value)
}

async fn save(host: &Host, file: &File, text: &str, model: &str) -> Result<String> {
    let mut done = format!("Added {model} to {}.", file.path);
    if let Some(earlier) = &file.text {
        let name = format!("backups/{}.json", host.now_ms());
        let backup = paths::join(&host.environment().data_directory, &name);
        host.write_file(&backup, earlier).await?;
        done += &format!(" Its earlier text is in {backup}.");
    }
    host.write_file(&file.path, &format!("{text}\n")).await?;
    Ok(done)
}

fn unchanged(file: &File) -> String {
    format!("{} already has a provider. Nothing was changed.", file.path)
}

fn nothing_in(files: &[&File]) -> Failure {
    let paths = files.iter().map(|file| file.path.as_str()).collect::<Vec<_>>().join(", ");
    let (why, advice) = (config::NO_SUBSCRIPTIONS, config::ADVICE);
    Failure::model_not_ready(format!("no usable provider in {paths} ({why}); {advice}"))
}
