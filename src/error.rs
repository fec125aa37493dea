//! The error type. Creating an error never aborts, even if memory has run out.

use crate::buffer::try_box;
use crate::os::{Failure, OutOfMemory};
use std::fmt;
use std::io::{Cursor, Write};

/// The category of an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// An argument is out of range, or inconsistent with another. The output is unchanged.
    InvalidArgument,
    /// The arguments are valid, but sparq does not support that combination. The output is unchanged.
    Unsupported,
    /// An allocation failed. Part of the output may have been written.
    OutOfMemory,
    /// sparq has a bug.
    Internal,
}

/// The reason that a call failed. Its message names the argument and its value.
pub struct Error {
    kind: ErrorKind,
    message: Option<Box<Cursor<[u8; 256]>>>,
}

/// The outcome of a call.
pub type Result<T = ()> = std::result::Result<T, Error>;

impl Error {
    /// A long message is truncated. If there is no memory for the message, it reads "out of memory" instead.
    #[cold]
    #[inline(never)]
    pub(crate) fn new(kind: ErrorKind, message: fmt::Arguments) -> Error {
        let mut text = Cursor::new([0; _]);
        let _ = text.write_fmt(message);
        Error { kind, message: try_box(text).ok() }
    }

    /// Returns the error's category.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match &self.message {
            Some(text) => valid_text(&text.get_ref()[..text.position() as usize]).fmt(f),
            None if self.kind == ErrorKind::Internal => f.write_str("internal error"),
            None => f.write_str("out of memory"),
        }
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:?}: {self}", self.kind)
    }
}

impl std::error::Error for Error {}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Error {
        let kind = if matches!(failure, Failure::OutOfMemory) { ErrorKind::OutOfMemory } else { ErrorKind::Internal };
        Error { kind, message: None }
    }
}

impl From<OutOfMemory> for Error {
    fn from(_: OutOfMemory) -> Error {
        Failure::OutOfMemory.into()
    }
}

/// Displays `text`, skipping any bytes that are not valid UTF-8.
pub fn valid_text(text: &[u8]) -> impl fmt::Display {
    fmt::from_fn(|f| text.utf8_chunks().try_for_each(|chunk| f.write_str(chunk.valid())))
}

/// Returns an error of that kind, with a formatted message.
macro_rules! refuse {
    ($kind:ident, $($message:tt)+) => {{
        // Moving the values into the cold path lets the hot one keep them in registers.
        let message = std::fmt::from_fn(move |f| write!(f, $($message)+));
        return Err($crate::error::Error::new($crate::error::ErrorKind::$kind, format_args!("{message}")));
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
