//! Products so small that the blocking would take as long as the arithmetic. Each is a single call of the tile.

use super::factor::{Reading, Side};
use super::{Factor, Product, Values};
use crate::engine::tasks::{Axis, threads_worth};
use crate::engine::tuning::{SMALL_DEPTH_BYTES, SMALL_SIZE, dense_cycles};
use crate::engine::{Operand, Outputs, Path};
use crate::error::Result;
use crate::kernels::Kernels;
use crate::kernels::dense::{Right, Tile};
use crate::kernels::output::{Blend, Output, Rule, Strip};
use crate::os::{Threads, with_scratch};
use crate::view::{Batch, Element, Layout, MatrixMut};

#[inline(always)]
pub(super) fn applies(product: &Product, [left, right]: &[Factor; 2], output: &Layout) -> bool {
    output.rows.max(output.columns) <= SMALL_SIZE
        && (output.row_major && !product.wide)
        && left.in_place().is_some_and(|left| (1..=SMALL_DEPTH_BYTES).contains(&(product.depth * left.element.size())))
        && !matches!(right.values, Values::Raw(Operand::Gathered(..)))
}

#[inline(never)]
pub(super) fn multiply(product: &Product, factors: &[Factor; 2], output: &mut Output) -> Result<Path> {
    let (Product { kernels, dense, depth, .. }, rows, columns) = (*product, output.matrix.rows, output.matrix.columns);
    with_scratch(|mut scratch| {
        let mut scratch = scratch.rest();
        let [mut left, mut right] = Side::pair(product, factors, [0..rows, 0..columns], &mut scratch);
        let panels = right.panels(0..columns, 0..depth, Reading::Packed, &mut scratch);
        let band = left.band(0..rows, 0..depth, &mut scratch);
        if output.takes_raw_sums() && !(left.has_offsets() || right.has_offsets()) {
            return (dense.multiply)(&mut Tile::new(&band, panels, output.matrix.reborrow()));
        }
        let sums = scratch.take(rows * SMALL_SIZE);
        (dense.multiply)(&mut Tile::new(&band, panels, MatrixMut::words(&mut *sums, [rows, SMALL_SIZE], SMALL_SIZE)));
        let (rows, columns) = (left.edge(0..rows), right.edge(0..columns));
        (kernels.write)(&mut Strip { rows, columns, depth, ..Strip::plain(sums, SMALL_SIZE) }, output);
    })?;
    Ok("small")
}

/// Small f32 products whose sums are their outputs, so that the tile reads and writes in place and needs no scratch.
pub struct InPlace<'a> {
    pub left: Batch<'a>,
    pub right: Batch<'a>,
    pub outputs: Batch<'a, true>,
}

impl InPlace<'_> {
    #[inline(always)]
    pub fn applies(right: &Layout, output: &Layout) -> bool {
        let sizes = [output.rows, output.columns, right.columns].map(|size| size.wrapping_sub(1));
        (sizes[0] | sizes[1] | sizes[2]) < SMALL_SIZE
            && right.element == Element::F32
            && !right.row_major
            && output.row_major
    }

    #[inline(always)]
    pub fn run(mut self, kernels: &Kernels) {
        if self.outputs.columns <= kernels.narrow_floats.most_columns() {
            return kernels.narrow_floats.multiply(&self.left, &self.right, self.outputs);
        }
        for item in 0..self.outputs.count() {
            let right = Right::in_place(&self.right.item(item));
            (kernels.floats.multiply)(&mut Tile::new(&self.left.item(item), right, self.outputs.item_mut(item)));
        }
    }
}

/// Shares the items among threads, if they are worth it.
pub fn multiply_in_place(kernels: &Kernels, threads: &Threads, products: InPlace) -> Result<Path> {
    let InPlace { left, right, outputs } = &products;
    let cycles = outputs.count() as f32 * dense_cycles(kernels.floats.words, left.rows, right.rows, left.columns);
    if threads_worth(threads, cycles) == 1 {
        products.run(kernels);
        return Ok("small");
    }
    let (rule, whole) =
        (Rule::F32(Blend::PLAIN, Default::default()), Axis { most: SMALL_SIZE, unit: SMALL_SIZE, overhead: 0 });
    let InPlace { left, right, outputs } = products;
    Outputs::new(outputs, &rule).share(threads, cycles, [whole; 2], &|part, _| {
        let [left, right] = [&left, &right].map(|batch| batch.item(part.item).into());
        InPlace { left, right, outputs: part.output.matrix.into() }.run(kernels)
    })?;
    Ok("small")
}
