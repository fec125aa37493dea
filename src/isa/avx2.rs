//! 256-bit vectors: AVX2 with FMA, and AVX-VNNI.

use super::{Arithmetic, ByteDot, Isa, MAX_LANES, features, intrinsics};
use std::arch::x86_64::*;

features!(plain, is_x86_feature_detected, "avx2", "fma", "f16c", "bmi1", "bmi2", "popcnt");
features!(vnni, is_x86_feature_detected, "avx2", "fma", "f16c", "bmi1", "bmi2", "popcnt", "avxvnni");

#[derive(Clone, Copy)]
pub struct Avx2<const VNNI: bool>(());

/// For each mask of lanes, their numbers in rising order: as u32 for a permutation, and as u16 for indices.
#[repr(C, align(32))]
struct LaneNumbers([[u32; 8]; 256], [[u16; 8]; 256]);

static LANE_NUMBERS: LaneNumbers = {
    let mut table = LaneNumbers([[0; 8]; 256], [[0; 8]; 256]);
    let mut position = 0usize;
    while position < 256 * 8 {
        let (mask, lane) = (position / 8, position % 8);
        if mask >> lane & 1 == 1 {
            let rank = (mask & ((1 << lane) - 1)).count_ones() as usize;
            (table.0[mask][rank], table.1[mask][rank]) = (lane as u32, lane as u16);
        }
        position += 1;
    }
    table
};

use _mm256_castps_si256 as bits;
use _mm256_castsi256_ps as floats;
use _mm256_castsi256_si128 as low_block;
type V = __m256i;

/// Makes the compiler forget how a vector was computed. It would reorder a chain of additions, and spill.
#[inline]
#[target_feature(enable = "avx2")]
fn opaque(mut vector: V) -> V {
    // SAFETY: no instruction is emitted.
    unsafe { std::arch::asm!("/* {0} */", inout(ymm_reg) vector, options(pure, nomem, nostack, preserves_flags)) };
    vector
}

#[inline]
#[target_feature(enable = "avx2")]
fn pinned(mut vector: V) -> V {
    // SAFETY: no instruction is emitted.
    unsafe { std::arch::asm!("/* {0} */", inout(ymm_reg) vector, options(nomem, nostack, preserves_flags)) };
    vector
}

impl<const VNNI: bool> Isa for Avx2<VNNI> {
    type Vector = V;
    type Base = Avx2<false>;
    type Narrow = Avx2<false>;
    const FAMILY: super::Family = super::Family::Avx2;
    const LANES: usize = 8;
    const REGISTERS: usize = 16;
    const BYTE_DOT: ByteDot = if VNNI { ByteDot::UnsignedBySigned } else { ByteDot::None };
    const PAIRS_SATURATE: bool = !VNNI;

    fn is_detected() -> bool {
        if VNNI { vnni::detect() } else { plain::detect() }
    }

    #[inline(always)]
    unsafe fn assume() -> Self {
        Self(())
    }

    #[inline(always)]
    fn enter<R>(self, body: impl FnOnce() -> R) -> R {
        // SAFETY: the token proves the features.
        unsafe { if VNNI { vnni::enter(body) } else { plain::enter(body) } }
    }

    intrinsics! {
        fn splat(bits: u32) -> V = _mm256_set1_epi32(bits as i32);
        fn splat_u16(half: u16) -> V = _mm256_set1_epi16(half as i16);
        fn and(a: V, b: V) -> V = _mm256_and_si256(a, b);
        fn or(a: V, b: V) -> V = _mm256_or_si256(a, b);
        fn pin(a: V) -> V = pinned(a);
        fn xor(a: V, b: V) -> V = _mm256_xor_si256(a, b);
        fn add_i16(a: V, b: V) -> V = _mm256_add_epi16(a, b);
        fn mul_i16(a: V, b: V) -> V = _mm256_mullo_epi16(a, b);
        fn add_i32(a: V, b: V) -> V = _mm256_add_epi32(a, b);
        fn mul_i32(a: V, b: V) -> V = _mm256_mullo_epi32(a, b);
        fn min_i32(a: V, b: V) -> V = _mm256_min_epi32(a, b);
        fn max_i32(a: V, b: V) -> V = _mm256_max_epi32(a, b);
        fn at_least_u16(a: V, limit: u16) -> u32 = {
            let flags = _mm256_cmpeq_epi16(a, _mm256_max_epu16(a, _mm256_set1_epi16(limit as i16)));
            _mm_movemask_epi8(_mm_packs_epi16(low_block(flags), _mm256_extracti128_si256::<1>(flags))) as u32
        };
        fn shift_left_i32(a: V, count: u32) -> V = _mm256_sllv_epi32(a, _mm256_set1_epi32(count as i32));
        fn shift_right_i32(a: V, count: u32) -> V = _mm256_srav_epi32(a, _mm256_set1_epi32(count as i32));
        fn dot_pairs(sum: V, a: V, b: V) -> V =
            if VNNI { _mm256_dpwssd_avx_epi32(sum, a, b) } else { _mm256_add_epi32(sum, _mm256_madd_epi16(a, b)) };
        fn dot_quads(sum: V, a: V, b: V) -> V = if VNNI { _mm256_dpbusd_avx_epi32(sum, a, b) } else { unreachable!() };
        fn dot_bytes(sum: V, a: V, b: V) -> V = match VNNI {
            true => _mm256_dpbusd_avx_epi32(sum, a, b),
            false => opaque(_mm256_add_epi32(sum, _mm256_madd_epi16(_mm256_maddubs_epi16(a, b), _mm256_set1_epi16(1)))),
        };

        fn div_f32(a: V, b: V) -> V = bits(_mm256_div_ps(floats(a), floats(b)));
        fn add_f32(a: V, b: V) -> V = bits(_mm256_add_ps(floats(a), floats(b)));
        fn mul_f32(a: V, b: V) -> V = bits(_mm256_mul_ps(floats(a), floats(b)));
        fn mul_add_f32(sum: V, a: V, b: V) -> V = bits(_mm256_fmadd_ps(floats(a), floats(b), floats(sum)));
        fn max_f32(a: V, b: V) -> V = bits(_mm256_max_ps(floats(a), floats(b)));
        fn clamp_f32(a: V, low: V, high: V) -> V = bits(_mm256_min_ps(floats(high), _mm256_max_ps(floats(low), floats(a))));
        fn replace_nan(a: V, with: V) -> V =
            bits(_mm256_blendv_ps(floats(a), floats(with), _mm256_cmp_ps::<_CMP_UNORD_Q>(floats(a), floats(a))));
        fn i32_to_f32(a: V) -> V = bits(_mm256_cvtepi32_ps(a));
        fn round_to_i32(a: V) -> V = _mm256_cvtps_epi32(floats(a));
        fn truncate_to_i32(a: V) -> V = _mm256_cvttps_epi32(floats(a));
        fn saturate_to_i32(a: V) -> V = {
            let too_large = bits(_mm256_cmp_ps::<_CMP_GE_OQ>(floats(a), _mm256_set1_ps(2_147_483_648.0)));
            let is_number = bits(_mm256_cmp_ps::<_CMP_ORD_Q>(floats(a), floats(a)));
            _mm256_and_si256(_mm256_xor_si256(_mm256_cvttps_epi32(floats(a)), too_large), is_number)
        };

        fn widen_bytes_to_i16<const SIGNED: bool>(a: V) -> V =
            if SIGNED { _mm256_cvtepi8_epi16(low_block(a)) } else { _mm256_cvtepu8_epi16(low_block(a)) };
        fn widen_bytes_to_i32<const SIGNED: bool>(a: V) -> V =
            if SIGNED { _mm256_cvtepi8_epi32(low_block(a)) } else { _mm256_cvtepu8_epi32(low_block(a)) };
        fn widen_bf16(a: V) -> V = _mm256_slli_epi32::<16>(_mm256_cvtepu16_epi32(low_block(a)));
        fn widen_f16(a: V) -> V = bits(_mm256_cvtph_ps(low_block(a)));
        fn narrow_to_bf16(a: V) -> V = {
            let halves = _mm256_srli_epi32::<16>(a);
            _mm256_permute4x64_epi64::<0b11_01_10_00>(_mm256_packus_epi32(halves, halves))
        };
        fn narrow_to_u8(v: [V; 4]) -> V = _mm256_permutevar8x32_epi32(
            _mm256_packus_epi16(_mm256_packs_epi32(v[0], v[1]), _mm256_packs_epi32(v[2], v[3])),
            _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7),
        );
        fn even_elements<const SIZE: usize>(a: V, b: V) -> V = _mm256_permute4x64_epi64::<0b11_01_10_00>(if SIZE == 1 {
            let low_bytes = _mm256_set1_epi16(0xFF);
            _mm256_packus_epi16(_mm256_and_si256(a, low_bytes), _mm256_and_si256(b, low_bytes))
        } else {
            bits(_mm256_shuffle_ps::<0b10_00_10_00>(floats(a), floats(b)))
        });

        fn zip<const SIZE: usize>(a: V, b: V) -> [V; 2] = match SIZE {
            1 => [_mm256_unpacklo_epi8(a, b), _mm256_unpackhi_epi8(a, b)],
            _ => [_mm256_unpacklo_epi16(a, b), _mm256_unpackhi_epi16(a, b)],
        };
        fn spread(a: V, parts: usize) -> V = match parts {
            2 => _mm256_permute4x64_epi64::<0b11_01_10_00>(a),
            _ => _mm256_permutevar8x32_epi32(a, _mm256_setr_epi32(0, 2, 4, 6, 1, 3, 5, 7)),
        };
        fn pick_bytes(a: V, lanes: V, bytes: V) -> V = _mm256_shuffle_epi8(_mm256_permutevar8x32_epi32(a, lanes), bytes);
        fn transpose(square: &mut [V; MAX_LANES]) -> () = {
            let top = transpose_blocks([square[0], square[1], square[2], square[3]]);
            let bottom = transpose_blocks([square[4], square[5], square[6], square[7]]);
            for column in 0..4 {
                square[column] = _mm256_permute2x128_si256::<0x20>(top[column], bottom[column]);
                square[column + 4] = _mm256_permute2x128_si256::<0x31>(top[column], bottom[column]);
            }
        };
    }

    #[inline(always)]
    fn sum_lanes<A: Arithmetic>(self, vectors: [V; 4]) -> [u32; 4] {
        // SAFETY: the token proves AVX2, and a block is four lanes.
        unsafe {
            let [a, b, c, d] = transpose_blocks(vectors);
            let blocks = A::add(self, A::add(self, a, b), A::add(self, c, d));
            std::mem::transmute(low_block(A::add(self, blocks, _mm256_permute2x128_si256::<1>(blocks, blocks))))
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
                _mm256_add_epi16(sum, _mm256_maddubs_epi16(quants, inputs))
            }
        }
    }

    #[inline(always)]
    unsafe fn look_up_bytes(self, window: *const u8, indices: V) -> V {
        // SAFETY: the token proves AVX2, and the load is of the window.
        unsafe { _mm256_shuffle_epi8(_mm256_broadcastsi128_si256(_mm_loadu_si128(window.cast())), indices) }
    }

    #[inline(always)]
    unsafe fn look_up_floats(self, window: *const u8, indices: V) -> V {
        // SAFETY: the token proves AVX2, and the load is of the window.
        unsafe {
            bits(_mm256_permutevar_ps(floats(_mm256_broadcastsi128_si256(_mm_loadu_si128(window.cast()))), indices))
        }
    }

    #[inline(always)]
    unsafe fn load_part(self, from: *const u8, parts: usize) -> V {
        // SAFETY: the token proves AVX2, and the caller vouches for 16 or 8 bytes.
        unsafe { _mm256_castsi128_si256(if parts == 2 { _mm_loadu_si128(from.cast()) } else { _mm_loadu_si64(from) }) }
    }

    #[inline(always)]
    unsafe fn load_partial(self, from: *const u8, bytes: usize) -> V {
        // SAFETY: the token proves AVX2. The mask covers the whole lanes, and each odd byte is below `bytes`.
        unsafe {
            let (lanes, whole) = (_mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7), _mm256_set1_epi32(bytes as i32 / 4));
            let vector = _mm256_maskload_epi32(from.cast(), _mm256_cmpgt_epi32(whole, lanes));
            let (odd, count) = (from.add(bytes & !3), bytes % 4);
            if count == 0 {
                return vector;
            }
            let mut last = 0;
            for byte in [0, count / 2, count - 1] {
                last |= u32::from(*odd.add(byte)) << (8 * byte);
            }
            _mm256_or_si256(vector, _mm256_and_si256(self.splat(last), _mm256_cmpeq_epi32(whole, lanes)))
        }
    }

    // Masked stores take tens of cycles on AMD, so this stores one piece for each bit of the size.
    #[inline(always)]
    unsafe fn store_partial(self, mut to: *mut u8, vector: V, bytes: usize) {
        // SAFETY: the token proves AVX2, and the pieces add up to `bytes`.
        unsafe {
            let mut block = low_block(vector);
            if bytes & 16 != 0 {
                _mm_storeu_si128(to.cast(), block);
                (to, block) = (to.add(16), _mm256_extracti128_si256::<1>(vector));
            }
            if bytes & 8 != 0 {
                _mm_storeu_si64(to, block);
                (to, block) = (to.add(8), _mm_srli_si128::<8>(block));
            }
            if bytes & 4 != 0 {
                _mm_storeu_si32(to, block);
                (to, block) = (to.add(4), _mm_srli_si128::<4>(block));
            }
            if bytes & 2 != 0 {
                _mm_storeu_si16(to, block);
                (to, block) = (to.add(2), _mm_srli_si128::<2>(block));
            }
            if bytes & 1 != 0 {
                *to = _mm_cvtsi128_si32(block) as u8;
            }
        }
    }

    #[inline(always)]
    unsafe fn store_nonzero(self, vector: V, first_index: V, values: *mut f32, indices: *mut u16) -> usize {
        // SAFETY: the token proves AVX2, and the caller vouches for eight elements of each array.
        unsafe {
            let kept = _mm256_cmpgt_epi32(self.and(vector, self.splat(0x7FFF_FFFF)), self.zero());
            let mask = _mm256_movemask_ps(floats(kept)) as u8 as usize;
            self.store(values, _mm256_permutevar8x32_epi32(vector, self.load(&LANE_NUMBERS.0[mask])));
            let lanes = _mm_loadu_si128(LANE_NUMBERS.1[mask].as_ptr().cast());
            _mm_storeu_si128(indices.cast(), _mm_add_epi16(lanes, low_block(first_index)));
            mask.count_ones() as usize
        }
    }
}

/// Transposes the 4 x 4 lanes in each block.
///
/// # Safety
/// The CPU has AVX2.
#[inline(always)]
unsafe fn transpose_blocks([a, b, c, d]: [V; 4]) -> [V; 4] {
    // SAFETY: these instructions are AVX2's, and touch no memory.
    unsafe {
        let (ab_low, ab_high) = (_mm256_unpacklo_epi32(a, b), _mm256_unpackhi_epi32(a, b));
        let (cd_low, cd_high) = (_mm256_unpacklo_epi32(c, d), _mm256_unpackhi_epi32(c, d));
        [
            _mm256_unpacklo_epi64(ab_low, cd_low),
            _mm256_unpackhi_epi64(ab_low, cd_low),
            _mm256_unpacklo_epi64(ab_high, cd_high),
            _mm256_unpackhi_epi64(ab_high, cd_high),
        ]
    }
}
