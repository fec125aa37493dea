//! How many threads an operation is worth, and the cut of its output into tasks.

mod grid;

pub use grid::{Axis, Grid};

use crate::error::Result;
use crate::isa::tuning::CYCLES_PER_THREAD;
use crate::os;
use crate::scratch::Scratch;

/// The threads that a call may use.
#[derive(Clone, Copy)]
pub struct Threads(pub os::Threads);

impl Threads {
    pub const CALLER: Threads = Threads(os::Threads::CALLER);

    #[cfg(test)]
    pub fn for_test(count: usize) -> Threads {
        Threads(os::Threads::for_test(count))
    }

    /// How many threads work of this many cycles is worth.
    #[inline]
    pub fn count_for(&self, cycles: f32) -> usize {
        // Tests thread everything, so that small cases reach the threaded paths.
        self.0.count_up_to(if cfg!(test) { 64 } else { (cycles / CYCLES_PER_THREAD) as usize })
    }

    /// Calls `task` once for each index below `tasks`, on up to `count` threads.
    #[inline]
    pub fn run(&self, count: usize, tasks: usize, task: impl Fn(usize, Scratch) + Sync) -> Result {
        Ok(self.0.run(count, tasks, |index, scratch| task(index, Scratch(scratch)))?)
    }
}
