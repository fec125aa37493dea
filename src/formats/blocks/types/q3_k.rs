//! Q3_K: 16 sub-blocks of 16 weights with 3 bits.
//!
//! ```text
//!   0   32 bytes of third bits, 32 weights in each bit
//!  32   the low bits, as in Q2_K
//!  96   8 bytes with the low four bits of each multiple, and 4 with the high two
//! 108   the f16 scale
//! ```

use super::*;

pub struct Q3_K;

// SAFETY: each read is of one of the fields that the form lists.
unsafe impl Unpack for Q3_K {
    const FORM: Form = Form::nested(16, [(4, 24), (1, 12), (2, 1)]).centred(4);

    #[inline(always)]
    fn quants<S: Isa>(block: Block<S>, at: usize) -> Words<S> {
        q2_k::two_bits(block, 32, at) | block.word(at % 32).bits(at / 32, 1) << 2
    }

    #[inline(always)]
    fn scale<S: Isa>(block: Block<S>) -> Floats<S> {
        block.f16(108)
    }

    #[inline(always)]
    fn multiple<S: Isa>(block: Block<S>, sub_block: usize) -> Words<S> {
        let low = block.u8(96 + sub_block % 8).bits(sub_block / 8 * 4, 4);
        let high = block.u8(104 + sub_block % 4).bits(sub_block / 4 * 2, 2);
        (low | high << 4) + -32
    }
}
