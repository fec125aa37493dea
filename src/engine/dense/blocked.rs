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

use super::factor::{Reading, Side};
use super::{Factor, Product, Values};
use crate::engine::Operand;
use crate::engine::tasks::{Axis, Part};
use crate::engine::tuning::{
    Caches, DENSE_BLOCK_WORDS, DENSE_STRIP, STREAMED_LINES, THIN_ROWS, dense_strip, widens_in_tile,
};
use crate::kernels::dense::{Left, Right, Tile};
use crate::kernels::output::{FUSED_SIZES, FusedTerms, Output, Strip, add_to_totals};
use crate::kernels::pack::row_stride;
use crate::os::{CACHE_LINE, Scratch};
use crate::view::{Element, Matrix, MatrixMut, blocks, even_block_size, shifted};
use std::ops::Range;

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
    strip: [usize; 2],
    reading: Reading,
    /// Bytes in a packed row or column of a block.
    line_bytes: usize,
    /// The most rows in a part, if the left factor is read from a padded copy of its images.
    padded_rows: Option<usize>,
}

impl Blocking {
    #[inline]
    pub fn new(product: &Product, [left, right]: &[Factor; 2], [rows, columns]: [usize; 2]) -> Blocking {
        let (caches, words) = (Caches::get(), product.dense.words);
        let lines = right.in_place().filter(|matrix| matrix.element == Element::F32 && !matrix.row_major);
        let is_small = lines.is_some_and(|matrix| product.depth * matrix.stride <= caches.l1);
        let is_streamed = lines.is_some() && !is_small && rows <= THIN_ROWS;
        let is_prepacked = matches!(right.values, Values::Panels(..));
        let most = match rows {
            _ if is_streamed && columns > DENSE_STRIP[1] => STREAMED_LINES,
            // So few rows leave room in L1 to read each panel in long runs.
            1 | 2 if is_prepacked => 4 * DENSE_BLOCK_WORDS * words.group(),
            _ => DENSE_BLOCK_WORDS * words.group(),
        };
        let depth = even_block_size(product.depth, most, CACHE_LINE / 4 * words.group());
        let (line_bytes, strip) = (row_stride(words.count(depth)), dense_strip([rows, columns], words.count(depth)));
        let in_l2 = (caches.l2 as u32 / 2 / line_bytes as u32) as usize;
        let is_in_place = is_small || is_streamed || (is_prepacked && widens_in_tile(product.dense, rows));
        // Integers across the depth are packed a cache line of rows at a time.
        let is_across = !words.is_float() && left.in_place().is_some_and(|matrix| !matrix.row_major);
        let band = if is_across { CACHE_LINE } else { strip[0] };
        Blocking {
            depth,
            strip,
            columns: in_l2.max(DENSE_STRIP[1]) / DENSE_STRIP[1] * DENSE_STRIP[1],
            band_rows: band * (caches.l1 as u32 / 2 / (band * line_bytes) as u32).max(1) as usize,
            reading: if is_in_place { Reading::InPlace } else { Reading::Packed },
            line_bytes,
            padded_rows: left
                .patches()
                .filter(|_| !product.wide)
                .and_then(|(images, _)| images.most_padded_pixels(words)),
        }
    }

    /// The limits on a part of the output.
    #[inline]
    pub fn axes(&self, product: &Product, [left, right]: &[Factor; 2], sizes: [usize; 2]) -> [Axis; 2] {
        let (mut rows, mut columns, words) = (LONGEST_EDGE, LONGEST_EDGE, product.dense.words);
        if let Some(most) = self.padded_rows {
            rows = rows.min(most);
        } else if sizes[1] > self.columns {
            rows = rows.min(BUFFER_BYTES / self.line_bytes);
        }
        if product.depth > self.depth || product.wide {
            let sums = BUFFER_BYTES / if product.wide { 16 } else { 4 };
            rows = rows.min(sizes[0].max(DENSE_STRIP[0])).min(sums / words.padded(sizes[1]).min(512));
            columns = columns.min(sums / rows / words.lanes() * words.lanes());
        }
        let overhead = |factor: &Factor| match factor.values {
            Values::Panels(..) => 2,
            Values::Raw(Operand::InPlace(_)) => 6,
            Values::Raw(Operand::Gathered(..)) => 12,
        };
        let unit =
            if matches!(right.values, Values::Panels(..)) { product.dense.panel_columns() } else { words.lanes() };
        [
            Axis { most: rows, unit: 2, overhead: overhead(left) },
            Axis { most: columns, unit, overhead: overhead(right) },
        ]
    }

    /// Computes a part that keeps to `axes`. The depth is not zero.
    pub fn multiply(&self, product: &Product, factors: &[Factor; 2], part: Part, mut scratch: Scratch) {
        let (Product { wide, dense, .. }, rows, columns) = (*product, part.rows.len(), part.columns.len());
        let mut scratch = scratch.rest();
        let [mut left, right] = Side::pair(product, factors, [part.rows, part.columns], &mut scratch);
        let padded = self.padded_rows.and(factors[0].patches()).map(|group| left.padded(group, rows, &mut scratch));
        let width = dense.words.padded(columns);
        let has_zero_points = factors.iter().any(|factor| !factor.zero_points.is_empty());
        let ending = if part.output.takes_raw_sums() && !(wide || left.has_offsets() || right.has_offsets()) {
            Ending::Raw
        } else if !wide && part.output.can_fuse(has_zero_points) {
            Ending::Fused
        } else {
            Ending::Strip
        };
        let mut sweep = Sweep {
            product,
            strip: if ending == Ending::Strip { self.strip } else { [self.strip[0], FUSED_SIZES[1]] },
            ending,
            sums: scratch.take(self.strip[0] * self.strip[1]),
            unfinished: scratch.take(if !wide && product.depth > self.depth { rows * width } else { 0 }),
            totals: scratch.take(if wide { rows * width } else { 0 }),
            width,
            left,
            right,
            output: part.output,
        };
        for depth in blocks(0..product.depth, self.depth) {
            let (mut scratch, words) = (scratch.rest(), dense.words.count(depth.start)..dense.words.count(depth.end));
            let in_place = |rows| padded.as_ref().map(|padded| Left::Runs(padded.block(rows, words.clone())));
            if wide {
                sweep.left.clear_sums();
                sweep.right.clear_sums();
            }
            if columns <= self.columns {
                let panels = sweep.right.panels(0..columns, depth.clone(), self.reading, &mut scratch);
                for rows in blocks(0..rows, self.band_rows) {
                    let mut scratch = scratch.rest();
                    let band = in_place(rows.clone())
                        .unwrap_or_else(|| Left::Matrix(sweep.left.band(rows.clone(), depth.clone(), &mut scratch)));
                    sweep.strips(&band, &panels, [rows.start, 0], &depth);
                }
            } else {
                let band = in_place(0..rows)
                    .unwrap_or_else(|| Left::Matrix(sweep.left.band(0..rows, depth.clone(), &mut scratch)));
                for columns in blocks(0..columns, self.columns) {
                    let panels = sweep.right.panels(columns.clone(), depth.clone(), self.reading, &mut scratch.rest());
                    sweep.strips(&band, &panels, [0, columns.start], &depth);
                }
            }
        }
    }
}

/// What the tile does with finished sums.
#[derive(Clone, Copy, PartialEq)]
enum Ending {
    /// Stores them in the output as they are.
    Raw,
    /// Applies the output stage to its registers.
    Fused,
    /// Leaves them in L1 for the output stage.
    Strip,
}

/// The state of one part between its blocks.
struct Sweep<'a, 'o> {
    product: &'a Product<'a>,
    strip: [usize; 2],
    left: Side<'a>,
    right: Side<'a>,
    output: Output<'o>,
    ending: Ending,
    /// Room for one strip.
    sums: &'a mut [u32],
    /// The whole part's sums over the earlier blocks, `width` apart: in 32 bits, or for a wide product exactly.
    unfinished: &'a mut [u32],
    totals: &'a mut [i128],
    width: usize,
}

impl Sweep<'_, '_> {
    /// Multiplies a band by a block of panels, whose product starts at that corner of the part.
    fn strips(&mut self, band: &Left, panels: &Right, [top, left]: [usize; 2], depth: &Range<usize>) {
        let (Product { kernels, dense, wide, .. }, width) = (*self.product, self.width);
        let (is_first, is_last) = (depth.start == 0, depth.end == self.product.depth);
        for rows in blocks(0..band.rows(), self.strip[0]) {
            let band = band.block(rows.clone());
            for columns in blocks(0..panels.columns(), self.strip[1]) {
                let panels = panels.block(columns.clone(), 0..panels.words());
                let (rows, columns) = (shifted(&rows, top), shifted(&columns, left));
                let (corner, sizes) =
                    (rows.start * width + columns.start, [rows.len(), dense.words.padded(columns.len())]);
                if !(is_last || wide) {
                    let tile =
                        Tile::plain(&band, panels, MatrixMut::words(&mut self.unfinished[corner..], sizes, width));
                    (dense.multiply)(&mut if is_first { tile } else { tile.accumulating() });
                    continue;
                }
                let mut output = self.output.block(rows.clone(), columns.clone());
                let depth = if wide { depth.len() } else { depth.end };
                let edges @ [rows, columns] = [self.left.edge(rows), self.right.edge(columns)];
                let multiply = |tile: Tile| {
                    let earlier = || Matrix::words(&self.unfinished[corner..], sizes, width);
                    (dense.multiply)(&mut if is_first || wide { tile } else { tile.plus(earlier()) })
                };
                if self.ending == Ending::Raw {
                    multiply(Tile::plain(&band, panels, output.matrix));
                    continue;
                }
                if self.ending == Ending::Fused {
                    let mut terms = FusedTerms::EMPTY;
                    multiply(Tile::finishing(&band, panels, &(kernels.fuse)((&edges, depth), &mut output, &mut terms)));
                    output.curve().into_iter().for_each(|curve| (kernels.bend)(curve, &mut output.matrix));
                    continue;
                }
                multiply(Tile::plain(&band, panels, MatrixMut::words(&mut *self.sums, sizes, self.strip[1])));
                let mut strip = Strip { rows, columns, depth, ..Strip::plain(self.sums, self.strip[1]) };
                if wide {
                    add_to_totals(&mut strip, &output, (&mut self.totals[corner..], width), is_first);
                }
                if is_last {
                    (kernels.write)(&mut strip, &mut output);
                }
            }
        }
    }
}
