//! The steps that turn a sum into an output element. Epilogue steps compose as tuples, and a [`PostOps`] names one
//! chain.

use super::Activation;
use crate::isa::Isa;
use crate::view::Element;

#[derive(Clone, Copy)]
pub enum PostOps {
    F32(Blend, Activation),
    Bf16(Blend),
    Sum(Sum),
    Shift(Shift),
    /// Integer sums are multiplied by their scale, and stored as f32.
    Scaled(AddResidual, Activation),
    Quantized(Activation, Quantize),
}

impl PostOps {
    /// Returns the same chain, but adding the old contents of an f32 output before the activation.
    pub fn with_residual(self) -> PostOps {
        match self {
            PostOps::F32(blend, activation) => PostOps::F32(Blend { beta: 1.0, ..blend }, activation),
            PostOps::Scaled(_, activation) => PostOps::Scaled(AddResidual(true), activation),
            _ => unreachable!("only f32 outputs take a residual"),
        }
    }

    /// Whether the chain adds the old contents of an f32 output.
    pub fn reads_output(&self) -> bool {
        matches!(*self, PostOps::F32(blend, _) if blend.reads_output())
            || matches!(self, PostOps::Scaled(AddResidual(true), _))
    }

    /// Whether the output is the sum, bit for bit.
    #[inline(always)]
    pub fn is_identity(&self) -> bool {
        match *self {
            PostOps::F32(Blend { alpha, beta }, Activation::None) => alpha == 1.0 && beta == 0.0,
            PostOps::Sum(Sum { accumulate, low }) => !accumulate && low == i32::MIN,
            _ => false,
        }
    }
}

/// Sets each vector of an array to `value`, which may use `index`.
macro_rules! each {
    ($vectors:ident[$index:ident] = $value:expr) => {
        for $index in 0..$vectors.len() {
            $vectors[$index] = $value;
        }
    };
}
pub(super) use each;

/// What the first step of a chain takes.
#[derive(PartialEq)]
pub enum Sums {
    Integers,
    /// Integer sums that have been converted to f32. The per-channel term is the scale.
    Rounded,
    /// Float sums. The per-channel term is the bias.
    Floats,
}

/// What a step may read beside the sums: the term of each sum's channel, and the old contents of the output.
pub struct Terms<'a, S: Isa> {
    pub channels: &'a [S::Vector],
    pub old: &'a [S::Vector],
}

/// One step of the epilogue. It takes several vectors at a time, so that they share its branches.
pub trait Step: Copy {
    const SUMS: Sums = Sums::Integers;
    /// The bytes in an output element, if this is the last step. One-byte results are saturated to u8. Two-byte results
    /// are already packed in the first half of each vector.
    const SIZE: usize = 4;

    /// Whether the step reads the old contents of the output.
    #[inline(always)]
    fn reads_output(&self) -> bool {
        false
    }

    /// The bits to flip in each 8-bit result, if this is the last step.
    #[inline(always)]
    fn flip(&self) -> u32 {
        0
    }

    fn apply<S: Isa>(&self, isa: S, sums: &mut [S::Vector], terms: &Terms<S>);
}

impl<A: Step, B: Step> Step for (A, B) {
    const SUMS: Sums = A::SUMS;
    const SIZE: usize = B::SIZE;

    #[inline(always)]
    fn reads_output(&self) -> bool {
        self.0.reads_output() || self.1.reads_output()
    }

    #[inline(always)]
    fn flip(&self) -> u32 {
        self.1.flip()
    }

    #[inline(always)]
    fn apply<S: Isa>(&self, isa: S, sums: &mut [S::Vector], terms: &Terms<S>) {
        self.0.apply(isa, sums, terms);
        self.1.apply(isa, sums, terms);
    }
}

/// Computes `alpha * sum + bias + beta * old`. If `beta` is zero, the output is not read.
#[derive(Clone, Copy)]
pub struct Blend {
    pub alpha: f32,
    pub beta: f32,
}

impl Blend {
    pub const PLAIN: Blend = Blend { alpha: 1.0, beta: 0.0 };
}

impl Step for Blend {
    const SUMS: Sums = Sums::Floats;

    #[inline(always)]
    fn reads_output(&self) -> bool {
        self.beta != 0.0
    }

    #[inline(always)]
    fn apply<S: Isa>(&self, isa: S, sums: &mut [S::Vector], terms: &Terms<S>) {
        each!(sums[i] = isa.mul_add_f32(terms.channels[i], isa.splat_f32(self.alpha), sums[i]));
        if self.reads_output() {
            each!(sums[i] = isa.mul_add_f32(sums[i], isa.splat_f32(self.beta), terms.old[i]));
        }
    }
}

/// Computes `scale * sum`.
#[derive(Clone, Copy)]
pub struct Scale;

impl Step for Scale {
    const SUMS: Sums = Sums::Rounded;

    #[inline(always)]
    fn apply<S: Isa>(&self, isa: S, sums: &mut [S::Vector], terms: &Terms<S>) {
        each!(sums[i] = isa.mul_f32(sums[i], terms.channels[i]));
    }
}

/// Adds the old contents of the output, if its flag is set.
#[derive(Clone, Copy)]
pub struct AddResidual(pub bool);

impl Step for AddResidual {
    #[inline(always)]
    fn reads_output(&self) -> bool {
        self.0
    }

    #[inline(always)]
    fn apply<S: Isa>(&self, isa: S, sums: &mut [S::Vector], terms: &Terms<S>) {
        if self.0 {
            each!(sums[i] = isa.add_f32(sums[i], terms.old[i]));
        }
    }
}

/// Truncates each f32 to bf16.
#[derive(Clone, Copy)]
pub struct ToBf16;

impl Step for ToBf16 {
    const SIZE: usize = 2;

    #[inline(always)]
    fn apply<S: Isa>(&self, isa: S, sums: &mut [S::Vector], _: &Terms<S>) {
        each!(sums[i] = isa.narrow_to_bf16(sums[i]));
    }
}

/// Narrows each i32, which is already in range, to i16.
#[derive(Clone, Copy)]
pub struct ToI16;

impl Step for ToI16 {
    const SIZE: usize = 2;

    #[inline(always)]
    fn apply<S: Isa>(&self, isa: S, sums: &mut [S::Vector], _: &Terms<S>) {
        each!(sums[i] = isa.narrow_to_bf16(isa.mul_i32(sums[i], isa.splat(1 << 16))));
    }
}

/// Gives the i32 sum modulo 2^32. It either adds the old output or clamps at `low`.
#[derive(Clone, Copy)]
pub struct Sum {
    pub accumulate: bool,
    pub low: i32,
}

impl Sum {
    pub const PLAIN: Sum = Sum { accumulate: false, low: i32::MIN };
}

impl Step for Sum {
    #[inline(always)]
    fn reads_output(&self) -> bool {
        self.accumulate
    }

    #[inline(always)]
    fn apply<S: Isa>(&self, isa: S, sums: &mut [S::Vector], terms: &Terms<S>) {
        if self.accumulate {
            each!(sums[i] = isa.add_i32(sums[i], terms.old[i]));
        } else {
            each!(sums[i] = isa.max_i32(sums[i], isa.splat(self.low as u32)));
        }
    }
}

/// gemmlowp's requantization to u8: `(sum + offset) * multiplier` modulo 2^32, and then a rounding shift.
#[derive(Clone, Copy)]
pub struct Shift {
    multiplier: i32,
    /// The offset times the multiplier. It includes the rounding term if that is allowed to wrap.
    addend: i32,
    right: u32,
    kind: ShiftKind,
}

#[derive(Clone, Copy, PartialEq)]
enum ShiftKind {
    None,
    /// Rounds by adding the last bit that was shifted out, which cannot wrap.
    AddLastBit,
    /// Multiplies without wrapping, for a negative shift.
    Multiply(i32),
}

impl Shift {
    /// `rounding_wraps` tells whether the addition of half a step is modulo 2^32.
    pub fn new(offset: i32, multiplier: i32, shift: i32, rounding_wraps: bool) -> Shift {
        let unshifted = Shift { multiplier, addend: offset.wrapping_mul(multiplier), right: 0, kind: ShiftKind::None };
        match shift {
            32.. => Shift { multiplier: 0, addend: 0, ..unshifted },
            1.. if rounding_wraps => {
                Shift { addend: unshifted.addend.wrapping_add(1 << (shift - 1)), right: shift as u32, ..unshifted }
            }
            1.. => Shift { right: shift as u32, kind: ShiftKind::AddLastBit, ..unshifted },
            0 => unshifted,
            // Eight bits saturate any positive value.
            _ => Shift { kind: ShiftKind::Multiply(1 << shift.unsigned_abs().min(8)), ..unshifted },
        }
    }

    /// Computes `(sum * multiplier + addend) << left` modulo 2^32. A negative `left` shifts right.
    pub fn wrapping(multiplier: i32, addend: i32, left: i32) -> Shift {
        let [multiplier, addend] = [multiplier, addend].map(|term| term.unbounded_shl(left.max(0) as u32));
        Shift { multiplier, addend, right: left.clamp(-31, 0).unsigned_abs(), kind: ShiftKind::None }
    }
}

impl Step for Shift {
    const SIZE: usize = 1;

    #[inline(always)]
    fn apply<S: Isa>(&self, isa: S, sums: &mut [S::Vector], _: &Terms<S>) {
        each!(
            sums[i] =
                isa.add_i32(isa.mul_i32(sums[i], isa.splat(self.multiplier as u32)), isa.splat(self.addend as u32))
        );
        match self.kind {
            ShiftKind::None => each!(sums[i] = isa.shift_right_i32(sums[i], self.right)),
            ShiftKind::AddLastBit => {
                each!(sums[i] = isa.shift_right_i32(sums[i], self.right - 1));
                each!(sums[i] = isa.add_i32(isa.shift_right_i32(sums[i], 1), isa.and(sums[i], isa.splat(1))));
            }
            ShiftKind::Multiply(factor) => {
                each!(sums[i] = isa.min_i32(isa.max_i32(sums[i], isa.zero()), isa.splat(255)));
                each!(sums[i] = isa.mul_i32(sums[i], isa.splat(factor as u32)));
            }
        }
    }
}

/// Computes `round(value * (1 / output_scale)) + zero_point` for u8, i8 or i16. Each operation is rounded to f32, and
/// none is fused.
#[derive(Clone, Copy)]
pub struct Quantize {
    inverse_scale: f32,
    /// If set, the zero point is added first and ties round away from zero. Otherwise ties round to even first.
    away: bool,
    zero_point: f32,
    /// The replacement for NaN, and the lower and upper bounds, before rounding. None if saturating the result is
    /// enough.
    limits: Option<[f32; 3]>,
    nan_possible: bool,
    /// This is added after rounding. An i8 result gets 128 more so that it can saturate as u8, and is flipped back
    /// later.
    offset: i32,
    is_i8: bool,
}

impl Quantize {
    /// `largest` bounds the magnitude of the values. It is NaN if a value may be NaN.
    pub fn new(output: Element, output_scale: f32, zero_point: i32, away: bool, largest: f32) -> Self {
        /// Every ISA can round values up to this magnitude.
        const ROUNDABLE: f32 = (1 << 21) as f32;
        let inverse_scale = 1.0 / output_scale;
        let after = if away { 0 } else { zero_point };
        let ([least, greatest], is_i8) = (output.range(), output == Element::I8);
        let saturation_is_enough = output.size() == 1 && largest * inverse_scale.abs() < ROUNDABLE;
        let limits = (!saturation_is_enough).then_some([0, least, greatest].map(|limit| (limit - after) as f32));
        let nan_possible = !(largest * inverse_scale).is_finite();
        let offset = after + if is_i8 { 128 } else { 0 };
        Quantize { inverse_scale, away, zero_point: zero_point as f32, limits, nan_possible, offset, is_i8 }
    }
}

impl Step for Quantize {
    const SIZE: usize = 1;

    #[inline(always)]
    fn flip(&self) -> u32 {
        if self.is_i8 { 0x8080_8080 } else { 0 }
    }

    #[inline(always)]
    fn apply<S: Isa>(&self, isa: S, sums: &mut [S::Vector], _: &Terms<S>) {
        each!(sums[i] = isa.mul_f32(sums[i], isa.splat_f32(self.inverse_scale)));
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
            // Adding the float just below one half moves only true ties to the next integer.
            let (sign, half) = (isa.splat_f32(-0.0), isa.splat_f32(0.5f32.next_down()));
            each!(sums[i] = isa.truncate_to_i32(isa.add_f32(sums[i], isa.xor(isa.and(sums[i], sign), half))));
        } else {
            each!(sums[i] = isa.round_to_i32(sums[i]));
        }
        each!(sums[i] = isa.add_i32(sums[i], isa.splat(self.offset as u32)));
    }
}
