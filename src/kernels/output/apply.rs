//! The loop that takes a strip through a chain of stages, up to four vectors of a row at a time.

use super::curves::bend;
use super::dynamic::rescale;
use super::stages::{AddOld, Scale, Stage, Sums, Terms, ToBf16, each};
use super::terms::{EdgeTerms, TERM_COLUMNS};
use super::{Activation, Edge, Finish, Output, Rule, STRIP_ROWS, Strip, Sum};
use crate::isa::{Isa, kernel};
use crate::view::blocks;

/// Writes a strip to a row-major output.
pub fn write<S: Isa>(isa: S, strip: &mut Strip, output: &mut Output) {
    let Output { matrix, finish } = output;
    let (rows, columns) = (matrix.rows, matrix.columns);
    if matrix.is_empty() {
        return;
    }
    assert!(matrix.row_major && rows <= STRIP_ROWS);
    assert!(
        (rows - 1).saturating_mul(strip.stride).saturating_add(columns.next_multiple_of(S::LANES)) <= strip.sums.len()
    );
    if finish.bias_may_overflow && !strip.converted && matches!(finish.rule, Rule::Scaled(..) | Rule::Quantized(..)) {
        add_bias_exactly(isa, strip, finish, [rows, columns]);
    }
    if let Some((dynamic, first)) = finish.dynamic {
        if strip.rows.has_offsets() || strip.columns.has_offsets() {
            correct(isa, strip, finish, [rows, columns]);
        }
        rescale(isa, strip, [rows, columns], finish, dynamic, first.map(|index| index as usize));
    }
    let (size, sizes) = (matrix.element.size(), [rows, columns]);
    let (own, to) = ((strip.sums.as_mut_ptr().cast::<u8>(), 4 * strip.stride), (matrix.as_mut_ptr(), matrix.stride));
    macro_rules! pass {
        ($finish:expr, $to:ident) => {
            Pass { strip, finish: $finish, sizes, from: own.0.cast(), to: $to.0, to_stride: $to.1 }
        };
    }
    // SAFETY: the sizes are the output's, and the strip was just seen to have them in whole vectors. A pass within the
    // strip reads each sum before it replaces it.
    unsafe {
        match (*finish.rule, size) {
            (Rule::F32(_, curve) | Rule::Scaled(_, curve), 4) if !curve.is_clamp() => {
                // Loads from an output that was just written would wait for its lines, unless a residual has fetched them.
                let between = if finish.rule.reads_output() { to } else { own };
                take_through(isa, pass!(finish, between), size);
                bend(isa, curve, sizes, between, to);
            }
            (Rule::Quantized(curve, _), 1) if !curve.is_clamp() => {
                let real = Finish { rule: &Rule::Scaled(AddOld(false), Activation::None), ..*finish };
                take_through(isa, pass!(&real, own), 4);
                bend(isa, curve, sizes, own, own);
                strip.mark_converted();
                take_through(isa, pass!(&Finish { scales: &[], scale: 1.0, ..*finish }, to), size);
            }
            _ => take_through(isa, pass!(finish, to), size),
        }
    }
}

/// Runs a pass through the stages of its rule, to elements of `size` bytes.
///
/// # Safety
/// As for `Pass::run`.
#[inline]
unsafe fn take_through<S: Isa>(isa: S, pass: Pass, size: usize) {
    // SAFETY: each rule is matched with the size of its elements.
    unsafe {
        match (*pass.finish.rule, size) {
            (Rule::F32(blend, activation), 4) => pass.run(isa, (blend, activation)),
            (Rule::Bf16(blend), 2) => pass.run(isa, (blend, ToBf16)),
            (Rule::Sum(sum), 4) => pass.run(isa, sum),
            (Rule::Shift(shift), 1) => pass.run(isa, shift),
            (Rule::Scaled(old, activation), 4) => pass.run(isa, (Scale, (old, activation))),
            (Rule::Quantized(activation, quantize), 1) => pass.run(isa, (Scale, (activation, quantize))),
            _ => unreachable!("the rule does not give this element"),
        }
    }
}

/// Adds the zero-point terms to the strip, which has these sizes in whole vectors, in place.
fn correct<S: Isa>(isa: S, strip: &mut Strip, finish: &Finish, sizes: [usize; 2]) {
    let (to, unbiased) = (strip.sums.as_mut_ptr(), &Finish { bias: &[], ..*finish });
    let pass = Pass { strip, finish: unbiased, sizes, from: to, to: to.cast(), to_stride: 4 * strip.stride };
    // SAFETY: `write`, from which every call comes, checked the sizes, and each sum is read before it is replaced.
    unsafe { pass.run(isa, Sum::PLAIN) };
    (strip.rows, strip.columns) = (Edge::default(), Edge::default());
}

/// Corrects the strip, then adds the bias in 64 bits and rounds to f32.
#[cold]
fn add_bias_exactly<S: Isa>(isa: S, strip: &mut Strip, finish: &Finish, sizes: [usize; 2]) {
    correct(isa, strip, finish, sizes);
    for row in 0..sizes[0] {
        for (column, sum) in strip.sums[row * strip.stride..][..sizes[1]].iter_mut().enumerate() {
            *sum = ((i64::from(*sum as i32) + i64::from(finish.integer_bias(row, column))) as f32).to_bits();
        }
    }
    strip.mark_converted();
}

/// One pass over a strip, whose sums are read through `from`. The stride is in bytes.
struct Pass<'a> {
    strip: &'a Strip<'a>,
    finish: &'a Finish<'a>,
    sizes: [usize; 2],
    from: *const u32,
    to: *mut u8,
    to_stride: usize,
}

impl Pass<'_> {
    /// # Safety
    /// The sums have the sizes in whole vectors, and `to` has them in elements of `R::SIZE` bytes.
    #[inline(always)]
    unsafe fn run<S: Isa, R: Stage>(&self, isa: S, stages: R) {
        // SAFETY: both have this function's terms.
        unsafe {
            if self.finish.in_rows {
                kernel!(isa, self.write_rows::<S, R, true>(isa, stages));
            } else {
                kernel!(isa, self.write_rows::<S, R, false>(isa, stages));
            }
        }
    }

    /// # Safety
    /// As for `run`.
    #[inline(always)]
    unsafe fn write_rows<S: Isa, R: Stage, const IN_ROWS: bool>(&self, isa: S, stages: R) {
        let Pass { strip, finish, sizes: [height, width], from, to, to_stride } = *self;
        let Strip { stride, converted, .. } = *strip;
        let (mut rows, mut columns) = (EdgeTerms::<STRIP_ROWS>::EMPTY, EdgeTerms::<TERM_COLUMNS>::EMPTY);
        let pixels_add = if IN_ROWS { strip.rows } else { strip.columns }.has_offsets();
        let crossed = !strip.rows.zero_points.is_empty() || !strip.columns.zero_points.is_empty();
        rows.fill::<S, R>(
            isa,
            (&strip.rows, &strip.columns, height),
            IN_ROWS.then_some(finish),
            (strip.depth, converted),
            true,
        );
        // Columns that are pixels with nothing to add have no terms.
        let has_terms = !IN_ROWS || pixels_add;
        for block in blocks(0..width, if has_terms { TERM_COLUMNS } else { width }) {
            let count = block.end - block.start;
            if has_terms {
                let channels = if IN_ROWS { None } else { Some(&finish.channels(block.clone())) };
                columns.fill::<S, R>(
                    isa,
                    (&strip.columns.part(block.clone()), &strip.rows, count),
                    channels,
                    (strip.depth, converted),
                    false,
                );
            }
            let (from, to) = (from.wrapping_add(block.start), to.wrapping_add(R::SIZE * block.start));
            let (rows, columns) = (&rows, &columns);
            let mut row =
                Row::<S, R, IN_ROWS> { isa, stages, rows, columns, pixels_add, crossed, converted, index: 0, from, to };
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
    stages: R,
    rows: &'a EdgeTerms<STRIP_ROWS>,
    columns: &'a EdgeTerms<TERM_COLUMNS>,
    /// The edge that is not the channels' has addends too.
    pixels_add: bool,
    crossed: bool,
    converted: bool,
    index: usize,
    from: *const u32,
    to: *mut u8,
}

impl<S: Isa, R: Stage, const IN_ROWS: bool> Row<'_, S, R, IN_ROWS> {
    /// Writes `count` columns from `first` on, which take `N` vectors.
    ///
    /// # Safety
    /// The row has those columns, its sums in whole vectors, and their terms are filled.
    #[inline(always)]
    unsafe fn write<const N: usize>(&self, first: usize, count: usize) {
        let Row { isa, stages, .. } = *self;
        /// A term of the row, or of the columns in vector `i`.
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
                if self.pixels_add {
                    each!(sums[i] = isa.add_i32(sums[i], term!(addend, !IN_ROWS, i)));
                    if self.crossed {
                        each!(
                            sums[i] =
                                isa.add_i32(sums[i], isa.mul_i32(term!(factor, true, i), term!(factor, false, i)))
                        );
                    }
                }
                if R::SUMS == Sums::Rounded && !self.converted {
                    each!(sums[i] = isa.i32_to_f32(sums[i]));
                }
            }
            if R::SUMS != Sums::Integers {
                each!(channels[i] = term!(channel, IN_ROWS, i));
            }
            if stages.reads_output() {
                each!(old[i] = isa.load_up_to(to.add(i * S::LANES * R::SIZE), bytes!(i)));
                each!(old[i] = if R::SIZE == 2 { isa.widen_bf16(old[i]) } else { old[i] });
            }
            stages.apply(isa, &mut sums, &Terms { channels: &channels, old: &old });
            if R::SIZE == 1 {
                let narrowed = isa.narrow_to_u8([sums[0], sums[1 % N], sums[2 % N], sums[3 % N]]);
                return isa.store_up_to(to, isa.xor(narrowed, isa.splat(stages.flip())), count);
            }
            for i in 0..N {
                isa.store_up_to(to.add(i * S::LANES * R::SIZE), sums[i], bytes!(i));
            }
        }
    }
}
