//! The loop nest of the window format.
//!
//! ```text
//! for each band of pixels              read in place if the tile can, and otherwise packed
//!   for each block of channels         its steps stay in L2
//!     for each tile of pixels          through the tile and its fused output stage, or back into order and then a pass
//! ```

use super::tasks::{Axis, Part};
use super::tuning::{Caches, WINDOW_BLOCK};
use super::{Operand, Operands, Outputs, Path};
use crate::error::Result;
use crate::kernels::Kernels;
use crate::kernels::output::{Edge, FUSED_SIZES, FusedTerms, Output, Strip, lines_collide};
use crate::kernels::pack::row_stride;
use crate::kernels::window::{Destination, Steps, TILE_ROWS, Window};
use crate::os::{Scratch, Threads};
use crate::view::{Element, Matrix, MatrixMut, blocks, part_if_any, shifted};
use std::ops::Range;

/// The pixels in a strip for an output whose lines are channels, and the fewest in a band of such an input.
const TRANSPOSED_PIXELS: usize = 64;

/// Whether a band of the input fits the scratch.
pub fn fits(element: Element, depth: usize, channels_last: bool) -> bool {
    if channels_last { depth * element.size() <= 1 << 16 } else { !element.is_float() && depth <= 1 << 13 }
}

pub struct Product<'a> {
    pub kernels: &'a Kernels,
    pub depth: usize,
    pub inputs: Operands<'a>,
    /// Added to each integer of the input.
    pub input_offset: i32,
    /// Each group's channels take whole sheaves.
    pub steps: Steps<'a>,
    /// Empty, or each channel's lane among those of its block.
    pub places: &'a [u8],
    /// For integers, the sum of each channel's weights.
    pub sums: &'a [i32],
}

impl Product<'_> {
    /// Computes outputs that have a row for each pixel, and are not empty.
    pub fn multiply(&self, threads: &Threads, cycles: f32, outputs: Outputs) -> Result<Path> {
        let (element, groups, channels) = (self.inputs.item(0).element(), outputs.groups, outputs.matrices.columns);
        let window = self.kernels.window(element.is_float());
        // Whole tiles keep the order of summation the same for any number of threads.
        let pixels = Axis { most: usize::MAX / 2, unit: TILE_ROWS, overhead: 16 };
        let unit = if self.places.is_empty() { 4 * window.form.lanes } else { WINDOW_BLOCK };
        let axes = [pixels, Axis { most: usize::MAX / 2, unit, overhead: 2 }];
        outputs.share(threads, cycles, axes, &|part, scratch| {
            self.multiply_part(window, [part.item % groups, channels], part, scratch)
        })?;
        Ok("sparse windows")
    }

    fn multiply_part(&self, window: &Window, [group, channels]: [usize; 2], part: Part, mut scratch: Scratch) {
        let (Part { item, rows: pixels, columns, mut output }, lanes) = (part, window.form.lanes);
        let operand = self.inputs.item(item);
        let shift = match operand.element() {
            Element::I8 if window.takes_unsigned => 128,
            Element::U8 if !window.takes_unsigned => -128,
            _ => 0,
        };
        let edge = Edge { offset: (self.input_offset - shift).into(), ..Edge::default() };
        let is_raw = !edge.has_offsets() && output.takes_raw_sums();
        let strip_rows = if output.matrix.row_major { TILE_ROWS } else { TRANSPOSED_PIXELS };
        let band_rows = (Caches::get().l2 / 4 / (self.depth * operand.element().size()) / strip_rows)
            .clamp(1, 256 / strip_rows)
            * strip_rows;
        let [sums, ordered] = [(); 2].map(|_| scratch.take::<u32>(strip_rows * WINDOW_BLOCK));
        for band_pixels in blocks(0..pixels.len(), band_rows) {
            let band = self.band(window, &operand, shifted(&band_pixels, pixels.start), shift, scratch.rest());
            for block in blocks(0..columns.len(), WINDOW_BLOCK) {
                let (own, sheaves) = (shifted(&block, columns.start), block.len().div_ceil(lanes));
                let first = group * channels.div_ceil(lanes) + own.start / lanes;
                let (steps, own) = (self.steps.sheaves(first..first + sheaves), shifted(&own, group * channels));
                let is_in_order = self.places.is_empty() && block.len() == sheaves * lanes;
                // One short vector of bytes at a time would be slower to write than a strip.
                let fills_stores = output.matrix.element.size() * lanes >= 32;
                if is_in_order && !is_raw && fills_stores && output.can_fuse(false) {
                    let edges = [edge, Edge { sums: part_if_any(self.sums, own), ..Edge::default() }];
                    self.multiply_fused(window, (&band, &steps), &edges, output.block(band_pixels.clone(), block));
                    continue;
                }
                for strip in blocks(0..band.rows, strip_rows) {
                    let mut output = output.block(shifted(&strip, band_pixels.start), block.clone());
                    if is_in_order && is_raw {
                        (window.multiply)(
                            &steps,
                            &band.block(strip, 0..band.columns),
                            Destination::Sums(output.matrix),
                        );
                        continue;
                    }
                    for tile in blocks(0..strip.len(), TILE_ROWS) {
                        let to = MatrixMut::words(
                            &mut sums[tile.start * WINDOW_BLOCK..],
                            [tile.len(), WINDOW_BLOCK],
                            WINDOW_BLOCK,
                        );
                        (window.multiply)(
                            &steps,
                            &band.block(shifted(&tile, strip.start), 0..band.columns),
                            Destination::Sums(to),
                        );
                    }
                    self.finish([sums, ordered], edge, own.clone(), &mut output);
                }
            }
        }
    }

    fn multiply_fused(&self, window: &Window, (band, steps): (&Matrix, &Steps), edges: &[Edge; 2], mut output: Output) {
        for strip in blocks(0..band.rows, FUSED_SIZES[0] / 2) {
            let (mut output, mut terms) = (output.block(strip.clone(), 0..output.matrix.columns), FusedTerms::EMPTY);
            let fused = (self.kernels.fuse)((edges, self.depth), &mut output, &mut terms);
            for tile in blocks(0..strip.len(), TILE_ROWS) {
                let rows = band.block(shifted(&tile, strip.start), 0..band.columns);
                (window.multiply)(steps, &rows, Destination::Fused(&fused, tile.start));
            }
            output.curve().into_iter().for_each(|curve| (self.kernels.bend)(curve, &mut output.matrix));
        }
    }

    /// Some pixels of the input, as rows that reach every window.
    fn band<'s>(
        &self,
        window: &Window,
        operand: &Operand<'s>,
        pixels: Range<usize>,
        shift: i32,
        mut scratch: Scratch<'s>,
    ) -> Matrix<'s> {
        let block = operand.block(pixels.clone(), 0..self.depth, &mut scratch).trimmed(self.depth);
        let layout = *block.layout();
        let collides = lines_collide(layout.stride) && pixels.len() > TILE_ROWS / 2;
        if shift == 0 && layout.row_major && self.depth >= self.steps.reach() && !collides {
            return block.strided();
        }
        (window.pack_rows)(
            &block,
            shift,
            scratch.take(pixels.len() * row_stride(self.depth.div_ceil(window.form.slots))),
            scratch,
        )
    }

    /// Takes a strip of some channels' sums through the output stage.
    fn finish(&self, [sums, ordered]: [&mut [u32]; 2], pixels: Edge, channels: Range<usize>, output: &mut Output) {
        let places = part_if_any(self.places, channels.clone());
        if !places.is_empty() {
            let rows = sums.as_chunks::<WINDOW_BLOCK>().0.iter().zip(ordered.as_chunks_mut::<WINDOW_BLOCK>().0);
            for (from, to) in rows.take(output.matrix.rows) {
                to.iter_mut().zip(places).for_each(|(to, &place)| *to = from[usize::from(place)]);
            }
        }
        let columns = Edge { sums: part_if_any(self.sums, channels), ..Edge::default() };
        let plain = Strip::plain(if places.is_empty() { sums } else { ordered }, WINDOW_BLOCK);
        (self.kernels.write)(&mut Strip { rows: pixels, columns, depth: self.depth, ..plain }, output);
    }
}
