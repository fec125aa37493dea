//! FBGEMM's product of dense u8 rows and sparse i8 columns. It reads the caller's arrays, and keeps nothing between
//! calls.
//!
//! Estimated costs choose among four paths: a scalar loop for nearly empty matrices, CSR's SpMV for a few rows, CSR's
//! SpMM for many, and the dense format's driver on columns that are expanded as it packs them.

mod columns;
mod scalar;
mod taps;

pub use columns::{Columns, Indexed};
pub use taps::Tapped;

use crate::epilogue::{Output, PostOps, Sum};
use crate::error::Result;
use crate::formats::csr::tuning::{Work, panel_columns};
use crate::formats::csr::{INDEX_RANGE, Spmm};
use crate::formats::dense::{self, Factor};
use crate::isa::Caches;
use crate::levels::Level;
use crate::os::{Scratch, Threads, with_scratch};
use crate::pack::im2col::{Dimension, Geometry, Sizes};
use crate::pack::{Images, Operand};
use crate::tasks::{Outputs, Path};
use crate::view::{Element, Matrix, MatrixMut, blocks, shifted};
use std::ops::Range;

/// The scratch for one packed panel, which covers all of K.
const PANEL_BYTES: usize = 2 << 20;
/// The most columns at a time. Each has its sum in the scratch.
const MOST_COLUMNS: usize = 1 << 14;
/// The most convolution entries whose indices are computed at a time.
const MOST_ENTRIES: usize = 1 << 18;

/// A non-empty block of the output, and whether the product is added to it.
pub type OutputBlock<'a> = (MatrixMut<'a>, bool);

#[inline]
pub fn multiply(level: &Level, a: &Matrix, weights: &Indexed, mut target: OutputBlock) -> Result<Path> {
    let rows = a.rows;
    let k = weights.k();
    let entries = weights.columns().entries().len();
    let work = Work { m: rows, n: weights.columns().count(), k, entries };
    let vectors = work.spmv_cycles(&level.csr.integers);
    let panels = work.spmm_cycles(&level.csr.integers);
    let is_spmv = vectors < panels || k * level.csr.integers.span() > PANEL_BYTES;
    let sparse = if is_spmv { vectors } else { panels };
    if entries == 0 || scalar::cycles(work) < sparse {
        weights.multiply_scalar(a, target);
        return Ok("scalar");
    }
    if expanded_cycles(level, work) < sparse && weights.is_sorted(level) {
        let factors = |_| [Factor::new(Operand::InPlace(*a), 0), Factor::new(Operand::Gathered(weights, 0), 0)];
        let post_ops = PostOps::Sum(Sum { accumulate: target.1, ..Sum::PLAIN });
        return dense::multiply(
            &level.dense,
            &Threads::CALLER,
            k,
            &factors,
            Outputs::new(target.0.reborrow(), &post_ops),
        );
    }
    Ok(with_scratch(|scratch| {
        multiply_sparse(level, (Operand::InPlace(*a), 0..rows), weights, is_spmv, target, scratch)
    })?)
}

/// Estimates the cycles of the dense product, including expanding and packing the weights.
fn expanded_cycles(level: &Level, Work { m, n, k, entries }: Work) -> f32 {
    let packing = level.dense.get(false, true).packing;
    let vectors = n * packing.k_groups(k) / packing.lanes();
    dense::cycles(packing, m, n, k) + 1.5 * entries as f32 + 3.0 * vectors as f32 + 300.0
}

/// Runs SpMV or SpMM. For SpMM, a panel that is one vector wide must fit `PANEL_BYTES`.
fn multiply_sparse(
    level: &Level,
    (right, rows): (Operand, Range<usize>),
    weights: &Indexed,
    is_spmv: bool,
    (mut matrix, accumulate): OutputBlock,
    mut scratch: Scratch,
) -> Path {
    let sparse = &level.csr.integers;
    let k = weights.k();
    let post_ops = PostOps::Sum(Sum { accumulate, ..Sum::PLAIN });
    // If K is large, a narrower panel still fits L2.
    let panel =
        if 4 * k * sparse.span() > Caches::get().l2 { sparse.span() } else { panel_columns(sparse, rows.len(), k) };
    let mut output = Output { matrix: matrix.reborrow(), epilogue: (&post_ops).into() }.transposed();
    let needs_sums = !is_spmv && sparse.packing.vector_shift(Element::U8) != 0;
    for columns in blocks(0..weights.columns().count(), MOST_COLUMNS) {
        let mut scratch = scratch.rest();
        let row_sums = &mut scratch.take(columns.len())[..if needs_sums { columns.len() } else { 0 }];
        row_sums.iter_mut().zip(columns.clone()).for_each(|(sum, column)| *sum = weights.columns().sum(column));
        let product = Spmm { kernels: &level.csr, k, right, right_offset: 0, row_sums };
        for part in blocks(0..rows.len(), if is_spmv { rows.len() } else { panel }) {
            let block = [columns.clone(), shifted(&part, rows.start)];
            let output = output.block(columns.clone(), part);
            match is_spmv {
                true => product.multiply_vectors(weights, block, output, scratch.rest()),
                false => product.multiply_panel(weights, block, output, scratch.rest()),
            }
        }
    }
    if is_spmv { "sparse vectors" } else { "sparse panels" }
}

/// Computes some output pixels of a convolution over a channels-last image. `image` describes a 1 x 1 kernel, and
/// padding reads as `zero_point`.
///
/// It finds the smallest kernel that holds all the weights' taps, and multiplies by the im2col patches of that kernel.
pub fn convolve(
    level: &Level,
    image: &Geometry,
    zero_point: i32,
    pixels: Range<usize>,
    weights: &Tapped,
    mut target: OutputBlock,
) -> Result<Path> {
    let count = weights.columns().count();
    let entries = weights.columns().entries().len();
    if entries > MOST_ENTRIES && count > 1 {
        let mut convolve_part = |columns: Range<usize>| {
            let target = (target.0.reborrow().block(0..pixels.len(), columns.clone()), target.1);
            convolve(level, image, zero_point, pixels.clone(), &weights.part(level, columns), target)
        };
        return convolve_part(0..count / 2).and_then(|_| convolve_part(count / 2..count));
    }
    let [kernel_height, kernel_width, group_channels] = weights.kernel();
    let [[top, _], [left, _], [first_channel, _]] = weights.bounds();
    let k = kernel_height * kernel_width * group_channels;
    let fits = k <= INDEX_RANGE.min(PANEL_BYTES / level.csr.integers.span()) && (1..=MOST_ENTRIES).contains(&entries);
    let work = Work { m: pixels.len(), n: count, k, entries };
    // The border tests make the scalar loop twice as slow as in a plain product.
    let (true, Ok(padding)) =
        (fits && work.spmm_cycles(&level.csr.integers) < 2.0 * scalar::cycles(work), u8::try_from(zero_point))
    else {
        weights.convolve_scalar(image, zero_point, pixels, target);
        return Ok("scalar");
    };
    let widened =
        |it: Dimension, kernel: usize, first: i16| Dimension { kernel, before: it.before - isize::from(first), ..it };
    let height = widened(image.height, kernel_height, top);
    let width = widened(image.width, kernel_width, left);
    let sizes = Sizes { group_channels, height, width, padding: u32::from(padding) * 0x0101_0101, ..**image };
    let patches = Images {
        channels_last: true,
        gather: level.pack.patches,
        geometry: Geometry::new(image.tensor(), sizes),
        first_channel: first_channel as usize,
    };
    Ok(with_scratch(|mut scratch| {
        let mut scratch = scratch.rest();
        let weights = weights.indexed(level, &mut scratch);
        multiply_sparse(level, (Operand::Gathered(&patches, 0), pixels), &weights, false, target, scratch)
    })?)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{Random, Values, config};
    use crate::view::Unaligned;
    use proptest::prelude::*;
    use proptest::sample::select;
    use std::collections::BTreeSet;

    /// Column starts and indices, in which each element is present with a chance of `per_mille`.
    fn structure(random: &mut Random, columns: usize, k: usize, per_mille: i64, sorted: bool) -> (Vec<i32>, Vec<u16>) {
        let (mut starts, mut indices) = (vec![0], vec![]);
        for _ in 0..columns {
            for step in 0..k as i64 {
                if random.between(0, 999) < per_mille {
                    indices.push(if sorted { step } else { random.between(0, k as i64 - 1) } as u16);
                }
            }
            starts.push(indices.len() as i32);
        }
        (starts, indices)
    }

    /// Runs a block at every level, compares it with the sum of `element(row, entry)` times each value, and returns the
    /// paths that were taken.
    fn compare(
        random: &mut Random,
        starts: &[i32],
        rows: Range<usize>,
        element: impl Fn(usize, usize) -> i32,
        run: impl Fn(&Level, Columns, OutputBlock) -> Result<Path>,
    ) -> BTreeSet<Path> {
        let count = starts.len() - 1;
        let total = starts[starts.len() - 1];
        let accumulate = random.between(0, 1) == 1;
        let values = Values::random(random, Element::I8, total as usize);
        let stride = count + 2;
        let before = Values::random(random, Element::I32, rows.len() * stride - 2);
        let mut expected: Vec<i64> = (0..before.count).map(|at| before.get(at)).collect();
        for (row, column) in (0..rows.len() * count).map(|at| (at / count, at % count)) {
            let products = (starts[column] as usize..starts[column + 1] as usize)
                .map(|entry| i64::from(element(rows.start + row, entry)) * values.get(entry));
            let old = &mut expected[row * stride + column];
            *old = ((products.sum::<i64>() + if accumulate { *old } else { 0 }) as i32).into();
        }
        let run_at = |level: &Level| {
            let mut actual = before.clone();
            let columns =
                Columns::new(level, (Unaligned::slice(starts), total), 0..count, |_| Ok(Unaligned::slice(&values)));
            let path =
                run(level, columns.unwrap(), (actual.matrix_mut([rows.len(), count], true, 2), accumulate)).unwrap();
            assert!((0..actual.count).all(|at| actual.get(at) == expected[at]), "{path} at {:?}", level.name);
            path
        };
        Level::supported().map(run_at).collect()
    }

    fn compare_product(seed: u64, [rows, columns, k]: [usize; 3], per_mille: i64, sorted: bool) -> BTreeSet<Path> {
        let mut random = Random(seed);
        let (starts, indices) = structure(&mut random, columns, k, per_mille, sorted);
        let a = Values::random(&mut random, Element::U8, (rows + 1) * k);
        let element = |row: usize, entry: usize| a.get(row * k + usize::from(indices[entry])) as i32;
        compare(&mut random, &starts, 1..rows + 1, element, |level, columns, target| {
            let a = a.matrix([rows + 1, k], true, 0).block(1..rows + 1, 0..k);
            multiply(level, &a, &Indexed::new(level, columns, Unaligned::slice(&indices)), target)
        })
    }

    #[test]
    fn each_path_is_taken_where_it_wins() {
        for (sizes, per_mille, path) in [
            ([60, 64, 576], 1, "scalar"),
            ([1, 50, 2000], 200, "sparse vectors"),
            ([128, 96, 200], 100, "sparse panels"),
            ([256, 64, 128], 1000, "dense tiles"),
        ] {
            let mut paths = compare_product(1, sizes, per_mille, true);
            paths.remove("dense AMX");
            assert_eq!(paths, BTreeSet::from([path]));
        }
    }

    proptest! {
        #![proptest_config(config(150))]

        #[test]
        fn product_matches_a_plain_loop(
            sizes in prop_oneof![8 => [1..200usize, 1..80usize, 0..150usize], 3 => [1..5usize, 1..80usize, 1..900usize], 1 => [1..70usize, 1..3usize, 30_000..65_537usize]],
            per_mille in select(vec![0, 2, 30, 300, 1000]),
            sorted: bool,
            seed: u64,
        ) {
            compare_product(seed, sizes, per_mille, sorted);
        }

        #[test]
        fn convolution_matches_a_plain_loop(
            (batch, channels, columns) in (1..3usize, 1..20usize, 1..30usize),
            (input, output, stride) in ([0..12usize, 0..12usize], [1..12usize, 1..12usize], [1..3usize, 1..3usize]),
            (padding, first_tap, dilation) in ([-1..3isize, -1..3isize], -1..2i16, select(vec![1, 1, 2, 3000i16])),
            zero_point in prop_oneof![4 => 0..256, 1 => any::<i32>()],
            per_mille in select(vec![0, 5, 100, 600]),
            seed: u64,
        ) {
            let mut random = Random(seed);
            let (starts, indices) = structure(&mut random, columns, 6 * channels, per_mille, false);
            let array = |element: &dyn Fn(i16) -> i16| indices.iter().map(|&index| element(index as i16)).collect::<Vec<_>>();
            let down = array(&|index| first_tap + index % 2 * dilation);
            let across = array(&|index| first_tap + index / 2 % 3 * dilation);
            let planes = array(&|index| index / 6);
            let a = Values::random(&mut random, Element::U8, batch * input[0] * input[1] * channels);
            let element = |row: usize, entry: usize| {
                let y = (row / output[1] % output[0] * stride[0]) as isize - padding[0] + isize::from(down[entry]);
                let x = (row % output[1] * stride[1]) as isize - padding[1] + isize::from(across[entry]);
                let inside = (0..input[0] as isize).contains(&y) && (0..input[1] as isize).contains(&x);
                let pixel = || (row / output[1] / output[0] * input[0] + y as usize) * input[1] + x as usize;
                if inside { a.get(pixel() * channels + planes[entry] as usize) as i32 } else { zero_point }
            };
            let [height, width] = [0, 1].map(|axis| Dimension { input: input[axis], output: output[axis], kernel: 1, stride: stride[axis], dilation: 1, before: padding[axis] });
            let image = Geometry::new(&a, Sizes { element: Element::U8, batch, channels, group_channels: channels, height, width, padding: 0 });
            let taps = [&down, &across, &planes].map(|array| Unaligned::slice(array));
            let pixels = batch * output[0] * output[1];
            compare(&mut random, &starts, pixels / 5..pixels, element, |level, columns, target| {
                convolve(level, &image, zero_point, pixels / 5..pixels, &Tapped::new(level, columns, taps), target)
            });
        }
    }
}
