//! Puts a run's pending requests to the person, one at a time.

use std::io::IsTerminal;
use std::sync::Arc;

use futures::StreamExt;
use tokio_util::codec::{FramedRead, LinesCodec};

use crate::cli::terminal::{Line, Stream, Tone};
use crate::record::{PendingRequest, Record, RequestKind};
use crate::runs::Bridge;
use crate::runs::calls::{self, Actor};
use crate::runs::requests::{Control, ControlAction};

const MAX_REPLY_BYTES: usize = 64 << 10;

pub struct Approvals {
    bridge: Arc<Bridge>,
    /// `None` once the input has ended, or if it is not ours to read.
    replies: Option<FramedRead<tokio::io::Stdin, LinesCodec>>,
    asked: Option<PendingRequest>,
}

impl Approvals {
    pub fn new(bridge: &Arc<Bridge>, reads_input: bool) -> Self {
        let lines = LinesCodec::new_with_max_length(MAX_REPLY_BYTES);
        let replies = reads_input.then(|| FramedRead::new(tokio::io::stdin(), lines));
        Self { bridge: bridge.clone(), replies, asked: None }
    }

    /// Gives up a request that has expired, or that a client has settled.
    pub async fn is_still_asking(&mut self, record: &Record) -> bool {
        let is_gone = |asked: &mut PendingRequest| {
            !record.pending_requests.iter().any(|pending| pending.request_id == asked.request_id)
        };
        if self.asked.take_if(is_gone).is_some() {
            let _ = Stream::Err.lines(Tone::Faint.lines("(no longer asked)")).await;
        }
        self.asked.is_some()
    }

    pub async fn ask(&mut self, record: &Record) {
        let Some(request) = record.pending_requests.first() else { return };
        let (heading, prompt) = match request.kind {
            RequestKind::Question => {
                ("The agent asks:".into(), "Your answer, or nothing to decline: ")
            }
            _ => (
                format!("The agent wants to use {}:", request.tool),
                "Allow it? [y/N, or a reason to refuse] ",
            ),
        };
        let quoted =
            request.summary.lines().map(|line| vec![Tone::Faint.of("  | "), Tone::Strong.of(line)]);
        let _ =
            Stream::Err.lines([vec![Tone::Warning.of(heading)]].into_iter().chain(quoted)).await;
        let _ = Stream::Err.redraw(&[Tone::Warning.of(prompt)]).await;
        self.asked = Some(request.clone());
    }

    /// The next reply to what was asked: `None` if no more can come.
    pub async fn reply(&mut self) -> Option<String> {
        // What is typed ahead of a request must not approve it unseen. A script's lines wait.
        while self.asked.is_none() && self.replies.is_some() && std::io::stdin().is_terminal() {
            self.next_line().await;
        }
        match self.asked {
            Some(_) => self.next_line().await,
            None => std::future::pending().await,
        }
    }

    pub async fn settle(&mut self, run_id: &str, reply: Option<String>) {
        let Some(request) = self.asked.take() else { return };
        if reply.is_none() || !std::io::stdin().is_terminal() {
            let _ = Stream::Err.lines([Line::new()]).await;
        }
        let (action, prompt) = decision(request.kind == RequestKind::Question, reply.as_deref());
        let control = Control {
            request_id: Some(request.request_id),
            prompt,
            ..Control::new(run_id, action)
        };
        if let Err(error) = calls::control(&self.bridge, Actor::Person, control).await {
            let _ = Stream::Err.lines(Tone::Warning.lines(&error.message)).await;
        }
    }

    async fn next_line(&mut self) -> Option<String> {
        let line = self.replies.as_mut()?.next().await.and_then(Result::ok);
        self.replies.take_if(|_| line.is_none());
        line
    }
}

fn decision(is_question: bool, reply: Option<&str>) -> (ControlAction, Option<String>) {
    let Some(reply) = reply.map(str::trim) else {
        return (ControlAction::Deny, Some("nobody is there to ask".into()));
    };
    match (is_question, reply.to_lowercase().as_str()) {
        (_, "") | (false, "n" | "no") => (ControlAction::Deny, None),
        (true, _) => (ControlAction::Answer, Some(reply.into())),
        (false, "y" | "yes") => (ControlAction::Approve, None),
        (false, _) => (ControlAction::Deny, Some(reply.into())),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_plain_yes_approves_and_a_question_takes_any_words() {
        use ControlAction::*;
        assert_eq!(decision(false, Some(" Y ")), (Approve, None));
        assert_eq!(decision(false, Some("yes, but")), (Deny, Some("yes, but".into())));
        assert_eq!(decision(false, Some("")), (Deny, None));
        assert_eq!(decision(true, Some("No")), (Answer, Some("No".into())));
        assert_eq!(decision(true, Some(" ")), (Deny, None));
    }
}
