//! The code that Linux and macOS share.

use super::text::Text;
use super::{OutOfMemory, system};
use libc::{c_int, c_void};
use std::ffi::CStr;
use std::io::Write;
use std::mem::zeroed;
use std::ptr::{NonNull, null_mut};

type Begin = unsafe extern "C" fn(*mut c_void) -> *mut c_void;

// The libc crate lacks `pthread_setcancelstate`, and its `pthread_create` takes only a safe function.
unsafe extern "C" {
    safe fn pthread_setcancelstate(state: c_int, previous: &mut c_int) -> c_int;
    fn pthread_create(
        thread: *mut libc::pthread_t,
        attributes: *const libc::pthread_attr_t,
        begin: Begin,
        argument: *mut c_void,
    ) -> c_int;
}

/// A copy of the first 63 bytes of an environment variable, unless it is unset or empty.
pub fn environment(name: &CStr) -> Option<Text<64>> {
    // SAFETY: `getenv` returns null or a C string, which only an unsafe change of the environment invalidates.
    let value = unsafe { CStr::from_ptr(NonNull::new(libc::getenv(name.as_ptr()))?.as_ptr()) };
    (!value.is_empty()).then(|| Text::written_by(|text| text.write_all(value.to_bytes())))
}

/// Reads a monotonic clock, in microseconds.
pub fn micros() -> u64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the call writes only `time`.
    unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC, &mut time) };
    time.tv_sec as u64 * 1_000_000 + time.tv_nsec as u64 / 1000
}

/// Keeps a `pthread_cancel` pending during `work`. Acting on it would unwind through Rust, which aborts the process.
pub fn without_cancellation<R>(work: impl FnOnce() -> R) -> R {
    let mut previous = 0;
    pthread_setcancelstate(system::CANCEL_DISABLE, &mut previous);
    let result = work();
    pthread_setcancelstate(previous, &mut 0);
    result
}

pub fn write_to_stderr(bytes: &[u8]) {
    // SAFETY: the call reads only the slice.
    without_cancellation(|| unsafe { libc::write(libc::STDERR_FILENO, bytes.as_ptr().cast(), bytes.len()) });
}

/// Maps zeroed, page-aligned memory, which becomes resident only where it is written. `bytes` must not be 0.
pub fn map(bytes: usize) -> Result<NonNull<u8>, OutOfMemory> {
    let flags = libc::MAP_PRIVATE | libc::MAP_ANON | libc::MAP_NORESERVE;
    // SAFETY: a mapping at an address of the kernel's choice replaces nothing.
    let mapping = unsafe { libc::mmap(null_mut(), bytes, libc::PROT_READ | libc::PROT_WRITE, flags, -1, 0) };
    NonNull::new(mapping.cast()).filter(|_| mapping != libc::MAP_FAILED).ok_or(OutOfMemory)
}

/// # Safety
/// The memory is the whole of one result of [`map`] or `reserve`, and is not used again.
pub unsafe fn release(pointer: NonNull<u8>, bytes: usize) {
    // SAFETY: the range is one mapping of ours, to which nothing refers any more.
    unsafe { libc::munmap(pointer.as_ptr().cast(), bytes) };
}

/// # Safety
/// The range is whole pages of one mapping, to which nothing refers.
#[cfg(test)]
pub unsafe fn forbid_access(pointer: NonNull<u8>, bytes: usize) {
    // SAFETY: nothing refers to these pages.
    assert_eq!(unsafe { libc::mprotect(pointer.as_ptr().cast(), bytes, libc::PROT_NONE) }, 0);
}

/// Creates a key under which each thread may keep a mapping of `BYTES`. The mapping is removed when the thread ends.
pub fn create_key<const BYTES: usize>() -> Option<usize> {
    unsafe extern "C" fn unmap<const BYTES: usize>(mapping: *mut c_void) {
        // SAFETY: `set_for_thread` requires a mapping of this size, and its thread has ended.
        unsafe { libc::munmap(mapping, BYTES) };
    }
    let mut key = 0;
    // SAFETY: the call writes only `key`.
    (unsafe { libc::pthread_key_create(&mut key, Some(unmap::<BYTES>)) } == 0).then_some(key as usize)
}

/// # Safety
/// The key came from [`create_key`], has never been set, and is not used again.
pub unsafe fn delete_key(key: usize) {
    // SAFETY: the key exists, and nothing else knows it.
    unsafe { libc::pthread_key_delete(key as _) };
}

/// # Safety
/// The key exists.
#[inline]
pub unsafe fn get_for_thread(key: usize) -> Option<NonNull<u8>> {
    // SAFETY: the key exists.
    NonNull::new(unsafe { libc::pthread_getspecific(key as _) }.cast())
}

/// # Safety
/// The key exists, and the mapping has the key's size. On success the key owns it.
pub unsafe fn set_for_thread(key: usize, mapping: NonNull<u8>) -> bool {
    // SAFETY: the key exists, and its destructor suits the mapping.
    unsafe { libc::pthread_setspecific(key as _, mapping.as_ptr().cast()) == 0 }
}

/// Starts a detached thread with every signal blocked.
///
/// # Safety
/// It is sound to call `begin(argument)` on another thread.
pub unsafe fn start_thread(stack_bytes: usize, begin: Begin, argument: *mut c_void) -> bool {
    // SAFETY: attributes and signal sets are plain C data, each set up before its use.
    unsafe {
        let mut attributes = zeroed();
        let mut thread = zeroed();
        let mut all = zeroed();
        let mut own = zeroed();
        if libc::pthread_attr_init(&mut attributes) != 0 {
            return false;
        }
        libc::pthread_attr_setstacksize(&mut attributes, stack_bytes);
        libc::pthread_attr_setdetachstate(&mut attributes, libc::PTHREAD_CREATE_DETACHED);
        // The new thread inherits this mask, so it can never receive one of the host's signals.
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_SETMASK, &all, &mut own);
        let error = pthread_create(&mut thread, &attributes, begin, argument);
        libc::pthread_sigmask(libc::SIG_SETMASK, &own, null_mut());
        libc::pthread_attr_destroy(&mut attributes);
        error == 0
    }
}

/// Unblocks the signals that this thread's own faults raise.
pub fn unblock_faults() {
    // SAFETY: a signal set is plain C data, and is emptied before its use.
    unsafe {
        let mut faults = zeroed();
        libc::sigemptyset(&mut faults);
        for signal in [libc::SIGSEGV, libc::SIGBUS, libc::SIGFPE, libc::SIGILL, libc::SIGTRAP, libc::SIGSYS] {
            libc::sigaddset(&mut faults, signal);
        }
        libc::pthread_sigmask(libc::SIG_UNBLOCK, &faults, null_mut());
    }
}
