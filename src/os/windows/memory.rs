//! Memory mappings, and per-thread keys for them. The keys are fiber-local storage, because only that has a callback
//! when a thread ends.

use crate::os::OutOfMemory;
use std::ffi::c_void;
use std::ptr::{NonNull, null};
use windows_sys::Win32::System::Memory::{
    MEM_COMMIT, MEM_RELEASE, MEM_RESERVE, PAGE_READWRITE, VirtualAlloc, VirtualFree,
};
use windows_sys::Win32::System::Threading::{FLS_OUT_OF_INDEXES, FlsAlloc, FlsFree, FlsGetValue, FlsSetValue};

/// Maps zeroed, page-aligned memory, which becomes resident only where it is touched. All of it counts against the
/// system's commit limit. `bytes` must not be 0.
pub fn map(bytes: usize) -> Result<NonNull<u8>, OutOfMemory> {
    // SAFETY: a mapping at an address of the system's choice replaces nothing.
    NonNull::new(unsafe { VirtualAlloc(null(), bytes, MEM_RESERVE | MEM_COMMIT, PAGE_READWRITE) }.cast())
        .ok_or(OutOfMemory)
}

pub use map as reserve;

/// # Safety
/// The memory is the whole of one result of [`map`], and is not used again.
pub unsafe fn release(pointer: NonNull<u8>, _bytes: usize) {
    // SAFETY: this is the start of a mapping of ours, to which nothing refers any more.
    unsafe { VirtualFree(pointer.as_ptr().cast(), 0, MEM_RELEASE) };
}

/// # Safety
/// The range is whole pages of one mapping, to which nothing refers.
#[cfg(test)]
pub unsafe fn forbid_access(pointer: NonNull<u8>, bytes: usize) {
    use windows_sys::Win32::System::Memory::MEM_DECOMMIT;
    // SAFETY: nothing refers to these pages.
    assert_ne!(unsafe { VirtualFree(pointer.as_ptr().cast(), bytes, MEM_DECOMMIT) }, 0);
}

/// Creates a key under which each thread may keep a mapping of `BYTES`. The mapping is removed when the thread ends.
pub fn create_key<const BYTES: usize>() -> Option<usize> {
    unsafe extern "system" fn unmap<const BYTES: usize>(mapping: *const c_void) {
        if let Some(mapping) = NonNull::new(mapping.cast_mut()) {
            // SAFETY: `set_for_thread` requires a mapping of this size, and its thread has ended.
            unsafe { release(mapping.cast(), BYTES) };
        }
    }
    // SAFETY: the callback suits every value that the key is given.
    let key = unsafe { FlsAlloc(Some(unmap::<BYTES>)) };
    (key != FLS_OUT_OF_INDEXES).then_some(key as usize)
}

/// # Safety
/// The key came from [`create_key`], has never been set, and is not used again.
pub unsafe fn delete_key(key: usize) {
    // SAFETY: the key exists, and nothing else knows it.
    unsafe { FlsFree(key as u32) };
}

/// # Safety
/// The key exists.
#[inline]
pub unsafe fn get_for_thread(key: usize) -> Option<NonNull<u8>> {
    // SAFETY: the key exists.
    NonNull::new(unsafe { FlsGetValue(key as u32) }.cast())
}

/// # Safety
/// The key exists, and the mapping has the key's size. On success the key owns it.
pub unsafe fn set_for_thread(key: usize, mapping: NonNull<u8>) -> bool {
    // SAFETY: the key exists, and its callback suits the mapping.
    unsafe { FlsSetValue(key as u32, mapping.as_ptr().cast()) != 0 }
}
