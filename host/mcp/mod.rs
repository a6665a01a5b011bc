//! The only module that knows rmcp: the stdio server, and a client that asks about annotations.

pub mod annotations;
mod nesting;
mod server;
mod transport;

pub use server::{Tools, serve};
