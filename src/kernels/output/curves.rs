//! The smooth activations. They are a stage apart, so that their constants do not crowd the registers of plain outputs.

use super::Activation;
use super::stages::{Stage, Terms, each};
use crate::isa::Isa;
use std::f32::consts::LOG2_E;

#[derive(Clone, Copy)]
pub struct Curve(pub Activation);

impl Stage for Curve {
    #[inline(always)]
    fn apply<S: Isa, const N: usize>(&self, isa: S, sums: &mut [S::Vector; N], _: &Terms<S, N>) {
        /// Twice the root of 2 / pi, since `(1 + tanh(u)) / 2` is the logistic function of `2 * u`.
        const SLOPE: f32 = 1.595_769;
        match self.0 {
            Activation::Gelu => each!(sums[i] = gelu(isa, sums[i])),
            Activation::HardSwish => each!(sums[i] = hard_swish(isa, sums[i])),
            logistic => {
                let terms = if logistic == Activation::Silu { [1.0, 0.0] } else { [SLOPE, SLOPE * 0.044_715] };
                each!(sums[i] = gated(isa, sums[i], terms));
            }
        }
    }
}

/// The lowest power comes first.
#[inline(always)]
fn polynomial<S: Isa, const TERMS: usize>(isa: S, x: S::Vector, coefficients: [f32; TERMS]) -> S::Vector {
    let mut sum = isa.splat_f32(coefficients[TERMS - 1]);
    for power in 1..TERMS {
        sum = isa.mul_add_f32(isa.splat_f32(coefficients[TERMS - 1 - power]), sum, x);
    }
    sum
}

/// Two to a power from -126 to 128, where it is infinite.
#[inline(always)]
fn exp2<S: Isa>(isa: S, power: S::Vector) -> S::Vector {
    /// Adding it leaves the nearest whole number in the low bits, biased as an exponent is.
    const ROUNDER: f32 = 12_582_912.0 + 127.0;
    /// The least relative error from -1/2 to 1/2, which is 1e-7.
    const TERMS: [f32; 6] = [1.0, 0.693_147, 0.240_222_42, 0.055_507_336, 0.009_671_523, 0.001_326_475_7];
    let biased = isa.add_f32(power, isa.splat_f32(ROUNDER));
    let rest = isa.mul_add_f32(power, isa.add_f32(biased, isa.splat_f32(-ROUNDER)), isa.splat_f32(-1.0));
    isa.mul_f32(polynomial(isa, rest, TERMS), isa.mul_i32(biased, isa.splat(1 << 23)))
}

/// `max(x, 0) - |x| * Q(|x|)`, where Q is the normal distribution's upper tail.
#[inline(always)]
fn gelu<S: Isa>(isa: S, x: S::Vector) -> S::Vector {
    /// log2(Q) up to 6, with the least absolute error in the result.
    const TERMS: [f32; 7] =
        [-1.0, -1.151_127_7, -0.459_001_8, -0.053_105_295, 0.007_885_787, -0.000_711_067_66, 2.658_253_5e-5];
    /// A little more than Q(6), so that the tail ends at exactly zero.
    const LAST: f32 = 1.2e-9;
    // Floats without a sign are ordered as their bits are.
    let size = isa.min_i32(isa.and(x, isa.splat(i32::MAX as u32)), isa.splat_f32(6.0));
    let tail = isa.max_i32(isa.add_f32(exp2(isa, polynomial(isa, size, TERMS)), isa.splat_f32(-LAST)), isa.zero());
    isa.mul_add_f32(
        isa.clamp_f32(x, isa.zero(), isa.splat_f32(f32::INFINITY)),
        isa.xor(size, isa.splat_f32(-0.0)),
        tail,
    )
}

/// `x / (1 + exp(-(linear * x + cubic * x^3)))`.
#[inline(always)]
fn gated<S: Isa>(isa: S, x: S::Vector, [linear, cubic]: [f32; 2]) -> S::Vector {
    // The gate is shut below the bound and open above it, and no infinity meets a zero or another infinity.
    let (low, high) = (isa.splat_f32(-128.0), isa.splat_f32(128.0));
    let near = isa.clamp_f32(x, low, high);
    let power = isa.mul_f32(near, polynomial(isa, isa.mul_f32(near, near), [-LOG2_E * linear, -LOG2_E * cubic]));
    let gate = isa.add_f32(exp2(isa, isa.clamp_f32(power, isa.splat_f32(-126.0), high)), isa.splat_f32(1.0));
    isa.div_f32(isa.clamp_f32(x, low, isa.splat_f32(f32::INFINITY)), gate)
}

/// `x * clamp(x + 3, 0, 6) / 6`.
#[inline(always)]
fn hard_swish<S: Isa>(isa: S, x: S::Vector) -> S::Vector {
    let x = isa.clamp_f32(x, isa.splat_f32(-3.0), isa.splat_f32(f32::INFINITY));
    let gate = isa.mul_f32(isa.add_f32(x, isa.splat_f32(3.0)), isa.splat_f32(1.0 / 6.0));
    isa.mul_f32(x, isa.min_i32(gate, isa.splat_f32(1.0)))
}
