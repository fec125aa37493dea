//! What every export shares: the guard around a call, and checks of single arguments.

use super::library::sparq_status;
use crate::buffer::try_box;
use crate::error::{self, Error, Result, refuse, require};
use crate::isa::Level;
use crate::ops::Path;
use crate::os;
use std::fmt;
use std::mem::MaybeUninit;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

/// Runs the body of the export `name`. No panic leaves it, an error's message gets the name, and `SPARQ_VERBOSE` logs it.
#[inline(always)]
pub fn guard(
    name: &str,
    shape: impl Fn(&mut fmt::Formatter) -> fmt::Result,
    body: impl FnOnce() -> Result<Path>,
) -> sparq_status {
    let start = os::verbose().then(Instant::now);
    match catch_unwind(AssertUnwindSafe(body)).unwrap_or(Err(Error::Internal)) {
        Ok(path) => {
            if let Some(start) = start {
                let (isa, micros) =
                    (Level::current().name.to_str().unwrap_or_default(), start.elapsed().as_secs_f64() * 1e6);
                os::log_line(format_args!("{name} {} isa={isa} path={path:?} time={micros:.1}us", fmt::from_fn(shape)));
            }
            sparq_status::SPARQ_OK
        }
        Err(error) => report(name, error),
    }
}

/// Like [`guard`], for an export whose original returns nothing: the first error of all also goes to stderr.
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
pub fn print_first_error() {
    static PRINTED: AtomicBool = AtomicBool::new(false);
    if !PRINTED.swap(true, Ordering::Relaxed) && !os::verbose() {
        os::log_line(format_args!("{}", error::message()));
    }
}

#[cold]
fn report(name: &str, error: Error) -> sparq_status {
    let detail = error::message();
    let (status, reason): (_, &dyn fmt::Display) = match error {
        Error::InvalidArgument => (sparq_status::SPARQ_INVALID_ARGUMENT, &detail),
        Error::Unsupported => (sparq_status::SPARQ_UNSUPPORTED, &detail),
        Error::OutOfMemory => (sparq_status::SPARQ_OUT_OF_MEMORY, &"out of memory"),
        Error::Internal => (sparq_status::SPARQ_INTERNAL_ERROR, &"internal error"),
    };
    error::set_message(format_args!("{name}: {reason}"));
    if os::verbose() {
        os::log_line(format_args!("{name}: {reason}"));
    }
    status
}

/// A size from 0 to 2^31 - 1.
#[inline(always)]
pub fn dimension(name: &'static str, value: impl Into<i64>) -> Result<usize> {
    let value = value.into();
    require!((0..=i32::MAX.into()).contains(&value), "{name} = {value} is not from 0 to 2147483647");
    Ok(value as usize)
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
    // SAFETY: the caller's promise.
    Ok(unsafe { pointer.read_unaligned() })
}

/// The number that C passed for an enum.
#[inline(always)]
pub fn raw_enumerator<T>(raw: MaybeUninit<T>) -> u32 {
    const { assert!(size_of::<T>() == 4) };
    // SAFETY: C initialised it, and any bits are a u32.
    unsafe { raw.as_ptr().cast::<u32>().read() }
}

/// That number, if it is below `count`.
#[inline(always)]
pub fn enumerator<T>(name: &'static str, raw: MaybeUninit<T>, count: u32) -> Result<u32> {
    let value = raw_enumerator(raw);
    require!(value < count, "{name} = {} is not a known value", value as i32);
    Ok(value)
}

/// The stride, in elements, between `lines` lines of `length` elements. It is not checked if there are no elements.
#[inline(always)]
pub fn stride(name: &'static str, value: impl Into<i64>, lines: usize, length: usize) -> Result<usize> {
    let value = value.into();
    if lines == 0 || length == 0 {
        return Ok(0);
    }
    require!(value >= length as i64, "{name} = {value} is less than the length of a line, {length}");
    span(name, value, lines)
}

/// A stride that may be as short as 0, if `count` steps of it stay addressable.
#[inline(always)]
pub fn span(name: &'static str, value: i64, count: usize) -> Result<usize> {
    let fits = value >= 0 && (value as u64).checked_mul(count as u64).is_some_and(|elements| elements < MOST_ELEMENTS);
    require!(fits, "{name} = {value} is negative, or too large to address {count} times");
    Ok(value as usize)
}

/// Few enough that the bytes of a matrix, and of a batch of them, fit an `isize`.
const MOST_ELEMENTS: u64 = 1 << (usize::BITS - 4);

/// Products of strides and sizes below this cannot overflow.
pub const MODEST: u64 = 1 << 24;

/// Whether all the values are below a power of two, in one comparison.
#[inline(always)]
pub fn below(limit: u64, values: [u64; 3]) -> bool {
    (values[0] | values[1] | values[2]) < limit
}

/// Reads a struct that starts with its `struct_size`. A later release's longer struct passes if the rest is zero.
///
/// # Safety
/// The pointer is null, or has as many readable bytes as its first field says.
#[inline(always)]
pub unsafe fn read_sized<T>(name: &'static str, pointer: *const T) -> Result<T> {
    /// A size beyond this is taken for an uninitialised field.
    const LONGEST: usize = 4096;
    // SAFETY: the caller's promise.
    unsafe {
        let (size, known) = (read(name, pointer.cast::<usize>())?, size_of::<T>());
        require!((known..=LONGEST).contains(&size), "{name}->struct_size = {size} is not from {known} to {LONGEST}");
        if std::slice::from_raw_parts(pointer.add(1).cast::<u8>(), size - known).iter().any(|&byte| byte != 0) {
            refuse!(
                Unsupported,
                "{name}->struct_size = {size} covers fields past the {known} bytes that this version knows, and they are not zero"
            );
        }
        Ok(pointer.read_unaligned())
    }
}

/// The elements of a tensor with these sizes, if its bytes can be addressed.
pub fn tensor(name: &'static str, sizes: [usize; 4]) -> Result<usize> {
    let elements = sizes.into_iter().fold(1, usize::saturating_mul);
    require!((elements as u64) < MOST_ELEMENTS, "{name}, of sizes {sizes:?}, is too large to address");
    Ok(elements)
}

/// Boxes what `make` returns, and stores the pointer.
///
/// # Safety
/// `out` is null, or writable.
pub unsafe fn create<T>(out: *mut *mut T, make: impl FnOnce() -> Result<T>) -> Result<Path> {
    not_null("out", out)?;
    let boxed = try_box(make()?)?;
    // SAFETY: the caller's promise.
    unsafe { out.write_unaligned(Box::into_raw(boxed)) };
    Ok("create")
}

/// # Safety
/// The pointer is null, or came from [`create`] and is not used again.
pub unsafe fn destroy<T>(pointer: *mut T) {
    if !pointer.is_null() {
        // SAFETY: the caller's promise.
        drop(unsafe { Box::from_raw(pointer) });
    }
}

/// # Safety
/// The pointer is null, or came from [`create`] and is live.
#[inline(always)]
pub unsafe fn handle<'a, T>(name: &'static str, pointer: *const T) -> Result<&'a T> {
    not_null(name, pointer)?;
    // SAFETY: the caller's promise.
    Ok(unsafe { &*pointer })
}
