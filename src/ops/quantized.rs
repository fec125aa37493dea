//! Linear layers whose input is quantized anew for each run.

use super::prepared::Prepared;
use crate::epilogue::{Dynamic, Epilogue};
use crate::error::Result;
use crate::formats::Products;
use crate::formats::layer::Layer;
use crate::levels::Level;
use crate::os::{Scratch, Threads, with_staging};
use crate::pack::Operands;
use crate::pack::quantize::{QUANTIZING_CYCLES, Range, SharedRange, rows_at_once};
use crate::tasks::{Outputs, Path, share_ranges, share_rows};
use crate::view::{Element, Layout, Matrix, MatrixMut, Unaligned, blocks};

/// The longest row of floats that is quantized, since its bytes must fit the staging memory.
pub const MOST_FLOAT_INPUTS: usize = 3 << 20;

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

/// The range of some rows' finite values, together.
pub fn range_of(level: &Level, rows: &Matrix) -> Range {
    let rows = (0..rows.rows).map(|row| Unaligned::slice(rows.line(row)));
    rows.fold(Range::default(), |range, row| level.pack.quantizers.extend_to_finite(range, row))
}

/// Rounds floats to u8, with `shared` terms or else with each row's own, which `record` is told. It is told the scale
/// NaN for a row that is not all finite, so that the row's outputs become NaN.
pub fn quantize(
    level: &Level,
    input: &Matrix,
    shared: Option<(f32, i32)>,
    output: &mut MatrixMut,
    mut record: impl FnMut(usize, (f32, i32)),
) {
    for row in 0..input.rows {
        let (values, mut is_finite) = (Unaligned::slice(input.line(row)), true);
        let terms = shared.unwrap_or_else(|| level.pack.quantizers.range(values).scale_and_zero_point());
        output.fill_line(row, |line| is_finite = (level.pack.quantizers.to_unsigned)(values, terms, line));
        record(row, if is_finite { terms } else { (f32::NAN, terms.1) });
    }
}

/// Rounds each row of weights to i8 with a scale of its own and no zero point, so that they need no clipping.
pub fn quantize_weights(level: &Level, weights: &Matrix, output: &mut MatrixMut, scales: &mut MatrixMut) {
    for row in 0..weights.rows {
        let values = Unaligned::slice(weights.line(row));
        let scale = (level.pack.quantizers.non_saturating_scale)(values);
        scales.fill_line(row, |line| line[0] = Unaligned::new(scale));
        output.fill_line(row, |line| {
            (level.pack.quantizers.to_unsigned)(values, (scale, 128), line);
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
    let outputs = Outputs::new(output.reborrow(), Epilogue { dynamic: Some((dynamic, [0; 2])), ..layer.epilogue() });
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
    let (level, columns, mut shared) = (prepared.level, input.columns, None);
    let cycles = |rows: usize| rows as f32 * columns as f32 * QUANTIZING_CYCLES;
    if mode == InputQuantization::PerTensor {
        let range = SharedRange::default();
        let include = |rows, _: Scratch| range.include(range_of(level, &input.block(rows, 0..columns)));
        share_ranges(threads, cycles(input.rows) / 4.0, input.rows, &include)?;
        shared = Some(range.into_range().scale_and_zero_point());
    }
    // An odd number of cache lines keeps the rows in different sets.
    let stride = columns.next_multiple_of(64) | 64;
    with_staging(|mut staging| {
        let most = rows_at_once(stride).min(input.rows);
        let (bytes, scales, zero_points) =
            (staging.take::<u8>(most * stride), staging.take::<f32>(most), staging.take::<i32>(most));
        blocks(0..input.rows, most).try_fold("empty", |_, rows| {
            let (input, count) = (input.block(rows.clone(), 0..columns), rows.len());
            let layout = Layout::new(Element::U8, true, [count, columns], stride);
            let staged = [
                MatrixMut::new(&mut *bytes, layout),
                MatrixMut::words(&mut *scales, [count, 1], 1),
                MatrixMut::words(&mut *zero_points, [count, 1], 1),
            ];
            share_rows(threads, cycles(count), staged, &|rows, [mut bytes, mut scales, mut zero_points], _| {
                quantize(level, &input.block(rows, 0..columns), shared, &mut bytes, |row, (scale, zero_point)| {
                    scales.fill_line(row, |line| line[0] = Unaligned::new(scale));
                    zero_points.fill_line(row, |line| line[0] = Unaligned::new(zero_point));
                })
            })?;
            let dynamic =
                Dynamic { scales: Unaligned::slice(scales), zero_points: Unaligned::slice(zero_points), totals };
            let output = output.reborrow().block(rows, 0..layer.channels);
            run_integers(prepared, threads, layer, &dynamic, &Matrix::new(&*bytes, layout), output)
        })
    })?
}
