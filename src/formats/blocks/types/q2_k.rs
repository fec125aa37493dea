//! Q2_K: 16 sub-blocks of 16 weights with 2 bits.
//!
//! ```text
//!  0   a byte for each sub-block: its multiple, and in the high half that of its minimum
//! 16   64 bytes of quants
//! 80   the f16 scale, and that of the minimums
//! ```

use super::*;

pub struct Q2_K;

// SAFETY: each read is of one of the fields that the form lists.
unsafe impl Unpack for Q2_K {
    const FORM: Form = Form::nested(16, [(1, 16), (4, 16), (2, 2)]).with_offsets();

    #[inline(always)]
    fn quants<S: Isa>(block: Block<S>, at: usize) -> Words<S> {
        two_bits(block, 16, at)
    }

    #[inline(always)]
    fn scale<S: Isa>(block: Block<S>) -> Floats<S> {
        block.f16(80)
    }

    #[inline(always)]
    fn multiple<S: Isa>(block: Block<S>, sub_block: usize) -> Words<S> {
        block.u8(sub_block).bits(0, 4)
    }

    #[inline(always)]
    fn offset<S: Isa>(block: Block<S>, sub_block: usize) -> Floats<S> {
        block.f16(82) * -1.0 * block.u8(sub_block).bits(4, 4).to_f32()
    }
}

/// Two bits of four weights, from the 64 bytes at `first`. Each 32 bytes hold 128 weights, 32 in each pair of bits.
#[inline(always)]
pub fn two_bits<S: Isa>(block: Block<S>, first: usize, at: usize) -> Words<S> {
    block.word(first + at / 128 * 32 + at % 32).bits(at / 32 % 4 * 2, 2)
}
