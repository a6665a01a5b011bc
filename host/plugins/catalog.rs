//! The backends as of this moment: bundled adapters, the plugin dir and `config.toml`.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use futures::future::join_all;
use serde::Serialize;

use super::wasm::LoadError;
use super::{Adapter, Backend, manifest, presets};
use crate::config::{BackendConfig, Config};
use crate::error::{Code, Result};
use crate::settings::Settings;

/// In the order in which they are tried for the default backend.
pub const BUNDLED: [&[u8]; 6] = [
    include_bytes!("../../dist/zcode.wasm"),
    include_bytes!("../../dist/opencode.wasm"),
    include_bytes!("../../dist/pi.wasm"),
    include_bytes!("../../dist/acp.wasm"),
    include_bytes!("../../dist/claude.wasm"),
    include_bytes!("../../dist/codex.wasm"),
];
/// From this one on they come after what the user added, as their programs are often installed
/// only to be the bridge's client.
const FIRST_FALLBACK: usize = 4;

/// How long a call waits for a file to be compiled, inside every client's limit of a minute.
const COMPILING_PATIENCE: Duration = Duration::from_secs(20);
/// A listing does not wait for a large one, beyond the time that the cache takes.
const LARGE_PATIENCE: Duration = Duration::from_millis(500);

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

/// Which of the files that did not load are errors, and not adapters.
#[derive(Clone, Copy, PartialEq)]
enum LeaveOut {
    /// The others get another try.
    Defective,
    AllThatFailed,
}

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

    /// It compiles nothing, so a file in it may yet turn out not to load.
    pub async fn catalog(&self) -> Result<Catalog> {
        self.scan(LeaveOut::Defective).await
    }

    /// The same with each file tried, except those that are still being compiled after a while.
    pub async fn vetted_catalog(&self) -> Result<Catalog> {
        self.vet(|adapter| if adapter.is_large { LARGE_PATIENCE } else { COMPILING_PATIENCE }).await
    }

    /// The same, however long that takes.
    pub async fn wholly_vetted_catalog(&self) -> Result<Catalog> {
        self.vet(|_| Duration::MAX).await
    }

    /// The backend to use for one that was chosen from a catalog. Its adapter begins to load.
    ///
    /// Only loading a file shows whether it fits. So one that overrides a bundled adapter is
    /// waited for, and gives way if it fails.
    pub async fn ready(&self, backend: Arc<Backend>) -> Result<Arc<Backend>> {
        let (adapter, cache) = (&backend.adapter, self.settings.cache_directory());
        adapter.keep(&cache).await.map_err(|cause| backend.unloaded(cause))?;
        if adapter.file.is_none() || !self.is_bundled(&adapter.manifest.name).await {
            return Ok(backend);
        }
        match tokio::time::timeout(COMPILING_PATIENCE, adapter.compiled(&cache)).await {
            Ok(Ok(_)) => Ok(backend),
            Ok(Err(_)) => self.scan(LeaveOut::AllThatFailed).await?.backend(&backend.name),
            Err(_) => Err(backend.unloaded("it is still being compiled")),
        }
    }

    async fn is_bundled(&self, name: &str) -> bool {
        self.memory.lock().await.bundled.iter().any(|adapter| adapter.manifest.name == name)
    }

    async fn vet(&self, patience: fn(&Adapter) -> Duration) -> Result<Catalog> {
        let (catalog, cache) = (self.catalog().await?, self.settings.cache_directory());
        let files: Vec<_> = catalog.adapters.iter().filter(|it| it.file.is_some()).collect();
        let vet =
            |adapter: &&Arc<Adapter>| tokio::time::timeout(patience(adapter), adapter.vet(&cache));
        join_all(files.iter().map(vet).collect::<Vec<_>>()).await;
        match files.iter().any(|adapter| adapter.failure().is_some()) {
            true => self.scan(LeaveOut::AllThatFailed).await,
            false => Ok(catalog),
        }
    }

    async fn scan(&self, leave_out: LeaveOut) -> Result<Catalog> {
        let (mut memory, settings) =
            (self.memory.clone().lock_owned().await, self.settings.clone());
        let scan = tokio::task::spawn_blocking(move || memory.scan(&settings, leave_out));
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

    /// The first backend whose program is installed.
    pub fn first_installed(&self) -> Result<Arc<Backend>> {
        let has_program = |backend: &&Arc<Backend>| matches!(backend.program(), Ok(Some(_)));
        let chosen = self.backends.iter().find(has_program).cloned();
        chosen.ok_or_else(|| Code::BackendUnavailable.error(super::choices::describe(self)))
    }

    fn report(&mut self, file: &Path, reason: impl std::fmt::Display) {
        self.errors.push(AdapterError { file: file.into(), reason: format!("{reason:#}") });
    }

    pub fn adapter(&self, name: &str) -> Option<&Arc<Adapter>> {
        self.adapters.iter().find(|adapter| adapter.manifest.name == name)
    }

    fn admit(&mut self, file: &Path, adapter: &Arc<Adapter>, leave_out: LeaveOut) {
        let name = &adapter.manifest.name;
        let rival = self.adapters.iter_mut().find(|rival| rival.manifest.name == *name);
        let counts = |failure: &LoadError| {
            leave_out == LeaveOut::AllThatFailed || matches!(failure, LoadError::Defect(_))
        };
        match (adapter.failure().filter(counts), rival) {
            (Some(failure), _) => self.report(file, failure),
            (None, None) => self.adapters.push(adapter.clone()),
            (None, Some(bundled)) if bundled.file.is_none() => *bundled = adapter.clone(),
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
    fn scan(&mut self, settings: &Settings, leave_out: LeaveOut) -> Catalog {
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
            config,
        };
        self.read_files(&settings.plugin_directory, &mut catalog, leave_out);

        let configured = match catalog.config.clone() {
            Ok(config) => config.backends,
            Err(error) => {
                catalog.report(&config_file, error.message);
                BTreeMap::new()
            }
        };
        for name in self.names(&catalog, &configured) {
            let entry = configured.get(&name).cloned().unwrap_or_default();
            let has_adapter = catalog.adapter(&name).is_some();
            let config = if has_adapter { entry } else { presets::complete(&name, entry) };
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

    /// Of all backends, in the order in which they are tried for the default.
    fn names(
        &self,
        catalog: &Catalog,
        configured: &BTreeMap<String, BackendConfig>,
    ) -> Vec<String> {
        let is_fallback = |adapter: &&Arc<Adapter>| {
            self.bundled.iter().skip(FIRST_FALLBACK).any(|bundled| Arc::ptr_eq(bundled, adapter))
        };
        let standing = catalog.adapters.iter().filter(|adapter| !adapter.manifest.configured_only);
        let (fallbacks, first): (Vec<_>, Vec<_>) = standing.partition(is_fallback);
        let further = configured.iter().filter(|(_, entry)| entry.adapter.is_some());
        let mut all: Vec<&String> = first.iter().map(|adapter| &adapter.manifest.name).collect();
        all.extend(further.map(|(name, _)| name));
        all.extend(fallbacks.iter().map(|adapter| &adapter.manifest.name));
        all.extend(presets::installed().chain(configured.keys()));
        let mut seen = BTreeSet::new();
        all.into_iter().filter(|name| seen.insert(*name)).cloned().collect()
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

    fn read_files(&mut self, directory: &Path, catalog: &mut Catalog, leave_out: LeaveOut) {
        let entries = match directory.read_dir() {
            Ok(entries) => entries.flatten().map(|entry| entry.path()),
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => {
                return self.files.clear();
            }
            Err(error) => return catalog.report(directory, error),
        };
        let mut known = std::mem::take(&mut self.files);
        for path in entries.filter(|path| path.extension().is_some_and(|ending| ending == "wasm")) {
            let stamp = Stamp::of(&path);
            let loaded = known.remove(&path).filter(|(known, _)| *known == stamp);
            let load = || {
                let loaded = Adapter::from_file(&path)?;
                std::io::Result::Ok((stamp, loaded.map_err(|cause| format!("{cause:#}"))))
            };
            // Only what is wrong inside a file is remembered.
            match loaded.map_or_else(load, Ok) {
                Ok(loaded) => drop(self.files.insert(path, loaded)),
                Err(error) => catalog.report(&path, error),
            }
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
                Ok(adapter) => catalog.admit(path, adapter, leave_out),
                Err(reason) => catalog.report(path, reason),
            }
        }
    }
}
