//! A run as the engines take it: depthwise, or as products whose input is in place or gathered.

use super::Tensors;
use crate::engine::depthwise::{Depthwise, TapSource};
use crate::engine::{Images, Operands, Outputs, Path};
use crate::error::Result;
use crate::kernels::Kernels;
use crate::kernels::image::{Geometry, Shape, Sizes, Steps};
use crate::ops::layer::Layer;
use crate::ops::prepared::Products;
use crate::os::Threads;
use crate::view::{Batch, Element, Layout, Memory, View};

/// Its output is not empty, and has evenly spaced pixels.
pub struct Run<'a> {
    kernels: &'a Kernels,
    layer: &'a Layer<'a>,
    shape: &'a Shape,
    geometry: Geometry<'a>,
    output: Memory<'a, true>,
    steps: Steps,
}

impl Run<'_> {
    /// Cuts the tensors into such runs.
    #[inline(always)]
    pub fn each(
        (kernels, layer, shape): (&Kernels, &Layer, &Shape),
        tensors: Tensors,
        run: impl Fn(Run) -> Result<Path>,
    ) -> Result<Path> {
        let (element, channels) = (layer.input, shape.in_channels);
        let (padding, group_channels) =
            (u32::from(layer.input_zero_point as u8) * 0x0101_0101, channels / shape.groups);
        tensors.in_even_parts(
            (shape.channels_last, layer.channels),
            [element.size(), layer.output.size()],
            #[inline(always)]
            |Tensors { batch, height, width, input, output, steps, .. }| {
                let sizes = Sizes { element, batch, channels, group_channels, height, width, padding };
                let geometry = Geometry::with_steps(input, sizes, steps[0]);
                run(Run { kernels, layer, shape, geometry, output, steps: steps[1] })
            },
        )
    }

    pub fn depthwise(self, threads: &Threads, weights: &dyn TapSource) -> Result<Path> {
        let Run { kernels, layer, shape, ref geometry, output, steps } = self;
        let stride = if shape.channels_last { steps.pixel } else { steps.channel };
        let layout = Layout::new(layer.output, shape.channels_last, [geometry.output_pixels(), layer.channels], stride);
        let images = Batch::apart(output, layout, geometry.batch, steps.image);
        let (input_zero_point, multiplier) = (layer.input_zero_point, layer.channels / shape.in_channels);
        let depthwise = Depthwise { kernels, shape, geometry, input_zero_point, multiplier };
        depthwise.convolve(threads, weights, Outputs::new(images, layer.finish()))
    }

    pub fn products(self, run: impl FnOnce(Products) -> Result<Path>) -> Result<Path> {
        let Run { kernels, layer, geometry, output, steps, shape: &Shape { mut channels_last, groups, .. } } = self;
        let Sizes { batch, channels, height, width, .. } = *geometry;
        let (mut steps, mut depth) = ([*geometry.steps(), steps], channels);
        let mut is_in_place = height.is_identity()
            && width.is_identity()
            && steps[0].are_even(channels_last, [batch, channels, height.input, width.input]);
        // A kernel that covers its image makes a linear layer, whose rows are the images.
        let is_linear =
            !channels_last && batch > 1 && height.is_covered() && width.is_covered() && steps[1].channel == 1;
        if is_linear && steps[0].extent([1, channels, height.input, width.input]) == channels * geometry.taps() {
            (channels_last, is_in_place, depth) = (true, true, channels * geometry.taps());
            steps = steps.map(|steps| Steps { pixel: steps.image, ..steps });
        }
        let cut = Cut { channels_last, batch, groups, pixels: geometry.output_pixels() };
        let outputs = cut.of(output, layer.output, layer.channels, steps[1]);
        let outputs = Outputs { groups, ..Outputs::new(outputs, layer.finish()) };
        let gather = if channels_last { kernels.image.patches } else { kernels.image.planes };
        let images = Images { gather, geometry, first_channel: 0, channels_last };
        let inputs = match is_in_place {
            true => Operands::InPlace(cut.of(Memory::from(geometry.tensor()), layer.input, depth, steps[0])),
            false => Operands::Gathered(&images),
        };
        run(Products { inputs, outputs, channels_last })
    }
}

/// How a tensor with evenly spaced pixels is cut into a matrix for each product.
struct Cut {
    channels_last: bool,
    batch: usize,
    groups: usize,
    pixels: usize,
}

impl Cut {
    /// With the channels last, the whole batch is one matrix, whose columns the groups share out.
    #[inline(always)]
    fn of<'a, const W: bool>(
        &self,
        memory: Memory<'a, W>,
        element: Element,
        channels: usize,
        steps: Steps,
    ) -> Batch<'a, W> {
        let Cut { channels_last, batch, groups, pixels } = *self;
        if channels_last {
            let layout = Layout::new(element, true, [batch * pixels, channels], steps.pixel);
            return Batch::of_columns(View::new(memory, layout), groups);
        }
        let layout = Layout::new(element, false, [pixels, channels / groups], steps.channel);
        Batch::apart(memory, layout, batch * groups, layout.columns * steps.channel)
    }
}
