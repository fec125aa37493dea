//! Runs a wide layer as one, two or four 8-bit products, whose i32 sums wait in the staging memory.
//!
//! An i16 less its zero point is 256 times the difference of their high bytes, plus that of their low bytes. So each
//! byte of the input meets each byte of the weights in an ordinary product with zero points, and the bias is added
//! last.

use super::Kernels;
use crate::epilogue::{Accumulators, MOST_TILE_ROWS, Output, PostOps, Sum};
use crate::error::Result;
use crate::formats::Products;
use crate::formats::layer::Layer;
use crate::isa::{Isa, MAX_LANES, kernel, with_const};
use crate::os::{CACHE_LINE, Scratch, Threads};
use crate::pack::im2col::{Geometry, Segments, Sizes, Strides};
use crate::pack::{Images, Operands};
use crate::tasks::{Axis, Outputs, Part, Path};
use crate::view::{Batch, Element, Layout, MatrixMut, Memory, Unaligned, even_block_size};

/// The sums in an accumulator tile, which stays in L1.
const TILE_SUMS: usize = 4096;
const RAW_SUMS: &PostOps = &PostOps::Sum(Sum::PLAIN);

/// The staging memory that a run needs, if it reads so many input elements and writes so many pixels.
pub fn bytes_for(layer: &Layer, inputs: usize, pixels: usize) -> usize {
    let sums = pixels.saturating_mul(4 * layer.input.size() * layer.weight.size() * layer.channels);
    sums.saturating_add(if layer.input == Element::I16 { inputs } else { 0 })
}

/// Runs products that fit the staging memory. `multiply_bytes` takes the number of a byte of the weights, and the zero
/// point of an 8-bit input.
pub fn multiply(
    kernels: &Kernels,
    (threads, mut staging): (&Threads, Scratch),
    layer: &Layer,
    Products { inputs, outputs, channels_last }: Products,
    multiply_bytes: &mut dyn FnMut(usize, i32, Products) -> Result<Path>,
) -> Result<Path> {
    let (items, Layout { row_major, rows, columns, .. }) = (outputs.matrices.count(), *outputs.matrices);
    let (count, parts) = (items * rows * columns, layer.input.size() * layer.weight.size());
    let sums = staging.take::<u32>(parts * count);
    let (mut free_sums, mut path) = (sums.chunks_mut(count), "empty");
    let mut multiply_input = |inputs: Operands, zero_point: i32| {
        for (byte, sums) in free_sums.by_ref().take(layer.weight.size()).enumerate() {
            let matrices = Batch::new(sums.into(), Layout::dense(Element::I32, row_major, [rows, columns]), items);
            let outputs = Outputs { groups: outputs.groups, ..Outputs::new(matrices, RAW_SUMS) };
            path = multiply_bytes(byte, zero_point, Products { inputs, outputs, channels_last })?;
        }
        Ok(())
    };
    if layer.input == Element::I16 {
        for_each_byte(kernels, (threads, staging), inputs, layer.input_zero_point, multiply_input)?;
    } else {
        multiply_input(inputs, layer.input_zero_point)?;
    }

    let outputs = if row_major { outputs } else { outputs.transposed() };
    let (lines, length) = (outputs.matrices.rows, outputs.matrices.columns);
    let width = even_block_size(length, TILE_SUMS / 4, MAX_LANES);
    let height = MOST_TILE_ROWS.min(TILE_SUMS / width);
    let axes = [Axis { most: height, unit: 1, overhead: 0 }, Axis { most: width, unit: MAX_LANES, overhead: 0 }];
    outputs.share(threads, count as f32, axes, &|Part { item, rows, columns, mut output }, mut scratch| {
        let first = (item * lines + rows.start) * length + columns.start;
        let sums = PartialSums { sums: &sums[first..], parts, part_stride: count, row_stride: length };
        let tile = scratch.take(TILE_SUMS);
        (kernels.join)(&sums, &output, tile);
        (kernels.epilogue.write)(
            &mut Accumulators::complete(tile, columns.len().next_multiple_of(MAX_LANES)),
            &mut output,
        );
    })?;
    Ok(path)
}

/// Visits the low and then the high bytes of an i16 input, as u8 with their zero point.
fn for_each_byte(
    kernels: &Kernels,
    (threads, mut staging): (&Threads, Scratch),
    inputs: Operands,
    zero_point: i32,
    mut visit: impl FnMut(Operands, i32) -> Result,
) -> Result {
    let (source, segments) = match inputs {
        Operands::InPlace(batch) => (batch.item(0).as_ptr(), Segments::of_matrices(&batch)),
        Operands::Gathered(_) => (inputs.images().geometry.as_ptr(), inputs.images().geometry.segments()),
    };
    // SAFETY: only the segments are read, and they are the input's elements.
    let source: Memory = unsafe { Memory::of_caller(source) };
    let count = segments.elements();
    let bytes = &mut staging.take::<u8>(count)[..count];
    // Flipping the sign bit makes the high byte unsigned too.
    for (byte, flip) in [(0, 0), (1, 0x80)] {
        let split_part = |mut part: Part, _: Scratch| {
            let mut to = part.output.matrix.as_mut_ptr();
            for piece in segments.pieces(part.columns) {
                // SAFETY: the piece lies within one segment, and the pieces add up to this task's part of `bytes`.
                unsafe {
                    let from = std::slice::from_raw_parts(source.as_ptr().add(2 * piece.start), 2 * piece.len());
                    (kernels.split)(from, byte, flip, std::slice::from_raw_parts_mut(to, piece.len()));
                    to = to.add(piece.len());
                }
            }
        };
        if count > 0 {
            let line = MatrixMut::new(&mut *bytes, Layout::dense(Element::U8, true, [1, count]));
            let axes = [1, CACHE_LINE].map(|unit| Axis { most: usize::MAX / 2, unit, overhead: 0 });
            Outputs::new(line, RAW_SUMS).share(threads, count as f32 / 8.0, axes, &split_part)?;
        }
        let (memory, zero_point) = (Memory::from(&*bytes), zero_point.to_le_bytes()[byte] ^ flip);
        if let Operands::InPlace(batch) = inputs {
            let layout = Layout::dense(Element::U8, batch.row_major, [batch.rows, batch.columns]);
            visit(Operands::InPlace(Batch::new(memory, layout, batch.count())), zero_point.into())?;
        } else {
            let images = inputs.images();
            let sizes =
                Sizes { element: Element::U8, padding: u32::from_ne_bytes([zero_point; 4]), ..*images.geometry };
            let strides = Strides::without_gaps(images.channels_last, sizes.of_input());
            let geometry = Geometry::with_strides(memory, sizes, strides, false);
            visit(Operands::Gathered(&Images { geometry, ..*images }), zero_point.into())?;
        }
    }
    Ok(())
}

#[inline(always)]
pub(super) fn split(from: &[u8], byte: usize, flip: u8, to: &mut [u8]) {
    let shift = if byte == 0 { 0 } else { 8 };
    for (to, from) in to.iter_mut().zip(Unaligned::<u16>::slice(from)) {
        *to = (from.get() >> shift) as u8 ^ flip;
    }
}

/// The i32 sums of each 8-bit product, for one block of the output. A part's number has a bit set for each high byte.
pub(super) struct PartialSums<'a> {
    sums: &'a [u32],
    parts: usize,
    part_stride: usize,
    row_stride: usize,
}

impl PartialSums<'_> {
    /// Fills the tile with the complete sums as f32. Its rows are padded to a multiple of `MAX_LANES`.
    pub fn join<S: Isa>(&self, isa: S, output: &Output, tile: &mut [u32]) {
        with_const!(PARTS = self.parts, [1, 2, 4] if true, kernel!(isa, self.join_parts::<S, PARTS>(isa, output, tile)))
    }

    /// A sum is kept in two vectors, as `high * 2^24 + low`. Each is exact as an f32, so adding them rounds only once.
    #[inline(always)]
    fn join_parts<S: Isa, const PARTS: usize>(&self, isa: S, output: &Output, tile: &mut [u32]) {
        const LOW_BITS: u32 = 24;
        let PartialSums { sums, part_stride, row_stride, .. } = *self;
        let (columns, width) = (output.matrix.columns, output.matrix.columns.next_multiple_of(MAX_LANES));
        let (epilogue, mask) = (output.epilogue, isa.splat((1 << LOW_BITS) - 1));
        let column_biases = (!epilogue.in_rows && !epilogue.bias.is_empty()).then(|| epilogue.bias[..columns].as_ptr());
        for row in 0..output.matrix.rows {
            let from = sums[row * row_stride..][..(PARTS - 1) * part_stride + width].as_ptr();
            let to = tile[row * width..][..width].as_mut_ptr();
            let row_bias = isa.splat(epilogue.integer_bias(row, 0) as u32);
            for column in (0..columns).step_by(S::LANES) {
                // SAFETY: the sums and the tile were just cut to whole vectors, and the bias is read only to its end.
                unsafe {
                    let bias = match column_biases {
                        Some(biases) => isa.load_up_to(biases.add(column), 4 * (columns - column)),
                        None => row_bias,
                    };
                    let (mut low, mut high) = (isa.and(bias, mask), isa.shift_right_i32(bias, LOW_BITS));
                    for part in 0..PARTS {
                        let (sum, shift) = (isa.load(from.add(part * part_stride + column)), 8 * part.count_ones());
                        low = isa.add_i32(low, isa.and(isa.mul_i32(sum, isa.splat(1 << shift)), mask));
                        high = isa.add_i32(high, isa.shift_right_i32(sum, LOW_BITS - shift));
                    }
                    let high = isa.i32_to_f32(isa.add_i32(high, isa.shift_right_i32(low, LOW_BITS)));
                    let low = isa.i32_to_f32(isa.and(low, mask));
                    isa.store(to.add(column), isa.mul_add_f32(low, high, isa.splat_f32((1 << LOW_BITS) as f32)));
                }
            }
        }
    }
}
