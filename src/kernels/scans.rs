//! Passes over a caller's index arrays. They are plain loops, which the compiler vectorises for each level.

use crate::isa::{Isa, kernel};
use crate::view::Unaligned;

/// Each entry's tap row, tap column and channel.
pub type TapArrays<'a> = [&'a [Unaligned<i16>]; 3];

pub struct Scans {
    /// Whether no element is less than the one before.
    pub never_falls: fn(&[Unaligned<i32>]) -> bool,
    pub largest: fn(&[Unaligned<u16>]) -> u16,
    /// The least and the greatest.
    pub bounds: fn(&[Unaligned<i16>]) -> [i16; 2],
    /// Numbers each entry's place in a box with that corner and those sizes, modulo 2^16.
    pub number_taps: fn(TapArrays, [i16; 3], [u16; 3], &mut [u16]),
    count_stalls: fn(&[Unaligned<u16>]) -> usize,
}

impl Scans {
    /// # Safety
    /// The result is used only on a CPU that has `S`.
    pub(super) const unsafe fn of<S: Isa>() -> Scans {
        // SAFETY: these run only through the result, and so on a CPU that has `S`.
        unsafe {
            Scans {
                never_falls: |array| kernel!(S::assume(), count_pairs(array, |before, after| after < before) == 0),
                largest: |array| kernel!(S::assume(), array.iter().map(Unaligned::get).fold(0, u16::max)),
                bounds: |array| {
                    let widen = |[least, most]: [i16; 2], value: i16| [least.min(value), most.max(value)];
                    kernel!(S::assume(), array.iter().map(Unaligned::get).fold([i16::MAX, i16::MIN], widen))
                },
                number_taps: |arrays, corner, sizes, numbers| {
                    kernel!(S::assume(), number(arrays, corner, sizes, numbers))
                },
                count_stalls: |array| kernel!(S::assume(), count_pairs(array, |before, after| after <= before)),
            }
        }
    }

    /// Whether the indices rise within each row. `starts` are the rows' first entries, in rising order.
    #[inline]
    pub fn rows_rise(&self, indices: &[Unaligned<u16>], starts: impl Iterator<Item = usize>) -> bool {
        // One pass over all is much quicker than one for each row. Only a row's first index may fail to rise.
        let (mut excused, mut previous) = (0, 0);
        for start in starts {
            if start > previous && start < indices.len() {
                excused += usize::from(indices[start].get() <= indices[start - 1].get());
            }
            previous = start;
        }
        (self.count_stalls)(indices) == excused
    }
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
