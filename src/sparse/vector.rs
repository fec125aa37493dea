//! Sparse rows times a single dense line. The lanes run along each row's non-zeros, and gather their partners or, where
//! those lie close together, look them up in registers.

use super::driver::{Product, Weights};
use super::rows::{Position, Rows};
use crate::epilogue::{Edge, Strip};
use crate::isa::tuning::looks_up_partners;
use crate::isa::{Arithmetic, Float, Isa, MAX_LANES, Pairs, Quads, kernel, prefetch};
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
            // Single loads gain nothing from a wide vector, and would fill more of it in vain at the end of each row.
            if const { A::FLOAT } {
                self.gather_columns::<_, Float>(isa.narrow(), weights, rows, columns, scratch);
            } else if const { S::TABLE_BYTES > 0 } && looks_up_partners::<S>(self.depth, weights.density()) {
                self.gather_columns::<_, Pairs>(isa, weights, rows, columns, scratch);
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
        let (sums, shift) = (scratch.take::<u32>(rows.len()), Pairs::vector_shift::<S>(self.right.view.element));
        for column in columns {
            // SAFETY: the caller's promise. No block is deeper than the line.
            unsafe {
                sums.write_bytes(0, rows.len());
                let mut depth = 0..0;
                while depth.end < self.depth {
                    depth = depth.end..weights.block_end(depth.end, 0);
                    let vector = self.right.view.starting_at(column, depth.start);
                    pack_rows::<S, A>(isa, vector, 1, depth.len(), shift, elements, scratch.rest());
                    if const { S::TABLE_BYTES > 0 } {
                        pack_rows::<S, Quads<false>>(isa, vector, 1, depth.len(), shift, bytes, scratch.rest());
                    }
                    let mut row = rows.start;
                    while row < rows.end {
                        let entries = weights.rows(row..rows.end, depth.clone());
                        let dots = Dots { isa, rows: entries, elements, bytes };
                        kernel!(isa, dots.add::<A>(sums.add(row - rows.start)));
                        row += entries.count;
                    }
                }
                let line = Edge { offset: (self.right_offset - shift).into(), ..Edge::plain(column..column + 1) };
                let rows = Edge { sums: self.row_sums.wrapping_add(rows.start), ..Edge::plain(rows.clone()) };
                let strip = Strip {
                    data: sums.cast(),
                    stride: 0,
                    rows: line,
                    columns: rows,
                    depth: self.depth,
                    converted: false,
                };
                self.output.swapped().write(isa, &strip);
            }
        }
    }
}

/// The dot products of some rows with the line.
#[derive(Clone, Copy)]
struct Dots<S, P> {
    isa: S,
    rows: Rows<P>,
    /// The line as f32, or as u8 that were widened to 16 bits.
    elements: *const u8,
    /// For an ISA with a table, the line as u8.
    bytes: *const u8,
}

impl<S: Isa, P: Position> Dots<S, P> {
    /// # Safety
    /// Every entry's index is within the line, the rows' entries rise, and there is a sum for each row.
    #[inline(always)]
    unsafe fn add<A: Arithmetic>(self, sums: *mut u32) {
        let Dots { isa, rows, .. } = self;
        // SAFETY: the caller's promise.
        unsafe {
            let limit = rows.entries(rows.count - 1).1;
            for first in (0..rows.count).step_by(4) {
                let count = (rows.count - first).min(4);
                let mut products = [isa.zero(); 4];
                for row in 0..count {
                    products[row] = self.lane_products::<A>(rows.entries(first + row), limit);
                }
                let totals = isa.sum_lanes::<A>(products);
                for row in 0..count {
                    *sums.add(first + row) = A::add_scalar(*sums.add(first + row), totals[row]);
                }
            }
        }
    }

    /// # Safety
    /// Entries up to `limit`, which is no less than `end`, exist and have partners in the line.
    #[inline(always)]
    unsafe fn lane_products<A: Arithmetic>(&self, (mut entry, end): (usize, usize), limit: usize) -> S::Vector {
        let (Dots { isa, rows, .. }, span, value_size) = (*self, S::LANES * A::GROUP, if A::FLOAT { 4 } else { 1 });
        let mut sum = isa.zero();
        // SAFETY: the caller's promise.
        unsafe {
            while entry + span < end {
                prefetch(rows.indices.wrapping_add(entry + 512));
                prefetch(rows.values.wrapping_add(entry * value_size + 1024));
                sum = self.add_vector::<A, true>(sum, entry, span);
                entry += span;
            }
            // Where it can, the tail reads on into the next row, which costs less than a loop of uncertain length.
            if entry + span <= limit {
                return self.add_vector::<A, false>(sum, entry, end - entry);
            }
            let mut lanes = [0; MAX_LANES];
            for position in 0..end - entry {
                self.copy_partner::<A>(rows.index(entry + position), &mut lanes, position);
            }
            let values = isa.load_up_to(rows.values.add(entry * value_size), (end - entry) * value_size);
            let weights = if A::FLOAT { values } else { isa.widen_bytes_to_i16::<true>(values) };
            A::mul_add_across(isa, sum, isa.load(lanes.as_ptr()), weights)
        }
    }

    /// Adds the first `count` of a vector of entries, which is all of them if `WHOLE`.
    ///
    /// # Safety
    /// The whole vector exists, and has partners in the line.
    #[inline(always)]
    unsafe fn add_vector<A: Arithmetic, const WHOLE: bool>(
        &self,
        sum: S::Vector,
        entry: usize,
        count: usize,
    ) -> S::Vector {
        let (Dots { isa, rows, .. }, span) = (*self, S::LANES * A::GROUP);
        macro_rules! counted {
            ($vector:expr) => {
                if WHOLE { $vector } else { isa.keep_bytes($vector, count * 4 / A::GROUP) }
            };
        }
        // SAFETY: the caller's promise. Indices that are looked up are below half of `INDEX_RANGE`, so none wraps into
        // the table.
        unsafe {
            if const { S::TABLE_BYTES > 0 } {
                let first = rows.index(entry) / S::BYTES * S::BYTES;
                let positions =
                    isa.add_i16(isa.load(rows.indices.add(entry)), isa.splat_u16(first.wrapping_neg() as u16));
                if isa.at_least_u16(positions, S::TABLE_BYTES as u16).trailing_zeros() as usize >= count {
                    let weights = counted!(isa.widen_bytes_to_i16::<false>(isa.load_part(rows.values.add(entry), 2)));
                    return isa.dot_looked_up(sum, self.bytes.add(first), positions, weights);
                }
            }
            // Loads are what limits a gather, so the indices are read four at a time. Short loops are reliably unrolled.
            let mut lanes = [0; MAX_LANES];
            for quad in 0..span / 4 {
                let indices = rows.four_indices(entry + 4 * quad);
                for step in 0..4 {
                    self.copy_partner::<A>(indices.get(step), &mut lanes, 4 * quad + step);
                }
            }
            let partners = counted!(isa.load(lanes.as_ptr()));
            // Either factor of a float may be infinite, so both are cleared.
            let weights = match A::FLOAT {
                true => counted!(isa.load(rows.values.add(4 * entry))),
                false => isa.widen_bytes_to_i16::<true>(isa.load_part(rows.values.add(entry), 2)),
            };
            A::mul_add_across(isa, sum, partners, weights)
        }
    }

    /// # Safety
    /// The line has the index, and the lanes have room for an element at the position.
    #[inline(always)]
    unsafe fn copy_partner<A: Arithmetic>(&self, index: usize, lanes: &mut [u32; MAX_LANES], position: usize) {
        // SAFETY: the caller's promise.
        unsafe {
            if A::FLOAT {
                *lanes.as_mut_ptr().add(position) = *self.elements.cast::<u32>().add(index);
            } else {
                *lanes.as_mut_ptr().cast::<u16>().add(position) = *self.elements.cast::<u16>().add(index);
            }
        }
    }
}
