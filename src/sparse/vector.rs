//! Sparse rows times a single dense line. The lanes run along each row's non-zeros, and gather their partners.

use super::driver::{Product, Weights};
use super::rows::{Position, Rows};
use crate::epilogue::Strip;
use crate::isa::{Arithmetic, Float, Isa, MAX_LANES, Pairs, kernel, prefetch};
use crate::matrix::Order;
use crate::pack::pack_rows;
use crate::scratch::Scratch;
use std::ops::Range;

/// How many lines an index can tell apart.
pub const INDEX_RANGE: usize = 1 << 16;

impl Product<'_> {
    /// Whether each column of the right operand is one vector in memory.
    pub fn has_vectors(&self) -> bool {
        self.right.in_place().is_some_and(|view| view.order == Order::AlongDepth)
    }

    /// Computes `rows` of `columns`, one column at a time.
    ///
    /// # Safety
    /// As for `run`, and the right operand `has_vectors`.
    pub unsafe fn run_vectors<S: Isa, A: Arithmetic>(
        &self,
        isa: S,
        weights: &impl Weights,
        rows: Range<usize>,
        columns: Range<usize>,
        scratch: Scratch,
    ) {
        // SAFETY: the caller's promise.
        unsafe {
            if const { A::FLOAT } {
                self.gather_columns::<_, Float>(isa.base(), weights, rows, columns, scratch);
            } else {
                self.gather_columns::<_, Pairs>(isa.base(), weights, rows, columns, scratch);
            }
        }
    }

    /// # Safety
    /// As for `run_vectors`.
    unsafe fn gather_columns<S: Isa, A: Arithmetic>(
        &self,
        isa: S,
        weights: &impl Weights,
        rows: Range<usize>,
        columns: Range<usize>,
        mut scratch: Scratch,
    ) {
        // A tail may gather through the next row's indices, whatever block those are of.
        let (sums, line) = (scratch.take::<u32>(rows.len()), scratch.take::<u32>(INDEX_RANGE).cast());
        for column in columns {
            // SAFETY: the caller's promise. No block is deeper than the line.
            unsafe {
                sums.write_bytes(0, rows.len());
                let mut depth = 0..0;
                while depth.end < self.depth {
                    depth = depth.end..weights.block_end(depth.end, 0);
                    let vector = self.right.view.starting_at(column, depth.start);
                    pack_rows::<S, A>(isa, vector, 1, depth.len(), self.right_offset, line, scratch.rest());
                    let mut row = rows.start;
                    while row < rows.end {
                        let entries = weights.rows(row..rows.end, depth.clone());
                        add_dot_products::<S, A, _>(isa, &entries, line, sums.add(row - rows.start));
                        row += entries.count;
                    }
                }
                self.output.swapped().write(isa, &Strip::plain(sums.cast(), 0, column..column + 1, rows.clone()));
            }
        }
    }
}

/// Adds each row's dot product with `line` to `sums`. The line holds f32, or i16 for i8 weights.
///
/// # Safety
/// Every entry's index is within the line, the rows' entries rise, and there is a sum for each row.
unsafe fn add_dot_products<S: Isa, A: Arithmetic, P: Position>(
    isa: S,
    rows: &Rows<P>,
    line: *const u8,
    sums: *mut u32,
) {
    kernel!(isa, {
        let rows = *rows;
        // SAFETY: the caller's promise.
        unsafe {
            let limit = rows.entries(rows.count - 1).1;
            for first in (0..rows.count).step_by(4) {
                let count = (rows.count - first).min(4);
                let mut products = [isa.zero(); 4];
                for row in 0..count {
                    products[row] = lane_products::<S, A, P>(isa, &rows, rows.entries(first + row), limit, line);
                }
                let totals = isa.sum_lanes::<A>(products);
                for row in 0..count {
                    *sums.add(first + row) = A::add_scalar(*sums.add(first + row), totals[row]);
                }
            }
        }
    })
}

/// # Safety
/// Entries up to `limit`, which is no less than `end`, exist and have partners in the line.
#[inline(always)]
unsafe fn lane_products<S: Isa, A: Arithmetic, P: Position>(
    isa: S,
    rows: &Rows<P>,
    (mut entry, end): (usize, usize),
    limit: usize,
    line: *const u8,
) -> S::Vector {
    let (span, size) = (S::LANES * A::GROUP, 4 / A::GROUP);
    let mut sum = isa.zero();
    // SAFETY: the caller's promise.
    unsafe {
        while entry + span <= end {
            prefetch(rows.values.wrapping_add(if A::FLOAT { 4 * entry } else { entry } + 1024));
            sum = A::mul_add(
                isa,
                sum,
                gather::<S, A, P>(isa, rows, entry, span, line),
                values::<S, A, P>(isa, rows, entry, span),
            );
            entry += span;
        }
        // Where it can, the tail reads on into the next row, which costs less than a loop of uncertain length.
        let bytes = (end - entry) * size;
        let (partners, weights) = if entry + span <= limit {
            (gather::<S, A, P>(isa, rows, entry, span, line), values::<S, A, P>(isa, rows, entry, span))
        } else {
            (gather::<S, A, P>(isa, rows, entry, end - entry, line), values::<S, A, P>(isa, rows, entry, end - entry))
        };
        A::mul_add(isa, sum, isa.keep_bytes(partners, bytes), isa.keep_bytes(weights, bytes))
    }
}

/// # Safety
/// `count` entries exist, at most a vector of them, and have partners in the line.
#[inline(always)]
unsafe fn gather<S: Isa, A: Arithmetic, P: Position>(
    isa: S,
    rows: &Rows<P>,
    entry: usize,
    count: usize,
    line: *const u8,
) -> S::Vector {
    let mut lanes = [0u32; MAX_LANES];
    // SAFETY: the caller's promise.
    unsafe {
        let mut four = 0;
        for position in 0..count {
            // Loads are what limits a gather, so whole vectors read their indices four at a time.
            if count < S::LANES * A::GROUP {
                four = rows.index(entry + position) as u64;
            } else if position % 4 == 0 {
                four = rows.indices.add(entry + position).cast::<u64>().read_unaligned();
            }
            let index = usize::from(four as u16);
            four >>= 16;
            if A::FLOAT {
                lanes[position] = line.cast::<u32>().add(index).read_unaligned();
            } else {
                *lanes.as_mut_ptr().cast::<u16>().add(position) = *line.cast::<u16>().add(index);
            }
        }
        isa.load(lanes.as_ptr())
    }
}

/// # Safety
/// `count` entries exist, at most a vector of them.
#[inline(always)]
unsafe fn values<S: Isa, A: Arithmetic, P: Position>(isa: S, rows: &Rows<P>, entry: usize, count: usize) -> S::Vector {
    // SAFETY: the caller's promise.
    unsafe {
        if A::FLOAT {
            return isa.load_up_to(rows.values.add(4 * entry), 4 * count);
        }
        let from = rows.values.add(entry);
        isa.widen_bytes_to_i16::<true>(if count == 2 * S::LANES {
            isa.load_part(from, 2)
        } else {
            isa.load_partial(from, count)
        })
    }
}
