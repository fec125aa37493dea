//! The stages that take a sum to an output element. A pair of stages is a stage, and a [`PostOps`] names a chain of them.

use crate::isa::Isa;
use crate::view::Element;

#[derive(Clone, Copy)]
pub enum PostOps {
    F32(Blend, Activation),
    Bf16(Blend),
    Sum(Sum),
    Shift(Shift),
    /// Integer sums times their scale, as f32.
    Scaled(AddResidual, Activation),
    Quantized(Activation, Quantize),
}

impl PostOps {
    /// The same, but adding an f32 output's old elements before the activation.
    pub fn with_residual(self) -> PostOps {
        match self {
            PostOps::F32(blend, activation) => PostOps::F32(Blend { beta: 1.0, ..blend }, activation),
            PostOps::Scaled(_, activation) => PostOps::Scaled(AddResidual(true), activation),
            _ => unreachable!("only f32 outputs take a residual"),
        }
    }

    /// Whether it adds to an f32 output's old elements.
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

/// Replaces each vector of an array by `value`, in which `index` is its position.
macro_rules! each {
    ($vectors:ident[$index:ident] = $value:expr) => {
        for $index in 0..$vectors.len() {
            $vectors[$index] = $value;
        }
    };
}
pub(super) use each;

/// What the first stage of a chain is given.
#[derive(PartialEq)]
pub enum Sums {
    Integers,
    /// Integers, rounded to f32. The value for each channel is its scale.
    Rounded,
    /// The value for each channel is its bias.
    Floats,
}

/// What a stage may use beside the sums: the value for each one's channel, and the output's old element.
pub struct Terms<'a, S: Isa> {
    pub channels: &'a [S::Vector],
    pub old: &'a [S::Vector],
}

/// A stage takes several vectors at a time, so that its tests are shared among them.
pub trait Step: Copy {
    const SUMS: Sums = Sums::Integers;
    /// Of the last stage: bytes in an output element. Results of one byte are saturated to u8, and those of two truncated.
    const SIZE: usize = 4;

    /// Whether it needs the output's old elements.
    #[inline(always)]
    fn reads_output(&self) -> bool {
        false
    }

    /// Of the last stage: bits to flip in each 8-bit result.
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

/// `alpha * sum + bias + beta * old`. With a `beta` of zero the output is not read.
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

/// `scale * sum`.
#[derive(Clone, Copy)]
pub struct Scale;

impl Step for Scale {
    const SUMS: Sums = Sums::Rounded;

    #[inline(always)]
    fn apply<S: Isa>(&self, isa: S, sums: &mut [S::Vector], terms: &Terms<S>) {
        each!(sums[i] = isa.mul_f32(sums[i], terms.channels[i]));
    }
}

/// `sum + old`, if it says so.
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

/// Applied to the real value of each output, before any rounding to 8 bits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Activation {
    /// The value as it is.
    #[default]
    None,
    /// At least 0.
    Relu,
    /// From 0 to 6. Like those below, it is not for i32 outputs, which have no scale.
    Relu6,
    /// `x * (1 + erf(x / sqrt(2))) / 2`.
    Gelu,
    /// `x * (1 + tanh(sqrt(2 / pi) * (x + 0.044715 * x^3))) / 2`.
    GeluTanh,
    /// `x / (1 + exp(-x))`.
    Silu,
    /// `x * clamp(x + 3, 0, 6) / 6`.
    HardSwish,
}

impl Activation {
    /// Whether it is a clamp, and so its own stage. That stage passes the others by, and `activations` applies them.
    #[inline(always)]
    pub(crate) fn is_clamp(self) -> bool {
        matches!(self, Activation::None | Activation::Relu | Activation::Relu6)
    }
}

impl Step for Activation {
    #[inline(always)]
    fn apply<S: Isa>(&self, isa: S, sums: &mut [S::Vector], _: &Terms<S>) {
        let high = match self {
            Activation::Relu => f32::INFINITY,
            Activation::Relu6 => 6.0,
            _ => return,
        };
        each!(sums[i] = isa.clamp_f32(sums[i], isa.zero(), isa.splat_f32(high)));
    }
}

/// Keeps the upper half of each f32.
#[derive(Clone, Copy)]
pub struct ToBf16;

impl Step for ToBf16 {
    const SIZE: usize = 2;

    #[inline(always)]
    fn apply<S: Isa>(&self, isa: S, sums: &mut [S::Vector], _: &Terms<S>) {
        each!(sums[i] = isa.narrow_to_bf16(sums[i]));
    }
}

/// Keeps the lower half of each i32.
#[derive(Clone, Copy)]
pub struct ToI16;

impl Step for ToI16 {
    const SIZE: usize = 2;

    #[inline(always)]
    fn apply<S: Isa>(&self, isa: S, sums: &mut [S::Vector], _: &Terms<S>) {
        each!(sums[i] = isa.narrow_to_bf16(isa.mul_i32(sums[i], isa.splat(1 << 16))));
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

    /// `(sum * multiplier + addend) << left`, modulo 2^32. A negative `left` shifts right.
    pub fn wrapping(multiplier: i32, addend: i32, left: i32) -> Shift {
        let [multiplier, addend] = [multiplier, addend].map(|term| term.unbounded_shl(left.max(0) as u32));
        Shift { multiplier, addend, right: left.clamp(-31, 0).unsigned_abs(), step: ShiftStep::None }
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

/// `round(value * (1 / output_scale)) + zero_point`, as u8 or i8. Every step is rounded to f32, none fused.
#[derive(Clone, Copy)]
pub struct Quantize {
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

impl Quantize {
    /// No value is larger in size than `largest`, which is NaN if one may be.
    pub fn new(output: Element, output_scale: f32, zero_point: i32, away: bool, largest: f32) -> Self {
        /// Every ISA rounds this much without overflow.
        const ROUNDABLE: f32 = (1 << 21) as f32;
        let inverse_scale = 1.0 / output_scale;
        let after = if away { 0 } else { zero_point };
        let ([least, greatest], signed) = (output.range(), output == Element::I8);
        let saturation_is_enough = output.size() == 1 && largest * inverse_scale.abs() < ROUNDABLE;
        let limits = (!saturation_is_enough).then_some([0, least, greatest].map(|limit| (limit - after) as f32));
        let nan_possible = !(largest * inverse_scale).is_finite();
        let lift = after + if signed { 128 } else { 0 };
        Quantize { inverse_scale, away, zero_point: zero_point as f32, limits, nan_possible, lift, signed }
    }
}

impl Step for Quantize {
    const SIZE: usize = 1;

    #[inline(always)]
    fn flip(&self) -> u32 {
        if self.signed { 0x8080_8080 } else { 0 }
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
            // With the float just below a half, only true ties reach the next whole number.
            let (sign, half) = (isa.splat_f32(-0.0), isa.splat_f32(0.5f32.next_down()));
            each!(sums[i] = isa.truncate_to_i32(isa.add_f32(sums[i], isa.xor(isa.and(sums[i], sign), half))));
        } else {
            each!(sums[i] = isa.round_to_i32(sums[i]));
        }
        each!(sums[i] = isa.add_i32(sums[i], isa.splat(self.lift as u32)));
    }
}
