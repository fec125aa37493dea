//! The fused epilogue, which a micro-kernel applies to its registers. It gives the same bits as the separate one.

use super::steps::{AddResidual, Blend, Scale, Step, Sum, Terms};
use super::terms::{AxisTerms, TERM_COLUMNS};
use super::{Activation, Compensation, Epilogue, MOST_TILE_ROWS, Output, PostOps};
use crate::isa::{Isa, kernel};
use crate::view::{MatrixMut, Unaligned};
use std::mem::MaybeUninit;

/// The most rows and columns of a [`Fused`].
pub const FUSED_SIZES: [usize; 2] = [MOST_TILE_ROWS, TERM_COLUMNS];

/// Room for the terms of a [`Fused`].
pub(super) struct FusedTerms {
    rows: AxisTerms<MOST_TILE_ROWS>,
    columns: AxisTerms<TERM_COLUMNS>,
    /// The float bias of a dynamically quantized layer, which is added after scaling.
    dynamic_bias: [MaybeUninit<u32>; TERM_COLUMNS],
}

impl FusedTerms {
    pub const EMPTY: Self =
        FusedTerms { rows: AxisTerms::EMPTY, columns: AxisTerms::EMPTY, dynamic_bias: [MaybeUninit::uninit(); _] };
}

/// A block of the output, with all that a micro-kernel needs to finish its sums.
pub struct Fused<'a> {
    terms: &'a FusedTerms,
    post_ops: &'a PostOps,
    to: *mut u8,
    stride: usize,
    pub sizes: [usize; 2],
    is_float: bool,
    in_rows: bool,
    /// Whether the rows' and the columns' addends are filled.
    has_addends: [bool; 2],
    has_factors: bool,
    is_dynamic: bool,
}

impl Output<'_> {
    /// Whether a micro-kernel can apply this epilogue. `has_zero_points` says that the weights have one for each
    /// channel.
    #[inline(always)]
    pub(super) fn can_fuse(&self, has_zero_points: bool) -> bool {
        let Epilogue { post_ops, in_rows, dynamic, .. } = self.epilogue;
        let suits = match *post_ops {
            PostOps::F32(Blend { alpha, beta }, _) => alpha == 1.0 && (beta == 0.0 || beta == 1.0),
            PostOps::Sum(Sum { accumulate, .. }) => !accumulate,
            PostOps::Shift(_) | PostOps::Scaled(..) => true,
            PostOps::Quantized(activation, _) => activation.is_clamp() && self.matrix.element.size() == 1,
            PostOps::Bf16(_) => false,
        };
        suits && self.matrix.row_major && !(dynamic.is_some() && (in_rows || has_zero_points))
    }

    /// The smooth activation, if there is one. A [`Fused`] leaves it for a separate pass.
    #[inline(always)]
    pub(super) fn activation(&self) -> Option<Activation> {
        let (PostOps::F32(_, activation) | PostOps::Scaled(_, activation)) = *self.epilogue.post_ops else {
            return None;
        };
        (!activation.is_clamp()).then_some(activation)
    }
}

/// Computes the terms of an output that `can_fuse`, for sums of `k` products.
#[inline(always)]
pub(super) fn fuse<'a, S: Isa>(
    isa: S,
    ([rows, columns], k): (&[Compensation; 2], usize),
    output: &'a mut Output,
    terms: &'a mut FusedTerms,
) -> Fused<'a> {
    let has_factors = !rows.zero_points.is_empty() || !columns.zero_points.is_empty();
    assert!(output.can_fuse(has_factors));
    let Output { matrix, epilogue } = output;
    let (sizes @ [height, width], Epilogue { post_ops, in_rows, dynamic, .. }) =
        ([matrix.rows, matrix.columns], *epilogue);
    assert!(
        matrix.element.size() == if matches!(post_ops, PostOps::Shift(_) | PostOps::Quantized(..)) { 1 } else { 4 }
    );
    let is_float = matches!(post_ops, PostOps::F32(..)) && dynamic.is_none();
    let (epilogue, room) = (&*epilogue, &mut *terms);
    kernel!(isa, {
        let integers = Epilogue { bias: if dynamic.is_some() { &[] } else { epilogue.bias }, ..*epilogue };
        let (of_rows, of_columns) = (in_rows.then_some(&integers), (!in_rows).then_some(&integers));
        if is_float {
            room.rows.fill::<S, Blend>(isa, (rows, columns, height), of_rows, (k, false), true);
            room.columns.fill::<S, Blend>(isa, (columns, rows, width), of_columns, (k, false), false);
        } else {
            room.rows.fill::<S, Scale>(isa, (rows, columns, height), of_rows, (k, false), true);
            room.columns.fill::<S, Scale>(isa, (columns, rows, width), of_columns, (k, false), false);
        }
        let Some((dynamic, [first_row, channel])) = dynamic else { return };
        for row in 0..height {
            let (zero_point, scale) = dynamic.of_row(first_row as usize + row);
            room.rows.factor[row].write(zero_point.wrapping_neg() as u32);
            room.rows.channel[row].write(scale.to_bits());
        }
        let totals = &dynamic.totals[channel as usize..][..width];
        copy_in_vectors(isa, Unaligned::slice(totals), &mut room.columns.factor);
        if epilogue.bias.is_empty() {
            room.dynamic_bias[..width.next_multiple_of(S::LANES)].fill(MaybeUninit::new((-0f32).to_bits()));
        } else {
            copy_in_vectors(isa, &epilogue.bias[..width], &mut room.dynamic_bias);
        }
    });
    let has_bias = !epilogue.bias.is_empty() && dynamic.is_none();
    let has_addends = [columns.has_offsets() || has_bias && in_rows, rows.has_offsets() || has_bias && !in_rows];
    let (to, stride, is_dynamic) = (matrix.as_mut_ptr(), matrix.stride, dynamic.is_some());
    Fused {
        terms,
        post_ops,
        to,
        stride,
        sizes,
        is_float,
        in_rows,
        has_addends,
        has_factors: has_factors || is_dynamic,
        is_dynamic,
    }
}

#[inline(always)]
fn copy_in_vectors<S: Isa>(isa: S, from: &[Unaligned<u32>], to: &mut [MaybeUninit<u32>; TERM_COLUMNS]) {
    assert!(from.len() <= TERM_COLUMNS);
    for first in (0..from.len()).step_by(S::LANES) {
        // SAFETY: the load ends with the source, and the room is a whole number of vectors.
        unsafe {
            isa.store(to.as_mut_ptr().add(first), isa.load_up_to(from.as_ptr().add(first), 4 * (from.len() - first)))
        };
    }
}

/// Applies a smooth activation to a row-major f32 matrix.
pub fn activate_in_place<S: Isa>(isa: S, activation: Activation, matrix: &mut MatrixMut) {
    assert!(matrix.row_major && matrix.element.size() == 4);
    let at = (matrix.as_mut_ptr(), matrix.stride);
    // SAFETY: both are the matrix.
    unsafe { super::activations::activate(isa, activation, [matrix.rows, matrix.columns], at, at) }
}

impl Fused<'_> {
    pub fn is_float(&self) -> bool {
        self.is_float
    }

    /// Applies the epilogue to a micro-kernel's accumulators, and stores them. `corner` is their first row and column.
    ///
    /// # Safety
    /// `is_float` equals [`Fused::is_float`]. The block has these rows, and at least one column of each vector. The
    /// corner starts a vector, and the ISA that computed the terms has vectors at least as long.
    #[inline(always)]
    pub unsafe fn write<S: Isa, const ROWS: usize, const VECTORS: usize>(
        &self,
        isa: S,
        (sums, is_float): ([[S::Vector; VECTORS]; ROWS], bool),
        corner: (usize, usize),
    ) {
        const { assert!(size_of::<S::Vector>() == size_of::<<S::Base as Isa>::Vector>()) };
        let (isa, sums) = (isa.base(), (&raw const sums).cast());
        // SAFETY: the contract is the same, and the base ISA has the same vectors.
        unsafe {
            match is_float {
                true => self.write_outlined::<_, ROWS, VECTORS, true>(isa, sums, corner),
                false => self.write_outlined::<_, ROWS, VECTORS, false>(isa, sums, corner),
            }
        }
    }

    /// All micro-kernels of one shape share this function. Passing the sums through the stack costs little, and saves
    /// compiling a copy for each.
    ///
    /// # Safety
    /// As for `write`, and the sums are readable.
    #[inline(always)]
    unsafe fn write_outlined<S: Isa, const ROWS: usize, const VECTORS: usize, const FLOAT: bool>(
        &self,
        isa: S,
        sums: *const [[S::Vector; VECTORS]; ROWS],
        corner: (usize, usize),
    ) {
        // SAFETY: the contract is the same.
        kernel!(isa, unsafe { self.write_inline::<S, ROWS, VECTORS>(isa, (sums.read(), FLOAT), corner) })
    }

    /// The same as `write`, for a micro-kernel whose K is so short that it would notice a call.
    ///
    /// # Safety
    /// As for `write`.
    #[inline(always)]
    pub unsafe fn write_inline<S: Isa, const ROWS: usize, const VECTORS: usize>(
        &self,
        isa: S,
        (mut sums, is_float): ([[S::Vector; VECTORS]; ROWS], bool),
        (top, left): (usize, usize),
    ) {
        let (FusedTerms { rows, columns, dynamic_bias }, none) = (self.terms, &Terms { channels: &[], old: &[] });
        let count = (self.sizes[1] - left).min(VECTORS * S::LANES);
        macro_rules! each_sum {
            (|$row:ident, $vector:ident, $sum:ident| $value:expr) => {
                for $row in 0..ROWS {
                    for $vector in 0..VECTORS {
                        let $sum = sums[$row][$vector];
                        sums[$row][$vector] = $value;
                    }
                }
            };
        }
        macro_rules! row_term {
            ($array:expr, $row:ident) => {
                isa.splat($array.get_unchecked(top + $row).assume_init())
            };
        }
        macro_rules! column_term {
            ($array:expr, $vector:ident) => {
                isa.load($array.as_ptr().add(left + $vector * S::LANES))
            };
        }
        macro_rules! with_channel {
            ($operation:ident) => {
                if self.in_rows {
                    each_sum!(|row, _vector, sum| isa.$operation(sum, row_term!(rows.channel, row)));
                } else {
                    each_sum!(|_row, vector, sum| isa.$operation(sum, column_term!(columns.channel, vector)));
                }
            };
        }
        // SAFETY: `fuse` checked the size of an element, and filled whole vectors of the terms that the flags and the
        // chain use. No more than `count` outputs are touched in each row.
        unsafe {
            let (to, stride) = (self.to.add(top * self.stride), self.stride);
            let address = |row: usize, vector: usize| to.add(row * stride + 4 * (left + vector * S::LANES));
            let last_bytes = 4 * (count - (VECTORS - 1) * S::LANES);
            let (has_residual, activation) = match *self.post_ops {
                PostOps::F32(Blend { beta, .. }, activation) => (beta != 0.0, activation),
                PostOps::Scaled(AddResidual(has_residual), activation) => (has_residual, activation),
                PostOps::Quantized(activation, _) => (false, activation),
                _ => (false, Activation::None),
            };
            if is_float {
                with_channel!(add_f32);
            } else {
                if self.has_addends[0] {
                    each_sum!(|row, _vector, sum| isa.add_i32(sum, row_term!(rows.addend, row)));
                }
                if self.has_addends[1] {
                    each_sum!(|_row, vector, sum| isa.add_i32(sum, column_term!(columns.addend, vector)));
                }
                if self.has_factors {
                    each_sum!(|row, vector, sum| {
                        isa.add_i32(sum, isa.mul_i32(row_term!(rows.factor, row), column_term!(columns.factor, vector)))
                    });
                }
                if let PostOps::Sum(Sum { low, .. }) = *self.post_ops {
                    each_sum!(|_row, _vector, sum| isa.max_i32(sum, isa.splat(low as u32)));
                } else if !matches!(self.post_ops, PostOps::Shift(_)) {
                    each_sum!(|_row, _vector, sum| isa.i32_to_f32(sum));
                    with_channel!(mul_f32);
                }
                if self.is_dynamic {
                    each_sum!(|row, vector, sum| {
                        isa.add_f32(isa.mul_f32(sum, row_term!(rows.channel, row)), column_term!(dynamic_bias, vector))
                    });
                }
            }
            if has_residual {
                each_sum!(|row, vector, sum| {
                    let bytes = if vector + 1 < VECTORS { S::BYTES } else { last_bytes };
                    isa.add_f32(sum, isa.load_up_to(address(row, vector), bytes))
                });
            }
            activation.apply(isa, sums.as_flattened_mut(), none);
            let flip = match self.post_ops {
                PostOps::Shift(shift) if !is_float => {
                    shift.apply(isa, sums.as_flattened_mut(), none);
                    shift.flip()
                }
                PostOps::Quantized(_, quantize) if !is_float => {
                    quantize.apply(isa, sums.as_flattened_mut(), none);
                    quantize.flip()
                }
                _ => {
                    for row in 0..ROWS {
                        for vector in 0..VECTORS {
                            let bytes = if vector + 1 < VECTORS { S::BYTES } else { last_bytes };
                            isa.store_up_to(address(row, vector), sums[row][vector], bytes);
                        }
                    }
                    return;
                }
            };
            for row in 0..ROWS {
                // Four vectors of sums make one of bytes.
                const { assert!(VECTORS <= 4 || VECTORS == 8) };
                let sums = &sums[row];
                let to = to.add(row * stride + left);
                let bytes = isa.narrow_to_u8([sums[0], sums[1 % VECTORS], sums[2 % VECTORS], sums[3 % VECTORS]]);
                isa.store_up_to(to, isa.xor(bytes, isa.splat(flip)), count);
                if const { VECTORS == 8 } {
                    let bytes =
                        isa.narrow_to_u8([sums[4 % VECTORS], sums[5 % VECTORS], sums[6 % VECTORS], sums[7 % VECTORS]]);
                    isa.store_up_to(to.add(S::BYTES), isa.xor(bytes, isa.splat(flip)), count - S::BYTES);
                }
            }
        }
    }
}
