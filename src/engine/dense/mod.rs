//! The dense engine. [`multiply`] chooses among its paths and shares the work among threads.

mod blocked;
mod dots;
mod factor;
mod small;
mod vector;

pub use factor::{Factor, Values};
pub use small::{InPlace, multiply_in_place};
pub use vector::{multiply_one_vector, suits_one_vector};

use super::tuning::{THIN_ROWS, dense_cycles, prefers_dot_products, reads_across_in_place};
use super::{Outputs, Path};
use crate::error::Result;
use crate::kernels::Kernels;
use crate::kernels::dense::Dense;
use crate::kernels::output::{Output, STRIP_ROWS, Strip};
use crate::os::Threads;
use crate::view::{Element, blocks};

/// What equal products share.
#[derive(Clone, Copy)]
struct Product<'a> {
    kernels: &'a Kernels,
    dense: &'a Dense,
    depth: usize,
    wide: bool,
}

/// Multiplies the left and the right factor of each item of the outputs. With `wide`, integer sums may leave i32 and the
/// output must not see them wrap; neither factor is then prepacked.
#[inline(always)]
pub fn multiply<'a>(
    kernels: &Kernels,
    threads: &Threads,
    (depth, wide): (usize, bool),
    factors: &(impl Fn(usize) -> [Factor<'a>; 2] + Sync),
    mut outputs: Outputs,
) -> Result<Path> {
    if outputs.is_empty() {
        return Ok("empty");
    }
    let first = factors(0);
    let left = first[0].element();
    let dense = match first[1].values {
        Values::Panels(_, dense) => dense,
        Values::Raw(_) => kernels.dense(left.is_float(), left == Element::U8),
    };
    let product = Product { kernels, dense, depth, wide };
    if outputs.matrices.count() == 1 && small::applies(&product, &first, &outputs.matrices) {
        return small::multiply(&product, &first, &mut outputs.first());
    }
    share(product, threads, first, factors, outputs)
}

fn share<'a>(
    mut product: Product,
    threads: &Threads,
    mut first: [Factor<'a>; 2],
    factors: &(dyn Fn(usize) -> [Factor<'a>; 2] + Sync),
    mut outputs: Outputs,
) -> Result<Path> {
    let (Product { kernels, depth, wide, .. }, items) = (product, outputs.matrices.count());
    // Vectors run along the output's lines, unless those are so short that most lanes would idle.
    let (lines, length) = (outputs.matrices.lines(), outputs.matrices.line_bytes() / outputs.matrices.element.size());
    let is_narrow = length <= THIN_ROWS / 2 && lines >= 4 * length && depth >= 16 * length;
    let swaps = outputs.matrices.row_major == is_narrow && first.iter().all(|factor| factor.in_place().is_some());
    if swaps {
        (first, outputs) = ([first[1], first[0]], outputs.transposed());
    }
    let (rows, columns, [left, right]) =
        (outputs.matrices.rows, outputs.matrices.columns, first.map(|it| it.element()));
    let order = first[1].in_place().filter(|_| rows <= THIN_ROWS && !wide).map(|matrix| matrix.row_major);
    let is_across = order == Some(false) && reads_across_in_place(product.dense.words, rows, columns, depth);
    let may_use_dots = order == Some(true) || is_across;
    // The large operand keeps its signedness if it is read in place: the right one for dot products.
    if may_use_dots || swaps {
        product.dense =
            kernels.dense(left.is_float(), if may_use_dots { right == Element::I8 } else { left == Element::U8 });
    }
    let uses_dots = is_across || (may_use_dots && prefers_dot_products(product.dense.words, rows, depth));
    let blocking = blocked::Blocking::new(&product, &first, [rows, columns]);
    let axes = if uses_dots { dots::AXES } else { blocking.axes(&product, &first, [rows, columns]) };
    let cycles = items as f32 * dense_cycles(product.dense.words, rows, columns, depth);
    outputs.share(threads, cycles, axes, &|mut part, scratch| {
        let own;
        let factors = if items == 1 {
            &first
        } else {
            let [left, right] = factors(part.item);
            own = if swaps { [right, left] } else { [left, right] };
            &own
        };
        if depth == 0 {
            write_zero_sums(kernels, &mut part.output);
        } else if uses_dots {
            dots::multiply(&product, factors, part, scratch);
        } else {
            blocking.multiply(&product, factors, part, scratch);
        }
    })?;
    Ok(if uses_dots { "dense dot products" } else { "dense tiles" })
}

/// The output of a product with no depth.
pub fn write_zero_sums(kernels: &Kernels, output: &mut Output) {
    for row in 0..output.matrix.rows {
        for columns in blocks(0..output.matrix.columns, STRIP_ROWS) {
            (kernels.write)(&mut Strip::plain(&mut [0; STRIP_ROWS], 0), &mut output.block(row..row + 1, columns));
        }
    }
}
