//! One budget for all the memories and tables of an instance.

use wasmtime::{Error, ResourceLimiter, Result, ensure};

const MAX_BYTES: usize = 512 << 20;
/// Each takes its own reserve of address space.
const MAX_MEMORIES: usize = 4;
/// A component with Python and its native modules has dozens of each.
const MAX_CORE_INSTANCES: usize = 1000;
const MAX_TABLES: usize = 1000;
/// A pointer, and as much again for a growing table's spare room.
const ELEMENT_BYTES: usize = 16;
/// Under a cap on address space, this many instances' reserves would use it all.
#[cfg(unix)]
const SHARES_OF_A_CAP: u64 = 256;

#[derive(Default)]
pub struct Budget {
    used: usize,
}

/// The address space that a memory gets to grow into. One that outgrows it is copied whole.
pub fn reserve_bytes() -> u64 {
    #[cfg(unix)]
    if let Some(cap) = rustix::process::getrlimit(rustix::process::Resource::As).current {
        return (cap / SHARES_OF_A_CAP).min(MAX_BYTES as u64);
    }
    MAX_BYTES as u64
}

impl Budget {
    /// A trap, as running out would otherwise look like any other `unreachable`.
    fn take(&mut self, bytes: usize) -> Result<bool> {
        self.used = self.used.saturating_add(bytes);
        ensure!(self.used <= MAX_BYTES, "it needs over {} MiB of memory", MAX_BYTES >> 20);
        Ok(true)
    }
}

impl ResourceLimiter for Budget {
    fn memory_growing(&mut self, current: usize, desired: usize, _: Option<usize>) -> Result<bool> {
        self.take(desired.saturating_sub(current))
    }

    fn table_growing(&mut self, current: usize, desired: usize, _: Option<usize>) -> Result<bool> {
        self.take(desired.saturating_sub(current).saturating_mul(ELEMENT_BYTES))
    }

    fn memory_grow_failed(&mut self, error: Error) -> Result<()> {
        Err(error)
    }

    fn table_grow_failed(&mut self, error: Error) -> Result<()> {
        Err(error)
    }

    fn instances(&self) -> usize {
        MAX_CORE_INSTANCES
    }

    fn tables(&self) -> usize {
        MAX_TABLES
    }

    fn memories(&self) -> usize {
        MAX_MEMORIES
    }
}
