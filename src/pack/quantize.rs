//! Rounds float inputs to bytes. Most of these are plain loops, which the compiler vectorises for each level.

use crate::isa::{Isa, MAX_LANES, kernel};
use crate::os::SCRATCH_BYTES;
use crate::view::Unaligned;
use std::sync::atomic::{AtomicI32, Ordering::Relaxed};

pub type Floats<'a> = &'a [Unaligned<f32>];
pub type Bytes<'a> = &'a mut [Unaligned<u8>];

/// What rounding one input costs, in cycles.
pub const QUANTIZING_CYCLES: f32 = 0.6;

/// The rows that are quantized at a time: as many as fit, in whole tiles, up to a number that repays reading the
/// weights.
pub fn rows_at_once(row_bytes: usize) -> usize {
    const TILES: usize = 24;
    let most = ((SCRATCH_BYTES - (1 << 16)) / row_bytes.max(1)).min(22 * TILES);
    if most >= TILES { most / TILES * TILES } else { most }
}

pub struct Quantizers {
    extend: fn(Range, Floats) -> Range,
    /// The scale that keeps each of a row within 127 of zero, and each pair's sum too. It is NaN if they are not
    /// finite.
    pub non_saturating_scale: fn(Floats) -> f32,
    /// Rounds a row to u8, with a scale and a zero point that cover its finite values. NaN gives the zero point, and
    /// infinities saturate. Returns whether the scale and all the values are finite.
    pub to_unsigned: fn(Floats, (f32, i32), Bytes) -> bool,
}

impl Quantizers {
    /// # Safety
    /// The result is used only on a CPU that has `S`.
    pub const unsafe fn of<S: Isa>() -> Quantizers {
        // SAFETY: these run only through the result, and so on a CPU that has `S`.
        unsafe {
            Quantizers {
                extend: |range, row| kernel!(S::assume(), extend(range, row)),
                non_saturating_scale: |row| kernel!(S::assume(), non_saturating_scale(row)),
                to_unsigned: |row, terms, to| kernel!(S::assume(), to_unsigned(S::assume(), row, terms, to)),
            }
        }
    }

    pub fn range(&self, row: Floats) -> Range {
        (self.extend)(Range::default(), row)
    }

    /// Widens a range to hold a row's finite values.
    pub fn extend_to_finite(&self, range: Range, row: Floats) -> Range {
        match (self.extend)(range, row) {
            whole if whole.is_finite() => whole,
            _ => row.split(|value| !value.get().is_finite()).fold(range, self.extend),
        }
    }
}

/// The sizes of the least and of the greatest of some floats and zero, as bits. Those of NaN are above all others.
#[derive(Clone, Copy, Default)]
pub struct Range([i32; 2]);

impl Range {
    fn is_finite(self) -> bool {
        self.0.iter().all(|&bits| f32::from_bits(bits as u32).is_finite())
    }

    /// The scale and the zero point of ONNX's `DynamicQuantizeLinear`. The scale is NaN if any value is not finite.
    pub fn scale_and_zero_point(self) -> (f32, i32) {
        let [below, above] = self.0.map(|bits| f32::from_bits(bits as u32));
        let scale = match above + below {
            _ if !self.is_finite() => return (f32::NAN, 0),
            0.0 => return (1.0, 0),
            f32::INFINITY => above / 255.0 + below / 255.0,
            width => covering(width / 255.0),
        };
        (scale, nearest((below / scale).min(255.0)))
    }
}

/// A range that several threads widen.
#[derive(Default)]
pub struct SharedRange([AtomicI32; 2]);

impl SharedRange {
    pub fn include(&self, Range(sizes): Range) {
        for (own, size) in self.0.iter().zip(sizes) {
            own.fetch_max(size, Relaxed);
        }
    }

    pub fn into_range(self) -> Range {
        Range(self.0.map(AtomicI32::into_inner))
    }
}

/// The scale that brings a size to 127. It is NaN if that size is not finite.
#[inline(always)]
pub fn symmetric_scale(largest: f32) -> f32 {
    if largest.is_finite() { covering(largest / 127.0) } else { f32::NAN }
}

/// A subnormal scale is so coarse that it must be rounded up to reach the ends of its range.
#[inline(always)]
fn covering(scale: f32) -> f32 {
    // In a mode that flushes subnormals, the next float would divide as zero does.
    if scale.is_normal() {
        scale
    } else if scale.next_up() + scale.next_up() > 0.0 {
        scale.next_up()
    } else {
        f32::MIN_POSITIVE
    }
}

/// Ties go to even. Adding 1.5 * 2^23 leaves the result in the low bits, for sizes below 2^22.
#[inline(always)]
fn nearest(value: f32) -> i32 {
    (value + 12_582_912.0).to_bits().wrapping_sub(0x4B40_0000) as i32
}

#[inline(always)]
fn extend(Range([mut below, mut above]): Range, row: Floats) -> Range {
    for value in row {
        let bits = value.get().to_bits() as i32;
        (below, above) = (below.max(bits ^ i32::MIN), above.max(bits));
    }
    Range([below, above])
}

/// Rounding adds at most 1 to a pair.
#[inline(always)]
fn non_saturating_scale(row: Floats) -> f32 {
    let (size, mut half_pair) = (|value: f32| value.to_bits() as i32 & i32::MAX, 0);
    for [a, b] in row.as_chunks().0 {
        half_pair = half_pair.max(size(0.5 * a.get() + 0.5 * b.get()));
    }
    let (Range([below, above]), half_pair) = (extend(Range::default(), row), f32::from_bits(half_pair as u32));
    let (single, pair) = (symmetric_scale(f32::from_bits(below.max(above) as u32)), covering(half_pair / 63.5));
    if pair > single { pair } else { single }
}

/// No finite value is so many steps from zero.
const BEYOND: f32 = 512.0;

/// Rounds four vectors at a time as if all values were finite, and starts again if one was not.
#[inline(always)]
fn to_unsigned<S: Isa>(isa: S, row: Floats, terms @ (scale, zero_point): (f32, i32), to: Bytes) -> bool {
    let mut largest = isa.zero();
    for (to, values) in to.chunks_exact_mut(S::BYTES).zip(row.chunks_exact(S::BYTES)) {
        let mut rounded = [isa.zero(); 4];
        for vector in 0..4 {
            // SAFETY: the chunk has four vectors of floats.
            let steps = isa.div_f32(unsafe { isa.load(values.as_ptr().add(vector * S::LANES)) }, isa.splat_f32(scale));
            largest = isa.max_i32(largest, isa.and(steps, isa.splat(i32::MAX as u32)));
            rounded[vector] = isa.add_i32(isa.round_to_i32(steps), isa.splat(zero_point as u32));
        }
        // SAFETY: the chunk is one vector of bytes.
        unsafe { isa.store(to.as_mut_ptr(), isa.narrow_to_u8(rounded)) };
    }
    let mut lanes = [0u32; MAX_LANES];
    // SAFETY: the array holds any vector.
    unsafe { isa.store(lanes.as_mut_ptr(), largest) };
    let is_finite = lanes.iter().fold(true, |all, &bits| all & (bits < BEYOND.to_bits()));
    let done = if is_finite { row.len() / S::BYTES * S::BYTES } else { 0 };
    to_unsigned_with_care(&row[done..], terms, &mut to[done..])
}

#[inline(always)]
fn to_unsigned_with_care(row: Floats, (scale, zero_point): (f32, i32), to: Bytes) -> bool {
    let mut is_finite = !scale.is_nan();
    for (to, value) in to.iter_mut().zip(row) {
        let steps = value.get() / scale;
        is_finite &= steps.abs() < BEYOND;
        let steps = if steps.is_nan() { 0.0 } else { steps.clamp(-BEYOND, BEYOND) };
        *to = Unaligned::new(nearest(steps).wrapping_add(zero_point).clamp(0, 255) as u8);
    }
    is_finite
}
