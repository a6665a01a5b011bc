//! The account and the models that Claude Code reports when it starts.

use adapter_sdk::{Failure, ListedModel, Model, Result, json};
use serde::Deserialize;

const EFFORTS: [&str; 5] = ["low", "medium", "high", "xhigh", "max"];
const OWN_PROVIDER: &str = "anthropic";
const DEFAULT_ALIAS: &str = "default";

/// The response to `initialize`.
#[derive(Deserialize)]
pub struct Greeting {
    models: Vec<Offer>,
    account: Account,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Offer {
    /// An alias such as `sonnet`, or a full name.
    value: String,
    resolved_model: Option<String>,
    display_name: Option<String>,
    supported_effort_levels: Vec<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Account {
    api_provider: Option<String>,
    token_source: Option<String>,
    api_key_source: Option<String>,
}

impl Offer {
    fn full_name(&self) -> &str {
        self.resolved_model.as_deref().unwrap_or(&self.value)
    }
}

impl Greeting {
    /// Claude Code has one at a time: Anthropic, or a cloud such as `bedrock`.
    pub fn provider(&self) -> &str {
        self.account
            .api_provider
            .as_deref()
            .filter(|it| *it != "firstParty")
            .unwrap_or(OWN_PROVIDER)
    }

    pub fn check_login(&self) -> Result<()> {
        let Account { token_source, api_key_source, .. } = &self.account;
        let has_none = token_source.as_deref() == Some("none") && api_key_source.is_none();
        if has_none && self.provider() == OWN_PROVIDER {
            return Err(Failure::model_not_ready(
                "Claude Code is not signed in: run `claude auth login`, or set ANTHROPIC_API_KEY",
            ));
        }
        Ok(())
    }

    /// A full name need not be on offer. But where settings forbid one, another is used unsaid.
    pub fn check_model(&self, wanted: &Model, in_force: &str) -> Result<()> {
        let alias = self.models.iter().find(|offer| offer.value.eq_ignore_ascii_case(&wanted.id));
        let expected = alias.map_or(wanted.id.as_str(), Offer::full_name);
        if wanted.provider.eq_ignore_ascii_case(self.provider()) && is_same(expected, in_force) {
            return Ok(());
        }
        let aliases: Vec<&str> = self.models.iter().map(|offer| offer.value.as_str()).collect();
        Err(Failure::model_not_ready(format!(
            "Claude Code cannot use {}/{}: give the providerId {}, and a model's full name or \
             one of {}",
            wanted.provider,
            wanted.id,
            self.provider(),
            aliases.join(", ")
        )))
    }

    /// For any other model, Claude Code guesses the prices.
    pub fn offers(&self, model: &str) -> bool {
        self.models.iter().any(|offer| is_same(offer.full_name(), model))
    }

    pub fn listed_models(&self) -> Vec<ListedModel> {
        let (default, others): (Vec<_>, Vec<_>) =
            self.models.iter().partition(|offer| offer.value == DEFAULT_ALIAS);
        let is_default =
            |offer: &Offer| default.iter().any(|it| it.full_name() == offer.full_name());
        let stands_alone = !others.iter().any(|offer| is_default(offer));
        let offers = default.iter().filter(|_| stands_alone).chain(&others);
        offers
            .map(|offer| ListedModel {
                name: offer.display_name.clone(),
                is_default: is_default(offer),
                thought_levels: offer.supported_effort_levels.clone(),
                takes_images: Some(true),
                extra: json!({"alias": offer.value}).to_string(),
                ..ListedModel::new(Model::new(self.provider(), offer.full_name()))
            })
            .collect()
    }
}

/// Claude Code only warns of a level that it does not know.
pub fn effort(level: &str) -> Result<&'static str> {
    EFFORTS.into_iter().find(|known| known.eq_ignore_ascii_case(level)).ok_or_else(|| {
        let known = EFFORTS.join(", ");
        Failure::invalid(format!("Claude Code has no thoughtLevel {level}: use {known}"))
    })
}

/// A suffix such as `[1m]` chooses the context's size, and not the model.
fn is_same(one: &str, other: &str) -> bool {
    let bare = |name: &str| name.split('[').next().unwrap_or_default().to_lowercase();
    bare(one) == bare(other)
}
