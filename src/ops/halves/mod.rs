//! Layers from i16 to i16. The input, and any i16 weights, are cut into high and low bytes, which 8-bit operators multiply.
//! Their sums are then joined exactly. A layer that this cannot serve runs as plain dot products in 64 bits.

mod bytes;
mod direct;
mod finish;
mod tiles;

use super::choice::Strategy;
use super::conv::{Conv, Tensors};
use super::linear::{Extras, Linear};
use crate::buffer::{Buffer, try_box};
use crate::error::Result;
use crate::formats::Format;
use crate::formats::halves::ToI16;
use crate::formats::layer::{Layer, OwnedLayer};
use crate::formats::source::{RawWeights, WeightSource};
use crate::levels::Level;
use crate::os::{Threads, with_staging};
use crate::pack::im2col::{Dimension, Shape};
use crate::tasks::Path;
use crate::view::{Element, Layout, Matrix, MatrixMut, Unaligned};

/// One run of a convolution. A linear layer's rows are an image that is one pixel wide.
struct Run<'a> {
    level: &'static Level,
    threads: &'a Threads,
    layer: &'a Layer<'a>,
    rule: ToI16,
    shape: &'a Shape,
    batch: usize,
    height: Dimension,
    width: Dimension,
    /// The rows of every image or, with the channels first, of every plane.
    input: Matrix<'a>,
}

impl<'a> Run<'a> {
    /// The run, and its output: a row for each pixel or, with the channels first, for each plane. None if that is empty.
    fn of_images(
        (level, threads): (&'static Level, &'a Threads),
        (layer, rule): (&'a Layer, ToI16),
        shape: &'a Shape,
        tensors: Tensors<'a>,
    ) -> Option<(Self, MatrixMut<'a>)> {
        let (Tensors { batch, height, width, input, output, .. }, channels) = (tensors, shape.in_channels);
        (batch > 0 && layer.channels > 0).then_some(())?;
        let (rows, pixels) = (batch * height.input, height.output * width.output);
        let [inputs, outputs] = match shape.channels_last {
            true => [[rows, width.input * channels], [batch * pixels, layer.channels]],
            false => [[rows.saturating_mul(channels), width.input], [batch * layer.channels, pixels]],
        };
        let input = Matrix::new(input, Layout::dense(Element::I16, true, inputs));
        let output = MatrixMut::new(output, Layout::dense(Element::I16, true, outputs));
        Some((Run { level, threads, layer, rule, shape, batch, height, width, input }, output))
    }
}

/// An operator from u8 to i32.
#[expect(clippy::large_enum_variant, reason = "a layer holds two at most")]
enum Part {
    Conv(Conv),
    Linear(Linear),
}

impl Part {
    fn run(&self, threads: &Threads, tensors: Tensors) -> Result<Path> {
        match self {
            Part::Conv(conv) => conv.run(threads, tensors),
            Part::Linear(linear) => {
                let (rows, layer) = (tensors.batch * tensors.height.output, &linear.layer().bare);
                let input = Matrix::new(tensors.input, Layout::dense(Element::U8, true, [rows, layer.k]));
                let sums = MatrixMut::new(tensors.output, Layout::dense(Element::I32, true, [rows, layer.channels]));
                linear.run(threads, &input, sums, &Extras::default())
            }
        }
    }
}

pub struct Halves {
    level: &'static Level,
    pub layer: OwnedLayer,
    rule: ToI16,
    shape: Shape,
    layout: Layout,
    pub nonzeros: usize,
    /// For the weights' low bytes, and for any high ones. A direct layer has neither.
    parts: [Option<Part>; 2],
    /// The table of `tiles::fill_terms`, if there are parts.
    terms: Buffer<u32>,
    /// The weights, if there are none.
    weights: Buffer<u8>,
}

impl Halves {
    /// A convolution or, without a shape, a linear layer.
    pub fn new(
        level: &'static Level,
        (layer, rule): (&Layer, ToI16),
        weights: &RawWeights,
        shape: Option<Shape>,
        strategy: Strategy,
    ) -> Result<Box<Halves>> {
        let ones = [1; 2];
        let own_shape = shape.unwrap_or(Shape {
            channels_last: true,
            in_channels: layer.k,
            groups: 1,
            kernel: ones,
            stride: ones,
            dilation: ones,
        });
        let (mut parts, mut terms, mut kept) = ([None, None], Buffer::zeroed(0)?, &[][..]);
        if tiles::applies(layer, weights, &own_shape, 0) {
            let room = bytes::room(weights);
            let (mut digits, mut zero_points) = (Buffer::zeroed(room.0)?, Buffer::zeroed(room.1)?);
            for (index, part) in parts.iter_mut().enumerate().take(weights.layout.element.size()) {
                let half = &bytes::half(weights, index, &mut digits, &mut zero_points);
                let (layer, all) = (bytes::layer_of(half), (half as &dyn WeightSource, half.bytes.len()));
                *part = Some(match shape {
                    Some(shape) => Part::Conv(Conv::new(level, &layer, half, shape, strategy)?),
                    None => Part::Linear(Linear::new(level, &layer, all, strategy, Default::default())?),
                });
            }
            terms = Buffer::zeroed(tiles::TERMS * layer.channels)?;
            tiles::fill_terms(level, layer, weights, &mut terms);
        } else {
            kept = weights.bytes;
        }
        let (layout, nonzeros, shape) = (weights.layout, weights.all_nonzeros(), own_shape);
        let (layer, weights) = (OwnedLayer::new(layer)?, Buffer::copy_of(Unaligned::slice(kept))?);
        try_box(Halves { level, layer, rule, shape, layout, nonzeros, parts, terms, weights })
    }

    /// The format of a run of so many rows.
    pub fn format_for(&self, rows: usize) -> Format {
        match &self.parts[0] {
            Some(Part::Conv(conv)) => conv.format(),
            Some(Part::Linear(linear)) => linear.format_for(2 * rows),
            None => Format::Dense,
        }
    }

    pub fn multiply_bits(&self) -> u32 {
        match &self.parts[0] {
            Some(Part::Conv(conv)) => conv.multiply_bits(),
            Some(Part::Linear(linear)) => linear.multiply_bits(),
            None => 32,
        }
    }

    pub fn bytes(&self) -> usize {
        let parts = self.parts.iter().flatten().map(|part| match part {
            Part::Conv(conv) => conv.bytes(),
            Part::Linear(linear) => linear.bytes(),
        });
        size_of::<Self>() + self.layer.bytes() + self.terms.bytes() + self.weights.bytes() + parts.sum::<usize>()
    }

    /// Runs a linear layer whose output is not empty.
    pub fn run_rows(&self, threads: &Threads, input: &Matrix, output: MatrixMut) -> Result<Path> {
        let Halves { level, rule, ref shape, .. } = *self;
        let [height, width] = [input.rows, 1].map(|size| Dimension {
            input: size,
            output: size,
            kernel: 1,
            stride: 1,
            dilation: 1,
            before: 0,
        });
        let layer = &self.layer.get(false);
        self.run(&Run { level, threads, layer, rule, shape, batch: 1, height, width, input: *input }, output)
    }

    pub fn run_images(&self, threads: &Threads, tensors: Tensors) -> Result<Path> {
        let layer = self.layer.get(false);
        Run::of_images((self.level, threads), (&layer, self.rule), &self.shape, tensors)
            .map_or(Ok("empty"), |(run, output)| self.run(&run, output))
    }

    fn run(&self, run: &Run, output: MatrixMut) -> Result<Path> {
        if self.parts[0].is_none() {
            let zero_points = run.layer.weight_zero_points;
            return direct::multiply(
                run,
                &RawWeights { bytes: &self.weights, layout: self.layout, zero_points },
                output,
            );
        }
        let multiply = &mut |index: usize, tensors: Tensors| match &self.parts[index] {
            Some(part) => part.run(run.threads, tensors),
            None => unreachable!("each byte of a weight has its part"),
        };
        with_staging(|staging| tiles::multiply(run, (self.layout.element, &self.terms), multiply, output, staging))?
    }

    /// Convolves straight from the caller's weights, unless they must be made sparse.
    pub fn once(
        (level, threads): (&'static Level, &Threads),
        (layer, rule): (&Layer, ToI16),
        weights: &RawWeights,
        shape: Shape,
        strategy: Strategy,
        tensors: Tensors,
    ) -> Result<Path> {
        let Some((run, output)) = Run::of_images((level, threads), (layer, rule), &shape, tensors) else {
            return Ok("empty");
        };
        if strategy == Strategy::Sparse {
            return Halves::new(level, (layer, rule), weights, Some(shape), strategy)?.run(&run, output);
        }
        let room = bytes::room(weights);
        if !tiles::applies(layer, weights, &shape, room.0 + 4 * (room.1 + tiles::TERMS * layer.channels)) {
            return direct::multiply(&run, weights, output);
        }
        with_staging(|mut staging| {
            let (digits, zero_points) = (staging.take(room.0), staging.take(room.1));
            let terms = staging.take(tiles::TERMS * layer.channels);
            tiles::fill_terms(level, layer, weights, terms);
            // Each tile cuts i16 weights again, so that only one half takes room.
            let multiply = &mut |index, tensors: Tensors| {
                let half = &bytes::half(weights, index, digits, zero_points);
                Conv::once(level, threads, (&bytes::layer_of(half), half), shape, strategy, tensors)
            };
            tiles::multiply(&run, (weights.layout.element, terms), multiply, output, staging)
        })?
    }
}
