//! Adds up the sums of the bytes' products. A whole sum is kept in two lanes, as `high * 2^24 + low`. Each is exact as an
//! f32, so adding them rounds just once.

use crate::isa::Isa;
use crate::view::{Matrix, MatrixMut};

const LOW_BITS: u32 = 24;

/// Row-major i32 matrices of one shape. Each pair is for the input's high and low bytes.
pub struct PartialSums<'a> {
    /// With i8 weights, or the low bytes of i16.
    pub low_weights: [Matrix<'a>; 2],
    pub high_weights: Option<[Matrix<'a>; 2]>,
    /// No whole sum leaves i32. Otherwise none exceeds 2^48 in size.
    pub is_short: bool,
}

/// What each channel adds to its sums, and multiplies them by.
pub struct Terms<'a> {
    /// Three rows, with a column of `Terms::of` for each channel.
    pub table: Matrix<'a>,
    /// The channels are the rows of the sums, and start again after the last. Otherwise they are the columns.
    pub in_rows: bool,
    pub first_channel: usize,
}

impl Terms<'_> {
    pub fn of(addend: i64, scale: f32) -> [u32; 3] {
        [addend as u32, (addend >> LOW_BITS) as u32, scale.to_bits()]
    }
}

#[inline(always)]
pub fn join<S: Isa>(isa: S, sums: &PartialSums, terms: &Terms, reals: &mut MatrixMut) {
    let (rows, columns, stride) = (reals.rows, reals.columns, sums.low_weights[0].stride);
    let Terms { table, in_rows, first_channel } = *terms;
    let parts = [sums.low_weights, sums.high_weights.unwrap_or(sums.low_weights)];
    for part in parts.as_flattened() {
        assert!(part.row_major && part.rows == rows && part.stride == stride);
        assert!(part.line_bytes() >= 4 * sums.low_weights[0].columns);
    }
    let count = sums.low_weights[0].columns;
    assert!(reals.row_major && reals.element.size() == 4 && count.next_multiple_of(S::LANES) <= columns);
    assert!(table.row_major && table.rows == 3 && table.element.size() == 4);
    assert!(first_channel + if in_rows { 1 } else { count } <= table.columns);
    let [[low_high, low_low], [high_high, high_low]] = parts;
    let parts = [low_low.as_ptr(), low_high.as_ptr(), high_low.as_ptr(), high_high.as_ptr()];
    let (is_short, has_four, to, to_stride) =
        (sums.is_short, sums.high_weights.is_some(), reals.as_mut_ptr(), reals.stride);
    let (mut channel, mask) = (first_channel, isa.splat((1 << LOW_BITS) - 1));
    for row in 0..rows {
        let (terms, to) = (table.as_ptr().wrapping_add(4 * channel), to.wrapping_add(row * to_stride));
        macro_rules! whole_row {
            ($in_rows:expr, $is_short:expr) => {{
                let mut repeated = [isa.zero(); 3];
                for index in 0..3 * usize::from($in_rows) {
                    repeated[index] = isa.splat(terms.add(index * table.stride).cast::<u32>().read_unaligned());
                }
                let mut at = 0;
                while at + S::BYTES <= 4 * count {
                    vector!($in_rows, $is_short, repeated, at, S::BYTES);
                    at += S::BYTES;
                }
                if at < 4 * count {
                    vector!($in_rows, $is_short, repeated, at, 4 * count - at);
                }
            }};
        }
        macro_rules! vector {
            ($in_rows:expr, $is_short:expr, $repeated:expr, $at:expr, $bytes:expr) => {{
                let mut own = $repeated;
                for index in 0..3 * usize::from(!$in_rows) {
                    own[index] = isa.load_up_to(terms.add(index * table.stride + $at), $bytes);
                }
                let [mut low, mut high, scale] = own;
                if !$is_short {
                    low = isa.and(low, mask);
                }
                for (index, shift) in [(0, 0), (1, 8), (2, 8), (3, 16)] {
                    if index < 2 || (!$is_short && has_four) {
                        let part = isa.load_up_to(parts[index].add(row * stride + $at), $bytes);
                        let shifted = isa.mul_i32(part, isa.splat(1 << shift));
                        low = isa.add_i32(low, if $is_short { shifted } else { isa.and(shifted, mask) });
                        high = isa.add_i32(high, isa.shift_right_i32(part, LOW_BITS - shift));
                    }
                }
                let sum = if $is_short {
                    isa.i32_to_f32(low)
                } else {
                    let high = isa.i32_to_f32(isa.add_i32(high, isa.shift_right_i32(low, LOW_BITS)));
                    isa.mul_add_f32(isa.i32_to_f32(isa.and(low, mask)), high, isa.splat_f32((1 << LOW_BITS) as f32))
                };
                isa.store(to.add($at), isa.mul_f32(sum, scale));
            }};
        }
        // SAFETY: no more than `count` sums and terms are read, which the row has, and it has room for whole vectors.
        unsafe {
            match (in_rows, is_short && !has_four) {
                (true, true) => whole_row!(true, true),
                (true, false) => whole_row!(true, false),
                (false, true) => whole_row!(false, true),
                (false, false) => whole_row!(false, false),
            }
        }
        if in_rows {
            channel = if channel + 1 == table.columns { 0 } else { channel + 1 };
        }
    }
}
