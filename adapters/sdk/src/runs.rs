//! The runs on a connection.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use crate::{Failure, Result, RunId};

/// What an adapter keeps for each run, found by the host's id or by one of the backend's.
pub struct Runs<T> {
    runs: RefCell<BTreeMap<RunId, Rc<T>>>,
    owners: RefCell<BTreeMap<String, RunId>>,
}

impl<T> Default for Runs<T> {
    fn default() -> Self {
        Self { runs: RefCell::default(), owners: RefCell::default() }
    }
}

impl<T> Runs<T> {
    pub fn insert(&self, run: RunId, value: impl Into<Rc<T>>) -> Rc<T> {
        let value = value.into();
        self.runs.borrow_mut().insert(run, value.clone());
        value
    }

    pub fn get(&self, run: RunId) -> Result<Rc<T>> {
        let found = self.runs.borrow().get(&run).cloned();
        found.ok_or_else(|| Failure::not_ready("the run's session is not open"))
    }

    /// Makes one of the backend's sessions the run's: its own, or a subagent's.
    pub fn claim(&self, run: RunId, session: &str) {
        self.owners.borrow_mut().insert(session.into(), run);
    }

    /// The run that has claimed this session.
    pub fn of_session(&self, session: &str) -> Option<Rc<T>> {
        self.get(*self.owners.borrow().get(session)?).ok()
    }

    pub fn all(&self) -> Vec<Rc<T>> {
        self.runs.borrow().values().cloned().collect()
    }

    /// Forgets the run and its sessions.
    pub fn remove(&self, run: RunId) -> Option<Rc<T>> {
        self.owners.borrow_mut().retain(|_, owner| *owner != run);
        self.runs.borrow_mut().remove(&run)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_session_belongs_to_the_run_that_claimed_it_last() {
        let runs = Runs::<u8>::default();
        for run in [1, 2] {
            runs.insert(run, run as u8);
            runs.claim(run, "resumed");
        }
        runs.remove(1);
        assert_eq!(runs.of_session("resumed").as_deref(), Some(&2));
        runs.remove(2);
        assert!(runs.of_session("resumed").is_none() && runs.get(2).is_err());
    }
}
