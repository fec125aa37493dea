//! The scalar loop over compressed columns of i8, which has nothing to set up.

use crate::formats::csr::tuning::Work;
use crate::view::{Element, MatrixMut, blocks};
use std::mem::MaybeUninit;
use std::ops::Range;

/// Rows that share one scan of the columns, and one load of each entry.
const BAND: usize = 64;
const TOGETHER: usize = 4;

/// A rough time: a cycle for each multiply-add and each store, and some more to start each column that has entries.
pub fn cycles(Work { m, n, entries, .. }: Work) -> f32 {
    let filled = entries.min(n);
    m as f32 * (entries + filled + n / 8) as f32 + m.div_ceil(8) as f32 * (entries + 4 * filled) as f32 + 2.0 * n as f32
}

/// Sets or adds to a row-major i32 output. `entries` gives a column's entries, `locate` finds a row of the dense operand,
/// and `product` multiplies an entry by its partner in such a row.
#[inline]
pub fn multiply_singly<R: Copy>(
    (mut output, accumulate): (MatrixMut, bool),
    entries: impl Fn(usize) -> Range<usize>,
    locate: impl Fn(usize) -> R,
    product: impl Fn(&R, usize) -> i32,
) {
    assert!(output.row_major && output.element == Element::I32);
    let (columns, stride) = (output.columns, output.stride);
    for band in blocks(0..output.rows, BAND) {
        let first = output.as_mut_ptr().wrapping_add(band.start * stride).cast::<i32>();
        let mut rows = [MaybeUninit::uninit(); BAND];
        // SAFETY: only the band's rows and the output's columns are written, and those rows are located before use.
        unsafe {
            for row in 0..band.len() {
                rows[row].write(locate(band.start + row));
                if !accumulate {
                    first.byte_add(row * stride).cast::<u8>().write_bytes(0, 4 * columns);
                }
            }
            let rows = rows[..band.len()].assume_init_ref();
            if let [row] = rows {
                // Testing for empty columns would cost one row more than it saves.
                (0..columns).for_each(|at| add_column(&[*row], entries(at), &product, &mut (first.add(at), 0)));
                continue;
            }
            let (groups, rest) = rows.as_chunks::<TOGETHER>();
            for column in 0..columns {
                let (entries, mut to) = (entries(column), (first.add(column), stride));
                if !entries.is_empty() {
                    groups.iter().for_each(|rows| add_column(rows, entries.clone(), &product, &mut to));
                    rest.iter().for_each(|&row| add_column(&[row], entries.clone(), &product, &mut to));
                }
            }
        }
    }
}

/// Adds a column's entries for some rows, and moves `to`, an address and its stride in bytes, past them.
///
/// # Safety
/// `to` has those rows.
#[inline(always)]
unsafe fn add_column<R, const ROWS: usize>(
    rows: &[R; ROWS],
    entries: Range<usize>,
    product: &impl Fn(&R, usize) -> i32,
    to: &mut (*mut i32, usize),
) {
    let mut sums = [0i32; ROWS];
    for entry in entries {
        for row in 0..ROWS {
            sums[row] = sums[row].wrapping_add(product(&rows[row], entry));
        }
    }
    for sum in sums {
        // SAFETY: there is one step for each of the rows.
        unsafe { to.0.write_unaligned(to.0.read_unaligned().wrapping_add(sum)) };
        to.0 = to.0.wrapping_byte_add(to.1);
    }
}
