//! The sparse engine's loop nest. Where there are too few columns for its tile, each is a vector to gather from.
//!
//! ```text
//! for each panel of columns            as wide as the tile
//!   for each block of the depth        packed into lines; the format chooses how deep
//!     for each strip of rows           unfinished sums wait in scratch
//! ```

use super::tasks::{Axis, Part};
use super::tuning::{
    COLLIDING_STRIP_ROWS, Costs, SPARSE_STRIP_ROWS, fewest_uses_to_pack, looks_up_partners, sparse_block_rows,
    sparse_panel_columns,
};
use super::{Operand, Outputs, Path};
use crate::error::Result;
use crate::kernels::Kernels;
use crate::kernels::output::{Edge, Output, Strip, lines_collide};
use crate::kernels::sparse::{Line, Rows, Sparse, Tile};
use crate::os::{Scratch, Threads};
use crate::view::{Element, Layout, Matrix, MatrixMut, blocks, part_if_any, shifted};
use std::ops::Range;

/// A sparse format, as the engine walks it.
pub trait Weights {
    /// The share of elements that are stored.
    fn density(&self) -> f32;

    /// The end of the depth block that begins at `start`, given the bytes in a line. With no bytes, the block is as deep
    /// as the format allows, and its indices start from 0.
    fn block_end(&self, start: usize, line_bytes: usize) -> usize;

    /// The entries within `depth` of the first of `rows`: at least one row, and at most all.
    ///
    /// # Safety
    /// `depth` is a block. Since the last that began at 0, each before it has gone through a kernel for these rows.
    unsafe fn rows(&self, rows: Range<usize>, depth: Range<usize>) -> Rows<'_>;
}

/// The dense operand, and what is known of the weights' rows. The depth is not zero.
#[derive(Clone, Copy)]
pub struct Product<'a> {
    pub kernels: &'a Kernels,
    pub depth: usize,
    pub right: Operand<'a>,
    /// Added to each integer of the right operand.
    pub right_offset: i32,
    /// The sum of each of the output's rows of weights. May be empty if the right operand has no offset once packed.
    pub row_sums: &'a [i32],
}

/// Computes the outputs, whose rows are channels. `product` gives each item's, with the row sums of all the weights.
pub fn multiply<'a>(
    threads: &Threads,
    (weights, costs): (&(dyn Weights + Sync), &Costs),
    product: &(dyn Fn(usize) -> Product<'a> + Sync),
    outputs: Outputs,
) -> Result<Path> {
    let (first, groups, channels, pixels) =
        (product(0), outputs.groups, outputs.matrices.rows, outputs.matrices.columns);
    let by_vector = first.right.in_place().is_some_and(|matrix| matrix.row_major) && costs.prefers_vectors(pixels);
    // Panels are the same for any number of threads, since their width sets the order of summation.
    let panel = if by_vector { pixels } else { sparse_panel_columns(first.sparse(), pixels, first.depth) };
    let rows =
        Axis { most: sparse_block_rows(if by_vector { 1 } else { panel }), unit: SPARSE_STRIP_ROWS, overhead: 0 };
    let columns = Axis { most: panel, unit: panel, overhead: (4.0 / weights.density().max(0.01)) as usize };
    let cycles = outputs.matrices.count() as f32 * costs.sparse(pixels);
    outputs.share(threads, cycles, [rows, columns], &|Part { item, rows, columns, output }, scratch| {
        let (product, rows) = (product(item), shifted(&rows, item % groups * channels));
        let product = Product { row_sums: part_if_any(product.row_sums, rows.clone()), ..product };
        if by_vector {
            product.multiply_vectors(weights, [rows, columns], output, scratch);
        } else {
            product.multiply_panel(weights, [rows, columns], output, scratch);
        }
    })?;
    Ok(if by_vector { "sparse vectors" } else { "sparse panels" })
}

impl Product<'_> {
    fn sparse(&self) -> &Sparse {
        self.kernels.sparse(self.right.element().is_float())
    }

    /// Computes `rows` of one panel of `columns`. With several depth blocks, there are at most `sparse_block_rows`.
    pub fn multiply_panel(
        &self,
        weights: &dyn Weights,
        [rows, columns]: [Range<usize>; 2],
        mut output: Output,
        mut scratch: Scratch,
    ) {
        let (width, element, narrow) = (columns.len(), self.right.element(), &self.kernels.narrow_sparse_floats);
        // Shorter lines take less of L1.
        let sparse = if element.is_float() && width <= narrow.words.lanes() { narrow } else { self.sparse() };
        let (line_bytes, stride) = (sparse.line_bytes(width), sparse.words.padded(width));
        let offset = self.right_offset - sparse.words.vector_shift(element);
        let is_direct = offset == 0 && output.takes_raw_sums();

        let (uses, block_depth) = (rows.len() as f32 * weights.density(), weights.block_end(0, line_bytes));
        let panel = self.right.in_place().map(|matrix| matrix.block(columns.clone(), 0..self.depth));
        let distant = panel.filter(|panel| !panel.row_major);
        let in_place = distant
            .filter(|panel| sparse.reads_in_place(panel) && uses < fewest_uses_to_pack(panel, line_bytes, block_depth));
        let collides = !output.matrix.row_major && lines_collide(output.matrix.stride);
        let (strip_rows, is_one_block) =
            (if collides { COLLIDING_STRIP_ROWS } else { SPARSE_STRIP_ROWS }, block_depth == self.depth);
        let sums = scratch.take::<u32>(stride * if is_one_block { strip_rows } else { rows.len() });
        let mut depth = 0..0;
        while depth.end < self.depth {
            depth = depth.end..weights.block_end(depth.end, line_bytes);
            let (is_first, is_last) = (depth.start == 0, depth.end == self.depth);
            let lines = match in_place {
                Some(panel) => panel.block(0..width, depth.clone()),
                None => pack_lines(sparse, &self.right, columns.clone(), depth.clone(), scratch.rest()),
            };
            for strip in blocks(0..rows.len(), strip_rows) {
                let (sums, mut row) = (&mut sums[if is_one_block { 0 } else { strip.start * stride }..], strip.start);
                while row < strip.end {
                    // SAFETY: the blocks come from the format in rising order, and all their rows go through the tile.
                    let entries = unsafe { weights.rows(shifted(&(row..strip.end), rows.start), depth.clone()) };
                    let (own, sizes) = (&mut sums[(row - strip.start) * stride..], [entries.count(), stride]);
                    // Distant lines miss the caches and the TLB, so they are fetched behind the arithmetic: the next
                    // block of the right operand, and in the end the output.
                    let mut tile;
                    if is_last && is_direct {
                        let to = output.matrix.reborrow().block(row..row + sizes[0], 0..width);
                        let upcoming = (to.as_ptr().wrapping_add(4 * to.stride), to.stride);
                        tile = Tile::new(entries, &lines, width, to);
                        tile = if is_first { tile } else { tile.after(Matrix::words(&*own, sizes, stride)) };
                        tile.upcoming = upcoming;
                    } else {
                        tile = Tile::new(entries, &lines, width, MatrixMut::words(own, sizes, stride));
                        tile = if is_first { tile } else { tile.accumulating() };
                        if let Some(panel) = distant.filter(|_| row < depth.len().min(self.depth - depth.end)) {
                            tile.upcoming = (panel.line(depth.end + row).as_ptr(), panel.stride);
                        }
                    }
                    (sparse.multiply)(&tile);
                    row += sizes[0];
                }
                if is_last && !is_direct {
                    let rows = Edge { sums: part_if_any(self.row_sums, strip.clone()), ..Edge::default() };
                    let columns = Edge { offset: offset.into(), ..Edge::default() };
                    let mut sums = Strip { rows, columns, depth: self.depth, ..Strip::plain(sums, stride) };
                    (self.kernels.write)(&mut sums, &mut output.block(strip, 0..width));
                }
            }
        }
    }

    /// Computes `rows` of `columns`, one column at a time. The right operand is row-major and in place.
    pub fn multiply_vectors(
        &self,
        weights: &dyn Weights,
        [rows, columns]: [Range<usize>; 2],
        output: Output,
        mut scratch: Scratch,
    ) {
        let (sparse, Some(right)) = (self.sparse(), self.right.in_place()) else { unreachable!() };
        let gathers =
            if looks_up_partners(sparse, self.depth, weights.density()) { &sparse.look_ups } else { &sparse.gathers };
        let (mut line, sums, mut output) =
            (Line::new(&mut scratch), scratch.take::<u32>(rows.len()), output.transposed());
        output.matrix = output.matrix.simplified();
        let pixel =
            Edge { offset: (self.right_offset - gathers.words.vector_shift(right.element)).into(), ..Edge::default() };
        for (index, column) in columns.enumerate() {
            sums.fill(0);
            let mut depth = 0..0;
            while depth.end < self.depth {
                depth = depth.end..weights.block_end(depth.end, 0);
                (gathers.pack)(&right.block(column..column + 1, depth.clone()), &mut line, scratch.rest());
                let mut row = rows.start;
                while row < rows.end {
                    // SAFETY: the blocks come from the format in rising order, and all their rows go through the kernel.
                    let entries = unsafe { weights.rows(row..rows.end, depth.clone()) };
                    (gathers.add)(&entries, &line, &mut sums[row - rows.start..]);
                    row += entries.count();
                }
            }
            let channels = Edge { sums: self.row_sums, ..Edge::default() };
            let mut strip = Strip { rows: pixel, columns: channels, depth: self.depth, ..Strip::plain(sums, 0) };
            (self.kernels.write)(&mut strip, &mut output.block(index..index + 1, 0..rows.len()));
        }
    }
}

/// Packs a block of the dense operand into lines that adjoin.
pub(super) fn pack_lines<'s>(
    sparse: &Sparse,
    operand: &Operand,
    columns: Range<usize>,
    depth: Range<usize>,
    mut scratch: Scratch<'s>,
) -> Matrix<'s> {
    /// So that an operand which gathers its blocks, and the two passes over bytes, work in L1.
    const LINES_AT_ONCE: usize = 128;
    let stride = sparse.line_bytes(columns.len());
    let lines = scratch.take::<u8>(depth.len().next_multiple_of(4) * stride);
    for part in blocks(depth.clone(), LINES_AT_ONCE) {
        let block = operand.block(columns.clone(), part.clone(), &mut scratch.rest()).trimmed(part.len());
        (sparse.pack_lines)(&block, &mut lines[(part.start - depth.start) * stride..], stride);
    }
    Matrix::new(&*lines, Layout::dense(Element::U8, false, [stride, depth.len()]))
}
