//! 512-bit vectors: the AVX-512 of Skylake, VNNI and VBMI.

use super::avx2::Avx2;
use super::{Arithmetic, ByteDot, Isa, MAX_LANES, features, intrinsics};
use std::arch::x86_64::*;

#[rustfmt::skip]
features!(plain, is_x86_feature_detected, "avx2", "fma", "f16c", "bmi1", "bmi2", "popcnt", "avx512f", "avx512bw", "avx512dq", "avx512vl");
#[rustfmt::skip]
features!(vnni, is_x86_feature_detected, "avx2", "fma", "f16c", "bmi1", "bmi2", "popcnt", "avx512f", "avx512bw", "avx512dq", "avx512vl", "avx512vnni");
#[rustfmt::skip]
features!(vbmi, is_x86_feature_detected, "avx2", "fma", "f16c", "bmi1", "bmi2", "popcnt", "avx512f", "avx512bw", "avx512dq", "avx512vl", "avx512vnni", "avx512vbmi");

/// `VBMI` comes with `VNNI`, and only widens the window of bytes.
#[derive(Clone, Copy)]
pub struct Avx512<const VNNI: bool, const VBMI: bool = false>(());

use _mm512_castps_si512 as bits;
use _mm512_castsi512_ps as floats;
use _mm512_castsi512_si128 as low_block;
use _mm512_castsi512_si256 as low_half;
type V = __m512i;

/// Makes the compiler forget how a vector was computed. It would turn one shuffle of a broadcast into two, or reorder a
/// chain of additions.
#[inline]
#[target_feature(enable = "avx512f")]
fn opaque(mut vector: V) -> V {
    // SAFETY: no instruction is emitted.
    unsafe { std::arch::asm!("/* {0} */", inout(zmm_reg) vector, options(pure, nomem, nostack, preserves_flags)) };
    vector
}

#[inline]
#[target_feature(enable = "avx512f")]
fn pinned(mut vector: V) -> V {
    // SAFETY: no instruction is emitted.
    unsafe { std::arch::asm!("/* {0} */", inout(zmm_reg) vector, options(nomem, nostack, preserves_flags)) };
    vector
}

impl<const VNNI: bool, const VBMI: bool> Isa for Avx512<VNNI, VBMI> {
    type Vector = V;
    type Base = Avx512<false>;
    type Narrow = Avx2<false>;
    const FAMILY: super::Family = super::Family::Avx512;
    const LANES: usize = 16;
    const REGISTERS: usize = 32;
    const BYTE_DOT: ByteDot = if VNNI { ByteDot::UnsignedBySigned } else { ByteDot::None };
    const TABLE_BYTES: usize = 512;
    const BYTE_WINDOW: usize = if VBMI { 64 } else { 16 };
    const FLOAT_WINDOW: usize = 16;
    const PAIRS_SATURATE: bool = !VNNI;

    fn is_detected() -> bool {
        if VBMI {
            vbmi::detect()
        } else if VNNI {
            vnni::detect()
        } else {
            plain::detect()
        }
    }

    #[inline(always)]
    unsafe fn assume() -> Self {
        Self(())
    }

    #[inline(always)]
    unsafe fn splat_four(self, from: *const u8) -> [V; 4] {
        // SAFETY: the load is of the four KR groups, and the token proves the features.
        unsafe {
            let k_groups = opaque(_mm512_broadcast_i32x4(_mm_loadu_si128(from.cast())));
            [
                _mm512_shuffle_epi32::<0>(k_groups),
                _mm512_shuffle_epi32::<0x55>(k_groups),
                _mm512_shuffle_epi32::<0xAA>(k_groups),
                _mm512_shuffle_epi32::<0xFF>(k_groups),
            ]
        }
    }

    #[inline(always)]
    fn enter<R>(self, body: impl FnOnce() -> R) -> R {
        // SAFETY: the token proves the features.
        unsafe {
            if VBMI {
                vbmi::enter(body)
            } else if VNNI {
                vnni::enter(body)
            } else {
                plain::enter(body)
            }
        }
    }

    intrinsics! {
        fn splat(bits: u32) -> V = _mm512_set1_epi32(bits as i32);
        fn splat_u16(half: u16) -> V = _mm512_set1_epi16(half as i16);
        fn and(a: V, b: V) -> V = _mm512_and_si512(a, b);
        fn or(a: V, b: V) -> V = _mm512_or_si512(a, b);
        fn pin(a: V) -> V = pinned(a);
        fn xor(a: V, b: V) -> V = _mm512_xor_si512(a, b);
        fn add_i16(a: V, b: V) -> V = _mm512_add_epi16(a, b);
        fn mul_i16(a: V, b: V) -> V = _mm512_mullo_epi16(a, b);
        fn add_i32(a: V, b: V) -> V = _mm512_add_epi32(a, b);
        fn mul_i32(a: V, b: V) -> V = _mm512_mullo_epi32(a, b);
        fn min_i32(a: V, b: V) -> V = _mm512_min_epi32(a, b);
        fn max_i32(a: V, b: V) -> V = _mm512_max_epi32(a, b);
        fn at_least_u16(a: V, limit: u16) -> u32 = _mm512_cmpge_epu16_mask(a, _mm512_set1_epi16(limit as i16));
        fn shift_left_i32(a: V, count: u32) -> V = _mm512_sllv_epi32(a, _mm512_set1_epi32(count as i32));
        fn shift_right_i32(a: V, count: u32) -> V = _mm512_srav_epi32(a, _mm512_set1_epi32(count as i32));
        fn dot_pairs(sum: V, a: V, b: V) -> V =
            if VNNI { _mm512_dpwssd_epi32(sum, a, b) } else { _mm512_add_epi32(sum, _mm512_madd_epi16(a, b)) };
        fn dot_quads(sum: V, a: V, b: V) -> V = if VNNI { _mm512_dpbusd_epi32(sum, a, b) } else { unreachable!() };
        fn dot_bytes(sum: V, a: V, b: V) -> V = match VNNI {
            true => _mm512_dpbusd_epi32(sum, a, b),
            false => opaque(_mm512_add_epi32(sum, _mm512_madd_epi16(_mm512_maddubs_epi16(a, b), _mm512_set1_epi16(1)))),
        };

        fn div_f32(a: V, b: V) -> V = bits(_mm512_div_ps(floats(a), floats(b)));
        fn add_f32(a: V, b: V) -> V = bits(_mm512_add_ps(floats(a), floats(b)));
        fn mul_f32(a: V, b: V) -> V = bits(_mm512_mul_ps(floats(a), floats(b)));
        fn mul_add_f32(sum: V, a: V, b: V) -> V = bits(_mm512_fmadd_ps(floats(a), floats(b), floats(sum)));
        fn max_f32(a: V, b: V) -> V = bits(_mm512_max_ps(floats(a), floats(b)));
        fn clamp_f32(a: V, low: V, high: V) -> V = bits(_mm512_min_ps(floats(high), _mm512_max_ps(floats(low), floats(a))));
        fn replace_nan(a: V, with: V) -> V =
            _mm512_mask_mov_epi32(a, _mm512_cmp_ps_mask::<_CMP_UNORD_Q>(floats(a), floats(a)), with);
        fn i32_to_f32(a: V) -> V = bits(_mm512_cvtepi32_ps(a));
        fn round_to_i32(a: V) -> V = _mm512_cvtps_epi32(floats(a));
        fn truncate_to_i32(a: V) -> V = _mm512_cvttps_epi32(floats(a));
        fn saturate_to_i32(a: V) -> V = _mm512_mask_mov_epi32(
            _mm512_maskz_cvttps_epi32(_mm512_cmp_ps_mask::<_CMP_ORD_Q>(floats(a), floats(a)), floats(a)),
            _mm512_cmp_ps_mask::<_CMP_GE_OQ>(floats(a), _mm512_set1_ps(2_147_483_648.0)),
            _mm512_set1_epi32(i32::MAX),
        );

        fn widen_bytes_to_i16<const SIGNED: bool>(a: V) -> V =
            if SIGNED { _mm512_cvtepi8_epi16(low_half(a)) } else { _mm512_cvtepu8_epi16(low_half(a)) };
        fn widen_bytes_to_i32<const SIGNED: bool>(a: V) -> V =
            if SIGNED { _mm512_cvtepi8_epi32(low_block(a)) } else { _mm512_cvtepu8_epi32(low_block(a)) };
        fn widen_bf16(a: V) -> V = _mm512_slli_epi32::<16>(_mm512_cvtepu16_epi32(low_half(a)));
        fn widen_f16(a: V) -> V = bits(_mm512_cvtph_ps(low_half(a)));
        fn narrow_to_bf16(a: V) -> V = _mm512_zextsi256_si512(_mm512_cvtepi32_epi16(_mm512_srli_epi32::<16>(a)));
        fn narrow_to_u8(v: [V; 4]) -> V =
            Self(()).spread(_mm512_packus_epi16(_mm512_packs_epi32(v[0], v[1]), _mm512_packs_epi32(v[2], v[3])), 4);
        fn even_elements<const SIZE: usize>(a: V, b: V) -> V = if SIZE == 1 {
            let low_bytes = _mm512_set1_epi16(0xFF);
            let packed = _mm512_packus_epi16(_mm512_and_si512(a, low_bytes), _mm512_and_si512(b, low_bytes));
            _mm512_permutexvar_epi64(_mm512_setr_epi64(0, 2, 4, 6, 1, 3, 5, 7), packed)
        } else {
            _mm512_permutex2var_epi32(a, _mm512_setr_epi32(0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30), b)
        };

        fn zip<const SIZE: usize>(a: V, b: V) -> [V; 2] = match SIZE {
            1 => [_mm512_unpacklo_epi8(a, b), _mm512_unpackhi_epi8(a, b)],
            _ => [_mm512_unpacklo_epi16(a, b), _mm512_unpackhi_epi16(a, b)],
        };
        fn spread(a: V, parts: usize) -> V = match parts {
            2 => _mm512_permutexvar_epi64(_mm512_setr_epi64(0, 4, 1, 5, 2, 6, 3, 7), a),
            _ => _mm512_permutexvar_epi32(_mm512_setr_epi32(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15), a),
        };
        fn pick_bytes(a: V, lanes: V, bytes: V) -> V = _mm512_shuffle_epi8(_mm512_permutexvar_epi32(lanes, a), bytes);
        fn transpose(square: &mut [V; MAX_LANES]) -> () = {
            let mut bands = [[_mm512_setzero_si512(); 4]; 4];
            for band in 0..4 {
                let row = 4 * band;
                bands[band] = transpose_blocks([square[row], square[row + 1], square[row + 2], square[row + 3]]);
            }
            for column in 0..4 {
                let [top_even, top_odd] = unzip_blocks(bands[0][column], bands[1][column]);
                let [bottom_even, bottom_odd] = unzip_blocks(bands[2][column], bands[3][column]);
                [square[column], square[column + 8]] = unzip_blocks(top_even, bottom_even);
                [square[column + 4], square[column + 12]] = unzip_blocks(top_odd, bottom_odd);
            }
        };
    }

    #[inline(always)]
    fn sum_lanes<A: Arithmetic>(self, vectors: [V; 4]) -> [u32; 4] {
        // SAFETY: the token proves AVX-512, and a block is four lanes.
        unsafe {
            let [a, b, c, d] = transpose_blocks(vectors);
            let blocks = A::add(self, A::add(self, a, b), A::add(self, c, d));
            let halves = A::add(self, blocks, _mm512_shuffle_i32x4::<0b01_00_11_10>(blocks, blocks));
            std::mem::transmute(low_block(A::add(self, halves, _mm512_shuffle_i32x4::<0b10_11_00_01>(halves, halves))))
        }
    }

    // Byte permutes need VBMI, so this looks up pairs of bytes, and moves each weight under the one that it meets.
    #[inline(always)]
    unsafe fn dot_looked_up(self, sum: V, table: *const u8, positions: V, weights: V) -> V {
        // SAFETY: the token proves AVX-512, and the caller vouches for the table.
        unsafe {
            let (pair, mut quarters) = (_mm512_srli_epi16::<1>(positions), [self.zero(); 4]);
            for quarter in 0..4 {
                let from = table.add(128 * quarter);
                quarters[quarter] = _mm512_permutex2var_epi16(self.load(from), pair, self.load(from.add(64)));
            }
            let odd_quarter = _mm512_test_epi16_mask(positions, self.splat_u16(128));
            let pairs = _mm512_mask_blend_epi16(
                _mm512_test_epi16_mask(positions, self.splat_u16(256)),
                _mm512_mask_blend_epi16(odd_quarter, quarters[0], quarters[1]),
                _mm512_mask_blend_epi16(odd_quarter, quarters[2], quarters[3]),
            );
            let odd = _mm512_test_epi16_mask(positions, self.splat_u16(1));
            let weights = _mm512_mask_slli_epi16::<8>(weights, odd, weights);
            if VNNI {
                return self.dot_quads(sum, pairs, weights);
            }
            // One product of each pair is zero, so their sum cannot saturate.
            self.dot_pairs(sum, _mm512_maddubs_epi16(pairs, weights), self.splat_u16(1))
        }
    }

    #[inline(always)]
    unsafe fn dot_quants<const INDEX: i32>(self, sum: V, quants: V, k_groups: *const u8) -> V {
        // SAFETY: the token proves the instructions, and the four KR groups are readable.
        unsafe {
            let inputs = self.splat_kr_group::<INDEX>(k_groups);
            if VNNI {
                self.dot_bytes(sum, quants, inputs)
            } else {
                _mm512_add_epi16(sum, _mm512_maddubs_epi16(quants, inputs))
            }
        }
    }

    #[inline(always)]
    unsafe fn look_up_bytes(self, window: *const u8, indices: V) -> V {
        // SAFETY: the token proves the features, and the load is of the window.
        unsafe {
            match VBMI {
                true => _mm512_permutexvar_epi8(indices, self.load(window)),
                false => _mm512_shuffle_epi8(_mm512_broadcast_i32x4(_mm_loadu_si128(window.cast())), indices),
            }
        }
    }

    #[inline(always)]
    unsafe fn look_up_floats(self, window: *const u8, indices: V) -> V {
        // SAFETY: the token proves the features, and the load is of the window.
        unsafe { _mm512_permutexvar_epi32(indices, self.load(window)) }
    }

    #[inline(always)]
    unsafe fn load_part(self, from: *const u8, parts: usize) -> V {
        // SAFETY: the token proves AVX-512, and the caller vouches for 32 or 16 bytes.
        unsafe {
            match parts {
                2 => _mm512_castsi256_si512(_mm256_loadu_si256(from.cast())),
                _ => _mm512_castsi128_si512(_mm_loadu_si128(from.cast())),
            }
        }
    }

    #[inline(always)]
    unsafe fn load_partial(self, from: *const u8, bytes: usize) -> V {
        // SAFETY: the token proves AVX-512, and masked-off bytes are not touched.
        unsafe { _mm512_maskz_loadu_epi8(_bzhi_u64(!0, bytes as u32), from.cast()) }
    }

    #[inline(always)]
    unsafe fn store_partial(self, to: *mut u8, vector: V, bytes: usize) {
        // SAFETY: the token proves AVX-512, and masked-off bytes are not touched.
        unsafe { _mm512_mask_storeu_epi8(to.cast(), _bzhi_u64(!0, bytes as u32), vector) }
    }

    // Compresses in registers: the form that writes to memory is microcoded on Zen 4. Merging into the source avoids a
    // false dependency on the destination there.
    #[inline(always)]
    unsafe fn store_nonzero(self, vector: V, first_index: V, values: *mut f32, indices: *mut u16) -> usize {
        // SAFETY: the token proves AVX-512, and the caller vouches for 16 elements of each array.
        unsafe {
            let kept = _mm512_test_epi32_mask(vector, self.splat(0x7FFF_FFFF));
            let lanes = _mm512_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15);
            let lanes = _mm512_cvtepi32_epi16(_mm512_mask_compress_epi32(lanes, kept, lanes));
            self.store(values, _mm512_mask_compress_epi32(vector, kept, vector));
            _mm256_storeu_si256(indices.cast(), _mm256_add_epi16(lanes, low_half(first_index)));
            kept.count_ones() as usize
        }
    }
}

/// Transposes the 4 x 4 lanes in each block.
///
/// # Safety
/// The CPU has AVX-512.
#[inline(always)]
unsafe fn transpose_blocks([a, b, c, d]: [V; 4]) -> [V; 4] {
    // SAFETY: these instructions are AVX-512's, and touch no memory.
    unsafe {
        let low = [_mm512_unpacklo_epi32(a, b), _mm512_unpacklo_epi32(c, d)];
        let high = [_mm512_unpackhi_epi32(a, b), _mm512_unpackhi_epi32(c, d)];
        [
            _mm512_unpacklo_epi64(low[0], low[1]),
            _mm512_unpackhi_epi64(low[0], low[1]),
            _mm512_unpacklo_epi64(high[0], high[1]),
            _mm512_unpackhi_epi64(high[0], high[1]),
        ]
    }
}

/// The even-numbered blocks of `a` and `b`, and the odd-numbered ones.
///
/// # Safety
/// The CPU has AVX-512.
#[inline(always)]
unsafe fn unzip_blocks(a: V, b: V) -> [V; 2] {
    // SAFETY: these instructions are AVX-512's, and touch no memory.
    unsafe { [_mm512_shuffle_i32x4::<0b10_00_10_00>(a, b), _mm512_shuffle_i32x4::<0b11_01_11_01>(a, b)] }
}
