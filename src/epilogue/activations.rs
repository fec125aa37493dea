//! The smooth activations. Each is a pass of its own over floats that are in L1: beside its arithmetic, the extra load and
//! store cost nothing, and it is compiled once instead of for every chain of stages.

use super::Activation;
use super::steps::each;
use crate::isa::{Isa, kernel};
use std::f32::consts::LOG2_E;

/// Applies an activation that is no clamp to rows of f32. Each address comes with the bytes from row to row.
///
/// # Safety
/// Both have these sizes, and `from` is initialised. They are the same memory, or do not overlap.
#[inline(never)]
pub(super) unsafe fn activate<S: Isa>(
    isa: S,
    activation: Activation,
    [rows, columns]: [usize; 2],
    from: (*mut u8, usize),
    to: (*mut u8, usize),
) {
    /// Twice the root of 2 / pi, since `(1 + tanh(u)) / 2` is the logistic function of `2 * u`.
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
                        // The chains are long, so several must be in flight.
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
        logistic => {
            let terms = if logistic == Activation::Silu { [1.0, 0.0] } else { [SLOPE, SLOPE * 0.044_715] };
            apply!(x => gated(isa, x, terms))
        }
    }
}

type Vectors<S, const N: usize> = [<S as Isa>::Vector; N];

/// The lowest power comes first.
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

/// Two to a power from -127, where it is zero, to 128, where it is infinite.
#[inline(always)]
pub fn exp2<S: Isa, const N: usize>(isa: S, mut power: Vectors<S, N>) -> Vectors<S, N> {
    /// Adding it leaves the nearest whole number in the low bits, biased as an exponent is.
    const ROUNDER: f32 = 12_582_912.0 + 127.0;
    /// The least relative error from -1/2 to 1/2, which is 1e-7.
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
    /// log2(Q) up to 6, with the least absolute error in the result.
    const TERMS: [f32; 7] =
        [-1.0, -1.151_127_7, -0.459_001_8, -0.053_105_295, 0.007_885_787, -0.000_711_067_66, 2.658_253_5e-5];
    /// A little more than Q(6), so that the tail ends at exactly zero.
    const LAST: f32 = 1.2e-9;
    // Floats without a sign are ordered as their bits are.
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
    // The gate is shut below the bound and open above it, and no infinity meets a zero or another infinity.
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
