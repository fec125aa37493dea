//! The dense micro-kernel's inner loop. NEON multiplies by any element of a register, so one load serves four KR groups
//! of a left row. The largest accumulator tile fills the registers: 24 of sums, one for each of 6 rows, and 2 of the
//! right operand at a time.

use super::instructions::{load_even_and_odd, sdot_lane, smlal_high_lane, smlal_lane, sudot_lane, usdot_lane, usmmla};
use super::{DOTPROD, I8MM, Neon, Register, V, zip_halves, zip_lanes};
use crate::isa::{Arithmetic, Isa};
use std::arch::aarch64::*;

impl<const LEVEL: u8> Neon<LEVEL> {
    /// # Safety
    /// As for [`Isa::multiply_rows`].
    #[inline(always)]
    pub(super) unsafe fn multiply_by_elements<A: Arithmetic, const ROWS: usize, const VECTORS: usize>(
        self,
        sums: &mut [[V; VECTORS]; ROWS],
        rows: [*const u8; ROWS],
        (right, stride): (*const u8, usize),
        k_groups: usize,
    ) -> usize {
        for step in 0..k_groups / 4 {
            // SAFETY: these four KR groups are below `k_groups`, so the rows and `right` have them.
            unsafe {
                let mut left = [self.zero(); ROWS];
                for row in 0..ROWS {
                    left[row] = self.load(rows[row].add(16 * step));
                }
                let right = right.add(4 * step * stride);
                self.add_k_group::<A, ROWS, VECTORS, 0, 0, 1>(sums, &left, right);
                self.add_k_group::<A, ROWS, VECTORS, 1, 2, 3>(sums, &left, right.add(stride));
                self.add_k_group::<A, ROWS, VECTORS, 2, 4, 5>(sums, &left, right.add(2 * stride));
                self.add_k_group::<A, ROWS, VECTORS, 3, 6, 7>(sums, &left, right.add(3 * stride));
            }
        }
        k_groups / 4 * 4
    }

    /// Adds the vectors at `right` times the KR group `INDEX` of each row, whose two i16 are `EVEN` and `ODD`.
    ///
    /// # Safety
    /// The vectors are readable, and `A` is an arithmetic of this level.
    #[inline(always)]
    unsafe fn add_k_group<
        A: Arithmetic,
        const ROWS: usize,
        const VECTORS: usize,
        const INDEX: i32,
        const EVEN: i32,
        const ODD: i32,
    >(
        self,
        sums: &mut [[V; VECTORS]; ROWS],
        left: &[V; ROWS],
        right: *const u8,
    ) {
        // SAFETY: only the `VECTORS` vectors are read, and the token proves the instructions.
        unsafe {
            if A::KR == 2 {
                // The compiler would not unroll a loop of this much assembly, and the sums would stay in memory.
                assert!(VECTORS <= 4);
                add_pairs::<ROWS, VECTORS, EVEN, ODD>(sums, left, right, 0);
                add_pairs::<ROWS, VECTORS, EVEN, ODD>(sums, left, right, 2);
                return;
            }
            for vector in 0..VECTORS {
                let weights = self.load(right.add(16 * vector));
                for row in 0..ROWS {
                    let (sum, left) = (sums[row][vector], left[row]);
                    sums[row][vector] = match LEVEL {
                        _ if A::FLOAT => vfmaq_laneq_f32::<INDEX>(sum.cast(), weights.cast(), left.cast()).cast(),
                        DOTPROD => sdot_lane::<INDEX>(sum, weights, left),
                        I8MM if A::LEFT_UNSIGNED => sudot_lane::<INDEX>(sum, weights, left),
                        I8MM => usdot_lane::<INDEX>(sum, weights, left),
                        _ => unreachable!(),
                    };
                }
            }
        }
    }

    /// `usmmla` multiplies two rows by two columns, each two KR groups deep. During the loop, each vector of sums is
    /// such a square, with the unsigned operand's index first.
    ///
    /// # Safety
    /// As for [`Isa::multiply_rows`]. The level is `I8MM`, KR groups hold bytes, and `ROWS` is even.
    #[inline(always)]
    pub(super) unsafe fn multiply_by_mmla<A: Arithmetic, const ROWS: usize, const VECTORS: usize>(
        self,
        sums: &mut [[V; VECTORS]; ROWS],
        rows: [*const u8; ROWS],
        (right, stride): (*const u8, usize),
        k_groups: usize,
    ) -> usize {
        // SAFETY: each two KR groups are below `k_groups`, so the rows and `right` have them.
        unsafe {
            for pair in 0..ROWS / 2 {
                for vector in 0..VECTORS {
                    let (top, bottom) = (sums[2 * pair][vector], sums[2 * pair + 1][vector]);
                    [sums[2 * pair][vector], sums[2 * pair + 1][vector]] =
                        if A::LEFT_UNSIGNED { zip_halves(top, bottom) } else { zip_lanes(top, bottom) };
                }
            }
            for step in 0..k_groups / 2 {
                let mut left = [self.zero(); ROWS];
                for pair in 0..ROWS / 2 {
                    let (top, bottom) = (rows[2 * pair].add(8 * step), rows[2 * pair + 1].add(8 * step));
                    left[pair] = vcombine_u8(vld1_u8(top), vld1_u8(bottom)).cast();
                }
                for vector in 0..VECTORS {
                    let from = right.add(2 * step * stride + 16 * vector);
                    let columns = zip_lanes(self.load(from), self.load(from.add(stride)));
                    for row in 0..ROWS {
                        let (sum, left, columns) = (sums[row][vector], left[row / 2], columns[row % 2]);
                        sums[row][vector] =
                            if A::LEFT_UNSIGNED { usmmla(sum, left, columns) } else { usmmla(sum, columns, left) };
                    }
                }
            }
            for pair in 0..ROWS / 2 {
                for vector in 0..VECTORS {
                    let (first, second) = (sums[2 * pair][vector], sums[2 * pair + 1][vector]);
                    [sums[2 * pair][vector], sums[2 * pair + 1][vector]] = if A::LEFT_UNSIGNED {
                        zip_halves(first, second)
                    } else {
                        [vuzp1q_s32(first, second), vuzp2q_s32(first, second)]
                    };
                }
            }
        }
        k_groups / 2 * 2
    }
}

/// `add_k_group` for KR groups of two i16, on those of the vectors `first` and `first + 1` that exist.
///
/// # Safety
/// The vectors are readable, and the CPU has NEON.
#[inline(always)]
unsafe fn add_pairs<const ROWS: usize, const VECTORS: usize, const EVEN: i32, const ODD: i32>(
    sums: &mut [[V; VECTORS]; ROWS],
    left: &[V; ROWS],
    right: *const u8,
    first: usize,
) {
    // SAFETY: each branch reads only vectors below `VECTORS`.
    unsafe {
        if first + 1 < VECTORS {
            let [even, odd] = load_even_and_odd(right.add(16 * first));
            for row in 0..ROWS {
                sums[row][first] = smlal_lane::<EVEN>(sums[row][first], even, left[row]);
                sums[row][first + 1] = smlal_high_lane::<EVEN>(sums[row][first + 1], even, left[row]);
            }
            for row in 0..ROWS {
                sums[row][first] = smlal_lane::<ODD>(sums[row][first], odd, left[row]);
                sums[row][first + 1] = smlal_high_lane::<ODD>(sums[row][first + 1], odd, left[row]);
            }
        } else if first < VECTORS {
            let int16x4x2_t(even, odd) = vld2_s16(right.add(16 * first).cast());
            for row in 0..ROWS {
                let sum = vmlal_laneq_s16::<EVEN>(sums[row][first], even, left[row].cast());
                sums[row][first] = vmlal_laneq_s16::<ODD>(sum, odd, left[row].cast());
            }
        }
    }
}
