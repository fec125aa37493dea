//! The dense engine. [`Product::run`] chooses among its paths and shares the work among threads.

mod blocked;
mod dots;
mod factor;
mod prepacked;
mod small;
mod stencil;
mod tile;

pub use factor::Factor;
pub use prepacked::Prepacked;
pub use small::{SmallLayer, SmallProducts};
pub use stencil::Stencil;

use crate::epilogue::Output;
use crate::error::Result;
use crate::isa::tuning::{THIN_ROWS, dense_cycles, prefers_dot_products};
use crate::isa::{Arithmetic, Float, Isa, Level, dispatch, with_integer_arithmetic};
use crate::matrix::{Element, Order};
use crate::threads::{Grid, Threads};

#[derive(Clone, Copy)]
pub struct Product<'a> {
    pub rows: usize,
    pub columns: usize,
    pub depth: usize,
    pub left: Factor<'a>,
    pub right: Factor<'a>,
    pub output: Output,
    /// Integer sums may leave i32, and the output must not see them wrap. Neither factor is prepacked.
    pub wide: bool,
}

impl<'a> Product<'a> {
    /// Computes `items` products that differ only in their addresses, and names the path taken.
    ///
    /// # Safety
    /// Each product's factors and output have its sizes, and the outputs overlap nothing. Anything prepacked was made
    /// for this level and these element types.
    #[inline(always)]
    pub unsafe fn run(
        level: Level,
        threads: &Threads,
        items: usize,
        product: &(impl Fn(usize) -> Product<'a> + Sync),
    ) -> Result<&'static str> {
        let first = product(0);
        if items == 0 || first.rows == 0 || first.columns == 0 {
            return Ok("empty");
        }
        // SAFETY: the caller's promise.
        unsafe {
            if items == 1 && first.is_small() {
                return dispatch!(level, |isa| first.run_small(isa)).map(|()| "small");
            }
            dispatch!(level, |isa| first.run_on(isa, threads, items, product))
        }
    }

    /// # Safety
    /// As for `run`, whose first product this is.
    #[inline(never)]
    unsafe fn run_on<S: Isa>(
        &self,
        isa: S,
        threads: &Threads,
        items: usize,
        product: &(dyn Fn(usize) -> Product<'a> + Sync),
    ) -> Result<&'static str> {
        let swap = self.is_better_swapped();
        let first = &if swap { self.swapped() } else { *self };
        let product = &|item| {
            if items == 1 {
                *first
            } else if swap {
                product(item).swapped()
            } else {
                product(item)
            }
        };
        let (left, right) = (first.left.element(), first.right.element());
        // SAFETY: the caller's promise.
        unsafe {
            if left.is_float() {
                return first.run_with::<_, Float>(isa.base(), threads, items, product);
            }
            // The large operand keeps its signedness if it is read in place: the right one for dot products.
            let word_unsigned = if first.may_use_dots() { right == Element::I8 } else { left == Element::U8 };
            with_integer_arithmetic!(S, word_unsigned, |A| first.run_with::<S, A>(isa, threads, items, product))
        }
    }

    /// # Safety
    /// As for `run`, whose first product this is.
    unsafe fn run_with<S: Isa, A: Arithmetic>(
        &self,
        isa: S,
        threads: &Threads,
        items: usize,
        product: &(dyn Fn(usize) -> Product<'a> + Sync),
    ) -> Result<&'static str> {
        let count = threads.count_for(items as f32 * dense_cycles::<S, A>(self.rows, self.columns, self.depth));
        let dots = self.may_use_dots() && prefers_dot_products::<S, A>(self.rows, self.depth);
        let blocking = blocked::Blocking::new::<S, A>(self);
        let (rows, columns) = if dots { dots::axes(self) } else { blocking.axes::<S>(self) };
        let grid = Grid::new(rows, columns, items, count);
        threads.run(count, grid.tasks, |task, scratch| {
            let (item, rows, columns) = grid.task(task);
            let product = product(item);
            // SAFETY: the caller's promise, and the tasks' parts are disjoint.
            unsafe {
                if product.depth == 0 {
                    product.output.write_zero_sums(isa, rows, columns);
                } else if dots {
                    dots::run::<S, A>(isa, &product, columns, scratch);
                } else {
                    blocking.run::<S, A>(isa, &product, rows, columns, scratch);
                }
            }
        })?;
        Ok(if dots { "dense dot products" } else { "dense tiles" })
    }

    fn may_use_dots(&self) -> bool {
        let along_depth = self.right.in_place().is_some_and(|view| view.order == Order::AlongDepth);
        self.rows <= THIN_ROWS && along_depth && !self.wide && !self.left.is_prepacked()
    }

    /// Vectors run along the output's lines, unless those are so short that most lanes would idle.
    fn is_better_swapped(&self) -> bool {
        let (lines, length) =
            if self.output.transposed { (self.columns, self.rows) } else { (self.rows, self.columns) };
        let movable = self.left.in_place().is_some() && self.right.in_place().is_some();
        movable
            && self.output.transposed != (length <= THIN_ROWS / 2 && lines >= 4 * length && self.depth >= 16 * length)
    }

    fn swapped(&self) -> Self {
        let mut output = self.output.swapped();
        // One row, written as a column without gaps, is a row.
        output.transposed &= !(self.columns == 1 && output.stride == output.rule.element_size());
        Product { rows: self.columns, columns: self.rows, left: self.right, right: self.left, output, ..*self }
    }
}
