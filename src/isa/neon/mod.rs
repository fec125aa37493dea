//! 128-bit vectors on AArch64: NEON, and the byte products of dotprod and i8mm.

mod instructions;
mod micro_kernel;

use super::{Arithmetic, ByteDot, Isa, MAX_LANES, features, intrinsics};
use instructions::{fcvtl, sdot, sdot_lane, usdot, usdot_lane, usmmla};
use std::arch::aarch64::*;

features!(plain, is_aarch64_feature_detected, "neon");
features!(dotprod, is_aarch64_feature_detected, "neon", "dotprod");
features!(i8mm, is_aarch64_feature_detected, "neon", "dotprod", "i8mm");

pub const PLAIN: u8 = 0;
pub const DOTPROD: u8 = 1;
pub const I8MM: u8 = 2;

#[derive(Clone, Copy)]
pub struct Neon<const LEVEL: u8>(());

type V = int32x4_t;

/// One of the types that the intrinsics give to a register. Any 128 bits are a value of it.
trait Register: Copy {
    #[inline(always)]
    fn cast<T: Register>(self) -> T {
        // SAFETY: both types are 128 plain bits.
        unsafe { std::mem::transmute_copy(&self) }
    }
}

macro_rules! registers {
    ($($type:ty),+) => { $(impl Register for $type {})+ };
}
registers!(int8x16_t, int16x8_t, int32x4_t, uint8x16_t, uint16x8_t, uint32x4_t, uint64x2_t, float32x4_t);
registers!([u8; 16], [u16; 8], [u32; 4], [u64; 2]);

/// For each mask of lanes: the bytes of those lanes in rising order, their numbers, and how many they are.
static KEPT_LANES: [([u8; 16], [u16; 4], usize); 16] = {
    let mut table = [([0; 16], [0; 4], 0); 16];
    let mut position = 0;
    while position < 16 * 4 {
        let (mask, lane) = (position / 4, position % 4);
        let (bytes, numbers, count) = &mut table[mask];
        if mask >> lane & 1 == 1 {
            let first = 4 * lane as u8;
            bytes.as_chunks_mut().0[*count] = [first, first + 1, first + 2, first + 3];
            numbers[*count] = lane as u16;
            *count += 1;
        }
        position += 1;
    }
    table
};

#[inline]
#[target_feature(enable = "neon")]
fn pinned(mut vector: V) -> V {
    // SAFETY: no instruction is emitted.
    unsafe { std::arch::asm!("/* {0:v} */", inout(vreg) vector, options(nomem, nostack, preserves_flags)) };
    vector
}

impl<const LEVEL: u8> Isa for Neon<LEVEL> {
    type Vector = V;
    type Base = Neon<PLAIN>;
    type Narrow = Neon<PLAIN>;
    const FAMILY: super::Family = super::Family::Neon;
    const LANES: usize = 4;
    const REGISTERS: usize = 32;
    const BY_ELEMENT: bool = true;
    const FIRST_UNSIGNED: bool = LEVEL == I8MM;
    const HAS_MMLA: bool = LEVEL == I8MM;
    const BYTE_DOT: ByteDot = [ByteDot::None, ByteDot::Signed, ByteDot::UnsignedBySigned][LEVEL as usize];

    fn is_detected() -> bool {
        let has_i8mm = || i8mm::detect() || dotprod::detect() && crate::os::reports_i8mm();
        [plain::detect, dotprod::detect, has_i8mm][usize::from(LEVEL)]()
    }

    #[inline(always)]
    unsafe fn assume() -> Self {
        Self(())
    }

    #[inline(always)]
    fn enter<R>(self, body: impl FnOnce() -> R) -> R {
        // SAFETY: the token proves the features.
        unsafe {
            match LEVEL {
                PLAIN => plain::enter(body),
                DOTPROD => dotprod::enter(body),
                _ => i8mm::enter(body),
            }
        }
    }

    intrinsics! {
        fn splat(bits: u32) -> V = vdupq_n_u32(bits).cast();
        fn splat_u16(half: u16) -> V = vdupq_n_u16(half).cast();
        fn and(a: V, b: V) -> V = vandq_s32(a, b);
        fn or(a: V, b: V) -> V = vorrq_s32(a, b);
        fn pin(a: V) -> V = pinned(a);
        fn interleave_for_mmla(v: [V; 2]) -> [V; 2] = if LEVEL == I8MM { zip_lanes(v[0], v[1]) } else { v };
        fn xor(a: V, b: V) -> V = veorq_s32(a, b);
        fn add_i16(a: V, b: V) -> V = vaddq_s16(a.cast(), b.cast()).cast();
        fn mul_i16(a: V, b: V) -> V = vmulq_s16(a.cast(), b.cast()).cast();
        fn add_i32(a: V, b: V) -> V = vaddq_s32(a, b);
        fn mul_i32(a: V, b: V) -> V = vmulq_s32(a, b);
        fn min_i32(a: V, b: V) -> V = vminq_s32(a, b);
        fn max_i32(a: V, b: V) -> V = vmaxq_s32(a, b);
        fn at_least_u16(a: V, limit: u16) -> u32 =
            vaddvq_u16(vandq_u16(vcgeq_u16(a.cast(), vdupq_n_u16(limit)), [1u16, 2, 4, 8, 16, 32, 64, 128].cast())).into();
        fn shift_left_i32(a: V, count: u32) -> V = vshlq_s32(a, vdupq_n_s32(count as i32));
        fn shift_right_i32(a: V, count: u32) -> V = vshlq_s32(a, vdupq_n_s32(-(count as i32)));
        fn dot_pairs(sum: V, a: V, b: V) -> V = {
            let (a, b) = (a.cast(), b.cast());
            vaddq_s32(sum, vpaddq_s32(vmull_s16(vget_low_s16(a), vget_low_s16(b)), vmull_high_s16(a, b)))
        };
        fn dot_pairs_across(sum: V, a: V, b: V) -> V =
            mul_add_half(mul_add_half(sum, a.cast(), b.cast(), 0), a.cast(), b.cast(), 1);
        fn dot_line_pair(sum: V, lines: [V; 2], quarter: usize, k_group: V) -> V = {
            let widen = |line: V| if quarter < 2 { vmovl_u8(vget_low_u8(line.cast())) } else { vmovl_high_u8(line.cast()) };
            let (a, b, k_group) = (widen(lines[0]).cast(), widen(lines[1]).cast(), k_group.cast());
            if quarter.is_multiple_of(2) {
                vmlal_laneq_s16::<1>(vmlal_laneq_s16::<0>(sum, vget_low_s16(a), k_group), vget_low_s16(b), k_group)
            } else {
                vmlal_high_laneq_s16::<1>(vmlal_high_laneq_s16::<0>(sum, a, k_group), b, k_group)
            }
        };
        fn dot_quads(sum: V, a: V, b: V) -> V = match LEVEL {
            DOTPROD => sdot(sum, a, b),
            I8MM => usdot(sum, a, b),
            _ => unreachable!(),
        };
        fn dot_bytes(sum: V, a: V, b: V) -> V = if LEVEL == PLAIN {
            let (low, high) = (vmull_s8(vget_low_s8(a.cast()), vget_low_s8(b.cast())), vmull_high_s8(a.cast(), b.cast()));
            vaddq_s32(sum, vpaddq_s32(vpaddlq_s16(low), vpaddlq_s16(high)))
        } else {
            Neon::<LEVEL>(()).dot_quads(sum, a, b)
        };

        fn div_f32(a: V, b: V) -> V = vdivq_f32(a.cast(), b.cast()).cast();
        fn add_f32(a: V, b: V) -> V = vaddq_f32(a.cast(), b.cast()).cast();
        fn mul_f32(a: V, b: V) -> V = vmulq_f32(a.cast(), b.cast()).cast();
        fn mul_add_f32(sum: V, a: V, b: V) -> V = vfmaq_f32(sum.cast(), a.cast(), b.cast()).cast();
        // `fmax` would turn -0 into +0, which x86 does not.
        fn max_f32(a: V, b: V) -> V = vmaxq_f32(a.cast(), b.cast()).cast();
        fn clamp_f32(a: V, low: V, high: V) -> V =
            vminq_f32(vbslq_s32(vcltq_f32(a.cast(), low.cast()), low, a).cast(), high.cast()).cast();
        fn replace_nan(a: V, with: V) -> V = vbslq_s32(vceqq_f32(a.cast(), a.cast()), a, with);
        fn i32_to_f32(a: V) -> V = vcvtq_f32_s32(a).cast();
        fn round_to_i32(a: V) -> V = vcvtnq_s32_f32(a.cast());
        fn truncate_to_i32(a: V) -> V = vcvtq_s32_f32(a.cast());
        fn saturate_to_i32(a: V) -> V = vcvtq_s32_f32(a.cast());

        fn widen_bytes_to_i16<const SIGNED: bool>(a: V) -> V =
            if SIGNED { vmovl_s8(vget_low_s8(a.cast())).cast() } else { vmovl_u8(vget_low_u8(a.cast())).cast() };
        fn widen_bytes_to_i32<const SIGNED: bool>(a: V) -> V =
            vmovl_s16(vget_low_s16(Neon::<LEVEL>(()).widen_bytes_to_i16::<SIGNED>(a).cast()));
        fn widen_bf16(a: V) -> V = vshll_n_s16::<16>(vget_low_s16(a.cast()));
        fn widen_f16(a: V) -> V = fcvtl(a);
        fn narrow_to_bf16(a: V) -> V = vuzp2q_u16(a.cast(), a.cast()).cast();
        fn narrow_to_u8(v: [V; 4]) -> V = {
            let (low, high) = (vqmovn_high_s32(vqmovn_s32(v[0]), v[1]), vqmovn_high_s32(vqmovn_s32(v[2]), v[3]));
            vqmovun_high_s16(vqmovun_s16(low), high).cast()
        };
        fn even_elements<const SIZE: usize>(a: V, b: V) -> V =
            if SIZE == 1 { vuzp1q_u8(a.cast(), b.cast()).cast() } else { vuzp1q_s32(a, b) };

        fn zip<const SIZE: usize>(a: V, b: V) -> [V; 2] = match SIZE {
            1 => [vzip1q_u8(a.cast(), b.cast()).cast(), vzip2q_u8(a.cast(), b.cast()).cast()],
            _ => [vzip1q_u16(a.cast(), b.cast()).cast(), vzip2q_u16(a.cast(), b.cast()).cast()],
        };
        fn pick_bytes(a: V, _lanes: V, bytes: V) -> V = vqtbl1q_u8(a.cast(), bytes.cast()).cast();
        fn transpose(square: &mut [V; MAX_LANES]) -> () = {
            let (top, bottom) = (vtrnq_s32(square[0], square[1]), vtrnq_s32(square[2], square[3]));
            [square[0], square[2]] = zip_halves(top.0, bottom.0);
            [square[1], square[3]] = zip_halves(top.1, bottom.1);
        };
    }

    #[inline(always)]
    unsafe fn multiply_rows<A: Arithmetic, const ROWS: usize, const VECTORS: usize>(
        self,
        sums: &mut [[V; VECTORS]; ROWS],
        rows: [*const u8; ROWS],
        right: (*const u8, usize),
        k_groups: usize,
    ) -> usize {
        // SAFETY: both loops take the same operands as this, and the further terms of `usmmla` were just tested.
        unsafe {
            if const { LEVEL == I8MM && A::KR == 4 && ROWS.is_multiple_of(2) } {
                self.multiply_by_mmla::<A, ROWS, VECTORS>(sums, rows, right, k_groups)
            } else {
                self.multiply_by_elements::<A, ROWS, VECTORS>(sums, rows, right, k_groups)
            }
        }
    }

    #[inline(always)]
    unsafe fn dot_one_of_two(self, sum: V, both: *const u8, which: usize, weights: V) -> V {
        // SAFETY: the token proves NEON, and both vectors are readable.
        unsafe {
            let (even, odd) = (vuzp1q_s16(weights.cast(), weights.cast()), vuzp2q_s16(weights.cast(), weights.cast()));
            let pairs = vld2q_s16(both.cast());
            mul_add_half(mul_add_half(sum, pairs.0, even, which), pairs.1, odd, which)
        }
    }

    #[inline(always)]
    fn spread(self, a: V, _parts: usize) -> V {
        a
    }

    #[inline(always)]
    fn sum_lanes<A: Arithmetic>(self, [a, b, c, d]: [V; 4]) -> [u32; 4] {
        // SAFETY: the token proves NEON.
        unsafe {
            if A::FLOAT {
                vpaddq_f32(vpaddq_f32(a.cast(), b.cast()), vpaddq_f32(c.cast(), d.cast())).cast()
            } else {
                vpaddq_s32(vpaddq_s32(a, b), vpaddq_s32(c, d)).cast()
            }
        }
    }

    #[inline(always)]
    unsafe fn dot_quants<const INDEX: i32>(self, sum: V, quants: V, k_groups: *const u8) -> V {
        // SAFETY: the token proves the instructions, and the four KR groups are readable.
        unsafe {
            match LEVEL {
                PLAIN => self.dot_bytes(sum, quants, self.splat_kr_group::<INDEX>(k_groups)),
                DOTPROD => sdot_lane::<INDEX>(sum, quants, self.load(k_groups)),
                _ => usdot_lane::<INDEX>(sum, quants, self.load(k_groups)),
            }
        }
    }

    // `usmmla` multiplies two channels by two rows, each two KR groups deep. An odd row is paired with itself.
    #[inline(always)]
    unsafe fn mmla_quants<const ROWS: usize>(
        self,
        sums: &mut [[V; 4]; ROWS],
        rows: [*const u8; ROWS],
        panels: [*const u8; 4],
        k_groups: usize,
    ) {
        assert!(LEVEL == I8MM);
        let lower = |pair: usize| (2 * pair + 1).min(ROWS - 1);
        let mut squares = [[[self.zero(); 2]; 4]; ROWS];
        // SAFETY: the token proves i8mm, and each four KR groups are below `k_groups`.
        unsafe {
            for pair in 0..ROWS.div_ceil(2) {
                for panel in 0..4 {
                    squares[pair][panel] = zip_lanes(sums[2 * pair][panel], sums[lower(pair)][panel]);
                }
            }
            for four in 0..k_groups / 4 {
                let mut inputs = [[self.zero(); 2]; ROWS];
                for pair in 0..ROWS.div_ceil(2) {
                    let (top, bottom) = (rows[2 * pair].add(16 * four), rows[lower(pair)].add(16 * four));
                    inputs[pair] = zip_halves(self.load(top), self.load(bottom));
                }
                // The compiler would not unroll a loop of this much assembly, and the sums would stay in memory.
                macro_rules! vectors {
                    ($($vector:literal),+) => {$(
                        for panel in 0..4 {
                            let weights = self.load(panels[panel].add(16 * (4 * four + $vector)));
                            for pair in 0..ROWS.div_ceil(2) {
                                let square = &mut squares[pair][panel][$vector % 2];
                                *square = usmmla(*square, weights, inputs[pair][$vector / 2]);
                            }
                        }
                    )+};
                }
                vectors!(0, 1, 2, 3);
            }
            for pair in 0..ROWS.div_ceil(2) {
                for panel in 0..4 {
                    let [first, second] = squares[pair][panel];
                    sums[lower(pair)][panel] = vuzp2q_s32(first, second);
                    sums[2 * pair][panel] = vuzp1q_s32(first, second);
                }
            }
        }
    }

    #[inline(always)]
    unsafe fn look_up_bytes(self, window: *const u8, indices: V) -> V {
        // SAFETY: the token proves NEON, and the load is of the window.
        unsafe { vqtbl1q_u8(vld1q_u8(window), indices.cast()).cast() }
    }

    #[inline(always)]
    unsafe fn look_up_floats(self, window: *const u8, indices: V) -> V {
        // SAFETY: the window is the same 16 bytes.
        unsafe {
            self.look_up_bytes(
                window,
                vmlaq_s32(self.splat(0x0302_0100), self.and(indices, self.splat(3)), self.splat(0x0404_0404)),
            )
        }
    }

    #[inline(always)]
    unsafe fn load_part(self, from: *const u8, parts: usize) -> V {
        // SAFETY: the token proves NEON, and the caller vouches for 8 or 4 bytes.
        unsafe {
            if parts == 2 {
                vcombine_u8(vld1_u8(from), vdup_n_u8(0)).cast()
            } else {
                self.splat(from.cast::<u32>().read_unaligned())
            }
        }
    }

    // NEON has no masks, so this reads one piece for each bit of the size, from the last to the first.
    #[inline(always)]
    unsafe fn load_partial(self, from: *const u8, bytes: usize) -> V {
        // SAFETY: the pieces add up to `bytes`.
        unsafe {
            let mut rest = if bytes & 1 != 0 { u64::from(*from.add(bytes & 14)) } else { 0 };
            if bytes & 2 != 0 {
                rest = rest << 16 | u64::from(from.add(bytes & 12).cast::<u16>().read_unaligned());
            }
            if bytes & 4 != 0 {
                rest = rest << 32 | u64::from(from.add(bytes & 8).cast::<u32>().read_unaligned());
            }
            if bytes & 8 != 0 { [from.cast::<u64>().read_unaligned(), rest] } else { [rest, 0] }.cast()
        }
    }

    #[inline(always)]
    unsafe fn store_partial(self, to: *mut u8, vector: V, bytes: usize) {
        let [mut rest, high]: [u64; 2] = vector.cast();
        // SAFETY: the pieces add up to `bytes`.
        unsafe {
            if bytes & 8 != 0 {
                to.cast::<u64>().write_unaligned(rest);
                rest = high;
            }
            if bytes & 4 != 0 {
                to.add(bytes & 8).cast::<u32>().write_unaligned(rest as u32);
                rest >>= 32;
            }
            if bytes & 2 != 0 {
                to.add(bytes & 12).cast::<u16>().write_unaligned(rest as u16);
                rest >>= 16;
            }
            if bytes & 1 != 0 {
                *to.add(bytes & 14) = rest as u8;
            }
        }
    }

    #[inline(always)]
    unsafe fn store_nonzero(self, vector: V, first_index: V, values: *mut f32, indices: *mut u16) -> usize {
        // SAFETY: the token proves NEON, and the caller vouches for four elements of each array.
        unsafe {
            let mask = vaddvq_u32(vandq_u32(vtstq_s32(vector, self.splat(0x7FFF_FFFF)), [1u32, 2, 4, 8].cast()));
            let (bytes, numbers, count) = &KEPT_LANES[mask as usize % 16];
            self.store(values, vqtbl1q_u8(vector.cast(), bytes.cast()).cast());
            let numbers = vadd_u16(vld1_u16(numbers.as_ptr()), vget_low_u16(first_index.cast()));
            indices.cast::<uint16x4_t>().write_unaligned(numbers);
            *count
        }
    }
}

/// Adds the products of the i16 in half 0 or 1 of `a` and `b`.
#[inline]
#[target_feature(enable = "neon")]
fn mul_add_half(sum: V, a: int16x8_t, b: int16x8_t, half: usize) -> V {
    if half == 0 { vmlal_s16(sum, vget_low_s16(a), vget_low_s16(b)) } else { vmlal_high_s16(sum, a, b) }
}

/// The low halves of `a` and `b`, then their high halves.
#[inline]
#[target_feature(enable = "neon")]
fn zip_halves(a: V, b: V) -> [V; 2] {
    [vzip1q_u64(a.cast(), b.cast()).cast(), vzip2q_u64(a.cast(), b.cast()).cast()]
}

#[inline]
#[target_feature(enable = "neon")]
fn zip_lanes(a: V, b: V) -> [V; 2] {
    [vzip1q_s32(a, b), vzip2q_s32(a, b)]
}
