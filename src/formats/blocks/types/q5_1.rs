//! Q5_1: an f16 scale, an f16 offset, and the quants of Q5_0.

use super::*;

pub struct Q5_1;

// SAFETY: each read is of one of the fields that the form lists.
unsafe impl Unpack for Q5_1 {
    const FORM: Form = Form::flat([(2, 2), (4, 5), NONE]).centred(16).with_offsets();

    #[inline(always)]
    fn quants<S: Isa>(block: Block<S>, at: usize) -> Words<S> {
        q5_0::five_bits(block, 4, at)
    }

    #[inline(always)]
    fn scale<S: Isa>(block: Block<S>) -> Floats<S> {
        block.f16(0)
    }

    #[inline(always)]
    fn offset<S: Isa>(block: Block<S>, _sub_block: usize) -> Floats<S> {
        // The file's quants have no centre, so the offset gives it back.
        block.f16(2) + block.f16(0) * 16.0
    }
}
