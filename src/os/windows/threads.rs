//! Starting, blocking and waking threads.

use crate::os::Worker;
use std::ffi::c_void;
use std::ptr::{from_ref, null, null_mut};
use std::sync::atomic::AtomicI32;
use windows_sys::Win32::Foundation::CloseHandle;
use windows_sys::Win32::System::Threading::{
    CreateThread, INFINITE, STACK_SIZE_PARAM_IS_A_RESERVATION, SetThreadDescription, WaitOnAddress, WakeByAddressSingle,
};

/// Windows has no thread cancellation.
pub fn without_cancellation<R>(work: impl FnOnce() -> R) -> R {
    work()
}

/// This does not wait for the thread, because no thread can start while a DLL's initialiser is calling sparq.
pub(in crate::os) fn start_worker<W: Worker>(worker: &'static W) -> bool {
    unsafe extern "system" fn begin<W: Worker>(worker: *mut c_void) -> u32 {
        // SAFETY: the argument is the static worker.
        unsafe { &*worker.cast::<W>() }.serve()
    }
    let mut name = [0u16; 16];
    name[..15].iter_mut().zip(W::NAME.to_bytes()).for_each(|(wide, &letter)| *wide = letter.into());
    let (worker, flags) = (from_ref(worker).cast(), STACK_SIZE_PARAM_IS_A_RESERVATION);
    // SAFETY: `begin` takes a static worker, which threads may share. The name ends with 0, and the handle is ours.
    unsafe {
        let thread = CreateThread(null(), W::STACK_BYTES, Some(begin::<W>), worker, flags, null_mut());
        if !thread.is_null() {
            SetThreadDescription(thread, name.as_ptr());
            CloseHandle(thread);
        }
        !thread.is_null()
    }
}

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
        // SAFETY: the call only reads the two words, which are borrowed.
        unsafe { WaitOnAddress(word.as_ptr().cast(), from_ref(&value).cast(), size_of::<i32>(), INFINITE) };
    }

    pub fn wake(&self, word: &AtomicI32) {
        // SAFETY: the address only names the waiter.
        unsafe { WakeByAddressSingle(word.as_ptr().cast()) };
    }
}
