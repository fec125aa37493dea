//! Convolution: depthwise on its own tile, and otherwise as products whose input is in place (1 x 1) or gathered.

mod depthwise;
mod geometry;
mod merged;
mod patches;
mod planes;

pub use geometry::{Dimension, Geometry};
pub use patches::Patches;

use super::Path;
use super::engines::{Prepared, Products, Strategy, Use};
use super::layer::Layer;
use crate::error::Result;
use crate::isa::Level;
use crate::matrix::{Gather, Operand, Order, View};
use crate::threads::Threads;
use depthwise::{Depthwise, PreparedWords};
use merged::Merged;
use planes::Planes;

#[derive(Clone, Copy, Debug)]
pub struct Shape {
    pub channels_last: bool,
    pub in_channels: usize,
    pub groups: usize,
    /// Height, then width.
    pub kernel: [usize; 2],
    pub stride: [usize; 2],
    pub dilation: [usize; 2],
}

/// One run's input, output and sizes.
#[derive(Clone, Copy)]
pub struct Images {
    pub batch: usize,
    pub height: Dimension,
    pub width: Dimension,
    pub input: *const u8,
    pub output: *mut u8,
}

pub struct Conv {
    pub prepared: Prepared,
    shape: Shape,
    words: Option<PreparedWords>,
}

impl Conv {
    /// # Safety
    /// The layer's arrays are valid, its weights have no gaps, and its sizes are the shape's.
    pub unsafe fn new(level: Level, layer: Layer, shape: Shape, strategy: Strategy) -> Result<Conv> {
        let is_depthwise = depthwise::applies(&layer, &shape) && strategy != Strategy::Sparse;
        // SAFETY: the caller's promise, and the merged weights outlive their preparation.
        unsafe {
            let words = is_depthwise.then(|| PreparedWords::new(level, &layer, &shape)).transpose()?;
            let merged = if is_depthwise { None } else { Merged::new(&layer, &shape)? };
            let (joined, joined_shape) = merged.as_ref().map_or((layer, shape), |merged| (merged.layer, merged.shape));
            let usage = Use { groups: joined_shape.groups, channels_last: shape.channels_last, few_pixels: false };
            let mut prepared = Prepared::new(level, joined, strategy, usage, is_depthwise)?;
            prepared.density *= (shape.groups / joined_shape.groups) as f64;
            Ok(Conv { prepared, shape: joined_shape, words })
        }
    }

    pub fn bytes(&self) -> usize {
        self.prepared.bytes() + self.words.as_ref().map_or(0, PreparedWords::bytes)
    }

    /// # Safety
    /// The input and the output have their sizes and do not overlap, and the kernel is the one that this was made with.
    pub unsafe fn run(&self, threads: &Threads, images: &Images) -> Result<Path> {
        // SAFETY: the caller's promise.
        unsafe { run(self.prepared.level, threads, &self.prepared.layer, self.shape, images, Some(self)) }
    }

    /// Runs straight from the layer's own weights. Only the sparse engine needs them prepared.
    ///
    /// # Safety
    /// As for `new` and `run`.
    pub unsafe fn once(
        level: Level,
        threads: &Threads,
        layer: Layer,
        shape: Shape,
        strategy: Strategy,
        images: &Images,
    ) -> Result<Path> {
        // SAFETY: the caller's promise.
        unsafe {
            match strategy {
                Strategy::Sparse => Conv::new(level, layer, shape, strategy)?.run(threads, images),
                _ => run(level, threads, &layer, shape, images, None),
            }
        }
    }
}

/// # Safety
/// As for [`Conv::run`]. The layer is `conv`'s, or has its own weights.
unsafe fn run(
    level: Level,
    threads: &Threads,
    layer: &Layer,
    shape: Shape,
    images: &Images,
    conv: Option<&Conv>,
) -> Result<Path> {
    let (Shape { channels_last, in_channels: channels, groups, .. }, Images { batch, height, width, input, output }) =
        (shape, *images);
    let (size, area, pixels) = (layer.input.size(), height.input * width.input, height.output * width.output);
    if batch == 0 || pixels == 0 || layer.channels == 0 {
        return Ok("empty");
    }
    let (padding, group_channels) = (u32::from(layer.input_zero_point as u8) * 0x0101_0101, channels / groups);
    let geometry = Geometry {
        batch,
        channels,
        group_channels,
        height,
        width,
        padding,
        start: input,
        bytes: batch * channels * area * size,
    };
    if conv.map_or_else(|| depthwise::applies(layer, &shape), |conv| conv.words.is_some()) {
        let prepared = conv.and_then(|conv| conv.words.as_ref());
        // SAFETY: the caller's promise.
        return unsafe {
            Depthwise { layer, shape: &shape, prepared, geometry: &geometry, output }.run(level, threads)
        };
    }

    let (patches, planes) = (Patches(level, geometry), Planes(level, geometry));
    let (gather, order, stride): (&dyn Gather, _, _) =
        if channels_last { (&patches, Order::AlongDepth, channels) } else { (&planes, Order::AcrossDepth, area) };
    let in_place = height.is_identity() && width.is_identity();
    let products = Products {
        images: if channels_last { 1 } else { batch },
        groups,
        pixels: if channels_last { batch * pixels } else { pixels },
        input: Operand { view: View::new(input, layer.input, order, stride), gather: (!in_place).then_some(gather) },
        input_steps: [channels * area * size, group_channels * size * if channels_last { 1 } else { area }],
        output,
        output_stride: if channels_last { layer.channels } else { pixels },
        channels_last,
    };
    // SAFETY: the caller's promise.
    unsafe {
        conv.map_or_else(
            || products.run_dense(level, threads, layer, None),
            |conv| conv.prepared.run(threads, &products),
        )
    }
}

#[cfg(test)]
mod tests {
    use super::{Conv, Dimension, Images, Level, Shape, Strategy as Engine, Threads};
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
            for level in Level::supported() {
                for strategy in [None, Some(Engine::Dense), Some(Engine::Sparse)] {
                    let mut actual = Values::random(&mut random, quantization.output, expected.len());
                    let images = Images { batch, height, width, input: input.as_ptr(), output: actual.as_mut_ptr() };
                    // SAFETY: the buffers have these sizes.
                    let path = unsafe {
                        match strategy {
                            Some(strategy) => Conv::new(level, test.layer(), shape, strategy).unwrap().run(&threads, &images),
                            None => Conv::once(level, &threads, test.layer(), shape, Engine::Auto, &images),
                        }
                    };
                    prop_assert!(actual.floats() == expected, "{path:?} with {strategy:?} at {:?}", level.name);
                }
            }
        }
    }
}
