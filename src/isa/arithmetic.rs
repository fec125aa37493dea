//! The multiply-adds that micro-kernels are generic over.
//!
//! Each multiplies KR groups: 32 bits that hold `KR` elements which are consecutive along K. The right operand is a
//! vector of KR groups, and the left one is a single KR group broadcast to every lane. Each lane's sum has 32 bits.

use super::{ByteDot, Isa};
use crate::view::Element;

pub trait Arithmetic: Copy + Send + Sync + 'static {
    /// The arithmetic whose packers this one shares, because their KR groups have the same layout.
    type Packed: Arithmetic;
    /// The number of elements in a KR group.
    const KR: usize;
    /// A KR group whose elements are all 1.
    const ONES: u32;
    const FLOAT: bool = Self::KR == 1;
    /// For bytes: whether the left operand is unsigned.
    const LEFT_UNSIGNED: bool = false;
    /// For bytes: whether one operand is unsigned, whatever the ISA's own dot product takes.
    const NEEDS_UNSIGNED: bool = false;
    /// Whether `mul_add` keeps a constant in a register.
    const HAS_CONSTANT: bool = false;

    fn mul_add<S: Isa>(isa: S, sum: S::Vector, vector: S::Vector, left: S::Vector) -> S::Vector;

    /// As `mul_add`, for a sum whose lanes will be added up.
    #[inline(always)]
    fn mul_add_across<S: Isa>(isa: S, sum: S::Vector, vector: S::Vector, left: S::Vector) -> S::Vector {
        if Self::KR == 2 { isa.dot_pairs_across(sum, vector, left) } else { Self::mul_add(isa, sum, vector, left) }
    }

    #[inline(always)]
    fn add<S: Isa>(isa: S, a: S::Vector, b: S::Vector) -> S::Vector {
        if Self::FLOAT { isa.add_f32(a, b) } else { isa.add_i32(a, b) }
    }

    #[inline(always)]
    fn add_scalar(a: u32, b: u32) -> u32 {
        if Self::FLOAT { (f32::from_bits(a) + f32::from_bits(b)).to_bits() } else { a.wrapping_add(b) }
    }

    /// Turns the first `KR` vectors, one for each index of K, into vectors of KR groups. The groups are in order if the
    /// inputs went through [`Isa::spread`].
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
                let ab = isa.zip::<1>(a, b);
                let cd = isa.zip::<1>(c, d);
                let low = isa.zip::<2>(ab[0], cd[0]);
                let high = isa.zip::<2>(ab[1], cd[1]);
                [low[0], low[1], high[0], high[1]]
            }
        }
    }

    /// The inverse of `interleave`, which rotates the bits of an element's index and so undoes itself if repeated.
    #[inline(always)]
    fn deinterleave<S: Isa>(isa: S, groups: [S::Vector; 4]) -> [S::Vector; 4] {
        let twice = Self::interleave(isa, Self::interleave(isa, groups));
        if Self::KR == 2 { Self::interleave(isa, twice) } else { twice }
    }
}

/// A KR group is one f32.
#[derive(Clone, Copy)]
pub struct Float;

impl Arithmetic for Float {
    type Packed = Float;
    const KR: usize = 1;
    const ONES: u32 = 1f32.to_bits();

    #[inline(always)]
    fn mul_add<S: Isa>(isa: S, sum: S::Vector, vector: S::Vector, left: S::Vector) -> S::Vector {
        isa.mul_add_f32(sum, vector, left)
    }
}

/// A KR group is two i16. This is exact where the ISA's byte products would saturate.
#[derive(Clone, Copy)]
pub struct Pairs;

impl Arithmetic for Pairs {
    type Packed = Pairs;
    const KR: usize = 2;
    const ONES: u32 = 0x0001_0001;

    #[inline(always)]
    fn mul_add<S: Isa>(isa: S, sum: S::Vector, vector: S::Vector, left: S::Vector) -> S::Vector {
        isa.dot_pairs(sum, vector, left)
    }
}

/// A KR group is four bytes.
#[derive(Clone, Copy)]
pub struct Quads<const LEFT_UNSIGNED: bool>;

impl<const LEFT_UNSIGNED: bool> Arithmetic for Quads<LEFT_UNSIGNED> {
    type Packed = Quads<false>;
    const KR: usize = 4;
    const ONES: u32 = 0x0101_0101;
    const LEFT_UNSIGNED: bool = LEFT_UNSIGNED;

    #[inline(always)]
    fn mul_add<S: Isa>(isa: S, sum: S::Vector, vector: S::Vector, left: S::Vector) -> S::Vector {
        if LEFT_UNSIGNED { isa.dot_quads(sum, left, vector) } else { isa.dot_quads(sum, vector, left) }
    }
}

/// Multiplies unsigned bytes by signed ones, where the sum of each pair of signed bytes is at most 128 in magnitude. An
/// ISA that adds pairs of products in 16 bits is then exact, in fewer instructions than [`Pairs`] takes.
#[derive(Clone, Copy)]
pub struct NonSaturating<const LEFT_UNSIGNED: bool>;

impl<const LEFT_UNSIGNED: bool> Arithmetic for NonSaturating<LEFT_UNSIGNED> {
    type Packed = Quads<false>;
    const KR: usize = 4;
    const ONES: u32 = 0x0101_0101;
    const LEFT_UNSIGNED: bool = LEFT_UNSIGNED;
    const NEEDS_UNSIGNED: bool = true;
    const HAS_CONSTANT: bool = true;

    #[inline(always)]
    fn mul_add<S: Isa>(isa: S, sum: S::Vector, vector: S::Vector, left: S::Vector) -> S::Vector {
        if LEFT_UNSIGNED { isa.dot_bytes(sum, left, vector) } else { isa.dot_bytes(sum, vector, left) }
    }
}

/// Describes an arithmetic on an ISA, for code that is not generic over them. Sizes are kept as logarithms, so that
/// dividing by one is a shift.
#[derive(Clone, Copy, PartialEq)]
pub struct Packing {
    log_lanes: u8,
    log_kr: u8,
    /// For bytes: whether the left operand is unsigned, and whether the vector of the right operand is.
    pub left_unsigned: bool,
    pub vector_unsigned: bool,
}

impl Packing {
    pub const fn of<S: Isa, A: Arithmetic>() -> Packing {
        Packing {
            log_lanes: S::LANES.ilog2() as u8,
            log_kr: A::KR.ilog2() as u8,
            left_unsigned: A::LEFT_UNSIGNED,
            vector_unsigned: (matches!(S::BYTE_DOT, ByteDot::UnsignedBySigned) || A::NEEDS_UNSIGNED)
                && !A::LEFT_UNSIGNED,
        }
    }

    /// The number of KR groups in a vector.
    #[inline(always)]
    pub const fn lanes(self) -> usize {
        1 << self.log_lanes
    }

    /// The number of elements in a KR group.
    #[inline(always)]
    pub const fn kr(self) -> usize {
        1 << self.log_kr
    }

    #[inline(always)]
    pub const fn is_float(self) -> bool {
        self.log_kr == 0
    }

    /// A KR group of integers that are all 1.
    #[inline(always)]
    pub const fn ones(self) -> u32 {
        if self.kr() == 2 { Pairs::ONES } else { Quads::<false>::ONES }
    }

    /// The number of KR groups that hold so many elements.
    #[inline(always)]
    pub const fn k_groups(self, elements: usize) -> usize {
        (elements + self.kr() - 1) >> self.log_kr
    }

    /// Rounds a number of lanes up to whole vectors.
    #[inline(always)]
    pub const fn padded(self, lanes: usize) -> usize {
        (lanes + self.lanes() - 1) & !(self.lanes() - 1)
    }

    /// Returns what must be added to the vector's bytes of this type. With a KR of 2, they are widened to 16 bits as
    /// unsigned.
    #[inline(always)]
    pub fn vector_shift(self, element: Element) -> i32 {
        sign_shift(element, self.kr() == 2 || self.vector_unsigned)
    }

    /// Returns what packing adds to each integer of an operand that has `offset`. An i16 has room for an ordinary
    /// offset, which then needs no zero-point compensation. Bytes are only shifted to the signedness that the dot
    /// product takes.
    #[inline(always)]
    pub fn packing_shift(self, element: Element, offset: i64, is_left: bool) -> i32 {
        match self.kr() {
            2 if offset.unsigned_abs() <= 255 => offset as i32,
            4 => sign_shift(element, if is_left { self.left_unsigned } else { self.vector_unsigned }),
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
