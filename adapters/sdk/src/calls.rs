//! Matches replies to the requests that wait for them.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;

use futures::channel::oneshot;

/// The requests of one protocol that await a reply, by number.
pub struct Calls<T> {
    last_id: Cell<u64>,
    waiting: Rc<RefCell<BTreeMap<u64, oneshot::Sender<T>>>>,
}

impl<T> Default for Calls<T> {
    fn default() -> Self {
        Self { last_id: Cell::new(0), waiting: Rc::default() }
    }
}

impl<T> Calls<T> {
    /// A new id to send, and its reply. Dropping the future forgets the id.
    pub fn begin(&self) -> (u64, impl Future<Output = T> + use<T>) {
        let id = self.last_id.get() + 1;
        self.last_id.set(id);
        let (sender, receiver) = oneshot::channel();
        self.waiting.borrow_mut().insert(id, sender);
        let waiting = self.waiting.clone();
        let forget = OnDrop(Some(move || drop(waiting.borrow_mut().remove(&id))));
        let reply = async move {
            let _forget = forget;
            match receiver.await {
                Ok(reply) => reply,
                Err(oneshot::Canceled) => std::future::pending().await,
            }
        };
        (id, reply)
    }

    /// Hands over a reply. One that nobody waits for is dropped.
    pub fn resolve(&self, id: u64, reply: T) {
        let sender = self.waiting.borrow_mut().remove(&id);
        if let Some(sender) = sender {
            let _ = sender.send(reply);
        }
    }

    pub fn is_waiting(&self, id: u64) -> bool {
        self.waiting.borrow().contains_key(&id)
    }
}

/// Runs a closure when dropped, unless that has been taken out.
pub(crate) struct OnDrop<F: FnOnce()>(pub Option<F>);

impl<F: FnOnce()> Drop for OnDrop<F> {
    fn drop(&mut self) {
        if let Some(action) = self.0.take() {
            action();
        }
    }
}
