//! Waiting for a condition.

use std::thread::sleep;
use std::time::{Duration, Instant};

/// How long anything may take before a test gives up. Sized for a badly overloaded machine.
pub const PATIENCE: Duration = Duration::from_secs(120);

const POLL_INTERVAL: Duration = Duration::from_millis(10);

#[track_caller]
pub fn eventually(what: &str, mut condition: impl FnMut() -> bool) {
    eventually_some(what, || condition().then_some(()));
}

#[track_caller]
pub fn eventually_some<T>(what: &str, attempt: impl FnMut() -> Option<T>) -> T {
    match within(PATIENCE, attempt) {
        Some(value) => value,
        None => panic!("gave up waiting until {what}"),
    }
}

/// The first value that `attempt` gives inside the limit.
pub fn within<T>(limit: Duration, mut attempt: impl FnMut() -> Option<T>) -> Option<T> {
    let deadline = Instant::now() + limit;
    loop {
        let value = attempt();
        if value.is_some() || Instant::now() > deadline {
            return value;
        }
        sleep(POLL_INTERVAL);
    }
}
