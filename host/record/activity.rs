//! What an unfinished run is doing, in a few words for a person.

use super::{ModelStatus, Phase, Record, Status};
use crate::text;

impl Record {
    pub fn activity(&self) -> String {
        if let Some(request) = self.pending_requests.first() {
            return format!("asks: {}", request.summary);
        }
        if let Some(stuck) = &self.stuck {
            return format!("stuck, {}: {}", text::word(&stuck.reason), stuck.detail);
        }
        let command = |command: &Option<String>| command.clone().unwrap_or_default();
        match (self.phase, self.active_tools.last(), self.model.status) {
            (Phase::Setup, ..) => format!("setting up: {}", command(&self.settings.setup)),
            (Phase::Check, ..) => {
                let attempt = self.check.as_ref().map_or(1, |check| check.attempts);
                format!("checking, attempt {attempt}: {}", command(&self.settings.check))
            }
            (_, Some(tool), _) => {
                let mut details = self.events.iter().map(|event| &event.detail);
                let start = details
                    .find(|detail| detail.get("toolCallId").is_some_and(|id| *id == tool.id));
                let summary = start.and_then(|detail| detail.get("summary")?.as_str());
                summary.map_or_else(
                    || tool.name.clone(),
                    |summary| format!("{}: {summary}", tool.name),
                )
            }
            _ if self.stage != Status::Running => text::word(&self.phase),
            (.., ModelStatus::Reasoning) => "reasoning".into(),
            (.., ModelStatus::Retrying) => "retrying the model".into(),
            _ => "working".into(),
        }
    }
}
