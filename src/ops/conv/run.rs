//! Turns a part of a convolution into the matrix products that a format takes.

use super::Tensors;
use crate::error::Result;
use crate::formats::Products;
use crate::formats::layer::Layer;
use crate::levels::Level;
use crate::pack::im2col::{Geometry, Shape, Sizes, Strides};
use crate::pack::{Images, Operands};
use crate::tasks::{Outputs, Path};
use crate::view::{Batch, Element, Layout, Memory, View};

/// What all parts of a run share.
#[derive(Clone, Copy)]
pub struct ConvRun<'a> {
    pub level: &'a Level,
    pub layer: &'a Layer<'a>,
    pub shape: &'a Shape,
    pub is_depthwise: bool,
    /// The staging memory that a wide layer's products may take.
    pub room: usize,
}

impl ConvRun<'_> {
    /// Calls `multiply` with the products of each part of the tensors.
    #[inline(always)]
    pub fn run(&self, tensors: Tensors, multiply: impl Fn(Products) -> Result<Path>) -> Result<Path> {
        let ConvRun { layer, shape, is_depthwise, room, .. } = *self;
        let (element, channels) = (layer.input, shape.in_channels);
        let group_channels = channels / shape.groups;
        let padding = match element {
            Element::I16 => u32::from(layer.input_zero_point as u16) * 0x0001_0001,
            _ => u32::from(layer.input_zero_point as u8) * 0x0101_0101,
        };
        tensors.for_each_part(
            (layer, shape, room),
            #[inline(always)]
            |Tensors { batch, height, width, input, output, strides, input_has_gaps, .. }| {
                let sizes = Sizes { element, batch, channels, group_channels, height, width, padding };
                let geometry = Geometry::with_strides(input, sizes, strides[0], input_has_gaps);
                match is_depthwise {
                    true => self.by_image(geometry, (output, strides[1]), &multiply),
                    false => self.by_group(geometry, (output, strides[1]), &multiply),
                }
            },
        )
    }

    /// Makes one product for each image, with all of its channels, as the depthwise format takes them.
    fn by_image(
        &self,
        geometry: Geometry,
        (output, strides): (Memory<true>, Strides),
        multiply: impl FnOnce(Products) -> Result<Path>,
    ) -> Result<Path> {
        let (layer, channels_last) = (self.layer, self.shape.channels_last);
        let stride = if channels_last { strides.pixel } else { strides.channel };
        let layout = Layout::new(layer.output, channels_last, [geometry.output_pixels(), layer.channels], stride);
        let outputs = Outputs::new(Batch::apart(output, layout, geometry.batch, strides.image), layer.epilogue());
        multiply(Products { inputs: Operands::Gathered(&self.images(geometry)), outputs, channels_last })
    }

    /// Makes one product for each group or, with the channels first, for each image and group.
    fn by_group(
        &self,
        geometry: Geometry,
        (output, output_strides): (Memory<true>, Strides),
        multiply: impl FnOnce(Products) -> Result<Path>,
    ) -> Result<Path> {
        let (layer, Shape { mut channels_last, groups, .. }) = (self.layer, *self.shape);
        let Sizes { batch, channels, height, width, .. } = *geometry;
        let (mut strides, mut k) = ([*geometry.strides(), output_strides], channels);
        let mut is_in_place =
            height.is_identity() && width.is_identity() && strides[0].are_even(channels_last, geometry.of_input());
        // A kernel that covers its whole image makes a linear layer, whose rows are the images.
        let is_linear =
            !channels_last && batch > 1 && height.is_covered() && width.is_covered() && strides[1].channel == 1;
        if is_linear && strides[0].extent([1, channels, height.input, width.input]) == channels * geometry.taps() {
            (channels_last, is_in_place, k) = (true, true, channels * geometry.taps());
            strides = strides.map(|strides| Strides { pixel: strides.image, ..strides });
        }
        let matrices = Matrices { channels_last, batch, groups, pixels: geometry.output_pixels() };
        let outputs = matrices.of(output, layer.output, layer.channels, strides[1]);
        let outputs = Outputs { groups, ..Outputs::new(outputs, layer.epilogue()) };
        let images = self.images(geometry);
        let inputs = match is_in_place {
            true => Operands::InPlace(matrices.of(geometry.memory(), layer.input, k, strides[0])),
            false => Operands::Gathered(&images),
        };
        multiply(Products { inputs, outputs, channels_last })
    }

    #[inline(always)]
    fn images<'a>(&self, geometry: Geometry<'a>) -> Images<'a> {
        let channels_last = self.shape.channels_last;
        let gather = if channels_last { self.level.pack.patches } else { self.level.pack.planes };
        Images { gather, geometry, first_channel: 0, channels_last }
    }
}

/// How a tensor with evenly spaced pixels is viewed as one matrix for each product.
struct Matrices {
    channels_last: bool,
    batch: usize,
    groups: usize,
    pixels: usize,
}

impl Matrices {
    /// With the channels last, the whole batch is one matrix, and each group has some of its columns.
    #[inline(always)]
    fn of<'a, const W: bool>(
        &self,
        memory: Memory<'a, W>,
        element: Element,
        channels: usize,
        strides: Strides,
    ) -> Batch<'a, W> {
        let Matrices { channels_last, batch, groups, pixels } = *self;
        if channels_last {
            let layout = Layout::new(element, true, [batch * pixels, channels], strides.pixel);
            return Batch::of_columns(View::new(memory, layout), groups);
        }
        let layout = Layout::new(element, false, [pixels, channels / groups], strides.channel);
        Batch::apart(memory, layout, batch * groups, layout.columns * strides.channel)
    }
}
