//! Depthwise convolution on the stencil tile. Its lanes run along the channels if those come last in memory, and
//! otherwise along the rows of one channel.

mod channels_first;
mod channels_last;
mod phases;
mod words;

pub use words::PreparedWords;

use super::{Geometry, Shape};
use crate::dense::Stencil;
use crate::epilogue::Output;
use crate::error::Result;
use crate::isa::tuning::stencil_cycles;
use crate::isa::{Isa, Level, MAX_LANES, dispatch};
use crate::ops::Path;
use crate::ops::layer::Layer;
use crate::threads::{Axis, Grid, Threads};
use std::ops::Range;
use words::{Form, Words};

/// Beyond these, the dense engine does better or the scratch would not do.
const MOST_TAPS: usize = 1024;
const MOST_MULTIPLIER: usize = 8;
/// The most output channels in a part, roughly.
const PART_CHANNELS: usize = 256;

pub fn applies(layer: &Layer, shape: &Shape) -> bool {
    let is_depthwise =
        shape.in_channels == shape.groups && (1..=MOST_MULTIPLIER).contains(&(layer.channels / shape.groups));
    is_depthwise && !layer.wide && layer.depth <= MOST_TAPS && (shape.channels_last || channels_first::fits(shape))
}

#[derive(Clone, Copy)]
pub struct Depthwise<'a> {
    pub layer: &'a Layer,
    pub shape: &'a Shape,
    /// Without them, each part converts the layer's own weights.
    pub prepared: Option<&'a PreparedWords>,
    pub geometry: &'a Geometry,
    pub output: *mut u8,
}

// SAFETY: threads write disjoint parts of the output.
unsafe impl Sync for Depthwise<'_> {}

/// One thread's share: some output rows of some input channels of one image.
struct Part<'a> {
    layer: &'a Layer,
    geometry: &'a Geometry,
    multiplier: usize,
    rows: Range<usize>,
    inputs: Range<usize>,
    /// The image, and its output.
    input: *const u8,
    output: Output,
    /// From the first of the inputs on.
    words: Words,
}

impl Depthwise<'_> {
    /// # Safety
    /// Depthwise `applies`, and the input and the output, which is not empty, have the geometry's sizes.
    pub unsafe fn run(&self, level: Level, threads: &Threads) -> Result<Path> {
        // SAFETY: the caller's promise.
        dispatch!(level, |isa| unsafe { self.run_on(level, isa, threads) })?;
        Ok("depthwise")
    }

    /// # Safety
    /// As for `run`.
    unsafe fn run_on<S: Isa>(&self, level: Level, isa: S, threads: &Threads) -> Result {
        let (Depthwise { layer, shape, geometry, .. }, channels_last) = (*self, self.shape.channels_last);
        let (multiplier, pixels) = (layer.channels / geometry.channels, geometry.output_pixels());
        let count = threads.count_for(stencil_cycles::<S>(geometry.batch * pixels * layer.channels, layer.depth));
        let most = (PART_CHANNELS / multiplier).next_multiple_of(MAX_LANES);
        let channels =
            Axis { total: geometry.channels, most, unit: if channels_last { MAX_LANES } else { 1 }, overhead: 1 };
        // Threads that share rows of channels-last output would share its cache lines.
        let rows = Axis {
            total: geometry.height.output,
            most: geometry.height.output,
            unit: 1,
            overhead: if channels_last { 4 * MAX_LANES } else { 0 },
        };
        let grid = Grid::new(rows, channels, geometry.batch, count);
        threads.run(count, grid.tasks, |task, mut scratch| {
            let (image, rows, inputs) = grid.task(task);
            let input = geometry.start.wrapping_add(
                image * geometry.channels * geometry.height.input * geometry.width.input * layer.input.size(),
            );
            let output = self.output_of(image);
            // SAFETY: the caller's promise, and the tasks' parts are disjoint.
            unsafe {
                let words = match self.prepared {
                    Some(prepared) => prepared.starting_at(inputs.start, multiplier),
                    None => Words::convert(Form::new(level, layer, shape), layer, shape, inputs.clone(), &mut scratch),
                };
                let part = Part { layer, geometry, multiplier, rows, inputs, input, output, words };
                if channels_last {
                    part.run_channels_last(isa, scratch)
                } else {
                    part.run_channels_first(isa, shape, scratch)
                }
            }
        })
    }

    fn output_of(&self, image: usize) -> Output {
        let (layer, pixels, channels_last) = (self.layer, self.geometry.output_pixels(), self.shape.channels_last);
        let first = self.output.wrapping_add(image * pixels * layer.channels * layer.rule.element_size());
        layer.output(first, if channels_last { layer.channels } else { pixels }, 0, channels_last)
    }
}

impl Part<'_> {
    /// A stencil with this part's taps, which has yet to be given its addresses and sizes.
    fn stencil(&self, offsets: *const usize) -> Stencil {
        Stencil {
            input: self.input,
            input_stride: 0,
            offsets,
            taps: self.words.count(),
            weights: self.words.of(0, 0),
            tap_stride: 4 * self.words.stride,
            rows: 0,
            columns: 0,
            sums: std::ptr::null_mut(),
            sums_stride: 0,
        }
    }
}
