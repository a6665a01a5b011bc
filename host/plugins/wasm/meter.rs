//! Limits a call by its own work. Time in which others run, or the bridge is stopped, is not its.

use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures::FutureExt;
use parking_lot::Mutex;
use tokio::sync::Notify;

/// Host calls burn no fuel, so they alone could keep the thread between two yields.
const HOST_CALLS_LIMIT: Duration = Duration::from_millis(250);
/// A wait inside WASI is counted in steps, of which a stopped bridge misses all but one.
const WAIT_STEP: Duration = Duration::from_millis(100);

#[derive(Default)]
pub struct Meter {
    woken: Notify,
    /// The thread's time at the first host call since the guest last yielded.
    first_host_call: Mutex<Option<Duration>>,
}

impl Meter {
    /// Drives a call until it has computed, or waited inside WASI, for `limit` in all.
    pub async fn run<T>(
        self: &Arc<Self>,
        limit: Duration,
        call: impl Future<Output = T>,
    ) -> Result<T> {
        let (mut call, waker) = (pin!(call), Waker::from(self.clone()));
        let mut spent = Duration::ZERO;
        loop {
            *self.first_host_call.lock() = None;
            let began = thread_time();
            if let Poll::Ready(outcome) = call.as_mut().poll(&mut Context::from_waker(&waker)) {
                return Ok(outcome);
            }
            spent += thread_time().saturating_sub(began);
            ensure!(spent < limit, "it did not return within {} s", limit.as_secs());
            if self.woken.notified().now_or_never().is_some() {
                // Unlike the guest's own yield, this lets waiting input in first.
                tokio::task::yield_now().await;
            } else {
                let began = Instant::now();
                let _ = tokio::time::timeout(WAIT_STEP, self.woken.notified()).await;
                spent += began.elapsed().min(WAIT_STEP);
            }
        }
    }

    /// To be asked in each host call that a guest could repeat without end.
    pub fn allows_host_call(&self) -> bool {
        let now = thread_time();
        now.saturating_sub(*self.first_host_call.lock().get_or_insert(now)) < HOST_CALLS_LIMIT
    }
}

impl Wake for Meter {
    fn wake(self: Arc<Self>) {
        self.woken.notify_one();
    }
}

#[cfg(unix)]
fn thread_time() -> Duration {
    let time = rustix::time::clock_gettime(rustix::time::ClockId::ThreadCPUTime);
    time.try_into().unwrap_or_default()
}

/// Only ever compared within one poll, where this differs from the thread's time by preemption.
#[cfg(not(unix))]
fn thread_time() -> Duration {
    static START: std::sync::LazyLock<Instant> = std::sync::LazyLock::new(Instant::now);
    START.elapsed()
}
