//! Convolution: depthwise on its own tile, and otherwise as products whose input is in place (1 x 1) or gathered.

use super::choice::{MANY_PIXELS, Strategy};
use super::layer::{Layer, OwnedLayer};
use super::prepared::{Prepared, Products, Use};
use crate::engine::depthwise::{self, Depthwise, TapSource};
use crate::engine::tuning::Format;
use crate::engine::{Images, Operands, Outputs, Path};
use crate::error::Result;
use crate::kernels::Kernels;
use crate::kernels::image::{Dimension, Geometry, Shape, Sizes};
use crate::os::Threads;
use crate::view::{Batch, Layout, Memory, View};
use crate::weights::{Given, Merged, Source, UnpreparedWords, Words};

/// One run's tensors, which have no gaps.
pub struct Tensors<'a> {
    pub batch: usize,
    pub height: Dimension,
    pub width: Dimension,
    pub input: &'a [u8],
    /// It has room for the output.
    pub output: Memory<'a, true>,
    /// It holds a residual.
    pub adds_old: bool,
}

#[expect(clippy::large_enum_variant, reason = "an operator holds one")]
enum Engine {
    Depthwise(OwnedLayer, Words),
    Products(Prepared),
}

pub struct Conv {
    kernels: &'static Kernels,
    shape: Shape,
    engine: Engine,
    pub nonzeros: usize,
}

fn is_depthwise(layer: &Layer, shape: &Shape, strategy: Strategy) -> bool {
    matches!(strategy, Strategy::Auto | Strategy::Dense) && !layer.wide && depthwise::applies(shape, layer.channels)
}

impl Conv {
    pub fn new(
        kernels: &'static Kernels,
        layer: &Layer,
        weights: &Given,
        shape: Shape,
        strategy: Strategy,
    ) -> Result<Conv> {
        let nonzeros = weights.all_nonzeros();
        if is_depthwise(layer, &shape, strategy) {
            let words = UnpreparedWords::new(kernels, weights, layer.weight_reach, &shape).prepare()?;
            return Ok(Conv { kernels, shape, engine: Engine::Depthwise(OwnedLayer::new(layer)?, words), nonzeros });
        }
        let may_merge = !layer.input.is_float() && !layer.wide && layer.weight_reach <= u8::MAX.into();
        let merged = if may_merge { Merged::new(weights, &shape)? } else { None };
        let (weights, shape) =
            merged.as_ref().map_or((*weights, shape), |merged| (merged.weights(weights), merged.shape));
        let (mut layer, usage) = (
            *layer,
            Use {
                groups: shape.groups,
                channels_last: shape.channels_last,
                few_pixels: false,
                given_bytes: weights.bytes.len(),
            },
        );
        layer.depth = weights.layout.columns;
        let prepared = Prepared::new(kernels, &layer, (&weights, nonzeros), strategy, usage)?;
        Ok(Conv { kernels, shape, engine: Engine::Products(prepared), nonzeros })
    }

    pub fn layer(&self) -> &OwnedLayer {
        let (Engine::Depthwise(layer, _) | Engine::Products(Prepared { layer, .. })) = &self.engine;
        layer
    }

    pub fn format(&self) -> Format {
        if let Engine::Products(prepared) = &self.engine { prepared.format_for(MANY_PIXELS) } else { Format::Dense }
    }

    pub fn multiply_bits(&self) -> u32 {
        match &self.engine {
            Engine::Depthwise(layer, _) => {
                32 / self.kernels.dense(layer.bare.input.is_float(), false).words.group() as u32
            }
            Engine::Products(prepared) => prepared.multiply_bits(),
        }
    }

    pub fn bytes(&self) -> usize {
        match &self.engine {
            Engine::Depthwise(layer, words) => layer.bytes() + words.bytes(),
            Engine::Products(prepared) => prepared.bytes(),
        }
    }

    /// The tensors' kernel is the one that this was made with.
    pub fn run(&self, threads: &Threads, tensors: Tensors) -> Result<Path> {
        let layer = self.layer().get(tensors.adds_old);
        let Some(run) = Run::new(self.kernels, &layer, &self.shape, tensors) else { return Ok("empty") };
        match &self.engine {
            Engine::Depthwise(_, words) => run.depthwise(threads, words),
            Engine::Products(prepared) => run.products(|products| prepared.run(threads, &layer, products)),
        }
    }

    /// Runs straight from the caller's weights. Only the sparse engine needs them prepared.
    pub fn once(
        kernels: &'static Kernels,
        threads: &Threads,
        (layer, weights): (&Layer, &Given),
        shape: Shape,
        strategy: Strategy,
        tensors: Tensors,
    ) -> Result<Path> {
        if strategy == Strategy::Sparse {
            return Conv::new(kernels, layer, weights, shape, strategy)?.run(threads, tensors);
        }
        let Some(run) = Run::new(kernels, layer, &shape, tensors) else { return Ok("empty") };
        if is_depthwise(layer, &shape, strategy) {
            return run.depthwise(threads, &UnpreparedWords::new(kernels, weights, layer.weight_reach, &shape));
        }
        let channels = layer.channels / shape.groups;
        let group = |group: usize| weights.factor(group * channels..(group + 1) * channels);
        run.products(|products| products.run_dense(kernels, threads, layer, group))
    }
}

/// A run that has some output.
struct Run<'a> {
    kernels: &'a Kernels,
    layer: &'a Layer<'a>,
    shape: &'a Shape,
    geometry: Geometry<'a>,
    output: Memory<'a, true>,
}

impl<'a> Run<'a> {
    #[inline(always)]
    fn new(kernels: &'a Kernels, layer: &'a Layer, shape: &'a Shape, tensors: Tensors<'a>) -> Option<Self> {
        let (Tensors { batch, height, width, input, output, .. }, channels) = (tensors, shape.in_channels);
        let (padding, group_channels) =
            (u32::from(layer.input_zero_point as u8) * 0x0101_0101, channels / shape.groups);
        let sizes = Sizes { element: layer.input, batch, channels, group_channels, height, width, padding };
        let has_output = batch > 0 && sizes.output_pixels() > 0 && layer.channels > 0;
        has_output.then(|| Run { kernels, layer, shape, geometry: Geometry::new(input, sizes), output })
    }

    fn depthwise(self, threads: &Threads, weights: &dyn TapSource) -> Result<Path> {
        let Run { kernels, layer, shape, ref geometry, output } = self;
        let layout = Layout::dense(layer.output, shape.channels_last, [geometry.output_pixels(), layer.channels]);
        let outputs = Outputs::new(Batch::new(output, layout, geometry.batch), layer.finish());
        let (input_zero_point, multiplier) = (layer.input_zero_point, layer.channels / shape.in_channels);
        Depthwise { kernels, shape, geometry, input_zero_point, multiplier }.convolve(threads, weights, outputs)
    }

    fn products(self, run: impl FnOnce(Products) -> Result<Path>) -> Result<Path> {
        let Run { kernels, layer, geometry, output, shape: &Shape { channels_last, groups, .. } } = self;
        let (inputs, pixels) = (Memory::from(geometry.tensor()), geometry.output_pixels());
        /// With the channels last, the whole batch is one matrix, whose columns the groups share out.
        #[inline(always)]
        fn cut<const WRITABLE: bool>(
            memory: Memory<WRITABLE>,
            layout: Layout,
            batch: usize,
            groups: usize,
        ) -> Batch<WRITABLE> {
            let Layout { element, row_major, rows, columns, .. } = layout;
            match row_major {
                true => Batch::of_columns(View::new(memory, Layout { rows: batch * rows, ..layout }), groups),
                false => Batch::new(memory, Layout::dense(element, false, [rows, columns / groups]), batch * groups),
            }
        }
        let outputs =
            cut(output, Layout::dense(layer.output, channels_last, [pixels, layer.channels]), geometry.batch, groups);
        let outputs = Outputs { groups, ..Outputs::new(outputs, layer.finish()) };
        let gather = if channels_last { kernels.image.patches } else { kernels.image.planes };
        let (images, layout) = (
            Images { gather, geometry, first_channel: 0 },
            Layout::dense(layer.input, channels_last, [pixels, geometry.channels]),
        );
        let inputs = match geometry.height.is_identity() && geometry.width.is_identity() {
            true => Operands::InPlace(cut(inputs, layout, geometry.batch, groups)),
            false => Operands::Gathered(&images),
        };
        run(Products { inputs, outputs, channels_last })
    }
}

#[cfg(test)]
mod tests {
    use super::{Conv, Dimension, Format, Kernels, Shape, Strategy as Engine, Tensors, Threads};
    use crate::ops::reference::{Quantization, TestLayer};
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

    proptest! {
        #![proptest_config(config(300))]

        #[test]
        fn every_strategy_matches_a_plain_loop(
            ((groups, inputs, outputs), height, width) in prop_oneof![
                4 => ((1..4usize, 0..7usize, 1..20usize), dimension(0..12), dimension(0..24)),
                4 => ((1..40usize, 1..2usize, 1..4usize), dimension(1..12), dimension(1..24)),
                1 => ((4..13usize, 2..5usize, 1..6usize), dimension(1..8), dimension(1..8)),
                1 => ((250..300usize, 1..2usize, 1..3usize), dimension(1..4), dimension(1..6)),
                1 => ((1..2usize, 100..260usize, 1..10usize), dimension(1..5), dimension(1..6)),
                1 => ((1..3usize, 1..3usize, 1..3usize), dimension(1..4), dimension(1000..2500)),
            ],
            batch in select(vec![1, 1, 2usize]),
            (channels_last, weights_by_tap) in any::<(bool, bool)>(),
            quantization in Quantization::any(),
            threads in 1..5usize,
            seed: u64,
        ) {
            let mut random = Random(seed);
            let (in_channels, channels, taps) = (groups * inputs, groups * outputs, height.kernel * width.kernel);
            let test = TestLayer::new(&mut random, quantization, channels, inputs * taps, !(channels_last && inputs == 1 && weights_by_tap));
            let (area, pixels) = (height.input * width.input, height.output * width.output);
            let input = Values::random(&mut random, quantization.input, batch * in_channels * area);
            let expected: Vec<f32> = (0..batch * channels * pixels).map(|at| {
                let image = at / (channels * pixels);
                let (channel, pixel) = if channels_last { (at % channels, at / channels % pixels) } else { (at / pixels % channels, at % pixels) };
                test.output(channel, |step| {
                    let (within, tap) = if channels_last { (step % inputs, step / inputs) } else { (step / taps, step % taps) };
                    let y = (pixel / width.output * height.stride + tap / width.kernel * height.dilation).checked_add_signed(-height.before)?;
                    let x = (pixel % width.output * width.stride + tap % width.kernel * width.dilation).checked_add_signed(-width.before)?;
                    let (plane, position) = (channel / outputs * inputs + within, y * width.input + x);
                    let index = if channels_last { position * in_channels + plane } else { plane * area + position };
                    (y < height.input && x < width.input).then(|| input.get(image * in_channels * area + index))
                })
            }).collect();

            let (kernel, stride, dilation) = ([height.kernel, width.kernel], [height.stride, width.stride], [height.dilation, width.dilation]);
            let (shape, threads) = (Shape { channels_last, in_channels, groups, kernel, stride, dilation }, Threads::for_test(threads));
            for level in Kernels::supported() {
                for strategy in [None, Some(Engine::Auto)].into_iter().chain(Format::ALL.map(|format| Some(Engine::Only(format)))) {
                    let mut actual = Values::random(&mut random, quantization.output, expected.len());
                    let (tensors, (layer, weights)) = (Tensors { batch, height, width, input: &input, output: (&mut actual[..]).into(), adds_old: false }, test.layer());
                    let path = match strategy {
                        Some(strategy) => Conv::new(level, &layer, &weights, shape, strategy).unwrap().run(&threads, tensors),
                        None => Conv::once(level, &threads, (&layer, &weights), shape, Engine::Auto, tensors),
                    };
                    prop_assert!(actual.floats() == expected, "{path:?} with {strategy:?} at {:?}", level.name);
                }
            }
        }
    }
}
