//! Runs gemmlowp's element-wise transforms on several threads.

use crate::compat::gemmlowp::Transform;
use crate::epilogue::{PostOps, Sum};
use crate::error::Result;
use crate::isa::with_isa;
use crate::levels::Level;
use crate::os::{CACHE_LINE, Scratch, Threads};
use crate::tasks::{Axis, Outputs, Path};
use crate::view::{Matrix, MatrixMut};

/// Roughly how many bytes of input and output a transform handles in a cycle.
const BYTES_PER_CYCLE: f32 = 16.0;
/// A shorter bias is repeated to this length, so that short rows still fill vectors.
const SHORTEST_BIAS: usize = 2048;

/// Converts a non-empty row. Without an `input`, it works in place. A non-empty `bias` is repeated along the row.
pub fn run(
    level: &Level,
    threads: &Threads,
    transform: &Transform,
    (input, bias): (Option<Matrix>, &[u8]),
    output: MatrixMut,
) -> Result<Path> {
    let ([from, to], count) = (transform.elements(), output.columns);
    let cycles = count as f32 * (from.size() + to.size()) as f32 / BYTES_PER_CYCLE;
    let axes = [1, count].map(|size| Axis { most: size.next_multiple_of(CACHE_LINE), unit: CACHE_LINE, overhead: 0 });
    Outputs::new(output, &PostOps::Sum(Sum::PLAIN)).share(threads, cycles, axes, &|mut part, scratch| {
        let bias = repeated(bias, part.columns.end, scratch);
        let mut start = part.columns.start;
        while start < part.columns.end {
            let bias = &bias[start.checked_rem(bias.len()).unwrap_or(0)..];
            let end = if bias.is_empty() { part.columns.end } else { part.columns.end.min(start + bias.len()) };
            let mut output = part.output.block(0..1, start - part.columns.start..end - part.columns.start);
            let input = input.map(|input| input.block(0..1, start..end));
            with_isa!(level.isa, |isa| transform.apply(isa, input, bias, &mut output.matrix));
            start = end;
        }
    })?;
    Ok("transform")
}

/// Repeats the bias a whole number of times, until it has `needed` elements or `SHORTEST_BIAS`, whichever is less.
fn repeated<'a>(bias: &'a [u8], needed: usize, mut scratch: Scratch<'a>) -> &'a [u8] {
    let wanted = needed.min(SHORTEST_BIAS);
    if bias.is_empty() || bias.len() >= wanted {
        return bias;
    }
    let (copies, mut length) = (scratch.take::<u8>(2 * wanted), bias.len());
    copies[..length].copy_from_slice(bias);
    while length < wanted {
        copies.copy_within(..length, length);
        length *= 2;
    }
    &copies[..length]
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::compat::gemmlowp::Affine;
    use crate::testing::{Random, Values, config};
    use crate::view::Layout;
    use proptest::prelude::*;
    use proptest::sample::select;

    fn affine() -> impl Strategy<Value = Affine> {
        let extremes = select(vec![0.0, 0.5, 3e7, -3e7, 3e38, f32::INFINITY, f32::NAN]);
        prop::array::uniform3(prop_oneof![6 => -3.0..3.0f32, 1 => extremes]).prop_map(|[min, offset, scale]| Affine {
            min,
            offset,
            scale,
        })
    }

    /// Computes one element's bits from the definition.
    fn plain(transform: Transform, bits: u32, added: u8) -> u32 {
        let value = bits as i32 as f32;
        match transform {
            Transform::Quantize(it) => (((f32::from_bits(bits) - it.min) * it.scale + it.offset) as u8).into(),
            Transform::Dequantize(it) => ((value - it.offset) * it.scale + it.min).to_bits(),
            Transform::Requantize { input, output } => {
                let excess = (value - input.offset) * input.scale + (input.min - output.min);
                ((excess * output.scale + output.offset).round_ties_even() as u8).into()
            }
            Transform::MinMax { min, max } => bits.max(min.into()).min(max.into()),
            Transform::BiasAdd { input, bias, output } => {
                let sum = (value * input.scale + input.min) + (f32::from(added) * bias.scale + bias.min);
                ((sum - output.min) * output.scale + output.offset) as i32 as u32
            }
        }
    }

    proptest! {
        #![proptest_config(config(200))]

        #[test]
        fn matches_a_plain_loop(
            kind in 0..5usize,
            (input, bias, output) in (affine(), affine(), affine()),
            (min, max) in any::<(u8, u8)>(),
            (rows, columns) in prop_oneof![4 => (1..4usize, 1..150usize), 1 => (900..999usize, 1..8usize), 1 => (1..3usize, 2000..2100usize)],
            threads in 1..4usize,
            seed: u64,
        ) {
            let transform = [
                Transform::Quantize(output),
                Transform::Dequantize(input),
                Transform::Requantize { input, output },
                Transform::MinMax { min, max },
                Transform::BiasAdd { input, bias, output },
            ][kind];
            let mut random = Random(seed);
            let count = rows * columns;
            let [from, to] = transform.elements();
            let values = Values::from_fn(from, count, |_| random.between(-255, 255));
            let biases: Vec<_> = (0..if kind == 4 { columns } else { 0 }).map(|_| random.between(0, 255) as u8).collect();
            for level in Level::supported() {
                let mut results = Values::from_fn(to, count, |_| 0);
                let row = |element| Layout::dense(element, true, [1, count]);
                let input = Matrix::new(&values[..], row(from));
                let output = MatrixMut::new(&mut results[..], row(to));
                run(level, &Threads::for_test(threads), &transform, (Some(input), &biases), output).unwrap();
                for index in 0..count {
                    let added = biases.get(index % columns).copied().unwrap_or(0);
                    let expected = plain(transform, from.word(&values[index * from.size()..]), added);
                    let actual = to.word(&results[index * to.size()..]);
                    let both_nan = to.is_float() && [expected, actual].iter().all(|&bits| f32::from_bits(bits).is_nan());
                    prop_assert!(actual == expected || both_nan, "element {index} at {:?}", level.name);
                }
            }
        }
    }
}
