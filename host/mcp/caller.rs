//! Whoever made a tool call, as the tool sees them.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::elicitation::{Answer, Question, Route};
use crate::error::{Code, Result};

/// The default is the command line, which never cancels, reads no progress and asks nobody.
#[derive(Clone, Default)]
pub struct Caller {
    /// Fires when the client cancels the call, and also after the reply. Never tie a run to it.
    pub cancelled: CancellationToken,
    /// The client waits in the background, so the call may take any time.
    pub is_task: bool,
    /// The way to the person, if the client has one.
    pub(super) route: Option<Arc<Route>>,
    pub(super) progress: Arc<Mutex<Option<String>>>,
}

impl Caller {
    /// For work that may be dropped half-way. All other work goes on to its end.
    pub async fn unless_cancelled<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let outcome = self.cancelled.run_until_cancelled(work).await;
        outcome.unwrap_or_else(|| Err(Code::Internal.error("the call was cancelled")))
    }

    /// Sets the message of the progress notifications that follow, or of the task.
    pub fn set_progress(&self, message: String) {
        *self.progress.lock() = Some(message);
    }

    pub fn can_ask(&self) -> bool {
        self.route.is_some()
    }

    /// Puts a question to the person behind the client. `None` if they were not reached, or put it
    /// off. Dropping the future withdraws it.
    ///
    /// The whole call may be dropped here and made again with the answer, so only work that can be
    /// repeated may ask.
    pub async fn ask(&self, question: &Question) -> Option<Answer> {
        self.route.as_ref()?.ask(question).await
    }

    pub(super) fn progress(&self) -> Option<String> {
        self.progress.lock().clone()
    }
}
