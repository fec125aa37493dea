//! Rounds real values to i16, with the steps that 8-bit outputs take.

use crate::epilogue::Activation;
use crate::isa::Isa;
use crate::view::{Element, Matrix, MatrixMut};

/// `round(activation(value) * inverse_scale) + zero_point`, clamped. NaN gives 0.
#[derive(Clone, Copy)]
pub struct ToI16 {
    /// Only a clamp is applied here.
    pub activation: Activation,
    pub inverse_scale: f32,
    pub zero_point: i32,
    /// Ties go away from zero, after the zero point is added. Otherwise they go to even, before.
    pub away: bool,
    pub nan_possible: bool,
}

impl ToI16 {
    #[inline(always)]
    pub(super) fn round<S: Isa>(&self, isa: S, reals: &Matrix, output: &mut MatrixMut) {
        let (rows, count) = (output.rows, output.columns);
        assert!(output.row_major && output.element == Element::I16 && reals.row_major && reals.rows == rows);
        assert!(reals.line_bytes() >= 4 * count.next_multiple_of(S::LANES));
        let (rule, reals, to, stride) = (*self, *reals, output.as_mut_ptr(), output.stride);
        let is_plain = !(rule.away || rule.nan_possible || rule.ceiling().is_some());
        for row in 0..rows {
            let (from, to) = (reals.as_ptr().wrapping_add(row * reals.stride), to.wrapping_add(row * stride));
            let mut at = 0;
            // SAFETY: the reals are read in the whole vectors that they have, and no more than `count` i16 are written.
            unsafe {
                macro_rules! whole_vectors {
                    ($is_plain:expr) => {
                        while at + S::LANES <= count {
                            let results = rule.apply(isa, isa.load(from.add(4 * at)), $is_plain);
                            to.add(2 * at).copy_from_nonoverlapping((&raw const results).cast(), S::BYTES / 2);
                            at += S::LANES;
                        }
                    };
                }
                if is_plain {
                    whole_vectors!(true)
                } else {
                    whole_vectors!(false)
                }
                if at < count {
                    let results = rule.apply(isa, isa.load(from.add(4 * at)), false);
                    isa.store_partial(to.add(2 * at), results, 2 * (count - at));
                }
            }
        }
    }

    /// Of an activation that clamps.
    #[inline(always)]
    fn ceiling(&self) -> Option<f32> {
        match self.activation {
            Activation::Relu => Some(f32::INFINITY),
            Activation::Relu6 => Some(6.0),
            _ => None,
        }
    }

    /// The results fill the first half of the vector. `is_plain` says that no optional step applies.
    #[inline(always)]
    fn apply<S: Isa>(&self, isa: S, mut value: S::Vector, is_plain: bool) -> S::Vector {
        let (away, after) = (!is_plain && self.away, if self.away { 0 } else { self.zero_point });
        if !is_plain && let Some(ceiling) = self.ceiling() {
            value = isa.clamp_f32(value, isa.zero(), isa.splat_f32(ceiling));
        }
        value = isa.mul_f32(value, isa.splat_f32(self.inverse_scale));
        if away {
            value = isa.add_f32(value, isa.splat_f32(self.zero_point as f32));
        }
        if !is_plain && self.nan_possible {
            value = isa.replace_nan(value, isa.splat_f32(-after as f32));
        }
        value = isa.clamp_f32(value, isa.splat_f32((-32768 - after) as f32), isa.splat_f32((32767 - after) as f32));
        let whole = if away {
            // With the float just below a half, only true ties reach the next whole number.
            let half = isa.xor(isa.and(value, isa.splat_f32(-0.0)), isa.splat_f32(0.5f32.next_down()));
            isa.truncate_to_i32(isa.add_f32(value, half))
        } else {
            isa.round_to_i32(value)
        };
        // That narrowing keeps the upper half of each lane.
        isa.add_i16(isa.narrow_to_bf16(isa.mul_i32(whole, isa.splat(1 << 16))), isa.splat_u16(after as u16))
    }
}
