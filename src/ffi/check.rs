//! Helpers for every export: the guard around a call, and reading the arguments that C passes by address.

use super::library::sparq_status;
use crate::buffer::try_box;
use crate::error::{Error, ErrorKind, Result, refuse, require, valid_text};
use crate::levels::Level;
use crate::os::{self, Failure};
use crate::tasks::Path;
use std::ffi::CStr;
use std::fmt;
use std::mem::MaybeUninit;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

/// Runs the body of the export `name`. It catches panics, prefixes an error's message with `name`, and logs the call if
/// `SPARQ_VERBOSE` is set. `shape` describes the call for that log, and is used only if the call succeeded.
#[inline(always)]
pub fn guard(
    name: &str,
    shape: impl Fn(&mut fmt::Formatter) -> fmt::Result,
    body: impl FnOnce() -> Result<Path>,
) -> sparq_status {
    let start = os::verbose().then(Instant::now);
    match catch_unwind(AssertUnwindSafe(body)).unwrap_or_else(|_| Err(Failure::Panicked.into())) {
        Ok(path) => {
            if let Some(start) = start {
                let isa = Level::current().name.to_str().unwrap_or_default();
                let micros = start.elapsed().as_secs_f64() * 1e6;
                os::log_line(format_args!("{name} {} isa={isa} path={path:?} time={micros:.1}us", fmt::from_fn(shape)));
            }
            sparq_status::SPARQ_OK
        }
        Err(error) => report(name, error),
    }
}

/// [`guard`] without inlining, so that an export's fast path does not pay for its stack frame.
#[inline(never)]
pub fn guard_apart(
    name: &str,
    shape: impl Fn(&mut fmt::Formatter) -> fmt::Result,
    body: impl FnOnce() -> Result<Path>,
) -> sparq_status {
    guard(name, shape, body)
}

/// Like [`guard`], for a drop-in whose original returns nothing. The process's first error is also printed to stderr.
#[inline(always)]
pub fn guard_void(
    name: &str,
    shape: impl Fn(&mut fmt::Formatter) -> fmt::Result,
    body: impl FnOnce() -> Result<Path>,
) -> sparq_status {
    let status = guard(name, shape, body);
    if status != sparq_status::SPARQ_OK {
        print_first_error();
    }
    status
}

#[cold]
fn print_first_error() {
    static PRINTED: AtomicBool = AtomicBool::new(false);
    if !PRINTED.swap(true, Ordering::Relaxed) && !os::verbose() {
        // SAFETY: the message is a C string, which only this thread changes.
        os::log_line(format_args!("{}", valid_text(unsafe { CStr::from_ptr(os::last_error()) }.to_bytes())));
    }
}

#[cold]
fn report(name: &str, error: Error) -> sparq_status {
    os::set_last_error(format_args!("{name}: {error}"));
    if os::verbose() {
        os::log_line(format_args!("{name}: {error}"));
    }
    match error.kind() {
        ErrorKind::InvalidArgument => sparq_status::SPARQ_INVALID_ARGUMENT,
        ErrorKind::Unsupported => sparq_status::SPARQ_UNSUPPORTED,
        ErrorKind::OutOfMemory => sparq_status::SPARQ_OUT_OF_MEMORY,
        ErrorKind::Internal => sparq_status::SPARQ_INTERNAL_ERROR,
    }
}

#[inline(always)]
pub fn not_null<T>(name: &'static str, pointer: *const T) -> Result {
    require!(!pointer.is_null(), "{name} is null");
    Ok(())
}

/// Reads an argument that is passed by address.
///
/// # Safety
/// The pointer is null, or readable.
#[inline(always)]
pub unsafe fn read<T>(name: &'static str, pointer: *const T) -> Result<T> {
    not_null(name, pointer)?;
    // SAFETY: the pointer is not null, and so is readable.
    Ok(unsafe { pointer.read_unaligned() })
}

/// Returns the number that C passed for an enum.
///
/// # Safety
/// The value is initialised.
#[inline(always)]
pub unsafe fn raw_enumerator<T>(raw: MaybeUninit<T>) -> u32 {
    const { assert!(size_of::<T>() == 4) };
    // SAFETY: it has four bytes, and any bits are a u32.
    unsafe { raw.as_ptr().cast::<u32>().read() }
}

/// Returns the element of `choices` that a C enum selects, and refuses an unknown value.
///
/// # Safety
/// The value is initialised.
#[inline(always)]
pub unsafe fn enumerator<T, U: Copy>(name: &'static str, raw: MaybeUninit<T>, choices: &[U]) -> Result<U> {
    // SAFETY: it is initialised.
    let value = unsafe { raw_enumerator(raw) };
    let Some(&choice) = choices.get(value as usize) else {
        refuse!(InvalidArgument, "{name} = {} is not a known value", value as i32)
    };
    Ok(choice)
}

/// A struct that starts with its `struct_size`, and may grow at its end.
///
/// # Safety
/// All zeros is a valid value for each of its fields.
pub unsafe trait Versioned: Sized {
    /// Its sizes in earlier releases. A new field starts at the last size, and never in the padding before it.
    const EARLIER_SIZES: &[usize] = &[];
}

/// Returns the caller's `struct_size`, if it is the size in some earlier release, this one, or a possible later one.
///
/// # Safety
/// The pointer is null, or its first field is readable.
#[inline(always)]
unsafe fn struct_size<T: Versioned>(name: &'static str, pointer: *const T, longest: usize) -> Result<usize> {
    // SAFETY: the first field is the size.
    let (size, known) = (unsafe { read(name, pointer.cast::<usize>()) }?, size_of::<T>());
    let is_known = (known..=longest).contains(&size) || T::EARLIER_SIZES.contains(&size);
    require!(is_known, "{name}->struct_size = {size} is not that of any release; this one's is {known}");
    Ok(size)
}

/// Reads a versioned struct. Fields that the caller's release lacks read as zero. A longer struct from a later release
/// is accepted if its extra bytes are zero.
///
/// # Safety
/// The pointer is null, or has as many readable bytes as its first field says.
#[inline(always)]
pub unsafe fn read_sized<T: Versioned>(name: &'static str, pointer: *const T) -> Result<T> {
    /// A larger size is assumed to come from an uninitialised field.
    const LONGEST: usize = 4096;
    // SAFETY: no more than `size` bytes are read, and zeros are valid for the fields past them.
    unsafe {
        let size = struct_size(name, pointer, LONGEST)?;
        let known = size_of::<T>();
        let mut copy = MaybeUninit::<T>::zeroed();
        if size < known {
            copy.as_mut_ptr().cast::<u8>().copy_from_nonoverlapping(pointer.cast(), size);
            return Ok(copy.assume_init());
        }
        if std::slice::from_raw_parts(pointer.add(1).cast::<u8>(), size - known).iter().any(|&byte| byte != 0) {
            refuse!(
                Unsupported,
                "{name}->struct_size = {size} covers fields past the {known} bytes that this version knows, and they are not zero"
            );
        }
        Ok(pointer.read_unaligned())
    }
}

/// Writes the fields that the caller's struct has, apart from its size.
///
/// # Safety
/// The pointer is null, or has as many writable bytes as its first field says.
pub unsafe fn write_sized<T: Versioned>(name: &'static str, pointer: *mut T, value: T) -> Result {
    // SAFETY: both structs have the bytes up to the lesser size.
    unsafe {
        let rest = struct_size(name, pointer, usize::MAX)?.min(size_of::<T>()) - size_of::<usize>();
        pointer
            .cast::<usize>()
            .add(1)
            .cast::<u8>()
            .copy_from_nonoverlapping((&raw const value).cast::<usize>().add(1).cast(), rest);
    }
    Ok(())
}

/// Boxes what `make` returns, and stores the pointer.
///
/// # Safety
/// `out` is null, or writable.
pub unsafe fn create<T>(out: *mut *mut T, make: impl FnOnce() -> Result<T>) -> Result<Path> {
    not_null("out", out)?;
    let boxed = try_box(make()?)?;
    // SAFETY: the pointer is not null, and so is writable.
    unsafe { out.write_unaligned(Box::into_raw(boxed)) };
    Ok("create")
}

/// # Safety
/// The pointer is null, or came from [`create`] and is not used again.
pub unsafe fn destroy<T>(pointer: *mut T) {
    if !pointer.is_null() {
        // SAFETY: `create` made it from a box.
        drop(unsafe { Box::from_raw(pointer) });
    }
}

/// # Safety
/// The pointer is null, or came from [`create`] and is live.
#[inline(always)]
pub unsafe fn handle<'a, T>(name: &'static str, pointer: *const T) -> Result<&'a T> {
    not_null(name, pointer)?;
    // SAFETY: it is not null, and so is a live box.
    Ok(unsafe { &*pointer })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[repr(C)]
    #[derive(Debug, PartialEq)]
    struct Grown([usize; 4]);

    // SAFETY: it holds only integers.
    unsafe impl Versioned for Grown {
        const EARLIER_SIZES: &[usize] = &[2 * size_of::<usize>()];
    }

    #[test]
    fn a_struct_of_an_earlier_release_is_read_and_written_only_to_its_end() {
        let [short, between] = [2, 3].map(|fields| fields * size_of::<usize>());
        let mut given = Grown([short, 5, 6, 7]);
        // SAFETY: the structs are no shorter than they say.
        unsafe {
            assert_eq!(read_sized("it", &given).unwrap(), Grown([short, 5, 0, 0]));
            write_sized("it", &mut given, Grown([1, 2, 3, 4])).unwrap();
            assert_eq!(given, Grown([short, 2, 6, 7]));
            assert!(read_sized("it", &Grown([between, 5, 6, 7])).is_err());
        }
    }
}
