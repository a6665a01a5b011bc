//! A backend: an adapter, the user's settings for it, and its executable on this machine.

mod stamp;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use parking_lot::Mutex;

use super::manifest::{Capabilities, Manifest};
use super::template::Scope;
use super::{Adapter, discovery, wit};
use crate::config::BackendConfig;
use crate::error::{Code, Error, Result};
use crate::paths;

/// The catalog keeps the same one for as long as nothing about it changes.
pub struct Backend {
    pub name: String,
    pub adapter: Arc<Adapter>,
    pub config: BackendConfig,
    /// The manifest's `paths`, expanded.
    pub paths: Vec<(String, String)>,
    /// The last probe that succeeded.
    pub probed: Mutex<Option<wit::Probed>>,
    program: std::result::Result<Option<wit::Program>, String>,
    program_modified: Option<SystemTime>,
    /// Of the agent's own settings. A new backend gets a new shared server.
    settings_stamp: u64,
    scope: Scope,
}

impl Backend {
    pub fn new(name: &str, adapter: Arc<Adapter>, config: BackendConfig, home: &Path) -> Self {
        let mut scope = Scope::new(home.into());
        // The agent will see these in place of the bridge's own.
        config.env.iter().for_each(|(name, value)| scope.define(name.clone(), value.clone()));
        let mut paths: Vec<(String, String)> = Vec::new();
        // An entry may refer to any other, so each round settles at least one more.
        for _ in &adapter.manifest.paths {
            for (name, template) in &adapter.manifest.paths {
                let is_new = !paths.iter().any(|(settled, _)| settled == name);
                if let Some(path) = scope.absolute(template).filter(|_| is_new) {
                    scope.define(format!("paths.{name}"), paths::text(&path));
                    paths.push((name.clone(), paths::text(&path)));
                }
            }
        }
        let program = discovery::find(&adapter.manifest, &config.command, &scope);
        let found = program.as_ref().ok().and_then(Option::as_ref);
        let program_modified =
            found.and_then(|found| std::fs::metadata(&found.path).ok()?.modified().ok());
        let settings = adapter.manifest.agent.settings.iter();
        let settings: Vec<PathBuf> = settings.filter_map(|path| scope.absolute(path)).collect();
        Self {
            name: name.into(),
            adapter,
            config,
            paths,
            probed: Mutex::default(),
            program,
            program_modified,
            settings_stamp: stamp::of(&settings),
            scope,
        }
    }

    /// With the paths of another machine, such as the one on which a recording was made.
    pub fn as_in(environment: &wit::Environment, adapter: Arc<Adapter>) -> Self {
        let (config, home) = (BackendConfig::default(), environment.home.as_ref());
        let mut backend = Self::new(&environment.backend, adapter, config, home);
        for (name, path) in &environment.paths {
            backend.scope.define(format!("paths.{name}"), path.clone());
        }
        Self { paths: environment.paths.clone(), ..backend }
    }

    pub fn manifest(&self) -> &Manifest {
        &self.adapter.manifest
    }

    /// `None` for an adapter that starts nothing.
    pub fn program(&self) -> Result<Option<&wit::Program>> {
        self.program.as_ref().map(Option::as_ref).map_err(|reason| {
            Code::BackendUnavailable.error(format_args!("{} is unavailable: {reason}", self.name))
        })
    }

    /// Its adapter is not loaded, through no fault of its own.
    pub fn unloaded(&self, cause: impl std::fmt::Display) -> Error {
        let (name, source) = (&self.name, self.adapter.source());
        Code::BackendUnavailable
            .error(format_args!("the adapter of {name} ({source}): {cause}; try again"))
    }

    pub fn capabilities(&self) -> Capabilities {
        let declared = &self.manifest().capabilities;
        let probed = self.probed.lock();
        probed
            .as_ref()
            .map_or_else(|| declared.clone(), |probed| declared.overlaid(&probed.capabilities))
    }

    /// Where a path of the manifest or of `config.toml` really is.
    pub fn locate(&self, template: &str) -> Option<PathBuf> {
        self.expand(template).map(paths::real_or_same)
    }

    /// The same with its links left as they are.
    pub fn expand(&self, template: &str) -> Option<PathBuf> {
        self.scope.absolute(template)
    }

    pub fn locate_all<'a>(&self, templates: impl IntoIterator<Item = &'a String>) -> Vec<PathBuf> {
        templates.into_iter().filter_map(|template| self.locate(template)).collect()
    }

    /// For a run in the kernel sandbox.
    pub fn check_mounts(&self) -> Result<()> {
        let BackendConfig { scratch, writable, protected, .. } = &self.config;
        check_mounts(self.manifest(), [scratch, writable, protected].into_iter().flatten())
            .map_err(|cause| Code::SandboxUnavailable.error(format_args!("{}: {cause}", self.name)))
    }

    pub(super) fn is_same_as(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.adapter, &other.adapter)
            && (&self.config, &self.program, self.program_modified, self.settings_stamp)
                == (&other.config, &other.program, other.program_modified, other.settings_stamp)
    }
}

/// The kernel mounts one path, so a pattern would silently grant and protect nothing.
pub fn check_mounts<'a>(
    manifest: &'a Manifest,
    configured: impl IntoIterator<Item = &'a String>,
) -> anyhow::Result<()> {
    let agent = &manifest.agent;
    let declared = [&agent.scratch, &agent.writable, &agent.protected, &manifest.commands.writable];
    let mut paths = declared.into_iter().flatten().chain(configured);
    paths.find(|path| path.contains('*')).map_or(Ok(()), |path| {
        anyhow::bail!("the sandbox cannot mount {path}, as it has a *; name the file or its folder")
    })
}
