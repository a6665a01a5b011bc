//! Finds the run that a person means by an id, a label or the start of an id.

use anyhow::{Result, bail, ensure};
use tokio::sync::watch;

use super::words::{self, RUN_PREFIX};
use crate::record::Record;
use crate::runs::Bridge;

/// The most runs that a refusal names.
const MAX_CANDIDATES: u32 = 8;

#[derive(clap::Args)]
pub struct RunName {
    /// A run's id, the start of it, or its label
    #[arg(value_name = "RUN", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    name: String,
}

impl RunName {
    /// The run's record, kept current.
    pub async fn view(&self, bridge: &Bridge) -> Result<watch::Receiver<Record>> {
        Ok(bridge.view(&self.run_id(bridge).await?).await?)
    }

    async fn run_id(&self, bridge: &Bridge) -> Result<String> {
        let name = &self.name;
        let prefix = format!("{RUN_PREFIX}{}", name.strip_prefix(RUN_PREFIX).unwrap_or(name));
        let mut candidates = bridge.journal.starting_with(&prefix, MAX_CANDIDATES).await?;
        if !candidates.iter().any(|run| run.run_id == *name) {
            let labelled = self.labelled(bridge).await?;
            if !labelled.is_empty() {
                candidates = labelled;
            }
        }
        let Some(first) = candidates.first() else {
            bail!("no run has the label {name:?}, or an id that starts so; `ps` lists the runs");
        };
        ensure!(
            candidates.len() == 1,
            "{name:?} fits several runs, such as {}; give one of their ids",
            candidates.iter().map(words::name).collect::<Vec<_>>().join(", ")
        );
        Ok(first.run_id.clone())
    }

    /// Labels get used again, so one stands for its unfinished runs, and else for its newest.
    async fn labelled(&self, bridge: &Bridge) -> Result<Vec<Record>> {
        let mut runs = bridge.made_current(bridge.journal.labelled(&self.name).await?).await?;
        if runs.iter().all(Record::is_terminal) {
            runs.truncate(1);
        } else {
            runs.retain(|run| !run.is_terminal());
            runs.truncate(MAX_CANDIDATES as usize);
        }
        Ok(runs)
    }
}
