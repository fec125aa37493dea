//! The dense engine's loop nest.
//!
//! ```text
//! for each block of the depth          unfinished sums wait in scratch
//!   for each band of rows              of the left factor: packed, unless the tile can read it in place
//!     for each block of columns        of the right factor: packed, to stay in L2
//!       for each strip                 through the tile, then through the output stage
//! ```
//!
//! Either the columns are one block, which is packed once while short bands pass through the cache, or the rows are one
//! band. So nothing is packed twice within a part of the output.

use super::Product;
use super::factor::{Factor, pack_right, panel_columns, panels};
use super::tile::{Left, Right, Sums, Tile};
use crate::epilogue::{Strip, Totals};
use crate::isa::tuning::{Caches, DENSE_BLOCK_WORDS, DENSE_STRIP, STREAMED_LINES, THIN_ROWS, dense_strip};
use crate::isa::{Arithmetic, Isa};
use crate::matrix::{Element, Order, blocks, even_block_size};
use crate::pack::row_stride;
use crate::scratch::{CACHE_LINE, Scratch};
use crate::threads::Axis;
use std::ops::Range;
use std::ptr::null_mut;

/// The scratch for a packed band, and as much again for unfinished sums and for a gathered block.
const BUFFER_BYTES: usize = 960 << 10;
/// The most rows or columns in a part, which bounds the sums along the depth.
const LONGEST_EDGE: usize = 6144;

/// Block sizes. They follow the whole product, so that results do not depend on how it is cut into parts.
pub struct Blocking {
    depth: usize,
    columns: usize,
    /// If the columns are one block.
    band_rows: usize,
    /// The rows and columns that are finished at a time.
    strip: (usize, usize),
    right_in_place: bool,
    /// Bytes in a packed row or column of a block.
    line_bytes: usize,
}

impl Blocking {
    #[inline]
    pub fn new<S: Isa, A: Arithmetic>(product: &Product) -> Blocking {
        let caches = Caches::get();
        let lines =
            product.right.in_place().filter(|view| view.element == Element::F32 && view.order == Order::AcrossDepth);
        let small = lines.is_some_and(|view| product.depth * view.stride <= caches.l1);
        let streamed = lines.is_some() && !small && product.rows <= THIN_ROWS;
        let most =
            if streamed && product.columns > DENSE_STRIP.1 { STREAMED_LINES } else { DENSE_BLOCK_WORDS * A::GROUP };
        let depth = even_block_size(product.depth, most, CACHE_LINE / 4 * A::GROUP);
        let line_bytes = row_stride::<A>(depth);
        let in_l2 = (caches.l2 as u32 / 2 / line_bytes as u32) as usize;
        let strip = dense_strip(product.columns, depth.div_ceil(A::GROUP));
        Blocking {
            depth,
            strip,
            columns: in_l2.max(DENSE_STRIP.1) / DENSE_STRIP.1 * DENSE_STRIP.1,
            band_rows: strip.0 * (caches.l1 as u32 / 2 / (strip.0 * line_bytes) as u32).max(1) as usize,
            right_in_place: small || streamed,
            line_bytes,
        }
    }

    /// The limits on a part of the output.
    #[inline]
    pub fn axes<S: Isa>(&self, product: &Product) -> (Axis, Axis) {
        let (mut rows, mut columns) = (LONGEST_EDGE, LONGEST_EDGE);
        if product.columns > self.columns {
            rows = rows.min(BUFFER_BYTES / self.line_bytes);
        }
        if product.depth > self.depth || product.wide {
            let sums = BUFFER_BYTES / if product.wide { 16 } else { 4 };
            rows = rows
                .min(product.rows.max(DENSE_STRIP.0))
                .min(sums / product.columns.next_multiple_of(S::LANES).min(512));
            columns = columns.min(sums / rows / S::LANES * S::LANES);
        }
        let overhead = |factor: &Factor| {
            if factor.is_prepacked() {
                2
            } else if factor.in_place().is_some() {
                6
            } else {
                12
            }
        };
        let unit = if product.right.is_prepacked() { panel_columns::<S>() } else { S::LANES };
        (
            Axis { total: product.rows, most: rows, unit: 2, overhead: overhead(&product.left) },
            Axis { total: product.columns, most: columns, unit, overhead: overhead(&product.right) },
        )
    }

    /// Computes a part of the output.
    ///
    /// # Safety
    /// As for [`Product::run`]. The part keeps to `axes`, and the depth is not zero.
    pub unsafe fn run<S: Isa, A: Arithmetic>(
        &self,
        isa: S,
        product: &Product,
        rows: Range<usize>,
        columns: Range<usize>,
        mut scratch: Scratch,
    ) {
        let Product { left, right, output, wide, .. } = product;
        let shifts = (left.shift::<S, A>(true), right.shift::<S, A>(false));
        let (mut row_edge, mut column_edge) =
            (left.edge(rows.clone(), shifts.0), right.edge(columns.clone(), shifts.1));
        let needs_sums = (*wide || column_edge.has_offsets(), *wide || row_edge.has_offsets());
        let row_sums = left.edge_sums(&mut row_edge, needs_sums.0, &mut scratch);
        let column_sums = right.edge_sums(&mut column_edge, needs_sums.1, &mut scratch);
        let direct = output.takes_raw_sums() && needs_sums == (false, false);

        let width = columns.len().next_multiple_of(S::LANES);
        let strip_sums = Sums { data: scratch.take(4 * self.strip.0 * self.strip.1), stride: 4 * self.strip.1 };
        let unfinished = if *wide {
            16
        } else if product.depth > self.depth {
            4
        } else {
            0
        };
        let unfinished = Sums { data: scratch.take(unfinished * rows.len() * width), stride: 4 * width };
        let one_block = columns.len() <= self.columns;
        let block_columns = if one_block { columns.len() } else { self.columns };
        let packs_right = !self.right_in_place && !right.is_prepacked();
        let panel_bytes = panels::<S>(null_mut(), block_columns, self.depth / A::GROUP).panel_stride;
        let right_buffer =
            scratch.take(if packs_right { block_columns.div_ceil(panel_columns::<S>()) * panel_bytes } else { 0 });

        for depth in blocks(0..product.depth, self.depth) {
            let (first, last) = (depth.start == 0, depth.end == product.depth);
            let words = depth.len().div_ceil(A::GROUP);
            for (sums, count) in [(row_sums, rows.len()), (column_sums, columns.len())] {
                if !sums.is_null() && (first || *wide) {
                    // SAFETY: `edge_sums` took room for whole vectors.
                    unsafe { sums.write_bytes(0, count.next_multiple_of(S::LANES)) };
                }
            }
            for band in blocks(rows.clone(), if one_block { self.band_rows } else { rows.len() }) {
                let mut scratch = scratch.rest();
                let band_sums =
                    if row_sums.is_null() { row_sums } else { row_sums.wrapping_add(band.start - rows.start) };
                // SAFETY: the band is within the left factor.
                let band_words =
                    unsafe { left.band::<S, A>(isa, band.clone(), depth.clone(), shifts.0, band_sums, &mut scratch) };
                for block in blocks(columns.clone(), block_columns) {
                    let mut block_vectors = Right::packed(&panels::<S>(right_buffer, block_columns, words));
                    if let Some(vectors) = right.packed_vectors::<S>(block.start, depth.start / A::GROUP) {
                        block_vectors = vectors;
                    } else if self.right_in_place {
                        block_vectors = Right::in_place(&right.operand.view.starting_at(block.start, depth.start));
                    } else if band.start == rows.start {
                        let sums = if column_sums.is_null() {
                            column_sums
                        } else {
                            column_sums.wrapping_add(block.start - columns.start)
                        };
                        // SAFETY: the block is within the right factor, and no larger than the buffer.
                        unsafe {
                            let view = right.operand.block(block.clone(), depth.clone(), &mut scratch.rest());
                            pack_right::<S, A>(
                                isa,
                                view,
                                (block.len(), depth.len()),
                                shifts.1,
                                panels::<S>(right_buffer, block_columns, words),
                                sums,
                            );
                        }
                    }
                    for strip_rows in blocks(band.clone(), self.strip.0) {
                        for strip_columns in blocks(block.clone(), self.strip.1) {
                            let (row, column) = (strip_rows.start - rows.start, strip_columns.start - columns.start);
                            let mut tile = Tile {
                                left: Left {
                                    data: band_words
                                        .data
                                        .wrapping_add((strip_rows.start - band.start) * band_words.row_stride),
                                    ..band_words
                                },
                                right: Right {
                                    data: block_vectors.data.wrapping_add(
                                        block_vectors.offset::<S>((strip_columns.start - block.start) / S::LANES),
                                    ),
                                    ..block_vectors
                                },
                                rows: strip_rows.len(),
                                columns: strip_columns.len(),
                                words,
                                earlier: if first || *wide { Sums::NONE } else { unfinished.at(row, column) },
                                sums: if last || *wide { strip_sums } else { unfinished.at(row, column) },
                                padded: true,
                            };
                            if last && direct {
                                (tile.sums, tile.padded) = (
                                    Sums {
                                        data: output.at(strip_rows.start, strip_columns.start),
                                        stride: output.stride,
                                    },
                                    false,
                                );
                            }
                            // SAFETY: the tile is within the band, the block and this part's sums.
                            unsafe { tile.run::<S, A>(isa) };
                            if direct || !(last || *wide) {
                                continue;
                            }
                            let mut strip = Strip {
                                data: strip_sums.data,
                                stride: strip_sums.stride,
                                rows: row_edge.part(row..row + tile.rows),
                                columns: column_edge.part(column..column + tile.columns),
                                depth: if *wide { depth.len() } else { product.depth },
                                converted: false,
                            };
                            // SAFETY: the strip is within this part, for which there are totals if it is wide.
                            unsafe {
                                if *wide {
                                    let totals = Totals {
                                        data: unfinished.data.cast::<i128>().add(row * width + column),
                                        stride: width,
                                    };
                                    strip = totals.add(&strip, &output.channels, first);
                                }
                                if last {
                                    output.write(isa, &strip);
                                }
                            }
                        }
                    }
                }
            }
        }
    }
}
