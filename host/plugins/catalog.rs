//! The backends as of this moment: bundled adapters, the plugin dir and `config.toml`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use serde::Serialize;

use super::{Adapter, Backend, manifest};
use crate::config::{BackendConfig, Config};
use crate::error::{Code, Result};
use crate::settings::Settings;

/// The default backend is the first of these that is installed.
pub const BUNDLED: [&[u8]; 4] = [
    include_bytes!("../../dist/zcode.wasm"),
    include_bytes!("../../dist/opencode.wasm"),
    include_bytes!("../../dist/pi.wasm"),
    include_bytes!("../../dist/acp.wasm"),
];

/// Remembers what it has read, so that looking again costs a directory listing.
pub struct Plugins {
    settings: Arc<Settings>,
    memory: Arc<tokio::sync::Mutex<Memory>>,
}

#[derive(Default)]
struct Memory {
    bundled: Vec<Arc<Adapter>>,
    files: BTreeMap<PathBuf, (Option<Stamp>, Loaded)>,
    backends: Vec<Arc<Backend>>,
}

type Loaded = std::result::Result<Arc<Adapter>, String>;

/// Changes when a file does. Size and date are not enough, as archives and `cp -p` keep the date.
#[derive(PartialEq)]
struct Stamp {
    size: u64,
    modified: Option<SystemTime>,
    #[cfg(unix)]
    inode_and_change_time: (u64, i64, i64),
}

impl Stamp {
    fn of(path: &Path) -> Option<Self> {
        #[cfg(unix)]
        use std::os::unix::fs::MetadataExt;

        let data = path.metadata().ok()?;
        Some(Self {
            size: data.len(),
            modified: data.modified().ok(),
            #[cfg(unix)]
            inode_and_change_time: (data.ino(), data.ctime(), data.ctime_nsec()),
        })
    }
}

pub struct Catalog {
    /// Those in use: the bundled ones or what overrides them, then the other files.
    pub adapters: Vec<Arc<Adapter>>,
    pub backends: Vec<Arc<Backend>>,
    pub errors: Vec<AdapterError>,
    /// A run must not start without the trust and sandbox settings that it may hold.
    pub config: Result<Config>,
    /// Files that stand in for bundled adapters.
    overrides: Vec<Arc<Adapter>>,
}

#[derive(Clone, Debug, Serialize)]
pub struct AdapterError {
    pub file: PathBuf,
    pub reason: String,
}

impl Plugins {
    pub fn new(settings: Arc<Settings>) -> Self {
        Self { settings, memory: Arc::default() }
    }

    pub async fn catalog(&self) -> Result<Catalog> {
        let catalog = self.scan().await?;
        // Only loading a file shows whether it fits. Until then it must not displace an adapter that does.
        for adapter in catalog.overrides.iter().filter(|adapter| !adapter.is_slow_to_load()) {
            if adapter.compiled(&self.settings.cache_directory()).await.is_err() {
                return self.scan().await;
            }
        }
        Ok(catalog)
    }

    async fn scan(&self) -> Result<Catalog> {
        let (mut memory, settings) =
            (self.memory.clone().lock_owned().await, self.settings.clone());
        let scan = tokio::task::spawn_blocking(move || memory.scan(&settings));
        scan.await.map_err(|panic| Code::Internal.error(panic))
    }
}

impl Catalog {
    pub fn backend(&self, name: &str) -> Result<Arc<Backend>> {
        let name = name.trim().to_lowercase();
        if let Some(backend) = self.backends.iter().find(|backend| backend.name == name) {
            return Ok(backend.clone());
        }
        self.config.as_ref().map_err(Clone::clone)?;
        let names: Vec<_> = self.backends.iter().map(|backend| backend.name.as_str()).collect();
        Err(Code::InvalidBackend.error(format_args!(
            "there is no backend {name:?}; use one of {}, or see adapterErrors in agent-config list",
            names.join(", ")
        )))
    }

    /// The first backend whose program is installed, else the first.
    pub fn first_installed(&self) -> Result<Arc<Backend>> {
        let has_program = |backend: &&Arc<Backend>| matches!(backend.program(), Ok(Some(_)));
        let chosen = self.backends.iter().find(has_program).or(self.backends.first());
        chosen.cloned().ok_or_else(|| Code::InvalidBackend.error("there is no backend at all"))
    }

    fn report(&mut self, file: &Path, reason: impl std::fmt::Display) {
        self.errors.push(AdapterError { file: file.into(), reason: format!("{reason:#}") });
    }

    fn adapter(&self, name: &str) -> Option<&Arc<Adapter>> {
        self.adapters.iter().find(|adapter| adapter.manifest.name == name)
    }

    fn admit(&mut self, file: &Path, adapter: &Arc<Adapter>) {
        let name = &adapter.manifest.name;
        let rival = self.adapters.iter_mut().find(|rival| rival.manifest.name == *name);
        match (adapter.defect(), rival) {
            (Some(defect), _) => self.report(file, defect),
            (None, None) => self.adapters.push(adapter.clone()),
            (None, Some(bundled)) if bundled.file.is_none() => {
                *bundled = adapter.clone();
                self.overrides.push(adapter.clone());
            }
            (None, Some(rival)) => {
                let rival = rival.source();
                self.report(
                    file,
                    format!("it is a duplicate: {rival} is also named {name}; remove one"),
                );
            }
        }
    }
}

impl Memory {
    fn scan(&mut self, settings: &Settings) -> Catalog {
        if self.bundled.is_empty() {
            let load = |bytes: &'static [u8]| Adapter::from_bytes(bytes.into(), None).ok();
            self.bundled = BUNDLED.into_iter().filter_map(load).collect();
        }
        let config_file = settings.config_file();
        let config = Config::load(&config_file, &settings.home);
        let config = config.map_err(|cause| Code::InvalidParams.error(cause));
        let mut catalog = Catalog {
            adapters: self.bundled.clone(),
            backends: Vec::new(),
            errors: Vec::new(),
            overrides: Vec::new(),
            config,
        };
        self.read_files(&settings.plugin_directory, &mut catalog);

        let configured = match catalog.config.clone() {
            Ok(config) => config.backends,
            Err(error) => {
                catalog.report(&config_file, error.message);
                BTreeMap::new()
            }
        };
        let standing = catalog.adapters.iter().filter(|adapter| !adapter.manifest.configured_only);
        let mut names: Vec<_> = standing.map(|adapter| adapter.manifest.name.clone()).collect();
        names.extend(
            configured.keys().filter(|name| !names.contains(name)).cloned().collect::<Vec<_>>(),
        );
        for name in names {
            let config = configured.get(&name).cloned().unwrap_or_default();
            match self.backend(&catalog, &name, config, &settings.home) {
                Ok(backend) => catalog.backends.push(backend),
                Err(cause) => {
                    catalog.report(&config_file, cause.context(format!("[backends.{name}]")))
                }
            }
        }
        self.backends = catalog.backends.clone();
        catalog
    }

    fn backend(
        &self,
        catalog: &Catalog,
        name: &str,
        config: BackendConfig,
        home: &Path,
    ) -> anyhow::Result<Arc<Backend>> {
        manifest::check_name(name)?;
        let wanted = config.adapter.as_deref().unwrap_or(name);
        let Some(adapter) = catalog.adapter(wanted) else {
            anyhow::bail!(
                "there is no adapter {wanted:?}; set `adapter` to one that `adapter list` shows"
            );
        };
        let fresh = Backend::new(name, adapter.clone(), config, home);
        let known =
            self.backends.iter().find(|known| known.name == name && known.is_same_as(&fresh));
        Ok(known.cloned().unwrap_or_else(|| Arc::new(fresh)))
    }

    fn read_files(&mut self, directory: &Path, catalog: &mut Catalog) {
        let mut known = std::mem::take(&mut self.files);
        let entries = match directory.read_dir() {
            Ok(entries) => entries.flatten().map(|entry| entry.path()),
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => return,
            Err(error) => return catalog.report(directory, error),
        };
        for path in entries.filter(|path| path.extension().is_some_and(|ending| ending == "wasm")) {
            let stamp = Stamp::of(&path);
            let loaded = known.remove(&path).filter(|(known, _)| *known == stamp);
            let load = || (stamp, Adapter::from_file(&path).map_err(|cause| format!("{cause:#}")));
            let loaded = loaded.unwrap_or_else(load);
            self.files.insert(path, loaded);
        }
        // Of two files with one name inside, the one that is called so wins.
        let mut files: Vec<_> =
            self.files.iter().map(|(path, (_, loaded))| (path, loaded)).collect();
        files.sort_by_key(|(path, loaded)| {
            !loaded
                .as_ref()
                .is_ok_and(|adapter| path.file_stem() == Some(adapter.manifest.name.as_ref()))
        });
        for (path, loaded) in files {
            match loaded {
                Ok(adapter) => catalog.admit(path, adapter),
                Err(reason) => catalog.report(path, reason),
            }
        }
    }
}
