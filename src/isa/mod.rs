//! Instruction sets: the vector operations that every kernel is written in, and their detection.
//!
//! A value of an [`Isa`] type is a token: it exists only if the CPU has those instructions. A kernel is a generic body
//! inside [`kernel!`], which compiles it with the token's features. Everything that it calls must be
//! `#[inline(always)]`, closures included, or the intrinsics become function calls.

mod arithmetic;
mod caches;
mod cpu;
mod family;
mod portable;
pub mod tiles;

#[cfg(target_arch = "x86_64")]
mod avx2;
#[cfg(target_arch = "x86_64")]
mod avx512;
#[cfg(target_arch = "aarch64")]
mod neon;

pub use arithmetic::{Arithmetic, Float, NonSaturating, Packing, Pairs, Quads};
pub use caches::Caches;
pub use cpu::Cpu;
pub(crate) use family::with_isa;
pub use family::{AnyIsa, Family};
#[cfg(target_arch = "aarch64")]
pub use neon::{DOTPROD, I8MM, Neon, PLAIN};
pub use portable::Portable;
#[cfg(target_arch = "x86_64")]
pub use {avx2::Avx2, avx512::Avx512};

/// The most 32-bit lanes in any ISA's vector.
pub const MAX_LANES: usize = 16;

/// The operands that an ISA's four-byte dot product takes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ByteDot {
    /// There is none that is exact: bytes are widened to 16 bits.
    None,
    #[cfg(target_arch = "aarch64")]
    Signed,
    UnsignedBySigned,
}

/// Operations on one untyped vector of `LANES` 32-bit lanes. A "block" is 128 bits of it.
pub trait Isa: Copy + Send + Sync + 'static {
    type Vector: Copy;
    /// The same vectors without the dot products, so that levels share their other kernels.
    type Base: Isa;
    /// Vectors of at most 256 bits, for work that would not fill longer ones.
    type Narrow: Isa;
    const FAMILY: Family;
    const LANES: usize;
    const BYTES: usize = 4 * Self::LANES;
    const REGISTERS: usize;
    const BYTE_DOT: ByteDot;
    /// Whether its multiplies select and widen elements themselves. If so, it has `multiply_rows` and `dot_one_of_two`.
    const BY_ELEMENT: bool = false;
    /// Whether it has Arm's matrix multiply, with which `mmla_quants` takes half the instructions of `dot_quants`.
    const HAS_MMLA: bool = false;
    /// The size of the table that `dot_looked_up` takes, if it has that.
    const TABLE_BYTES: usize = 0;

    /// The inputs that `look_up_bytes` and `look_up_floats` choose among.
    const BYTE_WINDOW: usize = 16;
    const FLOAT_WINDOW: usize = 4;
    /// Whether the first operand of `dot_bytes` is unsigned.
    const FIRST_UNSIGNED: bool = true;
    /// Whether `dot_bytes` adds neighbouring products in 16 bits, with saturation.
    const PAIRS_SATURATE: bool = false;

    /// Whether this CPU has the instructions.
    fn is_detected() -> bool;
    /// # Safety
    /// The ISA `is_detected`.
    unsafe fn assume() -> Self;

    #[inline(always)]
    fn base(self) -> Self::Base {
        // SAFETY: its instructions are among this token's.
        unsafe { Self::Base::assume() }
    }

    /// Calls `body` from a function that is compiled with this ISA's features.
    fn enter<R>(self, body: impl FnOnce() -> R) -> R;

    fn splat(self, bits: u32) -> Self::Vector;
    fn splat_u16(self, bits: u16) -> Self::Vector;
    /// Reads `bytes` (fewer than `BYTES`) and zeroes the rest.
    ///
    /// # Safety
    /// Those bytes are readable.
    unsafe fn load_partial(self, from: *const u8, bytes: usize) -> Self::Vector;
    /// Writes the first `bytes` (fewer than `BYTES`).
    ///
    /// # Safety
    /// Those bytes are writable.
    unsafe fn store_partial(self, to: *mut u8, vector: Self::Vector, bytes: usize);
    /// Writes the f32 lanes that are not ±0 to `values`, in order, and `first_index` plus their lane numbers to
    /// `indices`. Returns how many there are. `first_index` is a u16, repeated.
    ///
    /// # Safety
    /// Both arrays have room for `LANES` elements.
    unsafe fn store_nonzero(
        self,
        vector: Self::Vector,
        first_index: Self::Vector,
        values: *mut f32,
        indices: *mut u16,
    ) -> usize;

    fn and(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    fn or(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    fn xor(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    fn add_i16(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    fn mul_i16(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    fn add_i32(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    fn mul_i32(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    fn min_i32(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    fn max_i32(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    /// Bit `i` is set if the u16 at `i` is at least `limit`.
    fn at_least_u16(self, a: Self::Vector, limit: u16) -> u32;
    /// `count` is below 32.
    fn shift_left_i32(self, a: Self::Vector, count: u32) -> Self::Vector;
    /// Arithmetic shift by `count`, which is below 32.
    fn shift_right_i32(self, a: Self::Vector, count: u32) -> Self::Vector;
    /// Adds to each lane the dot product of its two i16 in `a` and `b`.
    fn dot_pairs(self, sum: Self::Vector, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    /// As `dot_pairs`, but each product may go to any lane.
    #[inline(always)]
    fn dot_pairs_across(self, sum: Self::Vector, a: Self::Vector, b: Self::Vector) -> Self::Vector {
        self.dot_pairs(sum, a, b)
    }
    /// Adds one `quarter` of two lines of u8, which are `spread`, each times its own i16 of the repeated `k_group`.
    #[inline(always)]
    fn dot_line_pair(
        self,
        sum: Self::Vector,
        lines: [Self::Vector; 2],
        quarter: usize,
        k_group: Self::Vector,
    ) -> Self::Vector {
        let pairs = self.zip::<1>(lines[0], lines[1])[quarter / 2];
        self.dot_pairs(sum, self.zip::<1>(pairs, self.zero())[quarter % 2], k_group)
    }
    /// Adds to each lane the dot product of its four bytes in `a` and `b`, signed as `BYTE_DOT` says.
    fn dot_quads(self, _sum: Self::Vector, _a: Self::Vector, _b: Self::Vector) -> Self::Vector {
        unreachable!("this ISA has no byte dot product")
    }

    /// As `dot_quads`, on any ISA. `a` is unsigned if `FIRST_UNSIGNED`, and `b` is signed.
    fn dot_bytes(self, sum: Self::Vector, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    /// `dot_bytes` of `quants` and the repeated KR group `INDEX` of four. If `PAIRS_SATURATE`, the sum is instead two
    /// wrapping i16 in each lane, one for each pair of products, and the caller must keep each pair from saturating.
    ///
    /// # Safety
    /// The four KR groups are readable.
    #[inline(always)]
    unsafe fn dot_quants<const INDEX: i32>(
        self,
        sum: Self::Vector,
        quants: Self::Vector,
        k_groups: *const u8,
    ) -> Self::Vector {
        // SAFETY: the KR group is one of the four.
        self.dot_bytes(sum, quants, unsafe { self.splat_kr_group::<INDEX>(k_groups) })
    }
    /// The window's byte at each byte of `indices`, which are below `BYTE_WINDOW`. A window of 64 ignores the top bits.
    ///
    /// # Safety
    /// The window is readable.
    unsafe fn look_up_bytes(self, window: *const u8, indices: Self::Vector) -> Self::Vector;
    /// The window's f32 at each lane of `indices`, modulo `FLOAT_WINDOW`.
    ///
    /// # Safety
    /// The window is readable.
    unsafe fn look_up_floats(self, window: *const u8, indices: Self::Vector) -> Self::Vector;

    fn add_f32(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    fn mul_f32(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    fn div_f32(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    /// `sum + a * b`, fused where the ISA can.
    fn mul_add_f32(self, sum: Self::Vector, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    /// NaN in `b` stays NaN. With NaN in `a` alone, the result is NaN or `b`.
    fn max_f32(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    /// NaN in `a` stays NaN, and a zero keeps its sign.
    fn clamp_f32(self, a: Self::Vector, low: Self::Vector, high: Self::Vector) -> Self::Vector;
    fn replace_nan(self, a: Self::Vector, with: Self::Vector) -> Self::Vector;
    fn i32_to_f32(self, a: Self::Vector) -> Self::Vector;
    /// To the nearest i32, ties to even, for magnitudes below 2^22.
    fn round_to_i32(self, a: Self::Vector) -> Self::Vector;
    fn truncate_to_i32(self, a: Self::Vector) -> Self::Vector;
    /// Truncates any float, as Rust's `as` does: it saturates, and NaN gives 0.
    fn saturate_to_i32(self, a: Self::Vector) -> Self::Vector;

    /// Extends the first half of the bytes.
    fn widen_bytes_to_i16<const SIGNED: bool>(self, a: Self::Vector) -> Self::Vector;
    /// Extends the first quarter of the bytes.
    fn widen_bytes_to_i32<const SIGNED: bool>(self, a: Self::Vector) -> Self::Vector;
    /// Converts the bf16 in the first half of the vector.
    fn widen_bf16(self, a: Self::Vector) -> Self::Vector;
    /// Converts the f16 in the first half of the vector.
    fn widen_f16(self, a: Self::Vector) -> Self::Vector;
    /// Truncates to bf16, into the first half of the vector.
    fn narrow_to_bf16(self, a: Self::Vector) -> Self::Vector;
    /// Saturates four vectors of i32 to u8, in order.
    fn narrow_to_u8(self, vectors: [Self::Vector; 4]) -> Self::Vector;
    /// The even-numbered elements of `a`, then those of `b`. An element is `SIZE` bytes: 1 or 4.
    fn even_elements<const SIZE: usize>(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;

    /// Alternates the `SIZE`-byte elements (1 or 2) of `a` and `b` within each block: low halves, then high halves.
    fn zip<const SIZE: usize>(self, a: Self::Vector, b: Self::Vector) -> [Self::Vector; 2];
    /// Cuts the vector into `parts` (2 or 4) and deals each part out evenly among the blocks. Zipping `parts` such
    /// vectors block by block then leaves their elements in order.
    fn spread(self, a: Self::Vector, parts: usize) -> Self::Vector;
    /// Permutes the lanes by the u32 of `lanes`, and then the bytes of each block by those of `bytes`, which are below
    /// 16. The lanes of the first block stay as they are.
    fn pick_bytes(self, a: Self::Vector, lanes: Self::Vector, bytes: Self::Vector) -> Self::Vector;
    /// Transposes the lanes of the first `LANES` vectors.
    fn transpose(self, square: &mut [Self::Vector; MAX_LANES]);
    /// The sum of each vector's lanes.
    fn sum_lanes<A: Arithmetic>(self, vectors: [Self::Vector; 4]) -> [u32; 4];

    /// Adds, to any lanes, the u8 of the table at each u16 of `positions`, times the i8 in that u16 of `weights`.
    ///
    /// # Safety
    /// The table is readable.
    unsafe fn dot_looked_up(
        self,
        _sum: Self::Vector,
        _table: *const u8,
        _positions: Self::Vector,
        _weights: Self::Vector,
    ) -> Self::Vector {
        unreachable!("this ISA has no wide table look-up")
    }

    /// The dense micro-kernel's loop, with a register for each row. It multiplies as many of the first `k_groups` as
    /// suit it, and returns their number. `right` is an address, and the bytes from KR group to KR group.
    ///
    /// # Safety
    /// Each row has that many adjoining KR groups, and `right` has `VECTORS` adjoining vectors for each.
    unsafe fn multiply_rows<A: Arithmetic, const ROWS: usize, const VECTORS: usize>(
        self,
        _sums: &mut [[Self::Vector; VECTORS]; ROWS],
        _rows: [*const u8; ROWS],
        _right: (*const u8, usize),
        _k_groups: usize,
    ) -> usize {
        unreachable!("this ISA does not multiply by element")
    }

    /// `dot_pairs` of `weights` with vector 0 or 1 of two in memory. Calls for both share their load.
    ///
    /// # Safety
    /// Both are readable.
    unsafe fn dot_one_of_two(
        self,
        _sum: Self::Vector,
        _both: *const u8,
        _which: usize,
        _weights: Self::Vector,
    ) -> Self::Vector {
        unreachable!("this ISA does not multiply by element")
    }

    /// Adds the products of four unsigned panels of `k_groups` KR groups with each row's signed bytes. Each pair of a
    /// panel's vectors has been through `interleave_for_mmla`.
    ///
    /// # Safety
    /// `k_groups` is a multiple of four. Each row has that many KR groups, and each panel that many vectors.
    unsafe fn mmla_quants<const ROWS: usize>(
        self,
        _sums: &mut [[Self::Vector; 4]; ROWS],
        _rows: [*const u8; ROWS],
        _panels: [*const u8; 4],
        _k_groups: usize,
    ) {
        unreachable!("this ISA has no matrix multiply")
    }

    /// Two consecutive vectors of a panel, in the order that `mmla_quants` takes if the ISA has that.
    #[inline(always)]
    fn interleave_for_mmla(self, vectors: [Self::Vector; 2]) -> [Self::Vector; 2] {
        vectors
    }

    #[inline(always)]
    fn zero(self) -> Self::Vector {
        self.splat(0)
    }

    #[inline(always)]
    fn splat_f32(self, value: f32) -> Self::Vector {
        self.splat(value.to_bits())
    }

    /// # Safety
    /// `BYTES` bytes are readable.
    #[inline(always)]
    unsafe fn load<T>(self, from: *const T) -> Self::Vector {
        // SAFETY: the read is of `BYTES` bytes at any alignment, and any bits are a vector.
        unsafe { from.cast::<Self::Vector>().read_unaligned() }
    }

    /// # Safety
    /// `BYTES` bytes are writable.
    #[inline(always)]
    unsafe fn store<T>(self, to: *mut T, vector: Self::Vector) {
        // SAFETY: the write is of `BYTES` bytes at any alignment.
        unsafe { to.cast::<Self::Vector>().write_unaligned(vector) }
    }

    /// # Safety
    /// The KR group `INDEX` is readable.
    #[inline(always)]
    unsafe fn splat_kr_group<const INDEX: i32>(self, k_groups: *const u8) -> Self::Vector {
        // SAFETY: the read is of that KR group, at any alignment.
        self.splat(unsafe { k_groups.cast::<u32>().add(INDEX as usize).read_unaligned() })
    }

    /// Makes the compiler compute a vector here, in the order written. It would reorder a full accumulator tile's sums,
    /// and spill.
    #[inline(always)]
    fn pin(self, vector: Self::Vector) -> Self::Vector {
        vector
    }

    /// Each of four KR groups, repeated. An ISA whose shuffles are cheaper than its loads reads them at once.
    ///
    /// # Safety
    /// The KR groups are readable.
    #[inline(always)]
    unsafe fn splat_four(self, from: *const u8) -> [Self::Vector; 4] {
        // SAFETY: the read is of the four KR groups, at any alignment.
        let [a, b, c, d] = unsafe { from.cast::<[u32; 4]>().read_unaligned() };
        [self.splat(a), self.splat(b), self.splat(c), self.splat(d)]
    }

    /// Reads the first `BYTES / parts` bytes, for `parts` of 2 or 4. The rest of the vector is unspecified.
    ///
    /// # Safety
    /// Those bytes are readable.
    unsafe fn load_part(self, from: *const u8, parts: usize) -> Self::Vector;

    /// Reads `bytes`, or a whole vector if that is less, and zeroes the rest.
    ///
    /// # Safety
    /// Those bytes are readable.
    #[inline(always)]
    unsafe fn load_up_to<T>(self, from: *const T, bytes: usize) -> Self::Vector {
        // SAFETY: neither branch reads more than `bytes`.
        unsafe { if bytes >= Self::BYTES { self.load(from) } else { self.load_partial(from.cast(), bytes) } }
    }

    /// Writes `bytes`, or the whole vector if that is less.
    ///
    /// # Safety
    /// Those bytes are writable.
    #[inline(always)]
    unsafe fn store_up_to<T>(self, to: *mut T, vector: Self::Vector, bytes: usize) {
        // SAFETY: neither branch writes more than `bytes`.
        unsafe {
            if bytes >= Self::BYTES { self.store(to, vector) } else { self.store_partial(to.cast(), vector, bytes) }
        }
    }

    /// The bits of `a` where the repeated `mask` has ones, and elsewhere those of `b`.
    #[inline(always)]
    fn select_bits(self, mask: u32, a: Self::Vector, b: Self::Vector) -> Self::Vector {
        self.xor(self.and(self.xor(a, b), self.splat(mask)), b)
    }

    /// Zeroes all but the first `bytes`, which are at most `BYTES`.
    #[inline(always)]
    fn keep_bytes(self, vector: Self::Vector, bytes: usize) -> Self::Vector {
        static WINDOW: [[u8; 4 * MAX_LANES]; 2] = [[0xFF; 4 * MAX_LANES], [0; 4 * MAX_LANES]];
        let start = 4 * MAX_LANES - bytes.min(Self::BYTES);
        // SAFETY: a whole vector follows any start in the first half.
        self.and(vector, unsafe { self.load(WINDOW.as_flattened().as_ptr().add(start)) })
    }
}

/// How many bytes ahead a loop that waits for memory asks for its weights.
pub const STREAM_AHEAD: usize = 2048;

/// Asks for the cache line at `address`, which need not be valid.
#[inline(always)]
pub fn prefetch<T>(address: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: SSE is in the baseline, and a prefetch cannot fault.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(address.cast());
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: a prefetch cannot fault, and changes nothing that a program can see.
    unsafe {
        std::arch::asm!("prfm pldl1keep, [{}]", in(reg) address.addr(), options(nomem, nostack, preserves_flags));
    }
    #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
    let _ = address;
}

/// As [`prefetch`], for data that would crowd L1. Only x86 kernels use it.
#[inline(always)]
pub fn prefetch_to_l2(_address: *const u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: SSE is in the baseline, and a prefetch cannot fault.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T1 }>(_address.cast());
    }
}

/// Makes the compiler keep an address in a register of its own, and forget how it was computed.
#[inline(always)]
#[allow(clippy::pointers_in_nomem_asm_block, reason = "the address is not followed")]
pub fn in_register(mut address: *const u8) -> *const u8 {
    #[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
    // SAFETY: no instruction is emitted.
    unsafe {
        std::arch::asm!("/* {0} */", inout(reg) address, options(pure, nomem, nostack, preserves_flags));
    }
    address
}

/// Makes the compiler forget a count, so that it does not unroll a loop of so many passes.
#[inline(always)]
pub fn not_unrolled(count: usize) -> usize {
    in_register(std::ptr::without_provenance(count)).addr()
}

/// Compiles `body` as a function of its own, with the features of the token `isa`, and calls it.
macro_rules! kernel {
    ($isa:expr, $body:expr) => {
        $isa.enter(
            #[inline(always)]
            move || $body,
        )
    };
}
pub(crate) use kernel;

/// Evaluates `body` with the constant `name` equal to `value`, one of those listed. Choices that fail the constant
/// `condition` are not compiled.
macro_rules! with_const {
    ($name:ident = $value:expr, [$($choice:literal),+] if $condition:expr, $body:expr) => {
        match $value {
            $($choice => {
                const $name: usize = $choice;
                if const { $condition } { $body } else { unreachable!() }
            })+
            _ => unreachable!(),
        }
    };
}
pub(crate) use with_const;

/// Defines an ISA's methods from one expression each.
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
macro_rules! intrinsics {
    ($(fn $name:ident $(<const $constant:ident: $kind:ty>)? ($($argument:ident: $type:ty),*) -> $result:ty = $body:expr;)+) => {$(
        #[inline(always)]
        fn $name $(<const $constant: $kind>)? (self, $($argument: $type),*) -> $result {
            // SAFETY: the token proves that the CPU has these instructions, and they touch no memory.
            unsafe { $body }
        }
    )+};
}
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
use intrinsics;

/// Defines `detect`, which checks for CPU features, and `enter`, which enables them, from one list.
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
macro_rules! features {
    ($module:ident, $detected:ident, $($feature:tt),+) => {
        mod $module {
            pub fn detect() -> bool {
                $(std::arch::$detected!($feature))&&+
            }

            #[inline(never)]
            $(#[target_feature(enable = $feature)])+
            pub fn enter<R>(body: impl FnOnce() -> R) -> R {
                body()
            }
        }
    };
}
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
use features;
