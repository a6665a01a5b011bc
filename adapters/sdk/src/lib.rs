//! Write an adapter for coder-mcp-bridge: implement [`Adapter`] and call [`export!`].
//!
//! Each command of the host is an `async` method, so an exchange of several steps reads top to
//! bottom. Awaiting does no I/O. It hands an effect to the host, and goes on when the host
//! brings the result. [`Host`] has the effects, [`Calls`] matches replies to requests,
//! [`Watched`] holds state that a method can wait on, and [`testing`] drives an adapter natively.

mod adapter;
#[doc(hidden)]
pub mod bindings;
mod calls;
#[doc(hidden)]
pub mod component;
mod connection;
mod host;
pub mod json;
pub mod paths;
pub mod testing;
mod values;
mod watched;

pub use adapter::Adapter;
pub use calls::Calls;
pub use connection::Connection;
pub use futures;
pub use host::{Host, Once};
pub use serde_json::{self, Value, json};
pub use types::*;
pub use watched::Watched;

/// The result of a command or an operation.
pub type Result<T> = std::result::Result<T, Failure>;

mod types {
    pub use crate::bindings::coder_mcp_bridge::adapter::{
        commands::{
            Action, Answer, Branch, BranchPoint, BranchTarget, Command, Compaction, Ending,
            Inspection, McpServer, Opened, Outcome, Probed, Session, SessionQuery, SessionRequest,
            StopScope, Turn,
        },
        common::{Context, Extension, Failure, FailureCode, Model, RunId},
        events::{Activity, Event, Subagent, ToolCall, ToolResult, Usage},
        io::{
            Entry, FileContent, FileRange, Frame, Frames, HttpRequest, HttpResponse, Operation,
            Process, ProcessExit, Product, Request, Source,
        },
        permissions::{Access, Decision, PermissionRequest, RealPath},
    };
    pub use crate::bindings::exports::coder_mcp_bridge::adapter::backend::{
        Effect, Environment, Input, Program,
    };
}

/// Makes a type that implements [`Adapter`] the component's export, and embeds the
/// `adapter.toml` beside the crate's `Cargo.toml` as its manifest.
#[macro_export]
macro_rules! export {
    ($adapter:ty) => {
        #[cfg(target_arch = "wasm32")]
        const _: () = {
            const TEXT: &[u8] =
                include_bytes!(concat!(env!("CARGO_MANIFEST_DIR"), "/adapter.toml"));

            #[used]
            #[unsafe(link_section = "coder-mcp-bridge:manifest")]
            static MANIFEST: [u8; TEXT.len()] =
                *include_bytes!(concat!(env!("CARGO_MANIFEST_DIR"), "/adapter.toml"));

            type Exported = $crate::component::Component<$adapter>;
    $crate::bindings::export_component!(Exported with_types_in $crate::bindings);
        };
    };
}
