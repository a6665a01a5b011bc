//! The user's settings, login and models, as Codex reports them.

use adapter_sdk::json::Lenient;
use adapter_sdk::{Failure, ListedModel, Model, Result, Value, json};
use serde::Deserialize;

use crate::Codex;
use crate::frames::Page;

const MAX_MODELS: u32 = 500;
/// For a model that Codex does not know. It validates no level itself.
const COMMON_EFFORTS: [&str; 7] = ["none", "minimal", "low", "medium", "high", "xhigh", "max"];

pub struct Survey {
    /// `config.toml` and the layers around it, without any project's.
    pub config: Value,
    needs_login: bool,
    offers: Vec<Offer>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Offer {
    model: String,
    display_name: String,
    hidden: bool,
    is_default: bool,
    supported_reasoning_efforts: Vec<Effort>,
    input_modalities: Vec<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Effort {
    reasoning_effort: String,
}

impl Codex {
    pub(crate) async fn survey(&self) -> Result<Survey> {
        let config = self.peer.call::<Value>("config/read", json!({}));
        let account = self.peer.call::<Value>("account/read", json!({}));
        let query = json!({"includeHidden": true, "limit": MAX_MODELS});
        let offers = self.peer.call::<Page<Offer>>("model/list", query);
        let (mut config, account) = (config.await?, account.await?);
        Ok(Survey {
            config: config.get_mut("config").map(Value::take).unwrap_or_default(),
            needs_login: account["requiresOpenaiAuth"] == true && account["account"].is_null(),
            offers: offers.await?.data,
        })
    }
}

impl Survey {
    /// Codex reports the login of its default provider alone.
    pub fn check_login(&self, provider: Option<&str>) -> Result<()> {
        if self.needs_login && provider.is_none_or(|provider| provider == self.provider()) {
            return Err(Failure::model_not_ready("Codex is not signed in: run `codex login`"));
        }
        Ok(())
    }

    pub fn effort(&self, model: &str, level: &str) -> Result<String> {
        let known = self.offer(model).map_or(COMMON_EFFORTS.map(Into::into).into(), Offer::efforts);
        let found = known.iter().find(|known| known.eq_ignore_ascii_case(level));
        found.cloned().ok_or_else(|| {
            Failure::invalid(format!(
                "{model} has no thoughtLevel {level}: use {}",
                known.join(", ")
            ))
        })
    }

    pub fn takes_images(&self, model: &str) -> bool {
        self.offer(model).is_none_or(Offer::takes_images)
    }

    pub fn listed_models(&self) -> Vec<ListedModel> {
        let chosen = self.config["model"].as_str();
        let listed = |id: &str| ListedModel {
            is_default: chosen == Some(id),
            ..ListedModel::new(Model::new(self.provider(), id))
        };
        let own = chosen.filter(|id| self.offer(id).is_none_or(|offer| offer.hidden)).map(listed);
        let offered = self.offers.iter().filter(|offer| !offer.hidden).map(|offer| ListedModel {
            name: Some(offer.display_name.clone()),
            is_default: chosen.map_or(offer.is_default, |id| id == offer.model),
            thought_levels: offer.efforts(),
            takes_images: Some(offer.takes_images()),
            ..listed(&offer.model)
        });
        own.into_iter().chain(offered).collect()
    }

    fn provider(&self) -> &str {
        Some(self.config["model_provider"].text()).filter(|id| !id.is_empty()).unwrap_or("openai")
    }

    fn offer(&self, model: &str) -> Option<&Offer> {
        self.offers.iter().find(|offer| offer.model == model)
    }
}

impl Offer {
    fn efforts(&self) -> Vec<String> {
        self.supported_reasoning_efforts.iter().map(|it| it.reasoning_effort.clone()).collect()
    }

    fn takes_images(&self) -> bool {
        self.input_modalities.iter().any(|modality| modality == "image")
    }
}
