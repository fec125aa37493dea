//! Errors. Their text lives in a buffer of the calling thread.

use crate::os;
use std::ffi::CStr;
use std::fmt;

pub use os::{last_error as message_pointer, set_last_error as set_message};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Error {
    InvalidArgument,
    Unsupported,
    OutOfMemory,
    Internal,
}

pub type Result<T = ()> = std::result::Result<T, Error>;

impl From<os::OutOfMemory> for Error {
    fn from(_: os::OutOfMemory) -> Error {
        Error::OutOfMemory
    }
}

impl From<os::Failure> for Error {
    fn from(failure: os::Failure) -> Error {
        match failure {
            os::Failure::OutOfMemory => Error::OutOfMemory,
            os::Failure::Panicked => Error::Internal,
        }
    }
}

/// A copy of this thread's message.
pub fn message() -> impl fmt::Display {
    let mut text = [0; 256];
    // SAFETY: the message is a C string, which only this thread changes.
    let message = unsafe { CStr::from_ptr(os::last_error()) }.to_bytes();
    text[..message.len()].copy_from_slice(message);
    fmt::from_fn(move |f| write!(f, "{}", valid_text(CStr::from_bytes_until_nul(&text).unwrap_or_default())))
}

/// The text, without any bytes that are not UTF-8.
pub fn valid_text(text: &CStr) -> impl fmt::Display {
    fmt::from_fn(|f| text.to_bytes().utf8_chunks().try_for_each(|chunk| f.write_str(chunk.valid())))
}

/// Returns an error of that kind, with a formatted message.
macro_rules! refuse {
    ($kind:ident, $($message:tt)+) => {{
        // Moving the values into the cold path lets the hot one keep them in registers.
        $crate::error::set_message(format_args!("{}", std::fmt::from_fn(move |f| write!(f, $($message)+))));
        return Err($crate::error::Error::$kind);
    }};
}
pub(crate) use refuse;

/// Refuses an invalid argument unless the condition holds.
macro_rules! require {
    ($condition:expr, $($message:tt)+) => {
        if !$condition {
            $crate::error::refuse!(InvalidArgument, $($message)+)
        }
    };
}
pub(crate) use require;
