//! What a run has yet to say to its agent.

use std::collections::VecDeque;

use crate::error::{Result, refuse};

pub const MAX_PROMPT_BYTES: usize = 1 << 20;
const MAX_WAITING_GUIDANCE: usize = 32;

#[derive(Clone, Debug, PartialEq)]
pub struct Prompt {
    pub text: String,
    pub origin: Origin,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Origin {
    Task,
    Guidance,
    /// The host sends the agent back.
    Host,
}

/// In the order in which they are sent.
#[derive(Default)]
pub struct Unsaid {
    task: Option<String>,
    from_host: Option<String>,
    guidance: VecDeque<String>,
}

impl Unsaid {
    pub fn new(task: Option<String>) -> Self {
        Self { task, ..Self::default() }
    }

    pub fn guide(&mut self, text: String) -> Result<()> {
        if self.guidance.len() >= MAX_WAITING_GUIDANCE {
            refuse!(
                SessionNotReady,
                "{MAX_WAITING_GUIDANCE} messages are waiting already; wait, or interrupt"
            );
        }
        self.guidance.push_back(text);
        Ok(())
    }

    pub fn send_back(&mut self, text: String) {
        self.from_host = Some(text);
    }

    /// While nothing has been sent there is no turn to steer or stop, and the agent still needs
    /// its task. So the text goes with that. False if the task has left.
    pub fn add_to_task(&mut self, text: &str) -> Result<bool> {
        let Some(task) = &mut self.task else { return Ok(false) };
        if task.len() + text.len() > 2 * MAX_PROMPT_BYTES {
            refuse!(
                SessionNotReady,
                "too much is waiting for the run to begin; wait until it is running"
            );
        }
        task.extend(["\n\n", text]);
        Ok(true)
    }

    /// Returns how many messages were waiting.
    pub fn drop_guidance(&mut self) -> usize {
        std::mem::take(&mut self.guidance).len()
    }

    pub fn is_empty(&self) -> bool {
        self.task.is_none() && self.from_host.is_none() && self.guidance.is_empty()
    }

    pub fn take(&mut self) -> Option<Prompt> {
        let from = |origin| move |text| Prompt { text, origin };
        (self.task.take().map(from(Origin::Task)))
            .or_else(|| self.from_host.take().map(from(Origin::Host)))
            .or_else(|| self.guidance.pop_front().map(from(Origin::Guidance)))
    }
}
