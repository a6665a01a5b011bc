//! Adapters, and the backends that they and `config.toml` make.

mod adapter;
mod backend;
mod catalog;
mod discovery;
pub mod manifest;
mod template;
pub mod wasm;

pub use adapter::Adapter;
pub use backend::Backend;
pub use catalog::{BUNDLED, Catalog, Plugins};
pub use wasm::wit;
