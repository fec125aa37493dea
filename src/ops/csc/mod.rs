//! Dense u8 rows times sparse i8 columns, from the caller's arrays and with nothing kept.
//!
//! Estimated costs choose among four paths: a scalar loop for nearly empty matrices, gathers for a few rows, the sparse
//! tile over transposed rows, and the dense engine over expanded columns.

mod columns;
mod taps;

pub use columns::Columns;
pub use taps::{Image, Taps};

use super::Path;
use crate::dense::{self, Factor};
use crate::epilogue::{Output, Rule, Sum};
use crate::error::{Result, require};
use crate::isa::tuning::{Caches, Costs};
use crate::isa::{Arithmetic, ByteDot, Isa, Level, dispatch, with_integer_arithmetic};
use crate::matrix::{Element, Operand, View, blocks};
use crate::scratch::{Scratch, with_scratch};
use crate::sparse::Product;
use crate::threads::Threads;
use columns::{Indexed, at};
use std::ops::Range;

/// The scratch for one panel, which holds the whole depth.
const PANEL_BYTES: usize = 2 << 20;
/// The most columns at a time, each of which has a sum in the scratch.
const MOST_COLUMNS: usize = 1 << 14;

/// A block of the product, which is not empty.
pub struct Block {
    pub columns: Columns,
    pub rows: Range<usize>,
    pub accumulate: bool,
    /// The block's first element, and the elements from one row to the next.
    pub output: *mut i32,
    pub output_stride: usize,
}

impl Block {
    /// Multiplies by `a`, after checking that the indices are below `depth`.
    ///
    /// # Safety
    /// Each entry has an index, `a` has the block's rows as far as the largest one, and the output has the block's size.
    pub unsafe fn multiply(&self, level: Level, indices: *const u16, depth: usize, a: View) -> Result<Path> {
        let mut weights = Indexed { columns: self.columns, indices, depth: 0 };
        if !self.columns.entries().is_empty() {
            // SAFETY: the caller's promise.
            let largest = usize::from(unsafe { self.columns.bounds(level, indices) }.1);
            require!(largest < depth, "row_indices holds {largest}, which is not below rows = {depth}");
            // Rows of `a` may be shorter than the depth, so no more is read than the indices reach.
            weights.depth = largest + 1;
        }
        // SAFETY: the caller's promise.
        dispatch!(level, |isa| unsafe { self.multiply_on(level, isa, &weights, a) })
    }

    /// # Safety
    /// As for `multiply`, with the indices checked.
    unsafe fn multiply_on<S: Isa>(&self, level: Level, isa: S, weights: &Indexed, a: View) -> Result<Path> {
        with_integer_arithmetic!(S, false, |A| {
            let (rows, entries) = (self.rows.len(), self.columns.entries().len());
            let costs = Costs::of::<S, A>([self.columns.count, weights.depth, entries], true);
            let by_vector = costs.prefers_vectors(rows) || weights.depth * S::BYTES > PANEL_BYTES;
            let sparse = if by_vector { costs.vectors(rows) } else { costs.panels(rows) };
            // SAFETY: the caller's promise.
            unsafe {
                if entries == 0 || costs.scalar(rows) < sparse {
                    let indices = weights.indices;
                    self.scalar(
                        |row| a.data.wrapping_add(row * a.stride),
                        |&row, entry| (*row.add(at(indices, entry).into())).into(),
                    );
                    return Ok("scalar");
                }
                if costs.expanded(rows) < sparse && weights.is_sorted(isa.base()) {
                    let left = Factor::new(a.starting_at(self.rows.start, 0), 0);
                    let right =
                        Factor::new(Operand { view: View { element: Element::I8, ..a }, gather: Some(weights) }, 0);
                    let product = dense::Product {
                        rows,
                        columns: self.columns.count,
                        depth: weights.depth,
                        left,
                        right,
                        output: self.output(0),
                        wide: false,
                    };
                    return dense::Product::run(level, &Threads::CALLER, 1, &|_| product);
                }
                with_scratch(|scratch| self.sparse::<S, A>(isa, weights, a.into(), by_vector, scratch))
            }
        })
    }

    /// The output, as if it began `rows_before` rows earlier.
    fn output(&self, rows_before: usize) -> Output {
        let rule = Rule::Sum(Sum { accumulate: self.accumulate, ..Sum::PLAIN });
        Output::new(self.output.wrapping_sub(rows_before.wrapping_mul(self.output_stride)), self.output_stride, rule)
    }

    /// # Safety
    /// The weights are this block's columns, and `a` has its rows to their depth, which is not zero. Unless `by_vector`,
    /// a panel of one vector fits `PANEL_BYTES`.
    unsafe fn sparse<S: Isa, A: Arithmetic>(
        &self,
        isa: S,
        weights: &Indexed,
        a: Operand,
        by_vector: bool,
        mut scratch: Scratch,
    ) -> Path {
        // A narrower panel keeps a great depth in L2.
        let panel = if 4 * weights.depth * S::BYTES > Caches::get().l2 {
            S::BYTES
        } else {
            Product::panel_columns::<S, A>(self.rows.len(), weights.depth)
        };
        for columns in blocks(0..self.columns.count, MOST_COLUMNS) {
            let mut scratch = scratch.rest();
            let row_sums = scratch.take::<i32>(columns.len());
            let product = Product {
                depth: weights.depth,
                right: a,
                right_offset: 0,
                row_sums: row_sums.wrapping_sub(columns.start),
                output: self.output(self.rows.start).swapped(),
            };
            // SAFETY: the caller's promise.
            unsafe {
                if by_vector {
                    product.run_vectors::<S, A>(isa, weights, columns, self.rows.clone(), scratch);
                    continue;
                }
                if S::BYTE_DOT != ByteDot::None && !A::vector_unsigned::<S>() {
                    columns.clone().for_each(|column| *row_sums.add(column - columns.start) = self.columns.sum(column));
                }
                for rows in blocks(self.rows.clone(), panel) {
                    product.run::<S, A>(isa, weights, columns.clone(), rows, scratch.rest());
                }
            }
        }
        if by_vector { "sparse vectors" } else { "sparse panels" }
    }

    /// The scalar path: `locate` finds a row of A, and `element` the element of such a row that an entry multiplies.
    ///
    /// # Safety
    /// The output has the block's size.
    #[inline]
    unsafe fn scalar<R: Copy>(&self, locate: impl Fn(usize) -> R, element: impl Fn(&R, usize) -> i32) {
        /// Rows that share one scan of the columns, and one load of each entry.
        const BAND: usize = 64;
        const TOGETHER: usize = 4;
        let (columns, stride) = (self.columns, self.output_stride);
        for band in blocks(self.rows.clone(), BAND) {
            let (output, count) = (self.output.wrapping_add((band.start - self.rows.start) * stride), band.len());
            let mut rows = [std::mem::MaybeUninit::uninit(); BAND];
            // SAFETY: the caller's promise; the first `count` rows are located before they are used.
            unsafe {
                for row in 0..count {
                    rows[row].write(locate(band.start + row));
                    if !self.accumulate {
                        output.add(row * stride).cast::<u8>().write_bytes(0, 4 * columns.count);
                    }
                }
                let rows = rows[..count].assume_init_ref();
                if let [row] = rows {
                    // Testing for empty columns would cost one row more than it saves.
                    for column in 0..columns.count {
                        add_column(
                            &[*row],
                            columns.values,
                            columns.entries_of(column..column + 1),
                            &element,
                            &mut (output.add(column), 0),
                        );
                    }
                    continue;
                }
                let (groups, rest) = rows.as_chunks::<TOGETHER>();
                for column in 0..columns.count {
                    let entries = columns.entries_of(column..column + 1);
                    if entries.is_empty() {
                        continue;
                    }
                    let mut to = (output.add(column), stride);
                    groups.iter().for_each(|rows| add_column(rows, columns.values, entries.clone(), &element, &mut to));
                    rest.iter().for_each(|&row| add_column(&[row], columns.values, entries.clone(), &element, &mut to));
                }
            }
        }
    }
}

/// Adds a column's entries for some rows, and moves `to`, an address and its stride, past them.
///
/// # Safety
/// The entries have values, and `to` has those rows.
#[inline(always)]
unsafe fn add_column<R, const ROWS: usize>(
    rows: &[R; ROWS],
    values: *const i8,
    entries: Range<usize>,
    element: &impl Fn(&R, usize) -> i32,
    to: &mut (*mut i32, usize),
) {
    let mut sums = [0i32; ROWS];
    // SAFETY: the caller's promise.
    unsafe {
        for entry in entries {
            for row in 0..ROWS {
                sums[row] = sums[row].wrapping_add(element(&rows[row], entry).wrapping_mul(at(values, entry).into()));
            }
        }
        for row in 0..ROWS {
            to.0.write_unaligned(to.0.read_unaligned().wrapping_add(sums[row]));
            to.0 = to.0.wrapping_add(to.1);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::matrix::Order;
    use crate::testing::{Random, Values, config};
    use proptest::prelude::*;
    use proptest::sample::select;
    use std::collections::BTreeSet;

    /// Column starts and indices, in which each element is present with a chance of `per_mille`.
    fn structure(
        random: &mut Random,
        columns: usize,
        depth: usize,
        per_mille: i64,
        sorted: bool,
    ) -> (Vec<i32>, Vec<u16>) {
        let (mut starts, mut indices) = (vec![0], vec![]);
        for _ in 0..columns {
            for step in 0..depth as i64 {
                if random.between(0, 999) < per_mille {
                    indices.push(if sorted { step } else { random.between(0, depth as i64 - 1) } as u16);
                }
            }
            starts.push(indices.len() as i32);
        }
        (starts, indices)
    }

    /// Runs a block at every level, compares it with the sum of `element(row, entry)` times each value, and names the paths.
    fn compare(
        random: &mut Random,
        starts: &[i32],
        rows: Range<usize>,
        element: impl Fn(usize, usize) -> i32,
        run: impl Fn(Level, &Block) -> Result<Path>,
    ) -> BTreeSet<Path> {
        let (count, total, accumulate) = (starts.len() - 1, starts[starts.len() - 1], random.between(0, 1) == 1);
        let (values, stride) = (Values::random(random, Element::I8, total as usize), count + 2);
        let before = Values::random(random, Element::I32, rows.len() * stride - 2);
        let mut expected: Vec<i64> = (0..before.count).map(|at| before.get(at)).collect();
        for (row, column) in (0..rows.len() * count).map(|at| (at / count, at % count)) {
            let products = (starts[column] as usize..starts[column + 1] as usize)
                .map(|entry| i64::from(element(rows.start + row, entry)) * values.get(entry));
            let old = &mut expected[row * stride + column];
            *old = ((products.sum::<i64>() + if accumulate { *old } else { 0 }) as i32).into();
        }
        let run_at = |level: Level| {
            let mut actual = before.clone();
            // SAFETY: the arrays have these sizes.
            let columns =
                unsafe { Columns::check(level, starts.as_ptr(), 0..count, total, values.as_ptr().cast()) }.unwrap();
            let path = run(
                level,
                &Block {
                    columns,
                    rows: rows.clone(),
                    accumulate,
                    output: actual.as_mut_ptr().cast(),
                    output_stride: stride,
                },
            )
            .unwrap();
            assert!((0..actual.count).all(|at| actual.get(at) == expected[at]), "{path} at {:?}", level.name);
            path
        };
        Level::supported().map(run_at).collect()
    }

    fn compare_product(seed: u64, [rows, columns, depth]: [usize; 3], per_mille: i64, sorted: bool) -> BTreeSet<Path> {
        let mut random = Random(seed);
        let (starts, indices) = structure(&mut random, columns, depth, per_mille, sorted);
        let a = Values::random(&mut random, Element::U8, (rows + 1) * depth);
        let view = View::new(a.as_ptr(), Element::U8, Order::AlongDepth, depth);
        let element = |row: usize, entry: usize| a.get(row * depth + usize::from(indices[entry])) as i32;
        // SAFETY: the arrays have these sizes.
        compare(&mut random, &starts, 1..rows + 1, element, |level, block| unsafe {
            block.multiply(level, indices.as_ptr(), depth, view)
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
            assert_eq!(compare_product(1, sizes, per_mille, true), BTreeSet::from([path]));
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
            let (down, across) = (array(&|index| first_tap + index % 2 * dilation), array(&|index| first_tap + index / 2 % 3 * dilation));
            let planes = array(&|index| index / 6);
            let a = Values::random(&mut random, Element::U8, batch * input[0] * input[1] * channels);
            let element = |row: usize, entry: usize| {
                let y = (row / output[1] % output[0] * stride[0]) as isize - padding[0] + isize::from(down[entry]);
                let x = (row % output[1] * stride[1]) as isize - padding[1] + isize::from(across[entry]);
                let inside = (0..input[0] as isize).contains(&y) && (0..input[1] as isize).contains(&x);
                let pixel = || (row / output[1] / output[0] * input[0] + y as usize) * input[1] + x as usize;
                if inside { a.get(pixel() * channels + planes[entry] as usize) as i32 } else { zero_point }
            };
            let image = Image { data: a.as_ptr(), batch, channels, input, output, stride, padding, zero_point };
            let taps = Taps { rows: down.as_ptr(), columns: across.as_ptr(), channels: planes.as_ptr() };
            let pixels = batch * output[0] * output[1];
            // SAFETY: the arrays have these sizes.
            compare(&mut random, &starts, pixels / 5..pixels, element, |level, block| unsafe { block.convolve(level, &taps, &image) });
        }
    }
}
