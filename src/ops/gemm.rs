//! Matrix products on raw operands: batched floats, and bytes with offsets.

use super::Path;
use crate::dense::{Factor, Product};
use crate::epilogue::Output;
use crate::error::Result;
use crate::isa::Level;
use crate::matrix::{Order, View};
use crate::threads::Threads;

/// `batch` products of `left` (rows by depth) and `right` (columns by depth), each with its offset added.
#[derive(Clone, Copy)]
pub struct Gemm {
    pub batch: usize,
    pub rows: usize,
    pub columns: usize,
    pub depth: usize,
    pub left: View,
    pub right: View,
    pub offsets: [i32; 2],
    pub output: Output,
    /// Bytes from one item's left operand, right operand and output to the next's.
    pub batch_strides: [usize; 3],
}

impl Gemm {
    /// # Safety
    /// The operands and the output have these sizes, and the outputs overlap nothing.
    pub unsafe fn run(&self, level: Level, threads: &Threads) -> Result<Path> {
        let product = |item: usize| {
            let Gemm { rows, columns, depth, offsets, batch_strides, .. } = *self;
            let factor = |side: usize, view: View, outer: usize| {
                // A single line without gaps runs along the depth, whatever it was called.
                let order =
                    if outer == 1 && view.stride == view.element.size() { Order::AlongDepth } else { view.order };
                Factor::new(
                    View { data: view.data.wrapping_add(item * batch_strides[side]), order, ..view },
                    offsets[side].into(),
                )
            };
            let output = Output { data: self.output.data.wrapping_add(item * batch_strides[2]), ..self.output };
            Product {
                rows,
                columns,
                depth,
                left: factor(0, self.left, rows),
                right: factor(1, self.right, columns),
                output,
                wide: false,
            }
        };
        // SAFETY: the caller's promise.
        unsafe { Product::run(level, threads, self.batch, &product) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::epilogue::{Blend, Channels, Rule, Scale, Shift, Sum};
    use crate::matrix::Element;
    use crate::testing::{Random, Values, config};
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

    /// gemmlowp's output stage, from its definition.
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

    proptest! {
        #![proptest_config(config(300))]

        #[test]
        fn matches_a_plain_loop(
            (rows, columns, depth) in shapes(),
            (input, result) in select(vec![
                (Element::F32, Element::F32), (Element::F32, Element::F32), (Element::Bf16, Element::Bf16),
                (Element::U8, Element::I32), (Element::U8, Element::F32), (Element::U8, Element::U8),
            ]),
            [left_along, right_along, transposed, wraps] in any::<[bool; 4]>(),
            gaps in prop::array::uniform3(select(vec![0, 0, 3usize])),
            batch in select(vec![1, 1, 1, 3usize]),
            (alpha, beta) in select(vec![(1.0, 0.0), (1.0, 0.0), (2.0, 1.0), (-1.0f32, 0.0f32)]),
            offsets in prop::array::uniform2(prop_oneof![Just(0), Just(-128), -255..256, any::<i32>()]),
            stage in (any::<i16>(), prop_oneof![1..4, any::<i32>()], -10..35),
            threads in 1..5usize,
            seed: u64,
        ) {
            let mut random = Random(seed);
            let (offsets, stage) = (if input == Element::U8 { offsets } else { [0, 0] }, [stage.0.into(), stage.1, stage.2]);
            // The stride and size of a matrix, which has no gap after its last line.
            let layout = |outer: usize, inner: usize, lines_are_outer: bool, gap: usize| {
                let (lines, length) = if lines_are_outer { (outer, inner) } else { (inner, outer) };
                (length + gap, (lines * (length + gap)).saturating_sub(gap))
            };
            let (left_stride, left_size) = layout(rows, depth, left_along, gaps[0]);
            let (right_stride, right_size) = layout(columns, depth, right_along, gaps[1]);
            let (stride, size) = layout(rows, columns, !transposed, gaps[2]);
            let (left, right) = (Values::random(&mut random, input, batch * left_size), Values::random(&mut random, input, right_size));
            let before = Values::random(&mut random, result, batch * size);
            let (left, right) = (left.strided(left_stride, left_along), right.strided(right_stride, right_along));

            let mut expected = before.floats();
            for (item, row, column) in (0..batch * rows * columns).map(|at| (at / columns / rows, at / columns % rows, at % columns)) {
                let term = |step| {
                    let left = left.get_after(item * left_size, row, step) as i32;
                    left.wrapping_add(offsets[0]).wrapping_mul((right.get(column, step) as i32).wrapping_add(offsets[1]))
                };
                let sum = (0..depth).map(term).fold(0, i32::wrapping_add);
                let old = &mut expected[item * size + if transposed { column * stride + row } else { row * stride + column }];
                *old = match (input, result) {
                    (Element::F32, _) => alpha * sum as f32 + beta * *old,
                    (Element::Bf16, _) => f32::from_bits((alpha * sum as f32 + beta * *old).to_bits() & !0xFFFF),
                    (_, Element::I32) => sum as f32,
                    (_, Element::F32) => sum as f32 * 0.3,
                    _ => shifted(sum, stage, wraps),
                };
            }
            let rule = match (input, result) {
                (Element::F32, _) => Rule::F32(Blend::scaled(alpha, beta)),
                (Element::Bf16, _) => Rule::Bf16(Blend::scaled(alpha, beta)),
                (_, Element::I32) => Rule::Sum(Sum::PLAIN),
                (_, Element::F32) => Rule::Scale(Scale::PLAIN),
                _ => Rule::Shift(Shift::new(stage[0], stage[1], stage[2], wraps)),
            };
            for level in Level::supported() {
                let mut actual = before.clone();
                let output = Output { transposed, channels: Channels { scale: 0.3, ..Channels::NONE }, ..Output::new(actual.as_mut_ptr(), stride, rule) };
                let batch_strides = [left_size * input.size(), 0, size * result.size()];
                let gemm = Gemm { batch, rows, columns, depth, left: left.view, right: right.view, offsets, output, batch_strides };
                // SAFETY: the buffers have these sizes.
                let path = unsafe { gemm.run(level, &Threads::for_test(threads)) }.unwrap();
                prop_assert!(actual.floats() == expected, "{path} at {:?}", level.name);
            }
        }
    }
}
