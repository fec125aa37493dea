//! A run as the engines take it: depthwise, or as products whose input is in place or gathered.

use super::Tensors;
use crate::error::Result;
use crate::formats::Products;
use crate::formats::layer::Layer;
use crate::levels::Level;
use crate::pack::im2col::{Geometry, Shape, Sizes, Strides};
use crate::pack::{Images, Operands};
use crate::tasks::{Outputs, Path};
use crate::view::{Batch, Element, Layout, Memory, View};

/// Its output is not empty, and has evenly spaced pixels.
pub struct ConvRun<'a> {
    level: &'a Level,
    layer: &'a Layer<'a>,
    shape: &'a Shape,
    geometry: Geometry<'a>,
    output: Memory<'a, true>,
    steps: Strides,
}

impl ConvRun<'_> {
    /// Cuts the tensors into such runs.
    #[inline(always)]
    pub fn each(
        (level, layer, shape): (&Level, &Layer, &Shape),
        tensors: Tensors,
        run: impl Fn(ConvRun) -> Result<Path>,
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
                run(ConvRun { level, layer, shape, geometry, output, steps: steps[1] })
            },
        )
    }

    /// Runs one product for each image, with all its channels, as the depthwise format takes them.
    pub fn by_image(self, run: impl FnOnce(Products) -> Result<Path>) -> Result<Path> {
        let ConvRun { level, layer, geometry, output, steps, shape: &Shape { channels_last, .. } } = self;
        let stride = if channels_last { steps.pixel } else { steps.channel };
        let layout = Layout::new(layer.output, channels_last, [geometry.output_pixels(), layer.channels], stride);
        let outputs = Outputs::new(Batch::apart(output, layout, geometry.batch, steps.image), layer.epilogue());
        run(Products { inputs: Operands::Gathered(&images(level, geometry, channels_last)), outputs, channels_last })
    }

    /// Runs one product for each group or, with the channels first, for each image and group.
    pub fn by_group(self, run: impl FnOnce(Products) -> Result<Path>) -> Result<Path> {
        let ConvRun { level, layer, geometry, output, steps, shape: &Shape { mut channels_last, groups, .. } } = self;
        let Sizes { batch, channels, height, width, .. } = *geometry;
        let (mut steps, mut k) = ([*geometry.steps(), steps], channels);
        let mut is_in_place = height.is_identity()
            && width.is_identity()
            && steps[0].are_even(channels_last, [batch, channels, height.input, width.input]);
        // A kernel that covers its image makes a linear layer, whose rows are the images.
        let is_linear =
            !channels_last && batch > 1 && height.is_covered() && width.is_covered() && steps[1].channel == 1;
        if is_linear && steps[0].extent([1, channels, height.input, width.input]) == channels * geometry.taps() {
            (channels_last, is_in_place, k) = (true, true, channels * geometry.taps());
            steps = steps.map(|steps| Strides { pixel: steps.image, ..steps });
        }
        let cut = Cut { channels_last, batch, groups, pixels: geometry.output_pixels() };
        let outputs = cut.of(output, layer.output, layer.channels, steps[1]);
        let outputs = Outputs { groups, ..Outputs::new(outputs, layer.epilogue()) };
        let images = images(level, geometry, channels_last);
        let inputs = match is_in_place {
            true => Operands::InPlace(cut.of(Memory::from(geometry.tensor()), layer.input, k, steps[0])),
            false => Operands::Gathered(&images),
        };
        run(Products { inputs, outputs, channels_last })
    }
}

#[inline(always)]
fn images<'a>(level: &Level, geometry: Geometry<'a>, channels_last: bool) -> Images<'a> {
    let gather = if channels_last { level.pack.patches } else { level.pack.planes };
    Images { gather, geometry, first_channel: 0, channels_last }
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
        steps: Strides,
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
