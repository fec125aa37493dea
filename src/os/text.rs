//! Lines on stderr, and each thread's last error.

use super::thread_memory::ThreadMemory;
use super::{Cached, system};
use std::ffi::{CStr, c_char};
use std::fmt;
use std::io::Write;
use std::ops::Deref;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// A C string on the stack. Text of `BYTES` or more is truncated.
pub struct Text<const BYTES: usize>([u8; BYTES]);

impl<const BYTES: usize> Text<BYTES> {
    pub(super) fn written_by(write: impl FnOnce(&mut &mut [u8]) -> std::io::Result<()>) -> Self {
        let mut bytes = [0; BYTES];
        let _ = write(&mut &mut bytes[..BYTES - 1]);
        Text(bytes)
    }
}

impl<const BYTES: usize> Deref for Text<BYTES> {
    type Target = CStr;

    fn deref(&self) -> &CStr {
        CStr::from_bytes_until_nul(&self.0).unwrap_or_default()
    }
}

/// Whether `SPARQ_VERBOSE` asks for a line about each call.
#[inline]
pub fn verbose() -> bool {
    static VERBOSE: Cached = Cached::new();
    VERBOSE.get_or(|| system::environment(c"SPARQ_VERBOSE").is_some_and(|value| *value != *c"0").into()) != 0
}

/// Writes one line to stderr. Unlike `std::io::stderr`, it takes no lock that a child of `fork` could inherit.
#[cold]
pub fn log_line(message: fmt::Arguments) {
    let mut line = Text::<512>::written_by(|line| write!(line, "sparq: {message}"));
    let end = line.count_bytes();
    line.0[end] = b'\n';
    system::write_to_stderr(&line.0[..=end]);
}

const MESSAGE_BYTES: usize = 256;
static MESSAGE: ThreadMemory<MESSAGE_BYTES> = ThreadMemory::new();
/// Whether any thread failed to get memory for its message. It is global, because a per-thread flag may need an
/// allocation.
static ANY_LOST: AtomicBool = AtomicBool::new(false);

/// Replaces this thread's message, truncating a long one. If there is no memory for it, the message reads "out of
/// memory".
#[cold]
#[inline(never)]
pub fn set_last_error(message: fmt::Arguments) {
    // The message may quote the one that it replaces.
    let text = Text::<MESSAGE_BYTES>::written_by(|text| text.write_fmt(message));
    // An empty message needs memory only if it would otherwise read as "out of memory".
    let needs_memory = !text.is_empty() || ANY_LOST.load(Relaxed);
    if let Some(memory) = if needs_memory { MESSAGE.get_or_map().ok() } else { MESSAGE.get() } {
        // SAFETY: the memory is this thread's, has the size of the text, and is lent only as a raw pointer.
        unsafe { memory.cast().write(text.0) };
    } else if needs_memory {
        ANY_LOST.store(true, Relaxed);
    }
}

/// Returns this thread's message. It is a C string of under 256 bytes, and stays readable until the thread ends.
pub fn last_error() -> *const c_char {
    let stand_in = if ANY_LOST.load(Relaxed) { c"out of memory" } else { c"" };
    MESSAGE.get().map_or(stand_in.as_ptr(), |memory| memory.as_ptr().cast())
}
