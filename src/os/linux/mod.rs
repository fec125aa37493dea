//! Linux.

mod files;
mod scheduler;

pub use super::posix::*;
pub use files::cpu_quota;
pub use scheduler::*;

use super::OutOfMemory;
use libc::c_int;
use std::ptr::{NonNull, null};
use std::sync::atomic::AtomicI32;

pub(super) const CANCEL_DISABLE: c_int = 1;

/// Returns the bytes of one core's L1 data cache and of its L2, or 0 where they are unknown. The query is slow.
pub fn cache_sizes() -> [usize; 2] {
    // SAFETY: the call takes no argument.
    let cpu = unsafe { libc::sched_getcpu() }.max(0);
    [1, 2].map(|level| cache_size_from_libc(level).or_else(|| files::cache_size(cpu, level)).unwrap_or(0))
}

/// Only glibc on x86 knows the size, but there it works without /sys.
fn cache_size_from_libc(level: usize) -> Option<usize> {
    #[cfg(target_env = "gnu")]
    // SAFETY: `sysconf` takes no pointer.
    let sizes = [libc::_SC_LEVEL1_DCACHE_SIZE, libc::_SC_LEVEL2_CACHE_SIZE].map(|name| unsafe { libc::sysconf(name) });
    #[cfg(not(target_env = "gnu"))]
    let sizes = [0; 2];
    (sizes[level - 1] > 0).then_some(sizes[level - 1] as usize)
}

/// Like [`map`], but without transparent huge pages, so that only the small pages that are touched become resident.
pub fn reserve(bytes: usize) -> Result<NonNull<u8>, OutOfMemory> {
    let mapping = map(bytes)?;
    // SAFETY: the range is the new mapping, and this advice changes no contents.
    unsafe { libc::madvise(mapping.as_ptr().cast(), bytes, libc::MADV_NOHUGEPAGE) };
    Ok(mapping)
}

/// The advice comes before the first touch, so that the kernel merges neighbouring mappings. It would keep touched ones
/// apart, and a model of many experts would run out of mappings.
pub fn prefer_huge_pages(mapping: NonNull<u8>, bytes: usize) {
    // SAFETY: this advice changes no memory's contents.
    unsafe { libc::madvise(mapping.as_ptr().cast(), bytes, libc::MADV_HUGEPAGE) };
}

/// The tiles add 8 KiB to each signal frame, so Linux refuses if some thread has a signal stack that is too small for
/// that.
#[cfg(target_arch = "x86_64")]
pub fn request_tiles() -> bool {
    const ARCH_REQ_XCOMP_PERM: libc::c_long = 0x1023;
    const XFEATURE_XTILEDATA: libc::c_long = 18;
    // SAFETY: this request takes no pointer.
    unsafe { libc::syscall(libc::SYS_arch_prctl, ARCH_REQ_XCOMP_PERM, XFEATURE_XTILEDATA) == 0 }
}

/// There is nothing to do, because the library is linked with `-z nodelete`.
pub fn stay_loaded() {}

/// Blocks one thread while a word has some value.
pub struct Waiter;

impl Waiter {
    pub const fn new() -> Waiter {
        Waiter
    }

    pub fn prepare(&self) -> bool {
        true
    }

    pub fn wait(&self, word: &AtomicI32, value: i32) {
        futex(word, libc::FUTEX_WAIT, value);
    }

    pub fn wake(&self, word: &AtomicI32) {
        futex(word, libc::FUTEX_WAKE, 1);
    }
}

fn futex(word: &AtomicI32, operation: c_int, value: i32) {
    let operation = operation | libc::FUTEX_PRIVATE_FLAG;
    let no_timeout = null::<libc::timespec>();
    // SAFETY: waiting and waking only read the word, which is borrowed.
    unsafe { libc::syscall(libc::SYS_futex, word.as_ptr(), operation, value, no_timeout) };
}
