//! Each thread's working memory: one mapping, made on first use and removed when the thread ends. Only the pages that a
//! call touches become resident.

use super::OutOfMemory;
use super::system::ThreadMemory;
use crate::view::Number;
use std::cell::Cell;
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

/// A cache line that says whether the scratch is lent, and then the scratch.
static BLOCK: ThreadMemory<{ CACHE_LINE + SCRATCH_BYTES }> = ThreadMemory::new();

struct Loan<'a>(&'a Cell<bool>);

impl Drop for Loan<'_> {
    #[inline]
    fn drop(&mut self) {
        self.0.set(false);
    }
}

/// Lends this thread's scratch to `work`. Panics if it is lent already.
#[inline]
pub fn with_scratch<R>(work: impl FnOnce(Scratch) -> R) -> Result<R, OutOfMemory> {
    let block = BLOCK.get_or_map()?;
    // SAFETY: the block is this thread's and outlives the call. Its first byte starts as 0, and is only ever this flag.
    let is_lent = unsafe { block.cast::<Cell<bool>>().as_ref() };
    assert!(!is_lent.replace(true), "the scratch is in use");
    let _loan = Loan(is_lent);
    // SAFETY: these bytes of the block started as zeros, and the flag keeps out any other borrow until `work` is over.
    Ok(work(Scratch(unsafe { slice::from_raw_parts_mut(block.add(CACHE_LINE).as_ptr(), SCRATCH_BYTES) })))
}
