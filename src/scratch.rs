//! The thread's working memory, as raw pointers.

use crate::error::Result;
use crate::os;

pub use os::CACHE_LINE;

/// Hands out pieces of the memory, each starting on a cache line.
pub struct Scratch<'a>(pub os::Scratch<'a>);

impl Scratch<'_> {
    /// Room for `count` elements. A whole cache line after it may be read and overwritten too.
    #[inline]
    pub fn take<T>(&mut self, count: usize) -> *mut T {
        self.0.take::<u8>(count * size_of::<T>()).as_mut_ptr().cast()
    }

    /// The rest of the memory, until the result is dropped.
    #[inline]
    pub fn rest(&mut self) -> Scratch<'_> {
        Scratch(self.0.rest())
    }
}

/// Lends this thread's memory to `work`, which must not ask for it again.
#[inline]
pub fn with_scratch<R>(work: impl FnOnce(Scratch) -> R) -> Result<R> {
    Ok(os::with_scratch(|scratch| work(Scratch(scratch)))?)
}
