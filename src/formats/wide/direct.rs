//! Plain dot products with 128-bit accumulators. They are exact for any integer layer, and many times slower than the
//! other formats.

use super::Kernels;
use crate::buffer::{Buffer, try_box};
use crate::epilogue::Accumulators;
use crate::error::Result;
use crate::formats::layer::Layer;
use crate::formats::source::{PerChannel, RawWeights};
use crate::formats::{Format, PackedWeights, Products};
use crate::os::Threads;
use crate::pack::Block;
use crate::tasks::{Axis, Part, Path};
use crate::view::{Element, Layout, Matrix, Number, Unaligned, blocks, shifted};

const MR: usize = 8;
const NR: usize = 64;
/// A block of K is short enough for its sums to fit i64, whatever the zero points.
const KC: usize = 512;

pub(super) type Tile = [[i128; NR]; MR];

struct DirectWeights {
    kernels: &'static Kernels,
    bytes: Buffer<u8>,
    layout: Layout,
}

pub fn pack(kernels: &'static Kernels, weights: &RawWeights) -> Result<Box<dyn PackedWeights>> {
    let bytes = Buffer::copy_of(Unaligned::slice(weights.bytes))?;
    Ok(try_box(DirectWeights { kernels, bytes, layout: weights.layout })?)
}

impl PackedWeights for DirectWeights {
    fn format(&self) -> Format {
        Format::Dense
    }

    fn bytes(&self) -> usize {
        size_of::<Self>() + self.bytes.bytes()
    }

    fn multiply(&self, threads: &Threads, layer: &Layer, products: Products) -> Result<Path> {
        multiply(self.kernels, threads, layer, Matrix::new(&self.bytes[..], self.layout), products)
    }

    fn multiply_bits(&self) -> Option<u32> {
        Some(32)
    }
}

/// `weights` has a row for each channel of the layer.
pub fn multiply(
    kernels: &Kernels,
    threads: &Threads,
    layer: &Layer,
    weights: Matrix,
    products: Products,
) -> Result<Path> {
    let Products { inputs, outputs, .. } = products;
    let (groups, Layout { rows: m, columns: n, .. }) = (outputs.groups, *outputs.matrices);
    let cycles = (outputs.matrices.count() * m * n) as f32 * layer.k as f32;
    let axes = [MR, NR].map(|most| Axis { most, unit: 1, overhead: 0 });
    outputs.share(threads, cycles, axes, &|Part { item, rows, columns, mut output }, mut scratch| {
        let (channels, mut totals) = (shifted(&columns, item % groups * n), [[0; NR]; MR]);
        for k in blocks(0..layer.k, KC) {
            let operands = Operands {
                inputs: inputs.item(item).block(rows.clone(), k.clone(), &mut scratch.rest()),
                input_zero_point: layer.input_zero_point,
                weights: weights.block(channels.clone(), k).into(),
                weight_zero_points: layer.weight_zero_points.part(channels.clone()),
            };
            (kernels.accumulate)(&operands, &mut totals);
        }
        let tile = scratch.take(MR * NR);
        for row in 0..rows.len() {
            for (column, channel) in channels.clone().enumerate() {
                tile[row * NR + column] = layer.complete_sum(channel, totals[row][column]);
            }
        }
        (kernels.epilogue.write)(&mut Accumulators::complete(tile, NR), &mut output);
    })?;
    Ok("direct sums")
}

/// Up to MR rows of input and NR channels of weights, over one block of K.
pub(super) struct Operands<'a> {
    inputs: Block<'a>,
    input_zero_point: i32,
    weights: Block<'a>,
    weight_zero_points: PerChannel<'a, i32>,
}

impl Operands<'_> {
    #[inline(always)]
    pub fn accumulate(&self, totals: &mut Tile) {
        let (rows, Layout { rows: channels, columns: k, .. }) = (self.inputs.layout().rows, *self.weights.layout());
        let (mut inputs, mut input_sums, mut weights) = ([[0; KC]; MR], [0; MR], [0; KC]);
        for row in 0..rows {
            widen(&self.inputs, row, self.input_zero_point, &mut inputs[row][..k]);
            input_sums[row] = i64::from(inputs[row][..k].iter().sum::<i32>());
        }
        for channel in 0..channels {
            widen(&self.weights, channel, 0, &mut weights[..k]);
            for row in 0..rows {
                // An input of 17 bits times a weight of 16 fits i32.
                let sum: i64 = inputs[row].iter().zip(&weights[..k]).map(|(x, w)| i64::from(x * w)).sum();
                totals[row][channel] +=
                    i128::from(sum - input_sums[row] * i64::from(self.weight_zero_points.get(channel)));
            }
        }
    }
}

/// Reads the start of one row of a block, less a zero point.
#[inline(always)]
fn widen(block: &Block, row: usize, zero_point: i32, to: &mut [i32]) {
    #[inline(always)]
    fn widen_as<T: Number + Into<i32>>(block: &Block, row: usize, zero_point: i32, to: &mut [i32]) {
        for (k, to) in to.iter_mut().enumerate() {
            let (line, position) = if block.layout().row_major { (row, k) } else { (k, row) };
            // SAFETY: `widen` checked that the block has this element, and chose its type.
            *to = unsafe { block.line(line).cast::<T>().add(position).read_unaligned() }.into() - zero_point;
        }
    }
    assert!(row < block.layout().rows && to.len() <= block.layout().columns);
    match block.layout().element {
        Element::I16 => widen_as::<i16>(block, row, zero_point, to),
        Element::I8 => widen_as::<i8>(block, row, zero_point, to),
        _ => widen_as::<u8>(block, row, zero_point, to),
    }
}
