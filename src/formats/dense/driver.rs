//! Chooses the loop nest of a dense product, and shares the work among threads.

use super::kernels::MicroKernels;
use super::tuning::{THIN_ROWS, cycles, prefers_dot_products, reads_across_in_place};
use super::{Factor, Kernels, Values, blocked, dots, small};
use crate::error::Result;
use crate::formats::Products;
use crate::formats::layer::Layer;
use crate::os::Threads;
use crate::tasks::{Outputs, Path};
use crate::view::{Element, Layout};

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
    kernels: &'a Kernels,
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
    kernels: &'a Kernels,
    threads: &Threads,
    k: usize,
    factors: &(impl Fn(usize) -> [Factor<'a>; 2] + Sync),
    mut outputs: Outputs,
) -> Result<Path> {
    if outputs.is_empty() {
        return Ok("empty");
    }
    let first = factors(0);
    let problem = Problem { kernels, dense: micro_kernels(kernels, &first), k };
    if outputs.matrices.count() == 1 && small::applies(&problem, &first, &outputs.matrices) {
        return small::multiply(&problem, &first, &mut outputs.first());
    }
    share(problem, threads, first, factors, outputs)
}

/// The left operand keeps its signedness, so that it can be read in place.
#[inline(always)]
fn micro_kernels<'a>(kernels: &'a Kernels, [left, right]: &[Factor<'a>; 2]) -> &'a MicroKernels {
    match (&right.values, &kernels.clipped) {
        (Values::Panels(_, dense), _) => dense,
        (_, Some(clipped)) if left.remainder.is_some() => &clipped.left,
        _ => kernels.get(left.element().is_float(), left.element() == Element::U8),
    }
}

fn share<'a>(
    mut problem: Problem<'a>,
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
    let Layout { rows, columns, .. } = *outputs.matrices;
    let dot_kernels = kernels.get(first[0].element().is_float(), first[1].element() == Element::I8);
    let lines = first[1].in_place().filter(|_| rows <= THIN_ROWS);
    let is_across =
        lines.is_some_and(|lines| !lines.row_major && reads_across_in_place(dot_kernels.packing, rows, lines));
    let may_use_dots = is_across || lines.is_some_and(|lines| lines.row_major);
    // Dot products read the right operand in place, so that one keeps its signedness.
    problem.dense = if may_use_dots { dot_kernels } else { micro_kernels(kernels, &first) };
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
