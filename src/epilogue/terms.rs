//! The zero-point compensation, bias and scale of an accumulator tile, computed once for each row and each column.

use super::steps::{Step, Sums};
use super::{Compensation, Epilogue};
use crate::isa::Isa;
use std::mem::MaybeUninit;

/// The most columns whose terms are computed at a time.
pub const TERM_COLUMNS: usize = 256;

/// The terms of each row, or of each column. Only the arrays that the tile needs are filled.
#[repr(C, align(64))]
pub struct AxisTerms<const COUNT: usize> {
    /// This is added to the sum.
    pub addend: [MaybeUninit<u32>; COUNT],
    /// With per-channel zero points, the row's factor times the column's factor is added too.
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

    /// Fills the first `count` terms of one axis. `channels` is given if the channels run along that axis. The product
    /// of both offsets must be counted once, so only one axis `takes_product`.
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
        /// Sets each vector of an array to `value`, in which `load!` reads the matching vector of another array.
        macro_rules! fill {
            ($array:ident = |$load:ident| $value:expr) => {
                for first in (0..count).step_by(S::LANES) {
                    macro_rules! $load {
                        ($from:expr) => {
                            isa.load_up_to($from[..count].as_ptr().add(first), 4 * (count - first))
                        };
                    }
                    // SAFETY: the sources are cut to `count` elements, and `COUNT` is a whole number of vectors that
                    // holds them.
                    unsafe { isa.store(self.$array.as_mut_ptr().add(first), $value) };
                }
            };
        }
        if R::SUMS == Sums::Floats {
            if channels.is_some() {
                // Adding -0 changes nothing, not even the sign of a zero, so storing raw sums gives the same bits.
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
