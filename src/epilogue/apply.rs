//! The separate epilogue. It takes an accumulator tile through a chain of steps, up to four vectors of a row at a time.

use super::activations::activate;
use super::dynamic::rescale;
use super::steps::{AddResidual, Scale, Step, Sums, Terms, ToBf16, ToI16, each};
use super::terms::{AxisTerms, TERM_COLUMNS};
use super::{Accumulators, Activation, Compensation, Epilogue, MOST_TILE_ROWS, Output, PostOps, Sum};
use crate::isa::{Isa, kernel};
use crate::view::blocks;

/// Applies the epilogue to an accumulator tile, and writes a row-major output.
pub fn write<S: Isa>(isa: S, tile: &mut Accumulators, output: &mut Output) {
    let Output { matrix, epilogue } = output;
    let (rows, columns) = (matrix.rows, matrix.columns);
    if matrix.is_empty() {
        return;
    }
    assert!(matrix.row_major && rows <= MOST_TILE_ROWS);
    assert!(
        (rows - 1).saturating_mul(tile.stride).saturating_add(columns.next_multiple_of(S::LANES)) <= tile.sums.len()
    );
    if let Some((dynamic, first)) = epilogue.dynamic {
        if tile.rows.has_offsets() || tile.columns.has_offsets() {
            compensate(isa, tile, epilogue, [rows, columns]);
        }
        rescale(isa, tile, [rows, columns], epilogue, dynamic, first.map(|index| index as usize));
    }
    let (size, sizes) = (matrix.element.size(), [rows, columns]);
    let (in_tile, to) = ((tile.sums.as_mut_ptr().cast::<u8>(), 4 * tile.stride), (matrix.as_mut_ptr(), matrix.stride));
    macro_rules! pass {
        ($epilogue:expr, $to:ident) => {
            Pass { tile, epilogue: $epilogue, sizes, from: in_tile.0.cast(), to: $to.0, to_stride: $to.1 }
        };
    }
    // SAFETY: the sizes are the output's, and the assertion showed that the tile has them in whole vectors. A pass in
    // place reads each sum before it replaces it.
    unsafe {
        match (*epilogue.post_ops, size) {
            (PostOps::F32(_, activation) | PostOps::Scaled(_, activation), 4) if !activation.is_clamp() => {
                // The intermediate values stay in the tile, since loading from a freshly written output would wait for
                // its cache lines. A residual has already fetched those.
                let intermediate = if epilogue.post_ops.reads_output() { to } else { in_tile };
                run_steps(isa, pass!(epilogue, intermediate), size);
                activate(isa, activation, sizes, intermediate, to);
            }
            (PostOps::Quantized(activation, _), _) if !activation.is_clamp() => {
                let real = Epilogue { post_ops: &PostOps::Scaled(AddResidual(false), Activation::None), ..*epilogue };
                run_steps(isa, pass!(&real, in_tile), 4);
                activate(isa, activation, sizes, in_tile, in_tile);
                (tile.rows, tile.columns, tile.is_complete) = (Compensation::default(), Compensation::default(), true);
                run_steps(isa, pass!(&Epilogue { scales: &[], scale: 1.0, ..*epilogue }, to), size);
            }
            _ => run_steps(isa, pass!(epilogue, to), size),
        }
    }
}

/// Runs a pass with the chain of steps that gives elements of `size` bytes.
///
/// # Safety
/// As for `Pass::run`.
#[inline]
unsafe fn run_steps<S: Isa>(isa: S, pass: Pass, size: usize) {
    // SAFETY: each chain is matched with the size of its elements.
    unsafe {
        match (*pass.epilogue.post_ops, size) {
            (PostOps::F32(blend, activation), 4) => pass.run(isa, (blend, activation)),
            (PostOps::Bf16(blend), 2) => pass.run(isa, (blend, ToBf16)),
            (PostOps::Sum(sum), 4) => pass.run(isa, sum),
            (PostOps::Shift(shift), 1) => pass.run(isa, shift),
            (PostOps::Scaled(old, activation), 4) => pass.run(isa, (Scale, (old, activation))),
            (PostOps::Quantized(activation, quantize), 1) => pass.run(isa, (Scale, (activation, quantize))),
            (PostOps::Quantized(activation, quantize), 2) => pass.run(isa, (Scale, (activation, (quantize, ToI16)))),
            _ => unreachable!("the epilogue does not give this element"),
        }
    }
}

/// Applies the zero-point compensation in place. The tile has these sizes in whole vectors.
fn compensate<S: Isa>(isa: S, tile: &mut Accumulators, epilogue: &Epilogue, sizes: [usize; 2]) {
    let (to, unbiased) = (tile.sums.as_mut_ptr(), &Epilogue { bias: &[], ..*epilogue });
    let pass = Pass { tile, epilogue: unbiased, sizes, from: to, to: to.cast(), to_stride: 4 * tile.stride };
    // SAFETY: the only caller, `write`, checked the sizes, and each sum is read before it is replaced.
    unsafe { pass.run(isa, Sum::PLAIN) };
    (tile.rows, tile.columns) = (Compensation::default(), Compensation::default());
}

/// One pass over an accumulator tile, whose sums are read through `from`. The stride is in bytes.
struct Pass<'a> {
    tile: &'a Accumulators<'a>,
    epilogue: &'a Epilogue<'a>,
    sizes: [usize; 2],
    from: *const u32,
    to: *mut u8,
    to_stride: usize,
}

impl Pass<'_> {
    /// # Safety
    /// The sums have the sizes in whole vectors, and `to` has them in elements of `R::SIZE` bytes.
    #[inline(always)]
    unsafe fn run<S: Isa, R: Step>(&self, isa: S, steps: R) {
        // SAFETY: both have this function's terms.
        unsafe {
            if self.epilogue.in_rows {
                kernel!(isa, self.write_rows::<S, R, true>(isa, steps));
            } else {
                kernel!(isa, self.write_rows::<S, R, false>(isa, steps));
            }
        }
    }

    /// # Safety
    /// As for `run`.
    #[inline(always)]
    unsafe fn write_rows<S: Isa, R: Step, const IN_ROWS: bool>(&self, isa: S, steps: R) {
        let Pass { tile, epilogue, sizes: [height, width], from, to, to_stride } = *self;
        let Accumulators { stride, is_complete, .. } = *tile;
        let (mut rows, mut columns) = (AxisTerms::<MOST_TILE_ROWS>::EMPTY, AxisTerms::<TERM_COLUMNS>::EMPTY);
        let input_has_addends = if IN_ROWS { tile.rows } else { tile.columns }.has_offsets();
        let has_factors = !tile.rows.zero_points.is_empty() || !tile.columns.zero_points.is_empty();
        rows.fill::<S, R>(
            isa,
            (&tile.rows, &tile.columns, height),
            IN_ROWS.then_some(epilogue),
            (tile.k, is_complete),
            true,
        );
        // If the columns are rows of the input and need no compensation, they have no terms.
        let has_terms = !IN_ROWS || input_has_addends;
        for block in blocks(0..width, if has_terms { TERM_COLUMNS } else { width }) {
            let count = block.end - block.start;
            if has_terms {
                let channels = if IN_ROWS { None } else { Some(&epilogue.channels(block.clone())) };
                columns.fill::<S, R>(
                    isa,
                    (&tile.columns.part(block.clone()), &tile.rows, count),
                    channels,
                    (tile.k, is_complete),
                    false,
                );
            }
            let (from, to) = (from.wrapping_add(block.start), to.wrapping_add(R::SIZE * block.start));
            let (rows, columns) = (&rows, &columns);
            let mut row = Row::<S, R, IN_ROWS> {
                isa,
                steps,
                rows,
                columns,
                input_has_addends,
                has_factors,
                is_complete,
                index: 0,
                from,
                to,
            };
            while row.index < height {
                let mut first = 0;
                // SAFETY: the pieces add up to the block's columns, and the terms that the flags ask for were filled.
                unsafe {
                    while first + 3 * S::LANES < count {
                        row.write::<4>(first, (count - first).min(4 * S::LANES));
                        first += 4 * S::LANES;
                    }
                    if first + 2 * S::LANES < count {
                        row.write::<3>(first, count - first);
                    } else if first + S::LANES < count {
                        row.write::<2>(first, count - first);
                    } else if first < count {
                        row.write::<1>(first, count - first);
                    }
                }
                (row.index, row.from, row.to) =
                    (row.index + 1, row.from.wrapping_add(stride), row.to.wrapping_add(to_stride));
            }
        }
    }
}

struct Row<'a, S, R, const IN_ROWS: bool> {
    isa: S,
    steps: R,
    rows: &'a AxisTerms<MOST_TILE_ROWS>,
    columns: &'a AxisTerms<TERM_COLUMNS>,
    /// The axis that runs along M has addends too, and not only the channels.
    input_has_addends: bool,
    has_factors: bool,
    is_complete: bool,
    index: usize,
    from: *const u32,
    to: *mut u8,
}

impl<S: Isa, R: Step, const IN_ROWS: bool> Row<'_, S, R, IN_ROWS> {
    /// Writes `count` columns from `first` on, which take `N` vectors.
    ///
    /// # Safety
    /// The row has those columns, its sums are readable in whole vectors, and their terms are filled.
    #[inline(always)]
    unsafe fn write<const N: usize>(&self, first: usize, count: usize) {
        let Row { isa, steps, .. } = *self;
        /// Loads a term of this row, or of the columns in vector `i`.
        macro_rules! term {
            ($array:ident, $of_row:expr, $i:expr) => {
                if $of_row {
                    isa.splat(self.rows.$array.get_unchecked(self.index).assume_init())
                } else {
                    isa.load(self.columns.$array.as_ptr().add(first + $i * S::LANES))
                }
            };
        }
        let (mut sums, mut channels, mut old) = ([isa.zero(); N], [isa.zero(); N], [isa.zero(); N]);
        let (to, last) = (self.to.wrapping_add(R::SIZE * first), count - (N - 1) * S::LANES);
        macro_rules! bytes {
            ($i:expr) => {
                R::SIZE * if $i + 1 < N { S::LANES } else { last }
            };
        }
        // SAFETY: the sums and the terms are read in `N` whole vectors, and no more than `count` outputs are touched.
        unsafe {
            each!(sums[i] = isa.load(self.from.add(first + i * S::LANES)));
            if R::SUMS != Sums::Floats {
                each!(sums[i] = isa.add_i32(sums[i], term!(addend, IN_ROWS, i)));
                if self.input_has_addends {
                    each!(sums[i] = isa.add_i32(sums[i], term!(addend, !IN_ROWS, i)));
                    if self.has_factors {
                        each!(
                            sums[i] =
                                isa.add_i32(sums[i], isa.mul_i32(term!(factor, true, i), term!(factor, false, i)))
                        );
                    }
                }
                if R::SUMS == Sums::Rounded && !self.is_complete {
                    each!(sums[i] = isa.i32_to_f32(sums[i]));
                }
            }
            if R::SUMS != Sums::Integers {
                each!(channels[i] = term!(channel, IN_ROWS, i));
            }
            if steps.reads_output() {
                each!(old[i] = isa.load_up_to(to.add(i * S::LANES * R::SIZE), bytes!(i)));
                each!(old[i] = if R::SIZE == 2 { isa.widen_bf16(old[i]) } else { old[i] });
            }
            steps.apply(isa, &mut sums, &Terms { channels: &channels, old: &old });
            if R::SIZE == 1 {
                let narrowed = isa.narrow_to_u8([sums[0], sums[1 % N], sums[2 % N], sums[3 % N]]);
                return isa.store_up_to(to, isa.xor(narrowed, isa.splat(steps.flip())), count);
            }
            for i in 0..N {
                isa.store_up_to(to.add(i * S::LANES * R::SIZE), sums[i], bytes!(i));
            }
        }
    }
}
