//! Scans of a caller's index arrays. They are plain loops, which the compiler vectorises for each ISA level.

use crate::isa::{AnyIsa, Isa, kernel, with_isa};
use crate::view::Unaligned;

/// Each entry's tap row, tap column and channel.
pub type TapArrays<'a> = [&'a [Unaligned<i16>]; 3];

/// Whether no element is less than the one before.
pub fn never_falls(isa: AnyIsa, array: &[Unaligned<i32>]) -> bool {
    with_isa!(isa, |isa| kernel!(isa, count_pairs(array, |before, after| after < before) == 0))
}

pub fn largest(isa: AnyIsa, array: &[Unaligned<u16>]) -> u16 {
    with_isa!(isa, |isa| kernel!(isa, array.iter().map(Unaligned::get).fold(0, u16::max)))
}

/// Returns the minimum and the maximum.
pub fn bounds(isa: AnyIsa, array: &[Unaligned<i16>]) -> [i16; 2] {
    let widen = |[least, most]: [i16; 2], value: i16| [least.min(value), most.max(value)];
    with_isa!(isa, |isa| kernel!(isa, array.iter().map(Unaligned::get).fold([i16::MAX, i16::MIN], widen)))
}

/// Computes each entry's row-major index, modulo 2^16, in a box with the given corner and sizes.
pub fn number_taps(isa: AnyIsa, arrays: TapArrays, corner: [i16; 3], sizes: [u16; 3], numbers: &mut [u16]) {
    with_isa!(isa, |isa| kernel!(isa, number(arrays, corner, sizes, numbers)))
}

/// Whether the indices strictly increase within each row. `starts` are the rows' first entries, in increasing order.
#[inline]
pub fn rows_rise(isa: AnyIsa, indices: &[Unaligned<u16>], starts: impl Iterator<Item = usize>) -> bool {
    // One pass over the whole array is much faster than one for each row. The rows are sorted if the only indices that
    // fail to increase are the first ones of rows.
    let (mut excused, mut previous) = (0, 0);
    for start in starts {
        if start > previous && start < indices.len() {
            excused += usize::from(indices[start].get() <= indices[start - 1].get());
        }
        previous = start;
    }
    count_stalls(isa, indices) == excused
}

fn count_stalls(isa: AnyIsa, indices: &[Unaligned<u16>]) -> usize {
    with_isa!(isa, |isa| kernel!(isa, count_pairs(indices, |before, after| after <= before)))
}

/// Counts the adjacent pairs that pass a test. It uses 16-bit counters, because they vectorise better.
#[inline(always)]
fn count_pairs<T: crate::view::Number>(array: &[Unaligned<T>], test: impl Fn(T, T) -> bool) -> usize {
    let mut total = 0;
    for block in crate::view::blocks(1..array.len(), u16::MAX.into()) {
        let mut count = 0u16;
        let before = &array[block.start - 1..block.end - 1];
        let after = &array[block];
        for index in 0..before.len().min(after.len()) {
            count = count.wrapping_add(test(before[index].get(), after[index].get()).into());
        }
        total += usize::from(count);
    }
    total
}

#[inline(always)]
fn number([rows, columns, channels]: TapArrays, corner: [i16; 3], sizes: [u16; 3], numbers: &mut [u16]) {
    let rows = &rows[..numbers.len()];
    let columns = &columns[..numbers.len()];
    let channels = &channels[..numbers.len()];
    for entry in 0..numbers.len() {
        let tap = (rows[entry].get().wrapping_sub(corner[0]) as u16).wrapping_mul(sizes[1]);
        let tap = tap.wrapping_add(columns[entry].get().wrapping_sub(corner[1]) as u16);
        numbers[entry] = tap.wrapping_mul(sizes[2]).wrapping_add(channels[entry].get().wrapping_sub(corner[2]) as u16);
    }
}
