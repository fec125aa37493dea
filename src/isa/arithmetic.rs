//! The multiply-adds that tiles are generic over.
//!
//! Each multiplies a *word*: 32 bits that hold `KR` neighbours along the depth. One operand is a vector of words,
//! the other a single word repeated in every lane, and each lane's sum is 32 bits.

use super::{ByteDot, Isa};
use crate::view::Element;

pub trait Arithmetic: Copy + Send + Sync + 'static {
    /// The arithmetic with the same words whose packers this one shares.
    type Packed: Arithmetic;
    /// Elements in a word.
    const KR: usize;
    /// A word whose elements are all 1.
    const ONES: u32;
    const FLOAT: bool = Self::KR == 1;
    /// For bytes: whether the repeated word is unsigned.
    const WORD_UNSIGNED: bool = false;
    /// For bytes: whether one operand is unsigned, whatever the ISA's own dot product takes.
    const NEEDS_UNSIGNED: bool = false;
    /// Whether `mul_add` keeps a constant in a register.
    const HAS_CONSTANT: bool = false;

    fn mul_add<S: Isa>(isa: S, sum: S::Vector, vector: S::Vector, word: S::Vector) -> S::Vector;

    /// As `mul_add`, for a sum whose lanes will be added up.
    #[inline(always)]
    fn mul_add_across<S: Isa>(isa: S, sum: S::Vector, vector: S::Vector, word: S::Vector) -> S::Vector {
        if Self::KR == 2 { isa.dot_pairs_across(sum, vector, word) } else { Self::mul_add(isa, sum, vector, word) }
    }

    #[inline(always)]
    fn add<S: Isa>(isa: S, a: S::Vector, b: S::Vector) -> S::Vector {
        if Self::FLOAT { isa.add_f32(a, b) } else { isa.add_i32(a, b) }
    }

    #[inline(always)]
    fn add_scalar(a: u32, b: u32) -> u32 {
        if Self::FLOAT { (f32::from_bits(a) + f32::from_bits(b)).to_bits() } else { a.wrapping_add(b) }
    }

    /// Turns the first `KR` vectors, one for each step of the depth, into vectors of words. The words are in order
    /// if the inputs were [`Isa::spread`].
    #[inline(always)]
    fn interleave<S: Isa>(isa: S, lines: [S::Vector; 4]) -> [S::Vector; 4] {
        let [a, b, c, d] = lines;
        match Self::KR {
            1 => lines,
            2 => {
                let [low, high] = isa.zip::<2>(a, b);
                [low, high, c, d]
            }
            _ => {
                let (ab, cd) = (isa.zip::<1>(a, b), isa.zip::<1>(c, d));
                let (low, high) = (isa.zip::<2>(ab[0], cd[0]), isa.zip::<2>(ab[1], cd[1]));
                [low[0], low[1], high[0], high[1]]
            }
        }
    }

    /// The inverse of `interleave`, which rotates the bits of an element's index and so undoes itself if repeated.
    #[inline(always)]
    fn deinterleave<S: Isa>(isa: S, words: [S::Vector; 4]) -> [S::Vector; 4] {
        let twice = Self::interleave(isa, Self::interleave(isa, words));
        if Self::KR == 2 { Self::interleave(isa, twice) } else { twice }
    }
}

/// One f32 in a word.
#[derive(Clone, Copy)]
pub struct Float;

impl Arithmetic for Float {
    type Packed = Float;
    const KR: usize = 1;
    const ONES: u32 = 1f32.to_bits();

    #[inline(always)]
    fn mul_add<S: Isa>(isa: S, sum: S::Vector, vector: S::Vector, word: S::Vector) -> S::Vector {
        isa.mul_add_f32(sum, vector, word)
    }
}

/// Two i16 in a word: exact where the ISA's byte products would saturate.
#[derive(Clone, Copy)]
pub struct Pairs;

impl Arithmetic for Pairs {
    type Packed = Pairs;
    const KR: usize = 2;
    const ONES: u32 = 0x0001_0001;

    #[inline(always)]
    fn mul_add<S: Isa>(isa: S, sum: S::Vector, vector: S::Vector, word: S::Vector) -> S::Vector {
        isa.dot_pairs(sum, vector, word)
    }
}

/// Four bytes in a word.
#[derive(Clone, Copy)]
pub struct Quads<const WORD_UNSIGNED: bool>;

impl<const WORD_UNSIGNED: bool> Arithmetic for Quads<WORD_UNSIGNED> {
    type Packed = Quads<false>;
    const KR: usize = 4;
    const ONES: u32 = 0x0101_0101;
    const WORD_UNSIGNED: bool = WORD_UNSIGNED;

    #[inline(always)]
    fn mul_add<S: Isa>(isa: S, sum: S::Vector, vector: S::Vector, word: S::Vector) -> S::Vector {
        if WORD_UNSIGNED { isa.dot_quads(sum, word, vector) } else { isa.dot_quads(sum, vector, word) }
    }
}

/// Unsigned bytes by signed ones, of which no two neighbours add up to more than 128 in size. An ISA that adds pairs of
/// products in 16 bits is then exact, in fewer instructions than [`Pairs`] take.
#[derive(Clone, Copy)]
pub struct NonSaturating<const WORD_UNSIGNED: bool>;

impl<const WORD_UNSIGNED: bool> Arithmetic for NonSaturating<WORD_UNSIGNED> {
    type Packed = Quads<false>;
    const KR: usize = 4;
    const ONES: u32 = 0x0101_0101;
    const WORD_UNSIGNED: bool = WORD_UNSIGNED;
    const NEEDS_UNSIGNED: bool = true;
    const HAS_CONSTANT: bool = true;

    #[inline(always)]
    fn mul_add<S: Isa>(isa: S, sum: S::Vector, vector: S::Vector, word: S::Vector) -> S::Vector {
        if WORD_UNSIGNED { isa.dot_bytes(sum, word, vector) } else { isa.dot_bytes(sum, vector, word) }
    }
}

/// An arithmetic on an ISA, for code that is not generic over them. Sizes are kept as powers of two, so that dividing by
/// one is a shift.
#[derive(Clone, Copy, PartialEq)]
pub struct Packing {
    lanes: u8,
    group: u8,
    /// For bytes: whether the repeated word is unsigned, and whether the vector is.
    pub word_unsigned: bool,
    pub vector_unsigned: bool,
}

impl Packing {
    pub const fn of<S: Isa, A: Arithmetic>() -> Packing {
        Packing {
            lanes: S::LANES.ilog2() as u8,
            group: A::KR.ilog2() as u8,
            word_unsigned: A::WORD_UNSIGNED,
            vector_unsigned: (matches!(S::BYTE_DOT, ByteDot::UnsignedBySigned) || A::NEEDS_UNSIGNED)
                && !A::WORD_UNSIGNED,
        }
    }

    /// Words in a vector.
    #[inline(always)]
    pub const fn lanes(self) -> usize {
        1 << self.lanes
    }

    /// Elements in a word.
    #[inline(always)]
    pub const fn kr(self) -> usize {
        1 << self.group
    }

    #[inline(always)]
    pub const fn is_float(self) -> bool {
        self.group == 0
    }

    /// A word of integers that are all 1.
    #[inline(always)]
    pub const fn ones(self) -> u32 {
        if self.kr() == 2 { Pairs::ONES } else { Quads::<false>::ONES }
    }

    /// The words that hold so many elements.
    #[inline(always)]
    pub const fn k_groups(self, elements: usize) -> usize {
        (elements + self.kr() - 1) >> self.group
    }

    /// So many words, rounded up to whole vectors.
    #[inline(always)]
    pub const fn padded(self, words: usize) -> usize {
        (words + self.lanes() - 1) & !(self.lanes() - 1)
    }

    /// What must be added to bytes of this type in the vector, if words of 16 bits are made of them without a sign.
    #[inline(always)]
    pub fn vector_shift(self, element: Element) -> i32 {
        sign_shift(element, self.kr() == 2 || self.vector_unsigned)
    }

    /// What packing adds to each integer of an operand that has `offset`. Pairs have room for an ordinary offset, which
    /// then needs no correction. Bytes only get the signedness that the dot product takes.
    #[inline(always)]
    pub fn packing_shift(self, element: Element, offset: i64, is_word: bool) -> i32 {
        match self.kr() {
            2 if offset.unsigned_abs() <= 255 => offset as i32,
            4 => sign_shift(element, if is_word { self.word_unsigned } else { self.vector_unsigned }),
            _ => 0,
        }
    }
}

#[inline(always)]
fn sign_shift(element: Element, unsigned: bool) -> i32 {
    match (element, unsigned) {
        (Element::I8, true) => 128,
        (Element::U8, false) => -128,
        _ => 0,
    }
}
