//! The bundled adapters' machine code, which `build.rs` puts in a release binary.

use wasmtime::Result;
use wasmtime::component::Component;

/// It begins where a page of memory does.
#[repr(C)]
#[cfg_attr(all(target_os = "linux", target_arch = "aarch64"), repr(align(65536)))]
#[cfg_attr(not(all(target_os = "linux", target_arch = "aarch64")), repr(align(4096)))]
pub struct Code<Bytes: ?Sized = [u8]>(Bytes);

/// By the SHA-256 of their components.
static ALL: &[(&str, &Code)] = include!(concat!(env!("OUT_DIR"), "/precompiled.rs"));

pub fn find(sha256: &str) -> Option<&'static Code> {
    ALL.iter().find_map(|(known, code)| (*known == sha256).then_some(*code))
}

impl Code {
    #[allow(unsafe_code, reason = "this is machine code")]
    pub fn map_in(&'static self) -> Result<Component> {
        // SAFETY: the bytes are what `precompile_component` returned, and are part of this binary.
        #[cfg(target_os = "linux")]
        return unsafe { in_place::map_in(&self.0) };
        #[cfg(not(target_os = "linux"))]
        return unsafe { Component::deserialize(&super::engine()?, &self.0) };
    }
}

/// The code runs where it lies, so all bridges share one copy, and read only what they use of it.
#[cfg(target_os = "linux")]
#[allow(unsafe_code, reason = "this is machine code")]
mod in_place {
    use std::collections::BTreeMap;
    use std::sync::Arc;

    use parking_lot::Mutex;
    use rustix::mm::{MprotectFlags, mprotect};
    use wasmtime::component::Component;
    use wasmtime::{CustomCodeMemory, Engine, Result};

    struct OwnPages;

    /// # Safety
    ///
    /// `code` is what `precompile_component` returned, and begins where a page does.
    pub unsafe fn map_in(code: &'static [u8]) -> Result<Component> {
        // Wasmtime knows code by its address, and takes no address twice.
        static MAPPED: Mutex<BTreeMap<usize, Component>> = Mutex::new(BTreeMap::new());
        let (mut mapped, address) = (MAPPED.lock(), code.as_ptr().addr());
        if let Some(component) = mapped.get(&address) {
            return Ok(component.clone());
        }
        let mut config = super::super::config_for_running();
        let engine = Engine::new(config.with_custom_code_memory(Some(Arc::new(OwnPages))))?;
        // SAFETY: the bytes never change or go.
        let component = unsafe { Component::deserialize_raw(&engine, code.into()) }?;
        Ok(mapped.entry(address).or_insert(component).clone())
    }

    impl CustomCodeMemory for OwnPages {
        fn required_alignment(&self) -> usize {
            1
        }

        fn publish_executable(&self, start: *const u8, length: usize) -> Result<()> {
            let flags = MprotectFlags::READ | MprotectFlags::EXEC;
            // SAFETY: these pages hold only that code, and nothing writes to them.
            Ok(unsafe { mprotect(start.cast_mut().cast(), length, flags) }?)
        }

        fn unpublish_executable(&self, _: *const u8, _: usize) -> Result<()> {
            Ok(())
        }
    }

    #[tokio::test]
    async fn code_runs_where_it_lies_however_often_it_is_loaded() {
        use super::super::{Guest, engine, resolve_imports};
        const PAGE: usize = 64 << 10;

        let echo = std::fs::read("dist/echo.wasm").unwrap();
        let code = engine().unwrap().precompile_component(&echo).unwrap();
        let room = vec![0; code.len() + PAGE].leak();
        let start = room.as_ptr().align_offset(PAGE);
        room[start..][..code.len()].copy_from_slice(&code);
        let placed = &room[start..][..code.len()];
        for _ in 0..2 {
            let component = unsafe { map_in(placed) }.unwrap();
            assert_eq!(component.image_range(), placed.as_ptr_range());
            Guest::check(&resolve_imports(&component).unwrap()).await.unwrap();
        }
    }
}
