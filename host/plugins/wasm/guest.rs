//! One instance of an adapter. After any error it must be discarded.

use std::time::Duration;

use anyhow::{Result, anyhow, bail, ensure};
use wasmtime::component::{ResourceAny, ResourceTable};
use wasmtime::{Store, StoreLimits, StoreLimitsBuilder, Trap};
use wasmtime_wasi::p2::pipe::MemoryOutputPipe;
use wasmtime_wasi::{WasiCtx, WasiCtxView, WasiView};

use super::Compiled;
use super::wit::bindings::{self, coder_mcp_bridge::adapter as imports};
use super::wit::{Effect, Environment, Input};
use crate::text;

/// Twice what the largest frame costs to parse, and about three seconds of an empty loop.
const FUEL_PER_CALL: u64 = 10_000_000_000;
/// Other runs get a turn this often.
const FUEL_PER_YIELD: u64 = 1_000_000;
/// Ends a guest that is blocked inside WASI, and so burns no fuel.
const CALL_LIMIT: Duration = Duration::from_secs(10);
const MAX_MEMORY_BYTES: usize = 256 << 20;
const MAX_MEMORIES: usize = 4;
const MAX_TABLE_ELEMENTS: usize = 1_000_000;
const MAX_WASI_RESOURCES: usize = 10_000;
/// What one call may hand over. The largest answer can come both as an event and as the outcome.
const MAX_OUTPUT_BYTES: usize = 96 << 20;
const MAX_EFFECTS_PER_CALL: usize = 20_000;
const MAX_STDERR_BYTES: usize = 64 << 10;
const MAX_LOG_LINES_PER_CALL: usize = 32;
const MAX_LOG_CHARS: usize = 2000;

pub struct Guest {
    store: Store<State>,
    exports: bindings::Adapter,
    connection: ResourceAny,
}

pub struct State {
    wasi: WasiCtx,
    table: ResourceTable,
    limits: StoreLimits,
    stdout: MemoryOutputPipe,
    stderr: MemoryOutputPipe,
    /// What the current call has logged.
    log: Vec<String>,
}

impl Guest {
    pub async fn new(compiled: &Compiled, environment: &Environment) -> Result<Self> {
        let (mut store, exports) = instantiate(compiled).await?;
        let interface = exports.coder_mcp_bridge_adapter_backend().connection();
        let outcome = limited(interface.call_constructor(&mut store, environment)).await;
        let connection = store.data().explain(outcome)?;
        Ok(Self { store, exports, connection })
    }

    pub async fn handle(&mut self, now_ms: u64, input: &Input) -> Result<Vec<Effect>> {
        self.store.data_mut().log.clear();
        self.store.set_fuel(FUEL_PER_CALL).map_err(anyhow::Error::msg)?;
        let interface = self.exports.coder_mcp_bridge_adapter_backend().connection();
        let outcome =
            limited(interface.call_handle(&mut self.store, self.connection, now_ms, input)).await;
        let effects = self.store.data().explain(outcome)?;
        let count = effects.len();
        ensure!(
            count <= MAX_EFFECTS_PER_CALL,
            "it flooded the host with {count} effects in one call"
        );
        Ok(effects)
    }

    /// What the last call logged.
    pub fn log(&self) -> &[String] {
        &self.store.data().log
    }

    pub(super) async fn check(compiled: &Compiled) -> Result<()> {
        instantiate(compiled).await.map(drop)
    }
}

async fn instantiate(Compiled(linked): &Compiled) -> Result<(Store<State>, bindings::Adapter)> {
    let (stdout, stderr) = (MemoryOutputPipe::new(1024), MemoryOutputPipe::new(MAX_STDERR_BYTES));
    let mut wasi = WasiCtx::builder();
    wasi.stdout(stdout.clone()).stderr(stderr.clone()).allow_tcp(false).allow_udp(false);
    let limits = StoreLimitsBuilder::new().memory_size(MAX_MEMORY_BYTES).memories(MAX_MEMORIES);
    let limits = limits.table_elements(MAX_TABLE_ELEMENTS).trap_on_grow_failure(true).build();
    let mut table = ResourceTable::new();
    table.set_max_capacity(MAX_WASI_RESOURCES);
    let state = State { wasi: wasi.build(), table, limits, stdout, stderr, log: Vec::new() };
    let mut store = Store::new(linked.engine(), state);
    store.limiter(|state| &mut state.limits);
    store.set_hostcall_fuel(MAX_OUTPUT_BYTES);
    store.set_fuel(FUEL_PER_CALL).map_err(anyhow::Error::msg)?;
    store.fuel_async_yield_interval(Some(FUEL_PER_YIELD)).map_err(anyhow::Error::msg)?;
    let outcome = limited(linked.instantiate_async(&mut store)).await;
    let exports = store.data().explain(outcome)?;
    Ok((store, exports))
}

async fn limited<T>(call: impl Future<Output = wasmtime::Result<T>>) -> Result<T> {
    let Ok(outcome) = tokio::time::timeout(CALL_LIMIT, call).await else {
        bail!("it did not return within {} s", CALL_LIMIT.as_secs());
    };
    outcome.map_err(|error| match error.downcast_ref::<Trap>() {
        Some(Trap::OutOfFuel) => anyhow!("it ran out of fuel, as an endless loop does"),
        _ => anyhow!("{}", error.root_cause()),
    })
}

impl State {
    /// A trap has no text of its own: a Rust guest logs its panic, and others print a traceback.
    fn explain<T>(&self, outcome: Result<T>) -> Result<T> {
        ensure!(
            self.stdout.contents().is_empty(),
            "it printed to stdout; an adapter calls `log` instead"
        );
        outcome.map_err(|cause| {
            let stderr = self.stderr.contents();
            let printed =
                String::from_utf8_lossy(&stderr[stderr.len().saturating_sub(MAX_LOG_CHARS)..]);
            match self.log.last().map_or(printed.trim(), String::as_str) {
                "" => cause,
                words => anyhow!("{words} ({cause})"),
            }
        })
    }
}

impl WasiView for State {
    fn ctx(&mut self) -> WasiCtxView<'_> {
        WasiCtxView { ctx: &mut self.wasi, table: &mut self.table }
    }
}

impl imports::diagnostics::Host for State {
    fn log(&mut self, message: String) {
        self.log.truncate(MAX_LOG_LINES_PER_CALL - 1);
        self.log.push(text::clip(&message, MAX_LOG_CHARS));
    }
}

impl imports::common::Host for State {}
impl imports::commands::Host for State {}
impl imports::events::Host for State {}
impl imports::permissions::Host for State {}
impl imports::io::Host for State {}
