//! The primitive on which an idle worker sleeps.

use super::system::Waiter;
use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

const ASLEEP: i32 = -1;
const QUIET: i32 = 0;
const RUNG: i32 = 1;

/// Wakes one thread. If the thread is awake when the alarm rings, its next sleep returns at once.
pub struct Alarm {
    state: AtomicI32,
    waiter: Waiter,
}

impl Alarm {
    pub const fn new() -> Alarm {
        Alarm { state: AtomicI32::new(QUIET), waiter: Waiter::new() }
    }

    /// Must be called before the thread starts, and again in a child of `fork`. Returns whether the alarm will work.
    pub fn prepare(&self) -> bool {
        self.state.store(QUIET, Relaxed);
        self.waiter.prepare()
    }

    pub fn ring(&self) {
        if self.state.swap(RUNG, Release) == ASLEEP {
            self.waiter.wake(&self.state);
        }
    }

    /// Sleeps until the alarm rings. It may also return spuriously.
    pub fn sleep(&self) {
        if self.state.compare_exchange(QUIET, ASLEEP, Relaxed, Relaxed).is_ok() {
            self.waiter.wait(&self.state, ASLEEP);
        }
        self.state.swap(QUIET, Acquire);
    }
}
