//! Passes over a caller's index arrays. They are plain loops, which the compiler vectorises for each level.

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

/// The least element and the greatest.
pub fn bounds(isa: AnyIsa, array: &[Unaligned<i16>]) -> [i16; 2] {
    let widen = |[least, most]: [i16; 2], value: i16| [least.min(value), most.max(value)];
    with_isa!(isa, |isa| kernel!(isa, array.iter().map(Unaligned::get).fold([i16::MAX, i16::MIN], widen)))
}

/// Numbers each entry's place in a box with that corner and those sizes, modulo 2^16.
pub fn number_taps(isa: AnyIsa, arrays: TapArrays, corner: [i16; 3], sizes: [u16; 3], numbers: &mut [u16]) {
    with_isa!(isa, |isa| kernel!(isa, number(arrays, corner, sizes, numbers)))
}

/// Whether the indices rise within each row. `starts` are the rows' first entries, in rising order.
#[inline]
pub fn rows_rise(isa: AnyIsa, indices: &[Unaligned<u16>], starts: impl Iterator<Item = usize>) -> bool {
    // One pass over all is much quicker than one for each row. Only a row's first index may fail to rise.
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

/// How many pairs of neighbours pass a test. Short counters fill a vector better.
#[inline(always)]
fn count_pairs<T: crate::view::Number>(array: &[Unaligned<T>], test: impl Fn(T, T) -> bool) -> usize {
    let mut total = 0;
    for block in crate::view::blocks(1..array.len(), u16::MAX.into()) {
        let (mut count, before, after) = (0u16, &array[block.start - 1..block.end - 1], &array[block]);
        for index in 0..before.len().min(after.len()) {
            count = count.wrapping_add(test(before[index].get(), after[index].get()).into());
        }
        total += usize::from(count);
    }
    total
}

#[inline(always)]
fn number([rows, columns, channels]: TapArrays, corner: [i16; 3], sizes: [u16; 3], numbers: &mut [u16]) {
    let (rows, columns, channels) = (&rows[..numbers.len()], &columns[..numbers.len()], &channels[..numbers.len()]);
    for entry in 0..numbers.len() {
        let tap = (rows[entry].get().wrapping_sub(corner[0]) as u16).wrapping_mul(sizes[1]);
        let tap = tap.wrapping_add(columns[entry].get().wrapping_sub(corner[1]) as u16);
        numbers[entry] = tap.wrapping_mul(sizes[2]).wrapping_add(channels[entry].get().wrapping_sub(corner[2]) as u16);
    }
}
