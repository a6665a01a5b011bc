//! The errors that callers see, each with one of the contract's codes.

use serde::{Deserialize, Serialize};

use crate::text;

pub type Result<T> = std::result::Result<T, Error>;

/// Room for a cause and the tail of a backend's standard error.
const MAX_MESSAGE_CHARS: usize = 6000;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
#[error("[agent-error:{}] {message}", text::word(code))]
pub struct Error {
    pub code: Code,
    /// The cause, and what to do next.
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Code {
    InvalidParams,
    InvalidBackend,
    BackendUnavailable,
    UnsupportedCapability,
    RunNotFound,
    RunActive,
    RunTerminal,
    StaleControl,
    ResourceBusy,
    SessionNotFound,
    SessionNotReady,
    SessionClosed,
    SessionWorktreeMismatch,
    ModelNotReady,
    /// The backend's own error.
    Protocol,
    /// A reply that makes no sense.
    ProtocolError,
    AdapterFault,
    RecursionLimit,
    SandboxUnavailable,
    /// The bridge's own files cannot be used, or it has a bug.
    Internal,
}

impl Error {
    /// The reverse of `to_string`, for an error that was kept in a run's record.
    pub fn from_text(text: &str) -> Option<Self> {
        let (code, message) = text.strip_prefix("[agent-error:")?.split_once("] ")?;
        Some(Self { code: serde_json::from_value(code.into()).ok()?, message: message.into() })
    }
}

impl Code {
    /// An error with this code. An `anyhow` error brings its whole chain of causes.
    pub fn error(self, cause: impl std::fmt::Display) -> Error {
        Error { code: self, message: text::clip(&format!("{cause:#}"), MAX_MESSAGE_CHARS) }
    }
}

/// Returns an error with this code and a formatted message.
macro_rules! refuse {
    ($code:ident, $($message:tt)+) => {
        return Err($crate::error::Code::$code.error(format_args!($($message)+)))
    };
}
pub(crate) use refuse;
