//! Shares a 16-bit output among threads, and takes each strip of its real values through the activation to i16.

use super::Run;
use crate::epilogue::{Accumulators, Blend, Epilogue, MOST_TILE_ROWS, Output, PostOps, Sum};
use crate::error::Result;
use crate::isa::MAX_LANES;
use crate::os::{Scratch, Threads};
use crate::tasks::{Axis, Outputs, Part};
use crate::view::{Element, Layout, Matrix, MatrixMut, blocks, even_block_size};
use std::ops::Range;

/// The real values in a strip, which stays in L1.
const STRIP_REALS: usize = 2048;

/// Writes the real values of some rows and columns of the output. The rows that it is given have whole vectors.
pub type Reals<'a> = dyn Fn([Range<usize>; 2], &mut MatrixMut, Scratch) + Sync + 'a;

/// Cuts a matrix into blocks of whole `units`, for as many threads as `cycles` of work are worth.
pub fn share(
    threads: &Threads,
    cycles: f32,
    matrix: MatrixMut,
    units: [usize; 2],
    task: &(dyn Fn(Part, Scratch) + Sync),
) -> Result {
    let axis = |size: usize, unit| Axis { most: size.next_multiple_of(unit), unit, overhead: unit };
    let axes = [axis(matrix.rows, units[0]), axis(matrix.columns, units[1])];
    Outputs::new(matrix, &PostOps::Sum(Sum::PLAIN)).share(threads, cycles, axes, task)
}

/// Fills a row-major output that is not empty. Each element takes about so many `cycles`.
pub fn write(run: &Run, cycles: f32, output: MatrixMut, reals: &Reals) -> Result {
    let (level, rule) = (run.level, &run.rule);
    let curve = PostOps::F32(Blend::PLAIN, rule.activation);
    let cycles = cycles * output.rows as f32 * output.columns as f32;
    share(run.threads, cycles, output, [1, MAX_LANES], &|mut part, mut scratch| {
        let (straight, bent) = (scratch.take::<u32>(STRIP_REALS), scratch.take::<u32>(STRIP_REALS));
        let (top, left) = (part.rows.start, part.columns.start);
        let width = even_block_size(part.columns.len(), STRIP_REALS, MAX_LANES);
        for rows in blocks(part.rows, MOST_TILE_ROWS.min(STRIP_REALS / width)) {
            for columns in blocks(part.columns.clone(), width) {
                let layout = Layout::new(Element::F32, true, [rows.len(), width], width);
                reals([rows.clone(), columns.clone()], &mut MatrixMut::new(&mut *straight, layout), scratch.rest());
                let mut values = &*straight;
                if !rule.activation.is_clamp() {
                    let matrix = MatrixMut::new(&mut *bent, layout).block(0..rows.len(), 0..columns.len());
                    let mut output = Output { matrix, epilogue: Epilogue::from(&curve) };
                    (level.epilogue.write)(&mut Accumulators::plain(straight, width), &mut output);
                    values = bent;
                }
                let output = part.output.matrix.reborrow();
                let mut output =
                    output.block(rows.start - top..rows.end - top, columns.start - left..columns.end - left);
                (level.halves.round)(&Matrix::new(values, layout), rule, &mut output);
            }
        }
    })
}
