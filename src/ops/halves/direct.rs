//! Runs any 16-bit layer, as dot products in 64 bits between the weights and each pixel's patch.

use super::{Run, finish};
use crate::error::Result;
use crate::formats::source::RawWeights;
use crate::tasks::Path;
use crate::view::{Matrix, MatrixMut, Unaligned, blocks};
use std::ops::Range;

/// The most of a patch that is gathered at a time.
const PATCH_STEPS: usize = 4096;

pub fn multiply(run: &Run, weights: &RawWeights, output: MatrixMut) -> Result<Path> {
    let (layer, channels_last) = (run.layer, run.shape.channels_last);
    let (area, group_channels) = (run.height.output * run.width.output, layer.channels / run.shape.groups);
    finish::write(run, layer.k as f32, output, &|[rows, columns], reals, mut scratch| {
        let (patch, totals) = (scratch.take(PATCH_STEPS), scratch.take::<i128>(rows.len().max(columns.len())));
        let values = scratch.take::<f32>(reals.rows * reals.columns);
        // With the channels first, the outputs count on through the images.
        let (pixels, outputs) = if channels_last { (rows, columns) } else { (columns, rows) };
        for pixel in pixels.clone() {
            let mut first = outputs.start;
            while first < outputs.end {
                let (channel, count) =
                    (first % layer.channels, (group_channels - first % group_channels).min(outputs.end - first));
                let place = [if channels_last { pixel / area } else { first / layer.channels }, pixel % area];
                add_up(run, weights, place, channel..channel + count, patch, &mut totals[..count]);
                for index in 0..count {
                    let (down, across) = (pixel - pixels.start, first + index - outputs.start);
                    let (row, column) = if channels_last { (down, across) } else { (across, down) };
                    values[row * reals.columns + column] = layer.scales.get(channel + index) * totals[index] as f32;
                }
                first += count;
            }
        }
        reals.copy_from(&Matrix::new(&*values, **reals));
    })?;
    Ok("direct 64-bit sums")
}

/// The whole sums of some channels of one group, at a pixel of an image.
fn add_up(
    run: &Run,
    weights: &RawWeights,
    place: [usize; 2],
    channels: Range<usize>,
    patch: &mut [i32],
    totals: &mut [i128],
) {
    let (layer, matrix) = (run.layer, weights.matrix());
    for (total, channel) in totals.iter_mut().zip(channels.clone()) {
        *total = layer.bias.get(channel).map_or(0, |bias| bias.get() as i32).into();
    }
    for steps in blocks(0..layer.k, PATCH_STEPS) {
        let patch = &mut patch[..steps.len()];
        gather(run, place, channels.start / (layer.channels / run.shape.groups), steps.start, patch);
        let inputs = i64::from(patch.iter().sum::<i32>());
        for (total, channel) in totals.iter_mut().zip(channels.clone()) {
            let product = (run.level.halves.dot)(&matrix.block(channel..channel + 1, steps.clone()), patch);
            *total += i128::from(product - inputs * i64::from(weights.zero_points.get(channel)));
        }
    }
}

/// A group's inputs less their zero point, in the order of the weights, from the step `first` on.
fn gather(run: &Run, [image, pixel]: [usize; 2], group: usize, first: usize, patch: &mut [i32]) {
    let Run { shape, height, width, input, .. } = run;
    let (channels, taps) = (shape.in_channels / shape.groups, height.kernel * width.kernel);
    for (step, value) in (first..).zip(patch) {
        let (within, tap) =
            if shape.channels_last { (step % channels, step / channels) } else { (step / taps, step % taps) };
        let y = height.inside(pixel / width.output, tap / width.kernel);
        let x = width.inside(pixel % width.output, tap % width.kernel);
        *value = y.zip(x).map_or(0, |(y, x)| {
            let channel = group * channels + within;
            let (plane, column) = match shape.channels_last {
                true => (image, x * shape.in_channels + channel),
                false => (image * shape.in_channels + channel, x),
            };
            let line = Unaligned::<i16>::slice(input.line(plane * height.input + y));
            i32::from(line[column].get()) - run.layer.input_zero_point
        });
    }
}
