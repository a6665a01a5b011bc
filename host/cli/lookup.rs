//! The arguments by which a person names runs.

use anyhow::Result;
use tokio::sync::watch;

use crate::record::Record;
use crate::runs::Bridge;

#[derive(clap::Args)]
pub struct RunName {
    /// A run's id, the start of it, or its label
    #[arg(value_name = "RUN", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    name: String,
}

#[derive(clap::Args)]
pub struct RunNames {
    /// Each a run's id, the start of it, or its label
    #[arg(value_name = "RUN", required = true, value_parser = clap::builder::NonEmptyStringValueParser::new())]
    names: Vec<String>,
}

impl RunNames {
    /// All or none, so that a mistyped name changes nothing.
    pub async fn views(&self, bridge: &Bridge) -> Result<Vec<watch::Receiver<Record>>> {
        Ok(bridge.registry.views(&self.names).await?)
    }
}

impl RunName {
    /// The run's record, kept current.
    pub async fn view(&self, bridge: &Bridge) -> Result<watch::Receiver<Record>> {
        Ok(bridge.registry.view(&self.name).await?)
    }
}
