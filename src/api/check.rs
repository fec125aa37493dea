//! Checks of single arguments. Each refusal names the argument.

use crate::error::{Result, refuse, require};
use crate::view::{Batch, Element, Layout, Memory, Number, Unaligned, View};

/// Few enough that the bytes of a matrix, and of a batch of them, fit an `isize`.
const MOST_ELEMENTS: u64 = 1 << (usize::BITS - 4);

/// Products of strides and sizes below this cannot overflow.
pub const SAFE_STRIDE: u64 = 1 << 24;

/// A Rust caller's size, as C would pass it.
pub fn signed(size: usize) -> i64 {
    size.try_into().unwrap_or(i64::MAX)
}

/// A size from 0 to 2^31 - 1.
#[inline(always)]
pub fn dimension(name: &'static str, value: impl Into<i64>) -> Result<usize> {
    let value = value.into();
    require!((0..=i32::MAX.into()).contains(&value), "{name} = {value} is not from 0 to 2147483647");
    Ok(value as usize)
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

/// Whether all the values are below a power of two, in one comparison.
#[inline(always)]
pub fn below(limit: u64, values: [i64; 3]) -> bool {
    ((values[0] | values[1] | values[2]) as u64) < limit
}

/// The elements of a tensor with these sizes, if its bytes can be addressed.
pub fn tensor(name: &'static str, sizes: [usize; 4]) -> Result<usize> {
    let elements = sizes.into_iter().fold(1, usize::saturating_mul);
    require!((elements as u64) < MOST_ELEMENTS, "{name}, of sizes {sizes:?}, is too large to address");
    Ok(elements)
}

pub fn same_type(name: &'static str, given: Element, expected: Element) -> Result {
    require!(given == expected, "{name} holds {given:?}, and the layer's is {expected:?}");
    Ok(())
}

/// `count` matrices, `step` bytes apart, whose strides have been checked.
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

/// `count` elements, as numbers of any size. A slice must have no more.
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
