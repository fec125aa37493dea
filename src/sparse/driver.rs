//! The sparse engine's loop nest.
//!
//! ```text
//! for each panel of columns            as wide as the tile
//!   for each block of the depth        packed into lines; the format chooses how deep
//!     for each strip of rows           unfinished sums wait in scratch
//! ```

use super::lines::{are_lines, pack_lines, span};
use super::rows::{Position, Rows};
use super::tile::Tile;
use crate::epilogue::{Edge, Output, Strip};
use crate::isa::tuning::{
    COLLIDING_STRIP_ROWS, SPARSE_STRIP_ROWS, fewest_uses_to_pack, lines_collide, sparse_panel_vectors,
};
use crate::isa::{Arithmetic, Float, Isa};
use crate::matrix::{Operand, Order, even_block_size};
use crate::scratch::Scratch;
use std::ops::Range;
use std::ptr::null;

/// A sparse format, as the driver walks it: depth blocks in rising order, and within each the rows in rising order.
pub trait Weights {
    type Position: Position;

    /// The share of elements that are stored.
    fn density(&self) -> f32;

    /// The end of the depth block that begins at `start`, given the bytes in a line. With no bytes,
    /// the block is as deep as the format allows.
    fn block_end(&self, start: usize, line_bytes: usize) -> usize;

    /// The entries within `depth` of the first of `rows`: at least one row, and at most all.
    ///
    /// # Safety
    /// The rows exist, and `depth` is a block.
    unsafe fn rows(&self, rows: Range<usize>, depth: Range<usize>) -> Rows<Self::Position>;
}

#[derive(Clone, Copy)]
pub struct Product<'a> {
    pub depth: usize,
    pub right: Operand<'a>,
    /// Added to each integer of the right operand.
    pub right_offset: i32,
    /// The sum of each row's weights, counted from row 0. Read only if the right operand has an offset once packed.
    pub row_sums: *const i32,
    pub output: Output,
}

// SAFETY: the row sums are only read.
unsafe impl Sync for Product<'_> {}

impl Product<'_> {
    /// The width of the panels that `columns` are cut into.
    pub fn panel_columns<S: Isa, A: Arithmetic>(columns: usize, depth: usize) -> usize {
        even_block_size(columns, sparse_panel_vectors::<S, A>(depth) * S::LANES, span::<S, A>())
    }

    /// Computes `rows` of one panel of `columns`.
    ///
    /// # Safety
    /// That part lies within the weights, the right operand and the output, and no other thread writes it. The depth is
    /// not zero. With more than one depth block, there are at most `tuning::sparse_block_rows` rows.
    #[inline]
    pub unsafe fn run<S: Isa, A: Arithmetic>(
        &self,
        isa: S,
        weights: &impl Weights,
        rows: Range<usize>,
        columns: Range<usize>,
        scratch: Scratch,
    ) {
        // SAFETY: the caller's promise.
        unsafe {
            // Shorter lines take less of L1.
            if const { A::FLOAT && S::Narrow::LANES < S::LANES } && columns.len() <= S::Narrow::LANES {
                self.run_panel::<_, Float>(isa.narrow(), weights, rows, columns, scratch);
            } else {
                self.run_panel::<S, A>(isa, weights, rows, columns, scratch);
            }
        }
    }

    /// # Safety
    /// As for `run`.
    unsafe fn run_panel<S: Isa, A: Arithmetic>(
        &self,
        isa: S,
        weights: &impl Weights,
        rows: Range<usize>,
        columns: Range<usize>,
        mut scratch: Scratch,
    ) {
        let (width, output) = (columns.len(), &self.output);
        let line_stride = width.div_ceil(span::<S, A>()) * S::BYTES;
        let sums_stride = width.div_ceil(S::LANES) * S::BYTES;
        let offset = self.right_offset - A::vector_shift::<S>(self.right.view.element);
        let direct = offset == 0 && output.takes_raw_sums();

        let (uses, block_depth) = (rows.len() as f32 * weights.density(), weights.block_end(0, line_stride));
        let in_place = (self.right.in_place())
            .filter(|view| are_lines::<S>(view, width) && uses < fewest_uses_to_pack(view, line_stride, block_depth));

        let distant = self.right.in_place().filter(|view| view.order == Order::AcrossDepth);
        let one_block = block_depth == self.depth;
        let collides = output.transposed && lines_collide(output.stride);
        let strip_rows = if collides { COLLIDING_STRIP_ROWS } else { SPARSE_STRIP_ROWS };
        let sums = scratch.take::<u8>(sums_stride * if one_block { strip_rows } else { rows.len() });
        let mut depth = 0..0;
        while depth.end < self.depth {
            depth = depth.end..weights.block_end(depth.end, line_stride);
            let last = depth.end == self.depth;
            let lines = match in_place {
                Some(view) => view.starting_at(columns.start, depth.start),
                // SAFETY: the block is within the right operand.
                None => unsafe { pack_lines::<S, A>(isa, &self.right, columns.clone(), depth.clone(), scratch.rest()) },
            };

            let (mut row, mut strip) = (rows.start, rows.start..rows.start);
            while row < rows.end {
                if row == strip.end {
                    strip = row..rows.end.min(row + strip_rows);
                }
                let sums_of =
                    |row| sums.wrapping_add((row - if one_block { strip.start } else { rows.start }) * sums_stride);
                // SAFETY: the rows and the block come from the caller and the format.
                let entries = unsafe { weights.rows(row..strip.end, depth.clone()) };
                let own_sums = sums_of(row);
                let mut tile = Tile {
                    rows: entries,
                    upcoming: (null(), 0),
                    lines: lines.data.wrapping_sub((depth.start - entries.origin) * lines.stride),
                    line_stride: lines.stride,
                    columns: width,
                    earlier: if depth.start == 0 { null() } else { own_sums },
                    earlier_stride: sums_stride,
                    sums: own_sums,
                    sums_stride,
                    sums_bytes: sums_stride,
                };
                if last && direct {
                    (tile.sums, tile.sums_stride, tile.sums_bytes) =
                        (output.at(row, columns.start), output.stride, 4 * width);
                }
                // Distant lines miss the caches and the TLB, so they are fetched behind the arithmetic: the next block of
                // the right operand, and in the end the output.
                let next_line = depth.end + row - rows.start;
                if last && direct {
                    tile.upcoming = (tile.sums.wrapping_add(4 * output.stride), output.stride);
                } else if let Some(view) = distant.filter(|_| next_line < self.depth.min(depth.end + depth.len())) {
                    tile.upcoming = (view.starting_at(columns.start, next_line).data, view.stride);
                }
                row += entries.count;
                // SAFETY: the entries lie in the packed block, and the sums in scratch or in the caller's part.
                unsafe {
                    tile.run::<S, A>(isa);
                    if last && !direct && row == strip.end {
                        let rows = Edge { sums: self.row_sums.wrapping_add(strip.start), ..Edge::plain(strip.clone()) };
                        let columns = Edge { offset: offset.into(), ..Edge::plain(columns.clone()) };
                        output.write(
                            isa,
                            &Strip {
                                data: sums_of(strip.start),
                                stride: sums_stride,
                                rows,
                                columns,
                                depth: self.depth,
                                converted: false,
                            },
                        );
                    }
                }
            }
        }
    }
}
