//! Checks of single arguments. Each refusal names the argument.

use crate::error::{Result, refuse, require};
use crate::view::{Batch, Element, Layout, Memory, Number, Unaligned, View};

/// The limit on elements that keeps the bytes of a matrix, or of a batch of them, within an `isize`.
const MOST_ELEMENTS: u64 = 1 << (usize::BITS - 4);

/// Products of strides and sizes below this cannot overflow.
pub const SAFE_STRIDE: u64 = 1 << 24;

/// Converts a Rust caller's size to the type that C passes.
pub fn signed(size: usize) -> i64 {
    size.try_into().unwrap_or(i64::MAX)
}

/// Checks that a size is from 0 to 2^31 - 1.
#[inline(always)]
pub fn dimension(name: &'static str, value: impl Into<i64>) -> Result<usize> {
    let value = value.into();
    require!((0..=i32::MAX.into()).contains(&value), "{name} = {value} is not from 0 to 2147483647");
    Ok(value as usize)
}

/// Checks the stride, in elements, between `lines` lines of `length` elements. Any stride passes if there are no
/// elements.
#[inline(always)]
pub fn stride(name: &'static str, value: impl Into<i64>, lines: usize, length: usize) -> Result<usize> {
    let value = value.into();
    if lines == 0 || length == 0 {
        return Ok(0);
    }
    require!(value >= length as i64, "{name} = {value} is less than the length of a line, {length}");
    span(name, value, lines)
}

/// Checks a stride that may be as small as 0. `count` times the stride must be addressable.
#[inline(always)]
pub fn span(name: &'static str, value: i64, count: usize) -> Result<usize> {
    let fits = value >= 0 && (value as u64).checked_mul(count as u64).is_some_and(|elements| elements < MOST_ELEMENTS);
    require!(fits, "{name} = {value} is negative, or too large to address {count} times");
    Ok(value as usize)
}

/// Whether all the values are from 0 to `limit - 1`, in one comparison. `limit` is a power of two.
#[inline(always)]
pub fn below(limit: u64, values: [i64; 3]) -> bool {
    ((values[0] | values[1] | values[2]) as u64) < limit
}

/// Returns the number of elements in a tensor, and refuses one that is too large to address.
pub fn tensor(name: &'static str, sizes: [usize; 4]) -> Result<usize> {
    let elements = sizes.into_iter().fold(1, usize::saturating_mul);
    require!((elements as u64) < MOST_ELEMENTS, "{name}, of sizes {sizes:?}, is too large to address");
    Ok(elements)
}

pub fn same_type(name: &'static str, given: Element, expected: Element) -> Result {
    require!(given == expected, "{name} holds {given:?}, and the layer's is {expected:?}");
    Ok(())
}

/// Views an argument as `count` matrices that are `step` bytes apart. The strides must have been checked already.
#[inline(always)]
pub fn batch<'a, const W: bool>(
    name: &'static str,
    memory: Memory<'a, W>,
    layout: Layout,
    count: usize,
    step: usize,
) -> Result<Batch<'a, W>> {
    let bytes = memory.bytes();
    match (memory.batch(layout, count, step), bytes.map(|bytes| bytes / layout.element.size())) {
        (Some(batch), _) => Ok(batch),
        (None, None) => refuse!(InvalidArgument, "{name} is null"),
        (None, Some(length)) => {
            let needed = ((count - 1) * step + layout.extent()) / layout.element.size();
            refuse!(InvalidArgument, "{name} has {length} elements, and its sizes need {needed}")
        }
    }
}

#[inline(always)]
pub fn matrix<'a, const W: bool>(name: &'static str, memory: Memory<'a, W>, layout: Layout) -> Result<View<'a, W>> {
    batch(name, memory, layout, 1, 0).map(Batch::into_first)
}

/// Views an argument of `count` elements as an array of `T`. A Rust slice must have exactly that length.
#[inline(always)]
pub fn array<'a, T: Number>(
    name: &'static str,
    memory: Memory<'a>,
    element: Element,
    count: usize,
) -> Result<&'a [Unaligned<T>]> {
    let length = memory.bytes().map_or(count, |bytes| bytes / element.size());
    require!(length == count, "{name} has {length} elements, and its sizes need {count}");
    Ok(Unaligned::slice(matrix(name, memory, Layout::dense(element, true, [1, count]))?.line(0)))
}
