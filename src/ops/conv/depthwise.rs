//! Depthwise convolution on the stencil tile. Its lanes run along the channels if those come last in memory, and
//! otherwise along the pixels of gathered planes.

use super::geometry::Geometry;
use super::planes::Planes;
use crate::buffer::Buffer;
use crate::dense::Stencil;
use crate::epilogue::{Edge, STRIP_ROWS, Strip};
use crate::error::Result;
use crate::isa::tuning::{DEPTHWISE_STRIP_SUMS, stencil_cycles};
use crate::isa::{Isa, Level, MAX_LANES, dispatch};
use crate::matrix::{Gather, Order, View, blocks, even_block_size};
use crate::ops::Path;
use crate::ops::layer::Layer;
use crate::scratch::Scratch;
use crate::threads::{Axis, Grid, Threads};
use std::ops::Range;

/// Beyond these, the dense engine does better or the scratch would not do.
const MOST_TAPS: usize = 1024;
const MOST_MULTIPLIER: usize = 8;
/// The most input channels in a part.
const PART_CHANNELS: usize = 256;

pub fn applies(layer: &Layer, in_channels: usize, groups: usize) -> bool {
    in_channels == groups
        && !layer.wide
        && layer.depth <= MOST_TAPS
        && (1..=MOST_MULTIPLIER).contains(&(layer.channels / groups))
}

/// Weights as the stencil's words, `[multiple][tap][input channel]`, and the sum of each output channel's integers.
#[derive(Clone, Copy)]
struct Words {
    data: *mut u32,
    /// Words from one tap to the next.
    stride: usize,
    sums: *mut i32,
}

impl Words {
    /// Converts the weights of some input channels, which become the first here.
    ///
    /// # Safety
    /// The layer has its weights, and there is room for those of `inputs`.
    unsafe fn fill(&self, layer: &Layer, multiplier: usize, inputs: Range<usize>) {
        let float = layer.input.is_float();
        for (index, input) in inputs.enumerate() {
            for multiple in 0..multiplier {
                let (channel, mut sum) = (input * multiplier + multiple, 0i32);
                // SAFETY: the caller's promise.
                unsafe {
                    let zero_point = layer.weight_zero_points.get(channel);
                    for tap in 0..layer.depth {
                        let word =
                            layer.weights.starting_at(channel, tap).first_as_word().wrapping_sub(zero_point as u32);
                        *self.data.add((multiple * layer.depth + tap) * self.stride + index) =
                            if float { word } else { word & 0xFFFF };
                        sum = sum.wrapping_add(word as i32);
                    }
                    *self.sums.add(index * multiplier + multiple) = sum;
                }
            }
        }
    }
}

/// The words of all channels, made once.
pub struct PreparedWords {
    words: Buffer<u32>,
    stride: usize,
    sums: Buffer<i32>,
}

impl PreparedWords {
    /// # Safety
    /// The layer has its weights, and depthwise `applies`.
    pub unsafe fn new(layer: &Layer, inputs: usize) -> Result<PreparedWords> {
        let (multiplier, stride) = (layer.channels / inputs, inputs.next_multiple_of(MAX_LANES));
        let (mut words, mut sums) =
            (Buffer::zeroed(multiplier * layer.depth * stride)?, Buffer::zeroed(layer.channels)?);
        // SAFETY: the caller's promise, and the buffers were sized for it.
        unsafe {
            Words { data: words.as_mut_ptr(), stride, sums: sums.as_mut_ptr() }.fill(layer, multiplier, 0..inputs)
        };
        Ok(PreparedWords { words, stride, sums })
    }

    pub fn bytes(&self) -> usize {
        self.words.bytes() + self.sums.bytes()
    }
}

pub struct Depthwise<'a> {
    pub level: Level,
    pub layer: &'a Layer,
    /// Without them, each part converts the layer's own weights.
    pub prepared: Option<&'a PreparedWords>,
    pub geometry: &'a Geometry,
    pub channels_last: bool,
    pub output: *mut u8,
}

// SAFETY: threads write disjoint parts of the output.
unsafe impl Sync for Depthwise<'_> {}

impl Depthwise<'_> {
    /// # Safety
    /// Depthwise `applies`, and the input and the output, which is not empty, have the geometry's sizes.
    pub unsafe fn run(&self, threads: &Threads) -> Result<Path> {
        // SAFETY: the caller's promise.
        dispatch!(self.level, |isa| unsafe { self.run_on(isa, threads) })?;
        Ok("depthwise")
    }

    fn multiplier(&self) -> usize {
        self.layer.channels / self.geometry.channels
    }

    /// # Safety
    /// As for `run`.
    unsafe fn run_on<S: Isa>(&self, isa: S, threads: &Threads) -> Result {
        let (geometry, layer, multiplier) = (self.geometry, self.layer, self.multiplier());
        let count = threads
            .count_for(stencil_cycles::<S>(geometry.batch * geometry.output_pixels() * layer.channels, layer.depth));
        let most = (PART_CHANNELS / multiplier).next_multiple_of(MAX_LANES);
        let channels =
            Axis { total: geometry.channels, most, unit: if self.channels_last { MAX_LANES } else { 1 }, overhead: 1 };
        let rows = Axis {
            total: geometry.height.output,
            most: geometry.height.output,
            unit: 1,
            overhead: usize::from(self.channels_last) * MAX_LANES,
        };
        let grid = Grid::new(rows, channels, geometry.batch, count);
        threads.run(count, grid.tasks, |task, mut scratch| {
            let (image, rows, inputs) = grid.task(task);
            // SAFETY: the caller's promise, and the tasks' parts are disjoint.
            unsafe {
                let words = if let Some(PreparedWords { words, stride, sums }) = self.prepared {
                    Words {
                        data: words[inputs.start..].as_ptr().cast_mut(),
                        stride: *stride,
                        sums: sums[inputs.start * multiplier..].as_ptr().cast_mut(),
                    }
                } else {
                    let stride = inputs.len().next_multiple_of(MAX_LANES);
                    let words = Words {
                        data: scratch.take(multiplier * layer.depth * stride),
                        stride,
                        sums: scratch.take(multiplier * stride),
                    };
                    words.fill(layer, multiplier, inputs.clone());
                    words
                };
                if self.channels_last {
                    self.run_channels_last(isa, image, rows, inputs, words, scratch);
                } else {
                    self.run_channels_first(isa, image, rows, inputs, words, scratch);
                }
            }
        })
    }

    /// A stencil with the given words, whose input and sums have yet to be set.
    fn stencil(&self, words: Words, offsets: *const usize) -> Stencil {
        Stencil {
            input: std::ptr::null(),
            element: self.layer.input,
            input_stride: 0,
            offsets,
            taps: self.layer.depth,
            weights: words.data,
            weights_by_row: !self.channels_last,
            tap_stride: 4 * words.stride,
            rows: 0,
            columns: 0,
            sums: std::ptr::null_mut(),
            sums_stride: 0,
        }
    }

    /// Writes sums of `pixels`, counted within the image, by `channels`, whose sums of weights are at `weight_sums`.
    ///
    /// # Safety
    /// The sums are valid, and no other thread writes their outputs.
    unsafe fn write<S: Isa>(
        &self,
        isa: S,
        (data, stride): (*mut u8, usize),
        image: usize,
        pixels: Range<usize>,
        channels: Range<usize>,
        weight_sums: *const i32,
    ) {
        let (layer, area) = (self.layer, self.geometry.output_pixels());
        let first = self.output.wrapping_add(image * area * layer.channels * layer.rule.element_size());
        let output = layer.output(first, if self.channels_last { layer.channels } else { area }, 0, self.channels_last);
        let pixels = Edge { offset: (-layer.input_zero_point).into(), ..Edge::plain(pixels) };
        let channels = Edge { sums: weight_sums, ..Edge::plain(channels) };
        let (rows, columns) = if self.channels_last { (pixels, channels) } else { (channels, pixels) };
        // SAFETY: the caller's promise.
        unsafe { output.write(isa, &Strip { data, stride, rows, columns, depth: layer.depth, converted: false }) };
    }

    /// # Safety
    /// As for `run`, with these rows and input channels, whose words these are, for this thread alone.
    unsafe fn run_channels_first<S: Isa>(
        &self,
        isa: S,
        image: usize,
        rows: Range<usize>,
        inputs: Range<usize>,
        words: Words,
        mut scratch: Scratch,
    ) {
        let (geometry, multiplier, taps) = (self.geometry, self.multiplier(), self.layer.depth);
        let pixels = rows.start * geometry.width.output..rows.end * geometry.width.output;
        let length =
            even_block_size(pixels.len(), DEPTHWISE_STRIP_SUMS.min((1 << 18) / taps) / multiplier, 4 * S::LANES);
        let together = (DEPTHWISE_STRIP_SUMS / length.min(pixels.len()))
            .min(STRIP_ROWS)
            .min((1 << 18) / (taps * length))
            .max(multiplier)
            / multiplier;
        let (sums, offsets) = (scratch.take::<u8>(4 * together * multiplier * length), scratch.take::<usize>(taps));
        let plane_bytes = geometry.height.input * geometry.width.input * self.layer.input.size();
        let source = View::new(
            geometry.start.wrapping_add(image * geometry.channels * plane_bytes),
            self.layer.input,
            Order::AcrossDepth,
            0,
        );
        let planes = Planes(self.level, *geometry);
        for some in blocks(inputs.clone(), together) {
            for pixels in blocks(pixels.clone(), length) {
                // SAFETY: the caller's promise. Each channel's lines have the same offsets from its first.
                unsafe {
                    let lines =
                        planes.gather(source, pixels.clone(), some.start * taps..some.end * taps, &mut scratch.rest());
                    (0..taps).for_each(|tap| *offsets.add(tap) = *lines.line_offsets.add(tap) as usize);
                    let input_stride = if some.len() > 1 { *lines.line_offsets.add(taps) as usize } else { 0 };
                    for multiple in 0..multiplier {
                        let weights = words.data.add(multiple * taps * words.stride + some.start - inputs.start);
                        let (sums, sums_stride) = (sums.add(4 * multiple * length), 4 * multiplier * length);
                        Stencil {
                            input: lines.data,
                            input_stride,
                            weights,
                            rows: some.len(),
                            columns: pixels.len(),
                            sums,
                            sums_stride,
                            ..self.stencil(words, offsets)
                        }
                        .run(isa);
                    }
                    let weight_sums = words.sums.add((some.start - inputs.start) * multiplier);
                    self.write(
                        isa,
                        (sums, 4 * length),
                        image,
                        pixels,
                        some.start * multiplier..some.end * multiplier,
                        weight_sums,
                    );
                }
            }
        }
    }

    /// # Safety
    /// As for `run_channels_first`.
    unsafe fn run_channels_last<S: Isa>(
        &self,
        isa: S,
        image: usize,
        rows: Range<usize>,
        inputs: Range<usize>,
        words: Words,
        mut scratch: Scratch,
    ) {
        let (geometry, multiplier, taps) = (self.geometry, self.multiplier(), self.layer.depth);
        let Geometry { height, width, .. } = *geometry;
        let (size, lanes) = (self.layer.input.size(), inputs.len().next_multiple_of(MAX_LANES));
        let (pixel_bytes, stride) = (geometry.channels * size, 4 * lanes * multiplier);
        let together = (DEPTHWISE_STRIP_SUMS / (lanes * multiplier)).clamp(8, STRIP_ROWS) / 4 * 4;
        let [sums, merged] = [(); 2].map(|_| scratch.take::<u8>(together * stride));
        let (offsets, padding) = (scratch.take::<usize>(taps), scratch.take::<u32>(lanes));
        let first = geometry.start.wrapping_add(image * height.input * width.input * pixel_bytes + inputs.start * size);
        // The columns at which no tap meets padding can share their offsets.
        let inner = width.meeting(0).start..width.meeting(width.kernel - 1).end;
        // SAFETY: the caller's promise. Each offset leads to the tensor or, for one pixel, to the padding.
        unsafe {
            std::slice::from_raw_parts_mut(padding, lanes).fill(geometry.padding);
            for pixels in blocks(rows.start * width.output..rows.end * width.output, together) {
                let (mut row, mut column, mut done) = (pixels.start / width.output, pixels.start % width.output, 0);
                while done < pixels.len() {
                    let shared = inner.contains(&column)
                        && height.inside(row, 0).is_some()
                        && height.inside(row, height.kernel - 1).is_some();
                    let count =
                        if shared { (inner.end.min(width.output) - column).min(pixels.len() - done) } else { 1 };
                    for tap_row in 0..height.kernel {
                        for tap_column in 0..width.kernel {
                            *offsets.add(tap_row * width.kernel + tap_column) =
                                match (height.inside(row, tap_row), width.inside(column, tap_column)) {
                                    (Some(y), Some(x)) => (y * width.input + x) * pixel_bytes,
                                    _ => padding.addr().wrapping_sub(first.addr()),
                                };
                        }
                    }
                    for multiple in 0..multiplier {
                        let (weights, sums) = (
                            words.data.add(multiple * taps * words.stride),
                            sums.add(done * stride + 4 * multiple * lanes),
                        );
                        let input_stride = width.stride.wrapping_mul(pixel_bytes);
                        Stencil {
                            input: first,
                            input_stride,
                            weights,
                            rows: count,
                            columns: inputs.len(),
                            sums,
                            sums_stride: stride,
                            ..self.stencil(words, offsets)
                        }
                        .run(isa);
                    }
                    done += count;
                    (row, column) = if column + count == width.output { (row + 1, 0) } else { (row, column + count) };
                }
                if multiplier > 1 {
                    for (pixel, multiple) in (0..done * multiplier).map(|line| (line / multiplier, line % multiplier)) {
                        let (from, to) =
                            (sums.add(pixel * stride).cast::<u32>(), merged.add(pixel * stride).cast::<u32>());
                        (0..inputs.len()).for_each(|input| {
                            *to.add(input * multiplier + multiple) = *from.add(multiple * lanes + input)
                        });
                    }
                }
                let finished = if multiplier > 1 { merged } else { sums };
                self.write(
                    isa,
                    (finished, stride),
                    image,
                    pixels,
                    inputs.start * multiplier..inputs.end * multiplier,
                    words.sums,
                );
            }
        }
    }
}
