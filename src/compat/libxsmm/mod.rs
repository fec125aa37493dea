//! libxsmm's spmdm: a sparse f32 matrix A times a dense f32 or bf16 matrix B, in blocks that the caller's own threads
//! run.
//!
//! A *band* is a range of the rows of A and C. A compute block is one band, by one or more panels of the columns of B
//! and C.

mod copy;
mod slices;

pub use slices::{Slice, SliceGrid, SliceStorage, Slices};

use crate::epilogue::{Activation, Blend, Output, PostOps};
use crate::error::Result;
use crate::formats::csr::tuning::{TILE_ROWS, block_rows, panel_columns};
use crate::formats::csr::{CsrRows, MOST_VECTORS, MicroKernel, Spmm};
use crate::isa::Caches;
use crate::levels::Level;
use crate::os::{Scratch, with_scratch};
use crate::pack::Operand;
use crate::tasks::Path;
use crate::view::{Matrix, MatrixMut, blocks, even_block_size, shifted};
use copy::SliceCopy;
use slices::SliceWalk;
use std::ops::Range;

/// Each band packs the dense operand again, which does not pay for fewer rows than this.
const FEWEST_BAND_ROWS: usize = 4 * TILE_ROWS;
/// The fewest panels for which a [`SliceCopy`] pays.
const FEWEST_PANELS_TO_COPY: usize = 6;
/// The most panels that share one [`SliceCopy`].
const MOST_PANELS_TO_COPY: usize = 32;

/// The shape of a product, and how its output is cut into compute blocks. The blocks are numbered in row-major order.
#[derive(Clone, Copy)]
pub struct SpmdmPlan {
    pub grid: SliceGrid,
    pub columns: usize,
    pub block_rows: usize,
    pub block_columns: usize,
    pub column_blocks: usize,
}

impl SpmdmPlan {
    pub fn new(level: &Level, rows: usize, columns: usize, k: usize, threads: usize) -> SpmdmPlan {
        let grid = SliceGrid::new(rows, k);
        let panel = panel_columns(&level.csr.floats, columns, k);
        let mut bands = grid.rows.div_ceil(block_rows(panel)).max(1);
        // Try narrower blocks and then more bands, until the blocks divide evenly among the threads or each thread has
        // many.
        let uneven = |blocks: usize| !blocks.is_multiple_of(threads) && blocks / 8 < threads;
        let block_columns = (FEWEST_PANELS_TO_COPY..=MOST_PANELS_TO_COPY)
            .rev()
            .map(|panels| even_block_size(columns, panels * panel, panel))
            .find(|&width| width >= FEWEST_PANELS_TO_COPY * panel && !uneven(bands * columns.div_ceil(width)))
            .unwrap_or(panel);
        let column_blocks = columns.div_ceil(block_columns);
        while uneven(bands * column_blocks) && (bands + 1) * FEWEST_BAND_ROWS <= grid.rows {
            bands += 1;
        }
        let block_rows = even_block_size(grid.rows, grid.rows.div_ceil(bands).next_multiple_of(TILE_ROWS), TILE_ROWS);
        SpmdmPlan { grid, columns, block_rows, block_columns, column_blocks }
    }

    pub fn block_count(&self) -> usize {
        self.grid.rows.div_ceil(self.block_rows) * self.column_blocks
    }

    /// Returns the rows and columns of a block, if it exists.
    #[inline]
    pub fn block(&self, number: u32) -> Option<(Range<usize>, Range<usize>)> {
        let across = self.column_blocks as u32;
        let (band, panel) = if number < across { (0, number) } else { (number.checked_div(across)?, number % across) };
        let row = band as usize * self.block_rows;
        let column = panel as usize * self.block_columns;
        (row < self.grid.rows).then(|| {
            (row..self.grid.rows.min(row + self.block_rows), column..self.columns.min(column + self.block_columns))
        })
    }
}

/// One block of `C = A * B + beta * C`. `b` has only the block's columns, and `c` is only the block.
pub struct ComputeBlock<'a> {
    pub a: Slices<'a>,
    pub rows: Range<usize>,
    pub b: Matrix<'a>,
    pub beta: f32,
    pub c: MatrixMut<'a>,
}

impl ComputeBlock<'_> {
    #[inline(always)]
    pub fn compute(self, level: &Level, plan: &SpmdmPlan) -> Result<Path> {
        let &ComputeBlock { a, ref rows, b, beta, .. } = &self;
        let sparse = &level.csr.floats;
        let is_small = plan.grid.count() == 1
            && b.rows <= MOST_VECTORS * sparse.packing.lanes()
            && b.columns * b.stride <= Caches::get().l1 / 2;
        if is_small && beta == 0.0 && self.c.row_major && sparse.reads_in_place(&b) {
            (sparse.multiply)(&MicroKernel::new(a.first_rows(rows.clone()), &b, b.rows, self.c));
            return Ok("small");
        }
        Ok(with_scratch(|scratch| self.compute_blocked(level, plan, scratch))?)
    }

    #[inline(never)]
    fn compute_blocked(self, level: &Level, plan: &SpmdmPlan, mut scratch: Scratch) -> Path {
        let ComputeBlock { a, rows, b, beta, mut c } = self;
        let k = plan.grid.k;
        let mut scratch = scratch.rest();
        let post_ops = PostOps::F32(Blend { alpha: 1.0, beta }, Activation::None);
        let mut output = Output { matrix: c.reborrow(), epilogue: (&post_ops).into() };
        if k == 0 {
            level.epilogue.write_zero_sums(&mut output);
            return "no depth";
        }
        let product =
            |right| Spmm { kernels: &level.csr, k, right: Operand::InPlace(right), right_offset: 0, row_sums: &[] };
        if plan.columns == 1 {
            let slices = a.walk(level, rows.clone(), 0, &mut scratch);
            product(b.simplified()).multiply_vectors(&slices, [rows, 0..1], output, scratch);
            return "vector";
        }
        let panel = panel_columns(&level.csr.floats, plan.columns, k);
        let narrow = level.csr.narrow_floats.packing.lanes();
        let slices = a.walk(level, rows.clone(), 4 * if plan.columns <= narrow { narrow } else { panel }, &mut scratch);
        multiply_panels(level, &product(b), &slices, (rows, panel), output, scratch)
    }
}

/// Computes a block, one panel at a time. The order of summation is the same with or without a [`SliceCopy`].
fn multiply_panels(
    level: &Level,
    product: &Spmm,
    slices: &SliceWalk,
    (rows, panel): (Range<usize>, usize),
    mut output: Output,
    mut scratch: Scratch,
) -> Path {
    let (columns, mut path) = (output.matrix.columns, "panels");
    let band_rows = (columns >= FEWEST_PANELS_TO_COPY * panel
        && slices.block_end(0, 4 * panel) < slices.block_end(0, 0))
    .then(|| SliceCopy::most_rows(slices, 4 * panel))
    .filter(|&most| most >= FEWEST_BAND_ROWS)
    .map(|most| even_block_size(rows.len(), most, TILE_ROWS));
    for band in blocks(0..rows.len(), band_rows.unwrap_or(rows.len())) {
        let (rows, mut scratch) = (shifted(&band, rows.start), scratch.rest());
        let copy = band_rows.and_then(|_| SliceCopy::copy(level, slices, rows.clone(), 4 * panel, &mut scratch));
        for columns in blocks(0..columns, panel) {
            let mut weights: &dyn CsrRows = slices;
            // A narrower last panel uses longer blocks of K than the copy was made for.
            if let Some(copy) = copy.as_ref().filter(|_| level.csr.floats.packing.padded(columns.len()) == panel) {
                (weights, path) = (copy, "streamed panels");
            }
            let output = output.block(band.clone(), columns.clone());
            product.multiply_panel(weights, [rows.clone(), columns], output, scratch.rest());
        }
    }
    path
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{Random, Values, config, with_slices};
    use crate::view::Element;
    use proptest::prelude::*;

    /// Compares a product with a plain loop at every level, and returns the paths that each level's blocks took.
    fn check(
        (m, n, k): (usize, usize, usize),
        percent: i64,
        [a_transposed, b_transposed, c_transposed, a_bf16, b_bf16]: [bool; 5],
        (beta, threads, seed): (f32, usize, u64),
    ) -> Vec<Vec<Path>> {
        let mut random = Random(seed);
        let element = |bf16| if bf16 { Element::Bf16 } else { Element::F32 };
        let a = Values::sparse(&mut random, element(a_bf16), m * k, percent, 0);
        let b = Values::random(&mut random, element(b_bf16), k * n);
        let before = Values::random(&mut random, Element::F32, m * n);
        let get = |values: &Values, outer: usize, count: usize, step: usize, along: bool| {
            values.get(if along { outer * k + step } else { step * count + outer })
        };
        let mut expected = vec![0.0; m * n];
        for (row, column) in (0..m).flat_map(|row| (0..n).map(move |column| (row, column))) {
            let at = if c_transposed { column * m + row } else { row * n + column };
            let sum: i64 =
                (0..k).map(|step| get(&a, row, m, step, !a_transposed) * get(&b, column, n, step, b_transposed)).sum();
            expected[at] = sum as f32 + beta * before.get(at) as f32;
        }

        let check_level = |level: &Level| {
            let (plan, mut c) = (SpmdmPlan::new(level, m, n, k, threads), before.clone());
            let paths = with_slices(level, &plan.grid, a.matrix([m, k], !a_transposed, 0), |a| {
                let compute = |(rows, columns): (Range<usize>, Range<usize>)| {
                    let b = b.matrix([n, k], b_transposed, 0).block(columns.clone(), 0..k);
                    let c = c.matrix_mut([m, n], !c_transposed, 0).block(rows.clone(), columns);
                    ComputeBlock { a, rows, b, beta, c }.compute(level, &plan).unwrap()
                };
                (0..plan.block_count() as u32).map(|number| plan.block(number).unwrap()).map(compute).collect()
            });
            assert!(plan.block(plan.block_count() as u32).is_none());
            assert!(c.floats() == expected, "at {:?}", level.name);
            paths
        };
        Level::supported().map(check_level).collect()
    }

    proptest! {
        #![proptest_config(config(150))]

        #[test]
        fn matches_a_plain_loop(
            shape in prop_oneof![
                6 => (0..70usize, 0..150usize, 0..200usize),
                2 => (1..300usize, 1..3usize, 1..300usize),
                1 => (1..70usize, 1..20usize, 2000..4200usize),
                1 => (1000..1200usize, 1..70usize, 1..130usize),
                1 => (Just(1024usize), 1..70usize, 1..300usize),
                1 => (1..40usize, 330..800usize, 130..500usize),
            ],
            percent in prop::sample::select(vec![0, 2, 15, 50, 100]),
            flags: [bool; 5],
            beta in prop::sample::select(vec![0.0, 0.0, 1.0, -2.0f32]),
            threads in 1..5usize,
            seed: u64,
        ) {
            check(shape, percent, flags, (beta, threads, seed));
        }
    }

    /// The shape has two slices each way, a K too long for any L1, and a last panel that is too narrow to use the copy.
    #[test]
    fn wide_products_copy_their_slices() {
        for paths in check((49, 387, 2600), 30, [false; 5], (0.0, 1, 1)) {
            assert_eq!(paths, ["streamed panels"]);
        }
    }

    #[test]
    fn a_copy_refuses_more_entries_than_its_scratch_holds() {
        let (m, k) = (256, 2048);
        let (a, grid) = (Values::from_fn(Element::F32, m * k, |_| 1), SliceGrid::new(m, k));
        for level in Level::supported() {
            let copies = |slices: Slices, rows: usize| {
                with_scratch(|mut scratch| {
                    let mut scratch = scratch.rest();
                    let walk = slices.walk(level, 0..rows, 256, &mut scratch);
                    SliceCopy::copy(level, &walk, 0..rows, 256, &mut scratch).is_some()
                })
            };
            let fit = with_slices(level, &grid, a.matrix([m, k], true, 0), |slices| {
                [m / 2, m].map(|rows| copies(slices, rows))
            });
            assert_eq!(fit, [Ok(true), Ok(false)], "at {:?}", level.name);
        }
    }
}
