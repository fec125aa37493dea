//! The prepared linear layer, on row-major activations.

use super::choice::Strategy;
use super::prepared::Prepared;
use super::quantized::{self, InputQuantization};
use super::wide;
use crate::buffer::{Buffer, try_box};
use crate::epilogue::Dynamic;
use crate::error::Result;
use crate::formats::blocks::Blocks;
use crate::formats::dense::tiny;
use crate::formats::layer::{Layer, OwnedLayer};
use crate::formats::source::WeightSource;
use crate::formats::wide::staged;
use crate::formats::{Format, Products, Request};
use crate::levels::Level;
use crate::os::Threads;
use crate::pack::Operands;
use crate::tasks::{Outputs, Path};
use crate::view::{Matrix, MatrixMut, Unaligned, blocks};

pub struct Linear {
    prepared: Prepared,
    mode: InputQuantization,
    /// The sum of each channel's weights. It is empty if the input's quantization is fixed.
    totals: Buffer<i32>,
    pub nonzeros: usize,
    /// The most rows of a run that is a tiny product.
    tiny_rows: usize,
}

/// The arguments of a run that its layer does not fix.
#[derive(Default)]
pub struct Extras<'a> {
    /// Whether the output holds a residual on entry.
    pub has_residual: bool,
    /// The scales and the zero points of an integer input whose quantization is not fixed.
    pub input: (&'a [Unaligned<f32>], &'a [Unaligned<i32>]),
}

impl Linear {
    pub fn new(
        level: &'static Level,
        layer: &Layer,
        (weights, given_bytes): (&dyn WeightSource, usize),
        strategy: Strategy,
        mode: InputQuantization,
    ) -> Result<Linear> {
        let nonzeros = weights.all_nonzeros();
        let compressor = level.pack.compressor;
        let request = Request {
            layer,
            weights,
            nonzeros,
            given_bytes,
            groups: 1,
            channels_last: true,
            is_linear: true,
            pads_images: false,
            compressor,
        };
        let prepared =
            wide::prepare(level, &request, (strategy, layer.k), &|request| Prepared::new(level, request, strategy))?;
        let totals = if mode == InputQuantization::Fixed { Buffer::zeroed(0) } else { weights.totals(compressor) }?;
        let tiny_rows = if prepared.first().tiny_matrix().is_some() { tiny::MOST } else { 0 };
        Ok(Linear { prepared, mode, totals, nonzeros, tiny_rows })
    }

    pub fn of_blocks(level: &'static Level, layer: &Layer, weights: Blocks) -> Result<Linear> {
        let prepared = Prepared::of(level, layer, try_box(weights)?)?;
        let mode = InputQuantization::Fixed;
        let totals = Buffer::zeroed(0)?;
        Ok(Linear { prepared, mode, totals, nonzeros: layer.channels * layer.k, tiny_rows: 0 })
    }

    #[inline(always)]
    pub fn layer(&self) -> &OwnedLayer {
        &self.prepared.layer
    }

    /// The format that a run of so many rows reads.
    pub fn format_for(&self, rows: usize) -> Format {
        if self.is_tiny(rows) { Format::Dense } else { self.prepared.weights_for(rows).format_for(rows) }
    }

    pub fn blocks(&self) -> Option<&Blocks> {
        self.prepared.first().as_blocks()
    }

    pub fn multiply_bits(&self) -> u32 {
        self.prepared.multiply_bits()
    }

    pub fn bytes(&self) -> usize {
        self.prepared.bytes() + self.totals.bytes()
    }

    #[inline(always)]
    pub fn is_tiny(&self, rows: usize) -> bool {
        rows.wrapping_sub(1) < self.tiny_rows
    }

    /// Computes a run that `is_tiny`.
    #[inline(always)]
    pub fn run_tiny(&self, input: Matrix, output: MatrixMut) {
        let prepared = &self.prepared;
        let weights = prepared.first().tiny_matrix().expect("the run is tiny");
        let bias = prepared.layer.get(false).bias;
        tiny::Product { left: input.into(), right: weights.into(), bias, outputs: output.into() }
            .run(&prepared.level.dense)
    }

    #[inline(always)]
    pub fn run(&self, threads: &Threads, input: &Matrix, mut output: MatrixMut, extras: &Extras) -> Result<Path> {
        if self.is_tiny(output.rows) && !extras.has_residual {
            self.run_tiny(*input, output);
            return Ok("small");
        }
        let layer = self.layer().get(extras.has_residual);
        let Linear { prepared, mode, totals, .. } = self;
        match mode {
            InputQuantization::Fixed => {
                // A wide layer runs as many rows at a time as the staging memory holds.
                let most =
                    if layer.wide { wide::ROOM / staged::bytes_for(&layer, layer.k, 1).max(1) } else { input.rows };
                blocks(0..input.rows, most.max(1)).try_fold("empty", |_, rows| {
                    let inputs = Operands::InPlace(input.block(rows.clone(), 0..layer.k).into());
                    let outputs = Outputs::new(output.reborrow().block(rows, 0..layer.channels), layer.epilogue());
                    prepared.run(threads, &layer, Products { inputs, outputs, channels_last: true })
                })
            }
            _ if input.element.is_float() => {
                quantized::run_floats(prepared, threads, (&layer, totals), *mode, input, output)
            }
            _ => {
                let dynamic = Dynamic { scales: extras.input.0, zero_points: extras.input.1, totals };
                quantized::run_integers(prepared, threads, &layer, &dynamic, input, output)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{Level, Linear, Threads};
    use crate::ops::reference::{Quantization, TestLayer, strategies};
    use crate::testing::{Random, Values, config};
    use proptest::prelude::*;
    use proptest::sample::select;

    proptest! {
        #![proptest_config(config(250))]

        #[test]
        fn every_strategy_matches_a_plain_loop(
            (rows, outputs, inputs) in prop_oneof![
                8 => (0..150usize, 0..80usize, 0..100usize),
                4 => (1..10usize, 1..100usize, 1..700usize),
                1 => (1..90usize, 1..40usize, 2000..4500usize),
                1 => (64..90usize, 257..290usize, 50..100usize),
                1 => (1..40usize, 1100..1300usize, 100..200usize),
                1 => (1..70usize, select(vec![1019, 1024usize]), 1..100usize),
                1 => (1..7usize, 1..4usize, 65_000..70_000usize),
            ],
            quantization in Quantization::any(),
            gap in select(vec![0, 5usize]),
            threads in 1..5usize,
            seed: u64,
        ) {
            let mut random = Random(seed);
            let test = TestLayer::new(&mut random, quantization, outputs, inputs, true);
            let size = |length: usize| (rows * (length + gap)).saturating_sub(gap);
            let input = Values::random(&mut random, quantization.input, size(inputs));
            let before = Values::random(&mut random, quantization.output, size(outputs));
            let mut expected = before.floats();
            for (row, channel) in (0..rows * outputs).map(|at| (at / outputs, at % outputs)) {
                expected[row * (outputs + gap) + channel] = test.output(channel, |step| Some(input.get(row * (inputs + gap) + step)));
            }
            for level in Level::supported() {
                for strategy in strategies(level) {
                    let mut actual = before.clone();
                    let (layer, weights) = test.layer();
                    let input = input.matrix([rows, inputs], true, gap);
                    let output = actual.matrix_mut([rows, outputs], true, gap);
                    let linear = Linear::new(level, &layer, (&weights, weights.bytes.len()), strategy, Default::default()).unwrap();
                    let path = linear.run(&Threads::for_test(threads), &input, output, &Default::default()).unwrap();
                    prop_assert!(actual.floats() == expected, "{path} at {:?}", level.name);
                }
            }
        }
    }
}
