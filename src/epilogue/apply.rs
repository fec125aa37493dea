//! The loop that takes a strip through a rule, up to four vectors of a row at a time.

use super::rules::{Convert, each};
use super::{Channels, Edge, Output, Rule, STRIP_ROWS, Strip, Sum};
use crate::isa::{Isa, kernel};
use crate::matrix::blocks;
use std::mem::MaybeUninit;
use std::ptr::null;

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
        apply(
            isa,
            Sum::PLAIN,
            &Channels { in_rows: channels.in_rows, ..Channels::NONE },
            strip,
            (strip.data, strip.stride),
        );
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

/// The most columns whose terms are worked out at a time.
const TERM_COLUMNS: usize = 256;

/// What one edge contributes, for each of its indices. Only the arrays that the strip needs are filled.
#[repr(C, align(64))]
struct Terms<const COUNT: usize> {
    /// Added to the sum.
    addend: [MaybeUninit<u32>; COUNT],
    /// If there are zero points for each channel, the product of the two edges' factors is added too.
    factor: [MaybeUninit<u32>; COUNT],
    /// The scale, or the float bias.
    channel: [MaybeUninit<u32>; COUNT],
}

impl<const COUNT: usize> Terms<COUNT> {
    const EMPTY: Self = Terms {
        addend: [MaybeUninit::uninit(); _],
        factor: [MaybeUninit::uninit(); _],
        channel: [MaybeUninit::uninit(); _],
    };

    /// `channels` are given if they run along `edge`. The product of the two edges' offsets counts once, so only one
    /// of them takes it.
    ///
    /// # Safety
    /// The edge has at most `COUNT` indices, and its arrays and the channels' cover them.
    #[inline(always)]
    unsafe fn fill<S: Isa, R: Convert>(
        &mut self,
        isa: S,
        (edge, other): (&Edge, &Edge),
        channels: Option<&Channels>,
        strip: &Strip,
        takes_product: bool,
    ) {
        let offset_sum = isa.splat(edge.offset.wrapping_mul(strip.depth as i64) as u32);
        let bias = channels.filter(|_| !strip.converted).map_or(null(), |channels| channels.bias).cast::<u32>();
        /// Sets each vector of an array to `value`, in which `load!` reads that vector of another array.
        macro_rules! fill {
            ($array:ident = |$load:ident| $value:expr) => {
                for first in (0..edge.count).step_by(S::LANES) {
                    macro_rules! $load {
                        ($from:expr) => {
                            isa.load_up_to($from.add(first), 4 * (edge.count - first))
                        };
                    }
                    isa.store(self.$array.as_mut_ptr().add(first), $value);
                }
            };
        }
        // SAFETY: the caller's promise; `COUNT` is a whole number of vectors.
        unsafe {
            if R::FLOAT_SUMS {
                if channels.is_some() {
                    // Adding -0 changes nothing, not even the sign of a zero, so raw sums may skip this stage.
                    fill!(
                        channel = |load| if bias.is_null() { isa.splat_f32(-0.0) } else { load!(bias.add(edge.start)) }
                    );
                }
                return;
            }
            if let (true, Some(&Channels { scales, scale, .. })) = (R::TAKES_F32, channels) {
                fill!(
                    channel =
                        |load| if scales.is_null() { isa.splat_f32(scale) } else { load!(scales.add(edge.start)) }
                );
            }
            if other.has_offsets() {
                let (shift, offset) =
                    (if takes_product { offset_sum } else { isa.zero() }, isa.splat(other.offset as u32));
                fill!(
                    addend = |load| {
                        let product = isa.mul_i32(isa.add_i32(load!(edge.sums), shift), offset);
                        if bias.is_null() { product } else { isa.add_i32(product, load!(bias.add(edge.start))) }
                    }
                );
            } else if channels.is_some() {
                fill!(addend = |load| if bias.is_null() { isa.zero() } else { load!(bias.add(edge.start)) });
            }
            if !edge.zero_points.is_null() {
                fill!(factor = |load| isa.mul_i32(load!(edge.zero_points.add(edge.start)), isa.splat(-1i32 as u32)));
            } else if !other.zero_points.is_null() {
                fill!(factor = |load| isa.add_i32(load!(edge.sums), offset_sum));
            }
        }
    }
}

/// `to` is the address of the strip's first result, and its stride.
///
/// # Safety
/// As for [`Output::write`].
unsafe fn apply<S: Isa, R: Convert>(isa: S, rule: R, channels: &Channels, strip: &Strip, to: (*mut u8, usize)) {
    // SAFETY: the caller's promise.
    unsafe {
        if channels.in_rows {
            kernel!(isa, write_rows::<S, R, true>(isa, rule, *channels, *strip, to));
        } else {
            kernel!(isa, write_rows::<S, R, false>(isa, rule, *channels, *strip, to));
        }
    }
}

/// # Safety
/// As for `apply`, with the channels in the rows exactly if `IN_ROWS`.
#[inline(always)]
unsafe fn write_rows<S: Isa, R: Convert, const IN_ROWS: bool>(
    isa: S,
    rule: R,
    channels: Channels,
    strip: Strip,
    to: (*mut u8, usize),
) {
    let (mut rows, mut columns) = (Terms::<STRIP_ROWS>::EMPTY, Terms::<TERM_COLUMNS>::EMPTY);
    let pixels_add = if IN_ROWS { strip.rows } else { strip.columns }.has_offsets();
    let crossed = !strip.rows.zero_points.is_null() || !strip.columns.zero_points.is_null();
    // SAFETY: the caller's promise, and the terms that a row reads were filled.
    unsafe {
        rows.fill::<S, R>(isa, (&strip.rows, &strip.columns), IN_ROWS.then_some(&channels), &strip, true);
        let together = if IN_ROWS && !pixels_add { strip.columns.count } else { TERM_COLUMNS };
        for block in blocks(0..strip.columns.count, together) {
            columns.fill::<S, R>(
                isa,
                (&strip.columns.part(block.clone()), &strip.rows),
                (!IN_ROWS).then_some(&channels),
                &strip,
                false,
            );
            let (from, first) = (strip.data.add(4 * block.start), to.0.add(R::SIZE * block.start));
            let mut row = Row::<S, R, IN_ROWS> {
                isa,
                rule,
                rows: &rows,
                columns: &columns,
                pixels_add,
                crossed,
                converted: strip.converted,
                index: 0,
                from,
                to: first,
            };
            let count = block.end - block.start;
            while row.index < strip.rows.count {
                let mut first = 0;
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
                (row.index, row.from, row.to) =
                    (row.index + 1, row.from.wrapping_add(strip.stride), row.to.wrapping_add(to.1));
            }
        }
    }
}

struct Row<'a, S, R, const IN_ROWS: bool> {
    isa: S,
    rule: R,
    rows: &'a Terms<STRIP_ROWS>,
    columns: &'a Terms<TERM_COLUMNS>,
    /// The edge that is not the channels' has addends too.
    pixels_add: bool,
    crossed: bool,
    converted: bool,
    index: usize,
    from: *const u8,
    to: *mut u8,
}

impl<S: Isa, R: Convert, const IN_ROWS: bool> Row<'_, S, R, IN_ROWS> {
    /// Writes `count` columns from `first` on, which take `N` vectors.
    ///
    /// # Safety
    /// As for [`Output::write`], with the terms filled.
    #[inline(always)]
    unsafe fn write<const N: usize>(&self, first: usize, count: usize) {
        let Row { isa, rule, .. } = *self;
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
        // SAFETY: the caller's promise; of the output, no more than `count` elements are touched.
        unsafe {
            each!(sums[i] = isa.load(self.from.add(4 * first + i * S::BYTES)));
            if !R::FLOAT_SUMS {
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
                if R::TAKES_F32 && !self.converted {
                    each!(sums[i] = isa.i32_to_f32(sums[i]));
                }
            }
            if R::FLOAT_SUMS || R::TAKES_F32 {
                each!(channels[i] = term!(channel, IN_ROWS, i));
            }
            if rule.reads_output() {
                each!(old[i] = isa.load_up_to(to.add(i * S::LANES * R::SIZE), bytes!(i)));
                each!(old[i] = if R::SIZE == 2 { isa.widen_bf16(old[i]) } else { old[i] });
            }
            rule.convert(isa, &mut sums, &channels, &old);
            if R::SIZE == 1 {
                let narrowed = isa.narrow_to_u8([sums[0], sums[1 % N], sums[2 % N], sums[3 % N]]);
                return isa.store_up_to(to, isa.xor(narrowed, isa.splat(rule.flip())), count);
            }
            for i in 0..N {
                let results = if R::SIZE == 2 { isa.narrow_to_bf16(sums[i]) } else { sums[i] };
                isa.store_up_to(to.add(i * S::LANES * R::SIZE), results, bytes!(i));
            }
        }
    }
}
