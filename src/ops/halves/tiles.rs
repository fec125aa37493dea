//! Runs a 16-bit layer on 8-bit operators, a tile of pixels at a time, in the staging memory.
//!
//! A tile's input is cut into high and low bytes, padding included. They are two batches of images with the zero point 0, so
//! the true zero point only adds a term to each channel.

use super::{Run, bytes, finish};
use crate::error::Result;
use crate::formats::halves::{LIFT, PartialSums, Region, Terms};
use crate::formats::layer::Layer;
use crate::formats::source::RawWeights;
use crate::levels::Level;
use crate::ops::conv::Tensors;
use crate::os::{CACHE_LINE, SCRATCH_BYTES, Scratch};
use crate::pack::im2col::{Dimension, Shape, Strides};
use crate::tasks::Path;
use crate::view::{Element, Layout, Matrix, MatrixMut, blocks, even_block_size};
use std::ops::Range;

/// The words of each channel's terms.
pub const TERMS: usize = 3;
/// The most that aligning adds to a piece of the staging memory.
const SLACK: usize = 2 * CACHE_LINE;
/// For each element, to judge how many threads a pass is worth.
const SPLIT_CYCLES: f32 = 0.25;
const JOIN_CYCLES: f32 = 1.0;

/// Runs the 8-bit operator of the weights' low (0) or high (1) bytes.
pub type Multiply<'a> = dyn FnMut(usize, Tensors) -> Result<Path> + 'a;

/// The bytes of the halves and of the sums, for a tile of so many images, rows and columns.
fn tile_bytes(layer: &Layer, weight: Element, shape: &Shape, [images, rows, columns]: [usize; 3]) -> [usize; 2] {
    let reach = |axis: usize, outputs: usize| {
        (outputs - 1) * shape.stride[axis] + (shape.kernel[axis] - 1) * shape.dilation[axis] + 1
    };
    let halves = [images, shape.in_channels, reach(0, rows), reach(1, columns)];
    let sums = [images, layer.channels, rows, columns];
    [halves.into_iter().fold(2, usize::saturating_mul), sums.into_iter().fold(8 * weight.size(), usize::saturating_mul)]
}

fn fits(layer: &Layer, weight: Element, shape: &Shape, tile: [usize; 3], room: usize) -> bool {
    tile_bytes(layer, weight, shape, tile).into_iter().fold(2 * SLACK, usize::saturating_add) <= room
}

/// Whether the sums of bytes stay within i32, and one pixel fits the staging memory beside three pieces with `taken` bytes.
pub fn applies(layer: &Layer, weights: &RawWeights, shape: &Shape, taken: usize) -> bool {
    let reach = bytes::reach(weights.layout.element, &weights.zero_points);
    let is_exact = reach <= 512 && 255 * reach * layer.k as u64 <= i32::MAX as u64;
    let room = (SCRATCH_BYTES - 3 * SLACK).saturating_sub(taken);
    !weights.layout.is_empty() && is_exact && fits(layer, weights.layout.element, shape, [1; 3], room)
}

/// Writes a row of the table for each of the `TERMS`.
pub fn fill_terms(level: &Level, layer: &Layer, weights: &RawWeights, table: &mut [u32]) {
    let (matrix, input_zero_point) = (weights.matrix(), i64::from(layer.input_zero_point + LIFT));
    for channel in 0..layer.channels {
        let total = (level.halves.total)(&matrix.block(channel..channel + 1, 0..layer.k))
            - i64::from(weights.zero_points.get(channel)) * layer.k as i64;
        let bias = layer.bias.get(channel).map_or(0, |bias| bias.get() as i32);
        let terms = Terms::of(i64::from(bias) - input_zero_point * total, layer.scales.get(channel));
        (0..TERMS).for_each(|row| table[row * layer.channels + channel] = terms[row]);
    }
}

/// Whole images, or whole rows of one, or a part of one row: in each case, consecutive pixels.
fn tile_sizes(run: &Run, weight: Element, room: usize) -> [usize; 3] {
    let (all, mut tile) = ([run.batch, run.height.output, run.width.output], [1; 3]);
    let fits = |tile| fits(run.layer, weight, run.shape, tile, room);
    if fits(all) {
        return all;
    }
    for axis in (0..3).rev() {
        let (mut fitting, mut too_many) = (1, all[axis] + 1);
        while fitting + 1 < too_many {
            tile[axis] = fitting.midpoint(too_many);
            if fits(tile) { fitting = tile[axis] } else { too_many = tile[axis] }
        }
        tile[axis] = even_block_size(all[axis], fitting, 1);
        if fitting < all[axis] {
            break;
        }
    }
    tile
}

/// Whether no whole sum leaves i32.
fn is_short(layer: &Layer, weight: Element) -> bool {
    let input_reach = (LIFT + layer.input_zero_point.abs()) as u64;
    let bias = layer.bias.iter().map(|bias| (bias.get() as i32).unsigned_abs()).fold(0, u32::max);
    weight == Element::I8 && input_reach * layer.weight_reach * layer.k as u64 + u64::from(bias) <= i32::MAX as u64
}

/// Runs a layer to which this `applies`, with weights of that type.
pub fn multiply(
    run: &Run,
    (weight, table): (Element, &[u32]),
    multiply: &mut Multiply,
    mut output: MatrixMut,
    mut staging: Scratch,
) -> Result<Path> {
    let (&Run { layer, shape, height, width, .. }, tile) = (run, tile_sizes(run, weight, staging.spare().len()));
    let [half_bytes, sum_bytes] = tile_bytes(layer, weight, shape, tile);
    let (halves, sums) = (staging.take::<u8>(half_bytes), staging.take::<u32>(sum_bytes / 4));
    let (table, is_short) = (Matrix::words(table, [TERMS, layer.channels], layer.channels), is_short(layer, weight));
    let (area, mut path) = (height.output * width.output, "empty");
    for images in blocks(0..run.batch, tile[0]) {
        for rows in blocks(0..height.output, tile[1]) {
            for columns in blocks(0..width.output, tile[2]) {
                let pixels = rows.start * width.output + columns.start..(rows.end - 1) * width.output + columns.end;
                let output = match shape.channels_last {
                    true => output.reborrow().block(
                        images.start * area + pixels.start..(images.end - 1) * area + pixels.end,
                        0..layer.channels,
                    ),
                    false => {
                        output.reborrow().block(images.start * layer.channels..images.end * layer.channels, pixels)
                    }
                };
                let (input, [height, width]) = split(run, [&images, &rows, &columns], halves)?;
                let count = 2 * output.rows * output.columns;
                let steps =
                    [[shape.in_channels, height.input, width.input], [layer.channels, height.output, width.output]]
                        .map(|[channels, height, width]| {
                            Strides::without_gaps(shape.channels_last, [1, channels, height, width])
                        });
                for (index, sums) in sums.chunks_mut(count).take(weight.size()).enumerate() {
                    let (batch, output) = (2 * images.len(), sums.into());
                    path =
                        multiply(index, Tensors { batch, height, width, input, output, steps, has_residual: false })?;
                }
                join(run, (&sums[..weight.size() * count], is_short), table, output)?;
            }
        }
    }
    Ok(path)
}

/// The high and then the low bytes of all that a tile reads, and their height and width.
fn split<'h>(
    run: &Run,
    [images, rows, columns]: [&Range<usize>; 3],
    halves: &'h mut [u8],
) -> Result<(&'h [u8], [Dimension; 2])> {
    let [height, width] = [(run.height, rows.len()), (run.width, columns.len())].map(|(whole, output)| Dimension {
        input: whole.reach(output),
        output,
        before: 0,
        ..whole
    });
    let channels = run.shape.in_channels;
    let (planes, pixel) = if run.shape.channels_last { (1, channels) } else { (channels, 1) };
    let region = Region {
        input: run.input,
        plane_rows: run.height.input,
        first_plane: images.start * planes,
        corner: [run.height.source(rows.start, 0), run.width.source(columns.start, 0) * pixel as isize],
        sizes: [height.input, width.input * pixel],
        padding: run.layer.input_zero_point as i16,
    };
    let (line, count) = (region.sizes[1], images.len() * channels * height.input * width.input);
    let both = MatrixMut::new(&mut *halves, Layout::dense(Element::U8, true, [2, count]));
    finish::share(run.threads, SPLIT_CYCLES * count as f32, both, [2, line], &|mut part, _| {
        (run.level.halves.split)(&region, part.columns.start / line, &mut part.output.matrix)
    })?;
    Ok((&halves[..2 * count], [height, width]))
}

/// `sums` are two or four matrices of the output's shape.
fn join(run: &Run, (sums, is_short): (&[u32], bool), table: Matrix, output: MatrixMut) -> Result {
    let (sizes, in_rows) = ([output.rows, output.columns], !run.shape.channels_last);
    let count = sizes[0] * sizes[1];
    finish::write(run, JOIN_CYCLES, output, &|[rows, columns], reals, _| {
        let block = |index| Matrix::words(&sums[index * count..], sizes, sizes[1]).block(rows.clone(), columns.clone());
        let high_weights = (sums.len() > 2 * count).then(|| [block(2), block(3)]);
        let first_channel = if in_rows { rows.start % table.columns } else { columns.start };
        let sums = PartialSums { low_weights: [block(0), block(1)], high_weights, is_short };
        (run.level.halves.join)(&sums, &Terms { table, in_rows, first_channel }, reals)
    })
}
