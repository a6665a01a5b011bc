//! State that one method changes and another waits on.

use std::cell::RefCell;
use std::task::{Poll, Waker};

/// A value that wakes its waiters whenever it is updated. Do not nest calls on the same one.
#[derive(Default)]
pub struct Watched<T> {
    value: RefCell<T>,
    waiters: RefCell<Vec<Waker>>,
}

impl<T> Watched<T> {
    pub fn new(value: T) -> Self {
        Self { value: RefCell::new(value), waiters: RefCell::default() }
    }

    pub fn read<R>(&self, read: impl FnOnce(&T) -> R) -> R {
        read(&self.value.borrow())
    }

    pub fn update<R>(&self, update: impl FnOnce(&mut T) -> R) -> R {
        let result = update(&mut self.value.borrow_mut());
        self.waiters.take().into_iter().for_each(Waker::wake);
        result
    }

    /// Waits until `check` gives something.
    pub async fn until<R>(&self, mut check: impl FnMut(&T) -> Option<R>) -> R {
        std::future::poll_fn(|context| {
            if let Some(found) = self.read(&mut check) {
                return Poll::Ready(found);
            }
            let mut waiters = self.waiters.borrow_mut();
            if !waiters.iter().any(|waiter| waiter.will_wake(context.waker())) {
                waiters.push(context.waker().clone());
            }
            Poll::Pending
        })
        .await
    }
}
