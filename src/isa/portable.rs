//! 128-bit vectors as arrays, which the compiler maps to the baseline's instructions. Lanes are little-endian.

use super::{Arithmetic, ByteDot, Isa, MAX_LANES};
use std::mem::transmute;
use std::ptr::copy_nonoverlapping;

#[derive(Clone, Copy)]
pub struct Portable;

type V = [u32; 4];

macro_rules! reinterpret {
    ($($name:ident: $from:ty => $to:ty),+) => {$(
        #[inline(always)]
        fn $name(vector: $from) -> $to {
            // SAFETY: both are 16 bytes of integers.
            unsafe { transmute(vector) }
        }
    )+};
}
reinterpret!(bytes: V => [u8; 16], of_bytes: [u8; 16] => V, halves: V => [u16; 8], of_halves: [u16; 8] => V);

/// The standard library's is not always inlined.
#[inline(always)]
fn from_fn<T: Copy, const N: usize>(element: impl Fn(usize) -> T) -> [T; N] {
    let mut array = [element(0); N];
    for index in 1..N {
        array[index] = element(index);
    }
    array
}

#[inline(always)]
fn integers(a: V, b: V, operation: impl Fn(i32, i32) -> i32) -> V {
    from_fn(|lane| operation(a[lane] as i32, b[lane] as i32) as u32)
}

#[inline(always)]
fn floats(a: V, b: V, operation: impl Fn(f32, f32) -> f32) -> V {
    from_fn(|lane| operation(f32::from_bits(a[lane]), f32::from_bits(b[lane])).to_bits())
}

#[inline(always)]
fn alternate<T: Copy, const N: usize>(a: [T; N], b: [T; N], half: usize) -> [T; N] {
    from_fn(|position| [a, b][position % 2][half * N / 2 + position / 2])
}

#[inline(always)]
fn evens<T: Copy, const N: usize>(a: [T; N], b: [T; N]) -> [T; N] {
    from_fn(|position| [a, b][2 * position / N][2 * position % N])
}

macro_rules! inlined {
    ($(fn $name:ident $(<const $constant:ident: $kind:ty>)? ($($argument:ident: $type:ty),*) -> $result:ty = $body:expr;)+) => {$(
        #[inline(always)]
        fn $name $(<const $constant: $kind>)? (self, $($argument: $type),*) -> $result {
            $body
        }
    )+};
}

impl Isa for Portable {
    type Vector = V;
    type Base = Self;
    type Narrow = Self;
    const FAMILY: super::Family = super::Family::Portable;
    const LANES: usize = 4;
    const REGISTERS: usize = 16;
    const BYTE_DOT: ByteDot = ByteDot::None;

    fn is_detected() -> bool {
        true
    }

    #[inline(always)]
    unsafe fn assume() -> Self {
        Portable
    }

    #[inline(never)]
    fn enter<R>(self, body: impl FnOnce() -> R) -> R {
        body()
    }

    inlined! {
        fn splat(bits: u32) -> V = [bits; 4];
        fn splat_u16(half: u16) -> V = of_halves([half; 8]);
        fn and(a: V, b: V) -> V = integers(a, b, |a, b| a & b);
        fn or(a: V, b: V) -> V = integers(a, b, |a, b| a | b);
        fn xor(a: V, b: V) -> V = integers(a, b, |a, b| a ^ b);
        fn add_i16(a: V, b: V) -> V = of_halves(from_fn(|half| halves(a)[half].wrapping_add(halves(b)[half])));
        fn mul_i16(a: V, b: V) -> V = of_halves(from_fn(|half| halves(a)[half].wrapping_mul(halves(b)[half])));
        fn add_i32(a: V, b: V) -> V = integers(a, b, i32::wrapping_add);
        fn mul_i32(a: V, b: V) -> V = integers(a, b, i32::wrapping_mul);
        fn min_i32(a: V, b: V) -> V = integers(a, b, i32::min);
        fn max_i32(a: V, b: V) -> V = integers(a, b, i32::max);
        fn at_least_u16(a: V, limit: u16) -> u32 = (0..8).map(|half| u32::from(halves(a)[half] >= limit) << half).sum();
        fn shift_left_i32(a: V, count: u32) -> V = integers(a, a, |a, _| a << count);
        fn shift_right_i32(a: V, count: u32) -> V = integers(a, a, |a, _| a >> count);
        fn dot_pairs(sum: V, a: V, b: V) -> V = {
            let products = integers(a, b, |a, b| (a as i16 as i32 * b as i16 as i32).wrapping_add((a >> 16) * (b >> 16)));
            integers(sum, products, i32::wrapping_add)
        };

        fn dot_bytes(sum: V, a: V, b: V) -> V = from_fn(|lane| {
            let product = |at: usize| i32::from(bytes(a)[at]) * i32::from(bytes(b)[at] as i8);
            sum[lane].wrapping_add_signed((4 * lane..4 * lane + 4).map(product).sum())
        });
        fn div_f32(a: V, b: V) -> V = floats(a, b, |a, b| a / b);
        fn add_f32(a: V, b: V) -> V = floats(a, b, |a, b| a + b);
        fn mul_f32(a: V, b: V) -> V = floats(a, b, |a, b| a * b);
        fn mul_add_f32(sum: V, a: V, b: V) -> V = floats(sum, floats(a, b, |a, b| a * b), |a, b| a + b);
        fn max_f32(a: V, b: V) -> V = floats(a, b, |a, b| if a > b { a } else { b });
        fn clamp_f32(a: V, low: V, high: V) -> V =
            floats(floats(a, low, |a, low| if a < low { low } else { a }), high, |a, high| if a > high { high } else { a });
        fn replace_nan(a: V, with: V) -> V = floats(a, with, |a, with| if a.is_nan() { with } else { a });
        fn i32_to_f32(a: V) -> V = from_fn(|lane| (a[lane] as i32 as f32).to_bits());
        // Adding 1.5 * 2^23 leaves the rounded number in the low bits, with no call to the math library.
        fn round_to_i32(a: V) -> V = from_fn(|lane| (f32::from_bits(a[lane]) + 12_582_912.0).to_bits().wrapping_sub(0x4B40_0000));
        fn truncate_to_i32(a: V) -> V = from_fn(|lane| f32::from_bits(a[lane]) as i32 as u32);
        fn saturate_to_i32(a: V) -> V = from_fn(|lane| f32::from_bits(a[lane]) as i32 as u32);

        fn widen_bytes_to_i16<const SIGNED: bool>(a: V) -> V =
            of_halves(from_fn(|half| if SIGNED { bytes(a)[half] as i8 as u16 } else { bytes(a)[half].into() }));
        fn widen_bytes_to_i32<const SIGNED: bool>(a: V) -> V =
            from_fn(|lane| if SIGNED { bytes(a)[lane] as i8 as u32 } else { bytes(a)[lane].into() });
        fn widen_bf16(a: V) -> V = from_fn(|lane| u32::from(halves(a)[lane]) << 16);
        fn widen_f16(a: V) -> V = from_fn(|lane| half::f16::from_bits(halves(a)[lane]).to_f32().to_bits());
        fn narrow_to_bf16(a: V) -> V = of_halves(from_fn(|half| (a[half % 4] >> 16) as u16));
        fn narrow_to_u8(v: [V; 4]) -> V = of_bytes(from_fn(|byte| (v[byte / 4][byte % 4] as i32).clamp(0, 255) as u8));
        fn even_elements<const SIZE: usize>(a: V, b: V) -> V =
            if SIZE == 1 { of_bytes(evens(bytes(a), bytes(b))) } else { evens(a, b) };

        fn zip<const SIZE: usize>(a: V, b: V) -> [V; 2] = match SIZE {
            1 => [of_bytes(alternate(bytes(a), bytes(b), 0)), of_bytes(alternate(bytes(a), bytes(b), 1))],
            _ => [of_halves(alternate(halves(a), halves(b), 0)), of_halves(alternate(halves(a), halves(b), 1))],
        };
        fn spread(a: V, _parts: usize) -> V = a;
        fn pick_bytes(a: V, _lanes: V, picks: V) -> V = of_bytes(from_fn(|at| bytes(a)[usize::from(bytes(picks)[at] % 16)]));
        fn transpose(square: &mut [V; MAX_LANES]) -> () = {
            let columns: [V; 4] = from_fn(|column| from_fn(|row| square[row][column]));
            square[..4].copy_from_slice(&columns);
        };
    }

    #[inline(always)]
    fn sum_lanes<A: Arithmetic>(self, vectors: [V; 4]) -> [u32; 4] {
        let [a, b, c, d]: [V; 4] = from_fn(|lane| from_fn(|vector| vectors[vector][lane]));
        A::add(self, A::add(self, a, b), A::add(self, c, d))
    }

    #[inline(always)]
    unsafe fn look_up_bytes(self, window: *const u8, indices: V) -> V {
        // SAFETY: each index is cut down to the window.
        unsafe { of_bytes(from_fn(|at| *window.add(usize::from(bytes(indices)[at] % 16)))) }
    }

    #[inline(always)]
    unsafe fn look_up_floats(self, window: *const u8, indices: V) -> V {
        // SAFETY: each index is cut down to the window.
        unsafe { from_fn(|lane| window.cast::<u32>().add(indices[lane] as usize % 4).read_unaligned()) }
    }

    #[inline(always)]
    unsafe fn load_part(self, from: *const u8, parts: usize) -> V {
        // SAFETY: a half or a quarter is less than a vector, and is all that is read.
        unsafe { self.load_partial(from, 16 / parts) }
    }

    #[inline(always)]
    unsafe fn load_partial(self, from: *const u8, count: usize) -> V {
        let mut vector = [0; 16];
        // SAFETY: the caller vouches for `count` bytes, which fit a vector.
        unsafe { copy_nonoverlapping(from, vector.as_mut_ptr(), count) };
        of_bytes(vector)
    }

    #[inline(always)]
    unsafe fn store_partial(self, to: *mut u8, vector: V, count: usize) {
        // SAFETY: the caller vouches for `count` bytes, which fit a vector.
        unsafe { copy_nonoverlapping(bytes(vector).as_ptr(), to, count) }
    }

    #[inline(always)]
    unsafe fn store_nonzero(self, vector: V, first_index: V, values: *mut f32, indices: *mut u16) -> usize {
        let mut count = 0;
        for lane in 0..4 {
            let bits = vector[lane];
            // SAFETY: `count` is at most `lane`, and the caller vouches for four elements.
            unsafe {
                *values.add(count) = f32::from_bits(bits);
                *indices.add(count) = (first_index[0] as u16).wrapping_add(lane as u16);
            }
            count += usize::from(bits << 1 != 0);
        }
        count
    }
}
