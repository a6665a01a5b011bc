//! Adapters, and the backends that they and `config.toml` make.

mod adapter;
mod backend;
mod catalog;
mod choices;
mod discovery;
pub mod manifest;
mod presets;
mod template;
pub mod wasm;

pub use adapter::{Adapter, Identity, check_size};
pub use backend::{Backend, check_mounts};
pub use catalog::{BUNDLED, Catalog, Plugins};
pub use wasm::wit;
