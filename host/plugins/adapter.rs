//! One adapter's component: its manifest at once, its machine code only while it is of use.

use std::borrow::Cow;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use anyhow::Result;
use futures::FutureExt;
use futures::future::{BoxFuture, Shared};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::Semaphore;

use super::manifest::Manifest;
use super::wasm::{self, Compiled, LoadError};

/// Several times the size of a component with a Python or JavaScript engine in it.
pub const MAX_COMPONENT_BYTES: u64 = 128 << 20;
/// One with a language's engine in it takes many seconds to compile.
const LARGE_BYTES: usize = 4 << 20;

type Bytes = Arc<Cow<'static, [u8]>>;
type Loading = Shared<BoxFuture<'static, Result<Compiled, LoadError>>>;

pub struct Adapter {
    pub manifest: Manifest,
    /// `None` for one that is embedded in the binary.
    pub file: Option<PathBuf>,
    pub(super) is_large: bool,
    /// `None` for a file of the plugin directory, which is read again when it is needed.
    bytes: Option<Bytes>,
    sha256: OnceLock<String>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// Under way, or done and kept.
    loading: Option<Loading>,
    keeps_code: bool,
    /// How the last load ended.
    verdict: Option<Result<(), LoadError>>,
    vetting: Option<Shared<BoxFuture<'static, ()>>>,
}

/// Says exactly which code ran a run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Identity {
    pub name: String,
    pub version: String,
    pub sha256: String,
}

impl Adapter {
    pub fn from_bytes(bytes: Cow<'static, [u8]>, file: Option<PathBuf>) -> Result<Arc<Self>> {
        let state = State { keeps_code: true, ..State::default() };
        let described = Self::describe(&bytes, file)?;
        Ok(Arc::new(Self { bytes: Some(Arc::new(bytes)), state: state.into(), ..described }))
    }

    /// The outer error is in reading the file, and may pass.
    pub(super) fn from_file(path: &Path) -> io::Result<Result<Arc<Self>>> {
        let bytes = Self::read(path)?;
        let hashed = |described| Self { sha256: wasm::sha256(&bytes).into(), ..described };
        Ok(Self::describe(&bytes, Some(path.into())).map(hashed).map(Arc::new))
    }

    fn describe(bytes: &[u8], file: Option<PathBuf>) -> Result<Self> {
        Ok(Self {
            manifest: Manifest::read(bytes)?,
            file,
            is_large: bytes.len() > LARGE_BYTES,
            bytes: None,
            sha256: OnceLock::new(),
            state: Mutex::default(),
        })
    }

    pub fn read(path: &Path) -> io::Result<Vec<u8>> {
        let metadata = path.metadata()?;
        if !metadata.is_file() {
            return Err(io::Error::other("it is not a file"));
        }
        check_size(metadata.len())?;
        let mut bytes = Vec::new();
        bytes.try_reserve_exact(metadata.len() as usize)?;
        File::open(path)?.take(MAX_COMPONENT_BYTES).read_to_end(&mut bytes)?;
        Ok(bytes)
    }

    pub fn sha256(&self) -> &str {
        self.sha256.get_or_init(|| wasm::sha256(self.bytes.as_deref().map_or(&[], |bytes| bytes)))
    }

    pub fn identity(&self) -> Identity {
        let Manifest { name, version, .. } = &self.manifest;
        Identity { name: name.clone(), version: version.clone(), sha256: self.sha256().into() }
    }

    pub fn source(&self) -> String {
        self.file.as_ref().map_or("bundled".into(), |file| file.display().to_string())
    }

    /// Loads it once for all who ask meanwhile, whether or not they keep waiting.
    pub async fn compiled(self: &Arc<Self>, cache: &Path) -> Result<Compiled, LoadError> {
        self.load(None, cache).await
    }

    /// Begins to load it, for good. Once this returns, its file may be replaced or removed.
    pub(super) async fn keep(self: &Arc<Self>, cache: &Path) -> Result<(), LoadError> {
        let is_loading = {
            let mut state = self.state.lock();
            state.keeps_code = true;
            state.loading.is_some()
        };
        if !is_loading {
            drop(self.load(Some(self.component().await?), cache));
        }
        Ok(())
    }

    /// Finds out whether it loads. As no run waits for that, files take turns.
    pub(super) fn vet(self: &Arc<Self>, cache: &Path) -> impl Future<Output = ()> + use<> {
        // For those in the cache, the small and the large, so that none waits for a slower kind.
        static LANES: [Semaphore; 3] = [const { Semaphore::const_new(1) }; 3];
        let (adapter, cache) = (Arc::downgrade(self), cache.to_owned());
        let (sha256, is_large) = (self.sha256().to_owned(), self.is_large);
        let vetting = async move {
            let is_cached = wasm::seems_cached(&sha256, &cache).await;
            let _turn =
                LANES[if is_cached { 0 } else { 1 + usize::from(is_large) }].acquire().await;
            let Some(adapter) = adapter.upgrade() else { return };
            if adapter.is_compiling() {
                let _ = adapter.compiled(&cache).await;
            }
            adapter.state.lock().vetting = None;
        };
        let mut state = self.state.lock();
        state.verdict.take_if(|verdict| matches!(verdict, Err(LoadError::Passing(_))));
        let is_needed = state.verdict.is_none();
        let begin = || tokio::spawn(vetting).map(drop).boxed().shared();
        let vetting = is_needed.then(|| state.vetting.get_or_insert_with(begin).clone());
        futures::future::OptionFuture::from(vetting).map(drop)
    }

    /// Whether it is a file of which nobody knows yet if it loads.
    pub fn is_compiling(&self) -> bool {
        self.file.is_some() && self.state.lock().verdict.is_none()
    }

    /// Why its last load failed.
    pub(super) fn failure(&self) -> Option<LoadError> {
        self.state.lock().verdict.clone()?.err()
    }

    fn load(self: &Arc<Self>, component: Option<Bytes>, cache: &Path) -> Loading {
        let (adapter, cache) = (self.clone(), cache.to_owned());
        let load = async move {
            let outcome = adapter.fetch(component, &cache).await;
            let mut state = adapter.state.lock();
            state.verdict = Some(outcome.clone().map(drop));
            match &outcome {
                Ok(_) if state.keeps_code => {}
                Err(LoadError::Defect(_)) => {}
                Ok(_) | Err(LoadError::Passing(_)) => state.loading = None,
            }
            outcome
        };
        let joined = |joined: Result<_, _>| joined.map_err(LoadError::passing).flatten();
        let begin = || tokio::spawn(load).map(joined).boxed().shared();
        self.state.lock().loading.get_or_insert_with(begin).clone()
    }

    async fn fetch(&self, component: Option<Bytes>, cache: &Path) -> Result<Compiled, LoadError> {
        if let Some(compiled) = wasm::load(self.sha256(), cache).await? {
            return Ok(compiled);
        }
        let component = match component {
            Some(component) => component,
            None => self.component().await?,
        };
        wasm::compile(&component, self.sha256(), cache).await
    }

    async fn component(&self) -> Result<Bytes, LoadError> {
        if let Some(bytes) = &self.bytes {
            return Ok(bytes.clone());
        }
        let (file, sha256) = (self.file.clone().unwrap_or_default(), self.sha256().to_owned());
        let read = move || match Self::read(&file).map_err(LoadError::passing)? {
            bytes if wasm::sha256(&bytes) == sha256 => Ok(Arc::new(bytes.into())),
            _ => Err(LoadError::passing("its file has just been replaced")),
        };
        tokio::task::spawn_blocking(read).await.map_err(LoadError::passing)?
    }
}

pub fn check_size(bytes: u64) -> io::Result<()> {
    let limit_mib = MAX_COMPONENT_BYTES >> 20;
    match bytes <= MAX_COMPONENT_BYTES {
        true => Ok(()),
        false => Err(io::Error::other(format!("it is over the size limit of {limit_mib} MiB"))),
    }
}
