//! The models that Pi can use, and the check that a run has the one that was chosen.

use adapter_sdk::{Failure, ListedModel, Model, Result};

use crate::Pi;
use crate::launch::list;
use crate::wire::{Available, ChosenModel, ModelInfo, SessionState};

pub const THINKING_LEVELS: [&str; 7] = ["off", "minimal", "low", "medium", "high", "xhigh", "max"];
/// A model has these only if it says so.
const RARE_LEVELS: [&str; 2] = ["xhigh", "max"];

impl Pi {
    pub(crate) async fn list_available(&self) -> Result<Vec<ListedModel>> {
        let arguments = ["--mode", "rpc", "--no-approve", "--no-mcp", "--no-session"];
        self.host.spawn(&self.host.environment().data_directory, arguments, &[])?;
        let state = self.rpc.get::<SessionState>("get_state");
        let Available { models } = self.rpc.get("get_available_models").await?;
        let default = state.await?.model.map(|info| info.model());
        let listed = |info: ModelInfo| ListedModel {
            is_default: default == Some(info.model()),
            context_window: info.context_window,
            thought_levels: thinking_levels(&info),
            takes_images: Some(info.takes_images()),
            name: info.name.clone(),
            ..ListedModel::new(info.model())
        };
        Ok(models.into_iter().map(listed).collect())
    }

    /// Where the default or a thread's model is gone, Pi takes any other, of any company.
    pub(crate) async fn check_fallback(&self, chosen: &ChosenModel, used: &Model) -> Result<()> {
        let is_chosen = |model: &Model| {
            model.provider == chosen.provider && chosen.id.as_ref().is_none_or(|id| *id == model.id)
        };
        if is_chosen(used) {
            return Ok(());
        }
        let available = models(self.rpc.get("get_available_models").await?);
        // It was there to be had, so one of the user's extensions has made the choice.
        if available.iter().any(is_chosen) {
            return Ok(());
        }
        let gone = Model::new(&chosen.provider, chosen.id.as_deref().unwrap_or("*"));
        Err(unusable(&gone, available))
    }
}

/// Pi takes part of a name for the nearest model, and an unknown one with another's prices.
pub fn check_named(wanted: &Model, used: Option<&Model>, available: Available) -> Result<()> {
    let same = |model: &Model| {
        model.provider.eq_ignore_ascii_case(&wanted.provider)
            && model.id.eq_ignore_ascii_case(&wanted.id)
    };
    let available = models(available);
    match used.is_some_and(same) && available.iter().any(same) {
        true => Ok(()),
        false => Err(unusable(wanted, available)),
    }
}

fn unusable(wanted: &Model, mut available: Vec<Model>) -> Failure {
    available.sort_by_key(|model| !model.provider.eq_ignore_ascii_case(&wanted.provider));
    let name = |model: &Model| format!("{}/{}", model.provider, model.id);
    Failure::model_not_ready(format!(
        "Pi has no usable model named exactly {}: sign in to its provider, add it to \
         models.json, or set `model` to one of [{}]",
        name(wanted),
        list(available.iter().map(name))
    ))
}

fn models(available: Available) -> Vec<Model> {
    available.models.iter().map(ModelInfo::model).collect()
}

fn thinking_levels(info: &ModelInfo) -> Vec<String> {
    let has = |level: &&str| match info.thinking_level_map.get(*level) {
        _ if !info.reasoning => false,
        Some(native) => native.is_some(),
        None => !RARE_LEVELS.contains(level),
    };
    THINKING_LEVELS.into_iter().filter(has).map(Into::into).collect()
}
