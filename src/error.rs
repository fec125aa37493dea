//! Errors. Their text lives in a buffer of the calling thread, so that reporting one allocates nothing.

use std::cell::Cell;
use std::ffi::{CStr, c_char};
use std::fmt;
use std::io::Write;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Error {
    InvalidArgument,
    Unsupported,
    OutOfMemory,
    Internal,
}

pub type Result<T = ()> = std::result::Result<T, Error>;

const MESSAGE_BYTES: usize = 256;

thread_local! {
    static MESSAGE: Cell<[u8; MESSAGE_BYTES]> = const { Cell::new([0; MESSAGE_BYTES]) };
}

/// Replaces this thread's message, cutting a long one short.
#[cold]
#[inline(never)]
pub fn set_message(message: fmt::Arguments) {
    let mut text = [0; MESSAGE_BYTES];
    let _ = (&mut text[..MESSAGE_BYTES - 1]).write_fmt(message);
    MESSAGE.set(text);
}

/// This thread's message, valid until the thread ends.
pub fn message_pointer() -> *const c_char {
    MESSAGE.with(|message| message.as_ptr().cast())
}

/// A copy of this thread's message.
pub fn message() -> impl fmt::Display {
    let text = MESSAGE.get();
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
