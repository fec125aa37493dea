//! The terms in which a type's unpacking is written. It reads like scalar code for one block, and runs on a vector of
//! output channels.

use super::form::Form;
use crate::isa::Isa;
use std::ops::{Add, BitOr, Mul, Shl};

/// How to read one type of blocks. `Form` says how the parts make a weight.
///
/// # Safety
/// For any weight and sub-block of a block, the methods read only fields that lie within its form.
pub unsafe trait Unpack {
    const FORM: Form;
    /// The quants and the multiples are already as the ISA multiplies them.
    const IS_UNPACKED: bool = false;

    /// The form of a layer's blocks. It is nested and wide as `FORM` is. What is constant here is so in the kernels.
    #[inline(always)]
    fn form(_layer: &Form) -> Form {
        Self::FORM
    }

    /// The four quants from the weight `at` on, which is a multiple of four.
    fn quants<S: Isa>(block: Block<S>, at: usize) -> Words<S>;

    fn scale<S: Isa>(block: Block<S>) -> Floats<S>;

    /// For a nested type. It fits in an i8.
    #[inline(always)]
    fn multiple<S: Isa>(block: Block<S>, _sub_block: usize) -> Words<S> {
        block.constant(1)
    }

    /// For a type that has offsets.
    #[inline(always)]
    fn offset<S: Isa>(block: Block<S>, _sub_block: usize) -> Floats<S> {
        block.constant(0).into_floats()
    }
}

/// One block of each channel of a panel. Fields are named by their first byte in the file's block.
#[derive(Clone, Copy)]
pub struct Block<S> {
    pub isa: S,
    pub form: Form,
    data: *const u8,
}

impl<S: Isa> Block<S> {
    /// # Safety
    /// `data` is a readable block of a panel of this form. The result goes only to that form's `Unpack`, which is asked
    /// only for parts that the block has.
    #[inline(always)]
    pub unsafe fn new(isa: S, form: Form, data: *const u8) -> Self {
        Block { isa, form, data }
    }

    /// The first lane of a field, which is readable for all lanes.
    #[inline(always)]
    fn field(self, at: usize, size: usize) -> *const u8 {
        debug_assert!(at + size <= self.form.block_bytes());
        self.data.wrapping_add(at * S::LANES)
    }

    #[inline(always)]
    pub fn word(self, at: usize) -> Words<S> {
        // SAFETY: the field is a whole vector.
        Words(self.isa, unsafe { self.isa.load(self.field(at, 4)) })
    }

    #[inline(always)]
    pub fn f16(self, at: usize) -> Floats<S> {
        // SAFETY: the field is half a vector.
        Floats(self.isa, self.isa.widen_f16(unsafe { self.isa.load_part(self.field(at, 2), 2) }))
    }

    #[inline(always)]
    pub fn u8(self, at: usize) -> Words<S> {
        // SAFETY: the field is a quarter of a vector.
        Words(self.isa, self.isa.widen_bytes_to_i32::<false>(unsafe { self.isa.load_part(self.field(at, 1), 4) }))
    }

    #[inline(always)]
    pub fn i8(self, at: usize) -> Words<S> {
        // SAFETY: the field is a quarter of a vector.
        Words(self.isa, self.isa.widen_bytes_to_i32::<true>(unsafe { self.isa.load_part(self.field(at, 1), 4) }))
    }

    /// Of 16 bytes from `first` on, whose low halves hold 16 weights and whose high halves the next 16, four from `at`
    /// on.
    #[inline(always)]
    pub fn nibbles(self, first: usize, at: usize) -> Words<S> {
        self.word(first + at % 16).bits(at / 16 * 4, 4)
    }

    #[inline(always)]
    pub fn constant(self, value: i32) -> Words<S> {
        Words(self.isa, self.isa.splat(value as u32))
    }
}

/// An i32, or four bytes, for each channel.
#[derive(Clone, Copy)]
pub struct Words<S: Isa>(S, pub S::Vector);

/// An f32 for each channel.
#[derive(Clone, Copy)]
pub struct Floats<S: Isa>(S, pub S::Vector);

impl<S: Isa> Words<S> {
    /// Shifts right, and keeps the bits of the mask.
    #[inline(always)]
    pub fn masked(self, shift: usize, mask: u32) -> Self {
        let isa = self.0;
        Words(isa, isa.and(isa.shift_right_i32(self.1, shift as u32), isa.splat(mask)))
    }

    /// `count` bits of each byte, from the bit `first` on.
    #[inline(always)]
    pub fn bits(self, first: usize, count: usize) -> Self {
        self.masked(first, 0x0101_0101 * ((1 << count) - 1))
    }

    /// The table's entry for each byte, which is below 16.
    #[inline(always)]
    pub fn look_up(self, table: &[u8; 16]) -> Self {
        const { assert!(S::BYTE_WINDOW == 16) };
        // SAFETY: the table is a whole window.
        Words(self.0, unsafe { self.0.look_up_bytes(table.as_ptr(), self.1) })
    }

    #[inline(always)]
    pub fn flip(self, bits: u32) -> Self {
        Words(self.0, self.0.xor(self.1, self.0.splat(bits)))
    }

    #[inline(always)]
    pub fn min(self, other: Self) -> Self {
        Words(self.0, self.0.min_i32(self.1, other.1))
    }

    #[inline(always)]
    pub fn max(self, other: Self) -> Self {
        Words(self.0, self.0.max_i32(self.1, other.1))
    }

    #[inline(always)]
    pub fn to_f32(self) -> Floats<S> {
        Floats(self.0, self.0.i32_to_f32(self.1))
    }

    /// The floats that have these bits.
    #[inline(always)]
    pub fn into_floats(self) -> Floats<S> {
        Floats(self.0, self.1)
    }
}

macro_rules! operators {
    ($($trait:ident::$method:ident($type:ident, $right:ty) = |$isa:ident, $a:ident, $b:ident| $body:expr;)+) => {$(
        impl<S: Isa> $trait<$right> for $type<S> {
            type Output = Self;

            #[inline(always)]
            fn $method(self, $b: $right) -> Self {
                let $type($isa, $a) = self;
                $type($isa, $body)
            }
        }
    )+};
}

operators! {
    BitOr::bitor(Words, Self) = |isa, a, b| isa.or(a, b.1);
    Shl::shl(Words, u32) = |isa, a, count| isa.shift_left_i32(a, count);
    Add::add(Words, i32) = |isa, a, b| isa.add_i32(a, isa.splat(b as u32));
    Mul::mul(Words, u32) = |isa, a, b| isa.mul_i32(a, isa.splat(b));
    Add::add(Floats, Self) = |isa, a, b| isa.add_f32(a, b.1);
    Mul::mul(Floats, Self) = |isa, a, b| isa.mul_f32(a, b.1);
    Mul::mul(Floats, f32) = |isa, a, b| isa.mul_f32(a, isa.splat_f32(b));
}
