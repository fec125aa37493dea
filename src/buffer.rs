//! Owned memory whose allocation can fail without aborting.

use crate::error::Result;
use crate::os::{self, CACHE_LINE, OutOfMemory};
use crate::view::{Memory, Number, Unaligned};
use std::alloc::{Layout, alloc, alloc_zeroed, dealloc};
use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;

const HUGE_PAGE: usize = 2 << 20;

/// A fixed-size array that is aligned and padded to cache lines.
pub struct Buffer<T: Number> {
    data: NonNull<T>,
    count: usize,
    /// Whether it is a mapping of its own, and not from the allocator.
    is_mapped: bool,
}

// SAFETY: it owns its numbers, like a `Box`.
unsafe impl<T: Number> Send for Buffer<T> {}
// SAFETY: it owns its numbers, like a `Box`.
unsafe impl<T: Number> Sync for Buffer<T> {}

impl<T: Number> Buffer<T> {
    pub fn zeroed(count: usize) -> Result<Self> {
        if count == 0 {
            return Ok(Buffer { data: NonNull::dangling(), count, is_mapped: false });
        }
        // SAFETY: the size is not zero.
        let data = unsafe { alloc_zeroed(Self::layout(count)?) };
        Ok(Buffer { data: NonNull::new(data.cast()).ok_or(OutOfMemory)?, count, is_mapped: false })
    }

    /// A buffer that is not zeroed first, so that the threads that fill it are the first to touch its pages. A large one
    /// gets huge pages.
    ///
    /// # Safety
    /// Unless it fails, `fill` writes every element.
    pub unsafe fn filled_by(count: usize, fill: impl FnOnce(Memory<true>) -> Result) -> Result<Self> {
        if count == 0 {
            return Self::zeroed(0);
        }
        let layout = Self::layout(count)?;
        let is_mapped = layout.size() >= HUGE_PAGE;
        let data = match is_mapped {
            true => os::map_huge(layout.size())?,
            // SAFETY: the size is not zero.
            false => NonNull::new(unsafe { alloc(layout) }).ok_or(OutOfMemory)?,
        };
        let buffer = Buffer { data: data.cast(), count, is_mapped };
        // SAFETY: the memory has these elements, and nothing else reaches it yet.
        fill(unsafe { Memory::of_caller(data.as_ptr()) })?;
        Ok(buffer)
    }

    pub fn copy_of(values: &[Unaligned<T>]) -> Result<Self> {
        let mut buffer = Self::zeroed(values.len())?;
        buffer.iter_mut().zip(values).for_each(|(to, from)| *to = from.get());
        Ok(buffer)
    }

    /// The memory that it holds, padding included.
    pub fn bytes(&self) -> usize {
        Self::layout(self.count).map_or(0, |layout| layout.size())
    }

    fn layout(count: usize) -> Result<Layout> {
        let layout = Layout::array::<T>(count).and_then(|layout| layout.align_to(CACHE_LINE));
        layout.map(|layout| layout.pad_to_align()).map_err(|_| OutOfMemory.into())
    }
}

impl<T: Number> Deref for Buffer<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        // SAFETY: the buffer owns `count` initialised elements.
        unsafe { std::slice::from_raw_parts(self.data.as_ptr(), self.count) }
    }
}

impl<T: Number> DerefMut for Buffer<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: the buffer owns `count` initialised elements.
        unsafe { std::slice::from_raw_parts_mut(self.data.as_ptr(), self.count) }
    }
}

impl<T: Number> Drop for Buffer<T> {
    fn drop(&mut self) {
        let (1.., Ok(layout)) = (self.count, Self::layout(self.count)) else { return };
        // SAFETY: it was mapped or allocated with this layout.
        unsafe {
            if self.is_mapped {
                os::release(self.data.cast(), layout.size())
            } else {
                dealloc(self.data.as_ptr().cast(), layout)
            }
        }
    }
}

/// `Box::new`, but with an error where that would abort.
pub fn try_box<T>(value: T) -> Result<Box<T>> {
    const { assert!(size_of::<T>() > 0) };
    // SAFETY: the memory has the layout that `Box` uses, and is initialised before it is boxed.
    unsafe {
        let memory = NonNull::new(alloc(Layout::new::<T>()).cast::<T>()).ok_or(OutOfMemory)?;
        memory.write(value);
        Ok(Box::from_raw(memory.as_ptr()))
    }
}
