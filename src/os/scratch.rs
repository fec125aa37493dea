//! Each thread's working memory: mappings that are made on first use and removed when the thread ends. Only the pages that a
//! call touches become resident.

use super::OutOfMemory;
use super::system::{release, reserve};
use super::thread_memory::ThreadMemory;
use crate::view::Number;
use std::cell::Cell;
use std::ptr::NonNull;
use std::slice;

/// What every driver's blocking must fit in.
pub const SCRATCH_BYTES: usize = 7 << 19;
pub const CACHE_LINE: usize = 64;

/// What is left of the thread's memory. It starts on a cache line, and holds whatever was last written there.
pub struct Scratch<'a>(&'a mut [u8]);

impl<'a> Scratch<'a> {
    /// At least `count` elements, from the start of a cache line: whole lines, and one more. Panics if they do not fit.
    #[inline]
    pub fn take<T: Number>(&mut self, count: usize) -> &'a mut [T] {
        const { assert!(size_of::<T>() > 0 && align_of::<T>() <= CACHE_LINE) };
        // The cap prevents overflow, and is itself too much to fit.
        let bytes = (count.min(SCRATCH_BYTES / size_of::<T>() + 1) * size_of::<T>()).next_multiple_of(CACHE_LINE);
        let piece = self.0.split_off_mut(..bytes + CACHE_LINE).expect("the blocking exceeds the scratch");
        // SAFETY: the piece is borrowed for 'a, a cache line is aligned for `T`, and written bytes are valid numbers.
        unsafe { slice::from_raw_parts_mut(piece.as_mut_ptr().cast(), piece.len() / size_of::<T>()) }
    }

    /// All that is left, which the next `take` starts with.
    #[inline]
    pub fn spare(&mut self) -> &mut [u8] {
        self.0
    }

    /// All that is left, until the result and its pieces are dropped.
    #[inline]
    pub fn rest(&mut self) -> Scratch<'_> {
        Scratch(self.0)
    }
}

/// Each is a cache line that says whether the rest is lent, and then the rest.
static BLOCKS: [ThreadMemory<{ CACHE_LINE + SCRATCH_BYTES }>; 2] = [const { ThreadMemory::new() }; _];

struct Loan<'a> {
    is_lent: &'a Cell<bool>,
    /// A mapping in place of a block that was lent already.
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

/// Lends as much again, for what a call makes before its tasks and they all read.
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
    // SAFETY: the block is this thread's and outlives the call. Its first byte starts as 0, and is only ever this flag.
    let is_lent = unsafe { block.cast::<Cell<bool>>().as_ref() };
    // A host's pool may run another call on a thread that waits in this one.
    let stand_in = is_lent.get().then(|| reserve(CACHE_LINE + SCRATCH_BYTES)).transpose()?;
    let _loan = Loan { is_lent, stand_in };
    is_lent.set(true);
    block = stand_in.unwrap_or(block);
    // SAFETY: these bytes started as zeros, and the flag keeps out any other borrow of them until `work` is over.
    Ok(work(Scratch(unsafe { slice::from_raw_parts_mut(block.add(CACHE_LINE).as_ptr(), SCRATCH_BYTES) })))
}
