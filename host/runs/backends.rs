//! Which backend is meant, and asking one about itself.

use std::sync::Arc;

use super::Bridge;
use crate::connection::{Link, Placement};
use crate::error::Result;
use crate::plugins::manifest::Capabilities;
use crate::plugins::{Backend, Catalog, wit};

/// The backend of that name, else the chosen one, else the default.
pub fn choose(bridge: &Bridge, catalog: &Catalog, name: Option<&str>) -> Result<Arc<Backend>> {
    let name = name.map(Into::into).or_else(|| chosen_name(bridge));
    name.map_or_else(|| catalog.first_installed(), |name| catalog.backend(&name))
}

pub fn chosen_name(bridge: &Bridge) -> Option<String> {
    bridge.selected.lock().clone().or_else(|| bridge.settings.default_backend.clone())
}

/// Has a backend prepare its own configuration, and says what was done.
pub async fn set_up(bridge: &Arc<Bridge>, backend: &Arc<Backend>) -> Result<String> {
    connect(bridge, backend, true).await?.set_up().await
}

/// Asks the backend itself, once for as long as it stays the same.
pub async fn probe(bridge: &Arc<Bridge>, backend: &Arc<Backend>) -> Result<wit::Probed> {
    backend.program()?;
    let known = backend.probed.lock().clone();
    if let Some(probed) = known {
        return Ok(probed);
    }
    let probed = connect(bridge, backend, true).await?.probe().await?;
    Ok(backend.probed.lock().insert(probed).clone())
}

/// As the backend itself has them, if it answers.
pub async fn capabilities(bridge: &Arc<Bridge>, backend: &Arc<Backend>) -> Capabilities {
    let _ = probe(bridge, backend).await;
    backend.capabilities()
}

/// For a question that belongs to no run.
pub async fn link(bridge: &Arc<Bridge>, backend: &Arc<Backend>) -> Result<Link> {
    connect(bridge, backend, false).await
}

async fn connect(bridge: &Arc<Bridge>, backend: &Arc<Backend>, alone: bool) -> Result<Link> {
    let (backend, ownership) = (bridge.plugins.ready(backend.clone()).await?, bridge.ownership()?);
    Ok(bridge.pool.link(&backend, Placement { alone, ..Placement::anywhere(&ownership.owner) }))
}
