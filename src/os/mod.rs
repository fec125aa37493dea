//! Threads, per-thread storage, mappings, the environment and stderr: the only place that knows the operating system.
//!
//! The host may fork, cancel a thread or run out of memory at any moment. So nothing here waits for a lock, is a
//! cancellation point, or uses `thread_local!`, whose first touch in a loaded library allocates and aborts on failure.

mod float_mode;
mod scratch;
mod text;
mod threads;
mod workers;

#[cfg_attr(target_os = "linux", path = "linux.rs")]
mod system;

pub use scratch::*;
pub use system::{cache_sizes, environment, release, reserve};
pub use text::{last_error, log_line, set_last_error, verbose};
pub use threads::*;

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OutOfMemory;

/// A value that is computed on first use. Unlike `OnceLock`, it has no state in which a `fork` could strand the child.
#[derive(Default)]
pub struct Cached(AtomicU64);

impl Cached {
    const KNOWN: u64 = 1 << 32;

    pub const fn new() -> Cached {
        Cached(AtomicU64::new(0))
    }

    /// Threads that race may each compute, and all get the first result to be stored.
    #[inline]
    pub fn get_or(&self, compute: impl FnOnce() -> u32) -> u32 {
        match self.0.load(Relaxed) {
            0 => self.fill(compute),
            known => known as u32,
        }
    }

    #[cold]
    #[inline(never)]
    fn fill(&self, compute: impl FnOnce() -> u32) -> u32 {
        let own = Self::KNOWN | u64::from(compute());
        self.0.compare_exchange(0, own, Relaxed, Relaxed).err().unwrap_or(own) as u32
    }
}
