//! The component that a command's argument means.

use std::borrow::Cow;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow};

use crate::plugins::manifest::{self, Manifest};
use crate::plugins::wasm::Compiled;
use crate::plugins::{Adapter, BUNDLED};
use crate::runs::Bridge;
use crate::settings::Settings;

/// It keeps its bytes, so that what is validated, hashed and copied is the same.
pub struct Component {
    pub adapter: Arc<Adapter>,
    pub bytes: Cow<'static, [u8]>,
}

impl Component {
    /// An adapter's name, a backend's, or a file. No name has a dot or a slash.
    pub async fn find(bridge: &Bridge, name_or_file: &str) -> Result<Self> {
        if manifest::check_name(name_or_file).is_err() {
            return Self::read(name_or_file.as_ref());
        }
        let catalog = bridge.plugins.catalog().await?;
        let named = catalog.adapter(name_or_file);
        let adapter =
            named.cloned().or_else(|| Some(catalog.backend(name_or_file).ok()?.adapter.clone()));
        let adapter = adapter.with_context(|| {
            format!(
                "there is no adapter {name_or_file}; give a file, or a name from `adapter list`"
            )
        })?;
        if let Some(file) = &adapter.file {
            return Self::read(file);
        }
        let is_it = |bytes: &&[u8]| {
            Manifest::read(bytes).is_ok_and(|bundled| bundled.name == adapter.manifest.name)
        };
        let bytes = BUNDLED.into_iter().find(is_it).context("it is not bundled")?.into();
        Ok(Self { adapter, bytes })
    }

    pub fn read(file: &Path) -> Result<Self> {
        let read = || Self::of(Adapter::read(file)?, file);
        read().with_context(|| format!("cannot use {}", file.display()))
    }

    pub fn of(bytes: Vec<u8>, source: &Path) -> Result<Self> {
        let bytes = Cow::from(bytes);
        Ok(Self { adapter: Adapter::from_bytes(bytes.clone(), Some(source.into()))?, bytes })
    }

    pub fn manifest(&self) -> &Manifest {
        &self.adapter.manifest
    }

    /// Compiles it into the cache, and proves that it fits the interface.
    pub async fn load(&self, settings: &Settings) -> Result<Compiled> {
        let compiled = self.adapter.compiled(&settings.cache_directory()).await;
        compiled.map_err(|defect| anyhow!("cannot use {}: {defect}", self.adapter.source()))
    }
}
