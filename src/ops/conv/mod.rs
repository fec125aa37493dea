//! Convolution. A depthwise one has its own format. Any other is a matrix product, whose input is read in place if the
//! kernel is 1 x 1, and otherwise goes through im2col.

mod merged;
mod run;
mod tensors;

pub use tensors::Tensors;

use super::choice::{MANY_ROWS, Strategy};
use super::prepared::Prepared;
use super::wide;
use crate::error::Result;
use crate::formats::dense::{self, Factor};
use crate::formats::layer::Layer;
use crate::formats::source::{RawWeights, WeightSource};
use crate::formats::wide::direct;
use crate::formats::{Format, Products, Request, depthwise};
use crate::levels::Level;
use crate::os::Threads;
use crate::pack::im2col::Shape;
use crate::tasks::Path;
use merged::Merged;
use run::ConvRun;

/// Some neighbouring groups, with their weights.
struct Groups {
    shape: Shape,
    prepared: Prepared,
}

pub struct Conv {
    first: Groups,
    /// If groups are merged, these are the ones that were left over.
    rest: Option<Groups>,
    is_depthwise: bool,
    /// The layer without its arrays.
    pub layer: Layer<'static>,
    pub nonzeros: usize,
}

/// `room` is the staging memory that a wide layer would have.
fn is_depthwise(layer: &Layer, shape: &Shape, strategy: Strategy, room: usize) -> bool {
    matches!(strategy, Strategy::Auto | Strategy::Dense)
        && depthwise::applies(shape, layer.channels)
        && (!layer.wide || wide::is_staged(layer, shape.window(), room))
}

impl Conv {
    pub fn new(
        level: &'static Level,
        layer: &Layer,
        weights: &RawWeights,
        shape: Shape,
        strategy: Strategy,
    ) -> Result<Conv> {
        let nonzeros = weights.all_nonzeros();
        let is_depthwise = is_depthwise(layer, &shape, strategy, wide::ROOM);
        let may_merge = !is_depthwise && layer.weight.size() == 1 && layer.weight_reach <= u8::MAX.into();
        let factor = if may_merge { Merged::factor(weights, &shape) } else { 1 };
        let group_outputs = layer.channels / shape.groups;
        let prepare = |first: usize, groups: usize, factor: usize| {
            let channels = first * group_outputs..(first + groups) * group_outputs;
            let shape = Shape { in_channels: shape.in_channels / shape.groups * groups, groups, ..shape };
            let merged = (factor > 1 || first > 0).then(|| Merged::new(weights, channels.clone(), &shape, factor));
            let merged = merged.transpose()?;
            let (weights, shape) = merged.as_ref().map_or((*weights, shape), |it| (it.weights(weights), it.shape));
            let request = Request {
                layer: &layer.part(channels, weights.layout.columns),
                weights: &weights,
                nonzeros: if merged.is_some() { weights.all_nonzeros() } else { nonzeros },
                given_bytes: weights.bytes.len(),
                groups: shape.groups,
                channels_last: shape.channels_last,
                is_linear: false,
                pads_images: shape.suits_padded_copy(),
                compressor: level.pack.compressor,
            };
            let prepared = wide::prepare(level, &request, (strategy, shape.window()), &|request| match is_depthwise {
                true => Prepared::of(level, request.layer, depthwise::pack(&level.depthwise, request, shape)?),
                false => Prepared::new(level, request, strategy),
            });
            prepared.map(|prepared| Groups { shape, prepared })
        };
        let left_over = shape.groups % factor;
        let first = prepare(0, shape.groups - left_over, factor)?;
        let rest = (left_over > 0).then(|| prepare(shape.groups - left_over, left_over, left_over)).transpose()?;
        Ok(Conv { first, rest, is_depthwise, layer: layer.bare(), nonzeros })
    }

    pub fn format(&self) -> Format {
        self.first.prepared.weights_for(MANY_ROWS).format()
    }

    pub fn multiply_bits(&self) -> u32 {
        self.first.prepared.multiply_bits()
    }

    pub fn bytes(&self) -> usize {
        self.first.prepared.bytes() + self.rest.as_ref().map_or(0, |rest| rest.prepared.bytes())
    }

    /// The tensors must have the kernel that this convolution was made with.
    pub fn run(&self, threads: &Threads, mut tensors: Tensors) -> Result<Path> {
        let Groups { shape, prepared } = &self.first;
        if !self.is_depthwise || depthwise::as_row(shape, self.layer.channels).is_some() {
            tensors.transpose_if_column(shape.channels_last);
        }
        if let Some(rest) = self.rest.as_ref().filter(|_| tensors.has_pixels()) {
            let layer = &prepared.layer.bare;
            let bytes = [shape.in_channels * layer.input.size(), layer.channels * layer.output.size()];
            rest.run(threads, tensors.skip(bytes), false)?;
        }
        self.first.run(threads, tensors, self.is_depthwise)
    }

    /// Runs straight from the caller's weights. Only the sparse formats need them prepared.
    pub fn once(
        level: &'static Level,
        threads: &Threads,
        (layer, weights): (&Layer, &RawWeights),
        shape: Shape,
        strategy: Strategy,
        mut tensors: Tensors,
    ) -> Result<Path> {
        if strategy == Strategy::Sparse {
            return Conv::new(level, layer, weights, shape, strategy)?.run(threads, tensors);
        }
        let shape = &if tensors.transpose_if_column(shape.channels_last) { shape.transposed() } else { shape };
        let room = wide::room_beside(weights);
        let is_depthwise = is_depthwise(layer, shape, strategy, room);
        let multiply_narrow = |layer: &Layer, weights: &RawWeights, products: Products| {
            if is_depthwise {
                let taps = depthwise::Unprepared::new(&level.depthwise, weights, layer.weight_reach, shape);
                return depthwise::convolve(&level.depthwise, threads, (layer, shape), &taps, products);
            }
            let n = products.outputs.matrices.columns;
            let group = |group: usize| Factor::of_weights(weights, group * n..(group + 1) * n);
            dense::multiply_layer(&level.dense, threads, layer, products, group)
        };
        ConvRun { level, layer, shape, is_depthwise, room }.run(tensors, |products| {
            if !layer.wide {
                multiply_narrow(layer, weights, products)
            } else if wide::is_staged(layer, shape.window(), room) {
                wide::multiply_once((level, threads), (layer, weights), products, &multiply_narrow)
            } else {
                direct::multiply(&level.wide, threads, layer, weights.matrix(), products)
            }
        })
    }
}

impl Groups {
    fn run(&self, threads: &Threads, tensors: Tensors, is_depthwise: bool) -> Result<Path> {
        let Groups { shape, prepared } = self;
        let layer = &prepared.layer.get(tensors.has_residual);
        let run = ConvRun { level: prepared.level, layer, shape, is_depthwise, room: wide::ROOM };
        run.run(tensors, |products| prepared.run(threads, layer, products))
    }
}

#[cfg(test)]
mod tests {
    use super::{Conv, Level, Shape, Tensors, Threads};
    use crate::ops::reference::{Quantization, TestLayer, strategies};
    use crate::pack::im2col::{Dimension, Strides};
    use crate::testing::{Random, Values, config};
    use proptest::prelude::*;
    use proptest::sample::select;

    fn dimension(input: std::ops::Range<usize>) -> impl Strategy<Value = Dimension> {
        let (kernel, stride, dilation) = (
            select(vec![1, 1, 2, 3, 3, 3, 5, 7]),
            select(vec![1, 1, 1, 1, 2, 2, 2, 3, 4, 5]),
            select(vec![1, 1, 1, 1, 2, 3, 7]),
        );
        (input, kernel, stride, dilation, prop::option::of((-2..12isize, -2..12isize))).prop_map(
            |(input, kernel, stride, dilation, padding)| {
                let reach = (dilation * (kernel - 1)) as isize;
                let (before, after) = padding.unwrap_or((reach / 2, reach - reach / 2));
                let output =
                    usize::try_from(input as isize + before + after - reach - 1).map_or(0, |room| room / stride + 1);
                Dimension { input, output, kernel, stride, dilation, before }
            },
        )
    }

    /// A kernel that covers an input of this size.
    fn covered(input: usize) -> Dimension {
        Dimension { input, output: 1, kernel: input, stride: 1, dilation: 1, before: 0 }
    }

    /// The strides of a tensor with a gap after each of its three inner blocks, and its elements.
    fn spaced(
        channels_last: bool,
        sizes @ [batch, channels, height, width]: [usize; 4],
        gaps: [usize; 3],
    ) -> (Strides, usize) {
        let counts = if channels_last { [channels, width, height] } else { [width, height, channels] };
        let inner = counts[0] + gaps[0];
        let middle = counts[1] * inner + gaps[1];
        let strides = Strides::new(channels_last, [counts[2] * middle + gaps[2], middle, inner]);
        (strides, if batch == 0 { 0 } else { strides.extent(sizes) })
    }

    proptest! {
        #![proptest_config(config(300))]

        #[test]
        fn every_strategy_matches_a_plain_loop(
            ((groups, inputs, outputs), height, width) in prop_oneof![
                4 => ((1..4usize, 0..7usize, 1..20usize), dimension(0..12), dimension(0..24)),
                4 => ((1..40usize, 1..2usize, 1..4usize), dimension(1..12), dimension(1..24)),
                1 => ((4..24usize, 2..5usize, 1..6usize), dimension(1..8), dimension(1..8)),
                1 => ((250..300usize, 1..2usize, 1..3usize), dimension(1..4), dimension(1..6)),
                1 => ((1..2usize, 100..260usize, 1..10usize), dimension(1..5), dimension(1..6)),
                1 => ((1..3usize, 1..3usize, 1..3usize), dimension(1..4), dimension(1000..2500)),
                1 => ((1..20usize, 1..3usize, 1..3usize), dimension(1..60), Just(covered(1))),
                1 => ((1..3usize, 1..40usize, 1..20usize), (1..4usize).prop_map(covered), (1..4usize).prop_map(covered)),
                1 => ((1..4usize, 1..2usize, 1..3usize), (30..40usize).prop_map(covered), (30..40usize).prop_map(covered)),
            ],
            gaps in prop::array::uniform2(prop_oneof![Just([0; 3]), prop::array::uniform3(select(vec![0, 0, 1, 5usize]))]),
            batch in select(vec![1, 1, 2usize]),
            (channels_last, weights_by_tap) in any::<(bool, bool)>(),
            quantization in Quantization::any(),
            threads in 1..5usize,
            seed: u64,
        ) {
            let mut random = Random(seed);
            let (in_channels, channels, taps) = (groups * inputs, groups * outputs, height.kernel * width.kernel);
            let test = TestLayer::new(&mut random, quantization, channels, inputs * taps, !(channels_last && inputs == 1 && weights_by_tap));
            let (from, count) = spaced(channels_last, [batch, in_channels, height.input, width.input], gaps[0]);
            let input = Values::random(&mut random, quantization.input, count);
            let ((to, count), pixels) = (spaced(channels_last, [batch, channels, height.output, width.output], gaps[1]), height.output * width.output);
            let before = Values::random(&mut random, quantization.output, count);
            let mut expected = before.floats();
            for at in 0..batch * channels * pixels {
                let (image, channel, row, column) = (at / pixels / channels, at / pixels % channels, at % pixels / width.output, at % width.output);
                expected[image * to.image + channel * to.channel + row * to.row + column * to.pixel] = test.output(channel, |step| {
                    let (within, tap) = if channels_last { (step % inputs, step / inputs) } else { (step / taps, step % taps) };
                    let y = (row * height.stride + tap / width.kernel * height.dilation).checked_add_signed(-height.before)?;
                    let x = (column * width.stride + tap % width.kernel * width.dilation).checked_add_signed(-width.before)?;
                    let plane = image * from.image + (channel / outputs * inputs + within) * from.channel;
                    (y < height.input && x < width.input).then(|| input.get(plane + y * from.row + x * from.pixel))
                });
            }

            let (kernel, stride, dilation) = ([height.kernel, width.kernel], [height.stride, width.stride], [height.dilation, width.dilation]);
            let (shape, threads) = (Shape { channels_last, in_channels, groups, kernel, stride, dilation }, Threads::for_test(threads));
            for level in Level::supported() {
                for strategy in strategies(level).map(Some).chain([None]) {
                    let mut actual = before.clone();
                    let (tensors, (layer, weights)) = (Tensors { batch, height, width, input: (&input[..]).into(), output: (&mut actual[..]).into(), strides: [from, to], input_has_gaps: gaps[0] != [0; 3], has_residual: false }, test.layer());
                    let path = match strategy {
                        Some(strategy) => Conv::new(level, &layer, &weights, shape, strategy).unwrap().run(&threads, tensors),
                        None => Conv::once(level, &threads, (&layer, &weights), shape, super::Strategy::Auto, tensors),
                    };
                    prop_assert!(actual.floats() == expected, "{path:?} with {strategy:?} at {:?}", level.name);
                }
            }
        }
    }
}
