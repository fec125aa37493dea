//! The micro-kernels of tiny f32 products. The general micro-kernel's dispatch would take as long as their arithmetic,
//! so each MR and NR has a function of its own in a table.

use crate::isa::{Isa, in_register, kernel};
use crate::view::{Batch, Element, Unaligned, blocks};

const MOST_ROWS: usize = 8;
const MOST_VECTORS: usize = 4;
/// A larger product takes several calls, on so few items at a time that they stay in L1.
const ITEMS_AT_ONCE: usize = 4;

/// A batch of products in place. Each address comes with the bytes from one line to the next.
#[derive(Clone, Copy)]
struct TinyBatch {
    left: (*const u8, usize),
    right: (*const u8, usize),
    output: (*mut u8, usize),
    /// This is null if there is no bias.
    bias: *const u8,
    /// The bytes from one element of a left row to the next.
    step: usize,
    columns: usize,
    k: usize,
    /// The items, and the bytes from one to the next in each of the three matrices.
    items: (usize, [usize; 3]),
}

/// A micro-kernel for each number of rows, from 1.
type KernelsByMr = [unsafe fn(&TinyBatch); MOST_ROWS];

/// Returns the largest MR whose accumulators fit the registers beside so many vectors of the right operand.
const fn most_rows<S: Isa>(vectors: usize) -> usize {
    let fit = (S::REGISTERS - 1 - vectors) / vectors;
    if fit < MOST_ROWS { fit } else { MOST_ROWS }
}

pub struct Kernels {
    /// The base-2 logarithm of the lanes in a vector.
    log_lanes: u32,
    /// The largest MR for each number of vectors, from 1.
    most_rows: [usize; MOST_VECTORS],
    /// The first of each pair is for whole vectors, and the second for a last one that is short.
    by_vectors: [[KernelsByMr; 2]; MOST_VECTORS],
    /// The lanes of a narrow vector, and its micro-kernels. One whole vector of 256 bits beats half of a longer one.
    narrow: (usize, KernelsByMr),
}

impl Kernels {
    /// # Safety
    /// The result is used only on a CPU that has `S`.
    pub const unsafe fn of<S: Isa>() -> Kernels {
        macro_rules! by_rows {
            ($S:ty, $vectors:literal, $short:literal) => { by_rows!($S, $vectors, $short, 1 2 3 4 5 6 7 8) };
            ($S:ty, $vectors:literal, $short:literal, $($rows:literal)+) => { [$(multiply::<$S, $rows, $vectors, $short>),+] };
        }
        Kernels {
            log_lanes: S::LANES.ilog2(),
            most_rows: [most_rows::<S>(1), most_rows::<S>(2), most_rows::<S>(3), most_rows::<S>(4)],
            by_vectors: [
                [by_rows!(S, 1, false), by_rows!(S, 1, true)],
                [by_rows!(S, 2, false), by_rows!(S, 2, true)],
                [by_rows!(S, 3, false), by_rows!(S, 3, true)],
                [by_rows!(S, 4, false), by_rows!(S, 4, true)],
            ],
            narrow: (S::Narrow::LANES, by_rows!(S::Narrow, 1, false)),
        }
    }

    /// Returns the micro-kernels for so many columns and their largest MR, or None if the columns are too many.
    #[inline(always)]
    fn for_columns(&self, columns: usize) -> Option<(&KernelsByMr, usize)> {
        if columns == self.narrow.0 {
            return Some((&self.narrow.1, MOST_ROWS));
        }
        let last = (columns - 1) >> self.log_lanes;
        let is_short = columns.trailing_zeros() < self.log_lanes;
        Some((&self.by_vectors.get(last)?[usize::from(is_short)], self.most_rows[last]))
    }

    /// `outputs = left * transpose(right) + bias`, where `right` is column-major. No size is zero.
    #[inline(always)]
    pub fn multiply(&self, left: &Batch, right: &Batch, bias: &[Unaligned<u32>], mut outputs: Batch<true>) {
        let items = outputs.count();
        let rows = outputs.rows;
        let columns = outputs.columns;
        let k = left.columns;
        assert!([left.element, right.element, outputs.element] == [Element::F32; 3]);
        assert!(outputs.row_major && !right.row_major && (bias.is_empty() || bias.len() == columns));
        assert!(left.count() == items && left.rows == rows && right.count() == items && right.rows == columns);
        assert!(right.columns == k && rows > 0 && columns > 0 && k > 0);
        let [row_stride, step] = if left.row_major { [left.stride, 4] } else { [4, left.stride] };
        let operands = TinyBatch {
            left: (left.item(0).as_ptr(), row_stride),
            right: (right.item(0).as_ptr(), right.stride),
            output: (outputs.item_mut(0).as_mut_ptr(), outputs.stride),
            bias: if bias.is_empty() { std::ptr::null() } else { bias.as_ptr().cast() },
            step,
            columns,
            k,
            items: (items, [left.step(), right.step(), outputs.step()]),
        };
        // SAFETY: the batches have these sizes, and the micro-kernel is the one for them.
        unsafe {
            match self.for_columns(columns) {
                Some((by_rows, most_rows)) if rows <= most_rows => by_rows[rows - 1](&operands),
                _ => self.multiply_in_blocks(&operands, rows),
            }
        }
    }

    /// # Safety
    /// The operands have so many rows, and no size is zero.
    #[inline(never)]
    unsafe fn multiply_in_blocks(&self, all: &TinyBatch, rows: usize) {
        let TinyBatch { left, right, output, bias, items: (items, steps), .. } = *all;
        let vectors = ((all.columns - 1) >> self.log_lanes) + 1;
        // A block of four vectors may have too small an MR to reuse its loads well. A last block of one vector is
        // avoided, because it would use each broadcast only once.
        let width = match vectors {
            _ if rows <= self.most_rows[3] || self.most_rows[3] >= 6 => 4,
            _ if vectors % 3 == 1 => 2,
            _ => 3,
        };
        for items in blocks(0..items, ITEMS_AT_ONCE) {
            let [left_at, right_at, output_at] = steps.map(|step| items.start * step);
            for columns in blocks(0..all.columns, width << self.log_lanes) {
                let (by_rows, most_rows) =
                    self.for_columns(columns.len()).expect("the block is no wider than the table");
                let across = 4 * columns.start;
                let mut top = 0;
                while top < rows {
                    // The last two blocks share their rows evenly.
                    let rest = rows - top;
                    let height = if rest <= most_rows { rest } else { most_rows.min(rest.div_ceil(2)) };
                    let block = TinyBatch {
                        left: (left.0.wrapping_add(left_at + top * left.1), left.1),
                        right: (right.0.wrapping_add(right_at + across), right.1),
                        output: (output.0.wrapping_add(output_at + top * output.1 + across), output.1),
                        bias: if bias.is_null() { bias } else { bias.wrapping_add(across) },
                        columns: columns.len(),
                        items: (items.len(), steps),
                        ..*all
                    };
                    // SAFETY: these items, rows and columns are among the operands'.
                    unsafe { by_rows[height - 1](&block) };
                    top += height;
                }
            }
        }
    }
}

/// # Safety
/// The CPU has `S`. The operands have `ROWS` rows, some items and some K. They have `VECTORS` vectors of columns, of
/// which the last is short if `SHORT`.
unsafe fn multiply<S: Isa, const ROWS: usize, const VECTORS: usize, const SHORT: bool>(operands: &TinyBatch) {
    if const { ROWS > most_rows::<S>(VECTORS) } {
        unreachable!("so many rows do not fit the registers");
    }
    // SAFETY: the CPU has `S`, and only those rows and columns and that K are touched.
    unsafe {
        let isa = S::assume();
        kernel!(isa, {
            let TinyBatch { mut left, mut right, mut output, bias, step, columns, k, items: (items, steps) } =
                *operands;
            let mut bytes = [S::BYTES; VECTORS];
            if SHORT {
                bytes[VECTORS - 1] = 4 * (columns % S::LANES);
            }
            std::hint::assert_unchecked(items > 0 && k > 0);
            for _ in 0..items {
                let mut sums = [[isa.zero(); VECTORS]; ROWS];
                let mut rows = [left.0; ROWS];
                for row in 1..ROWS {
                    rows[row] = in_register(rows[row - 1].wrapping_add(left.1));
                }
                let mut from = right.0;
                let mut offset = 0;
                let mut to = output.0;
                for _ in 0..k {
                    let mut line = [isa.zero(); VECTORS];
                    for vector in 0..VECTORS {
                        line[vector] = isa.load_up_to(from.add(vector * S::BYTES), bytes[vector]);
                    }
                    for row in 0..ROWS {
                        let element = isa.splat(rows[row].add(offset).cast::<u32>().read_unaligned());
                        for vector in 0..VECTORS {
                            sums[row][vector] = isa.pin(isa.mul_add_f32(sums[row][vector], line[vector], element));
                        }
                    }
                    (from, offset) = (from.wrapping_add(right.1), offset + step);
                }
                for vector in 0..if bias.is_null() { 0 } else { VECTORS } {
                    let bias = isa.load_up_to(bias.add(vector * S::BYTES), bytes[vector]);
                    for row in 0..ROWS {
                        sums[row][vector] = isa.add_f32(sums[row][vector], bias);
                    }
                }
                for row in 0..ROWS {
                    for vector in 0..VECTORS {
                        isa.store_up_to(to.add(vector * S::BYTES), sums[row][vector], bytes[vector]);
                    }
                    to = to.wrapping_add(output.1);
                }
                (left.0, right.0) = (left.0.wrapping_add(steps[0]), right.0.wrapping_add(steps[1]));
                output.0 = output.0.wrapping_add(steps[2]);
            }
        })
    }
}
