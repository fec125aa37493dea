//! The prepared linear layer, on row-major activations.

use super::Path;
use super::engines::{Prepared, Products, Strategy, Use};
use super::layer::Layer;
use crate::dense::SmallLayer;
use crate::error::Result;
use crate::isa::Level;
use crate::isa::tuning::SMALL_SIZE;
use crate::matrix::{Order, View};
use crate::threads::Threads;

pub struct Linear {
    pub prepared: Prepared,
    small: Option<SmallLayer>,
}

impl Linear {
    /// # Safety
    /// The layer's arrays are valid, and its weights have no gaps.
    pub unsafe fn new(level: Level, layer: Layer, strategy: Strategy) -> Result<Linear> {
        let usage = Use { groups: 1, channels_last: true, few_pixels: true };
        // SAFETY: the caller's promise.
        let prepared = unsafe { Prepared::new(level, layer, strategy, usage, false) }?;
        Ok(Linear { small: prepared.as_small(), prepared })
    }

    /// The path for so few rows that nothing else is worth setting up, if the layer has one.
    #[inline(always)]
    pub fn small_for(&self, rows: usize) -> Option<&SmallLayer> {
        self.small.as_ref().filter(|_| rows <= SMALL_SIZE)
    }

    /// Each address comes with its stride in elements.
    ///
    /// # Safety
    /// The input and the output have `rows` rows, and do not overlap.
    pub unsafe fn run(
        &self,
        threads: &Threads,
        rows: usize,
        input: (*const u8, usize),
        (output, output_stride): (*mut u8, usize),
    ) -> Result<Path> {
        if let Some(small) = self.small_for(rows) {
            // SAFETY: the caller's promise.
            unsafe { small.run(self.prepared.level, rows, input, (output, output_stride)) };
            return Ok("small");
        }
        let input = View::new(input.0, self.prepared.layer.input, Order::AlongDepth, input.1).into();
        let products = Products {
            images: 1,
            groups: 1,
            pixels: rows,
            input,
            input_steps: [0; 2],
            output,
            output_stride,
            channels_last: true,
        };
        // SAFETY: the caller's promise.
        unsafe { self.prepared.run(threads, &products) }
    }
}

#[cfg(test)]
mod tests {
    use super::{Level, Linear, Strategy as Engine, Threads};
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
            for level in Level::supported() {
                for strategy in [Engine::Auto, Engine::Dense, Engine::Sparse] {
                    let mut actual = before.clone();
                    // SAFETY: the buffers have these sizes.
                    let path = unsafe {
                        let linear = Linear::new(level, test.layer(), strategy).unwrap();
                        linear.run(&Threads::for_test(threads), rows, (input.as_ptr(), inputs + gap), (actual.as_mut_ptr(), outputs + gap)).unwrap()
                    };
                    prop_assert!(actual.floats() == expected, "{path} at {:?}", level.name);
                }
            }
        }
    }
}
