//! The types of the WIT package, under short names.

#![allow(unused_imports)] // The whole interface is listed, whatever the host has a use for.

pub(super) mod bindings {
    wasmtime::component::bindgen!({
        path: "wit",
        world: "adapter",
        imports: { default: trappable },
        exports: { default: async },
        additional_derives: [PartialEq, serde::Serialize, serde::Deserialize],
    });
}

pub use bindings::coder_mcp_bridge::adapter::commands::*;
pub use bindings::coder_mcp_bridge::adapter::common::{
    Context, Extension, Failure, FailureCode, Model,
};
pub use bindings::coder_mcp_bridge::adapter::details::{
    Attachment, Confinement, Detail, ModelQuery, Plan, Root, SessionDetails, TurnDetails, Wrapper,
};
pub use bindings::coder_mcp_bridge::adapter::events::{Activity, Event, Subagent, ToolCall, Usage};
pub use bindings::coder_mcp_bridge::adapter::io::{
    Entry, FileContent, FileRange, Frame, Frames, HttpRequest, HttpResponse, Operation, Process,
    ProcessExit, Product, Request, Source,
};
pub use bindings::coder_mcp_bridge::adapter::permissions::{
    Access, Decision, PermissionRequest, RealPath,
};
pub use bindings::coder_mcp_bridge::adapter::reports::{
    ListedModel, ModelChoice, ModelFailure, NativeSession, Note, Report, ToolInput, ToolOutput,
    UnaskedCall,
};
pub use bindings::exports::coder_mcp_bridge::adapter::backend::{
    Effect, Environment, Input, Program,
};

/// The name of the `other` command that lists models.
pub const LIST_MODELS: &str = "list-models";

impl FailureCode {
    pub fn failure(self, cause: impl std::fmt::Display) -> Failure {
        Failure { code: self, message: format!("{cause:#}") }
    }
}
