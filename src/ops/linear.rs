//! The prepared linear layer, on row-major activations.

use super::choice::Strategy;
use super::layer::Layer;
use super::prepared::{Prepared, Products, Use};
use crate::engine::tuning::SMALL_SIZE;
use crate::engine::{Operands, Outputs, Path};
use crate::error::Result;
use crate::kernels::Kernels;
use crate::kernels::dense::Tile;
use crate::os::Threads;
use crate::view::{Matrix, MatrixMut};
use crate::weights::Source;

pub struct Linear {
    pub prepared: Prepared,
    pub nonzeros: usize,
    /// The most rows that take one call of the tile and nothing else.
    small_rows: usize,
}

impl Linear {
    pub fn new(
        kernels: &'static Kernels,
        layer: &Layer,
        (weights, given_bytes): (&dyn Source, usize),
        strategy: Strategy,
    ) -> Result<Linear> {
        let (usage, nonzeros) =
            (Use { groups: 1, channels_last: true, few_pixels: true, given_bytes }, weights.all_nonzeros());
        let prepared = Prepared::new(kernels, layer, (weights, nonzeros), strategy, usage)?;
        let is_small =
            layer.input.is_float() && layer.rule.is_identity() && layer.channels.max(layer.depth) <= SMALL_SIZE;
        Ok(Linear {
            small_rows: if is_small && prepared.panels().is_some() { SMALL_SIZE } else { 0 },
            nonzeros,
            prepared,
        })
    }

    #[inline(always)]
    pub fn is_small(&self, rows: usize) -> bool {
        rows.wrapping_sub(1) < self.small_rows
    }

    /// For a run that `is_small`.
    #[inline(always)]
    pub fn run_small(&self, input: &Matrix, output: MatrixMut) {
        let (Some(panels), bias) = (self.prepared.panels(), self.prepared.layer.get().bias) else { unreachable!() };
        let (sizes, mut output) = ([output.rows, output.columns], output);
        let tile = Tile::new(input, panels.right(0), output.reborrow());
        (self.prepared.kernels.floats.multiply)(&mut if bias.is_empty() {
            tile
        } else {
            tile.plus(Matrix::words(bias, sizes, 0))
        });
    }

    #[inline(always)]
    pub fn run(&self, threads: &Threads, input: &Matrix, mut output: MatrixMut) -> Result<Path> {
        if self.is_small(output.rows) {
            self.run_small(input, output);
            return Ok("small");
        }
        let layer = self.prepared.layer.get();
        let (inputs, outputs) = (Operands::InPlace((*input).into()), Outputs::new(output.reborrow(), layer.finish()));
        self.prepared.run(threads, &layer, Products { inputs, outputs, channels_last: true })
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
                    let linear = Linear::new(level, &layer, (&weights, weights.bytes.len()), strategy).unwrap();
                    let path = linear.run(&Threads::for_test(threads), &input, output).unwrap();
                    prop_assert!(actual.floats() == expected, "{path} at {:?}", level.name);
                }
            }
        }
    }
}
