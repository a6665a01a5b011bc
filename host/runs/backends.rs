//! `agent-config`: which backends there are, whether they work, and which one is chosen.

use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use serde_json::{Value, json};

use super::Bridge;
use super::requests::{ConfigAction, Configure};
use crate::connection::{Link, Placement};
use crate::error::{Code, Result, refuse};
use crate::plugins::manifest::Capabilities;
use crate::plugins::{Backend, Catalog, wit};
use crate::record::snapshot::{self, Object};

/// How long a listing waits for a large adapter that is still being compiled.
const COMPILING_PATIENCE: Duration = Duration::from_millis(500);

impl Bridge {
    pub async fn configure(self: &Arc<Self>, request: Configure) -> Result<Object> {
        let mut catalog = self.plugins.catalog().await?;
        let mut extra = Object::new();
        match request.action.unwrap_or(ConfigAction::Get) {
            ConfigAction::Get => {}
            ConfigAction::Reset => *self.selected.lock() = None,
            ConfigAction::Set => {
                let Some(name) = request.backend else {
                    refuse!(InvalidParams, "set needs backend; list gives the names")
                };
                let backend = catalog.backend(&name)?;
                let probe = self.availability(&backend).await;
                if probe["available"] == false {
                    refuse!(BackendUnavailable, "{}", probe["reason"].as_str().unwrap_or_default());
                }
                *self.selected.lock() = Some(backend.name.clone());
                extra.insert("probe".into(), probe);
            }
            ConfigAction::List => {
                let mut listing = self.listing(&catalog).await;
                // A file that turned out not to load is an error now, and no backend.
                if catalog.adapters.iter().any(|adapter| adapter.defect().is_some()) {
                    catalog = self.plugins.catalog().await?;
                    listing = self.listing(&catalog).await;
                }
                extra = snapshot::object(
                    json!({ "availableBackends": listing, "adapterErrors": catalog.errors }),
                );
            }
        }
        let source = if self.selected.lock().is_some() { "task" } else { "default" };
        let mut reply = snapshot::object(match self.backend(&catalog, None) {
            Ok(backend) => {
                json!({ "selectedBackend": backend.name, "capabilities": self.capabilities(&backend).await })
            }
            Err(error) => {
                json!({ "selectedBackend": self.chosen_name(), "capabilities": {}, "reason": error.message })
            }
        });
        reply.insert("source".into(), source.into());
        reply.append(&mut extra);
        Ok(reply)
    }

    /// Has a backend prepare its own configuration, and says what was done.
    pub async fn set_up(self: &Arc<Self>, backend: &Arc<Backend>) -> Result<String> {
        self.link_alone(backend)?.set_up().await
    }

    /// Asks the backend itself, once for as long as it stays the same.
    pub async fn probe(self: &Arc<Self>, backend: &Arc<Backend>) -> Result<wit::Probed> {
        backend.program()?;
        let known = backend.probed.lock().clone();
        if let Some(probed) = known {
            return Ok(probed);
        }
        let probed = self.link_alone(backend)?.probe().await?;
        Ok(backend.probed.lock().insert(probed).clone())
    }

    /// An adapter for many agents knows them only from the agent's own answer.
    pub(super) async fn capabilities(self: &Arc<Self>, backend: &Arc<Backend>) -> Capabilities {
        if backend.manifest().configured_only {
            let _ = self.probe(backend).await;
        }
        backend.capabilities()
    }

    /// The backend of that name, else the chosen one, else the default.
    pub fn backend(&self, catalog: &Catalog, name: Option<&str>) -> Result<Arc<Backend>> {
        let name = name.map(Into::into).or_else(|| self.chosen_name());
        name.map_or_else(|| catalog.first_installed(), |name| catalog.backend(&name))
    }

    fn chosen_name(&self) -> Option<String> {
        self.selected.lock().clone().or_else(|| self.settings.default_backend.clone())
    }

    fn link_alone(self: &Arc<Self>, backend: &Arc<Backend>) -> Result<Link> {
        let presence = self.presence()?;
        Ok(self
            .pool
            .link(backend, Placement { alone: true, ..Placement::anywhere(&presence.owner) }))
    }

    async fn listing(self: &Arc<Self>, catalog: &Catalog) -> Object {
        let entries =
            join_all(catalog.backends.iter().map(|backend| self.availability(backend))).await;
        catalog.backends.iter().map(|backend| backend.name.clone()).zip(entries).collect()
    }

    async fn availability(self: &Arc<Self>, backend: &Arc<Backend>) -> Value {
        let adapter = &backend.adapter;
        // A file is loaded even if its agent is missing, or a defect in it would go unreported.
        let loaded = async {
            if adapter.file.is_some() {
                adapter
                    .compiled(&self.settings.cache_directory())
                    .await
                    .map_err(|defect| Code::AdapterFault.error(defect))?;
            }
            Result::Ok(())
        };
        let patience = if adapter.is_slow_to_load() { COMPILING_PATIENCE } else { Duration::MAX };
        let (available, version, reason) = match tokio::time::timeout(patience, loaded).await {
            Err(_) => (
                backend.program().is_ok(),
                None,
                Some("its adapter is being compiled; runs will wait for that".into()),
            ),
            Ok(Err(error)) => (false, None, Some(error.message)),
            Ok(Ok(())) => match self.probe(backend).await {
                Ok(probed) => {
                    (true, probed.version.map(|version| crate::text::clip(&version, 200)), None)
                }
                Err(error) => (false, None, Some(error.message)),
            },
        };
        let entry = snapshot::present(json!({
            "available": available,
            "version": version,
            "binary": backend.program().ok().flatten().map(|program| &program.path),
            "reason": reason,
            "adapter": { "name": adapter.manifest.name, "version": adapter.manifest.version, "source": adapter.source() },
            "capabilities": backend.capabilities(),
        }));
        entry.into()
    }
}
