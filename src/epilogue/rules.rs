//! Each way in which a sum becomes an output element.

use crate::isa::Isa;
use std::ops::RangeInclusive;

#[derive(Clone, Copy)]
pub enum Rule {
    F32(Blend<false>),
    Bf16(Blend<true>),
    Sum(Sum),
    Scale(Scale),
    Shift(Shift),
    Requantize(Requantize),
}

impl Rule {
    #[inline]
    pub fn element_size(&self) -> usize {
        match self {
            Rule::F32(_) | Rule::Sum(_) | Rule::Scale(_) => 4,
            Rule::Bf16(_) => 2,
            Rule::Shift(_) | Rule::Requantize(_) => 1,
        }
    }

    /// Whether the output is the sum, bit for bit.
    #[inline]
    pub fn is_identity(&self) -> bool {
        match *self {
            Rule::F32(Blend { alpha, beta, low, .. }) => alpha == 1.0 && beta == 0.0 && low == f32::NEG_INFINITY,
            Rule::Sum(Sum { accumulate, low }) => !accumulate && low == i32::MIN,
            _ => false,
        }
    }
}

/// Replaces each vector of an array by `value`, in which `index` is its position.
macro_rules! each {
    ($vectors:ident[$index:ident] = $value:expr) => {
        for $index in 0..$vectors.len() {
            $vectors[$index] = $value;
        }
    };
}
pub(super) use each;

/// A rule's arithmetic. It takes several vectors at a time, so that its tests are shared among them.
pub trait Convert: Copy {
    /// Bytes in an output element. Results of one byte are saturated to u8 afterwards, and those of two truncated.
    const SIZE: usize;
    /// The sums are f32, and the value for each channel is its bias rather than its scale.
    const FLOAT_SUMS: bool = false;
    /// Integer sums are rounded to f32 before `convert`.
    const TAKES_F32: bool = false;

    /// Whether `convert` needs the output's old elements.
    #[inline(always)]
    fn reads_output(&self) -> bool {
        false
    }

    /// Bits to flip in each 8-bit result.
    #[inline(always)]
    fn flip(&self) -> u32 {
        0
    }

    fn convert<S: Isa, const N: usize>(
        &self,
        isa: S,
        sums: &mut [S::Vector; N],
        channels: &[S::Vector; N],
        old: &[S::Vector; N],
    );
}

/// `clamp(alpha * sum + bias + beta * old)`, as f32 or bf16. With a `beta` of zero the output is not read.
#[derive(Clone, Copy)]
pub struct Blend<const BF16: bool> {
    alpha: f32,
    beta: f32,
    low: f32,
    high: f32,
}

impl<const BF16: bool> Blend<BF16> {
    #[inline]
    pub fn scaled(alpha: f32, beta: f32) -> Self {
        Blend { alpha, beta, low: f32::NEG_INFINITY, high: f32::INFINITY }
    }

    /// The range is everything, or has a finite start.
    pub fn clamped(range: RangeInclusive<f32>) -> Self {
        Blend { alpha: 1.0, beta: 0.0, low: *range.start(), high: *range.end() }
    }
}

impl<const BF16: bool> Convert for Blend<BF16> {
    const SIZE: usize = if BF16 { 2 } else { 4 };
    const FLOAT_SUMS: bool = true;

    #[inline(always)]
    fn reads_output(&self) -> bool {
        self.beta != 0.0
    }

    #[inline(always)]
    fn convert<S: Isa, const N: usize>(
        &self,
        isa: S,
        sums: &mut [S::Vector; N],
        biases: &[S::Vector; N],
        old: &[S::Vector; N],
    ) {
        each!(sums[i] = isa.mul_add_f32(biases[i], isa.splat_f32(self.alpha), sums[i]));
        if self.reads_output() {
            each!(sums[i] = isa.mul_add_f32(sums[i], isa.splat_f32(self.beta), old[i]));
        }
        each!(sums[i] = isa.clamp_f32(sums[i], isa.splat_f32(self.low), isa.splat_f32(self.high)));
    }
}

/// The wrapping i32 sum, no lower than `low`.
#[derive(Clone, Copy)]
pub struct Sum {
    pub accumulate: bool,
    pub low: i32,
}

impl Sum {
    pub const PLAIN: Sum = Sum { accumulate: false, low: i32::MIN };
}

impl Convert for Sum {
    const SIZE: usize = 4;

    #[inline(always)]
    fn reads_output(&self) -> bool {
        self.accumulate
    }

    #[inline(always)]
    fn convert<S: Isa, const N: usize>(
        &self,
        isa: S,
        sums: &mut [S::Vector; N],
        _: &[S::Vector; N],
        old: &[S::Vector; N],
    ) {
        if self.accumulate {
            each!(sums[i] = isa.add_i32(sums[i], old[i]));
        } else {
            each!(sums[i] = isa.max_i32(sums[i], isa.splat(self.low as u32)));
        }
    }
}

/// `clamp(scale * sum)`, as f32.
#[derive(Clone, Copy)]
pub struct Scale {
    pub low: f32,
    pub high: f32,
}

impl Scale {
    pub const PLAIN: Scale = Scale { low: f32::NEG_INFINITY, high: f32::INFINITY };
}

impl Convert for Scale {
    const SIZE: usize = 4;
    const TAKES_F32: bool = true;

    #[inline(always)]
    fn convert<S: Isa, const N: usize>(
        &self,
        isa: S,
        sums: &mut [S::Vector; N],
        scales: &[S::Vector; N],
        _: &[S::Vector; N],
    ) {
        each!(
            sums[i] = isa.clamp_f32(isa.mul_f32(sums[i], scales[i]), isa.splat_f32(self.low), isa.splat_f32(self.high))
        );
    }
}

/// gemmlowp's u8: `(sum + offset) * multiplier`, wrapping, then a rounding shift.
#[derive(Clone, Copy)]
pub struct Shift {
    multiplier: i32,
    /// The product of the offset, and the rounding term if that may wrap.
    addend: i32,
    right: u32,
    step: ShiftStep,
}

#[derive(Clone, Copy, PartialEq)]
enum ShiftStep {
    None,
    /// Adds the last bit shifted out: rounding that cannot wrap.
    AddLastBit,
    /// Multiplies without wrapping, for a negative shift.
    Multiply(i32),
}

impl Shift {
    /// `rounding_wraps` tells whether the addition of half a step is modulo 2^32.
    pub fn new(offset: i32, multiplier: i32, shift: i32, rounding_wraps: bool) -> Shift {
        let unshifted = Shift { multiplier, addend: offset.wrapping_mul(multiplier), right: 0, step: ShiftStep::None };
        match shift {
            32.. => Shift { multiplier: 0, addend: 0, ..unshifted },
            1.. if rounding_wraps => {
                Shift { addend: unshifted.addend.wrapping_add(1 << (shift - 1)), right: shift as u32, ..unshifted }
            }
            1.. => Shift { right: shift as u32, step: ShiftStep::AddLastBit, ..unshifted },
            0 => unshifted,
            // Eight bits saturate any positive value.
            _ => Shift { step: ShiftStep::Multiply(1 << shift.unsigned_abs().min(8)), ..unshifted },
        }
    }
}

impl Convert for Shift {
    const SIZE: usize = 1;

    #[inline(always)]
    fn convert<S: Isa, const N: usize>(
        &self,
        isa: S,
        sums: &mut [S::Vector; N],
        _: &[S::Vector; N],
        _: &[S::Vector; N],
    ) {
        each!(
            sums[i] =
                isa.add_i32(isa.mul_i32(sums[i], isa.splat(self.multiplier as u32)), isa.splat(self.addend as u32))
        );
        match self.step {
            ShiftStep::None => each!(sums[i] = isa.shift_right_i32(sums[i], self.right)),
            ShiftStep::AddLastBit => {
                each!(sums[i] = isa.shift_right_i32(sums[i], self.right - 1));
                each!(sums[i] = isa.add_i32(isa.shift_right_i32(sums[i], 1), isa.and(sums[i], isa.splat(1))));
            }
            ShiftStep::Multiply(factor) => {
                each!(sums[i] = isa.min_i32(isa.max_i32(sums[i], isa.zero()), isa.splat(255)));
                each!(sums[i] = isa.mul_i32(sums[i], isa.splat(factor as u32)));
            }
        }
    }
}

/// `round(scale * sum * (1 / output_scale)) + zero_point`, as u8 or i8. Every step is rounded to f32, none fused.
#[derive(Clone, Copy)]
pub struct Requantize {
    inverse_scale: f32,
    /// Ties go away from zero, after the zero point is added. Otherwise they go to even, before.
    away: bool,
    zero_point: f32,
    /// What stands for NaN in the value that is rounded, and its bounds. None if saturating the result is enough.
    limits: Option<[f32; 3]>,
    nan_possible: bool,
    /// Added after rounding. i8 results are lifted by 128 to share the saturation of u8, and flipped back.
    lift: i32,
    signed: bool,
}

impl Requantize {
    /// `range` is the activation's. No `scale * sum` is larger in size than `largest`, which is NaN if one may be.
    pub fn new(
        signed: bool,
        output_scale: f32,
        zero_point: i32,
        away: bool,
        range: RangeInclusive<f32>,
        largest: f32,
    ) -> Self {
        /// Every ISA rounds this much without overflow.
        const ROUNDABLE: f32 = (1 << 21) as f32;
        let inverse_scale = 1.0 / output_scale;
        let (before, after) = if away { (zero_point, 0) } else { (0, zero_point) };
        let least = if signed { -128 } else { 0 } - after;
        let (least, most) = (least as f32, (least + 255) as f32);
        // Rounding is monotonic, so a real bound can be applied before it. `max` and `min` pass over NaN.
        let bound = |real: f32| {
            (if real == 0.0 { 0.0 } else { real * inverse_scale.abs() } + before as f32).max(least).min(most)
        };
        let low = if range.start().is_finite() { bound(*range.start()) } else { least };
        let high = if range.end().is_finite() { bound(*range.end()) } else { most };
        let saturation_is_enough = (low, high) == (least, most) && largest * inverse_scale.abs() < ROUNDABLE;
        let limits = (!saturation_is_enough).then_some([-after as f32, low, high]);
        let nan_possible = !(largest * inverse_scale).is_finite();
        let lift = after + if signed { 128 } else { 0 };
        Requantize { inverse_scale, away, zero_point: zero_point as f32, limits, nan_possible, lift, signed }
    }
}

impl Convert for Requantize {
    const SIZE: usize = 1;
    const TAKES_F32: bool = true;

    #[inline(always)]
    fn flip(&self) -> u32 {
        if self.signed { 0x8080_8080 } else { 0 }
    }

    #[inline(always)]
    fn convert<S: Isa, const N: usize>(
        &self,
        isa: S,
        sums: &mut [S::Vector; N],
        scales: &[S::Vector; N],
        _: &[S::Vector; N],
    ) {
        each!(sums[i] = isa.mul_f32(isa.mul_f32(sums[i], scales[i]), isa.splat_f32(self.inverse_scale)));
        if self.away {
            each!(sums[i] = isa.add_f32(sums[i], isa.splat_f32(self.zero_point)));
        }
        if let Some([nan, low, high]) = self.limits {
            if self.nan_possible {
                each!(sums[i] = isa.replace_nan(sums[i], isa.splat_f32(nan)));
            }
            each!(sums[i] = isa.clamp_f32(sums[i], isa.splat_f32(low), isa.splat_f32(high)));
        }
        if self.away {
            // With the float just below a half, only true ties reach the next whole number.
            let (sign, half) = (isa.splat_f32(-0.0), isa.splat_f32(0.5f32.next_down()));
            each!(sums[i] = isa.truncate_to_i32(isa.add_f32(sums[i], isa.xor(isa.and(sums[i], sign), half))));
        } else {
            each!(sums[i] = isa.round_to_i32(sums[i]));
        }
        each!(sums[i] = isa.add_i32(sums[i], isa.splat(self.lift as u32)));
    }
}
