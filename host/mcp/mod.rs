//! The only module that knows rmcp: the stdio server, and a client that asks about annotations.

pub mod annotations;
mod caller;
mod elicitation;
mod pipes;
mod reading;
mod server;
mod tasks;
mod transport;

pub use caller::Caller;
pub use elicitation::{Answer, Question};
pub use server::{Tools, serve};
