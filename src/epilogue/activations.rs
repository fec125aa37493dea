//! The activations. A clamp is an ordinary epilogue step. A smooth one is a separate pass over floats in L1, because
//! the extra load and store cost little beside its arithmetic, and it is then compiled once and not for every chain of
//! steps.

use super::steps::{Step, Terms, each};
use crate::isa::{Isa, kernel};
use std::f32::consts::LOG2_E;

/// Applied to the real value of each output, before it is quantized.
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
    /// Whether the epilogue step applies it. That step ignores the smooth activations, which [`activate`] applies.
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

/// Applies a smooth activation to rows of f32. Each address comes with its row stride in bytes.
///
/// # Safety
/// Both matrices have these sizes, and `from` is initialised. They are the same memory, or do not overlap.
#[inline(never)]
pub(super) unsafe fn activate<S: Isa>(
    isa: S,
    activation: Activation,
    [rows, columns]: [usize; 2],
    from: (*mut u8, usize),
    to: (*mut u8, usize),
) {
    /// This is 2 * sqrt(2 / pi), because `(1 + tanh(u)) / 2` is the logistic function of `2 * u`.
    const SLOPE: f32 = 1.595_769;
    let bytes = 4 * columns;
    macro_rules! apply {
        ($x:ident => $activation:expr) => {
            kernel!(
                isa,
                for row in 0..rows {
                    let (from, to, mut at) = (from.0.wrapping_add(row * from.1), to.0.wrapping_add(row * to.1), 0);
                    // SAFETY: no access goes past the row's bytes.
                    unsafe {
                        // The dependency chains are long, so four vectors are kept in flight.
                        while at + 4 * S::BYTES <= bytes {
                            let mut $x = [isa.zero(); 4];
                            each!($x[i] = isa.load(from.add(at + i * S::BYTES)));
                            let results = $activation;
                            for i in 0..4 {
                                isa.store(to.add(at + i * S::BYTES), results[i]);
                            }
                            at += 4 * S::BYTES;
                        }
                        while at < bytes {
                            let $x = [isa.load_up_to(from.add(at), bytes - at)];
                            isa.store_up_to(to.add(at), $activation[0], bytes - at);
                            at += S::BYTES;
                        }
                    }
                }
            )
        };
    }
    match activation {
        Activation::Gelu => apply!(x => gelu(isa, x)),
        Activation::HardSwish => apply!(x => hard_swish(isa, x)),
        Activation::Silu => apply!(x => gated(isa, x, [1.0, 0.0])),
        Activation::GeluTanh => apply!(x => gated(isa, x, [SLOPE, SLOPE * 0.044_715])),
        Activation::None | Activation::Relu | Activation::Relu6 => unreachable!("a clamp is an epilogue step"),
    }
}

type Vectors<S, const N: usize> = [<S as Isa>::Vector; N];

/// Evaluates a polynomial whose coefficients start with the constant.
#[inline(always)]
fn polynomial<S: Isa, const N: usize, const TERMS: usize>(
    isa: S,
    x: Vectors<S, N>,
    terms: [f32; TERMS],
) -> Vectors<S, N> {
    let mut sum = [isa.splat_f32(terms[TERMS - 1]); N];
    for power in 1..TERMS {
        each!(sum[i] = isa.mul_add_f32(isa.splat_f32(terms[TERMS - 1 - power]), sum[i], x[i]));
    }
    sum
}

/// Computes 2^power, for powers from -126 to 128. At 128 the result is infinite.
#[inline(always)]
pub fn exp2<S: Isa, const N: usize>(isa: S, mut power: Vectors<S, N>) -> Vectors<S, N> {
    /// Adding this leaves the nearest integer in the low bits, with the bias of an f32 exponent.
    const ROUNDER: f32 = 12_582_912.0 + 127.0;
    /// A minimax fit from -1/2 to 1/2, with a relative error of 1e-7.
    #[expect(clippy::approx_constant, reason = "the terms were fitted together")]
    const TERMS: [f32; 6] = [1.0, 0.693_147, 0.240_222_42, 0.055_507_336, 0.009_671_523, 0.001_326_475_7];
    let mut biased = power;
    each!(biased[i] = isa.add_f32(power[i], isa.splat_f32(ROUNDER)));
    each!(power[i] = isa.mul_add_f32(power[i], isa.add_f32(biased[i], isa.splat_f32(-ROUNDER)), isa.splat_f32(-1.0)));
    let mut result = polynomial(isa, power, TERMS);
    each!(result[i] = isa.mul_f32(result[i], isa.mul_i32(biased[i], isa.splat(1 << 23))));
    result
}

/// `max(x, 0) - |x| * Q(|x|)`, where Q is the normal distribution's upper tail.
#[inline(always)]
fn gelu<S: Isa, const N: usize>(isa: S, mut x: Vectors<S, N>) -> Vectors<S, N> {
    /// A fit of log2(Q) from 0 to 6, which minimises the absolute error of the result.
    const TERMS: [f32; 7] =
        [-1.0, -1.151_127_7, -0.459_001_8, -0.053_105_295, 0.007_885_787, -0.000_711_067_66, 2.658_253_5e-5];
    /// A little more than Q(6), so that the tail ends at exactly zero.
    const LAST: f32 = 1.2e-9;
    // Non-negative floats are ordered like their bits.
    let mut size = x;
    each!(size[i] = isa.min_i32(isa.and(x[i], isa.splat(i32::MAX as u32)), isa.splat_f32(6.0)));
    let mut tail = exp2(isa, polynomial(isa, size, TERMS));
    each!(tail[i] = isa.max_i32(isa.add_f32(tail[i], isa.splat_f32(-LAST)), isa.zero()));
    each!(x[i] = isa.clamp_f32(x[i], isa.zero(), isa.splat_f32(f32::INFINITY)));
    each!(x[i] = isa.mul_add_f32(x[i], isa.xor(size[i], isa.splat_f32(-0.0)), tail[i]));
    x
}

/// `x / (1 + exp(-(linear * x + cubic * x^3)))`.
#[inline(always)]
fn gated<S: Isa, const N: usize>(isa: S, mut x: Vectors<S, N>, [linear, cubic]: [f32; 2]) -> Vectors<S, N> {
    // The gate is 0 below these bounds and 1 above them. Clamping also keeps an infinity from producing NaN.
    let (low, high, mut near, mut square) = (isa.splat_f32(-128.0), isa.splat_f32(128.0), x, x);
    each!(near[i] = isa.clamp_f32(x[i], low, high));
    each!(square[i] = isa.mul_f32(near[i], near[i]));
    let mut power = polynomial(isa, square, [-LOG2_E * linear, -LOG2_E * cubic]);
    each!(power[i] = isa.clamp_f32(isa.mul_f32(near[i], power[i]), isa.splat_f32(-126.0), high));
    let gate = exp2(isa, power);
    each!(x[i] = isa.clamp_f32(x[i], low, isa.splat_f32(f32::INFINITY)));
    each!(x[i] = isa.div_f32(x[i], isa.add_f32(gate[i], isa.splat_f32(1.0))));
    x
}

/// `x * clamp(x + 3, 0, 6) / 6`.
#[inline(always)]
fn hard_swish<S: Isa, const N: usize>(isa: S, mut x: Vectors<S, N>) -> Vectors<S, N> {
    let mut gate = x;
    each!(x[i] = isa.clamp_f32(x[i], isa.splat_f32(-3.0), isa.splat_f32(f32::INFINITY)));
    each!(gate[i] = isa.mul_f32(isa.add_f32(x[i], isa.splat_f32(3.0)), isa.splat_f32(1.0 / 6.0)));
    each!(x[i] = isa.mul_f32(x[i], isa.min_i32(gate[i], isa.splat_f32(1.0))));
    x
}
