//! Q5_K: the first 16 bytes of Q4_K, 32 bytes of fifth bits with a sub-block in each bit, and the nibbles of Q4_K.

use super::*;

pub struct Q5_K;

// SAFETY: each read is of one of the fields that the form lists.
unsafe impl Unpack for Q5_K {
    const FORM: Form = Form::nested(32, [(2, 2), (1, 12), (4, 40)]).centred(16).with_offsets();

    #[inline(always)]
    fn quants<S: Isa>(block: Block<S>, at: usize) -> Words<S> {
        q4_k::four_bits(block, 48, at) | block.word(16 + at % 32).bits(at / 32, 1) << 4
    }

    #[inline(always)]
    fn scale<S: Isa>(block: Block<S>) -> Floats<S> {
        block.f16(0)
    }

    #[inline(always)]
    fn multiple<S: Isa>(block: Block<S>, sub_block: usize) -> Words<S> {
        q4_k::Q4_K::multiple(block, sub_block)
    }

    #[inline(always)]
    fn offset<S: Isa>(block: Block<S>, sub_block: usize) -> Floats<S> {
        // The file's quants have no centre, so the offset gives it back.
        q4_k::Q4_K::offset(block, sub_block) + block.f16(0) * 16.0 * Self::multiple(block, sub_block).to_f32()
    }
}
