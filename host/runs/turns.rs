//! What a run has yet to say to its agent, and when it may. A plain state machine.

use std::collections::VecDeque;

use crate::error::{Result, refuse};

pub const MAX_PROMPT_BYTES: usize = 1 << 20;
const MAX_WAITING_GUIDANCE: usize = 32;

#[derive(Default)]
pub struct Turns {
    /// Until it is sent.
    first: Option<String>,
    guidance: VecDeque<String>,
    /// The turn in progress is to be stopped for the guidance.
    is_interrupted: bool,
    is_over: bool,
}

impl Turns {
    /// With no prompt, the run takes no turn at all.
    pub fn new(prompt: Option<String>) -> Self {
        Self { is_over: prompt.is_none(), first: prompt, ..Self::default() }
    }

    pub fn guide(&mut self, text: String) -> Result<()> {
        self.check_open()?;
        if self.guidance.len() >= MAX_WAITING_GUIDANCE {
            refuse!(
                SessionNotReady,
                "{MAX_WAITING_GUIDANCE} messages are waiting already; wait, or interrupt"
            );
        }
        self.guidance.push_back(text);
        Ok(())
    }

    /// Returns how much waiting guidance was dropped.
    pub fn interrupt(&mut self, text: String) -> Result<usize> {
        let is_added = self.add_to_first(&text)?;
        let dropped = std::mem::take(&mut self.guidance).len();
        if !is_added {
            self.guidance.push_back(text);
            self.is_interrupted = true;
        }
        Ok(dropped)
    }

    /// While nothing has been sent there is no turn to steer or stop, and the agent still needs
    /// its task. So the text goes with the first prompt. False if that has left.
    pub fn add_to_first(&mut self, text: &str) -> Result<bool> {
        self.check_open()?;
        let Some(first) = &mut self.first else { return Ok(false) };
        if first.len() + text.len() > 2 * MAX_PROMPT_BYTES {
            refuse!(
                SessionNotReady,
                "too much is waiting for the run to begin; wait until it is running"
            );
        }
        first.extend(["\n\n", text]);
        Ok(true)
    }

    pub fn take_first(&mut self) -> Option<String> {
        self.first.take()
    }

    /// The next turn's text. With none waiting, the run is over and takes no more.
    pub fn take_next(&mut self) -> Option<String> {
        self.is_interrupted = false;
        self.is_over |= self.guidance.is_empty();
        self.guidance.pop_front()
    }

    /// Returns how much waiting guidance was dropped.
    pub fn end(&mut self) -> usize {
        self.is_over = true;
        std::mem::take(&mut self.guidance).len()
    }

    pub fn is_interrupted(&self) -> bool {
        self.is_interrupted
    }

    pub fn has_guidance(&self) -> bool {
        !self.guidance.is_empty()
    }

    fn check_open(&self) -> Result<()> {
        if self.is_over {
            refuse!(RunTerminal, "the run takes no more turns; start a new one with its threadId");
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::error::Code;

    #[test]
    fn guidance_is_sent_in_order_or_refused_and_never_lost() {
        let mut turns = Turns::new(Some("task".into()));
        turns.guide("one".into()).unwrap();
        assert_eq!(turns.take_first().as_deref(), Some("task"));
        turns.guide("two".into()).unwrap();
        assert_eq!(std::iter::from_fn(|| turns.take_next()).collect::<Vec<_>>(), ["one", "two"]);
        assert_eq!(turns.guide("late".into()).unwrap_err().code, Code::RunTerminal);
    }

    #[test]
    fn an_interrupt_drops_guidance_but_not_a_task_that_is_still_unsent() {
        let mut turns = Turns::new(Some("task".into()));
        turns.guide("dropped".into()).unwrap();
        assert_eq!(turns.interrupt("early".into()), Ok(1));
        assert_eq!(
            (turns.is_interrupted(), turns.take_first().as_deref()),
            (false, Some("task\n\nearly"))
        );
        assert_eq!(turns.interrupt("late".into()), Ok(0));
        assert!(turns.is_interrupted());
        assert_eq!((turns.take_next().as_deref(), turns.is_interrupted()), (Some("late"), false));
    }
}
