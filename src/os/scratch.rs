//! Each thread's scratch memory. It is mapped on first use and unmapped when the thread ends, and only the pages that a
//! call touches become resident.

use super::OutOfMemory;
use super::system::{release, reserve};
use super::thread_memory::ThreadMemory;
use crate::view::Number;
use std::cell::Cell;
use std::ptr::NonNull;
use std::slice;

/// The size of the scratch. Every driver's block sizes must fit in it.
pub const SCRATCH_BYTES: usize = 7 << 19;
pub const CACHE_LINE: usize = 64;

/// The unused part of a thread's scratch. It starts on a cache line, and holds whatever was last written there.
pub struct Scratch<'a>(&'a mut [u8]);

impl<'a> Scratch<'a> {
    /// Takes at least `count` elements, aligned to a cache line. The size is rounded up to whole cache lines, plus one
    /// more. It panics if they do not fit.
    #[inline]
    pub fn take<T: Number>(&mut self, count: usize) -> &'a mut [T] {
        const { assert!(size_of::<T>() > 0 && align_of::<T>() <= CACHE_LINE) };
        // The cap prevents overflow. A capped count is still too large to fit, so it panics below.
        let bytes = (count.min(SCRATCH_BYTES / size_of::<T>() + 1) * size_of::<T>()).next_multiple_of(CACHE_LINE);
        let piece = self.0.split_off_mut(..bytes + CACHE_LINE).expect("the blocking exceeds the scratch");
        // SAFETY: the piece is borrowed for 'a, a cache line is aligned for `T`, and written bytes are valid numbers.
        unsafe { slice::from_raw_parts_mut(piece.as_mut_ptr().cast(), piece.len() / size_of::<T>()) }
    }

    /// Returns the unused bytes without taking them. The next `take` starts at the same address.
    #[inline]
    pub fn spare(&mut self) -> &mut [u8] {
        self.0
    }

    /// Borrows the unused part. Whatever is taken from the result is given back when the borrow ends.
    #[inline]
    pub fn rest(&mut self) -> Scratch<'_> {
        Scratch(self.0)
    }
}

/// The scratch and the staging memory. Each starts with a cache line that says whether the rest is in use.
static BLOCKS: [ThreadMemory<{ CACHE_LINE + SCRATCH_BYTES }>; 2] = [const { ThreadMemory::new() }; _];

struct Loan<'a> {
    is_lent: &'a Cell<bool>,
    /// A temporary mapping, if the thread's own block was already in use.
    stand_in: Option<NonNull<u8>>,
}

impl Drop for Loan<'_> {
    #[inline]
    fn drop(&mut self) {
        match self.stand_in {
            // SAFETY: it was reserved at this size for a loan that is now over.
            Some(mapping) => unsafe { release(mapping, CACHE_LINE + SCRATCH_BYTES) },
            None => self.is_lent.set(false),
        }
    }
}

/// Lends this thread's scratch to `work`.
#[inline]
pub fn with_scratch<R>(work: impl FnOnce(Scratch) -> R) -> Result<R, OutOfMemory> {
    lend(&BLOCKS[0], work)
}

/// Lends a second block of the same size, for data that a call prepares before its tasks and that they all read.
#[inline]
pub fn with_staging<R>(work: impl FnOnce(Scratch) -> R) -> Result<R, OutOfMemory> {
    lend(&BLOCKS[1], work)
}

#[inline(always)]
fn lend<R>(
    memory: &ThreadMemory<{ CACHE_LINE + SCRATCH_BYTES }>,
    work: impl FnOnce(Scratch) -> R,
) -> Result<R, OutOfMemory> {
    let mut block = memory.get_or_map()?;
    // SAFETY: the block belongs to this thread and outlives the call. Its first byte starts as 0, and holds only this
    // flag.
    let is_lent = unsafe { block.cast::<Cell<bool>>().as_ref() };
    // A host's pool may run another call on a thread that is waiting inside this one.
    let stand_in = is_lent.get().then(|| reserve(CACHE_LINE + SCRATCH_BYTES)).transpose()?;
    let _loan = Loan { is_lent, stand_in };
    is_lent.set(true);
    block = stand_in.unwrap_or(block);
    // SAFETY: these bytes started as zeros, and the flag keeps out any other borrow of them until `work` is over.
    Ok(work(Scratch(unsafe { slice::from_raw_parts_mut(block.add(CACHE_LINE).as_ptr(), SCRATCH_BYTES) })))
}
