//! Sparse f32 times dense f32 or bf16, in blocks that the caller's own threads run.

use crate::engine::dense::write_zero_sums;
use crate::engine::sparse::{Product, Weights};
use crate::engine::tuning::{
    Caches, FEWEST_BAND_ROWS, FEWEST_PANELS_TO_STREAM, MOST_PANELS_TO_STREAM, SPARSE_STRIP_ROWS, sparse_block_rows,
    sparse_panel_columns,
};
use crate::engine::{Operand, Path};
use crate::error::Result;
use crate::kernels::Kernels;
use crate::kernels::output::{Activation, Blend, Output, Rule};
use crate::kernels::sparse::{TILE_VECTORS, Tile};
use crate::os::{Scratch, with_scratch};
use crate::view::{Matrix, MatrixMut, blocks, even_block_size, shifted};
use crate::weights::{SliceGrid, SliceWalk, Slices, Stream};
use std::ops::Range;

/// The shape of a product, and how its output is cut into blocks. Blocks are numbered along each band of rows first.
#[derive(Clone, Copy)]
pub struct Plan {
    pub grid: SliceGrid,
    pub columns: usize,
    pub block_rows: usize,
    pub block_columns: usize,
    pub column_blocks: usize,
}

impl Plan {
    pub fn new(kernels: &Kernels, rows: usize, columns: usize, depth: usize, threads: usize) -> Plan {
        let (grid, panel) = (SliceGrid::new(rows, depth), sparse_panel_columns(&kernels.sparse_floats, columns, depth));
        let mut bands = grid.rows.div_ceil(sparse_block_rows(panel)).max(1);
        // Narrower blocks and then more bands, until the threads' shares are equal or small.
        let uneven = |blocks: usize| !blocks.is_multiple_of(threads) && blocks / 8 < threads;
        let block_columns = (FEWEST_PANELS_TO_STREAM..=MOST_PANELS_TO_STREAM)
            .rev()
            .map(|panels| even_block_size(columns, panels * panel, panel))
            .find(|&width| width >= FEWEST_PANELS_TO_STREAM * panel && !uneven(bands * columns.div_ceil(width)))
            .unwrap_or(panel);
        let column_blocks = columns.div_ceil(block_columns);
        while uneven(bands * column_blocks) && (bands + 1) * FEWEST_BAND_ROWS <= grid.rows {
            bands += 1;
        }
        let block_rows = even_block_size(
            grid.rows,
            grid.rows.div_ceil(bands).next_multiple_of(SPARSE_STRIP_ROWS),
            SPARSE_STRIP_ROWS,
        );
        Plan { grid, columns, block_rows, block_columns, column_blocks }
    }

    pub fn block_count(&self) -> usize {
        self.grid.rows.div_ceil(self.block_rows) * self.column_blocks
    }

    /// The rows and columns of a block, if it exists.
    #[inline]
    pub fn block(&self, number: u32) -> Option<(Range<usize>, Range<usize>)> {
        let across = self.column_blocks as u32;
        let (band, panel) = if number < across { (0, number) } else { (number.checked_div(across)?, number % across) };
        let (row, column) = (band as usize * self.block_rows, panel as usize * self.block_columns);
        (row < self.grid.rows).then(|| {
            (row..self.grid.rows.min(row + self.block_rows), column..self.columns.min(column + self.block_columns))
        })
    }
}

/// One block of `C = A * B + beta * C`. B has the block's columns, and C is just the block.
pub struct Block<'a> {
    pub a: Slices<'a>,
    pub rows: Range<usize>,
    pub b: Matrix<'a>,
    pub beta: f32,
    pub c: MatrixMut<'a>,
}

impl Block<'_> {
    #[inline(always)]
    pub fn compute(self, kernels: &Kernels, plan: &Plan) -> Result<Path> {
        let (&Block { a, ref rows, b, beta, .. }, sparse) = (&self, &kernels.sparse_floats);
        let is_small = plan.grid.count() == 1
            && b.rows <= TILE_VECTORS * sparse.words.lanes()
            && b.columns * b.stride <= Caches::get().l1 / 2;
        if is_small && beta == 0.0 && self.c.row_major && sparse.reads_in_place(&b) {
            (sparse.multiply)(&Tile::new(a.first_rows(rows.clone()), &b, b.rows, self.c));
            return Ok("small");
        }
        Ok(with_scratch(|scratch| self.compute_blocked(kernels, plan, scratch))?)
    }

    #[inline(never)]
    fn compute_blocked(self, kernels: &Kernels, plan: &Plan, mut scratch: Scratch) -> Path {
        let (Block { a, rows, b, beta, mut c }, depth, mut scratch) = (self, plan.grid.depth, scratch.rest());
        let rule = Rule::F32(Blend { alpha: 1.0, beta }, Activation::None);
        let mut output = Output { matrix: c.reborrow(), finish: (&rule).into() };
        if depth == 0 {
            write_zero_sums(kernels, &mut output);
            return "no depth";
        }
        let product =
            |right| Product { kernels, depth, right: Operand::InPlace(right), right_offset: 0, row_sums: &[] };
        if plan.columns == 1 {
            let slices = a.walk(kernels, rows.clone(), 0, &mut scratch);
            product(b.simplified()).multiply_vectors(&slices, [rows, 0..1], output, scratch);
            return "vector";
        }
        let panel = sparse_panel_columns(&kernels.sparse_floats, plan.columns, depth);
        let narrow = kernels.narrow_sparse_floats.words.lanes();
        let slices =
            a.walk(kernels, rows.clone(), 4 * if plan.columns <= narrow { narrow } else { panel }, &mut scratch);
        multiply_panels(&product(b), &slices, (rows, panel), output, scratch)
    }
}

/// Computes a block, one panel at a time. The order of summation is the same with or without a stream.
fn multiply_panels(
    product: &Product,
    slices: &SliceWalk,
    (rows, panel): (Range<usize>, usize),
    mut output: Output,
    mut scratch: Scratch,
) -> Path {
    let (kernels, columns, mut path) = (product.kernels, output.matrix.columns, "panels");
    let band_rows = (columns >= FEWEST_PANELS_TO_STREAM * panel
        && slices.block_end(0, 4 * panel) < slices.block_end(0, 0))
    .then(|| Stream::most_rows(slices, 4 * panel))
    .filter(|&most| most >= FEWEST_BAND_ROWS)
    .map(|most| even_block_size(rows.len(), most, SPARSE_STRIP_ROWS));
    for band in blocks(0..rows.len(), band_rows.unwrap_or(rows.len())) {
        let (rows, mut scratch) = (shifted(&band, rows.start), scratch.rest());
        let stream = band_rows.and_then(|_| Stream::copy(kernels, slices, rows.clone(), 4 * panel, &mut scratch));
        for columns in blocks(0..columns, panel) {
            let mut weights: &dyn Weights = slices;
            // Shorter lines have deeper blocks than the stream.
            if let Some(stream) = stream.as_ref().filter(|_| kernels.sparse_floats.words.padded(columns.len()) == panel)
            {
                (weights, path) = (stream, "streamed panels");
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

        let check_level = |level: &Kernels| {
            let (plan, mut c) = (Plan::new(level, m, n, k, threads), before.clone());
            let paths = with_slices(level, &plan.grid, a.matrix([m, k], !a_transposed, 0), |a| {
                let compute = |(rows, columns): (Range<usize>, Range<usize>)| {
                    let b = b.matrix([n, k], b_transposed, 0).block(columns.clone(), 0..k);
                    let c = c.matrix_mut([m, n], !c_transposed, 0).block(rows.clone(), columns);
                    Block { a, rows, b, beta, c }.compute(level, &plan).unwrap()
                };
                (0..plan.block_count() as u32).map(|number| plan.block(number).unwrap()).map(compute).collect()
            });
            assert!(plan.block(plan.block_count() as u32).is_none());
            assert!(c.floats() == expected, "at {:?}", level.name);
            paths
        };
        Kernels::supported().map(check_level).collect()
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

    /// Two slices each way, deeper than any L1, and a last panel that is too narrow for the stream.
    #[test]
    fn wide_products_stream_their_slices() {
        for paths in check((49, 387, 2600), 30, [false; 5], (0.0, 1, 1)) {
            assert_eq!(paths, ["streamed panels"]);
        }
    }

    #[test]
    fn a_stream_refuses_more_entries_than_its_scratch_holds() {
        let (m, k) = (256, 2048);
        let (a, grid) = (Values::from_fn(Element::F32, m * k, |_| 1), SliceGrid::new(m, k));
        for level in Kernels::supported() {
            let copies = |slices: Slices, rows: usize| {
                with_scratch(|mut scratch| {
                    let mut scratch = scratch.rest();
                    let walk = slices.walk(level, 0..rows, 256, &mut scratch);
                    Stream::copy(level, &walk, 0..rows, 256, &mut scratch).is_some()
                })
            };
            let fit = with_slices(level, &grid, a.matrix([m, k], true, 0), |slices| {
                [m / 2, m].map(|rows| copies(slices, rows))
            });
            assert_eq!(fit, [Ok(true), Ok(false)], "at {:?}", level.name);
        }
    }
}
