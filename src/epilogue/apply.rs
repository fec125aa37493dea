//! The loop that takes a strip through a rule, up to four vectors of a row at a time.

use super::rules::{Convert, each};
use super::{Channels, Output, Rule, STRIP_ROWS, Strip, Sum};
use crate::isa::{Isa, kernel};
use std::mem::MaybeUninit;

/// Writes a strip to an output that is not transposed.
///
/// # Safety
/// As for [`Output::write`].
pub unsafe fn write<S: Isa>(isa: S, output: &Output, strip: &Strip) {
    assert!(strip.rows.count <= STRIP_ROWS);
    let to = (output.at(strip.rows.start, strip.columns.start), output.stride);
    let channels = &output.channels;
    // SAFETY: the caller's promise.
    unsafe {
        match output.rule {
            Rule::F32(rule) => apply(isa, rule, channels, strip, to),
            Rule::Bf16(rule) => apply(isa, rule, channels, strip, to),
            Rule::Sum(rule) => apply(isa, rule, channels, strip, to),
            Rule::Shift(rule) => apply(isa, rule, channels, strip, to),
            _ if channels.bias_may_overflow && !strip.converted => {
                write(isa, output, &with_exact_bias(isa, channels, strip))
            }
            Rule::Scale(rule) => apply(isa, rule, channels, strip, to),
            Rule::Requantize(rule) => apply(isa, rule, channels, strip, to),
        }
    }
}

/// Corrects the strip in place, adds the bias in 64 bits and rounds to f32.
///
/// # Safety
/// The strip is valid, and the channels have a bias for it.
#[cold]
unsafe fn with_exact_bias<S: Isa>(isa: S, channels: &Channels, strip: &Strip) -> Strip {
    let (rows, columns) = (strip.rows, strip.columns);
    // SAFETY: the caller's promise.
    unsafe {
        apply(isa, Sum::PLAIN, &Channels::NONE, strip, (strip.data, strip.stride));
        for row in 0..rows.count {
            for column in 0..columns.count {
                let bias = channels.bias_at(strip, row, column);
                let sum = strip.data.add(row * strip.stride).cast::<i32>().add(column);
                sum.cast::<f32>().write((i64::from(*sum) + i64::from(bias)) as f32);
            }
        }
    }
    strip.as_converted()
}

/// What one edge contributes, for a vector of its indices.
#[derive(Clone, Copy)]
struct Terms<T> {
    /// Added to the sum.
    addend: T,
    /// If there are zero points for each channel, the product of the two edges' factors is added too.
    factor: T,
    /// The scale, or the float bias.
    channel: T,
}

/// # Safety
/// `first` is below the edge's count, and the arrays of the edge and the channels cover it.
#[inline(always)]
unsafe fn terms<S: Isa, R: Convert>(
    isa: S,
    strip: &Strip,
    of_rows: bool,
    channels: &Channels,
    first: usize,
) -> Terms<S::Vector> {
    let (edge, other) = if of_rows { (&strip.rows, &strip.columns) } else { (&strip.columns, &strip.rows) };
    let (index, bytes) = (edge.start + first, 4 * (edge.count - first));
    let mut terms = Terms { addend: isa.zero(), factor: isa.zero(), channel: isa.zero() };
    // SAFETY: the caller's promise.
    unsafe {
        if channels.in_rows == of_rows {
            if !channels.bias.is_null() && !strip.converted {
                terms.addend = isa.load_up_to(channels.bias.add(4 * index), bytes);
            }
            if R::FLOAT_SUMS {
                terms.channel = terms.addend;
            } else if R::TAKES_F32 {
                let uniform = channels.scales.is_null();
                terms.channel = if uniform {
                    isa.splat_f32(channels.scale)
                } else {
                    isa.load_up_to(channels.scales.add(index), bytes)
                };
            }
        }
        if R::FLOAT_SUMS {
            return terms;
        }
        if !edge.zero_points.is_null() {
            terms.factor = isa.mul_i32(isa.load_up_to(edge.zero_points.add(index), bytes), isa.splat(-1i32 as u32));
        }
        if other.has_offsets() {
            let sums = isa.load_up_to(edge.sums.add(first), bytes);
            let shifted_sums = isa.add_i32(sums, isa.splat(edge.offset.wrapping_mul(strip.depth as i64) as u32));
            // The product of the two offsets counts once, so only the rows take it.
            let product = isa.mul_i32(if of_rows { shifted_sums } else { sums }, isa.splat(other.offset as u32));
            terms.addend = isa.add_i32(terms.addend, product);
            if !other.zero_points.is_null() {
                terms.factor = shifted_sums;
            }
        }
    }
    terms
}

/// `to` is the address of the strip's first result, and its stride.
///
/// # Safety
/// As for [`Output::write`].
unsafe fn apply<S: Isa, R: Convert>(isa: S, rule: R, channels: &Channels, strip: &Strip, to: (*mut u8, usize)) {
    kernel!(isa, {
        let (strip, channels) = (*strip, *channels);
        let mut rows = MaybeUninit::<Terms<[u32; STRIP_ROWS]>>::uninit();
        let rows = rows.as_mut_ptr();
        let chunk = Chunk { isa, rule, strip: &strip, channels: &channels, rows, to };
        // SAFETY: the caller's promise; the arrays hold `STRIP_ROWS`, a whole number of vectors.
        unsafe {
            for first in (0..strip.rows.count).step_by(S::LANES) {
                let terms = terms::<S, R>(isa, &strip, true, &channels, first);
                isa.store((&raw mut (*rows).addend).cast::<u32>().add(first), terms.addend);
                isa.store((&raw mut (*rows).factor).cast::<u32>().add(first), terms.factor);
                isa.store((&raw mut (*rows).channel).cast::<u32>().add(first), terms.channel);
            }
            let mut first = 0;
            while first + 4 * S::LANES <= strip.columns.count {
                chunk.write::<4>(first, 4 * S::LANES);
                first += 4 * S::LANES;
            }
            if first + 2 * S::LANES <= strip.columns.count {
                chunk.write::<2>(first, 2 * S::LANES);
                first += 2 * S::LANES;
            }
            while first < strip.columns.count {
                chunk.write::<1>(first, (strip.columns.count - first).min(S::LANES));
                first += S::LANES;
            }
        }
    })
}

struct Chunk<'a, S, R> {
    isa: S,
    rule: R,
    strip: &'a Strip,
    channels: &'a Channels,
    rows: *const Terms<[u32; STRIP_ROWS]>,
    to: (*mut u8, usize),
}

impl<S: Isa, R: Convert> Chunk<'_, S, R> {
    /// Writes `count` columns from `first` on, which take `N` vectors, of every row.
    ///
    /// # Safety
    /// As for [`Output::write`], with the rows' terms filled in.
    #[inline(always)]
    unsafe fn write<const N: usize>(&self, first: usize, count: usize) {
        let Chunk { isa, rule, strip, rows, .. } = *self;
        let crossed = !strip.rows.zero_points.is_null() || !strip.columns.zero_points.is_null();
        let rows_add = self.channels.in_rows || strip.columns.has_offsets();
        let columns_add = !self.channels.in_rows || strip.rows.has_offsets();
        let bytes = R::SIZE * count.min(S::LANES);
        let mut columns = Terms { addend: [isa.zero(); N], factor: [isa.zero(); N], channel: [isa.zero(); N] };
        // SAFETY: the caller's promise; of the output, no more than `count` elements are touched.
        unsafe {
            for i in 0..N {
                let terms = terms::<S, R>(isa, strip, false, self.channels, first + i * S::LANES);
                (columns.addend[i], columns.factor[i], columns.channel[i]) =
                    (terms.addend, terms.factor, terms.channel);
            }
            let (mut from, mut to) = (strip.data.add(4 * first), self.to.0.add(R::SIZE * first));
            for row in 0..strip.rows.count {
                macro_rules! of_row {
                    ($term:ident) => {
                        isa.splat(*(&raw const (*rows).$term).cast::<u32>().add(row))
                    };
                }
                let (mut sums, mut old) = ([isa.zero(); N], [isa.zero(); N]);
                each!(sums[i] = isa.load(from.add(i * S::BYTES)));
                if !R::FLOAT_SUMS {
                    if columns_add {
                        each!(sums[i] = isa.add_i32(sums[i], columns.addend[i]));
                    }
                    if rows_add {
                        each!(sums[i] = isa.add_i32(sums[i], of_row!(addend)));
                    }
                    if crossed {
                        each!(sums[i] = isa.add_i32(sums[i], isa.mul_i32(columns.factor[i], of_row!(factor))));
                    }
                    if R::TAKES_F32 && !strip.converted {
                        each!(sums[i] = isa.i32_to_f32(sums[i]));
                    }
                }
                if rule.reads_output() {
                    each!(old[i] = isa.load_up_to(to.add(i * S::LANES * R::SIZE), bytes));
                    each!(old[i] = if R::SIZE == 2 { isa.widen_bf16(old[i]) } else { old[i] });
                }
                if self.channels.in_rows {
                    columns.channel = [of_row!(channel); N];
                }
                rule.convert(isa, &mut sums, &columns.channel, &old);
                if R::SIZE == 1 {
                    let narrowed = isa.narrow_to_u8([sums[0], sums[1 % N], sums[2 % N], sums[3 % N]]);
                    isa.store_up_to(to, isa.xor(narrowed, isa.splat(rule.flip())), count);
                } else {
                    for i in 0..N {
                        let results = if R::SIZE == 2 { isa.narrow_to_bf16(sums[i]) } else { sums[i] };
                        isa.store_up_to(to.add(i * S::LANES * R::SIZE), results, bytes);
                    }
                }
                (from, to) = (from.wrapping_add(strip.stride), to.wrapping_add(self.to.1));
            }
        }
    }
}
