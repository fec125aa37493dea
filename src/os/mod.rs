//! Threads, per-thread storage, memory mappings, the environment and stderr. No other module calls the operating
//! system.
//!
//! The host may fork, cancel a thread or run out of memory at any moment. So nothing here waits for a lock or is a
//! cancellation point. Nothing uses `thread_local!` either, because its first use in a dynamically loaded library
//! allocates, and aborts if that fails.

mod alarm;
mod float_mode;
#[cfg(unix)]
mod posix;
#[cfg(not(target_os = "linux"))]
mod process_wide;
mod scratch;
mod text;
mod thread_memory;
mod threads;
mod workers;

#[cfg_attr(target_os = "linux", path = "linux/mod.rs")]
#[cfg_attr(target_os = "macos", path = "macos.rs")]
#[cfg_attr(windows, path = "windows/mod.rs")]
mod system;

pub use scratch::*;
#[cfg(test)]
pub use system::forbid_access;
pub use system::{cache_sizes, environment, release, reserve};
pub use text::{last_error, log_line, set_last_error, verbose};
pub use threads::*;

use std::ffi::CStr;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OutOfMemory;

/// The body of one of sparq's threads, which runs until the process exits.
trait Worker: Sync + 'static {
    /// The thread's name, in at most 15 bytes of ASCII.
    const NAME: &CStr;
    const STACK_BYTES: usize;

    fn serve(&'static self) -> !;
}

/// Whether the system reports Arm's i8mm in a way that the standard library does not read.
#[cfg(target_arch = "aarch64")]
pub fn reports_i8mm() -> bool {
    #[cfg(windows)]
    return system::has_i8mm();
    #[cfg(not(windows))]
    false
}

/// Maps memory that will be streamed again and again, with huge pages where the system gives them. That saves faults,
/// and a tenth of the time of a loop that waits for memory.
pub fn map_huge(bytes: usize) -> Result<std::ptr::NonNull<u8>, OutOfMemory> {
    let mapping = system::map(bytes)?;
    #[cfg(target_os = "linux")]
    system::prefer_huge_pages(mapping, bytes);
    Ok(mapping)
}

/// Asks the system to let this process use AMX's tiles. Only Linux needs asking, and a child of `fork` inherits the
/// answer.
#[cfg(target_arch = "x86_64")]
pub fn request_tiles() -> bool {
    #[cfg(target_os = "linux")]
    return system::request_tiles();
    #[cfg(not(target_os = "linux"))]
    true
}

/// A value that is computed on first use. Unlike `OnceLock`, it has no locked state that a child of `fork` could
/// inherit.
#[derive(Default)]
pub struct Cached(AtomicU64);

impl Cached {
    const KNOWN: u64 = 1 << 32;

    pub const fn new() -> Cached {
        Cached(AtomicU64::new(0))
    }

    /// Threads that race may each call `compute`, but all of them get the first result that is stored.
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
