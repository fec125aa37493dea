//! Sparse rows times a single dense line. The lanes run along each row's non-zeros, and gather their partners.

use super::driver::{Product, Weights};
use super::rows::{Position, Rows};
use crate::epilogue::Strip;
use crate::isa::tuning::looks_up_partners;
use crate::isa::{Arithmetic, Float, Isa, MAX_LANES, Pairs, Quads, kernel, prefetch};
use crate::matrix::{Element, Order};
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
            // Single loads gain nothing from a wide vector, and would fill more of it in vain at the end of each row.
            if const { A::FLOAT } {
                self.gather_columns::<_, Float>(isa.narrow(), weights, rows, columns, scratch);
            } else if const { S::TABLE_BYTES > 0 } && looks_up_partners::<S>(self.depth, weights.density()) {
                self.gather_columns::<_, Pairs>(isa.base(), weights, rows, columns, scratch);
            } else {
                self.gather_columns::<_, Pairs>(isa.narrow(), weights, rows, columns, scratch);
            }
        }
    }

    /// # Safety
    /// As for `run_vectors`. If the ISA has a table, the depth is less than half of `INDEX_RANGE`.
    unsafe fn gather_columns<S: Isa, A: Arithmetic>(
        &self,
        isa: S,
        weights: &impl Weights,
        rows: Range<usize>,
        columns: Range<usize>,
        mut scratch: Scratch,
    ) {
        // A tail may gather through the next row's indices, whatever block those are of.
        let (elements, bytes) = (scratch.take::<u32>(INDEX_RANGE).cast(), scratch.take::<u8>(INDEX_RANGE));
        let sums = scratch.take::<u32>(rows.len());
        let to_unsigned = if self.right.view.element == Element::I8 { 128 } else { 0 };
        let line = Line { elements, bytes, offset: (self.right_offset - to_unsigned) as u16 };
        for column in columns {
            // SAFETY: the caller's promise. No block is deeper than the line.
            unsafe {
                sums.write_bytes(0, rows.len());
                let mut depth = 0..0;
                while depth.end < self.depth {
                    depth = depth.end..weights.block_end(depth.end, 0);
                    let vector = self.right.view.starting_at(column, depth.start);
                    pack_rows::<S, A>(isa, vector, 1, depth.len(), self.right_offset, elements, scratch.rest());
                    if const { S::TABLE_BYTES > 0 } {
                        pack_rows::<S, Quads<false>>(isa, vector, 1, depth.len(), to_unsigned, bytes, scratch.rest());
                    }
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

/// The dense line.
#[derive(Clone, Copy)]
struct Line {
    /// f32, or i16 for i8 weights.
    elements: *const u8,
    /// For an ISA with a table, the same as u8, each `offset` too small.
    bytes: *const u8,
    offset: u16,
}

impl Line {
    /// # Safety
    /// The line has the index, and the lanes have room for an element at the position.
    #[inline(always)]
    unsafe fn copy<A: Arithmetic>(&self, index: u16, lanes: &mut [u32; MAX_LANES], position: usize) {
        // SAFETY: the caller's promise.
        unsafe {
            if A::FLOAT {
                *lanes.as_mut_ptr().add(position) = *self.elements.cast::<u32>().add(index.into());
            } else {
                *lanes.as_mut_ptr().cast::<u16>().add(position) = *self.elements.cast::<u16>().add(index.into());
            }
        }
    }
}

/// Adds each row's dot product with `line` to `sums`.
///
/// # Safety
/// Every entry's index is within the line, the rows' entries rise, and there is a sum for each row.
unsafe fn add_dot_products<S: Isa, A: Arithmetic, P: Position>(isa: S, rows: &Rows<P>, line: Line, sums: *mut u32) {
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
    line: Line,
) -> S::Vector {
    let (span, size) = (S::LANES * A::GROUP, 4 / A::GROUP);
    let mut sum = isa.zero();
    // SAFETY: the caller's promise.
    unsafe {
        while entry + span <= end {
            prefetch(rows.indices.wrapping_add(entry + 512));
            prefetch(rows.values.wrapping_add(if A::FLOAT { 4 * entry } else { entry } + 1024));
            sum = A::mul_add(
                isa,
                sum,
                partners::<S, A, P>(isa, rows, entry, S::BYTES, line),
                values::<S, A, P>(isa, rows, entry, span),
            );
            entry += span;
        }
        // Where it can, the tail reads on into the next row, which costs less than a loop of uncertain length.
        let bytes = (end - entry) * size;
        let (partners, weights) = if entry + span <= limit {
            (partners::<S, A, P>(isa, rows, entry, bytes, line), values::<S, A, P>(isa, rows, entry, span))
        } else {
            let mut lanes = [0; MAX_LANES];
            for position in 0..end - entry {
                line.copy::<A>(rows.index(entry + position) as u16, &mut lanes, position);
            }
            (isa.load(lanes.as_ptr()), values::<S, A, P>(isa, rows, entry, end - entry))
        };
        A::mul_add(isa, sum, isa.keep_bytes(partners, bytes), isa.keep_bytes(weights, bytes))
    }
}

/// A vector of partners, of which the first `bytes` matter.
///
/// # Safety
/// A vector of entries exists, and they have partners in the line.
#[inline(always)]
unsafe fn partners<S: Isa, A: Arithmetic, P: Position>(
    isa: S,
    rows: &Rows<P>,
    entry: usize,
    bytes: usize,
    line: Line,
) -> S::Vector {
    // SAFETY: the caller's promise. Indices that are looked up are below half of `INDEX_RANGE`, so none wraps into
    // the table.
    unsafe {
        if const { S::TABLE_BYTES > 0 } {
            let first = rows.index(entry) / S::BYTES * S::BYTES;
            let positions = isa.add_i16(isa.load(rows.indices.add(entry)), isa.splat_u16(first.wrapping_neg() as u16));
            let outside = isa.at_least_u16(positions, S::TABLE_BYTES as u16);
            if outside.trailing_zeros() as usize >= bytes / 2 {
                let found = isa.look_up_bytes(line.bytes.add(first), positions);
                return isa.add_i16(found, isa.splat_u16(line.offset));
            }
        }
        // Loads are what limits a gather, so the indices are read four at a time. Short loops are reliably unrolled.
        let mut lanes = [0; MAX_LANES];
        for quad in 0..S::LANES * A::GROUP / 4 {
            let indices = rows.indices.add(entry + 4 * quad).cast::<u64>().read_unaligned();
            for step in 0..4 {
                line.copy::<A>((indices >> (16 * step)) as u16, &mut lanes, 4 * quad + step);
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
