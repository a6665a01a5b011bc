//! One adapter's component: its manifest at once, its machine code on first use.

use std::borrow::Cow;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use anyhow::{Result, ensure};
use futures::future::{BoxFuture, Shared};
use futures::{FutureExt, TryFutureExt};
use parking_lot::Mutex;

use super::manifest::Manifest;
use super::wasm::{self, Compiled};

/// Several times the size of a component with a Python or JavaScript engine in it.
pub const MAX_COMPONENT_BYTES: u64 = 128 << 20;

type Compilation = Shared<BoxFuture<'static, Result<Compiled, String>>>;

pub struct Adapter {
    pub manifest: Manifest,
    /// `None` for one that is embedded in the binary.
    pub file: Option<PathBuf>,
    is_large: bool,
    /// Given up to the compiler on first use.
    bytes: Mutex<Cow<'static, [u8]>>,
    compilation: OnceLock<Compilation>,
}

impl Adapter {
    pub fn from_bytes(bytes: Cow<'static, [u8]>, file: Option<PathBuf>) -> Result<Arc<Self>> {
        Ok(Arc::new(Self {
            manifest: Manifest::read(&bytes)?,
            file,
            is_large: wasm::is_large(&bytes),
            bytes: Mutex::new(bytes),
            compilation: OnceLock::new(),
        }))
    }

    pub fn from_file(path: &Path) -> Result<Arc<Self>> {
        Self::from_bytes(Self::read(path)?.into(), Some(path.into()))
    }

    pub fn read(path: &Path) -> Result<Vec<u8>> {
        let metadata = path.metadata()?;
        ensure!(metadata.is_file(), "it is not a file");
        let limit_mib = MAX_COMPONENT_BYTES >> 20;
        ensure!(
            metadata.len() <= MAX_COMPONENT_BYTES,
            "it is over the size limit of {limit_mib} MiB"
        );
        let mut bytes = Vec::with_capacity(metadata.len() as usize);
        File::open(path)?.take(MAX_COMPONENT_BYTES).read_to_end(&mut bytes)?;
        Ok(bytes)
    }

    /// Compiles it once, whoever asks and whether or not they keep waiting.
    pub async fn compiled(&self, cache: &Path) -> Result<Compiled, String> {
        let begin = || {
            let bytes = std::mem::take(&mut *self.bytes.lock());
            let task = tokio::spawn(wasm::compile(bytes, cache.into()));
            let outcome =
                async { task.await? }.map_err(|cause: anyhow::Error| format!("{cause:#}"));
            let compilation = outcome.boxed().shared();
            tokio::spawn(compilation.clone());
            compilation
        };
        self.compilation.get_or_init(begin).clone().await
    }

    /// Whether a caller would wait many seconds for it.
    pub fn is_slow_to_load(&self) -> bool {
        self.is_large && self.compilation.get().and_then(Shared::peek).is_none()
    }

    /// Why it cannot be used, once compiling it has shown that.
    pub fn defect(&self) -> Option<&str> {
        self.compilation.get()?.peek()?.as_ref().err().map(String::as_str)
    }

    pub fn source(&self) -> String {
        self.file.as_ref().map_or("bundled".into(), |file| file.display().to_string())
    }
}
