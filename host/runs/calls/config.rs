//! `agent-config`: which backends and models there are, whether they work, and which is chosen.

use std::sync::Arc;

use futures::future::join_all;
use serde::Serialize;
use serde_json::{Value, json};

use crate::error::{Result, refuse};
use crate::plugins::manifest::Capabilities;
use crate::plugins::{Backend, wit};
use crate::record::{self, Model, Object};
use crate::runs::requests::{ConfigAction, Configure};
use crate::runs::{Bridge, backends};
use crate::{paths, text};

const MAX_MODELS: usize = 50;
const MAX_NAME_CHARS: usize = 200;
const MAX_THOUGHT_LEVELS: usize = 12;

#[derive(Serialize)]
#[serde(untagged)]
pub enum Configured {
    Choice(Box<Choice>),
    Models {
        backend: String,
        models: Vec<ListedModel>,
        /// Of those that fit the query, listed or not.
        total: usize,
    },
}

#[serde_with::skip_serializing_none]
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Choice {
    #[serialize_always]
    selected_backend: Option<String>,
    capabilities: Value,
    reason: Option<String>,
    source: &'static str,
    probe: Option<Availability>,
    available_backends: Option<Object>,
    adapter_errors: Option<Value>,
}

#[serde_with::skip_serializing_none]
#[derive(Serialize)]
struct Availability {
    available: bool,
    version: Option<String>,
    binary: Option<String>,
    reason: Option<String>,
    adapter: AdapterInUse,
    capabilities: Capabilities,
}

#[derive(Serialize)]
struct AdapterInUse {
    name: String,
    version: String,
    source: String,
}

#[serde_with::skip_serializing_none]
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ListedModel {
    #[serde(flatten)]
    extra: Object,
    #[serde(flatten)]
    model: Model,
    name: Option<String>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    default: bool,
    context_window: Option<u64>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    thought_levels: Vec<String>,
    images: Option<bool>,
}

pub async fn configure(bridge: &Arc<Bridge>, request: Configure) -> Result<Configured> {
    let (mut catalog, mut choice) = (bridge.plugins.catalog().await?, Choice::default());
    match request.action.unwrap_or(ConfigAction::Get) {
        ConfigAction::Get => {}
        ConfigAction::Reset => *bridge.selected.lock() = None,
        ConfigAction::Set => {
            let Some(name) = request.backend else {
                refuse!(InvalidParams, "set needs backend; list gives the names")
            };
            let backend = bridge.plugins.ready(catalog.backend(&name)?).await?;
            let probe = availability(bridge, &backend).await;
            if !probe.available {
                refuse!(BackendUnavailable, "{}", probe.reason.unwrap_or_default());
            }
            (*bridge.selected.lock(), choice.probe) = (Some(backend.name.clone()), Some(probe));
        }
        ConfigAction::List => {
            catalog = bridge.plugins.vetted_catalog().await?;
            let entries =
                join_all(catalog.backends.iter().map(|it| availability(bridge, it))).await;
            let names = catalog.backends.iter().map(|backend| backend.name.clone());
            choice.available_backends =
                Some(names.zip(entries.iter().map(|it| json!(it))).collect());
            choice.adapter_errors = Some(json!(catalog.errors));
        }
        ConfigAction::Models => {
            let backend = backends::choose(bridge, &catalog, request.backend.as_deref())?;
            return models(bridge, &backend, &request.query.unwrap_or_default()).await;
        }
    }
    choice.source = if bridge.selected.lock().is_some() { "task" } else { "default" };
    match backends::choose(bridge, &catalog, None) {
        Ok(backend) => {
            // An adapter for many agents knows them only from the agent's own answer.
            if backend.manifest().configured_only {
                let _ = backends::probe(bridge, &backend).await;
            }
            (choice.selected_backend, choice.capabilities) =
                (Some(backend.name.clone()), json!(backend.capabilities()));
        }
        Err(error) => {
            (choice.selected_backend, choice.capabilities) =
                (backends::chosen_name(bridge), json!({}));
            choice.reason = Some(error.message);
        }
    }
    Ok(Configured::Choice(choice.into()))
}

async fn availability(bridge: &Arc<Bridge>, backend: &Arc<Backend>) -> Availability {
    let adapter = &backend.adapter;
    let (available, version, reason) = if adapter.is_compiling() {
        let reason = "its adapter is being compiled; runs will wait for that";
        (backend.program().is_ok(), None, Some(reason.into()))
    } else {
        match backends::probe(bridge, backend).await {
            Ok(probed) => (true, probed.version.as_deref().map(name), None),
            Err(error) => (false, None, Some(error.message)),
        }
    };
    Availability {
        available,
        version,
        binary: backend.program().ok().flatten().map(|program| program.path.clone()),
        reason,
        adapter: AdapterInUse {
            name: adapter.manifest.name.clone(),
            version: adapter.manifest.version.clone(),
            source: adapter.source(),
        },
        capabilities: backend.capabilities(),
    }
}

async fn models(bridge: &Arc<Bridge>, backend: &Arc<Backend>, query: &str) -> Result<Configured> {
    backend.program()?;
    if !backend.capabilities().models {
        refuse!(
            UnsupportedCapability,
            "{} cannot list its models; see its own settings",
            backend.name
        );
    }
    let mut found = backends::link(bridge, backend)
        .await?
        .list_models(paths::text(&bridge.settings.home))
        .await?;
    let query = query.to_lowercase();
    found.retain(|wit::ListedModel { model, name, .. }| {
        let names =
            format!("{}/{} {}", model.provider, model.id, name.as_deref().unwrap_or_default());
        query.split_whitespace().all(|word| names.to_lowercase().contains(word))
    });
    found.sort_by_key(|listed| !listed.is_default);
    let total = found.len();
    let listed = |listed: wit::ListedModel| ListedModel {
        extra: record::bounded_object(record::parse(&listed.extra)),
        model: listed.model.into(),
        name: listed.name.as_deref().map(name),
        default: listed.is_default,
        context_window: listed.context_window,
        thought_levels: listed
            .thought_levels
            .iter()
            .take(MAX_THOUGHT_LEVELS)
            .map(|it| name(it))
            .collect(),
        images: listed.takes_images,
    };
    let models = found.into_iter().take(MAX_MODELS).map(listed).collect();
    Ok(Configured::Models { backend: backend.name.clone(), models, total })
}

fn name(text: &str) -> String {
    text::clip(text, MAX_NAME_CHARS)
}
