//! Owned memory whose allocation can fail without aborting.

use crate::error::{Error, Result};
use crate::scratch::CACHE_LINE;
use std::alloc::{Layout, alloc, alloc_zeroed, dealloc};
use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;

/// Numbers, for which zero bits are a value.
pub trait Number: Copy + Send + Sync {}
impl Number for u8 {}
impl Number for u16 {}
impl Number for u32 {}
impl Number for i32 {}
impl Number for f32 {}

/// A fixed array on whole cache lines, so that its last vector can be read whole.
pub struct Buffer<T: Number> {
    data: NonNull<T>,
    count: usize,
}

// SAFETY: it owns its numbers, like a `Box`.
unsafe impl<T: Number> Sync for Buffer<T> {}

impl<T: Number> Buffer<T> {
    pub fn empty() -> Self {
        Buffer { data: NonNull::dangling(), count: 0 }
    }

    pub fn zeroed(count: usize) -> Result<Self> {
        if count == 0 {
            return Ok(Self::empty());
        }
        // SAFETY: the size is not zero.
        let data = unsafe { alloc_zeroed(Self::layout(count)?) };
        Ok(Buffer { data: NonNull::new(data.cast()).ok_or(Error::OutOfMemory)?, count })
    }

    /// # Safety
    /// `count` elements are readable, at any alignment.
    pub unsafe fn copy_of(from: *const T, count: usize) -> Result<Self> {
        let buffer = Self::zeroed(count)?;
        // SAFETY: the caller's promise, and the buffer is new.
        unsafe { buffer.data.as_ptr().cast::<u8>().copy_from_nonoverlapping(from.cast(), size_of_val(&*buffer)) };
        Ok(buffer)
    }

    /// The memory that it holds, padding included.
    pub fn bytes(&self) -> usize {
        Self::layout(self.count).map_or(0, |layout| layout.size())
    }

    /// Null if there are no elements.
    pub fn as_ptr_or_null(&self) -> *const T {
        if self.count == 0 { std::ptr::null() } else { self.as_ptr() }
    }

    fn layout(count: usize) -> Result<Layout> {
        let layout = Layout::array::<T>(count).and_then(|layout| layout.align_to(CACHE_LINE));
        layout.map(|layout| layout.pad_to_align()).map_err(|_| Error::OutOfMemory)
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
        if let (1.., Ok(layout)) = (self.count, Self::layout(self.count)) {
            // SAFETY: `zeroed` allocated it with this layout.
            unsafe { dealloc(self.data.as_ptr().cast(), layout) };
        }
    }
}

/// `Box::new`, but with an error where that would abort.
pub fn try_box<T>(value: T) -> Result<Box<T>> {
    const { assert!(size_of::<T>() > 0) };
    // SAFETY: the memory has the layout that `Box` uses, and is initialised before it is boxed.
    unsafe {
        let memory = NonNull::new(alloc(Layout::new::<T>()).cast::<T>()).ok_or(Error::OutOfMemory)?;
        memory.write(value);
        Ok(Box::from_raw(memory.as_ptr()))
    }
}
