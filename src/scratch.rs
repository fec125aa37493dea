//! Each thread's working memory: one block, reserved on first use and freed when the thread ends. Only the pages that a
//! call touches become resident.

use crate::error::{Error, Result};
use std::ffi::c_void;
use std::marker::PhantomData;
use std::sync::OnceLock;

/// What every driver's blocking must fit in.
pub const SCRATCH_BYTES: usize = 7 << 19;
pub const CACHE_LINE: usize = 64;

/// Hands out uninitialised pieces of the block, each starting on a cache line.
pub struct Scratch<'a> {
    next: *mut u8,
    left: usize,
    block: PhantomData<&'a mut [u8]>,
}

impl Scratch<'_> {
    /// Room for `count` elements. A whole cache line after it may be read and overwritten too.
    #[inline]
    pub fn take<T>(&mut self, count: usize) -> *mut T {
        let bytes = (count * size_of::<T>()).next_multiple_of(CACHE_LINE) + CACHE_LINE;
        self.left = self.left.checked_sub(bytes).expect("the blocking exceeds the scratch");
        let piece = self.next;
        self.next = piece.wrapping_add(bytes);
        piece.cast()
    }

    /// The rest of the block, until the result is dropped.
    #[inline]
    pub fn rest(&mut self) -> Scratch<'_> {
        Scratch { next: self.next, left: self.left, block: PhantomData }
    }
}

/// Lends this thread's block to `work`, which must not ask for it again.
#[inline]
pub fn with_scratch<R>(work: impl FnOnce(Scratch) -> R) -> Result<R> {
    Ok(work(Scratch { next: block()?, left: SCRATCH_BYTES, block: PhantomData }))
}

// A pthread key, because registering a `thread_local!` destructor aborts when memory is short.
fn block() -> Result<*mut u8> {
    static KEY: OnceLock<Option<libc::pthread_key_t>> = OnceLock::new();
    let key = KEY.get_or_init(|| {
        let mut key = 0;
        // SAFETY: the key's values come from `posix_memalign`.
        (unsafe { libc::pthread_key_create(&mut key, Some(libc::free)) } == 0).then_some(key)
    });
    let key = key.ok_or(Error::OutOfMemory)?;
    // SAFETY: the key is live, and the block is freed here only if the key did not take it.
    unsafe {
        let mut block: *mut c_void = libc::pthread_getspecific(key);
        if block.is_null() {
            if libc::posix_memalign(&mut block, 4096, SCRATCH_BYTES) != 0 {
                return Err(Error::OutOfMemory);
            }
            if libc::pthread_setspecific(key, block) != 0 {
                libc::free(block);
                return Err(Error::OutOfMemory);
            }
        }
        Ok(block.cast())
    }
}
