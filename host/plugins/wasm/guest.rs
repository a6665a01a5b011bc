//! One instance of an adapter. After any error it must be discarded.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use wasmtime::component::{ResourceAny, ResourceTable};
use wasmtime::{Store, Trap};
use wasmtime_wasi::p2::pipe::MemoryOutputPipe;
use wasmtime_wasi::{WasiCtx, WasiCtxView, WasiView};

use super::Compiled;
use super::exchange::Exchange;
use super::memory::Budget;
use super::meter::Meter;
use super::wit::bindings::{self, coder_mcp_bridge::adapter as imports};
use super::wit::{Effect, Environment, Frame, Input, Product};
use crate::text;

/// About three seconds of an empty loop.
const FUEL_PER_CALL: u64 = 10_000_000_000;
/// Other runs get a turn this often.
const FUEL_PER_YIELD: u64 = 1_000_000;
/// Ends a guest that burns little fuel: one that waits inside WASI, or keeps calling it.
const TIME_PER_CALL: Duration = Duration::from_secs(10);
/// A call gets both once more for each this much of its frames. That is several times what the
/// densest JSON costs to parse.
const FRAME_BYTES_PER_ALLOWANCE: usize = 8 << 20;
const MAX_RANDOM_BYTES: u64 = 64 << 10;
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
    memory: Budget,
    meter: Arc<Meter>,
    has_flooded_wasi: bool,
    stdout: MemoryOutputPipe,
    stderr: MemoryOutputPipe,
    /// What the current call has logged.
    log: Vec<String>,
    pub(super) exchange: Exchange,
}

/// The machine, and not the adapter, lacks something.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(super) struct Shortage(String);

impl Guest {
    pub async fn new(compiled: &Compiled, environment: &Environment) -> Result<Self> {
        let (mut store, exports) = instantiate(compiled).await?;
        let interface = exports.coder_mcp_bridge_adapter_backend().connection();
        let allowance = Allowance::grant(&mut store, 1)?;
        let outcome = allowance.spend(interface.call_constructor(&mut store, environment)).await;
        let connection = store.data().explain(outcome)?;
        Ok(Self { store, exports, connection })
    }

    pub async fn handle(&mut self, now_ms: u64, input: &Input) -> Result<Vec<Effect>> {
        self.store.data_mut().log.clear();
        let allowance = Allowance::grant(&mut self.store, allowances_for(input))?;
        let interface = self.exports.coder_mcp_bridge_adapter_backend().connection();
        let call = interface.call_handle(&mut self.store, self.connection, now_ms, input);
        let outcome = allowance.spend(call).await;
        let effects = self.store.data().explain(outcome)?;
        let count = effects.len();
        ensure!(
            count <= MAX_EFFECTS_PER_CALL,
            "it flooded the host with {count} effects in one call"
        );
        Ok(effects)
    }

    pub fn exchange(&mut self) -> &mut Exchange {
        &mut self.store.data_mut().exchange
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
    wasi.max_random_size(MAX_RANDOM_BYTES);
    let mut table = ResourceTable::new();
    table.set_max_capacity(MAX_WASI_RESOURCES);
    let (memory, meter, has_flooded_wasi, log, exchange) = Default::default();
    let wasi = wasi.build();
    let state =
        State { wasi, table, memory, meter, has_flooded_wasi, stdout, stderr, log, exchange };
    let mut store = Store::new(linked.engine(), state);
    store.limiter(|state| &mut state.memory);
    store.set_hostcall_fuel(MAX_OUTPUT_BYTES);
    store.fuel_async_yield_interval(Some(FUEL_PER_YIELD)).map_err(anyhow::Error::msg)?;
    let allowance = Allowance::grant(&mut store, 1)?;
    let outcome = allowance.spend(linked.instantiate_async(&mut store)).await;
    let exports = store.data().explain(outcome)?;
    Ok((store, exports))
}

fn allowances_for(input: &Input) -> u32 {
    let size = |frame: &Frame| if let Frame::Text(text) = frame { text.len() } else { 0 };
    let bytes = match input {
        Input::Frames(frames) => frames.frames.iter().map(size).sum(),
        Input::Completed((_, Ok(Product::Response(response)))) => response.body.len(),
        Input::Completed((_, Ok(Product::Text(text)))) => text.len(),
        _ => 0,
    };
    1 + (bytes / FRAME_BYTES_PER_ALLOWANCE) as u32
}

/// What one call may spend.
struct Allowance {
    meter: Arc<Meter>,
    time: Duration,
}

impl Allowance {
    fn grant(store: &mut Store<State>, times: u32) -> Result<Self> {
        store.set_fuel(FUEL_PER_CALL * u64::from(times)).map_err(anyhow::Error::msg)?;
        Ok(Self { meter: store.data().meter.clone(), time: TIME_PER_CALL * times })
    }

    async fn spend<T>(self, call: impl Future<Output = wasmtime::Result<T>>) -> Result<T> {
        self.meter.run(self.time, call).await?.map_err(|error| match error.downcast_ref() {
            Some(Trap::OutOfFuel) => anyhow!("it ran out of fuel, as an endless loop does"),
            _ if is_of_the_system(&error) => Shortage(format!("{error:#}")).into(),
            _ => anyhow!("{}", error.root_cause()),
        })
    }
}

fn is_of_the_system(error: &wasmtime::Error) -> bool {
    #[cfg(unix)]
    if error.is::<rustix::io::Errno>() {
        return true;
    }
    error.is::<std::io::Error>() || error.is::<wasmtime::OutOfMemory>()
}

impl State {
    /// A trap has no text of its own: a Rust guest logs its panic, and others print a traceback.
    fn explain<T>(&self, outcome: Result<T>) -> Result<T> {
        ensure!(
            self.stdout.contents().is_empty(),
            "it printed to stdout; an adapter calls `log` instead"
        );
        ensure!(!self.has_flooded_wasi, "it floods the host with WASI calls");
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
        // This cannot fail, but whatever is costly in WASI traps without a resource or randomness.
        if !self.has_flooded_wasi && !self.meter.allows_host_call() {
            self.has_flooded_wasi = true;
            self.wasi =
                WasiCtx::builder().max_random_size(0).allow_tcp(false).allow_udp(false).build();
            self.table = ResourceTable::new();
            self.table.set_max_capacity(0);
        }
        WasiCtxView { ctx: &mut self.wasi, table: &mut self.table }
    }
}

impl imports::diagnostics::Host for State {
    fn log(&mut self, message: String) -> wasmtime::Result<()> {
        wasmtime::ensure!(self.meter.allows_host_call(), "it floods the host with its log");
        self.log.truncate(MAX_LOG_LINES_PER_CALL - 1);
        self.log.push(text::clip(&message, MAX_LOG_CHARS));
        Ok(())
    }
}

impl imports::common::Host for State {}
impl imports::commands::Host for State {}
impl imports::events::Host for State {}
impl imports::permissions::Host for State {}
impl imports::io::Host for State {}
