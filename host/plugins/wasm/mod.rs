//! The only module that knows wasmtime: compiling components, and calling them under limits.

mod cache;
mod compiler;
mod config;
mod embedded;
mod exchange;
mod guest;
mod memory;
mod meter;
pub mod wit;

use std::path::Path;
use std::sync::OnceLock;

pub use cache::forget;
use cache::{Entry, Verified};
pub use compiler::{ARGUMENT as PRECOMPILE_ARGUMENT, run as precompile};
pub use exchange::PlacedNote;
pub use guest::Guest;
use sha2::{Digest, Sha256};
use wasmtime::Engine;
use wasmtime::component::{Component, HasSelf, Linker};

/// Machine code, linked and known to fit the WIT.
#[derive(Clone)]
pub struct Compiled(wit::bindings::AdapterPre<guest::State>);

#[derive(Clone, Debug, thiserror::Error)]
pub enum LoadError {
    /// The component's own, which another try would meet again.
    #[error("{0}")]
    Defect(String),
    /// The machine's: it is short of memory, descriptors or time.
    #[error("{0}")]
    Passing(String),
}

/// The only two sources of machine code.
enum Code {
    Embedded(&'static embedded::Code),
    Verified(Verified),
}

pub fn sha256(component: &[u8]) -> String {
    hex::encode(Sha256::digest(component))
}

pub async fn seems_cached(sha256: &str, cache: &Path) -> bool {
    let Ok(entry) = entry(sha256, cache) else { return false };
    tokio::task::spawn_blocking(move || entry.seems_whole()).await.unwrap_or_default()
}

/// `None` if it has to be compiled first.
pub async fn load(sha256: &str, cache: &Path) -> Result<Option<Compiled>, LoadError> {
    if let Some(code) = embedded::find(sha256) {
        return link(Code::Embedded(code)).await.map(Some);
    }
    let entry = entry(sha256, cache)?;
    match tokio::task::spawn_blocking(move || entry.read()).await.map_err(LoadError::passing)? {
        Some(verified) => link(Code::Verified(verified)).await.map(Some),
        None => Ok(None),
    }
}

pub async fn compile(component: &[u8], sha256: &str, cache: &Path) -> Result<Compiled, LoadError> {
    link(Code::Verified(compiler::compile(component, cache, &entry(sha256, cache)?).await?)).await
}

fn entry(sha256: &str, cache: &Path) -> Result<Entry, LoadError> {
    Ok(Entry::new(cache, sha256, &engine().map_err(LoadError::passing)?))
}

fn unfit(cause: impl std::fmt::Display) -> LoadError {
    LoadError::Defect(format!(
        "it does not fit this bridge's adapter interface and limits: {cause:#}"
    ))
}

async fn link(code: Code) -> Result<Compiled, LoadError> {
    let link = move || {
        let component = code.map_in().map_err(LoadError::passing)?;
        resolve_imports(&component).map_err(unfit)
    };
    let compiled = tokio::task::spawn_blocking(link).await.map_err(LoadError::passing)??;
    // Types are compared only when an instance is made.
    Guest::check(&compiled).await.map_err(|cause| match cause.is::<guest::Shortage>() {
        true => LoadError::passing(cause),
        false => unfit(cause),
    })?;
    Ok(compiled)
}

fn resolve_imports(component: &Component) -> wasmtime::Result<Compiled> {
    let mut linker = Linker::new(component.engine());
    // WASI grants nothing. It is there so that Python and JavaScript components load.
    wasmtime_wasi::p2::add_to_linker_async(&mut linker)?;
    wit::bindings::Adapter::add_to_linker::<_, HasSelf<_>>(&mut linker, |state| state)?;
    wit::bindings::AdapterPre::new(linker.instantiate_pre(component)?).map(Compiled)
}

fn engine() -> wasmtime::Result<Engine> {
    static ENGINE: OnceLock<Engine> = OnceLock::new();
    if let Some(engine) = ENGINE.get() {
        return Ok(engine.clone());
    }
    let engine = Engine::new(&config_for_running())?;
    Ok(ENGINE.get_or_init(|| engine).clone())
}

fn config_for_running() -> wasmtime::Config {
    let mut config = config::for_compiling();
    config.memory_reservation_for_growth(memory::reserve_bytes());
    config
}

impl Code {
    #[allow(unsafe_code, reason = "wasmtime's own cache needs none, but runs damaged entries")]
    fn map_in(&self) -> wasmtime::Result<Component> {
        match self {
            Self::Embedded(code) => code.map_in(),
            // SAFETY: the bytes are what `precompile_component` returned: a private copy whose
            // checksum holds, from a folder that only the user can write.
            Self::Verified(verified) => unsafe {
                Component::deserialize(&engine()?, verified.code())
            },
        }
    }
}

impl LoadError {
    pub fn passing(cause: impl std::fmt::Display) -> Self {
        Self::Passing(format!("it could not be loaded: {cause:#}"))
    }
}
