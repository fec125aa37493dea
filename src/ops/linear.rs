//! The prepared linear layer, on row-major activations.

use super::choice::Strategy;
use super::halves::Halves;
use super::layer::{Layer, OwnedLayer};
use super::prepared::{Prepared, Products, Use};
use super::quantized::{self, InputQuantization};
use crate::buffer::Buffer;
use crate::engine::tuning::{Format, SMALL_SIZE};
use crate::engine::{Operands, Outputs, Path};
use crate::error::Result;
use crate::kernels::Kernels;
use crate::kernels::dense::Tile;
use crate::kernels::output::Dynamic;
use crate::os::Threads;
use crate::view::{Matrix, MatrixMut, Unaligned};
use crate::weights::{Blocks, Source};

#[expect(clippy::large_enum_variant, reason = "an operator holds one")]
enum Engine {
    /// The sum of each channel's weights is kept unless the input's quantization is fixed.
    Prepared(Prepared, InputQuantization, Buffer<i32>),
    Blocks(&'static Kernels, OwnedLayer, Blocks),
    Halves(Box<Halves>),
}

pub struct Linear {
    engine: Engine,
    pub nonzeros: usize,
    /// The most rows that take one call of the tile and nothing else.
    small_rows: usize,
}

/// What a run adds to its layer.
#[derive(Default)]
pub struct Extras<'a> {
    /// The output holds a residual.
    pub adds_old: bool,
    /// The scales and the zero points of an integer input whose quantization is not fixed.
    pub input: (&'a [Unaligned<f32>], &'a [Unaligned<i32>]),
}

impl Linear {
    pub fn new(
        kernels: &'static Kernels,
        layer: &Layer,
        (weights, given_bytes): (&dyn Source, usize),
        strategy: Strategy,
        mode: InputQuantization,
    ) -> Result<Linear> {
        let (usage, nonzeros) = (
            Use { groups: 1, channels_last: true, few_pixels: true, gathered_runs: None, given_bytes },
            weights.all_nonzeros(),
        );
        let prepared = Prepared::new(kernels, layer, (weights, nonzeros), strategy, usage)?;
        let totals = if mode == InputQuantization::Fixed { Buffer::zeroed(0) } else { weights.totals(kernels) }?;
        let is_small =
            layer.input.is_float() && layer.rule.is_identity() && layer.channels.max(layer.depth) <= SMALL_SIZE;
        let small_rows = if is_small && prepared.panels().is_some() { SMALL_SIZE } else { 0 };
        Ok(Linear { engine: Engine::Prepared(prepared, mode, totals), nonzeros, small_rows })
    }

    pub fn of_blocks(kernels: &'static Kernels, layer: &Layer, weights: Blocks) -> Result<Linear> {
        let engine = Engine::Blocks(kernels, OwnedLayer::new(layer)?, weights);
        Ok(Linear { engine, nonzeros: layer.channels * layer.depth, small_rows: 0 })
    }

    pub fn of_halves(halves: Box<Halves>) -> Linear {
        Linear { nonzeros: halves.nonzeros, engine: Engine::Halves(halves), small_rows: 0 }
    }

    #[inline(always)]
    pub fn layer(&self) -> &OwnedLayer {
        match &self.engine {
            Engine::Prepared(Prepared { layer, .. }, ..) | Engine::Blocks(_, layer, _) => layer,
            Engine::Halves(halves) => &halves.layer,
        }
    }

    /// The format of a run of so many rows and, unless that is blocks, its estimated cycles.
    pub fn format_for(&self, rows: usize) -> (Format, f32) {
        match &self.engine {
            Engine::Prepared(prepared, ..) => (prepared.format_for(rows), prepared.cycles(rows)),
            Engine::Blocks(..) => (Format::Blocks, 0.0),
            Engine::Halves(halves) => halves.format_for(rows),
        }
    }

    pub fn multiply_bits(&self) -> u32 {
        match &self.engine {
            Engine::Prepared(prepared, ..) => prepared.multiply_bits(),
            Engine::Blocks(..) => 8,
            Engine::Halves(halves) => halves.multiply_bits(),
        }
    }

    pub fn bytes(&self) -> usize {
        match &self.engine {
            Engine::Prepared(prepared, _, totals) => prepared.bytes() + totals.bytes(),
            Engine::Blocks(_, layer, weights) => layer.bytes() + weights.bytes(),
            Engine::Halves(halves) => halves.bytes(),
        }
    }

    #[inline(always)]
    pub fn is_small(&self, rows: usize) -> bool {
        rows.wrapping_sub(1) < self.small_rows
    }

    /// For a run that `is_small`.
    #[inline(always)]
    pub fn run_small(&self, input: &Matrix, mut output: MatrixMut) {
        let Engine::Prepared(prepared, ..) = &self.engine else { unreachable!() };
        let (Some(panels), bias, sizes) =
            (prepared.panels(), prepared.layer.get(false).bias, [output.rows, output.columns])
        else {
            unreachable!()
        };
        let tile = Tile::new(input, panels.right(0), output.reborrow());
        (prepared.kernels.floats.multiply)(&mut if bias.is_empty() {
            tile
        } else {
            tile.plus(Matrix::words(bias, sizes, 0))
        });
    }

    #[inline(always)]
    pub fn run(&self, threads: &Threads, input: &Matrix, mut output: MatrixMut, extras: &Extras) -> Result<Path> {
        if self.is_small(output.rows) && !extras.adds_old {
            self.run_small(input, output);
            return Ok("small");
        }
        let layer = self.layer().get(extras.adds_old);
        match &self.engine {
            Engine::Prepared(prepared, InputQuantization::Fixed, _) => {
                let (inputs, outputs) =
                    (Operands::InPlace((*input).into()), Outputs::new(output.reborrow(), layer.finish()));
                prepared.run(threads, &layer, Products { inputs, outputs, channels_last: true })
            }
            Engine::Prepared(prepared, mode, totals) if input.element.is_float() => {
                quantized::run_floats(prepared, threads, (&layer, totals), *mode, input, output)
            }
            Engine::Prepared(prepared, _, totals) => {
                let dynamic = Dynamic { scales: extras.input.0, zero_points: extras.input.1, totals };
                quantized::run_integers(prepared, threads, &layer, &dynamic, input, output)
            }
            Engine::Blocks(kernels, _, weights) => {
                quantized::run_blocks(kernels, threads, (&layer, weights), input, output)
            }
            Engine::Halves(halves) => halves.run_rows(threads, input, output),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{Kernels, Linear, Strategy as Engine, Threads};
    use crate::engine::tuning::Format;
    use crate::ops::reference::{Quantization, TestLayer};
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
                1 => (1..70usize, 1..40usize, 2000..4500usize),
                1 => (1..40usize, 1100..1300usize, 100..200usize),
                1 => (1..70usize, select(vec![1019, 1024usize]), 1..100usize),
                1 => (1..3usize, 1..4usize, 65_000..70_000usize),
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
            for level in Kernels::supported() {
                for strategy in [Engine::Auto].into_iter().chain(Format::ALL.map(Engine::Only)) {
                    let (mut actual, (layer, weights)) = (before.clone(), test.layer());
                    let (input, output) = (input.matrix([rows, inputs], true, gap), actual.matrix_mut([rows, outputs], true, gap));
                    let linear = Linear::new(level, &layer, (&weights, weights.bytes.len()), strategy, Default::default()).unwrap();
                    let path = linear.run(&Threads::for_test(threads), &input, output, &Default::default()).unwrap();
                    prop_assert!(actual.floats() == expected, "{path} at {:?}", level.name);
                }
            }
        }
    }
}
