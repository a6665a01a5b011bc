//! Write an adapter for coder-mcp-bridge: implement [`Adapter`] and call [`export!`].
//!
//! Each command of the host is an `async` method, so an exchange of several steps reads top to
//! bottom. Awaiting does no I/O. It hands an effect to the host, and goes on when the host
//! brings the result. [`Host`] has the effects, [`Calls`] matches replies to requests,
//! [`Watched`] holds state that a method can wait on, and [`testing`] drives an adapter natively.
//! What most protocols need is in [`rpc`], [`Runs`], [`ToolLists`], [`version`] and [`text`].

mod adapter;
#[doc(hidden)]
pub mod bindings;
mod calls;
#[doc(hidden)]
pub mod component;
mod connection;
pub mod files;
mod host;
pub mod json;
mod mcp;
pub mod paths;
pub mod project;
mod question;
mod reports;
pub mod rpc;
mod runs;
pub mod testing;
pub mod text;
mod tool_lists;
mod values;
pub mod version;
mod watched;

pub use adapter::Adapter;
pub use calls::Calls;
pub use connection::Connection;
pub use futures;
pub use host::{Host, Once, unless};
pub use mcp::McpEntry;
pub use question::Question;
pub use runs::Runs;
pub use serde_json::{self, Value, json};
pub use tool_lists::ToolLists;
pub use types::*;
pub use watched::Watched;

/// The result of a command or an operation.
pub type Result<T> = std::result::Result<T, Failure>;

/// The version of the WIT package, which [`export!`] stamps on a component.
pub const API: [u8; 3] = *b"1.1";

/// The name of the `other` command that lists models.
pub const LIST_MODELS: &str = "list-models";

mod types {
    pub use crate::bindings::coder_mcp_bridge::adapter::{
        commands::{
            Action, Answer, Branch, BranchPoint, BranchTarget, Command, Compaction, Ending,
            Inspection, McpServer, Opened, Outcome, Probed, Session, SessionQuery, SessionRequest,
            StopScope, Turn,
        },
        common::{Context, Extension, Failure, FailureCode, Model, RunId},
        details::{
            Attachment, Confinement, Detail, ModelQuery, Plan, Root, SessionDetails, TurnDetails,
            Wrapper,
        },
        events::{Activity, Event, Subagent, ToolCall, ToolResult, Usage},
        io::{
            Entry, FileContent, FileRange, Frame, Frames, HttpRequest, HttpResponse, Operation,
            Process, ProcessExit, Product, Request, Source,
        },
        permissions::{Access, Decision, PermissionRequest, RealPath},
        reports::{
            ListedModel, ModelChoice, ModelFailure, NativeSession, Note, Report, ToolInput,
            ToolOutput, UnaskedCall,
        },
    };
    pub use crate::bindings::exports::coder_mcp_bridge::adapter::backend::{
        Effect, Environment, Input, Program,
    };
}

/// Makes a type that implements [`Adapter`] the component's export, and embeds the
/// `adapter.toml` beside the crate's `Cargo.toml` as its manifest, and the [`API`] version.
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

            #[used]
            #[unsafe(link_section = "coder-mcp-bridge:api")]
            static API: [u8; $crate::API.len()] = $crate::API;

            type Exported = $crate::component::Component<$adapter>;
    $crate::bindings::export_component!(Exported with_types_in $crate::bindings);
        };
    };
}
