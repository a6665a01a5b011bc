//! The only module that knows wasmtime: compiling components, and calling them under limits.

mod guest;
pub mod wit;

use std::borrow::Cow;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::OnceLock;
use std::time::Duration;

use anyhow::{Context, Result};
pub use guest::Guest;
use tokio::io::AsyncWriteExt;
use wasmtime::component::{Component, HasSelf, Linker};
use wasmtime::{Cache, CacheConfig, Config, Engine};

use crate::{private, process};

/// The first argument that makes the program compile its standard input into the cache.
pub const PRECOMPILE_ARGUMENT: &str = "__precompile";
/// A component with a language's engine in it takes many seconds to compile.
const LARGE_BYTES: usize = 4 << 20;
const COMPILE_LIMIT: Duration = Duration::from_secs(600);
/// The default reserves 4 GiB of address space for each instance, which a memory cap refuses.
const GROWTH_RESERVE_BYTES: u64 = 1 << 20;
const GUARD_BYTES: u64 = 64 << 10;

/// Machine code, linked and known to fit the WIT.
#[derive(Clone)]
pub struct Compiled(wit::bindings::AdapterPre<guest::State>);

pub fn is_large(component: &[u8]) -> bool {
    component.len() > LARGE_BYTES
}

pub async fn compile(component: Cow<'static, [u8]>, cache: PathBuf) -> Result<Compiled> {
    if is_large(&component) {
        // The compiler's hundreds of megabytes would otherwise stay with the bridge for good.
        let _ = tokio::time::timeout(COMPILE_LIMIT, fill_cache_elsewhere(&component, &cache)).await;
    }
    let compiled = tokio::task::spawn_blocking(move || link(&component, &cache)).await??;
    // Types are compared only when an instance is made.
    Guest::check(&compiled).await.context("it does not fit this bridge's adapter interface")?;
    Ok(compiled)
}

pub fn precompile(cache: &Path) -> Result<()> {
    let mut component = Vec::new();
    std::io::stdin().read_to_end(&mut component)?;
    link(&component, cache).map(drop)
}

async fn fill_cache_elsewhere(component: &[u8], cache: &Path) -> Result<()> {
    let mut command = tokio::process::Command::from(process::own_executable()?);
    command.arg(PRECOMPILE_ARGUMENT).arg(cache).kill_on_drop(true);
    let mut child =
        command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
    child.stdin.take().context("no pipe")?.write_all(component).await?;
    child.wait().await?;
    Ok(())
}

fn link(component: &[u8], cache: &Path) -> Result<Compiled> {
    let link = || -> wasmtime::Result<_> {
        let engine = engine(cache)?;
        let mut linker = Linker::new(&engine);
        // WASI grants nothing. It is there so that Python and JavaScript components load.
        wasmtime_wasi::p2::add_to_linker_async(&mut linker)?;
        wit::bindings::Adapter::add_to_linker::<_, HasSelf<_>>(&mut linker, |state| state)?;
        wit::bindings::AdapterPre::new(
            linker.instantiate_pre(&Component::from_binary(&engine, component)?)?,
        )
    };
    link().map(Compiled).map_err(|cause| anyhow::anyhow!("it cannot be loaded: {cause:#}"))
}

fn engine(cache: &Path) -> wasmtime::Result<Engine> {
    static ENGINE: OnceLock<Engine> = OnceLock::new();
    if let Some(engine) = ENGINE.get() {
        return Ok(engine.clone());
    }
    let mut cache_config = CacheConfig::new();
    cache_config.with_directory(cache);
    // Without a usable cache, every start compiles.
    let cache = private::create_directory(cache).ok().and_then(|()| Cache::new(cache_config).ok());
    let mut config = Config::new();
    config.cache(cache).consume_fuel(true).memory_reservation(0).memory_guard_size(GUARD_BYTES);
    config.memory_reservation_for_growth(GROWTH_RESERVE_BYTES);
    let engine = Engine::new(&config)?;
    Ok(ENGINE.get_or_init(|| engine).clone())
}
