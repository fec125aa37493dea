//! Dense matrix products whose operands are not packed in advance: batches of floats, and bytes with offsets.

use crate::error::Result;
use crate::formats::dense::{self, Factor, tiny};
use crate::levels::Level;
use crate::os::Threads;
use crate::pack::Operand;
use crate::tasks::{Outputs, Path};
use crate::view::Batch;

/// Multiplies each item of `left` (M by K) by that of `right` (N by K), after adding the offsets to their elements.
#[inline(always)]
pub fn multiply<'a>(
    level: &Level,
    threads: &Threads,
    [left, right]: [Batch<'a>; 2],
    offsets: [i32; 2],
    outputs: Outputs<'a>,
) -> Result<Path> {
    if outputs.epilogue.post_ops.is_identity() && tiny::Product::applies(&right, &outputs.matrices) {
        return tiny::Product { left, right, bias: &[], outputs: outputs.matrices }.run_on(&level.dense, threads);
    }
    let factors = std::convert::identity(
        #[inline(always)]
        |item| {
            let left = Operand::InPlace(left.item(item).simplified());
            let right = Operand::InPlace(right.item(item).simplified());
            [Factor::new(left, offsets[0].into()), Factor::new(right, offsets[1].into())]
        },
    );
    dense::multiply(&level.dense, threads, left.columns, &factors, outputs)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::epilogue::{Activation, AddResidual, Blend, Epilogue, PostOps, Shift, Sum};
    use crate::isa::tiles::Model;
    use crate::testing::{Random, Values, config};
    use crate::view::{Element, Layout, Memory};
    use proptest::prelude::*;
    use proptest::sample::select;

    fn shapes() -> impl Strategy<Value = (usize, usize, usize)> {
        prop_oneof![
            8 => (0..60usize, 0..140usize, 0..90usize),
            3 => (1..10usize, 1..200usize, 1..400usize),
            2 => (1..100usize, 1..6usize, 1..300usize),
            1 => (1..30usize, 1..150usize, 2040..2200usize),
            1 => (1..3usize, 1..6usize, 33_000..40_000usize),
            1 => (500..600usize, 1..20usize, 500..600usize),
            1 => (1..10usize, 6000..7000usize, 1..20usize),
        ]
    }

    /// gemmlowp's requantization, written from its definition.
    fn shifted(sum: i32, [offset, multiplier, shift]: [i32; 3], wraps: bool) -> f32 {
        let value = i64::from(sum.wrapping_add(offset).wrapping_mul(multiplier));
        let result = match shift {
            32.. => 0,
            1.. if wraps => i64::from((value + (1 << (shift - 1))) as i32) >> shift,
            1.. => (value + (1 << (shift - 1))) >> shift,
            _ => value << (-shift).min(20),
        };
        result.clamp(0, 255) as f32
    }

    /// Multiplies ones on one thread, checks the result, and returns how many tile products that took.
    fn tile_products(level: &Level, element: Element, rows: usize, host_uses_tiles: bool) -> usize {
        let (columns, k) = (70, 200);
        let (result, post_ops) = match element {
            Element::F32 => (element, PostOps::F32(Blend::PLAIN, Activation::None)),
            Element::Bf16 => (element, PostOps::Bf16(Blend::PLAIN)),
            _ => (Element::I32, PostOps::Sum(Sum::PLAIN)),
        };
        let [left, right] = [rows, columns].map(|lines| Values::from_fn(element, lines * k, |_| 1));
        let mut output = Values::from_fn(result, rows * columns, |_| 0);
        let products = Model::count_products(host_uses_tiles, || {
            let operands = [left.matrix([rows, k], true, 0).into(), right.matrix([columns, k], true, 0).into()];
            let outputs = Outputs::new(output.matrix_mut([rows, columns], true, 0), &post_ops);
            multiply(level, &Threads::CALLER, operands, [0, 0], outputs).unwrap();
        });
        assert_eq!(output.floats(), vec![k as f32; rows * columns]);
        products
    }

    #[test]
    fn amx_takes_many_rows_of_bytes_and_bf16_if_the_system_permits() {
        static PERMITTED: Level = Level::modelled::<true>();
        static REFUSED: Level = Level::modelled::<false>();
        for host_uses_tiles in [false, true] {
            for element in [Element::U8, Element::I8, Element::Bf16] {
                assert!(tile_products(&PERMITTED, element, 40, host_uses_tiles) > 0);
                assert_eq!(tile_products(&PERMITTED, element, 4, host_uses_tiles), 0);
                assert_eq!(tile_products(&REFUSED, element, 40, host_uses_tiles), 0);
            }
            assert_eq!(tile_products(&PERMITTED, Element::F32, 40, host_uses_tiles), 0);
        }
    }

    proptest! {
        #![proptest_config(config(300))]

        #[test]
        fn matches_a_plain_loop(
            (rows, columns, k) in shapes(),
            (input, result) in select(vec![
                (Element::F32, Element::F32), (Element::F32, Element::F32), (Element::Bf16, Element::Bf16),
                (Element::U8, Element::I32), (Element::U8, Element::F32), (Element::U8, Element::U8),
            ]),
            [left_along, right_along, transposed, wraps] in any::<[bool; 4]>(),
            gaps in prop::array::uniform3(select(vec![0, 0, 3usize])),
            batch in select(vec![1, 1, 1, 3usize]),
            (alpha, beta) in select(vec![(1.0, 0.0), (1.0, 0.0), (2.0, 1.0), (-1.0f32, 0.0f32)]),
            offsets in prop::array::uniform2(prop_oneof![Just(0), Just(-128), -255..256, any::<i32>()]),
            requantization in (any::<i16>(), prop_oneof![1..4, any::<i32>()], -10..35),
            threads in 1..5usize,
            seed: u64,
        ) {
            let mut random = Random(seed);
            let offsets = if input == Element::U8 { offsets } else { [0, 0] };
            let requantization = [requantization.0.into(), requantization.1, requantization.2];
            // The stride and size of a matrix, which has no gap after its last line.
            let layout = |outer: usize, inner: usize, lines_are_outer: bool, gap: usize| {
                let (lines, length) = if lines_are_outer { (outer, inner) } else { (inner, outer) };
                (length + gap, (lines * (length + gap)).saturating_sub(gap))
            };
            let (left_stride, left_size) = layout(rows, k, left_along, gaps[0]);
            let (right_stride, right_size) = layout(columns, k, right_along, gaps[1]);
            let (stride, size) = layout(rows, columns, !transposed, gaps[2]);
            let left = Values::random(&mut random, input, batch * left_size);
            let right = Values::random(&mut random, input, right_size);
            let before = Values::random(&mut random, result, batch * size);
            let at = |outer: usize, step: usize, stride: usize, along: bool| if along { outer * stride + step } else { step * stride + outer };

            let mut expected = before.floats();
            for (item, row, column) in (0..batch * rows * columns).map(|at| (at / columns / rows, at / columns % rows, at % columns)) {
                let term = |step| {
                    let left = left.get(item * left_size + at(row, step, left_stride, left_along)) as i32;
                    left.wrapping_add(offsets[0]).wrapping_mul((right.get(at(column, step, right_stride, right_along)) as i32).wrapping_add(offsets[1]))
                };
                let sum = (0..k).map(term).fold(0, i32::wrapping_add);
                let old = &mut expected[item * size + if transposed { column * stride + row } else { row * stride + column }];
                *old = match (input, result) {
                    (Element::F32, _) => alpha * sum as f32 + beta * *old,
                    (Element::Bf16, _) => f32::from_bits((alpha * sum as f32 + beta * *old).to_bits() & !0xFFFF),
                    (_, Element::I32) => sum as f32,
                    (_, Element::F32) => sum as f32 * 0.3,
                    _ => shifted(sum, requantization, wraps),
                };
            }
            let post_ops = match (input, result) {
                (Element::F32, _) => PostOps::F32(Blend { alpha, beta }, Activation::None),
                (Element::Bf16, _) => PostOps::Bf16(Blend { alpha, beta }),
                (_, Element::I32) => PostOps::Sum(Sum::PLAIN),
                (_, Element::F32) => PostOps::Scaled(AddResidual(false), Activation::None),
                _ => PostOps::Shift(Shift::new(requantization[0], requantization[1], requantization[2], wraps)),
            };
            for level in Level::supported() {
                let mut actual = before.clone();
                let left = Memory::from(&left[..]).batch(Layout::new(input, left_along, [rows, k], left_stride), batch, left_size * input.size());
                let right = Memory::from(&right[..]).batch(Layout::new(input, right_along, [columns, k], right_stride), batch, 0);
                let matrices = Memory::from(&mut actual[..]).batch(Layout::new(result, !transposed, [rows, columns], stride), batch, size * result.size());
                let outputs = Outputs::new(matrices.unwrap(), Epilogue { scale: 0.3, ..Epilogue::from(&post_ops) });
                let path = multiply(level, &Threads::for_test(threads), [left.unwrap(), right.unwrap()], offsets, outputs).unwrap();
                prop_assert!(actual.floats() == expected, "{path} at {:?}", level.name);
            }
        }
    }
}
