//! The format of prepared operators: CSR with a table of where each row crosses into each block of the depth.
//!
//! ```text
//! cuts[block][row]    the row's first entry in that block; one more block holds the rows' ends
//! indices, values     each row's entries in one piece, so that blocks can be joined for narrow panels
//! ```
//!
//! An index is the depth modulo 2^16, and no block crosses a multiple of that. An integer weight, less its zero point,
//! is stored as one i8 or as several at the same index.

use super::driver::{Product, Weights};
use super::rows::Rows;
use super::vector::INDEX_RANGE;
use crate::buffer::Buffer;
use crate::error::{Error, Result};
use crate::isa::tuning::{
    Costs, SPARSE_STRIP_ROWS, SPARSE_VECTORS, sparse_block_rows, sparse_panel_depth, sparse_panel_vectors,
};
use crate::isa::{Arithmetic, Float, Isa, Level, dispatch, with_integer_arithmetic};
use crate::matrix::{View, blocks, even_block_size};
use crate::threads::{Axis, Grid, Threads};
use std::ops::Range;

pub struct Compressed {
    rows: usize,
    depth: usize,
    block_depth: usize,
    float: bool,
    density: f32,
    cuts: Buffer<u32>,
    indices: Buffer<u16>,
    values: Buffer<u8>,
    /// For integers, the sum of each row.
    pub sums: Buffer<i32>,
}

/// A matrix of weights and, for integers, each row's zero point.
pub struct Uncompressed<'a> {
    pub view: View,
    pub rows: usize,
    pub depth: usize,
    pub zero_point: &'a dyn Fn(usize) -> i32,
}

impl Uncompressed<'_> {
    /// The elements that are not zero, and the entries that they take.
    ///
    /// # Safety
    /// The view has its sizes.
    pub unsafe fn count(&self) -> (usize, usize) {
        let (mut nonzeros, mut entries) = (0, 0);
        for row in 0..self.rows {
            // SAFETY: the caller's promise.
            unsafe {
                self.for_each_nonzero(row, 0..self.depth, |_, _, pieces| {
                    nonzeros += 1;
                    entries += pieces;
                })
            };
        }
        (nonzeros, entries)
    }

    /// Calls `visit` with the depth, the bits (f32, or i32) and the number of entries of each element that is not zero.
    ///
    /// # Safety
    /// The view has that part of the row.
    #[inline]
    unsafe fn for_each_nonzero(&self, row: usize, depth: Range<usize>, mut visit: impl FnMut(usize, u32, usize)) {
        let (float, zero_point) = (self.view.element.is_float(), (self.zero_point)(row));
        for step in depth {
            // SAFETY: the caller's promise.
            let bits = unsafe { self.view.starting_at(row, step).first_as_word() };
            match (bits as i32).saturating_sub(zero_point) {
                _ if float && bits << 1 != 0 => visit(step, bits, 1),
                value if !float && value != 0 => {
                    visit(step, value as u32, value.unsigned_abs().div_ceil(if value < 0 { 128 } else { 127 }) as usize)
                }
                _ => {}
            }
        }
    }
}

impl Compressed {
    /// # Safety
    /// The view has its sizes, neither of which is zero, and `entries` is its count.
    pub unsafe fn new(level: Level, weights: &Uncompressed, entries: usize) -> Result<Compressed> {
        fn widest_line<S: Isa>(_: S, float: bool, depth: usize) -> usize {
            S::BYTES * if float { sparse_panel_vectors::<S, Float>(depth) } else { SPARSE_VECTORS / 4 }
        }
        let Uncompressed { rows, depth, view, .. } = *weights;
        u32::try_from(entries).map_err(|_| Error::OutOfMemory)?;
        let (float, density) = (view.element.is_float(), entries as f32 / (rows * depth) as f32);
        let most = sparse_panel_depth(dispatch!(level, |isa| widest_line(isa, float, depth)), density, float);
        let block_depth = if depth > INDEX_RANGE { 1 << most.ilog2() } else { even_block_size(depth, most, 4) };
        let value_size = if float { 4 } else { 1 };
        let mut matrix = Compressed {
            rows,
            depth,
            block_depth,
            float,
            density,
            cuts: Buffer::zeroed((depth.div_ceil(block_depth) + 1) * rows)?,
            indices: Buffer::zeroed(entries)?,
            values: Buffer::zeroed(entries * value_size)?,
            sums: Buffer::zeroed(if float { 0 } else { rows })?,
        };
        let mut next = 0;
        for row in 0..rows {
            matrix.cuts[row] = next as u32;
            for (number, block) in blocks(0..depth, block_depth).enumerate() {
                let store = |step: usize, bits: u32, pieces: usize| {
                    matrix.indices[next..next + pieces].fill(step as u16);
                    if float {
                        matrix.values[4 * next..][..4].copy_from_slice(&bits.to_ne_bytes());
                    } else {
                        let mut left = bits as i32;
                        matrix.sums[row] = matrix.sums[row].wrapping_add(left);
                        for value in &mut matrix.values[next..next + pieces] {
                            *value = left.clamp(-128, 127) as u8;
                            left -= i32::from(*value as i8);
                        }
                    }
                    next += pieces;
                };
                // SAFETY: the caller's promise.
                unsafe { weights.for_each_nonzero(row, block, store) };
                matrix.cuts[(number + 1) * rows + row] = next as u32;
            }
        }
        Ok(matrix)
    }

    pub fn bytes(&self) -> usize {
        self.cuts.bytes() + self.indices.bytes() + self.values.bytes() + self.sums.bytes()
    }

    /// Computes `items` products of `rows` by `columns`, and names the path taken. `product` gives each one's first row
    /// in this matrix, and the rest of it.
    ///
    /// # Safety
    /// The matrix was made for this level. The products have these sizes, none zero, and their outputs overlap nothing.
    pub unsafe fn multiply<'a>(
        &self,
        level: Level,
        threads: &Threads,
        sizes: [usize; 3],
        product: &Products<'a>,
    ) -> Result<&'static str> {
        // SAFETY: the caller's promise.
        dispatch!(level, |isa| unsafe { self.multiply_on(isa, threads, sizes, product) })
    }

    /// # Safety
    /// As for `multiply`.
    unsafe fn multiply_on<S: Isa>(
        &self,
        isa: S,
        threads: &Threads,
        sizes: [usize; 3],
        product: &Products,
    ) -> Result<&'static str> {
        // SAFETY: the caller's promise.
        unsafe {
            if self.float {
                return self.multiply_with::<_, Float>(isa.base(), threads, sizes, product);
            }
            with_integer_arithmetic!(S, false, |A| self.multiply_with::<S, A>(isa, threads, sizes, product))
        }
    }

    /// # Safety
    /// As for `multiply`.
    unsafe fn multiply_with<S: Isa, A: Arithmetic>(
        &self,
        isa: S,
        threads: &Threads,
        [items, rows, columns]: [usize; 3],
        product: &Products,
    ) -> Result<&'static str> {
        let first = product(0).1;
        let costs =
            Costs::of::<S, A>([rows, self.depth, self.indices.len() / (self.rows / rows)], first.output.transposed);
        let by_vector = first.has_vectors() && costs.prefers_vectors(columns);
        let count = threads.count_for(items as f32 * costs.sparse(columns));
        // Panels are the same for any number of threads, since their width sets the order of summation.
        let panel = if by_vector { columns } else { Product::panel_columns::<S, A>(columns, self.depth) };
        let row_axis = Axis {
            total: rows,
            most: sparse_block_rows(if by_vector { 1 } else { panel }),
            unit: SPARSE_STRIP_ROWS,
            overhead: 0,
        };
        let grid = Grid::new(
            row_axis,
            Axis { total: columns, most: panel, unit: panel, overhead: (4.0 / self.density.max(0.01)) as usize },
            items,
            count,
        );
        threads.run(count, grid.tasks, |task, scratch| {
            let (item, rows, columns) = grid.task(task);
            let (first, product) = product(item);
            let weights = Part { matrix: self, first };
            // SAFETY: the caller's promise, and the tasks' parts are disjoint.
            unsafe {
                if by_vector {
                    product.run_vectors::<S, A>(isa, &weights, rows, columns, scratch);
                } else {
                    product.run::<S, A>(isa, &weights, rows, columns, scratch);
                }
            }
        })?;
        Ok(if by_vector { "sparse vectors" } else { "sparse panels" })
    }
}

type Products<'a> = dyn Fn(usize) -> (usize, Product<'a>) + Sync + 'a;

struct Part<'a> {
    matrix: &'a Compressed,
    first: usize,
}

impl Weights for Part<'_> {
    type Position = u32;

    fn density(&self) -> f32 {
        self.matrix.density
    }

    fn block_end(&self, start: usize, line_bytes: usize) -> usize {
        let Compressed { depth, block_depth, density, float, .. } = *self.matrix;
        let joined = (sparse_panel_depth(line_bytes, density, float) / block_depth).max(1);
        depth.min(start.saturating_add(joined * block_depth)).min((start + 1).next_multiple_of(INDEX_RANGE))
    }

    unsafe fn rows(&self, rows: Range<usize>, depth: Range<usize>) -> Rows<u32> {
        let matrix = self.matrix;
        let cuts =
            |at: usize| matrix.cuts[at.div_ceil(matrix.block_depth) * matrix.rows + self.first + rows.start..].as_ptr();
        Rows {
            ends: cuts(depth.end),
            origin: depth.start / INDEX_RANGE * INDEX_RANGE,
            scattered: depth.len() < matrix.depth,
            ..Rows::consecutive(
                rows.len(),
                cuts(depth.start),
                matrix.indices.as_ptr(),
                matrix.values.as_ptr(),
                matrix.indices.len(),
            )
        }
    }
}
