//! The settings that machine code depends on. `build.rs` compiles with them too.

use wasmtime::Config;

const GUARD_BYTES: u64 = 64 << 10;

pub fn for_compiling() -> Config {
    let mut config = Config::new();
    // The default counts on 4 GiB of address space for each instance, which a memory cap refuses.
    config.memory_reservation(0).memory_guard_size(GUARD_BYTES);
    config.consume_fuel(true).generate_address_map(false);
    config
}
