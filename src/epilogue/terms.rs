//! The zero-point terms, biases and scales of a strip, worked out for each of its rows and columns.

use super::steps::{Step, Sums};
use super::{Compensation, Epilogue};
use crate::isa::Isa;
use std::mem::MaybeUninit;

/// The most columns whose terms are worked out at a time.
pub const TERM_COLUMNS: usize = 256;

/// What one edge contributes, for each of its indices. Only the arrays that the strip needs are filled.
#[repr(C, align(64))]
pub struct AxisTerms<const COUNT: usize> {
    /// Added to the sum.
    pub addend: [MaybeUninit<u32>; COUNT],
    /// If there are zero points for each channel, the product of the two edges' factors is added too.
    pub factor: [MaybeUninit<u32>; COUNT],
    /// The scale, or the float bias.
    pub channel: [MaybeUninit<u32>; COUNT],
}

impl<const COUNT: usize> AxisTerms<COUNT> {
    pub const EMPTY: Self = AxisTerms {
        addend: [MaybeUninit::uninit(); _],
        factor: [MaybeUninit::uninit(); _],
        channel: [MaybeUninit::uninit(); _],
    };

    /// Fills the first `count` terms. `channels` are given if they run along `compensation`. The product of the two edges' offsets
    /// counts once, so only one of them takes it.
    #[inline(always)]
    pub fn fill<S: Isa, R: Step>(
        &mut self,
        isa: S,
        (compensation, other, count): (&Compensation, &Compensation, usize),
        channels: Option<&Epilogue>,
        (k, is_complete): (usize, bool),
        takes_product: bool,
    ) {
        assert!(count <= COUNT);
        let offset_sum = isa.splat(compensation.offset.wrapping_mul(k as i64) as u32);
        let bias = channels.filter(|_| !is_complete).map_or(&[][..], |channels| channels.bias);
        /// Sets each vector of an array to `value`, in which `load!` reads that vector of another array.
        macro_rules! fill {
            ($array:ident = |$load:ident| $value:expr) => {
                for first in (0..count).step_by(S::LANES) {
                    macro_rules! $load {
                        ($from:expr) => {
                            isa.load_up_to($from[..count].as_ptr().add(first), 4 * (count - first))
                        };
                    }
                    // SAFETY: the sources are cut to `count` words, and `COUNT` is no fewer and a whole number of vectors.
                    unsafe { isa.store(self.$array.as_mut_ptr().add(first), $value) };
                }
            };
        }
        if R::SUMS == Sums::Floats {
            if channels.is_some() {
                // Adding -0 changes nothing, not even the sign of a zero, so raw sums may skip this stage.
                fill!(channel = |load| if bias.is_empty() { isa.splat_f32(-0.0) } else { load!(bias) });
            }
            return;
        }
        if let (Sums::Rounded, Some(&Epilogue { scales, scale, .. })) = (R::SUMS, channels) {
            fill!(channel = |load| if scales.is_empty() { isa.splat_f32(scale) } else { load!(scales) });
        }
        if other.has_offsets() {
            let (shift, offset) = (if takes_product { offset_sum } else { isa.zero() }, isa.splat(other.offset as u32));
            fill!(
                addend = |load| {
                    let product = isa.mul_i32(isa.add_i32(load!(compensation.sums), shift), offset);
                    if bias.is_empty() { product } else { isa.add_i32(product, load!(bias)) }
                }
            );
        } else if channels.is_some() {
            fill!(addend = |load| if bias.is_empty() { isa.zero() } else { load!(bias) });
        }
        if !compensation.zero_points.is_empty() {
            fill!(factor = |load| isa.mul_i32(load!(compensation.zero_points), isa.splat(-1i32 as u32)));
        } else if !other.zero_points.is_empty() {
            fill!(factor = |load| isa.add_i32(load!(compensation.sums), offset_sum));
        }
    }
}
