//! Linear layers whose input is quantized anew for each run.

use super::layer::Layer;
use super::prepared::{Prepared, Products};
use crate::engine::{Operands, Outputs, Path, block};
use crate::error::Result;
use crate::kernels::Kernels;
use crate::kernels::output::{Dynamic, Finish};
use crate::kernels::quantize::Range;
use crate::os::{SCRATCH_BYTES, Threads, with_staging};
use crate::view::{Element, Layout, Matrix, MatrixMut, Unaligned, blocks};
use crate::weights::Blocks;

/// How an integer layer gets its input's scale and zero point.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum InputQuantization {
    /// They are part of the layer.
    #[default]
    Fixed,
    /// Each row of a float input gets its own. An integer input's come with each run.
    PerRow,
    /// A float input gets one pair for all rows. An integer input's come with each run.
    PerTensor,
}

/// The deepest layer of blocks, whose quantized rows must fit the staging memory.
pub const DEEPEST_BLOCKS: usize = 1 << 20;

/// The rows that are quantized at a time: as many as fit, in whole tiles, up to a number that repays reading the weights.
fn rows_at_once(row_bytes: usize) -> usize {
    const TILES: usize = 24;
    let most = ((SCRATCH_BYTES - (1 << 16)) / row_bytes.max(1)).min(22 * TILES);
    if most >= TILES { most / TILES * TILES } else { most }
}

/// The scale and zero point of some rows together.
pub fn range_of(kernels: &Kernels, rows: &Matrix) -> (f32, i32) {
    let rows = (0..rows.rows).map(|row| Unaligned::slice(rows.line(row)));
    rows.fold(Range::default(), kernels.quantizers.extend).scale_and_zero_point()
}

/// Rounds floats to u8, with `shared` terms or else with each row's own, which `record` is told.
pub fn quantize(
    kernels: &Kernels,
    input: &Matrix,
    shared: Option<(f32, i32)>,
    output: &mut MatrixMut,
    mut record: impl FnMut(usize, (f32, i32)),
) {
    for row in 0..input.rows {
        let terms = shared.unwrap_or_else(|| range_of(kernels, &input.block(row..row + 1, 0..input.columns)));
        output.fill_line(row, |line| (kernels.quantizers.to_unsigned)(Unaligned::slice(input.line(row)), terms, line));
        record(row, terms);
    }
}

/// Rounds each row of weights to i8 with a scale of its own and no zero point, so that they are modest.
pub fn quantize_weights(kernels: &Kernels, weights: &Matrix, output: &mut MatrixMut, scales: &mut MatrixMut) {
    for row in 0..weights.rows {
        let values = Unaligned::slice(weights.line(row));
        let scale = (kernels.quantizers.modest_scale)(values);
        scales.fill_line(row, |line| line[0] = Unaligned::new(scale));
        output.fill_line(row, |line| {
            (kernels.quantizers.to_unsigned)(values, (scale, 128), line);
            line.iter_mut().for_each(|byte| *byte = Unaligned::new(byte.get() ^ 0x80));
        });
    }
}

/// Runs an integer layer on an input that is quantized already.
pub fn run_integers(
    prepared: &Prepared,
    threads: &Threads,
    layer: &Layer,
    dynamic: &Dynamic,
    input: &Matrix,
    mut output: MatrixMut,
) -> Result<Path> {
    let outputs = Outputs::new(output.reborrow(), Finish { dynamic: Some((dynamic, [0; 2])), ..layer.finish() });
    prepared.run(threads, layer, Products { inputs: Operands::InPlace((*input).into()), outputs, channels_last: true })
}

/// Runs an integer layer on floats. `totals` are the sums of its channels' weights.
pub fn run_floats(
    prepared: &Prepared,
    threads: &Threads,
    (layer, totals): (&Layer, &[i32]),
    mode: InputQuantization,
    input: &Matrix,
    mut output: MatrixMut,
) -> Result<Path> {
    let shared = (mode == InputQuantization::PerTensor).then(|| range_of(prepared.kernels, input));
    // An odd number of cache lines keeps the rows in different sets.
    let (stride, mut path) = (input.columns.next_multiple_of(64) | 64, Ok("empty"));
    with_staging(|mut staging| {
        let most = rows_at_once(stride).min(input.rows);
        let (bytes, scales, zero_points) =
            (staging.take::<u8>(most * stride), staging.take::<f32>(most), staging.take::<i32>(most));
        blocks(0..input.rows, most).all(|rows| {
            let layout = Layout::new(Element::U8, true, [rows.len(), input.columns], stride);
            let record = |row: usize, terms| (scales[row], zero_points[row]) = terms;
            quantize(
                prepared.kernels,
                &input.block(rows.clone(), 0..input.columns),
                shared,
                &mut MatrixMut::new(&mut *bytes, layout),
                record,
            );
            let dynamic =
                Dynamic { scales: Unaligned::slice(scales), zero_points: Unaligned::slice(zero_points), totals };
            let output = output.reborrow().block(rows, 0..layer.channels);
            path = run_integers(prepared, threads, layer, &dynamic, &Matrix::new(&*bytes, layout), output);
            path.is_ok()
        })
    })?;
    path
}

pub fn run_blocks(
    kernels: &Kernels,
    threads: &Threads,
    (layer, weights): (&Layer, &Blocks),
    input: &Matrix,
    mut output: MatrixMut,
) -> Result<Path> {
    let (row_bytes, mut path) = (weights.form.row_bytes(), Ok("empty"));
    with_staging(|mut staging| {
        let most = rows_at_once(row_bytes).min(input.rows);
        let groups = staging.take::<u8>(most * row_bytes);
        blocks(0..input.rows, most).all(|rows| {
            for (row, to) in rows.clone().zip(groups.chunks_mut(row_bytes.max(1))) {
                (kernels.quantizers.to_groups)(
                    Unaligned::slice(input.line(row)),
                    weights.form.group(),
                    &mut to[..row_bytes],
                );
            }
            let input = Matrix::new(&*groups, Layout::dense(Element::U8, true, [rows.len(), row_bytes]));
            let outputs = Outputs::new(output.reborrow().block(rows, 0..layer.channels), layer.finish());
            path = block::multiply(kernels, threads, &weights.blocked(), &input, outputs);
            path.is_ok()
        })
    })?;
    path
}
