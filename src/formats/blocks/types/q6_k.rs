//! Q6_K: 16 sub-blocks of 16 weights with 6 bits.
//!
//! ```text
//!   0   64 bytes of nibbles for each 128 weights, the second 64 of which have their high halves
//! 128   the high bits, which lie as Q2_K's quants do
//! 192   an i8 multiple for each sub-block
//! 208   the f16 scale
//! ```

use super::*;

pub struct Q6_K;

// SAFETY: each read is of one of the fields that the form lists.
unsafe impl Unpack for Q6_K {
    const FORM: Form = Form::nested(16, [(4, 48), (1, 16), (2, 1)]).centred(32);

    #[inline(always)]
    fn quants<S: Isa>(block: Block<S>, at: usize) -> Words<S> {
        block.word(at / 128 * 64 + at % 64).bits(at / 64 % 2 * 4, 4) | q2_k::two_bits(block, 128, at) << 4
    }

    #[inline(always)]
    fn scale<S: Isa>(block: Block<S>) -> Floats<S> {
        block.f16(208)
    }

    #[inline(always)]
    fn multiple<S: Isa>(block: Block<S>, sub_block: usize) -> Words<S> {
        block.i8(192 + sub_block)
    }
}
