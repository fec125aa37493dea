//! Chooses the loop nest of a dense product, and shares the work among threads.

use super::blocked::Blocking;
use super::kernels::MicroKernels;
use super::kernels::amx::TileKernel;
use super::tuning::{THIN_ROWS, cycles, prefers_dot_products, reads_across_in_place, suits_amx};
use super::{Factor, FactorData, Kernels, dots, small};
use crate::error::Result;
use crate::formats::Products;
use crate::formats::layer::Layer;
use crate::os::Threads;
use crate::tasks::{Outputs, Path};
use crate::view::{Element, Layout};

/// What all the products of a batch share.
#[derive(Clone, Copy)]
pub(super) struct GemmProblem<'a> {
    pub kernels: &'a Kernels,
    pub dense: &'a MicroKernels,
    pub k: usize,
    /// The micro-kernel that takes the place of `dense.multiply`.
    pub amx: Option<&'a TileKernel>,
}

impl<'a> GemmProblem<'a> {
    /// Returns the same problem on AMX, if the level has it for these factors and the product suits it.
    fn with_amx(self, factors: &[Factor<'a>; 2], sizes: [usize; 2]) -> Option<Self> {
        let is_bf16 = factors.iter().all(|factor| factor.in_place().is_some_and(|it| it.element == Element::Bf16));
        let dense = if is_bf16 { self.kernels.bf16.as_ref()? } else { micro_kernels(self.kernels, factors) };
        Some(GemmProblem { dense, amx: Some(dense.amx.as_ref().filter(|_| suits_amx(sizes, self.k))?), ..self })
    }
}

/// Runs a layer. `weights` returns the weights of one group.
#[inline(always)]
pub fn multiply_layer<'a>(
    kernels: &'a Kernels,
    threads: &Threads,
    layer: &Layer,
    Products { inputs, outputs, channels_last }: Products,
    weights: impl Fn(usize) -> Factor<'a> + Sync,
) -> Result<Path> {
    let groups = outputs.groups;
    let offset = (-layer.input_zero_point).into();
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
    let problem = GemmProblem { kernels, dense: micro_kernels(kernels, &first), k, amx: None };
    let sizes = [outputs.matrices.rows, outputs.matrices.columns];
    let may_use_amx = kernels.bf16.is_some() && problem.with_amx(&first, sizes).is_some();
    if outputs.matrices.count() == 1 && !may_use_amx && small::applies(&problem, &first, &outputs.matrices) {
        return small::multiply(&problem, &first, &mut outputs.first());
    }
    multiply_in_parts(problem, threads, first, factors, outputs)
}

/// Chooses the micro-kernels. The left operand keeps its signedness, so that it can be read in place.
#[inline(always)]
fn micro_kernels<'a>(kernels: &'a Kernels, [left, right]: &[Factor<'a>; 2]) -> &'a MicroKernels {
    match (&right.values, &kernels.clipped) {
        (FactorData::Panels(_, dense), _) => dense,
        (_, Some(clipped)) if left.remainder.is_some() => &clipped.left,
        _ => kernels.get(left.element().is_float(), left.element() == Element::U8),
    }
}

fn multiply_in_parts<'a>(
    mut problem: GemmProblem<'a>,
    threads: &Threads,
    mut first: [Factor<'a>; 2],
    factors: &(dyn Fn(usize) -> [Factor<'a>; 2] + Sync),
    mut outputs: Outputs,
) -> Result<Path> {
    let GemmProblem { kernels, k, .. } = problem;
    let items = outputs.matrices.count();
    // Vectors run along the output's lines, unless those are so short that most lanes would idle.
    let lines = outputs.matrices.lines();
    let length = outputs.matrices.line_bytes() / outputs.matrices.element.size();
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
    let blocking = (!uses_dots).then(|| {
        // The system is asked for the tiles only now that they would be used.
        let on_amx = problem.with_amx(&first, [rows, columns]);
        problem = on_amx.filter(|it| it.amx.is_some_and(|amx| (amx.unit.is_permitted)())).unwrap_or(problem);
        Blocking::new(&problem, &first, [rows, columns])
    });
    let axes = blocking.as_ref().map_or(dots::AXES, |blocking| blocking.axes(&problem, &first, [rows, columns]));
    let share_of_time = if problem.amx.is_some() { 0.25 } else { 1.0 };
    let cycles = items as f32 * cycles(problem.dense.packing, rows, columns, k) * share_of_time;
    outputs.share(threads, cycles, axes, &|mut part, scratch| {
        let own;
        let factors = if items == 1 {
            &first
        } else {
            let [left, right] = factors(part.item);
            own = if swaps { [right, left] } else { [left, right] };
            &own
        };
        match &blocking {
            _ if k == 0 => kernels.epilogue.write_zero_sums(&mut part.output),
            Some(blocking) => blocking.multiply(&problem, factors, part, scratch),
            None => dots::multiply(&problem, factors, part, scratch),
        }
    })?;
    Ok(match (uses_dots, problem.amx) {
        (true, _) => "dense dot products",
        (_, Some(_)) => "dense AMX",
        _ => "dense tiles",
    })
}
