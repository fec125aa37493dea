//! Statuses, and facts about the library.

use crate::error::valid_text;
use crate::levels::Level;
use crate::os;
use std::ffi::{CStr, c_char};
use std::mem::MaybeUninit;

/// The result of a call. After any status other than `SPARQ_OK`, `sparq_last_error` returns the reason.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum sparq_status {
    SPARQ_OK = 0,
    /// An argument is null, out of range, or inconsistent with another. The output is unchanged.
    SPARQ_INVALID_ARGUMENT,
    /// The arguments are valid, but sparq does not support that combination. The output is unchanged.
    SPARQ_UNSUPPORTED,
    /// An allocation failed. Part of the output may have been written.
    SPARQ_OUT_OF_MEMORY,
    /// sparq has a bug.
    SPARQ_INTERNAL_ERROR,
}

/// Returns the library's version, such as "1.2.3".
#[unsafe(no_mangle)]
pub extern "C" fn sparq_version() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}

/// Returns the name of the ISA level in use, spelled as in the environment variable `SPARQ_ISA`.
#[unsafe(no_mangle)]
pub extern "C" fn sparq_isa() -> *const c_char {
    Level::current().name.as_ptr()
}

/// Returns the message of this thread's last error, or "" if it has had none. The thread's next error replaces the
/// text.
///
/// If any message could not be stored for lack of memory, a thread without a message reads "out of memory" from then
/// on.
#[unsafe(no_mangle)]
pub extern "C" fn sparq_last_error() -> *const c_char {
    os::last_error()
}

/// Sets this thread's last error to `message`, and returns `status`. The C++ headers use it to report their own errors.
///
/// # Safety
/// `message` is null, or a C string.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sparq_set_last_error(
    status: MaybeUninit<sparq_status>,
    message: *const c_char,
) -> MaybeUninit<sparq_status> {
    // SAFETY: it is not null, and so is a C string.
    let text = if message.is_null() { c"" } else { unsafe { CStr::from_ptr(message) } };
    os::set_last_error(format_args!("{}", valid_text(text.to_bytes())));
    status
}
