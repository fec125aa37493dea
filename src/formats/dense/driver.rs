//! Chooses the loop nest of a dense product, and shares the work among threads.

use super::kernels::MicroKernels;
use super::tuning::{THIN_ROWS, cycles, prefers_dot_products, reads_across_in_place};
use super::{Factor, Kernels, Values, blocked, dots, small};
use crate::error::Result;
use crate::formats::Products;
use crate::formats::layer::Layer;
use crate::os::Threads;
use crate::tasks::{Outputs, Path};
use crate::view::Element;

/// What equal products share.
#[derive(Clone, Copy)]
pub(super) struct Problem<'a> {
    pub kernels: &'a Kernels,
    pub dense: &'a MicroKernels,
    pub k: usize,
}

/// Runs a layer. `weights` gives those of a group.
#[inline(always)]
pub fn multiply_layer<'a>(
    kernels: &Kernels,
    threads: &Threads,
    layer: &Layer,
    Products { inputs, outputs, channels_last }: Products,
    weights: impl Fn(usize) -> Factor<'a> + Sync,
) -> Result<Path> {
    let (groups, offset) = (outputs.groups, (-layer.input_zero_point).into());
    let factors = std::convert::identity(
        #[inline(always)]
        |item: usize| {
            let input = Factor::new(inputs.item(item), offset);
            let weights = weights(if groups == 1 { 0 } else { item % groups });
            if channels_last { [input, weights] } else { [weights, input] }
        },
    );
    multiply(kernels, threads, layer.k, &factors, if channels_last { outputs } else { outputs.transposed() })
}

/// Multiplies the left and the right factor of each item of the outputs.
#[inline(always)]
pub fn multiply<'a>(
    kernels: &Kernels,
    threads: &Threads,
    k: usize,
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
        Values::Raw(_) => kernels.get(left.is_float(), left == Element::U8),
    };
    let problem = Problem { kernels, dense, k };
    if outputs.matrices.count() == 1 && small::applies(&problem, &first, &outputs.matrices) {
        return small::multiply(&problem, &first, &mut outputs.first());
    }
    share(problem, threads, first, factors, outputs)
}

fn share<'a>(
    mut problem: Problem,
    threads: &Threads,
    mut first: [Factor<'a>; 2],
    factors: &(dyn Fn(usize) -> [Factor<'a>; 2] + Sync),
    mut outputs: Outputs,
) -> Result<Path> {
    let (Problem { kernels, k, .. }, items) = (problem, outputs.matrices.count());
    // Vectors run along the output's lines, unless those are so short that most lanes would idle.
    let (lines, length) = (outputs.matrices.lines(), outputs.matrices.line_bytes() / outputs.matrices.element.size());
    let is_narrow = length <= THIN_ROWS / 2 && lines >= 4 * length && k >= 16 * length;
    let swaps = outputs.matrices.row_major == is_narrow && first.iter().all(|factor| factor.in_place().is_some());
    if swaps {
        (first, outputs) = ([first[1], first[0]], outputs.transposed());
    }
    let (rows, columns, [left, right]) =
        (outputs.matrices.rows, outputs.matrices.columns, first.map(|it| it.element()));
    let order = first[1].in_place().filter(|_| rows <= THIN_ROWS).map(|matrix| matrix.row_major);
    let is_across = order == Some(false) && reads_across_in_place(problem.dense.packing, rows, columns, k);
    let may_use_dots = order == Some(true) || is_across;
    // The large operand keeps its signedness if it is read in place: the right one for dot products.
    if may_use_dots || swaps {
        problem.dense =
            kernels.get(left.is_float(), if may_use_dots { right == Element::I8 } else { left == Element::U8 });
    }
    let uses_dots = is_across || (may_use_dots && prefers_dot_products(problem.dense.packing, rows, k));
    let blocking = blocked::Blocking::new(&problem, &first, [rows, columns]);
    let axes = if uses_dots { dots::AXES } else { blocking.axes(&problem, &first, [rows, columns]) };
    let cycles = items as f32 * cycles(problem.dense.packing, rows, columns, k);
    outputs.share(threads, cycles, axes, &|mut part, scratch| {
        let own;
        let factors = if items == 1 {
            &first
        } else {
            let [left, right] = factors(part.item);
            own = if swaps { [right, left] } else { [left, right] };
            &own
        };
        if k == 0 {
            kernels.epilogue.write_zero_sums(&mut part.output);
        } else if uses_dots {
            dots::multiply(&problem, factors, part, scratch);
        } else {
            blocking.multiply(&problem, factors, part, scratch);
        }
    })?;
    Ok(if uses_dots { "dense dot products" } else { "dense tiles" })
}
