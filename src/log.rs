//! Messages on stderr, and the environment variables that ask for them. Nothing here allocates.

use std::ffi::CStr;
use std::fmt;
use std::io::Write;
use std::sync::OnceLock;

/// The value of an environment variable, unless it is unset or empty. Use it at once: the host may change it.
pub fn environment(name: &CStr) -> Option<&CStr> {
    // SAFETY: `getenv` returns null or a C string.
    let value = unsafe { libc::getenv(name.as_ptr()).as_ref().map(|value| CStr::from_ptr(value)) };
    value.filter(|value| !value.is_empty())
}

/// Whether `SPARQ_VERBOSE` asks for a line about each call.
#[inline]
pub fn verbose() -> bool {
    static VERBOSE: OnceLock<bool> = OnceLock::new();
    *VERBOSE.get_or_init(|| environment(c"SPARQ_VERBOSE").is_some_and(|value| value != c"0"))
}

/// Writes one line. Unlike `std::io::stderr`, this holds no lock that a `fork` could leave taken.
#[cold]
pub fn line(message: fmt::Arguments) {
    let mut text = std::io::Cursor::new([0; 512]);
    // A message that is too long is cut short.
    let _ = writeln!(text, "sparq: {message}");
    // SAFETY: the cursor's position is within its array.
    unsafe { libc::write(libc::STDERR_FILENO, text.get_ref().as_ptr().cast(), text.position() as usize) };
}
