//! Drives the real binary from outside, as an MCP client would. Linux only.
//!
//! A [`Rig`] is a scratch home and workspace with one [`Backend`] set up in it, and opens
//! [`Bridge`]s. What the agent does is written in its prompt, as a list of [`Step`]s.
//! Everything here panics on a surprise, and waits on conditions under a generous limit.

mod backend;
mod claude;
mod client;
mod codex;
mod fake_pi;
mod gate;
pub mod locations;
pub mod model;
pub mod processes;
mod rig;
mod script;
mod snapshot;
mod strays;
mod waiting;
pub mod witness;
mod zcode;

pub use backend::Backend;
pub use client::{Bridge, Pending, Refusal};
pub use fake_pi::Act;
pub use gate::Gate;
pub use rig::Rig;
pub use script::{Step, ToolCall, parse_script, script};
pub use serde_json::{Value, json};
pub use snapshot::{Json, assert_completed, assert_ended, assert_holds, is_terminal, merged};
pub use strays::{LEAVE_STRAY, LINGER};
pub use waiting::{PATIENCE, eventually, eventually_some, within};
