//! The scalar loop over CSC columns of i8. It needs no set-up, so it wins on nearly empty matrices.

use crate::formats::csr::tuning::Work;
use crate::view::{Element, MatrixMut, blocks};
use std::mem::MaybeUninit;
use std::ops::Range;

/// The rows that share one scan of the columns.
const MC: usize = 64;
/// The rows that share one load of each entry.
const MR: usize = 4;

/// Estimates the cycles: one for each multiply-add and each store, and a few to start each column that has entries.
pub fn cycles(Work { m, n, entries, .. }: Work) -> f32 {
    let filled = entries.min(n);
    m as f32 * (entries + filled + n / 8) as f32 + m.div_ceil(8) as f32 * (entries + 4 * filled) as f32 + 2.0 * n as f32
}

/// Sets a row-major i32 output, or adds to it. `entries` returns a column's entries, `locate` finds a row of the dense
/// operand, and `product` multiplies an entry by its element of such a row.
#[inline]
pub fn multiply_scalar<R: Copy>(
    (mut output, accumulate): (MatrixMut, bool),
    entries: impl Fn(usize) -> Range<usize>,
    locate: impl Fn(usize) -> R,
    product: impl Fn(&R, usize) -> i32,
) {
    assert!(output.row_major && output.element == Element::I32);
    let (columns, stride) = (output.columns, output.stride);
    for block in blocks(0..output.rows, MC) {
        let first = output.as_mut_ptr().wrapping_add(block.start * stride).cast::<i32>();
        let mut rows = [MaybeUninit::uninit(); MC];
        // SAFETY: only the block's rows and the output's columns are written, and each of `rows` is initialised before
        // use.
        unsafe {
            for row in 0..block.len() {
                rows[row].write(locate(block.start + row));
                if !accumulate {
                    first.byte_add(row * stride).cast::<u8>().write_bytes(0, 4 * columns);
                }
            }
            let rows = rows[..block.len()].assume_init_ref();
            if let [row] = rows {
                // For a single row, testing for empty columns would cost more than it saves.
                (0..columns).for_each(|at| add_column(&[*row], entries(at), &product, &mut (first.add(at), 0)));
                continue;
            }
            let (groups, rest) = rows.as_chunks::<MR>();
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

/// Adds one column's products to `ROWS` outputs, and advances `to` past them. `to` is an address and a stride in bytes.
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
